package plan

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// SiteInput is what, besides the Snapshot, one Site's plan depends on.
type SiteInput struct {
	Name string
	// Current is the Site with its latest status, or nil if there is no such Site.
	// It must have the SameIntent as the one in the Snapshot.
	Current *Site
	// Nodes are all whose NodeSummary names this Site, each planned against this Snapshot.
	Nodes []*NodeSummary
	// PullChecks are the Site's pods of kind PodPullCheck.
	PullChecks []*Pod
	Now        time.Time
}

// SitePlan is what should happen to one Site. The fields are in the order in
// which to apply them; a zero one means that nothing changes.
type SitePlan struct {
	AddFinalizer bool

	// DaemonSet is how it should be. See Converge.
	DaemonSet       *appsv1.DaemonSet
	DeleteDaemonSet *DaemonSet
	CreatePullCheck *corev1.Pod
	DeletePods      []*Pod

	// Status is what it should be, which may be what it is. Events report the difference.
	Status *v1alpha1.SiteStatus
	Events []Event
	// Permissions answer the nodes' requests, by node. They hold for this Snapshot only.
	Permissions map[string]Permission

	RemoveFinalizer bool

	Paused bool
	// RecheckAt, unless it is zero, is when time alone changes this plan.
	RecheckAt time.Time
}

// sitePlanner is one Site, with its nodes.
type sitePlanner struct {
	SiteInput
	snapshot  *Snapshot
	site      *site      // nil if the Site is gone
	daemonSet *DaemonSet // nil if there is none
}

// PlanSite decides a Site's DaemonSet and status, and rules on its nodes' requests.
func (snap *Snapshot) PlanSite(in SiteInput) SitePlan {
	if snap.paused(in.Name) {
		return SitePlan{Paused: true}
	}
	in.Nodes = slices.SortedFunc(slices.Values(in.Nodes), func(a, b *NodeSummary) int { return cmp.Compare(a.Node, b.Node) })
	sp := &sitePlanner{SiteInput: in, snapshot: snap, site: snap.sites[in.Name], daemonSet: snap.ours[in.Name]}
	p := SitePlan{Permissions: map[string]Permission{}, DeletePods: in.PullChecks}

	brake := sp.permitRemovals(&p)
	// The DaemonSet outlives the wish for it for as long as a node depends on it.
	needed := len(sp.managed()) > 0 || sp.site != nil && sp.site.enabled && sp.site.DeletionTimestamp == nil
	if !needed && sp.daemonSet != nil && !sp.daemonSet.Deleting {
		p.DeleteDaemonSet = sp.daemonSet
	}
	if sp.site == nil {
		return p
	}

	var r rollout
	var waiting []*NodeSummary
	if needed && sp.site.problem == nil {
		r = sp.planRollout(&p)
		waiting = sp.permitMoves(&p, p.DaemonSet.Spec.Template.Annotations[annotationRevision])
	}

	hasFinalizer := slices.Contains(in.Current.Finalizers, api.FinalizerBrake)
	if sp.site.DeletionTimestamp == nil {
		p.AddFinalizer = !hasFinalizer
	} else if !needed && sp.daemonSet == nil && !slices.ContainsFunc(in.Nodes, func(n *NodeSummary) bool { return n.Labelled == in.Name }) {
		p.RemoveFinalizer = hasFinalizer
		return p
	}
	sp.planStatus(&p, brake, r, waiting)
	return p
}

// filter returns those of the Site's own nodes that pass.
func (sp *sitePlanner) filter(passes func(*NodeSummary) bool) []*NodeSummary {
	var nodes []*NodeSummary
	for _, n := range sp.Nodes {
		if n.Site == sp.Name && passes(n) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func (sp *sitePlanner) managed() []*NodeSummary {
	return sp.filter(func(n *NodeSummary) bool { return n.Managed })
}

func names(nodes []*NodeSummary) string {
	all := make([]string, len(nodes))
	for i, n := range nodes {
		all[i] = n.Node
	}
	return list(all)
}
