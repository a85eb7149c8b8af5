package plan

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
)

// field names one thing that the coordinator writes for a node, in the words of a warning.
type field string

const (
	labelPrefix      = "label "
	annotationPrefix = "annotation "
	taintPrefix      = "taint "

	fieldSite          field = labelPrefix + api.LabelSite
	fieldManaged       field = labelPrefix + api.LabelKubeProxy
	fieldReason        field = annotationPrefix + api.AnnotationReason
	fieldOwnership     field = annotationPrefix + api.AnnotationOwnedLabels
	fieldSiteOwnership field = annotationPrefix + api.AnnotationSiteOwned
	fieldWarnings      field = annotationPrefix + api.AnnotationLabelWarnings
	fieldClaims        field = annotationPrefix + api.AnnotationClaims
	fieldSelectorKeys  field = annotationPrefix + api.AnnotationSelectorKeys
	fieldNetworkReason field = annotationPrefix + api.AnnotationNetworkReason
	fieldNetworkBlock  field = annotationPrefix + api.AnnotationNetworkBlock
	fieldNetworkFacts  field = annotationPrefix + api.AnnotationNetworkFacts
	fieldTaint         field = taintPrefix + api.TaintServicesNotReady
	fieldCondition     field = "condition " + api.ConditionClusterIPReachable
	fieldGate          field = "readiness gate " + api.ReadinessGateSynced
)

func (f field) labelKey() (string, bool) { return strings.CutPrefix(string(f), labelPrefix) }

// taintField names the Site's taint with this api.TaintID.
func taintField(id string) field { return field(taintPrefix + id) }

func (f field) taintID() (string, bool) {
	id, isTaint := strings.CutPrefix(string(f), taintPrefix)
	return id, isTaint && f != fieldTaint
}

// selectsProxy reports whether the field is one of the two labels that a Site's DaemonSet selects on.
func (f field) selectsProxy() bool { return f == fieldSite || f == fieldManaged }

// onlyReports is true of the fields that nothing in the cluster acts on, so they can wait.
func (f field) onlyReports() bool {
	return f == fieldReason || f == fieldNetworkReason || f == fieldWarnings || f == fieldCondition
}

// write returns the request that carries the field.
func (f field) write() Write {
	switch f {
	case fieldCondition:
		return WriteCondition
	case fieldGate:
		return WriteGate
	}
	return WritePatch
}

// change is the smallest write that can fail by itself.
type change struct {
	field field
	// value is nil for a removal.
	value *string
	// events are sent once the change is stored.
	events []Event
}

func (c change) removesReceipt() bool {
	key, isLabel := c.field.labelKey()
	return isLabel && isReceipt(key)
}

// isStoredIn reports whether the node has the change. The readiness gate is not on a Node, and is never found.
func (c change) isStoredIn(node *Node) bool {
	want := ""
	if c.value != nil {
		want = *c.value
	}
	switch c.field {
	case fieldReason:
		return string(node.Reason) == want
	case fieldOwnership:
		return node.Owned == want
	case fieldSiteOwnership:
		return node.SiteOwned == want
	case fieldWarnings:
		return node.Warnings == want
	case fieldClaims:
		return node.Claims == want
	case fieldSelectorKeys:
		return node.SelectorKeys == want
	case fieldNetworkReason:
		return string(node.network().Reason) == want
	case fieldNetworkBlock:
		return blockText(node.network().Block) == want
	case fieldNetworkFacts:
		return node.network().Facts == podnet.Facts{}
	case fieldTaint:
		return !node.Gated()
	case fieldCondition:
		return fmt.Sprint(node.Reachability) == want
	case fieldGate:
		return false
	}
	if id, isTaint := c.field.taintID(); isTaint {
		t, present := node.taint(id)
		return present == (c.value != nil) && t.Value == want
	}
	key, _ := c.field.labelKey()
	value, present := node.Labels.Lookup(key)
	// A role counts as present with any value.
	return present == (c.value != nil) && (value == want || strings.HasPrefix(key, api.RolePrefix))
}

// differ returns the change from the old value to the new one, if there is one. An empty value removes the field.
func differ(f field, old, value string, events ...Event) []change {
	switch value {
	case old:
		return nil
	case "":
		return []change{{f, nil, events}}
	}
	return []change{{f, new(value), events}}
}

// proxyChanges returns the changes to the site label and the managed label. The second depends
// on the first: by itself it could start the proxy of a Site that the node was not placed in.
func proxyChanges(node *Node, place placement) []change {
	site := differ(fieldSite, node.Labels.Get(api.LabelSite), place.site)
	managed := differ(fieldManaged, node.Labels.Get(api.LabelKubeProxy), when(place.managed, api.KubeProxyManaged))
	if place.managed {
		return append(site, managed...)
	}
	return append(managed, site...)
}

// labelChanges returns the differences in order of key, but for those that proxyChanges covers.
func labelChanges(stored Labels, want labels.Set, covered []change) (removals, additions []change) {
	isCovered := func(key string) bool { return hasChange(covered, field(labelPrefix+key)) }
	for _, old := range stored {
		if !want.Has(old.key) && !isCovered(old.key) {
			removals = append(removals, change{field: field(labelPrefix + old.key)})
		}
	}
	for key, value := range want {
		if old, present := stored.Lookup(key); (!present || old != value) && !isCovered(key) {
			additions = append(additions, change{field: field(labelPrefix + key), value: new(value)})
		}
	}
	byField := func(a, b change) int { return strings.Compare(string(a.field), string(b.field)) }
	slices.SortFunc(removals, byField)
	slices.SortFunc(additions, byField)
	return removals, additions
}

func hasChange(changes []change, f field) bool {
	return slices.ContainsFunc(changes, func(c change) bool { return c.field == f })
}

// patchOf joins changes into a Patch, and returns their Events.
func patchOf(changes []change) (patch Patch, events []Event) {
	for _, c := range changes {
		if key, isLabel := c.field.labelKey(); isLabel {
			patch.Labels.put(key, c.value)
		} else if key, isAnnotation := strings.CutPrefix(string(c.field), annotationPrefix); isAnnotation {
			patch.Annotations.put(key, c.value)
		} else if id, isTaint := c.field.taintID(); isTaint {
			patch.Taints.put(id, c.value)
		}
		patch.LiftGate = patch.LiftGate || c.field == fieldTaint
		events = append(events, c.events...)
	}
	return patch, events
}
