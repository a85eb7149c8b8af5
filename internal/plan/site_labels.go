package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// readSiteRecord notes which of the node's labels and taints came from a Site. Like the
// record of roles, this one counts only for keys that a Site could have asked for.
func (d *draft) readSiteRecord() {
	record, err := api.ParseSiteOwnership(d.node.SiteOwned)
	d.siteReadOnly = errors.Is(err, api.ErrNewerOwnership)
	for _, key := range record.Labels {
		if d.labels.Has(key) && v1alpha1.CheckLabelKey(key) == nil {
			d.fromSite[key] = keptEarlier
		}
	}
	for _, t := range d.node.Taints {
		if id := api.TaintID(t); slices.Contains(record.Taints, id) && v1alpha1.CheckTaintKey(t.Key) == nil {
			d.siteTaints = append(d.siteTaints, id)
		}
	}
}

// adopt takes ownership of what a machine has registered with at its Site's request. That is what the Site asks for
// now, and what has a receipt: user data and a kubelet's flags outlive the spec that they were made from.
//
// Only a node with no record yet can hand over a taint, or a label that a Site selects on.
// A kubelet may not remove those, and could otherwise have the coordinator do it.
func (snap *Snapshot) adopt(d *draft, home string) {
	if d.siteReadOnly {
		return
	}
	var spec v1alpha1.SiteSpec
	if s := snap.sites[home]; s != nil {
		spec = s.Spec
	}
	isNew := d.node.SiteOwned == ""
	guarded := strings.Split(snap.selectorKeys, ",")
	if isNew {
		guarded = spec.NodeSelector.Keys() // these bring the node into its Site, so selectors must go on seeing them
	}
	hasReceipts := false
	for key := range d.labels {
		hasReceipts = hasReceipts || isReceipt(key)
	}
	if !isNew && !hasReceipts {
		return
	}
	for key, value := range d.labels {
		asked, listed := spec.Labels[key]
		fromSite := isNew && listed && string(asked) == value || d.labels.Has(api.LabelReceipt(key, value))
		if fromSite && hostMaySet(key) && v1alpha1.CheckLabelKey(key) == nil && d.synced[key] == "" && !slices.Contains(guarded, key) {
			d.fromSite[key] = keptEarlier
		}
	}
	asked := append(spec.NodeTaints(), v1alpha1.DefaultTaint(home))
	for _, t := range d.node.Taints {
		if isNew && (hasTaint(asked, t) || d.labels.Has(api.TaintReceipt(t))) && v1alpha1.CheckTaintKey(t.Key) == nil {
			d.siteTaints = append(d.siteTaints, api.TaintID(t))
		}
	}
	maps.DeleteFunc(d.labels, func(key, _ string) bool { return isReceipt(key) })
}

func isReceipt(key string) bool { return strings.HasPrefix(key, api.ReceiptPrefix) }

// specFor returns the spec whose labels and taints a node in the named Site gets: an empty one for no Site,
// and nil if it is unknown, because the Site is invalid or has vanished from under its nodes.
func (snap *Snapshot) specFor(name string) *v1alpha1.SiteSpec {
	switch s := snap.sites[name]; {
	case name == "":
		return &v1alpha1.SiteSpec{}
	case s == nil || s.matcher == nil:
		return nil
	default:
		return &s.Spec
	}
}

// applySiteLabels gives the draft a Site's spec.labels, and takes away those of ours that it does not list.
func (snap *Snapshot) applySiteLabels(d *draft, site string) {
	spec := snap.specFor(site)
	if spec == nil || d.siteReadOnly {
		return
	}
	for key := range d.fromSite {
		if _, listed := spec.Labels[key]; !listed && !snap.roles.protects(key) {
			delete(d.labels, key)
			delete(d.fromSite, key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(spec.Labels)) {
		why, value := "spec.labels of Site "+site, string(spec.Labels[key])
		switch current, present := d.labels[key]; {
		case snap.roles.protects(key):
			d.warn(api.WarningProtectedRole, fmt.Sprintf("%s: %s is in protectedRoles, and is never added", why, key))
		case !present && slices.Contains(spec.NodeSelector.Keys(), key):
			// Ours would be hidden from the selector, and the operator could no longer bring the node back by setting it.
		case !present || d.fromSite[key] != "" || d.roles[key] != "" && !d.readOnly:
			d.labels[key], d.fromSite[key] = value, why
			delete(d.roles, key)
		case current != value && !strings.HasPrefix(key, api.RolePrefix):
			d.warn(api.WarningLabelCollision, fmt.Sprintf(
				"the label %s is %q on the Node and %q in Site %s: remove it from the Node, and it gets the Site's", key, current, value, site))
		}
	}
}

// siteRecord returns the value of api.AnnotationSiteOwned. A joined machine always has one, which ends its adoption.
func (d *draft) siteRecord(taints []string) string {
	switch {
	case d.siteReadOnly:
		return d.node.SiteOwned
	case len(d.fromSite)+len(taints) == 0 && !d.joined:
		return ""
	}
	return api.SiteOwnership{Labels: slices.Collect(maps.Keys(d.fromSite)), Taints: taints}.Encode()
}
