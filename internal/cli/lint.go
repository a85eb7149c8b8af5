package cli

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/config"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/simulate"
)

// These are the reasons of the mistakes that a valid Site can hold. Only the plugin gives them.
const (
	reasonNeverMatches   v1alpha1.ConditionReason = "NeverMatches"
	reasonPodCIDROverlap v1alpha1.ConditionReason = "PodCIDROverlap"
)

// serviceRanges returns the ranges of ClusterIPs. Before Kubernetes 1.33, or without the permission, only the
// API server's own ClusterIPs are known to be in them.
func (s *session) serviceRanges(ctx context.Context, c *simulate.Cluster) (ranges []netip.Prefix) {
	if client, err := s.client(); err == nil {
		if list, err := client.NetworkingV1().ServiceCIDRs().List(ctx, metav1.ListOptions{}); err == nil {
			for _, item := range list.Items {
				for _, cidr := range item.Spec.CIDRs {
					prefix, _ := netip.ParsePrefix(cidr) // an invalid one overlaps nothing
					ranges = append(ranges, prefix)
				}
			}
		}
	}
	for _, ip := range c.APIServiceIPs {
		ranges = append(ranges, netip.PrefixFrom(ip, ip.BitLen()))
	}
	return ranges
}

// lintSite returns the mistakes in a spec, which may be nil.
func lintSite(spec *v1alpha1.SiteSpec, serviceRanges []netip.Prefix) (problems []siteProblem) {
	if spec == nil {
		return nil
	}
	for _, mistake := range lintSelector(spec.NodeSelector.LabelSelector(), api.LabelSite, api.LabelKubeProxy) {
		problems = append(problems, siteProblem{reasonNeverMatches, "spec.nodeSelector: " + mistake})
	}
	podRanges, _ := v1alpha1.ParseCIDRs(spec.PodCIDRs) // the Site's Ready condition reports an invalid one
	for _, pods := range podRanges {
		if i := slices.IndexFunc(serviceRanges, pods.Overlaps); i >= 0 {
			problems = append(problems, siteProblem{reasonPodCIDROverlap, fmt.Sprintf(
				"spec.podCIDRs: %s overlaps the Service range, at %s: list only the ranges that pods get their addresses from", pods, serviceRanges[i])})
		}
	}
	return problems
}

func lintConfig(c config.Config) (warnings []string) {
	for i, rule := range c.Roles {
		for _, mistake := range lintSelector(rule.Selector, api.LabelKubeProxy) {
			warnings = append(warnings, fmt.Sprintf("roles[%d].selector: %s", i, mistake))
		}
	}
	return warnings
}

// lintSelector describes each term that no node can ever meet. hidden are the labels that the selector does not see.
func lintSelector(written *metav1.LabelSelector, hidden ...string) (mistakes []string) {
	selector, err := metav1.LabelSelectorAsSelector(written)
	if err != nil {
		return nil // validation reports it
	}
	terms, _ := selector.Requirements()
	for _, term := range terms {
		key := term.Key()
		if slices.Contains(hidden, key) {
			mistakes = append(mistakes, fmt.Sprintf("it never sees %s, which follows from its own result: select by another label", key))
		} else if !satisfiable(terms, key) {
			mistakes = append(mistakes, fmt.Sprintf("the terms on %s contradict each other, and all must hold: remove one", key))
		}
		for _, value := range term.ValuesUnsorted() {
			if key != api.LabelCloud || facts.Provider(value).Known() {
				continue
			}
			remedy := "see " + docsURL + "docs/labels.md#the-cloud-label"
			if lower := strings.ToLower(value); facts.Provider(lower).Known() {
				remedy = "write " + lower
			}
			mistakes = append(mistakes, fmt.Sprintf("%s is never %q: %s", key, value, remedy))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(mistakes)))
}

// satisfiable tries every value that the terms name for a label, one that they cannot name, and its absence.
func satisfiable(terms labels.Requirements, key string) bool {
	terms = slices.DeleteFunc(slices.Clone(terms), func(term labels.Requirement) bool { return term.Key() != key })
	candidates := []labels.Set{{}, {key: "any other"}}
	for _, term := range terms {
		for _, value := range term.ValuesUnsorted() {
			candidates = append(candidates, labels.Set{key: value})
		}
	}
	all := labels.NewSelector().Add(terms...)
	return slices.ContainsFunc(candidates, func(set labels.Set) bool { return all.Matches(set) })
}
