package plan_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/plan"
)

const (
	goodChange = `kubeProxy: {env: [{name: GOOD_CHANGE}]}`
	newImage   = `kubeProxy: {image: "registry.example/kube-proxy:v1.34.4"}`
)

func (w *world) expectMessage(site *plan.Site, kind v1alpha1.ConditionType, parts ...string) {
	w.t.Helper()
	var message string
	if c := meta.FindStatusCondition(site.Status.Conditions, string(kind)); c != nil {
		message = c.Message
	}
	for _, part := range parts {
		if !strings.Contains(message, part) {
			w.t.Errorf("%s of Site %s says %q; want %q in it", kind, site.Name, message, part)
		}
	}
}

func (f *fleet) expectIdle() {
	f.t.Helper()
	if writes := f.run(15*time.Minute) + f.failOver() + f.run(5*time.Minute); writes > 0 {
		f.t.Errorf("there were %d writes while nothing changed", writes)
	}
}

func TestAGoodChangeGoesToOneNodeAtATime(t *testing.T) {
	f, site := newFleet(t, 4)
	f.afterTick = func() {
		if lacking := f.withoutServices(); len(lacking) > 1 {
			t.Fatalf("%v restart at once", lacking)
		}
	}
	f.change("a", goodChange)
	f.runUntil(4*time.Minute, "every node has the change", func() bool { return f.allRun("GOOD_CHANGE") })
	f.run(time.Minute)
	f.expectCondition(site, v1alpha1.ConditionRollingOut, "")
	if !strings.Contains(site.Status.Rollout.LastGood.Template, "GOOD_CHANGE") {
		t.Error("the change did not become the last good template")
	}
	f.expectIdle()
}

func TestABadChangeIsRolledBack(t *testing.T) {
	for _, tc := range []struct {
		change string
		reason v1alpha1.ConditionReason
		says   []string
	}{
		{wrongAddress, v1alpha1.ReasonNotSynced, []string{"apiServer from https://api.example:443 to https://wrong.example", "did not sync"}},
		{wrongMode, v1alpha1.ReasonClusterIPsFail, []string{"--proxy-mode from iptables to nftables", "default/kubernetes"}},
		{crashes, v1alpha1.ReasonPodCannotStart, []string{"change of env", "exits with an error"}},
	} {
		for _, nodes := range []int{1, 5} {
			t.Run(fmt.Sprint(tc.reason, nodes), func(t *testing.T) {
				f, site := newFleet(t, nodes)
				f.change("a", tc.change)
				f.run(28 * time.Second)
				f.expectWithoutServices("n0")
				f.failOver()
				f.run(2*time.Minute + 32*time.Second)
				f.expectWithoutServices()
				f.expectCondition(site, v1alpha1.ConditionRolloutFailed, tc.reason)
				f.expectMessage(site, v1alpha1.ConditionRolloutFailed, append(tc.says, "node n0", "kubectl mooring retry a")...)
				f.run(time.Minute)
				f.expectIdle()
				f.expectRestarted("n0")
				if got := f.eventCount("RolloutFailed"); got != 1 || site.Status.APIServer != "https://api.example:443" {
					t.Errorf("there were %d Events, and the status has the address %s", got, site.Status.APIServer)
				}

				f.site("a", where("a"))
				f.run(time.Minute)
				f.expectCondition(site, v1alpha1.ConditionRolloutFailed, "")
			})
		}
	}
}

func TestAFailedChangeIsTriedAgainOnlyOnRequest(t *testing.T) {
	f, site := newFleet(t, 2)
	f.change("a", lanAddress)
	f.run(4 * time.Minute)
	f.machines["n0"].onLAN, f.machines["n1"].onLAN = true, true
	f.change("a", lanAddress+", priority: 3") // which is no input of the template
	f.run(time.Hour)
	f.expectCondition(site, v1alpha1.ConditionRolloutFailed, v1alpha1.ReasonNotSynced)

	site.Annotations[api.AnnotationRetry] = "1"
	f.runUntil(2*time.Minute, "both nodes have the change", func() bool { return f.allRun("lan.example") })
	f.expectCondition(site, v1alpha1.ConditionRolloutFailed, "")

	// The annotation is still there when the next change fails.
	f.change("a", wrongAddress)
	f.run(5 * time.Minute)
	f.expectIdle()
}

func TestAChangeThatFailsOnALaterNodeIsRolledBackEverywhere(t *testing.T) {
	f, site := newFleet(t, 4)
	f.machines["n0"].onLAN, f.machines["n1"].onLAN = true, true
	f.change("a", lanAddress)
	f.run(10 * time.Minute)
	f.expectMessage(site, v1alpha1.ConditionRolloutFailed, "node n2")
	if f.expectRestarted("n0", "n1", "n2"); !f.allRun("api.example") {
		t.Error("some node kept the change")
	}
}

func TestALinkThatDropsLetsNoMoreNodesTakeABadChange(t *testing.T) {
	for _, outage := range []time.Duration{time.Minute, time.Hour} {
		f, site := newFleet(t, 3)
		f.change("a", wrongAddress)
		f.run(20 * time.Second)
		for name := range f.machines {
			f.cutLink(name)
		}
		f.run(outage)
		for name := range f.machines {
			f.restoreLink(name)
		}
		f.run(2 * time.Minute)
		f.expectWithoutServices()
		f.expectRestarted("n0")
		f.expectMessage(site, v1alpha1.ConditionRolloutFailed, "node n0")
	}
}

func TestAnOfflineNodeReturnsToTheLastGoodTemplate(t *testing.T) {
	f, _ := newFleet(t, 3)
	f.cutLink("n0")
	f.run(time.Minute)
	f.change("a", goodChange)
	f.run(3 * time.Minute)
	f.change("a", wrongAddress)
	f.run(20 * time.Second)

	f.afterTick = func() {
		if m := f.machines["n0"]; m.pod != nil && !m.reaches(m.template) {
			t.Fatal("the node that returned took the bad change")
		}
	}
	f.restoreLink("n0")
	f.runUntil(5*time.Minute, "every node has the last good template", func() bool { return f.allRun("GOOD_CHANGE") })
}

func TestAChangeWaitsForALiveNode(t *testing.T) {
	f, site := newFleet(t, 1)
	f.cutLink("n0")
	f.run(time.Minute)
	before := plan.Revision(f.daemonSet("a"))
	f.change("a", goodChange)
	f.run(time.Hour)
	if f.expectCondition(site, v1alpha1.ConditionRollingOut, v1alpha1.ReasonWaitingForNode); plan.Revision(f.daemonSet("a")) != before {
		t.Error("the DaemonSet took a change that no node could try")
	}
	f.restoreLink("n0")
	f.runUntil(time.Minute, "the node has the change", func() bool { return f.allRun("GOOD_CHANGE") })
}

func TestADeletedDaemonSetReturnsWithTheLastGoodTemplate(t *testing.T) {
	for _, change := range []string{missingImage, wrongAddress, crashes} {
		for _, after := range []time.Duration{0, 20 * time.Second, time.Hour} {
			f, _ := newFleet(t, 4)
			good := plan.Revision(f.daemonSet("a"))
			f.change("a", change)
			f.run(after)
			f.deleteDaemonSet("a")
			if f.failOver(); plan.Revision(f.daemonSet("a")) != good {
				t.Fatalf("%s after %s: the DaemonSet returned with the change", change, after)
			}
			f.run(24 * time.Second)
			if lacking := f.withoutServices(); len(lacking) > 1 {
				t.Errorf("%s after %s: %v have no Services", change, after, lacking)
			}
			f.run(4 * time.Minute)
			f.expectWithoutServices()
		}
	}
}

func TestANewImageIsPulledBeforeAnyProxyRestarts(t *testing.T) {
	f, site := newFleet(t, 3)
	f.change("a", missingImage)
	f.run(time.Hour)
	f.expectCondition(site, v1alpha1.ConditionImageProblem, v1alpha1.ReasonPullFailed)
	f.expectRestarted()

	f.change("a", newImage)
	f.runUntil(3*time.Minute, "every node has the image", func() bool { return f.allRun("v1.34.4") })
	if f.expectCondition(site, v1alpha1.ConditionImageProblem, ""); len(f.pullChecks) > 0 {
		t.Errorf("%d pull checks remain", len(f.pullChecks))
	}
}

func TestAPullCheckThatHangsIsReportedAndMovesOn(t *testing.T) {
	f, site := newFleet(t, 2)
	f.machines["n0"].pullsHang, f.machines["n1"].pullsHang = true, true
	f.change("a", newImage)
	f.run(4 * time.Minute)
	f.expectCondition(site, v1alpha1.ConditionImageProblem, v1alpha1.ReasonPullPending)
	f.run(70 * time.Second)
	f.expectCondition(site, v1alpha1.ConditionImageProblem, v1alpha1.ReasonPullFailed)
	f.expectMessage(site, v1alpha1.ConditionImageProblem, "on n0, has not finished in five minutes")
	if f.eventCount("PullFailed") != 1 {
		t.Error("no Event says that the pull failed")
	}
	f.machines["n1"].pullsHang = false
	f.runUntil(2*time.Minute, "the second node's pull lets the image through", func() bool { return f.allRun("v1.34.4") })
}

func TestTheProvidersSelectorNarrowsNoSite(t *testing.T) {
	f, site := newFleet(t, 6)
	for i := 1; i < 6; i++ {
		f.nodes[fmt.Sprint("n", i)].Labels[corev1.LabelArchStable] = "arm64"
	}
	const containers = `containers: [{command: [kube-proxy], image: "registry.k8s.io/kube-proxy:v1.34.3"}]`
	f.foreign("kube-proxy", `{nodeSelector: {pool: theirs, kubernetes.io/arch: amd64}, `+containers+`}`)
	f.run(time.Hour)
	f.expectRestarted()
	f.expectWithoutServices()
	f.expectCondition(site, v1alpha1.ConditionImageProblem, v1alpha1.ReasonWrongArchitecture)
}

func TestHoldingNodesRestartsNoProxy(t *testing.T) {
	f, _ := newFleet(t, 4)
	const ranges = `podCIDRs: [10.244.0.0/16, 10.250.0.0/16]`
	f.nodes["n0"].Spec.PodCIDRs, f.nodes["n1"].Spec.PodCIDRs = []string{"10.244.0.0/24"}, []string{"10.250.0.0/24"}
	f.change("a", ranges)
	f.run(5 * time.Minute)
	generation := f.daemonSet("a").Generation

	f.site("a", `{nodeSelector: {matchLabels: {where: typo}}, `+ranges+`}`)
	f.run(time.Minute)
	f.expect("n0", "a", api.ReasonHeld, true)
	f.change("a", ranges)
	f.join("n4", "a")
	if f.run(time.Minute); f.daemonSet("a").Generation != generation {
		t.Error("the DaemonSet changed")
	}
}

func TestAWebhookThatStampsTheDaemonSetCausesNoLoop(t *testing.T) {
	f, site := newFleet(t, 2)
	f.mutateDaemonSet = func(ds *appsv1.DaemonSet) { ds.Spec.Template.Annotations["stamp"] = f.nextID() }
	f.change("a", goodChange)
	f.run(5 * time.Minute)
	if f.expectCondition(site, v1alpha1.ConditionReady, v1alpha1.ReasonServed); !f.allRun("GOOD_CHANGE") {
		t.Error("the change did not arrive")
	}
	f.expectIdle()
}

func TestARefusedChangeStopsNoNewNode(t *testing.T) {
	f, site := newFleet(t, 1)
	f.refuse("a", plan.ObjectDaemonSet, "denied by policy")
	f.change("a", goodChange)
	f.join("new", "a")
	f.run(10 * time.Minute)
	f.expectWithoutServices()
	f.expectRestarted()
	f.expectMessage(site, v1alpha1.ConditionReady, "denied by policy")

	f.refuse("a", plan.ObjectDaemonSet, "")
	f.runUntil(2*time.Minute, "the change arrives", func() bool { return f.allRun("GOOD_CHANGE") })
}

func TestNothingIsDisruptedUnlessItIsOnRecord(t *testing.T) {
	f, _ := newFleet(t, 10)
	f.site("b", where("b"))
	f.run(time.Minute)
	f.refuse("a", plan.ObjectStatus, "denied")
	f.refuse("b", plan.ObjectStatus, "denied")
	f.change("a", wrongAddress)
	f.nodes["n1"].Labels["where"], f.nodes["n2"].Labels["where"] = "nowhere", "b"
	f.run(time.Hour)
	f.expectRestarted()
	f.expectWithoutServices()
}

func TestNFTablesIsHeldBackFromANodeThatItWouldCutOff(t *testing.T) {
	w, site := served(t, 2)
	reported := *plan.NodeFrom(w.nodes["n1"]).Facts()
	reported.ServiceOverlap = facts.Overlap{Network: netip.MustParsePrefix("10.96.7.0/24"), ServiceRange: netip.MustParsePrefix("10.96.0.0/12")}
	report(w.nodes["n1"], reported)
	before := plan.Revision(w.daemonSet("a"))
	w.site("a", `{nodeSelector: {matchLabels: {where: a}}, `+wrongMode+`}`)
	w.wait(time.Hour)
	w.expectMessage(site, v1alpha1.ConditionModeProblem, "n1", "10.96.7.0/24")
	if plan.Revision(w.daemonSet("a")) != before {
		t.Error("the DaemonSet changed")
	}
}

func TestNodesMoveOneAtATime(t *testing.T) {
	f, old := newFleet(t, 4)
	f.cutLink("n0")
	f.run(time.Minute)
	site := f.site("b", `{nodeSelector: {matchLabels: {where: a}}, priority: 1}`)
	f.run(tick)
	f.failOver()
	if f.expect("n1", "b", api.ReasonManaged, true); f.managedIn("b") != 1 {
		t.Fatalf("%d nodes moved to an unproven Site", f.managedIn("b"))
	}
	f.expectCondition(site, v1alpha1.ConditionNodesWaitingToMove, v1alpha1.ReasonUnproven)
	f.expectCondition(old, v1alpha1.ConditionOverlap, v1alpha1.ReasonOutranked)
	f.expectCondition(old, v1alpha1.ConditionBrakeEngaged, "")

	f.run(20 * time.Second)
	f.expectCondition(site, v1alpha1.ConditionNodesWaitingToMove, "")
	f.expectCondition(site, v1alpha1.ConditionRollingOut, v1alpha1.ReasonRestarting)
	f.run(2 * time.Minute)
	f.expect("n0", "a", api.ReasonManaged, true)
	f.expectMessage(site, v1alpha1.ConditionNodesWaitingToMove, "old Sites: n0")
	f.restoreLink("n0")
	f.run(time.Minute)
	if f.managedIn("b") != 4 || site.Status.Rollout.Move != nil {
		t.Errorf("%d nodes moved to a proven Site, whose record is %+v", f.managedIn("b"), site.Status.Rollout.Move)
	}
}

// Site b works for its own node, which proves nothing about the nodes that its selector takes by mistake.
func TestAFailedMoveIsUndone(t *testing.T) {
	f, _ := newFleet(t, 5)
	f.join("own", "b").onLAN = true
	f.change("b", lanAddress)
	f.run(time.Minute)
	site := f.site("b", `{nodeCIDRs: [10.0.0.0/8], priority: 1, `+lanAddress+`}`)
	f.run(time.Minute)
	f.expectWithoutServices("n0")
	f.failOver()
	f.run(2 * time.Minute)
	f.expectWithoutServices()
	f.expectMessage(site, v1alpha1.ConditionRolloutFailed, "move of nodes from Site a", "node n0", "did not sync")
	f.expectIdle()
	f.expectRestarted("n0")

	for _, m := range f.machines {
		m.onLAN = true
	}
	site.Annotations[api.AnnotationRetry] = "1"
	f.runUntil(5*time.Minute, "every node has moved", func() bool { return f.allRun("lan.example") })
	f.expectCondition(site, v1alpha1.ConditionRolloutFailed, "")
}

func TestADeletedSiteWaitsForItsLastNodeToProveItsMove(t *testing.T) {
	f, old := newFleet(t, 1)
	old.DeletionTimestamp = new(metav1.NewTime(f.now))
	f.site("b", `{nodeSelector: {matchLabels: {where: a}}, `+wrongAddress+`}`)
	f.run(3 * time.Minute)
	f.expectWithoutServices()
	f.expect("n0", "a", api.ReasonManaged, true)

	f.site("b", where("a"))
	f.run(2 * time.Minute)
	if f.expect("n0", "b", api.ReasonManaged, true); len(f.Sites) != 1 || f.daemonSet("a") != nil {
		t.Error("the deleted Site or its DaemonSet stayed")
	}
}
