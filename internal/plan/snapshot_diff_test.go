package plan_test

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/plan"
)

// checkDiff fails if a node that the tracker will not plan again has another plan under the new Snapshot.
// The world calls it for every Snapshot, so each test of this package checks it, the random histories too.
func (w *world) checkDiff(earlier, next *plan.Snapshot) {
	diff := next.Diff(earlier)
	for _, summary := range w.tracker.Summaries() {
		name := summary.Node
		in := plan.NodeInput{Node: plan.NodeFrom(w.nodes[name]), Join: w.tracker.Join(name), Pods: w.tracker.Pods(name), Now: w.now}
		if diff.Affects(summary, in.Pods) {
			continue
		}
		if before, after := earlier.PlanNode(in), next.PlanNode(in); before.Summary != after.Summary ||
			before.Reachability != after.Reachability || before.Blocked != after.Blocked || !reflect.DeepEqual(before.Patch, after.Patch) {
			w.t.Fatalf("node %s is not planned again, though its plan changes\nfrom %+v\n  to %+v", name, before, after)
		}
	}
}

func TestANewSnapshotPlansOnlyTheNodesThatItCanAffect(t *testing.T) {
	all := []string{"in-a", "in-b", "in-none", "moved"}
	for name, test := range map[string]struct {
		change func(*world)
		want   []string
	}{
		"nothing":              {func(*world) {}, nil},
		"a Site's DaemonSet":   {func(w *world) { w.deleteDaemonSet("a") }, []string{"in-a", "moved"}},
		"a Site's pause":       {func(w *world) { w.findSite("b").Annotations[api.AnnotationPaused] = "true" }, []string{"in-b", "moved"}},
		"a refused DaemonSet":  {func(w *world) { w.refuse("b", plan.ObjectDaemonSet, "denied") }, []string{"in-b", "moved"}},
		"a Site's spec":        {func(w *world) { w.site("a", where("a")) }, all},
		"a new Site":           {func(w *world) { w.site("c", where("c")) }, all},
		"the config":           {func(w *world) { w.configure(siteRoles) }, all},
		"a provider's proxies": {func(w *world) { w.foreign("kube-proxy", "containers: [{name: kube-proxy, command: [kube-proxy]}]") }, all},
		"the API address":      {func(w *world) { w.Addresses.Own = "https://other.example:443" }, all},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.site("a", where("a"))
			w.site("b", where("b"))
			for node, site := range (set{"in-a": "a", "in-b": "b", "in-none": "", "moved": "b"}) {
				w.node(node, set{"where": site})
			}
			w.pods = append(w.pods, &plan.Pod{Node: "moved", Kind: plan.PodManagedProxy, Site: "a", Deleting: true})
			w.settle()
			w.wait(time.Hour)

			test.change(w)
			clear(w.dueNodes)
			w.tracker.SetSnapshot(w.resolveCopy())
			if got := w.takeDue(w.dueNodes); !slices.Equal(got, test.want) {
				t.Errorf("the planned nodes are %v, want %v", got, test.want)
			}
		})
	}
}
