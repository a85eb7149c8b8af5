package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/mooring-dev/mooring/api"
)

// maxWarnings bounds what a host with many bad labels can make the coordinator write.
const maxWarnings = 10

const keptEarlier = "added earlier, and kept"

// draft is a working copy of a node's labels, which each step of the plan edits.
type draft struct {
	node   *Node
	labels labels.Set
	// roles and synced are the keys that we own, each with why it is there.
	roles, synced map[string]string
	unrecorded    []string
	// fromSite are the keys that we own for a Site, each with why it is there, and siteTaints the api.TaintID of such taints.
	fromSite   map[string]string
	siteTaints []string
	// siteReadOnly is set if a later release wrote the record of those two.
	siteReadOnly bool
	// joined is set on a machine that joined from outside.
	joined bool
	// readOnly is set if a later release wrote the ownership record. Roles and synced labels then stay as they are.
	readOnly bool
	warnings []api.LabelWarning
	// badRoles are the roles that were asked for and could not be given.
	badRoles []string
	// claims and selectorKeys are the annotations of an outside node.
	claims, selectorKeys string
}

// newDraft starts from the stored labels. unrecorded are keys of ours that the ownership record may lack.
func newDraft(node *Node, unrecorded []string) *draft {
	d := &draft{node: node, unrecorded: unrecorded, labels: node.Labels.Set(), roles: map[string]string{}, synced: map[string]string{}, fromSite: map[string]string{}}
	record, err := api.ParseOwnership(node.Owned)
	d.readOnly = errors.Is(err, api.ErrNewerOwnership)
	// A kubelet can forge the record, so it counts only for keys that we could have added.
	for _, key := range append(record.Roles, unrecorded...) {
		if d.labels.Has(key) && strings.HasPrefix(key, api.RolePrefix) {
			d.roles[key] = keptEarlier
		}
	}
	for _, key := range append(record.Synced, unrecorded...) {
		if d.labels.Has(key) && hostMaySet(key) {
			d.synced[key] = keptEarlier
		}
	}
	// A label has one owner, and the Site's record says which.
	d.readSiteRecord()
	for key := range d.fromSite {
		delete(d.roles, key)
		delete(d.synced, key)
	}
	return d
}

// set removes the label if the value is empty.
func (d *draft) set(key, value string) {
	if value == "" {
		delete(d.labels, key)
	} else {
		d.labels[key] = value
	}
}

// setCloud keeps an existing label rather than fall back on the providerID, which can be less exact.
func (d *draft) setCloud() {
	switch f := d.node.facts; {
	case f != nil && f.Cloud != nil && f.Cloud.Provider.Known():
		d.set(api.LabelCloud, string(f.Cloud.Provider))
	case !d.labels.Has(api.LabelCloud):
		d.set(api.LabelCloud, string(d.node.IDProvider))
	}
}

// visible is a draft's labels as selectors see them. It hides the labels that
// result from a selector, because a selector that matched its own result could never stop matching.
type visible struct {
	d *draft
	// withSite is set for role rules, which come after the Site is decided.
	withSite bool
}

func (v visible) Lookup(key string) (string, bool) {
	followsSite := key == api.LabelSite || v.d.fromSite[key] != ""
	if key == api.LabelKubeProxy || key == api.LabelOutside || key == api.LabelNetwork || followsSite && !v.withSite || v.d.roles[key] != "" {
		return "", false
	}
	return v.d.labels.Lookup(key)
}

func (v visible) Has(key string) bool {
	_, has := v.Lookup(key)
	return has
}

func (v visible) Get(key string) string {
	value, _ := v.Lookup(key)
	return value
}

// inSite returns a copy with this site label, the spec.labels of the Site that the node follows, and the roles that result.
func (snap *Snapshot) inSite(d *draft, site, follows string) *draft {
	next := *d
	next.labels, next.roles, next.warnings = maps.Clone(d.labels), maps.Clone(d.roles), slices.Clip(d.warnings)
	next.fromSite = maps.Clone(d.fromSite)
	next.set(api.LabelSite, site)
	snap.applySiteLabels(&next, follows)
	snap.roles.apply(&next)
	return &next
}

// withStored returns the draft as it will be if the labels with these keys stay as they are stored.
func (d *draft) withStored(keys []string) *draft {
	if len(keys) == 0 {
		return d
	}
	next, stored := *d, newDraft(d.node, d.unrecorded)
	restore := func(planned, stored map[string]string) map[string]string {
		restored := maps.Clone(planned)
		for _, key := range keys {
			if value, present := stored[key]; present {
				restored[key] = value
			} else {
				delete(restored, key)
			}
		}
		return restored
	}
	next.labels, next.roles, next.synced = restore(d.labels, stored.labels), restore(d.roles, stored.roles), restore(d.synced, stored.synced)
	// A Site's label that is still to be added stays on record, so that it is ours when a retry stores it.
	next.fromSite = merged(restore(d.fromSite, stored.fromSite), d.fromSite)
	return &next
}

func (d *draft) warn(reason api.WarningReason, message string) {
	warning := api.LabelWarning{Reason: reason, Message: printable(message)}
	if len(d.warnings) < maxWarnings && !slices.Contains(d.warnings, warning) {
		d.warnings = append(d.warnings, warning)
	}
}

func (d *draft) ownership() string {
	if d.readOnly {
		return d.node.Owned
	}
	return api.Ownership{Roles: slices.Collect(maps.Keys(d.roles)), Synced: slices.Collect(maps.Keys(d.synced))}.Encode()
}

// reportWarnings returns the change to the annotation, with an Event for each warning that it lacked.
// The warnings about writes come first. Their Events are sent when the write fails, because this one may fail too.
func (d *draft) reportWarnings(aboutWrites []api.LabelWarning) []change {
	if o := d.node.Override; o != "" && o != api.OverrideNever && o != api.OverrideForce {
		d.warn(api.WarningInvalidOverride, fmt.Sprintf("%s is %.40q, and is ignored: write never or force", api.AnnotationOverride, o))
	}
	d.warnings = append(aboutWrites, d.warnings...)
	if d.warnings = d.warnings[:min(len(d.warnings), maxWarnings)]; len(d.warnings) == 0 {
		return differ(fieldWarnings, d.node.Warnings, "")
	}
	reported := storedWarnings(d.node)
	var events []Event
	for _, w := range d.warnings {
		if w.Field == "" && !slices.Contains(reported, w) {
			events = append(events, Event{Warning: true, Reason: string(w.Reason), Message: w.Message})
		}
	}
	annotation, _ := json.Marshal(d.warnings) // strings always encode
	return differ(fieldWarnings, d.node.Warnings, string(annotation), events...)
}
