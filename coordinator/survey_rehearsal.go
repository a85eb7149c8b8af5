package coordinator

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/internal/plan"
)

const (
	// maxRounds is twice what the longest chain takes: a pull check, a DaemonSet, a move, and the old DaemonSet's end.
	maxRounds = 10
	// afterSettling is late enough for a Site to have stopped waiting for more nodes to leave.
	afterSettling = time.Minute
)

// rehearsal applies the plan to a copy of the cluster until nothing changes. It
// assumes that images pull and that proxies sync. No node's clock moves, so a
// wait that the leader is timing is still a wait at the end.
type rehearsal struct {
	cluster plan.Cluster
	now     time.Time
	nodes   []*plan.Node
	pods    map[string][]*plan.Pod // by node
	// pullChecks is by Site.
	pullChecks map[string][]*plan.Pod
}

// round is one pass over the cluster. Its node plans are in the order of the nodes.
type round struct {
	snapshot *plan.Snapshot
	nodes    []plan.NodePlan
	sites    map[string]plan.SitePlan
}

func newRehearsal(cluster plan.Cluster, nodes []*plan.Node, pods []*plan.Pod, now time.Time) *rehearsal {
	r := &rehearsal{cluster: cluster, now: now, nodes: slices.Clone(nodes), pods: map[string][]*plan.Pod{}, pullChecks: map[string][]*plan.Pod{}}
	for _, pod := range pods {
		if pod.Kind == plan.PodPullCheck {
			r.pullChecks[pod.Site] = append(r.pullChecks[pod.Site], pod)
		} else {
			r.pods[pod.Node] = append(r.pods[pod.Node], pod)
		}
	}
	return r
}

// run returns the round that saw the cluster as it is, and the one that found nothing left to do.
func (r *rehearsal) run() (first, last round) {
	first = r.plan()
	last = first
	for range maxRounds {
		if !r.applySites(last) && !r.applyNodes(last) {
			break
		}
		last = r.plan()
	}
	return first, last
}

func (r *rehearsal) plan() round {
	result := round{snapshot: plan.Resolve(r.cluster), nodes: make([]plan.NodePlan, len(r.nodes)), sites: map[string]plan.SitePlan{}}
	planNode := func(i int, permission plan.Permission) {
		node := r.nodes[i]
		result.nodes[i] = result.snapshot.PlanNode(plan.NodeInput{Node: node, Pods: r.pods[node.Name], Permission: permission, Now: r.now})
	}
	summaries := map[string][]*plan.NodeSummary{}
	for _, name := range result.snapshot.SiteNames() {
		summaries[name] = nil
	}
	for i := range r.nodes {
		planNode(i, 0)
		summary := result.nodes[i].Summary
		for _, name := range summary.Sites() {
			summaries[name] = append(summaries[name], &summary)
		}
	}
	for name, nodes := range summaries {
		result.sites[name] = result.snapshot.PlanSite(plan.SiteInput{
			Name: name, Current: r.site(name), Nodes: nodes, PullChecks: r.pullChecks[name], Now: r.now.Add(afterSettling),
		})
	}
	for i := range r.nodes {
		summary := result.nodes[i].Summary
		switch judge := result.sites[summary.DecidingSite()]; summary.Disruption {
		case plan.DisruptionRemove:
			planNode(i, judge.Permissions[summary.Node])
		case plan.DisruptionMove:
			planNode(i, plan.PermissionGranted)
		}
	}
	return result
}

func (r *rehearsal) site(name string) *plan.Site {
	if i := slices.IndexFunc(r.cluster.Sites, func(s *plan.Site) bool { return s.Name == name }); i >= 0 {
		return r.cluster.Sites[i]
	}
	return nil
}

// applySites reports whether it changed what nodes are planned against.
func (r *rehearsal) applySites(last round) (changed bool) {
	for name, p := range last.sites {
		if p.Status != nil {
			r.site(name).Status = *p.Status // an engaged brake stays engaged
		}
		if pod := p.CreatePullCheck; pod != nil {
			pod.Status.Phase = corev1.PodSucceeded
			r.pullChecks[name], changed = []*plan.Pod{plan.PodFrom(pod, r.cluster.Namespace)}, true
		}
		stored := last.snapshot.DaemonSet(name)
		_, refused := r.cluster.DaemonSetErrors[name]
		write := p.DaemonSet != nil && !refused && (stored == nil || needsUpdate(stored.Stored, p.DaemonSet))
		if write || p.DeleteDaemonSet != nil {
			changed = true
			r.cluster.DaemonSets = slices.DeleteFunc(slices.Clone(r.cluster.DaemonSets), func(ds *plan.DaemonSet) bool { return ds == stored })
		}
		if write {
			r.cluster.DaemonSets = append(r.cluster.DaemonSets, plan.DaemonSetFrom(p.DaemonSet, r.cluster.Namespace))
		}
	}
	return changed
}

func (r *rehearsal) applyNodes(last round) (changed bool) {
	for i, p := range last.nodes {
		if p.Blocked == "" && !p.Patch.Empty() {
			r.nodes[i], changed = r.nodes[i].Patched(p.Patch), true
		}
	}
	return changed
}
