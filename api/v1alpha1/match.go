package v1alpha1

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Matcher tests nodes against a Site's nodeCIDRs and nodeSelector.
//
// +kubebuilder:object:generate=false
type Matcher struct {
	ranges   []netip.Prefix
	selector labels.Selector
}

// Matcher compiles the Site's nodeCIDRs and nodeSelector. The schema cannot
// check everything on Kubernetes 1.30, so a stored Site can still fail here.
func (s *SiteSpec) Matcher() (*Matcher, error) {
	ranges, err := ParseCIDRs(s.NodeCIDRs)
	if err != nil {
		return nil, fmt.Errorf("spec.nodeCIDRs: %w", err)
	}
	selector, err := metav1.LabelSelectorAsSelector(s.NodeSelector.LabelSelector())
	if err != nil {
		return nil, fmt.Errorf("spec.nodeSelector: %w", err)
	}
	switch {
	case s.TokenOnly():
		selector = labels.Nothing()
	case len(ranges) == 0 && selector.Empty():
		return nil, errors.New("spec.nodeSelector: an empty one would match every node: set matchLabels or matchExpressions")
	}
	return &Matcher{ranges, selector}, nil
}

// TokenOnly reports whether the Site has only the machines that join with its tokens. Its Matcher matches nothing.
func (s *SiteSpec) TokenOnly() bool { return len(s.NodeCIDRs) == 0 && s.NodeSelector == nil }

// Matches reports whether a node with these labels and InternalIPs matches.
func (m *Matcher) Matches(nodeLabels labels.Labels, internalIPs []netip.Addr) bool {
	inRange := len(m.ranges) == 0 || slices.ContainsFunc(m.ranges, func(r netip.Prefix) bool {
		return slices.ContainsFunc(internalIPs, r.Contains)
	})
	return inRange && m.selector.Matches(nodeLabels)
}

// CompareRank orders Sites by precedence. A node that matches several belongs to the first.
func CompareRank(a, b *Site) int {
	return cmp.Or(
		cmp.Compare(b.Spec.Priority, a.Spec.Priority),
		a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
		cmp.Compare(a.Name, b.Name),
	)
}

// LabelSelector converts the selector to a metav1.LabelSelector. A nil one matches everything.
func (s *NodeSelector) LabelSelector() *metav1.LabelSelector {
	out := &metav1.LabelSelector{MatchLabels: map[string]string{}}
	if s == nil {
		return out
	}
	for key, value := range s.MatchLabels {
		out.MatchLabels[key] = string(value)
	}
	for _, r := range s.MatchExpressions {
		term := metav1.LabelSelectorRequirement{Key: r.Key, Operator: r.Operator}
		for _, value := range r.Values {
			term.Values = append(term.Values, string(value))
		}
		out.MatchExpressions = append(out.MatchExpressions, term)
	}
	return out
}

// Keys returns the labels that the selector reads, in no order. A nil one reads none.
func (s *NodeSelector) Keys() (keys []string) {
	if s == nil {
		return nil
	}
	for key := range s.MatchLabels {
		keys = append(keys, key)
	}
	for _, r := range s.MatchExpressions {
		keys = append(keys, r.Key)
	}
	return keys
}

// ParseCIDRs parses ranges, and clears their host bits.
func ParseCIDRs(cidrs []CIDR) ([]netip.Prefix, error) {
	ranges := make([]netip.Prefix, len(cidrs))
	for i, cidr := range cidrs {
		prefix, err := netip.ParsePrefix(string(cidr))
		if err != nil || prefix.Addr().Is4In6() {
			return nil, fmt.Errorf("%q is not an address range: write one like 10.20.0.0/16 or fd00:20::/64", cidr)
		}
		ranges[i] = prefix.Masked()
	}
	return ranges, nil
}
