package plan_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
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
