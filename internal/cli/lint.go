package cli

import (
	"cmp"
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
	reasonRangesCollide  v1alpha1.ConditionReason = "RangesCollide"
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

// lintSite returns the mistakes in the spec that a Site is planned with.
func lintSite(c *simulate.Cluster, site simulate.Site, serviceRanges []netip.Prefix) (problems []siteProblem) {
	spec := site.Spec
	if spec == nil {
		return nil
	}
	for _, mistake := range lintSelector(spec.NodeSelector.LabelSelector(), api.LabelSite, api.LabelKubeProxy, api.LabelOutside) {
		problems = append(problems, siteProblem{reasonNeverMatches, "spec.nodeSelector: " + mistake})
	}
	problems = slices.Concat(problems, lintSiteLabels(c, spec), lintNodeRanges(c, site))
	nodeRanges, _ := v1alpha1.ParseCIDRs(spec.NodeCIDRs)
	podRanges, _ := v1alpha1.ParseCIDRs(spec.PodCIDRs) // the Site's Ready condition reports an invalid one
	for _, pods := range podRanges {
		if i := slices.IndexFunc(serviceRanges, pods.Overlaps); i >= 0 {
			problems = append(problems, siteProblem{reasonPodCIDROverlap, fmt.Sprintf(
				"spec.podCIDRs: %s overlaps the Service range, at %s: list only the ranges that pods get their addresses from", pods, serviceRanges[i])})
		}
		// Wider nodeCIDRs, such as 10.0.0.0/8, only match nodes, and do not say where the LAN is.
		if i := slices.IndexFunc(nodeRanges, func(nodes netip.Prefix) bool { return pods.Overlaps(nodes) && pods.Bits() <= nodes.Bits() }); i >= 0 {
			problems = append(problems, siteProblem{reasonRangesCollide, fmt.Sprintf(
				"spec.podCIDRs: %s covers the nodes' range %s, so their traffic counts as a pod's: unless pods share that network, list only the pods' ranges", pods, nodeRanges[i])})
		}
	}
	return problems
}

// lintSiteLabels finds the labels that a selector needs, and that nodes have only from Sites.
func lintSiteLabels(c *simulate.Cluster, spec *v1alpha1.SiteSpec) (problems []siteProblem) {
	selector, err := metav1.LabelSelectorAsSelector(spec.NodeSelector.LabelSelector())
	if err != nil {
		return nil // validation reports it
	}
	terms, _ := selector.Requirements()
	for _, term := range terms {
		key := term.Key()
		giver := slices.IndexFunc(c.Sites, func(s simulate.Site) bool { return s.Spec != nil && term.Matches(labels.Set(s.Spec.NodeLabels())) })
		hasOwn := func(n simulate.Node) bool { return term.Matches(n.Labels) && !slices.Contains(n.SiteLabels, key) }
		if giver >= 0 && !term.Matches(labels.Set{}) && !slices.ContainsFunc(c.Nodes, hasOwn) {
			problems = append(problems, siteProblem{reasonNeverMatches, fmt.Sprintf(
				"spec.nodeSelector: it never sees the %s that Site %s gives in spec.labels, and no node has its own: select by another label", key, c.Sites[giver].Name)})
		}
	}
	return problems
}

// lintNodeRanges finds the Sites that neither a selector nor a priority tells from this one, on a range that they share.
func lintNodeRanges(c *simulate.Cluster, site simulate.Site) []siteProblem {
	ours, _ := v1alpha1.ParseCIDRs(site.Spec.NodeCIDRs) // the Site's Ready condition reports an invalid one
	var others []string
	var shared netip.Prefix
	for _, other := range c.Sites {
		if other.Name == site.Name || other.Spec == nil || other.Spec.Priority != site.Spec.Priority {
			continue
		}
		theirs, _ := v1alpha1.ParseCIDRs(other.Spec.NodeCIDRs)
		i := slices.IndexFunc(ours, func(r netip.Prefix) bool { return slices.ContainsFunc(theirs, r.Overlaps) })
		if i >= 0 && canBothMatch(site.Spec.NodeSelector, other.Spec.NodeSelector) {
			others, shared = append(others, other.Name), cmp.Or(shared, ours[i])
		}
	}
	if len(others) == 0 {
		return nil
	}
	return []siteProblem{{reasonRangesCollide, fmt.Sprintf(
		"spec.nodeCIDRs: %s overlaps a range of %s, and the oldest Site gets a node there that joined with no token: leave nodeCIDRs out if every machine joins with one, or set a nodeSelector or a priority",
		shared, shortList(others))}}
}

func canBothMatch(a, b *v1alpha1.NodeSelector) bool {
	var terms labels.Requirements
	for _, written := range []*v1alpha1.NodeSelector{a, b} {
		selector, err := metav1.LabelSelectorAsSelector(written.LabelSelector())
		if err != nil {
			return false
		}
		own, _ := selector.Requirements()
		terms = append(terms, own...)
	}
	return !slices.ContainsFunc(terms, func(term labels.Requirement) bool { return !satisfiable(terms, term.Key()) })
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
