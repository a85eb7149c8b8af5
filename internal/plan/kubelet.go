package plan

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
)

// MaxKubeletSkew is how many minor versions Kubernetes lets a kubelet be behind the API server.
const MaxKubeletSkew = 3

// Validity is the life of a kubelet's client certificate. It is zero if that is unknown.
type Validity struct{ Issued, Expires time.Time }

// String returns the value of api.AnnotationCertificate.
func (v Validity) String() string {
	return v.Issued.UTC().Format(time.RFC3339) + "/" + v.Expires.UTC().Format(time.RFC3339)
}

func parseValidity(text string) Validity {
	start, end, _ := strings.Cut(text, "/")
	issued, err1 := time.Parse(time.RFC3339, start)
	expires, err2 := time.Parse(time.RFC3339, end)
	if err1 != nil || err2 != nil {
		return Validity{}
	}
	return Validity{issued, expires}
}

// CertificateState says how near a kubelet's client certificate is to its end.
type CertificateState string

// The states.
const (
	CertificateValid CertificateState = "Valid"
	// CertificateExpiring means the last tenth of its life. A kubelet that can renew has done so by then.
	CertificateExpiring CertificateState = "Expiring"
	CertificateExpired  CertificateState = "Expired"
	// CertificateUnknown means that no coordinator has seen the certificate being issued.
	CertificateUnknown CertificateState = "Unknown"
)

// Kubelet says how up to date an outside node's kubelet is.
type Kubelet struct {
	// MinorsBehind is zero if the kubelet is not behind the API server, or if either version is unknown.
	MinorsBehind int              `json:"minorsBehind"`
	Certificate  CertificateState `json:"certificate"`
	// CertificateExpires is zero if the state is CertificateUnknown.
	CertificateExpires time.Time `json:"certificateExpires,omitzero"`
}

// Kubelet describes the node's kubelet. It returns false unless the node is an outside one, whose upkeep is the operator's.
func (snap *Snapshot) Kubelet(node *Node, now time.Time) (Kubelet, bool) {
	if !node.Outside() {
		return Kubelet{}, false
	}
	life := node.Certificate
	k := Kubelet{Certificate: CertificateValid, CertificateExpires: life.Expires}
	if v, err := version.ParseGeneric(node.KubeletVersion); err == nil && snap.ServerVersion != nil &&
		v.Major() == snap.ServerVersion.Major() && v.Minor() < snap.ServerVersion.Minor() {
		k.MinorsBehind = int(snap.ServerVersion.Minor() - v.Minor())
	}
	// A kubelet that still reported well after the end has renewed while no coordinator was looking.
	lastSeen := now
	if node.Offline {
		lastSeen = node.OfflineSince
	}
	switch {
	case life.Expires.IsZero() || lastSeen.After(life.Expires.Add(offlineGrace)):
		k.Certificate, k.CertificateExpires = CertificateUnknown, time.Time{}
	case now.After(life.Expires):
		k.Certificate = CertificateExpired
	case life.Expires.Sub(now) < life.Expires.Sub(life.Issued)/10:
		k.Certificate = CertificateExpiring
	}
	return k, true
}
