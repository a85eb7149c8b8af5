package plan_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/plan"
)

func checked(state facts.State, cause api.Cause) facts.Facts {
	f := theirs(state)
	f.Checks = []facts.Check{{Service: facts.APIService, Address: "10.96.0.1:443", Cause: cause, Detail: "\x1b[2Jtimeout"}}
	return f
}

func TestReachability(t *testing.T) {
	w := newWorld(t)
	n := w.node("n", nil)
	agent := &plan.Pod{Node: "n", Kind: plan.PodAgent}
	w.pods = append(w.pods, agent)
	expect := func(status corev1.ConditionStatus, cause api.Cause) {
		t.Helper()
		w.settle()
		got := w.nodePlans["n"].Reachability
		if got.Status != status || got.Cause != cause || strings.Contains(got.Message, "\x1b") {
			t.Errorf("got %+v; want %s, %s", got, status, cause)
		}
		n.Status.Conditions = []corev1.NodeCondition{{Type: api.ConditionClusterIPReachable, Status: got.Status, Reason: string(got.Cause), Message: got.Message}}
	}

	expect(corev1.ConditionUnknown, api.CauseAgentNotRunning)
	agent.Running = true
	expect(corev1.ConditionUnknown, api.CauseNotChecked)
	report(n, checked(facts.Stale, api.CauseStaleRules))
	expect(corev1.ConditionFalse, api.CauseStaleRules)
	report(n, checked(facts.Live, "OfTheNodesChoosing"))
	expect(corev1.ConditionFalse, api.CauseUnknown)
	report(n, checked(facts.Live, api.CauseReachable))
	expect(corev1.ConditionTrue, api.CauseReachable)

	agent.Running = false
	expect(corev1.ConditionTrue, api.CauseReachable) // it may only be restarting
	w.now = w.now.Add(30 * time.Second)
	expect(corev1.ConditionUnknown, api.CauseAgentNotRunning)
	agent.Running = true
	n.Status.NodeInfo.BootID = "next"
	expect(corev1.ConditionUnknown, api.CauseNotChecked)
}

func TestTheGateLiftsOnlyForALiveProxyAndAnAnswer(t *testing.T) {
	w := newWorld(t)
	n := w.node("n", nil)
	n.Spec.Taints = []corev1.Taint{{Key: api.TaintServicesNotReady, Effect: corev1.TaintEffectNoSchedule}, {Key: "theirs", Effect: corev1.TaintEffectNoSchedule}}
	for _, f := range []facts.Facts{theirs(facts.Live), checked(facts.Stale, api.CauseReachable), checked(facts.Live, api.CauseNoRoute)} {
		report(n, f)
		if w.settle(); len(n.Spec.Taints) != 2 {
			t.Fatalf("the gate lifted for %s", f.Encode())
		}
	}
	report(n, checked(facts.Live, api.CauseReachable))
	if w.settle(); len(n.Spec.Taints) != 1 || n.Spec.Taints[0].Key != "theirs" {
		t.Errorf("the taints are %v", n.Spec.Taints)
	}
}

func TestAProxyIsReadyOnlyOnceItselfHasSynced(t *testing.T) {
	w, _ := served(t, 1)
	if w.nodePlans["n0"].SyncedPod != w.seenPods[w.pods[0]] {
		t.Error("a synced proxy's gate stays shut")
	}
	w.pods[0].Revision = "a.next"
	if w.settle(); w.nodePlans["n0"].SyncedPod != nil {
		t.Error("the last pod's facts open the next one's gate")
	}
}

// observed returns a world whose one node, n0, has an agent that reports these checks beside a synced proxy.
func observed(t *testing.T, checks ...facts.Check) (*world, *plan.Site) {
	w, site := served(t, 1)
	w.pods = append(w.pods, &plan.Pod{Node: "n0", Kind: plan.PodAgent, Running: true})
	reported := *plan.NodeFrom(w.nodes["n0"]).Facts()
	reported.Checks = checks
	report(w.nodes["n0"], reported)
	w.nodes["n0"].Spec.Taints = []corev1.Taint{{Key: api.TaintServicesNotReady, Effect: corev1.TaintEffectNoSchedule}}
	w.wait(time.Minute)
	return w, site
}

func TestTheWorstCheckDecidesTheConditionTheGateAndTheSite(t *testing.T) {
	for _, tc := range []struct {
		fromPod []api.Cause
		status  corev1.ConditionStatus
		cause   api.Cause
		site    v1alpha1.ConditionReason
	}{
		{[]api.Cause{api.CauseReachable}, corev1.ConditionTrue, api.CauseReachable, v1alpha1.ReasonServed},
		{[]api.Cause{api.CauseNoEndpoints, api.CauseReachable}, corev1.ConditionTrue, api.CauseReachable, v1alpha1.ReasonServed},
		{[]api.Cause{api.CauseNoEndpoints, api.CausePathMTU}, corev1.ConditionFalse, api.CausePathMTU, v1alpha1.ReasonServicesFail},
		{[]api.Cause{api.CauseUnknown, api.CauseForwardingOff}, corev1.ConditionFalse, api.CauseForwardingOff, v1alpha1.ReasonServicesFail},
		{[]api.Cause{api.CauseReachable, api.CauseDNSFails}, corev1.ConditionFalse, api.CauseDNSFails, v1alpha1.ReasonServicesFail},
		{[]api.Cause{api.CauseNoPodNetwork}, corev1.ConditionFalse, api.CauseNoPodNetwork, v1alpha1.ReasonServicesFail},
		{[]api.Cause{api.CauseProbeNotRunning}, corev1.ConditionUnknown, api.CauseProbeNotRunning, v1alpha1.ReasonNodesUnchecked},
		{[]api.Cause{api.CauseNoEndpoints}, corev1.ConditionUnknown, api.CauseNoEndpoints, v1alpha1.ReasonNodesUnchecked},
	} {
		checks := []facts.Check{{Service: facts.APIService, Cause: api.CauseReachable}}
		for _, cause := range tc.fromPod {
			checks = append(checks, facts.Check{Service: "default/web", From: facts.FromPod, Cause: cause})
		}
		w, site := observed(t, checks...)
		got, lifted := w.nodePlans["n0"].Reachability, len(w.nodes["n0"].Spec.Taints) == 0
		if got.Status != tc.status || got.Cause != tc.cause || lifted != (tc.status == corev1.ConditionTrue) {
			t.Errorf("with %v from a pod the condition is %+v, and the gate is lifted: %t", tc.fromPod, got, lifted)
		}
		w.expectCondition(site, v1alpha1.ConditionReady, tc.site)
	}
}

func TestAnOldReportIsNotWell(t *testing.T) {
	w, site := observed(t, facts.Check{Service: facts.APIService, Cause: api.CauseReachable})
	w.nodes["n0"].Status.Conditions = []corev1.NodeCondition{{Type: api.ConditionClusterIPReachable, Status: corev1.ConditionTrue, Reason: string(api.CauseReachable)}}
	w.pods[len(w.pods)-1].Unready = true
	w.settle()
	if w.wait(30 * time.Second); w.nodePlans["n0"].Reachability.Cause != api.CauseAgentNotRunning {
		t.Errorf("with an agent that is not Ready the condition is %+v", w.nodePlans["n0"].Reachability)
	}
	w.expectCondition(site, v1alpha1.ConditionReady, v1alpha1.ReasonNodesUnchecked)

	goOffline(w.nodes["n0"])
	w.settle()
	if w.expectCondition(site, v1alpha1.ConditionReady, v1alpha1.ReasonNodesOffline); meta.IsStatusConditionTrue(site.Status.Conditions, "Ready") {
		t.Error("a Site with no node online is Ready")
	}
}

func TestANodeInNoSiteWhoseAgentNeverReportsIsUnknown(t *testing.T) {
	w := newWorld(t)
	delete(w.node("n", nil).Annotations, api.AnnotationFacts)
	w.pods = append(w.pods, &plan.Pod{Node: "n", Kind: plan.PodAgent})
	w.settle()
	if w.wait(30 * time.Second); w.nodePlans["n"].Reachability.Cause != api.CauseAgentNotRunning {
		t.Errorf("the condition is %+v", w.nodePlans["n"].Reachability)
	}
}

func TestAProxyThatRunsAndOpensNoPortIsNamedWithItsAddress(t *testing.T) {
	w, _ := observed(t)
	w.pods[0].Created = w.now
	report(w.nodes["n0"], checked(facts.Stale, api.CauseStaleRules))
	w.settle()
	w.wait(30 * time.Second)
	if got := w.nodePlans["n0"].Reachability; got.Cause != api.CauseProxyNotSynced || !strings.Contains(got.Message, "dials https://api.example:443") {
		t.Errorf("the condition is %+v", got)
	}
}

func TestAProxyThatLosesItsRulesIsRestartedOnce(t *testing.T) {
	f, _ := newFleet(t, 3)
	f.machines["n1"].flushed = true
	f.run(tick)
	f.expectWithoutServices("n1")
	f.run(5 * tick)
	f.expectWithoutServices()
	if f.run(time.Hour); f.machines["n1"].starts != 2 {
		t.Errorf("the proxy was started %d times", f.machines["n1"].starts)
	}
	f.expectRestarted("n1")
}

func TestANodeGetsASecondProbeOnlyWhileItChecksOne(t *testing.T) {
	w := newWorld(t)
	n, well := w.node("n", nil), checked(facts.Live, api.CauseReachable)
	asking := well
	asking.Checks = append(slices.Clone(well.Checks), facts.Check{Service: namespace + "/" + api.NeighbourName, From: facts.FromPod, Cause: api.CauseNotChecked})
	for _, step := range []struct {
		name   string
		change func()
		want   bool
	}{
		{"at first", func() { report(n, well) }, false},
		{"when it asks", func() { report(n, asking) }, true},
		{"with unreadable facts", func() { n.Annotations[api.AnnotationFacts] = "{" }, true},
		{"when it no longer asks", func() { report(n, well) }, false},
	} {
		step.change()
		w.settle()
		removed := plan.Resolve(w.Cluster).Marks(plan.NodeFrom(n)).Labels
		if got := n.Labels[api.LabelProbeNeighbour] == "true"; got != step.want || slices.Contains(removed, api.LabelProbeNeighbour) != step.want {
			t.Errorf("%s: the labels are %v, and an uninstall removes %v", step.name, n.Labels, removed)
		}
	}
}
