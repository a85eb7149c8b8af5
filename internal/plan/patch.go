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
	// Taints are keyed by api.TaintID.
	Taints Edits
	// LiftGate removes the taint api.TaintServicesNotReady.
	LiftGate bool
}

// Empty reports whether there is nothing to write.
func (p Patch) Empty() bool { return len(p.Labels)+len(p.Annotations) == 0 && !p.ChangesTaints() }

// ChangesTaints reports whether the patch writes the Node's spec.
func (p Patch) ChangesTaints() bool { return p.LiftGate || len(p.Taints) > 0 }

// applyTo returns the taints as the patch leaves them. The result is never nil, so that it encodes as a list.
func (p Patch) applyTo(stored []corev1.Taint) []corev1.Taint {
	taints := slices.DeleteFunc(append([]corev1.Taint{}, stored...), func(t corev1.Taint) bool {
		_, edited := p.Taints[api.TaintID(t)]
		return edited || p.LiftGate && isGate(t)
	})
	for _, id := range slices.Sorted(maps.Keys(p.Taints)) {
		if key, effect, _ := strings.Cut(id, ":"); p.Taints[id] != nil {
			taints = append(taints, corev1.Taint{Key: key, Value: *p.Taints[id], Effect: corev1.TaintEffect(effect)})
		}
	}
	return taints
}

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
// A patch replaces the whole list of taints, so only that precondition keeps it from losing another writer's.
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
	if p.ChangesTaints() {
		patch.Spec.Taints = p.applyTo(node.Taints)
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
