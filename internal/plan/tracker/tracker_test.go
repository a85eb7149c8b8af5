package tracker

import (
	"net/netip"
	"slices"
	"testing"
	"time"
	"unsafe"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/config"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/plan"
)

const role = api.RolePrefix + "gpu"

// fixture is a Tracker with no Sites, whose config gives each node the role gpu. It records what its Listener is told.
type fixture struct {
	*Tracker
	clock        *clocktesting.FakePassiveClock
	nodes, sites []string
}

func (f *fixture) NodePlanned(node *plan.Node, _ *plan.NodePlan) {
	f.nodes = append(f.nodes, node.Name)
}
func (f *fixture) SiteChanged(name string) { f.sites = append(f.sites, name) }

func newFixture() *fixture {
	f := &fixture{clock: clocktesting.NewFakePassiveClock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))}
	f.Tracker = New(f.clock)
	f.SetSnapshot(newSnapshot())
	return f
}

func newSnapshot() *plan.Snapshot {
	return plan.Resolve(plan.Cluster{
		Namespace: api.DefaultNamespace, ServerVersion: version.MustParseGeneric("v1.34.3"),
		Addresses: plan.Addresses{Own: "https://api.example:443", ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.1")}},
		Config:    plan.ConfigFrom(&corev1.ConfigMap{Data: map[string]string{config.Key: "roles: [{name: gpu, selector: {}}]"}}, nil, state.Settings{}),
	})
}

func newNode(name string, uid types.UID, resourceVersion string, labels map[string]string) *plan.Node {
	return plan.NodeFrom(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: uid, ResourceVersion: resourceVersion, Labels: labels}})
}

// refuseRole plays an API server that refuses each patch with the role, until the node's plan asks for no more.
func (f *fixture) refuseRole(name string) {
	for node, p := f.Plan(name); p.Needs(plan.WritePatch); node, p = f.Plan(name) {
		if len(p.Patch.Roles()) > 0 {
			f.Wrote(node, &p, plan.WriteResult{Refusal: "denied"})
			continue
		}
		stored := node.Patched(p.Patch)
		stored.ResourceVersion += "+"
		f.Wrote(node, &p, plan.WriteResult{Node: stored})
		f.SetNode(node, stored)
	}
}

func TestNothingIsPlannedBeforeStartAndThenOnlyWhatChanged(t *testing.T) {
	f := newFixture()
	f.SetNode(nil, newNode("a", "a", "1", nil))
	f.SetNode(nil, newNode("b", "b", "1", nil))
	if len(f.Summaries()) > 0 || f.Len() != 2 {
		t.Errorf("before Start there are %d summaries of %d nodes", len(f.Summaries()), f.Len())
	}
	f.Start(f)
	if slices.Sort(f.nodes); !slices.Equal(f.nodes, []string{"a", "b"}) {
		t.Errorf("Start planned %v", f.nodes)
	}
	f.nodes = nil
	f.SetNode(nil, newNode("a", "a", "2", nil))
	f.SetPod(nil, &plan.Pod{Node: "b", Kind: plan.PodAgent})
	f.SetPod(nil, &plan.Pod{Node: "b", Kind: plan.PodPullCheck, Site: "s"})
	if !slices.Equal(f.nodes, []string{"a", "b"}) || !slices.Equal(f.sites, []string{"s"}) {
		t.Errorf("the changes planned the nodes %v and the Sites %v", f.nodes, f.sites)
	}
}

func TestAWrittenNodeIsNotPlannedUntilTheWatchBringsIt(t *testing.T) {
	f := newFixture()
	f.Start(f)
	f.SetNode(nil, newNode("n", "n", "1", nil))
	node, p := f.Plan("n")
	stored := node.Patched(p.Patch)
	stored.ResourceVersion = "2"
	f.Wrote(node, &p, plan.WriteResult{Node: stored})
	if stale, _ := f.Plan("n"); stale != nil {
		t.Error("the replaced version is planned again")
	}
	f.SetNode(node, stored)
	if node, p = f.Plan("n"); node != stored || p.Needs(plan.WritePatch) {
		t.Errorf("the result is %v, with the patch %v", node, p.Patch)
	}
}

func TestAWriteThatChangesNothingDoesNotWaitForTheWatch(t *testing.T) {
	f := newFixture()
	f.Start(f)
	f.SetNode(nil, newNode("n", "n", "1", nil))
	node, p := f.Plan("n")
	events := f.Wrote(node, &p, plan.WriteResult{Node: node})
	if len(events) == 0 || events[0].Reason != string(api.WarningWriteAltered) {
		t.Errorf("the Events are %v", events)
	}
	if node, p = f.Plan("n"); node == nil || len(p.Patch.Roles()) > 0 || p.RecheckAt.IsZero() {
		t.Errorf("the node is %v, with the patch %v and a retry at %v", node, p.Patch, p.RecheckAt)
	}
}

func TestABackOffOutlastsASnapshotButNotTheNode(t *testing.T) {
	f := newFixture()
	f.Start(f)
	f.SetNode(nil, newNode("n", "first", "1", nil))
	f.refuseRole("n")
	f.SetSnapshot(newSnapshot())
	_, p := f.Plan("n")
	if p.Needs(plan.WritePatch) {
		t.Errorf("a new Snapshot sends %v at once", p.Patch)
	}
	f.clock.SetTime(p.RecheckAt)
	first, retry := f.Plan("n")
	if _, hasRole := retry.Patch.Labels[role]; !hasRole || !retry.IsRetry(plan.WritePatch) {
		t.Errorf("the retry is %v", retry.Patch)
	}

	f.SetNode(first, newNode("n", "second", "9", nil))
	f.Wrote(first, &retry, plan.WriteResult{Refusal: "denied"})
	if _, p = f.Plan("n"); len(p.Patch.Roles()) != 1 || p.IsRetry(plan.WritePatch) {
		t.Errorf("a new Node of the same name gets the patch %v", p.Patch)
	}
}

func TestARetriedRoleIsOwnedWhetherTheReplyOrTheWatchComesFirst(t *testing.T) {
	for _, watchFirst := range []bool{false, true} {
		f := newFixture()
		f.Start(f)
		f.SetNode(nil, newNode("n", "n", "1", nil))
		f.refuseRole("n")
		f.clock.SetTime(f.clock.Now().Add(time.Minute))
		node, p := f.Plan("n")
		stored := node.Patched(p.Patch)
		stored.ResourceVersion = "9"
		steps := []func(){func() { f.Wrote(node, &p, plan.WriteResult{Node: stored}) }, func() { f.SetNode(node, stored) }}
		if watchFirst {
			slices.Reverse(steps)
		}
		for _, step := range steps {
			step()
		}
		if _, next := f.Plan("n"); next.Owned[role] == "" || next.Patch.Annotations[api.AnnotationOwnedLabels] == nil {
			t.Errorf("watch first: %t; the plan owns %v, and the patch is %v", watchFirst, next.Owned, next.Patch)
		}
	}
}

func TestARefusedOwnershipRecordKeepsItsBackOffWhenTheWatchComesFirst(t *testing.T) {
	f := newFixture()
	f.Start(f)
	f.SetNode(nil, newNode("n", "n", "1", nil))
	var events []plan.Event
	node, p := f.Plan("n")
	for ; p.Needs(plan.WritePatch); node, p = f.Plan("n") {
		result := plan.WriteResult{Refusal: "denied"}
		if p.Patch.Annotations[api.AnnotationOwnedLabels] == nil {
			result = plan.WriteResult{Node: node.Patched(p.Patch)}
			result.Node.ResourceVersion += "+"
			f.SetNode(node, result.Node)
		}
		events = append(events, f.Wrote(node, &p, result)...)
	}
	if len(events) != 1 || p.Owned[role] == "" {
		t.Errorf("the plan owns %v, and the Events are %v", p.Owned, events)
	}
}

func TestAPermissionIsForOneSnapshot(t *testing.T) {
	f := newFixture()
	f.Start(f)
	f.SetNode(nil, newNode("n", "n", "1", map[string]string{api.LabelSite: "gone", api.LabelKubeProxy: api.KubeProxyManaged}))
	expectRemoval := func(when string, want bool) {
		t.Helper()
		_, p := f.Plan("n")
		if _, removes := p.Patch.Labels[api.LabelKubeProxy]; removes != want {
			t.Errorf("%s the patch is %v", when, p.Patch)
		}
	}
	granted := map[string]plan.Permission{"n": plan.PermissionGranted}
	expectRemoval("with no permission", false)
	snapshot, in := f.SiteInput("gone")
	f.Permit(snapshot, in, granted)
	expectRemoval("with a permission", true)
	f.SetSnapshot(newSnapshot())
	expectRemoval("under a new Snapshot", false)
	f.Permit(snapshot, in, granted)
	expectRemoval("with a permission for the old Snapshot", false)
}

func TestAnEntryStaysSmall(t *testing.T) {
	const sizeClass = 208 // the allocator's next one costs every node 16 bytes more
	if size := unsafe.Sizeof(entry{}); size > sizeClass {
		t.Errorf("an entry takes %d bytes", size)
	}
}
