package plan

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/mooring-dev/mooring/api"
)

// maxAdmitted bounds the certificates of one name, so that a kubelet that renews in a loop cannot fill the policy.
// A kubelet needs two: the one that it uses, and the one that it is about to collect.
const maxAdmitted = 3

// namesCredentials is the first version whose API server tells admission which certificate a client presented.
var namesCredentials = version.MajorMinor(1, 32)

// Retirement is the record of a node's name whose machine was retired. Every certificate of that name is refused
// but those listed, because nobody knows how many the retired machine has.
type Retirement struct {
	Time time.Time `json:"time"`
	// Admitted are the certificates of the machine that has the name now, newest first.
	Admitted []Admitted `json:"admitted,omitempty"`
}

// Admitted is a certificate that may use a retired name.
type Admitted struct {
	Fingerprint Fingerprint `json:"fingerprint"`
	Issued      time.Time   `json:"issued"`
}

// Retirements are the records in the ConfigMap api.RetiredName, by the node's name.
type Retirements map[string]Retirement

// RetirementsFrom reads the records.
func RetirementsFrom(cm *corev1.ConfigMap) *Retirements {
	all := Retirements{}
	for node, text := range cm.Data {
		var r Retirement
		_ = json.Unmarshal([]byte(text), &r) // a damaged record still says that the name is retired
		all[node] = r
	}
	return &all
}

// Encode returns the record as it is stored.
func (r Retirement) Encode() string {
	text, _ := json.Marshal(r) // nothing in it can fail to encode
	return string(text)
}

func (r Retirement) admits(f Fingerprint) bool {
	return slices.ContainsFunc(r.Admitted, func(a Admitted) bool { return a.Fingerprint == f })
}

// Admit returns the record with the certificate in it, and whether that is a change. It admits a certificate that a
// token asked for, and the renewal of one that is admitted. Retiring deletes the requests of the earlier machine.
func (r Retirement) Admit(c *Certificate) (Retirement, bool) {
	if c.Fingerprint == "" || r.admits(c.Fingerprint) || c.Renewal && !r.admits(c.Renews) {
		return r, false
	}
	// The order does not depend on the order of the calls, so an old request that is seen again displaces nothing.
	all := append(slices.Clone(r.Admitted), Admitted{c.Fingerprint, c.Issued})
	slices.SortFunc(all, func(a, b Admitted) int {
		return cmp.Or(b.Issued.Compare(a.Issued), cmp.Compare(a.Fingerprint, b.Fingerprint))
	})
	r.Admitted = all[:min(len(all), maxAdmitted)]
	return r, r.admits(c.Fingerprint)
}

// PlanRenewal decides a kubelet's request to renew the certificate of a retired name. The cluster may not approve
// these itself: a certificate that was issued while no coordinator ran would never be admitted.
func (r Retirement) PlanRenewal(c *Certificate) Decision {
	switch {
	case !c.Pending || !c.Renewal:
		return Decision{}
	case !r.admits(c.Renews):
		return decision(VerdictDeny, api.NameRetired, "The machine that asks as %s was retired. Join it again with a new token.", c.Node)
	}
	return decision(VerdictApprove, api.RenewalApproved, "%s is not the machine that was retired under this name.", c.Node)
}
