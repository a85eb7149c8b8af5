package plan

import (
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mooring-dev/mooring/api/state"
)

// SnapshotDiff says which nodes' plans a new Snapshot can change. Most Snapshots differ from the last in one Site's
// DaemonSet or status, and that concerns only the Site's own nodes.
type SnapshotDiff struct {
	// All is set by a change that can concern any node, such as one to the config or to a Site's spec.
	All   bool
	sites sets.Set[string]
}

// Diff compares the Snapshot with an earlier one, which may be nil.
func (snap *Snapshot) Diff(earlier *Snapshot) SnapshotDiff {
	if earlier == nil || len(snap.sites) != len(earlier.sites) || !reflect.DeepEqual(snap.common(), earlier.common()) {
		return SnapshotDiff{All: true}
	}
	diff := SnapshotDiff{sites: sets.New[string]()}
	for name, s := range snap.sites {
		old, write := earlier.sites[name], SiteWrite{name, ObjectDaemonSet}
		switch {
		case old == nil || !sameSpec(s.Site, old.Site):
			return SnapshotDiff{All: true}
		case !sameIntent(s.Site, old.Site) || snap.ours[name] != earlier.ours[name] || snap.WriteErrors[write] != earlier.WriteErrors[write]:
			diff.sites.Insert(name)
		}
	}
	return diff
}

// common returns a Snapshot with only the inputs that belong to no one Site. It starts from the whole
// Cluster, so that a field which is added there counts for all nodes.
func (snap *Snapshot) common() Snapshot {
	common := Snapshot{Cluster: snap.Cluster, apiServers: snap.apiServers}
	common.Sites, common.WriteErrors, common.Published = nil, nil, state.State{} // a node's plan reads Published only through apiServers
	common.DaemonSets = slices.DeleteFunc(slices.Clone(snap.DaemonSets), func(ds *DaemonSet) bool { return snap.HasSite(ds.Site) })
	return common
}

// Affects reports whether the node must be planned again. The summary is that of its last plan, or nil.
func (d SnapshotDiff) Affects(summary *NodeSummary, pods []*Pod) bool {
	return d.All || summary == nil || d.sites.HasAny(summary.namedSites()...) ||
		slices.ContainsFunc(pods, func(pod *Pod) bool { return d.sites.Has(pod.Site) }) // a node that has moved may still run its last Site's proxy
}
