package plan

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/api"
)

// Edits maps keys to their new values. A nil value removes the key.
type Edits map[string]*string

// Patch is all that changes on one Node.
type Patch struct {
	Labels, Annotations Edits
	// LiftGate removes the taint api.TaintServicesNotReady.
	LiftGate bool
}

// Empty reports whether there is nothing to write.
func (p Patch) Empty() bool { return len(p.Labels)+len(p.Annotations) == 0 && !p.LiftGate }

// Roles returns the roles that the patch adds.
func (p Patch) Roles() []string {
	var roles []string
	for _, key := range slices.Sorted(maps.Keys(p.Labels)) {
		if role, isRole := strings.CutPrefix(key, api.RolePrefix); isRole && p.Labels[key] != nil {
			roles = append(roles, role)
		}
	}
	return roles
}

// JSON returns a strategic merge patch that fails if the Node has changed since it was planned.
func (p Patch) JSON(node *Node) []byte {
	var patch struct {
		Metadata struct {
			UID             types.UID `json:"uid"`
			ResourceVersion string    `json:"resourceVersion"`
			Labels          Edits     `json:"labels,omitempty"`
			Annotations     Edits     `json:"annotations,omitempty"`
		} `json:"metadata"`
		Spec struct {
			Taints []corev1.Taint `json:"taints"`
		} `json:"spec,omitzero"`
	}
	patch.Metadata.UID, patch.Metadata.ResourceVersion = node.UID, node.ResourceVersion
	patch.Metadata.Labels, patch.Metadata.Annotations = p.Labels, p.Annotations
	if p.LiftGate {
		patch.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Taints), isGate)
	}
	data, _ := json.Marshal(patch) // nothing in it can fail to encode
	return data
}

func (e *Edits) put(key string, value *string) {
	if *e == nil {
		*e = Edits{}
	}
	(*e)[key] = value
}
