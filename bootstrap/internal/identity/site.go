package identity

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/config"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/provider"
)

// machineLabels describe the machine itself, so the script cannot choose their values.
var machineLabels = []string{corev1.LabelArchStable, corev1.LabelHostname, api.LabelCloud}

// Request is what the user asked for, and what is known of the cluster.
type Request struct {
	Site  *v1alpha1.Site
	Sites []v1alpha1.Site
	Roles []config.RoleRule
	OnAKS bool

	Labels labels.Set
	// Name and Addresses are empty if the machine chooses them.
	Name      string
	Addresses []netip.Addr
}

// Placement holds what makes the node match its Site.
type Placement struct {
	Labels labels.Set
	// Ranges are the Site's nodeCIDRs.
	Ranges []netip.Prefix
	// OverlappingSites maps each Site of higher rank to the ranges in which it would take the node.
	OverlappingSites map[string][]netip.Prefix
	// Notes say what was overridden, and what cannot be checked in advance.
	Notes []string
}

// Place adds the labels that the provider and the Site need. It fails if the node would not end up in the Site.
func Place(r Request) (Placement, error) {
	p := Placement{Labels: labels.Merge(r.Labels, nil), OverlappingSites: map[string][]netip.Prefix{}}
	for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
		if err := checkSettable(key, r.Labels[key], r.Roles); err != nil {
			return Placement{}, fmt.Errorf("--label: %w", err)
		}
	}
	if r.OnAKS {
		if value, given := p.Labels[provider.LabelAKSManaged]; given && value != "false" {
			p.Notes = append(p.Notes, fmt.Sprintf("%s=%s was replaced by false, without which AKS deletes the Node.", provider.LabelAKSManaged, value))
		}
		p.Labels[provider.LabelAKSManaged] = "false"
	}
	known := labels.Set{corev1.LabelOSStable: "linux"}
	if r.Name != "" {
		known[corev1.LabelHostname] = r.Name
	}
	if err := p.matchSite(r, known); err != nil {
		return Placement{}, fmt.Errorf("the node cannot match Site %s: %w", r.Site.Name, err)
	}
	return p, p.checkOverlaps(r, labels.Merge(p.Labels, known))
}

// matchSite adds the labels that the Site's selector needs. If the selector needs one of the
// machineLabels, it assumes that the machine has it, and adds it to known.
func (p *Placement) matchSite(r Request, known labels.Set) error {
	if _, err := r.Site.Spec.Matcher(); err != nil {
		return err
	}
	p.Ranges, _ = v1alpha1.ParseCIDRs(r.Site.Spec.NodeCIDRs) // Matcher has checked both
	selector, _ := metav1.LabelSelectorAsSelector(r.Site.Spec.NodeSelector.LabelSelector())
	if len(p.Ranges) > 0 && len(r.Addresses) > 0 && !containsAny(p.Ranges, r.Addresses) {
		return fmt.Errorf("--node-ip %v is outside its nodeCIDRs %v", r.Addresses, p.Ranges)
	}
	requirements, _ := selector.Requirements()
	for _, requirement := range requirements {
		key, current := requirement.Key(), labels.Merge(p.Labels, known)
		if requirement.Matches(current) {
			continue
		}
		if current.Has(key) {
			return fmt.Errorf("it needs %s, and the node has %s=%s", &requirement, key, current[key])
		}
		value, found := valueFor(key, requirements)
		switch {
		case !found:
			return fmt.Errorf("no value of %s satisfies %s", key, selector)
		case slices.Contains(machineLabels, key):
			known[key] = value
			p.Notes = append(p.Notes, fmt.Sprintf("Site %s needs %s, which depends on the machine.", r.Site.Name, &requirement))
		default:
			if err := checkSettable(key, value, r.Roles); err != nil {
				return fmt.Errorf("it needs %s, but %w", &requirement, err)
			}
			p.Labels[key] = value
		}
	}
	return nil
}

// valueFor finds a value that meets every requirement on the key.
func valueFor(key string, requirements labels.Requirements) (string, bool) {
	var candidates []string
	for _, r := range requirements {
		if r.Key() == key && r.Operator() != selection.NotIn {
			candidates = append(candidates, r.Values().List()...)
		}
	}
	for _, value := range append(candidates, "true", "") {
		if !slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() == key && !r.Matches(labels.Set{key: value}) }) {
			return value, true
		}
	}
	return "", false
}

// checkOverlaps fails if a Site of higher rank is certain to take the node, and records those that might.
func (p *Placement) checkOverlaps(r Request, nodeLabels labels.Set) error {
	for _, other := range r.Sites {
		if _, invalid := other.Spec.Matcher(); invalid != nil || other.Spec.TokenOnly() || other.DeletionTimestamp != nil || v1alpha1.CompareRank(&other, r.Site) >= 0 {
			continue
		}
		ranges, _ := v1alpha1.ParseCIDRs(other.Spec.NodeCIDRs)
		if selector, _ := metav1.LabelSelectorAsSelector(other.Spec.NodeSelector.LabelSelector()); !selector.Matches(nodeLabels) {
			continue
		}
		if len(ranges) == 0 || containsAny(ranges, r.Addresses) || len(p.Ranges) > 0 && covers(ranges, p.Ranges) {
			return fmt.Errorf("this node would land in Site %s, which outranks %s: raise the priority of %[2]s, or give the node labels or an address that %[1]s does not match", other.Name, r.Site.Name)
		}
		// The node's address is not known yet, so the script's preflight check compares it with these ranges.
		for _, theirs := range ranges {
			if len(r.Addresses) == 0 && (len(p.Ranges) == 0 || slices.ContainsFunc(p.Ranges, theirs.Overlaps)) {
				p.OverlappingSites[other.Name] = append(p.OverlappingSites[other.Name], theirs)
			}
		}
	}
	return nil
}

func containsAny(ranges []netip.Prefix, addresses []netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return slices.ContainsFunc(addresses, r.Contains) })
}

// covers reports whether every inner range lies within an outer one.
func covers(outer, inner []netip.Prefix) bool {
	for _, in := range inner {
		if !slices.ContainsFunc(outer, func(out netip.Prefix) bool { return out.Bits() <= in.Bits() && out.Contains(in.Addr()) }) {
			return false
		}
	}
	return true
}
