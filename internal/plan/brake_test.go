package plan_test

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/plan"
)

func where(value string) string { return `{nodeSelector: {matchLabels: {where: ` + value + `}}}` }

// served returns a world with so many nodes, n0 and up, whose proxies in Site a have synced.
func served(t *testing.T, nodes int) (*world, *plan.Site) {
	w := newWorld(t)
	w.configure(`roles: [{fromLabel: mooring.dev/site}]`)
	site := w.site("a", where("a"))
	for i := range nodes {
		w.node(fmt.Sprint("n", i), set{"where": "a"})
	}
	w.settle()
	for _, n := range w.nodes {
		w.sync(n)
	}
	w.settle()
	return w, site
}

func (w *world) managedIn(site string) (count int) {
	for _, n := range w.nodes {
		if n.Labels[api.LabelSite] == site && n.Labels[api.LabelKubeProxy] == api.KubeProxyManaged {
			count++
		}
	}
	return count
}

func TestBrakeThresholds(t *testing.T) {
	for _, tc := range []struct {
		nodes, leave int
		held         bool
	}{{1, 1, true}, {3, 3, true}, {4, 3, false}, {5, 4, true}, {19, 4, true}, {20, 4, false}, {100, 20, false}, {100, 21, true}} {
		w, site := served(t, tc.nodes)
		for i := range tc.leave {
			// One by one, as a script would.
			delete(w.nodes[fmt.Sprint("n", i)].Labels, "where")
			w.wait(time.Second)
		}
		w.wait(time.Minute)
		wantManaged, wantHeld := tc.nodes-tc.leave, 0
		if tc.held {
			wantManaged, wantHeld = tc.nodes, tc.leave
		}
		if got := w.managedIn("a"); got != wantManaged || int(site.Status.Brake.Nodes) != wantHeld {
			t.Errorf("%+v: %d nodes are managed, and the brake is %+v", tc, got, site.Status.Brake)
		}
	}
}

func TestBrakeIDAndApproval(t *testing.T) {
	w, site := served(t, 5)
	trip := func(typo string) string {
		t.Helper()
		w.site("a", where(typo))
		w.settle()
		w.wait(time.Hour)
		w.expect("n0", "a", api.ReasonHeld, true)
		expectLabels(t, w.nodes["n0"], "mooring.dev/kube-proxy=managed,mooring.dev/site=a,mooring.dev/outside=a,role/a=,where=a")
		return site.Status.Brake.ID
	}

	first := trip("x")
	w.site("a", `{nodeSelector: {matchLabels: {where: x}}, priority: 5}`)
	for _, name := range []string{"n2", "n3", "n4"} {
		w.nodes[name].Labels["where"] = "x"
	}
	w.settle()
	if writes := w.failOver() + w.wait(time.Hour); writes > 0 || !reflect.DeepEqual(site.Status.Brake, v1alpha1.Brake{ID: first, Nodes: 2}) {
		t.Errorf("with the same cause and fewer nodes there were %d writes, and the brake %s is now %+v", writes, first, site.Status.Brake)
	}

	site.Annotations[api.AnnotationApprove] = "wrong"
	second := trip("y")
	if second == first {
		t.Error("another cause has the same id")
	}
	site.Annotations[api.AnnotationApprove] = second
	w.settle()
	w.expect("n0", "", "", false)
	expectLabels(t, w.nodes["n0"], "where=a,mooring.dev/outside=a")
	w.expectCondition(site, v1alpha1.ConditionBrakeEngaged, "")

	// The approval is still there when the same mistake is made again.
	w.site("a", where("a"))
	w.settle()
	trip("y")
}

func TestADeletedSiteKeepsItsDaemonSetUntilApproved(t *testing.T) {
	w, site := served(t, 2)
	site.DeletionTimestamp = new(metav1.NewTime(w.now))
	w.DaemonSets = nil // and somebody deletes that too
	w.wait(time.Hour)
	w.expect("n0", "a", api.ReasonHeld, true)
	if w.daemonSet("a") == nil || len(w.Sites) != 1 {
		t.Fatal("the Site or its DaemonSet went while nodes were held")
	}
	site.Annotations[api.AnnotationApprove] = site.Status.Brake.ID
	w.settle()
	w.expect("n0", "", "", false)
	if w.daemonSet("a") != nil || len(w.Sites) != 0 {
		t.Error("the Site or its DaemonSet stayed")
	}
}

func TestANodeCanLeaveASiteThatIsNotReady(t *testing.T) {
	w, _ := served(t, 2)
	w.site("a", `{nodeSelector: {matchLabels: {where: a}}, podCIDRs: [10.0.0.0/99]}`)
	w.settle()
	w.expect("n0", "a", api.ReasonSiteNotReady, true)
	delete(w.nodes["n0"].Labels, "where")
	w.settle()
	w.wait(time.Minute)
	w.expect("n0", "", "", false)
}

func TestASiteThatVanishesRemovesNothing(t *testing.T) {
	w, _ := served(t, 2)
	w.Sites = nil
	forged := w.node("forged", set{api.LabelSite: "ghost", api.LabelKubeProxy: api.KubeProxyManaged})
	w.settle()
	w.wait(time.Hour)
	w.expect("n0", "a", api.ReasonHeld, true)
	expectLabels(t, forged, "")
	if w.daemonSet("a") == nil {
		t.Error("the DaemonSet went")
	}
}

func TestNodesDoNotMoveToASiteThatCannotServeThem(t *testing.T) {
	for spec, reason := range map[string]api.Reason{
		`podCIDRs: [10.0.0.0/99]`:                           api.ReasonSiteNotReady,
		`kubeProxy: {image: "example/kube-proxy-arm64:v1"}`: api.ReasonSiteNotReady,
		`kubeProxy: {enabled: false}`:                       api.ReasonHeld,
	} {
		w, _ := served(t, 2)
		w.site("b", `{nodeSelector: {matchLabels: {where: a}}, priority: 1, `+spec+`}`)
		w.settle()
		w.wait(time.Hour)
		w.expect("n0", "a", reason, true)
	}
}

func TestPauseStopsAllWrites(t *testing.T) {
	for name, pause := range map[string]func(*world, *plan.Site){
		"site":   func(_ *world, site *plan.Site) { site.Annotations[api.AnnotationPaused] = "true" },
		"config": func(w *world, _ *plan.Site) { w.Config.Paused = true },
	} {
		w, site := served(t, 2)
		pause(w, site)
		w.DaemonSets = nil
		w.nodes["n0"].Annotations[api.AnnotationOverride] = "never"
		w.node("new", set{"where": "a"})
		if writes := w.settle() + w.wait(time.Hour); writes > 0 {
			t.Errorf("%d writes with the %s paused", writes, name)
		}
	}
}

func TestTheBrakeCountsTenMinutes(t *testing.T) {
	for gap, wantManaged := range map[time.Duration]int{
		3500 * time.Millisecond: 7, 5 * time.Second: 7, time.Minute: 7, 3 * time.Minute: 7,
		12 * time.Minute: 1, // the last node is always held
	} {
		w, _ := served(t, 10)
		for i := range 10 {
			delete(w.nodes[fmt.Sprint("n", i)].Labels, "where")
			w.settle()
			w.wait(plan.SettleTime)
			w.failOver()
			w.wait(gap - plan.SettleTime)
		}
		if w.wait(time.Hour); w.managedIn("a") != wantManaged {
			t.Errorf("with nodes leaving %s apart, %d keep their proxy; want %d", gap, w.managedIn("a"), wantManaged)
		}
	}
}

func TestAnApprovalReleasesOnlyTheNodesShownWithIt(t *testing.T) {
	w, site := served(t, 20)
	leave := func(from, to int) string {
		for i := from; i < to; i++ {
			delete(w.nodes[fmt.Sprint("n", i)].Labels, "where")
		}
		w.settle()
		return site.Status.Brake.ID
	}
	first, second := leave(0, 5), leave(5, 15)
	site.Annotations[api.AnnotationApprove] = first
	w.failOver()
	w.wait(time.Hour)
	if w.managedIn("a") != 15 || !reflect.DeepEqual(site.Status.Brake, v1alpha1.Brake{ID: second, Nodes: 10}) {
		t.Fatalf("%d nodes are managed, and the brake is %+v", w.managedIn("a"), site.Status.Brake)
	}
	w.expect("n5", "a", api.ReasonHeld, true)
	site.Annotations[api.AnnotationApprove] = second
	if w.settle(); w.managedIn("a") != 5 {
		t.Errorf("%d nodes are managed after the second approval", w.managedIn("a"))
	}
}
