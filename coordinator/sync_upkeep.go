package coordinator

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/coordinator/internal/metrics"
	"github.com/mooring-dev/mooring/coordinator/internal/work"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/wake"
)

// upkeepPeriod is how often the nodes are looked at. A node that returns waits that long for its agent.
const upkeepPeriod = 2 * time.Second

// upkeep makes the writes of plan.PlanUpkeep, and prunes Nodes.
type upkeep struct {
	*leader
	queue *work.Queue
	last  atomic.Pointer[look]
}

// look is the result of one pass over the caches. It is not changed once it is stored.
type look struct {
	watch plan.OfflineWatch
	// certificates holds the newest of each node.
	certificates map[string]*plan.Certificate
	// counting are the Sites with a count that is yet to be stored, and that their brake has therefore not seen.
	counting sets.Set[string]
}

func (l *leader) runUpkeep(ctx context.Context) {
	u := &upkeep{leader: l, queue: work.NewQueue("node", l.Log)}
	u.last.Store(&look{})
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { u.queue.Run(ctx, statusWorkers, u.sync) })
	for wake.Sleep(ctx, upkeepPeriod) {
		u.lookAtNodes()
	}
}

func (u *upkeep) lookAtNodes() {
	snapshot, nodes := u.tracker.Snapshot(), u.resolver.Nodes.List()
	next := &look{
		watch:        snapshot.Watch(u.last.Load().watch, nodes, u.resolver.err() == nil, time.Now()),
		certificates: map[string]*plan.Certificate{}, counting: sets.New[string](),
	}
	for _, c := range u.resolver.certificates.List() {
		if newest := next.certificates[c.Node]; newest == nil || c.Issued.After(newest.Issued) {
			next.certificates[c.Node] = c
		}
	}
	var due []string
	for _, node := range nodes {
		p := u.plan(snapshot, next, node)
		if _, counts := p.Annotations[api.AnnotationOfflineTime]; counts && node.Offline {
			next.counting.Insert(node.Labels.Get(api.LabelSite))
		}
		if p.Patches() || p.StuckPod != nil {
			due = append(due, node.Name)
		}
	}
	for _, n := range u.tracker.Summaries() {
		if n.MayBePruned() {
			due = append(due, n.Node)
		}
	}
	u.last.Store(next)
	for _, name := range due {
		if u.queue.NumRequeues(name) == 0 { // a write that has failed keeps its back-off
			u.queue.Add(name)
		}
	}
}

func (u *upkeep) plan(snapshot *plan.Snapshot, seen *look, node *plan.Node) plan.Upkeep {
	in := plan.UpkeepInput{Node: node, Watch: seen.watch, Certificate: seen.certificates[node.Name], Now: time.Now()}
	if node.Offline {
		in.Pods = u.tracker.Pods(node.Name)
	}
	return snapshot.PlanUpkeep(in)
}

func (u *upkeep) sync(ctx context.Context, name string) error {
	snapshot, seen := u.tracker.Snapshot(), u.last.Load()
	node, nodePlan := u.tracker.Plan(name)
	if node == nil {
		return nil
	}
	p := u.plan(snapshot, seen, node)
	prunes := nodePlan.Summary.MayBePruned() && !node.Deleting && seen.watch.CalmFor() >= u.CalmTime && !seen.counting.Has(nodePlan.Summary.Site)
	switch {
	case !p.Patches() && p.StuckPod == nil && !prunes, !u.queue.MayWrite(name):
		return nil
	case p.Patches():
		return ignoreNotFound(u.patch(ctx, node, p))
	case p.StuckPod != nil:
		return u.deletePods(ctx, []*plan.Pod{p.StuckPod}, new(int64(0)))
	}
	return ignoreNotFound(u.prune(ctx, snapshot, node))
}

func (u *upkeep) patch(ctx context.Context, node *plan.Node, p plan.Upkeep) error {
	type metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	}
	body, _ := json.Marshal(map[string]metadata{"metadata": {node.ResourceVersion, p.Labels, p.Annotations}}) // strings always encode
	return u.metrics.Write(metrics.Node, func() error {
		_, err := u.clients.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: api.CoordinatorName})
		return err
	})
}

// prune deletes the Node, unless its kubelet has reported or its Site has changed since it was planned.
func (u *upkeep) prune(ctx context.Context, snapshot *plan.Snapshot, node *plan.Node) error {
	if err := u.confirm(ctx, snapshot); err != nil {
		return err
	}
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &node.UID, ResourceVersion: &node.ResourceVersion}}
	if err := u.metrics.Write(metrics.Node, func() error { return u.clients.CoreV1().Nodes().Delete(ctx, node.Name, options) }); err != nil {
		return err
	}
	u.report(subject{apiVersion: "v1", kind: "Node", name: node.Name, uid: node.UID}, snapshot.PrunedEvent(node))
	return nil
}
