package v1alpha1

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/provider"
)

// MinPruneAfter is the least spec.pruneAfter. A shorter one would delete the Node of a machine that is only rebooting.
const MinPruneAfter = 10 * time.Minute

// Taint is a taint for a Site's nodes.
//
// +kubebuilder:validation:XValidation:rule=`self.key == 'mooring.dev/outside' || !self.key.matches('^([^/]*[.])?mooring[.]dev/')`,message="keys in mooring.dev are Mooring's, but for mooring.dev/outside: use a domain of your own"
// +kubebuilder:validation:XValidation:rule=`!self.key.matches('^node([.]cloudprovider)?[.]kubernetes[.]io/|^node-role[.]kubernetes[.]io/(?i:control-plane|master|etcd)$')`,message="Kubernetes sets and removes this taint itself: use a domain of your own"
type Taint struct {
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`
	Key   string       `json:"key"`
	Value SettingValue `json:"value,omitempty"`
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=16
	// +kubebuilder:validation:Enum=NoSchedule;PreferNoSchedule;NoExecute
	Effect corev1.TaintEffect `json:"effect"`
}

// SettingValue is the value of a label or a taint that a Site gives to its nodes.
//
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$`
type SettingValue string

// NodeLabels returns a copy of spec.labels.
func (s *SiteSpec) NodeLabels() map[string]string {
	labels := make(map[string]string, len(s.Labels))
	for key, value := range s.Labels {
		labels[key] = string(value)
	}
	return labels
}

// NodeTaints returns a copy of spec.taints, which the coordinator keeps on every node of the Site.
func (s *SiteSpec) NodeTaints() (taints []corev1.Taint) {
	if s.Taints != nil {
		for _, t := range *s.Taints {
			taints = append(taints, corev1.Taint{Key: t.Key, Value: string(t.Value), Effect: t.Effect})
		}
	}
	return taints
}

// JoinTaints returns the taints that a machine registers with when it joins the
// named Site: spec.taints, or the DefaultTaint if that field is absent.
func (s *SiteSpec) JoinTaints(site string) []corev1.Taint {
	if s.Taints == nil {
		return []corev1.Taint{DefaultTaint(site)}
	}
	return s.NodeTaints()
}

// DefaultTaint keeps workloads that do not ask for the Site off a machine that has joined it.
func DefaultTaint(site string) corev1.Taint {
	return corev1.Taint{Key: api.TaintOutside, Value: site, Effect: corev1.TaintEffectNoSchedule}
}

// CheckNodeSettings repeats the CRD's rules for spec.labels and spec.taints, for a Site that the API server has not seen.
func (s *SiteSpec) CheckNodeSettings() error {
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		if err := CheckLabelKey(key); err != nil {
			return fmt.Errorf("spec.labels: %w", err)
		}
	}
	taints := s.NodeTaints()
	for i, t := range taints {
		if err := CheckTaintKey(t.Key); err != nil {
			return fmt.Errorf("spec.taints[%d]: %w", i, err)
		}
		if slices.ContainsFunc(taints[:i], func(earlier corev1.Taint) bool { return earlier.MatchTaint(&t) }) {
			return fmt.Errorf("spec.taints[%d]: a node can have one taint of each key and effect: list %s:%s once", i, t.Key, t.Effect)
		}
	}
	return nil
}

// CheckLabelKey returns an error if a Site may not give its nodes this label.
func CheckLabelKey(key string) error {
	switch {
	case len(validation.IsQualifiedName(key)) > 0:
		return fmt.Errorf("%.80q is not a label key: write one like tier or example.com/tier", key)
	case isMoorings(key) || key == api.LabelRunCoordinator:
		return fmt.Errorf("%s is Mooring's: use a domain of your own", key)
	case provider.OwnsLabel(key):
		return fmt.Errorf("%s is a label by which a provider knows its own nodes: use a domain of your own", key)
	case isControlPlaneRole(key):
		return fmt.Errorf("%s is a protected role: choose another", key)
	case slices.Contains([]string{corev1.LabelHostname, corev1.LabelOSStable, corev1.LabelArchStable}, strings.TrimPrefix(key, "beta.")):
		return fmt.Errorf("%s describes one machine, and its kubelet sets it: leave it out", key)
	}
	return nil
}

// CheckTaintKey returns an error if a Site may not give its nodes a taint with this key.
func CheckTaintKey(key string) error {
	switch domain, _, qualified := strings.Cut(key, "/"); {
	case len(validation.IsQualifiedName(key)) > 0:
		return fmt.Errorf("%.80q is not a taint key: write one like dedicated or example.com/dedicated", key)
	case isMoorings(key) && key != api.TaintOutside:
		return fmt.Errorf("%s is Mooring's: use %s, or a domain of your own", key, api.TaintOutside)
	case qualified && (domain == "node.kubernetes.io" || domain == "node.cloudprovider.kubernetes.io") || isControlPlaneRole(key):
		return fmt.Errorf("%s is a taint that Kubernetes sets and removes itself: use a domain of your own", key)
	}
	return nil
}

func isMoorings(key string) bool {
	domain, _, qualified := strings.Cut(key, "/")
	return qualified && strings.HasSuffix("."+domain, "."+GroupVersion.Group)
}

func isControlPlaneRole(key string) bool {
	role, isRole := strings.CutPrefix(key, api.RolePrefix)
	return isRole && slices.Contains([]string{"control-plane", "master", "etcd"}, strings.ToLower(role))
}
