// Package tracker keeps every node planned against one Snapshot, so that a Site's plan
// always sees all of its nodes, and a change to one Node plans only that Node again.
// It does no I/O: it tells its Listener what needs writing.
package tracker

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"k8s.io/utils/clock"

	"github.com/mooring-dev/mooring/internal/plan"
)

// Listener is told which nodes and Sites need work. It must not call back into the Tracker.
type Listener interface {
	// NodePlanned is called after each change to an input of the node's plan.
	NodePlanned(node *plan.Node, p *plan.NodePlan)
	// SiteChanged is called after each change to an input of the Site's plan.
	SiteChanged(name string)
}

// Tracker holds the Nodes and Pods. Until Start it only collects them.
type Tracker struct {
	clock clock.PassiveClock

	mu       sync.Mutex
	snapshot *plan.Snapshot
	listener Listener

	nodes      map[string]*entry
	joins      map[string]*plan.Join  // by node
	pods       map[string][]*plan.Pod // by node
	pullChecks map[string][]*plan.Pod // by Site
	sites      map[string]map[*entry]struct{}
}

type entry struct {
	node       *plan.Node
	timers     plan.Timers
	summary    *plan.NodeSummary // replaced, never changed, so that a SiteInput can share it
	permission plan.Permission
	// outdated is set from our own write until the watch brings its result.
	outdated bool
}

// New returns an empty Tracker.
func New(clock clock.PassiveClock) *Tracker {
	return &Tracker{
		clock: clock,
		nodes: map[string]*entry{}, joins: map[string]*plan.Join{}, pods: map[string][]*plan.Pod{},
		pullChecks: map[string][]*plan.Pod{}, sites: map[string]map[*entry]struct{}{},
	}
}

// Start plans every node, and from now on keeps doing so. The nodes' timers begin here.
func (t *Tracker) Start(listener Listener) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.listener = listener
	t.planAffected(plan.SnapshotDiff{All: true})
}

// SetSnapshot plans the nodes that the change can affect, and reports every Site as changed.
// It drops all permissions, because they were decided for the old Snapshot.
func (t *Tracker) SetSnapshot(snapshot *plan.Snapshot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	diff := snapshot.Diff(t.snapshot)
	t.snapshot = snapshot
	t.planAffected(diff)
}

// Snapshot returns the Snapshot that every node is planned against, or nil before the first.
func (t *Tracker) Snapshot() *plan.Snapshot {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.snapshot
}

func (t *Tracker) planning() bool { return t.listener != nil && t.snapshot != nil }

func (t *Tracker) planAffected(diff plan.SnapshotDiff) {
	if !t.planning() {
		return
	}
	for name, e := range t.nodes {
		if e.permission != 0 || diff.Affects(e.summary, t.pods[name]) {
			e.permission = 0
			t.update(e)
		}
	}
	for _, name := range t.siteNames() {
		t.listener.SiteChanged(name)
	}
}

// SiteNames returns every Site that may need work, including deleted ones that a DaemonSet, a node or a pod still names.
func (t *Tracker) SiteNames() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.siteNames()
}

func (t *Tracker) siteNames() []string {
	names := slices.Concat(t.snapshot.SiteNames(), slices.Collect(maps.Keys(t.sites)), slices.Collect(maps.Keys(t.pullChecks)))
	slices.Sort(names)
	return slices.Compact(names)
}

// SetNode records a change. Either value may be nil.
func (t *Tracker) SetNode(old, node *plan.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old != nil && (node == nil || node.UID != old.UID) {
		t.index(t.nodes[old.Name], nil)
		delete(t.nodes, old.Name)
	}
	if node == nil {
		return
	}
	e := t.nodes[node.Name]
	if e == nil {
		e = &entry{node: node}
		t.nodes[node.Name] = e
	}
	previous := e.node
	if e.outdated {
		previous = nil // the change is our own
	}
	e.outdated = e.outdated && e.node.ResourceVersion == node.ResourceVersion
	e.node = node
	if t.planning() {
		t.listener.NodePlanned(node, new(t.plan(e, previous)))
	}
}

// SetJoin records a change to the record of a node's join. Either value may be nil.
func (t *Tracker) SetJoin(old, join *plan.Join) {
	t.mu.Lock()
	defer t.mu.Unlock()
	name := cmp.Or(join, old).Node
	if t.joins[name] = join; join == nil {
		delete(t.joins, name)
	}
	if e := t.nodes[name]; e != nil {
		t.update(e)
	}
}

// Join returns the record that a node of this name is planned with, or nil.
func (t *Tracker) Join(name string) *plan.Join {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.joins[name]
}

// SetPod records a change. Either value may be nil; old must be the same pointer that was passed earlier.
func (t *Tracker) SetPod(old, pod *plan.Pod) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old != nil {
		index, key := t.indexOf(old)
		if index[key] = slices.DeleteFunc(index[key], func(p *plan.Pod) bool { return p == old }); len(index[key]) == 0 {
			delete(index, key)
		}
	}
	if pod != nil {
		index, key := t.indexOf(pod)
		index[key] = append(index[key], pod)
	}
	for _, changed := range []*plan.Pod{old, pod} {
		switch {
		case changed == nil || !t.planning():
		case changed.Kind == plan.PodPullCheck:
			t.listener.SiteChanged(changed.Site)
		case t.nodes[changed.Node] != nil:
			t.update(t.nodes[changed.Node])
		}
	}
}

func (t *Tracker) indexOf(pod *plan.Pod) (map[string][]*plan.Pod, string) {
	if pod.Kind == plan.PodPullCheck {
		return t.pullChecks, pod.Site
	}
	return t.pods, pod.Node
}

// Pods returns the pods that a node is planned with.
func (t *Tracker) Pods(name string) []*plan.Pod {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.pods[name])
}

// Plan returns a node with its plan as of now. The node is nil if it is gone,
// or if it has been written to and the result is yet to be seen.
func (t *Tracker) Plan(name string) (*plan.Node, plan.NodePlan) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.nodes[name]
	if e == nil || e.outdated {
		return nil, plan.NodePlan{}
	}
	return e.node, t.plan(e, nil)
}

// Recheck plans a node again, because time has passed.
func (t *Tracker) Recheck(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.nodes[name]; e != nil {
		t.update(e)
	}
}

// Wrote records the API server's answer to a write that Plan asked for, and returns the Events to send.
// A version of a Node that the write has replaced is not patched again.
func (t *Tracker) Wrote(node *plan.Node, p *plan.NodePlan, result plan.WriteResult) []plan.Event {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.nodes[node.Name]
	if e == nil || e.node.UID != node.UID {
		return nil
	}
	events := e.timers.Record(node, p, result, t.clock.Now())
	switch {
	case result.Pod != nil && result.Pod.Synced:
		// The watch brings the pod. Until then, a new plan would open its gate again.
	case result.Node != nil && result.Node.ResourceVersion != node.ResourceVersion && e.node.ResourceVersion == node.ResourceVersion:
		e.outdated = true
	default:
		t.update(e) // no watch event will follow, or it has come already
	}
	return events
}

func (t *Tracker) update(e *entry) {
	if t.planning() {
		t.listener.NodePlanned(e.node, new(t.plan(e, nil)))
	}
}

func (t *Tracker) plan(e *entry, previous *plan.Node) plan.NodePlan {
	input := plan.NodeInput{Node: e.node, Previous: previous, Join: t.joins[e.node.Name], Pods: t.pods[e.node.Name], Timers: e.timers, Permission: e.permission, Now: t.clock.Now()}
	p := t.snapshot.PlanNode(input)
	if e.permission != 0 && (p.Summary.Disruption != e.summary.Disruption || p.Summary.DecidingSite() != e.summary.DecidingSite()) {
		e.permission, input.Permission = 0, 0 // the permission was for a different disruption
		p = t.snapshot.PlanNode(input)
	}
	e.timers = p.Timers
	if e.summary == nil || *e.summary != p.Summary {
		t.index(e, new(p.Summary))
	}
	return p
}

// index files an entry under the Sites of its new summary, and reports both its old and its new Sites as changed.
func (t *Tracker) index(e *entry, summary *plan.NodeSummary) {
	if e.summary != nil {
		for _, name := range e.summary.Sites() {
			if delete(t.sites[name], e); len(t.sites[name]) == 0 {
				delete(t.sites, name)
			}
			t.listener.SiteChanged(name)
		}
	}
	if e.summary = summary; summary != nil {
		for _, name := range summary.Sites() {
			if t.sites[name] == nil {
				t.sites[name] = map[*entry]struct{}{}
			}
			t.sites[name][e] = struct{}{}
			t.listener.SiteChanged(name)
		}
	}
}

// SiteInput returns the Snapshot, and the summaries of the Site's nodes as planned against it.
func (t *Tracker) SiteInput(site string) (*plan.Snapshot, plan.SiteInput) {
	t.mu.Lock()
	defer t.mu.Unlock()
	input := plan.SiteInput{Name: site, PullChecks: slices.Clone(t.pullChecks[site]), Now: t.clock.Now()}
	for e := range t.sites[site] {
		input.Nodes = append(input.Nodes, e.summary)
	}
	return t.snapshot, input
}

// Permit applies a Site's permissions to the nodes in its input, unless the Snapshot or a node's disruption has changed since.
func (t *Tracker) Permit(snapshot *plan.Snapshot, in plan.SiteInput, permissions map[string]plan.Permission) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if snapshot != t.snapshot {
		return
	}
	for _, seen := range in.Nodes {
		e := t.nodes[seen.Node]
		if e == nil || seen.DecidingSite() != in.Name || e.summary.DecidingSite() != in.Name || e.summary.Disruption != seen.Disruption {
			continue
		}
		if permission := permissions[seen.Node]; permission != e.permission {
			e.permission = permission
			t.update(e)
		}
	}
}

// Summaries returns the summary of every node. Before Start there are none.
func (t *Tracker) Summaries() []*plan.NodeSummary {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := make([]*plan.NodeSummary, 0, len(t.nodes))
	for _, e := range t.nodes {
		if e.summary != nil {
			all = append(all, e.summary)
		}
	}
	return all
}

// Len returns the number of nodes.
func (t *Tracker) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.nodes)
}
