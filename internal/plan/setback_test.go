package plan_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

// refuseChangesTo refuses each write that changes this label or annotation on one node.
func (w *world) refuseChangesTo(name, key string) {
	w.admitNode = func(old, node *corev1.Node) string {
		if node.Name == name && (old.Labels[key] != node.Labels[key] || old.Annotations[key] != node.Annotations[key]) {
			return "denied"
		}
		return ""
	}
}

// tick lets time pass in steps of a second, so that each timer ends when it should.
func (w *world) tick(d time.Duration) (writes int) {
	w.t.Helper()
	for range int(d.Seconds()) {
		writes += w.wait(time.Second)
	}
	return writes
}

func TestARefusedRemovalIsRetriedOnlyWhileItIsPermitted(t *testing.T) {
	w, _ := served(t, 5)
	w.refuseChangesTo("n0", api.LabelKubeProxy)
	w.nodes["n0"].Labels["where"] = "nowhere"
	w.tick(10 * time.Second)
	w.expect("n0", "a", api.ReasonLabelsBlocked, true)

	// The rest of the Site leaves too, and the brake now holds every node.
	for _, node := range w.nodes {
		node.Labels["where"] = "nowhere"
	}
	w.settle()
	w.refuseChangesTo("", "")
	w.tick(2 * time.Minute)
	for name := range w.nodes {
		w.expect(name, "a", api.ReasonHeld, true)
	}
}

func TestARefusedSiteLabelNeverStartsAnotherSitesProxy(t *testing.T) {
	w, _ := served(t, 1)
	w.site("b", where("b"))
	w.refuseChangesTo("n", api.LabelSite)
	w.node("n", set{"where": "b", api.LabelSite: "a", api.LabelOutside: "b"})
	w.tick(time.Minute)
	w.expect("n", "a", api.ReasonLabelsBlocked, false)
}

func TestARefusedMoveLetsTheNextNodeMove(t *testing.T) {
	w, _ := served(t, 2)
	w.site("b", where("b"))
	w.refuseChangesTo("n0", api.LabelSite)
	w.nodes["n0"].Labels["where"], w.nodes["n1"].Labels["where"] = "b", "b"
	w.tick(5 * time.Second)
	w.expect("n0", "a", api.ReasonManaged, true)
	w.expect("n1", "b", api.ReasonManaged, true)
	if _, has := w.nodes["n0"].Labels[api.RolePrefix+"b"]; has || w.eventCount(api.WarningWriteRefused) != 1 {
		t.Errorf("the node that stays has %v, and the Events are %v", w.nodes["n0"].Labels, w.events)
	}
}

func TestARefusedLabelIsNotExpectedToAttractAnotherProxy(t *testing.T) {
	w := newWorld(t)
	w.configure("syncLabels: [{regexp: pool}]")
	w.site("a", where("a"))
	w.foreign("kube-proxy", `{nodeSelector: {pool: theirs}, containers: [{command: [kube-proxy], image: "registry.k8s.io/kube-proxy:v1.34.3"}]}`)
	w.refuseChangesTo("n", "pool")
	report(w.node("n", set{"where": "a"}), facts.Facts{Proxies: []facts.Proxy{}, Labels: set{"pool": "theirs"}})
	w.tick(5 * time.Second)
	w.expect("n", "a", api.ReasonManaged, true)
}

func TestARefusedReasonDoesNotPreventATakeover(t *testing.T) {
	w := newWorld(t)
	w.site("a", where("a"))
	node := w.node("n", set{"where": "a"})
	report(node, theirs(facts.Live))
	w.settle()
	w.refuseChangesTo("n", api.AnnotationReason)
	report(node, facts.Facts{Proxies: []facts.Proxy{}})
	w.tick(w.Config.KubeProxy.TakeoverDelay.Duration + 5*time.Second)
	w.expect("n", "a", api.ReasonForeignProxy, true)
}

func TestOneRefusedLabelAmongManyIsFoundInFewWrites(t *testing.T) {
	const count = 40
	w := newWorld(t)
	w.configure("syncLabels: [{regexp: '^key'}]")
	host := set{}
	for i := range count {
		host[fmt.Sprint("key", i)] = "x"
	}
	node := w.node("n", nil)
	report(node, facts.Facts{Labels: host})
	w.refuseChangesTo("n", "key25")
	if writes := w.settle(); len(node.Labels) != count-1 || writes > count/2 {
		t.Errorf("%d labels after %d writes", len(node.Labels), writes)
	}
	w.tick(time.Minute)
	if writes := w.tick(5 * time.Minute); writes != 10 {
		t.Errorf("%d retries in five minutes; want one every 30 s", writes)
	}
}

func TestARefusalIsQuotedAgainOnlyWhenItsCauseChanges(t *testing.T) {
	w := newWorld(t)
	w.configure("syncLabels: [{regexp: rack}]")
	node := w.node("n", nil)
	report(node, facts.Facts{Labels: set{"rack": "r7"}})
	refusal := func() string { return "request " + w.nextID() }
	w.admitNode = func(_, node *corev1.Node) string {
		if node.Labels["rack"] != "" {
			return refusal()
		}
		return ""
	}
	if w.tick(3 * time.Minute); w.eventCount(api.WarningWriteRefused) != 1 {
		t.Errorf("the Events are %v", w.events)
	}
	refusal = func() string { return "another\n\tpolicy \x1b[2J" }
	w.tick(3 * time.Minute)
	if warnings := node.Annotations[api.AnnotationLabelWarnings]; w.eventCount(api.WarningWriteRefused) != 2 || !strings.Contains(warnings, "another policy ?[2J") {
		t.Errorf("the warnings are %s, and the Events %v", warnings, w.events)
	}
}

func TestAFightEndsWithTheLabelBackAndNoWarning(t *testing.T) {
	w, _ := served(t, 1)
	w.refuseChangesTo("", "")
	node, role := w.nodes["n0"], api.RolePrefix+"a"
	for range 120 {
		delete(node.Labels, role)
		w.wait(time.Second)
	}
	delete(node.Labels, role)
	delete(node.Labels, api.LabelKubeProxy)
	w.settle()
	w.expect("n0", "a", api.ReasonManaged, true) // another label is put back at once
	if _, has := node.Labels[role]; has || w.eventCount(api.WarningWriteContested) != 1 {
		t.Errorf("in the fight the node has %v, and the Events are %v", node.Labels, w.events)
	}

	w.tick(30 * time.Second)
	if _, has := node.Labels[role]; !has {
		t.Error("the role is not back after 30 s")
	}
	w.tick(time.Minute)
	if warnings := node.Annotations[api.AnnotationLabelWarnings]; warnings != "" || w.tick(5*time.Minute) > 0 {
		t.Errorf("the writes go on, or the warnings stay: %s", warnings)
	}
}

func TestChangesThatAreOnlyValidTogetherRecoverFromAnOutage(t *testing.T) {
	w := newWorld(t)
	w.configure("roles: [{fromLabel: pool}]")
	node := w.node("n", set{"pool": "old"})
	w.settle()
	w.admitNode = func(_, _ *corev1.Node) string { return "the webhook is down" }
	node.Labels["pool"] = "new"
	w.tick(time.Minute)

	hasRole := func(node *corev1.Node, role string) bool {
		_, has := node.Labels[api.RolePrefix+role]
		return has
	}
	w.admitNode = func(_, node *corev1.Node) string {
		if hasRole(node, "old") == hasRole(node, "new") {
			return "a node has exactly one role"
		}
		return ""
	}
	if w.tick(2 * time.Minute); !hasRole(node, "new") {
		t.Errorf("the node has %v", node.Labels)
	}
}
