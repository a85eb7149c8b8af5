package simulate

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/plan/tracker"
)

const (
	// maxRounds is twice the longest chain of changes: a pull check, a new DaemonSet, a move, and deleting the old DaemonSet.
	maxRounds = 10
)

// model is a copy of the cluster in memory, to which the plan is applied until nothing
// changes. It assumes that images pull and proxies sync. Its clock stands still, so a
// node that is waiting out a delay is still waiting at the end.
type model struct {
	cluster plan.Cluster
	// sites are the cluster's, by name.
	sites   map[string]*plan.Site
	nodes   []*plan.Node
	tracker *tracker.Tracker
	plans   latestPlans
}

// round is one pass over the cluster. Its node plans are in the order of the nodes.
type round struct {
	snapshot *plan.Snapshot
	nodes    []*plan.NodePlan
	sites    map[string]plan.SitePlan
	// daemonSets are those that the Sites' plans would write, in the form that takes least memory. The plans no longer hold them.
	daemonSets    map[string]*plan.DaemonSet
	skippedTrials bool
}

type stoppedClock time.Time

func (c stoppedClock) Now() time.Time                  { return time.Time(c) }
func (c stoppedClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// latestPlans is the tracker's Listener. It keeps each node's plan by name, and ignores Sites, because each round plans them all.
type latestPlans map[string]*plan.NodePlan

func (l latestPlans) NodePlanned(node *plan.Node, p *plan.NodePlan) { l[node.Name] = p }
func (latestPlans) SiteChanged(string)                              {}

func newModel(cluster plan.Cluster, nodes []*plan.Node, pods []*plan.Pod, now time.Time) *model {
	m := &model{cluster: cluster, sites: map[string]*plan.Site{}, nodes: slices.Clone(nodes), tracker: tracker.New(stoppedClock(now))}
	for _, site := range cluster.Sites {
		m.sites[site.Name] = site
	}
	for _, node := range nodes {
		m.tracker.SetNode(nil, node)
	}
	for _, pod := range pods {
		m.tracker.SetPod(nil, pod)
	}
	m.plans = latestPlans{}
	m.tracker.Start(m.plans)
	return m
}

// run returns the round that saw the cluster as it is, and the round that found nothing left to do.
func (m *model) run() (first, last round) {
	first = m.plan(false)
	last = first
	for range maxRounds {
		if !m.applySites(last) && !m.applyNodes(last) {
			break
		}
		last = m.plan(true)
	}
	return first, last
}

// plan runs one round. The first shows the trials that are under way, and the others assume that they pass.
func (m *model) plan(skipTrials bool) round {
	r := round{snapshot: plan.Resolve(m.cluster), sites: map[string]plan.SitePlan{}, daemonSets: map[string]*plan.DaemonSet{}, skippedTrials: skipTrials}
	m.tracker.SetSnapshot(r.snapshot)
	for _, name := range m.tracker.SiteNames() {
		_, in := m.tracker.SiteInput(name)
		in.Current, in.Now = m.sites[name], in.Now.Add(plan.SettleTime) // the brake's short wait is over
		in.SkipTrial = skipTrials
		p := r.snapshot.PlanSite(in)
		m.tracker.Permit(r.snapshot, in, p.Permissions)
		if stored := r.snapshot.DaemonSet(name); p.DaemonSet != nil && (stored == nil || needsUpdate(stored.Stored(), p.DaemonSet)) {
			r.daemonSets[name] = plan.DaemonSetFrom(p.DaemonSet, m.cluster.Namespace)
		}
		p.DaemonSet = nil
		r.sites[name] = p
	}
	for _, node := range m.nodes {
		r.nodes = append(r.nodes, m.plans[node.Name])
	}
	return r
}

// applySites reports whether it changed an input of the next round.
func (m *model) applySites(last round) (changed bool) {
	daemonSets, gone := slices.Clone(m.cluster.DaemonSets), map[*plan.DaemonSet]bool{}
	for name, p := range last.sites {
		if p.Status != nil {
			// The next round acts on what this one has recorded, and ends any trial.
			site := *m.sites[name] // a copy, because the last Snapshot holds the original
			status := &site.Status
			changed = changed || !equality.Semantic.DeepEqual(status.Removals, p.Status.Removals) ||
				!equality.Semantic.DeepEqual(status.Rollout.Move, p.Status.Rollout.Move) || !last.skippedTrials && awaitsTrial(p.Status)
			site.Status, m.sites[name] = *p.Status, &site
		}
		for _, pod := range p.DeletePullChecks {
			m.tracker.SetPod(pod, nil)
		}
		if pod := p.CreatePullCheck; pod != nil {
			pod.Status.Phase = corev1.PodSucceeded
			m.tracker.SetPod(nil, plan.PodFrom(pod, m.cluster.Namespace))
			changed = true
		}
		stored := last.snapshot.DaemonSet(name)
		refused := m.cluster.WriteErrors[daemonSetOf(name)] != ""
		write := last.daemonSets[name] != nil && !refused
		if write || p.DeleteDaemonSet != nil {
			changed, gone[stored] = true, true
		}
		if write {
			daemonSets = append(daemonSets, last.daemonSets[name])
		}
	}
	m.cluster.Sites = slices.Collect(maps.Values(m.sites))
	m.cluster.DaemonSets = slices.DeleteFunc(daemonSets, func(ds *plan.DaemonSet) bool { return gone[ds] })
	return changed
}

// awaitsTrial reports whether a template or a move between Sites is being tried, or waits for its turn.
func awaitsTrial(status *v1alpha1.SiteStatus) bool {
	return status.Rollout.Move != nil || meta.IsStatusConditionTrue(status.Conditions, string(v1alpha1.ConditionRollingOut)) ||
		meta.IsStatusConditionTrue(status.Conditions, string(v1alpha1.ConditionNodesWaitingToMove))
}

func (m *model) applyNodes(last round) (changed bool) {
	for i, p := range last.nodes {
		if !p.Patch.Empty() {
			m.nodes[i], changed = m.nodes[i].Patched(p.Patch), true
			m.tracker.SetNode(nil, m.nodes[i])
		}
	}
	return changed
}
