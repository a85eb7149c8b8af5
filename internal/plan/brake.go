package plan

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

const (
	// The brake holds a change that would take the proxy from all of a Site's managed nodes, or from
	// more than brakeNodes that are also more than brakePercent. Removals within brakeWindow count together.
	brakeNodes   = 3
	brakePercent = 20
	brakeWindow  = 10 * time.Minute

	// SettleTime is how long a small removal waits for more nodes to join it,
	// so that a script that relabels many nodes quickly is held as a whole.
	SettleTime = 3 * time.Second

	// releaseLifetime is how long a recorded release may be acted on. A removal that takes
	// longer to write is recorded again, so that it counts for the whole brakeWindow.
	releaseLifetime = time.Minute
)

// permitRemovals is the brake. It decides which nodes may lose their proxy or their pod network with no successor.
func (sp *sitePlanner) permitRemovals() {
	leaving := sp.filter(func(n *NodeSummary) bool { return n.Disruption.isBraked() })
	var held []v1alpha1.HeldNodes
	if sp.site != nil && len(leaving) > 0 {
		held = sp.stillHeld(sp.brakeCause(), nameSet(leaving))
	}
	sp.status.Brake, sp.status.Removals.Held = v1alpha1.Brake{}, nil

	switch {
	case len(leaving) == 0:
	case sp.site == nil && sp.daemonSet == nil:
		// The labels name a Site that has no proxies, so nothing is lost.
		sp.permit(nameSet(leaving), PermissionGranted)
	case sp.site == nil:
		// The Site's finalizer was removed by hand, so there is no Site to approve.
		sp.permit(nameSet(leaving), PermissionHeld)
	case len(held) > 0 || sp.tooMany(leaving):
		sp.release(sp.hold(sp.brakeCause(), held, nameSet(leaving)))
	default:
		newest := slices.MaxFunc(leaving, func(a, b *NodeSummary) int { return a.LeavingSince.Compare(b.LeavingSince) })
		if sp.passed(newest.LeavingSince.Add(SettleTime)) {
			sp.release(nameSet(leaving))
		}
	}
}

// tooMany counts the nodes that are leaving now together with those that left recently.
func (sp *sitePlanner) tooMany(leaving []*NodeSummary) bool {
	lost := nameSet(leaving)
	for _, released := range sp.recentReleases() {
		lost.Insert(released.Nodes...)
	}
	served := sp.filter(func(n *NodeSummary) bool { return n.Managed || n.NetworkSide == podnet.Outside })
	sizeBefore := nameSet(served).Union(lost).Len()
	// An opt-out is held even if the Site has other nodes, which have the managed proxy and no pod network to lose.
	return len(leaving) == len(served) || sp.disconnects() && !sp.site.hasNetwork() || lost.Len() > brakeNodes && lost.Len()*100 > sizeBefore*brakePercent
}

func (sp *sitePlanner) recentReleases() []v1alpha1.ReleasedNodes {
	return slices.DeleteFunc(slices.Clone(sp.status.Removals.Released), func(r v1alpha1.ReleasedNodes) bool {
		return sp.Now.Sub(r.Time.Time) > brakeWindow+releaseLifetime
	})
}

// hold keeps the leaving nodes until the operator approves them, and returns the approved. Nodes that begin to leave
// later form a new group with a new id, so an approval never covers a node that was not shown.
func (sp *sitePlanner) hold(cause string, groups []v1alpha1.HeldNodes, leaving sets.Set[string]) (approved sets.Set[string]) {
	if unseen := leaving.Difference(nodesOf(groups)); unseen.Len() > 0 {
		// The resourceVersion makes the id unique, so an approval that is left on the Site never matches again.
		id := cause + digest(sp.Current.ResourceVersion)[:6]
		groups = append(groups, v1alpha1.HeldNodes{ID: id, Nodes: sets.List(unseen)})
	}
	sp.status.Removals.Held = groups
	sp.status.Brake = v1alpha1.Brake{ID: groups[len(groups)-1].ID, Nodes: int32(leaving.Len()), PodNetwork: sp.disconnects()}

	approved = nodesOf(groups[:slices.IndexFunc(groups, sp.isApproved)+1])
	sp.permit(leaving.Difference(approved), PermissionHeld)
	return approved
}

// stillHeld returns the stored groups, without the nodes that are no longer leaving.
// It returns none if no node remains, or if the cause has changed.
func (sp *sitePlanner) stillHeld(cause string, leaving sets.Set[string]) []v1alpha1.HeldNodes {
	brake, stored := sp.Current.Status.Brake, sp.Current.Status.Removals.Held
	if brake.ID == "" || !strings.HasPrefix(brake.ID, cause) {
		return nil
	}
	if len(stored) == 0 && leaving.Len() <= int(brake.Nodes) {
		// A status that has only the id and the count still holds its nodes under that id.
		stored = []v1alpha1.HeldNodes{{ID: brake.ID, Nodes: sets.List(leaving)}}
	}
	var groups []v1alpha1.HeldNodes
	for _, group := range stored {
		group.Nodes = slices.DeleteFunc(slices.Clone(group.Nodes), func(node string) bool { return !leaving.Has(node) })
		// An empty group stays if its id is shown or approved, because the id also covers the groups before it.
		if len(group.Nodes) > 0 || group.ID == brake.ID || sp.isApproved(group) {
			groups = append(groups, group)
		}
	}
	if nodesOf(groups).Len() == 0 {
		return nil
	}
	return groups
}

func (sp *sitePlanner) isApproved(group v1alpha1.HeldNodes) bool {
	return group.ID == sp.Current.Annotations[api.AnnotationApprove]
}

// brakeCause is the first half of an id. It is a hash of everything in the Site that can make its nodes leave.
func (sp *sitePlanner) brakeCause() string {
	spec := sp.site.Spec
	membership, _ := json.Marshal(v1alpha1.SiteSpec{NodeCIDRs: spec.NodeCIDRs, NodeSelector: spec.NodeSelector, PodNetwork: spec.PodNetwork}) // always encodes
	return digest(string(sp.site.UID), string(membership), strconv.FormatBool(sp.site.enabled), strconv.FormatBool(sp.site.DeletionTimestamp != nil))[:6] + "-"
}

// release grants the removals that the stored status records, and records the others for the next plan to grant.
func (sp *sitePlanner) release(nodes sets.Set[string]) {
	for _, released := range sp.status.Removals.Released {
		if recorded := nodes.Intersection(sets.New(released.Nodes...)); recorded.Len() > 0 && !sp.passed(released.Time.Add(releaseLifetime)) {
			sp.permit(recorded, PermissionGranted)
			nodes = nodes.Difference(recorded)
		}
	}
	if nodes.Len() == 0 {
		return
	}
	var record []v1alpha1.ReleasedNodes
	for _, released := range sp.status.Removals.Released {
		if released.Nodes = slices.DeleteFunc(released.Nodes, nodes.Has); len(released.Nodes) > 0 {
			record = append(record, released)
		}
	}
	record = append(record, v1alpha1.ReleasedNodes{Time: metav1.NewTime(sp.Now).Rfc3339Copy(), Nodes: sets.List(nodes)})
	sp.status.Removals.Released = record
}

func (sp *sitePlanner) permit(nodes sets.Set[string], permission Permission) {
	for node := range nodes {
		sp.plan.Permissions[node] = permission
	}
}

func nodesOf(groups []v1alpha1.HeldNodes) sets.Set[string] {
	nodes := sets.New[string]()
	for _, group := range groups {
		nodes.Insert(group.Nodes...)
	}
	return nodes
}
