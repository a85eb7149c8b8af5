// Package tracker keeps every node planned against one View, so that a Site is
// always judged on all of its nodes, and a Node's change costs one Node's work.
// It does no I/O: it tells its Listener what needs writing.
package tracker

import (
	"slices"
	"sync"
	"time"

	"github.com/mooring-dev/mooring/internal/plan"
)

// Listener hears what there is to do. It must not call back into the Ledger.
type Listener interface {
	// NodePlanned follows each change to what a node's plan depends on.
	NodePlanned(node *plan.Node, p *plan.NodePlan)
	// SiteChanged follows each change to what a Site's plan depends on.
	SiteChanged(name string)
}

// Ledger holds the Nodes and Pods. Until Start it only collects them.
type Ledger struct {
	mu       sync.Mutex
	view     *plan.View
	listener Listener

	nodes      map[string]*entry
	pods       map[string][]*plan.Pod // by node
	pullChecks map[string][]*plan.Pod // by Site
	sites      map[string]map[*entry]struct{}
}

type entry struct {
	node     *plan.Node
	memory   plan.Memory
	ruling   plan.Ruling
	standing *plan.Standing // replaced, never changed, so that a Tally can share it
	// outdated is set from our own write until the watch brings its result.
	outdated bool
}

// New returns an empty Ledger.
func New() *Ledger {
	return &Ledger{
		nodes: map[string]*entry{}, pods: map[string][]*plan.Pod{},
		pullChecks: map[string][]*plan.Pod{}, sites: map[string]map[*entry]struct{}{},
	}
}

// Start plans every node, and from now on keeps doing so. The nodes' timers begin here.
func (l *Ledger) Start(listener Listener) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listener = listener
	l.planAll()
}

// SetView plans every node again. Rulings were for the old View, and lapse.
func (l *Ledger) SetView(view *plan.View) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.view = view
	l.planAll()
}

// View returns the View that every node is planned against, or nil before the first.
func (l *Ledger) View() *plan.View {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.view
}

func (l *Ledger) planning() bool { return l.listener != nil && l.view != nil }

func (l *Ledger) planAll() {
	if !l.planning() {
		return
	}
	for _, e := range l.nodes {
		e.ruling = 0
		l.update(e)
	}
	for _, name := range l.view.SiteNames() {
		l.listener.SiteChanged(name)
	}
	for name := range l.sites {
		l.listener.SiteChanged(name)
	}
	for name := range l.pullChecks {
		l.listener.SiteChanged(name)
	}
}

// SetNode records a change. Either value may be nil.
func (l *Ledger) SetNode(old, node *plan.Node) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old != nil && (node == nil || node.UID != old.UID) {
		l.file(l.nodes[old.Name], nil)
		delete(l.nodes, old.Name)
	}
	if node == nil {
		return
	}
	e := l.nodes[node.Name]
	if e == nil {
		e = &entry{node: node}
		l.nodes[node.Name] = e
	}
	e.outdated = e.outdated && e.node.ResourceVersion == node.ResourceVersion
	e.node = node
	l.update(e)
}

// SetPod records a change. Either value may be nil; old is the very pointer that was given earlier.
func (l *Ledger) SetPod(old, pod *plan.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old != nil {
		index, key := l.indexOf(old)
		if index[key] = slices.DeleteFunc(index[key], func(p *plan.Pod) bool { return p == old }); len(index[key]) == 0 {
			delete(index, key)
		}
	}
	if pod != nil {
		index, key := l.indexOf(pod)
		index[key] = append(index[key], pod)
	}
	for _, changed := range []*plan.Pod{old, pod} {
		switch {
		case changed == nil || !l.planning():
		case changed.Kind == plan.PodPullCheck:
			l.listener.SiteChanged(changed.Site)
		case l.nodes[changed.Node] != nil:
			l.update(l.nodes[changed.Node])
		}
	}
}

func (l *Ledger) indexOf(pod *plan.Pod) (map[string][]*plan.Pod, string) {
	if pod.Kind == plan.PodPullCheck {
		return l.pullChecks, pod.Site
	}
	return l.pods, pod.Node
}

// Plan returns a node with its plan as of now. The node is nil if it is gone,
// or if it has been written to and the result is yet to be seen.
func (l *Ledger) Plan(name string) (*plan.Node, plan.NodePlan) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.nodes[name]
	if e == nil || e.outdated {
		return nil, plan.NodePlan{}
	}
	return e.node, l.plan(e)
}

// Recheck plans a node again, because time has passed.
func (l *Ledger) Recheck(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.nodes[name]; e != nil {
		l.update(e)
	}
}

// Wrote records that this version of a Node is history, so that nobody tries to patch it again.
func (l *Ledger) Wrote(node *plan.Node) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.nodes[node.Name]; e != nil && e.node.ResourceVersion == node.ResourceVersion {
		e.outdated = true
	}
}

func (l *Ledger) update(e *entry) {
	if l.planning() {
		l.listener.NodePlanned(e.node, new(l.plan(e)))
	}
}

func (l *Ledger) plan(e *entry) plan.NodePlan {
	input := plan.NodeInput{Node: e.node, Pods: l.pods[e.node.Name], Memory: e.memory, Ruling: e.ruling, Now: time.Now()}
	p := l.view.PlanNode(input)
	if e.ruling != 0 && (p.Standing.Request != e.standing.Request || p.Standing.Judge() != e.standing.Judge()) {
		e.ruling, input.Ruling = 0, 0 // it answered another question
		p = l.view.PlanNode(input)
	}
	e.memory = p.Memory
	if e.standing == nil || *e.standing != p.Standing {
		l.file(e, new(p.Standing))
	}
	return p
}

// file moves an entry to the Sites of its new standing, and tells both old and new.
func (l *Ledger) file(e *entry, standing *plan.Standing) {
	if e.standing != nil {
		for _, name := range e.standing.Sites() {
			if delete(l.sites[name], e); len(l.sites[name]) == 0 {
				delete(l.sites, name)
			}
			l.listener.SiteChanged(name)
		}
	}
	if e.standing = standing; standing != nil {
		for _, name := range standing.Sites() {
			if l.sites[name] == nil {
				l.sites[name] = map[*entry]struct{}{}
			}
			l.sites[name][e] = struct{}{}
			l.listener.SiteChanged(name)
		}
	}
}

// Tally returns the View, with a Site's nodes as they stand in it.
func (l *Ledger) Tally(site string) (*plan.View, plan.SiteInput) {
	l.mu.Lock()
	defer l.mu.Unlock()
	input := plan.SiteInput{Name: site, PullChecks: slices.Clone(l.pullChecks[site]), Now: time.Now()}
	for e := range l.sites[site] {
		input.Nodes = append(input.Nodes, e.standing)
	}
	return l.view, input
}

// Rule hands a Site's rulings to the nodes that it judged, unless the View or the request has changed since.
func (l *Ledger) Rule(view *plan.View, judged plan.SiteInput, rulings map[string]plan.Ruling) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if view != l.view {
		return
	}
	for _, asked := range judged.Nodes {
		e := l.nodes[asked.Node]
		if e == nil || asked.Judge() != judged.Name || e.standing.Judge() != judged.Name || e.standing.Request != asked.Request {
			continue
		}
		if ruling := rulings[asked.Node]; ruling != e.ruling {
			e.ruling = ruling
			l.update(e)
		}
	}
}

// Standings returns those of all nodes. Before Start there are none.
func (l *Ledger) Standings() []*plan.Standing {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := make([]*plan.Standing, 0, len(l.nodes))
	for _, e := range l.nodes {
		if e.standing != nil {
			all = append(all, e.standing)
		}
	}
	return all
}

// Len returns the number of nodes.
func (l *Ledger) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.nodes)
}
