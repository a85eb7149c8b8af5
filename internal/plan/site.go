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

// SiteInput is what, besides the View, one Site's plan depends on.
type SiteInput struct {
	Name string
	// Current is the Site with its latest status, or nil if there is no such Site.
	// It must have the SameIntent as the one in the View.
	Current *Site
	// Nodes are all whose Standing names this Site, each planned against this View.
	Nodes []*Standing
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
	// Rulings answer the nodes' requests, by node. They hold for this View only.
	Rulings map[string]Ruling

	RemoveFinalizer bool

	Paused bool
	// RecheckAt, unless it is zero, is when time alone changes this plan.
	RecheckAt time.Time
}

// tally is one Site, with its nodes.
type tally struct {
	SiteInput
	view      *View
	site      *site      // nil if the Site is gone
	daemonSet *DaemonSet // nil if there is none
}

// PlanSite decides a Site's DaemonSet and status, and rules on its nodes' requests.
func (v *View) PlanSite(in SiteInput) SitePlan {
	if v.paused(in.Name) {
		return SitePlan{Paused: true}
	}
	in.Nodes = slices.SortedFunc(slices.Values(in.Nodes), func(a, b *Standing) int { return cmp.Compare(a.Node, b.Node) })
	t := &tally{SiteInput: in, view: v, site: v.sites[in.Name], daemonSet: v.ours[in.Name]}
	p := SitePlan{Rulings: map[string]Ruling{}, DeletePods: in.PullChecks}

	brake := t.judgeLeavers(&p)
	// The DaemonSet outlives the wish for it for as long as a node depends on it.
	needed := len(t.managed()) > 0 || t.site != nil && t.site.enabled && t.site.DeletionTimestamp == nil
	if !needed && t.daemonSet != nil && !t.daemonSet.Deleting {
		p.DeleteDaemonSet = t.daemonSet
	}
	if t.site == nil {
		return p
	}

	var r rollout
	var waiting []*Standing
	if needed && t.site.problem == nil {
		r = t.planRollout(&p)
		waiting = t.judgeMovers(&p, p.DaemonSet.Spec.Template.Annotations[annotationRevision])
	}

	hasFinalizer := slices.Contains(in.Current.Finalizers, api.FinalizerBrake)
	if t.site.DeletionTimestamp == nil {
		p.AddFinalizer = !hasFinalizer
	} else if !needed && t.daemonSet == nil && !slices.ContainsFunc(in.Nodes, func(n *Standing) bool { return n.Labelled == in.Name }) {
		p.RemoveFinalizer = hasFinalizer
		return p
	}
	t.planStatus(&p, brake, r, waiting)
	return p
}

// filter returns those of the Site's own nodes that pass.
func (t *tally) filter(passes func(*Standing) bool) []*Standing {
	var nodes []*Standing
	for _, n := range t.Nodes {
		if n.Site == t.Name && passes(n) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func (t *tally) managed() []*Standing { return t.filter(func(n *Standing) bool { return n.Managed }) }

func names(nodes []*Standing) string {
	all := make([]string, len(nodes))
	for i, n := range nodes {
		all[i] = n.Node
	}
	return list(all)
}
