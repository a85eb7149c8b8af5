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
	// Notes say what was overridden, and what cannot be checked in advance.
	Notes []string
}

// Place adds the labels that the provider and the Site need. It fails if the node would not match the Site.
func Place(r Request) (Placement, error) {
	p := Placement{Labels: labels.Merge(r.Labels, nil)}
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
	if err := p.addSiteLabels(&r.Site.Spec); err != nil {
		return Placement{}, fmt.Errorf("the Site %s: %w", r.Site.Name, err)
	}
	return p, nil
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

// addSiteLabels adds those of spec.labels that a kubelet may set, so that they are there before the first pod. The coordinator
// adds the others. Each label and taint of the Site's gets a receipt, by which it goes when the Site no longer lists it.
func (p *Placement) addSiteLabels(spec *v1alpha1.SiteSpec) error {
	if err := spec.CheckNodeSettings(); err != nil {
		return err
	}
	own := spec.NodeLabels()
	for _, key := range slices.Sorted(maps.Keys(own)) {
		switch given, isGiven := p.Labels[key]; {
		case slices.Contains(spec.NodeSelector.Keys(), key) || checkSettable(key, own[key], nil) != nil:
		case isGiven && given != own[key]:
			return fmt.Errorf("it gives its nodes %s=%s: leave out --label %[1]s=%[3]s, or change spec.labels", key, own[key], given)
		case !isGiven:
			p.Labels[key], p.Labels[api.LabelReceipt(key, own[key])] = own[key], ""
		}
	}
	for _, taint := range spec.NodeTaints() {
		p.Labels[api.TaintReceipt(taint)] = ""
	}
	return nil
}

func containsAny(ranges []netip.Prefix, addresses []netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return slices.ContainsFunc(addresses, r.Contains) })
}
