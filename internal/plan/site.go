package plan

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// SiteInput holds the inputs of one Site's plan that are not in the Snapshot.
type SiteInput struct {
	Name string
	// Current is the Site with its latest status, or nil if there is no such Site.
	// It must have the SameIntent as the one in the Snapshot.
	Current *Site
	// Nodes are all the nodes whose summary names this Site, each planned against this Snapshot.
	Nodes []*NodeSummary
	// PullChecks are the Site's pods of kind PodPullCheck.
	PullChecks []*Pod
	Now        time.Time
	// SkipTrial assumes that a new pod template works. Only a simulation sets it.
	SkipTrial bool
}

// SitePlan is what should happen to one Site. A zero field means that nothing changes.
type SitePlan struct {
	// Status is the desired status, which may equal the stored one. Events report the difference.
	Status *v1alpha1.SiteStatus
	Events []Event

	AddFinalizer, RemoveFinalizer bool

	// DaemonSet is the desired DaemonSet. See Converge.
	DaemonSet       *appsv1.DaemonSet
	DeleteDaemonSet *DaemonSet
	// RestartProxies are the proxy pods to delete, so that the DaemonSet replaces them.
	RestartProxies []*Pod
	// RestartEvents are sent once that is done.
	RestartEvents    []Event
	CreatePullCheck  *corev1.Pod
	DeletePullChecks []*Pod
	// Permissions decide the nodes' disruptions, by node name. They are valid for this Snapshot only.
	Permissions map[string]Permission

	Paused bool
	// RecheckAt is when a timer ends and the Site must be planned again, or zero.
	RecheckAt time.Time
}

// sitePlanner holds the state of one call to PlanSite.
type sitePlanner struct {
	SiteInput
	snapshot  *Snapshot
	site      *site      // nil if the Site is gone
	daemonSet *DaemonSet // nil if there is none
	// managed are the nodes that are labelled for this Site's proxy.
	managed []*NodeSummary

	plan SitePlan
	// status starts as a copy of the stored status, and each step edits it.
	status v1alpha1.SiteStatus
	// problems are the conditions that the steps have raised.
	problems map[v1alpha1.ConditionType]*problem
	// onTrial is set while a pod template that may yet be rolled back is running on nodes.
	onTrial bool
}

// PlanSite decides a Site's DaemonSet and status, and which of its nodes may be disrupted.
func (snap *Snapshot) PlanSite(in SiteInput) SitePlan {
	if snap.paused(in.Name) {
		return SitePlan{Paused: true}
	}
	in.Nodes = slices.SortedFunc(slices.Values(in.Nodes), func(a, b *NodeSummary) int { return cmp.Compare(a.Node, b.Node) })
	sp := &sitePlanner{
		SiteInput: in, snapshot: snap, site: snap.sites[in.Name], daemonSet: snap.ours[in.Name],
		plan:     SitePlan{Permissions: map[string]Permission{}, DeletePullChecks: in.PullChecks},
		problems: map[v1alpha1.ConditionType]*problem{},
	}
	sp.managed = sp.filter(func(n *NodeSummary) bool { return n.Managed })
	if sp.site != nil {
		in.Current.Status.DeepCopyInto(&sp.status)
	}
	sp.planDisruptions()
	if sp.site == nil {
		return sp.plan
	}

	hasFinalizer := slices.Contains(in.Current.Finalizers, api.FinalizerBrake)
	if sp.site.DeletionTimestamp == nil {
		sp.plan.AddFinalizer = !hasFinalizer
	} else if sp.daemonSet == nil && !sp.needsDaemonSet() && !slices.ContainsFunc(in.Nodes, func(n *NodeSummary) bool { return n.Labelled == in.Name }) {
		sp.plan.RemoveFinalizer = hasFinalizer
		return sp.plan
	}
	sp.planStatus()
	return sp.plan
}

// report raises a condition, unless the problem is nil or an earlier step has raised it.
func (sp *sitePlanner) report(kind v1alpha1.ConditionType, p *problem) {
	sp.problems[kind] = cmp.Or(sp.problems[kind], p)
}

// passed reports whether a deadline has passed. If it has not, the Site is planned again then.
func (sp *sitePlanner) passed(deadline time.Time) bool {
	return passed(deadline, sp.Now, &sp.plan.RecheckAt)
}

func (sp *sitePlanner) writeError(object Object) string {
	return sp.snapshot.WriteErrors[SiteWrite{sp.Name, object}]
}

// filter returns the Site's own nodes that match. Nodes also holds those that it only competes for.
func (sp *sitePlanner) filter(matches func(*NodeSummary) bool) []*NodeSummary {
	return where(sp.Nodes, func(n *NodeSummary) bool { return n.Site == sp.Name && matches(n) })
}

func where(nodes []*NodeSummary, matches func(*NodeSummary) bool) []*NodeSummary {
	var matching []*NodeSummary
	for _, n := range nodes {
		if matches(n) {
			matching = append(matching, n)
		}
	}
	return matching
}

// find returns the node of this name, or nil.
func find(nodes []*NodeSummary, name string) *NodeSummary {
	if i := slices.IndexFunc(nodes, func(n *NodeSummary) bool { return n.Node == name }); i >= 0 {
		return nodes[i]
	}
	return nil
}

func nameSet(nodes []*NodeSummary) sets.Set[string] {
	all := make(sets.Set[string], len(nodes))
	for _, n := range nodes {
		all.Insert(n.Node)
	}
	return all
}

func names(nodes []*NodeSummary) string { return list(nameSet(nodes).UnsortedList()) }
