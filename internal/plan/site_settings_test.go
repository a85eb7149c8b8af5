package plan_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

const (
	shopTaint  = "taints: [{key: shop, value: one, effect: NoSchedule}]"
	evictTaint = "taints: [{key: pci, effect: NoExecute}]"
	gateText   = api.TaintServicesNotReady + ":NoSchedule"
)

// taint reads KEY[=VALUE]:EFFECT.
func taint(text string) corev1.Taint {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(pair, "=")
	return corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
}

// register adds a node that registers with a Site's token, and with these labels and taints.
func (w *world) register(name, site string, labels set, taints ...string) *corev1.Node {
	n := w.node(name, labels)
	n.Labels[api.LabelJoined], n.Labels[api.LabelJoinedSite] = "true", site
	for _, text := range taints {
		n.Spec.Taints = append(n.Spec.Taints, taint(text))
	}
	return n
}

// quiesce lets the cluster settle, and fails if a new leader then finds anything to write.
func (w *world) quiesce() {
	w.t.Helper()
	w.settle()
	w.wait(time.Minute)
	if writes := w.failOver() + w.wait(time.Minute); writes > 0 {
		w.t.Errorf("a new leader made %d writes", writes)
	}
}

func (w *world) expectTaints(name string, want ...string) {
	w.t.Helper()
	var got []string
	for _, t := range w.nodes[name].Spec.Taints {
		got = append(got, t.ToString())
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		w.t.Errorf("%s has the taints %q; want %q", name, got, want)
	}
}

// expectLabel checks one label; "-" means that it is absent.
func (w *world) expectLabel(name, key, want string) {
	w.t.Helper()
	got, present := w.nodes[name].Labels[key]
	if !present {
		got = "-"
	}
	if got != want {
		w.t.Errorf("%s has %s=%s; want %s", name, key, got, want)
	}
}

func inA(settings string) string {
	return "{nodeSelector: {matchLabels: {where: a}}, " + settings + "}"
}

func TestASiteOwnsOnlyWhatItAdded(t *testing.T) {
	w := newWorld(t)
	w.configure("roleMode: replace\nprotectedRoles: [vault]\nroles: [{fromLabel: tier}]")
	w.site("a", inA("labels: {tier: gold, node-role.kubernetes.io/till: '', node-role.kubernetes.io/vault: ''}, "+shopTaint))
	n := w.node("n", set{"where": "a"})
	w.node("same", set{"where": "a", "tier": "gold"}).Spec.Taints = []corev1.Taint{taint("shop=one:NoSchedule")}
	w.node("other", set{"where": "a", "tier": "tin"}).Spec.Taints = []corev1.Taint{taint("shop=mine:NoSchedule")}
	w.node("outsider", nil)
	w.quiesce()
	for key, want := range (set{"tier": "gold", api.RolePrefix + "gold": "", api.RolePrefix + "till": "", api.RolePrefix + "vault": "-"}) {
		w.expectLabel("n", key, want)
	}
	w.expectTaints("n", "shop=one:NoSchedule")
	w.expectTaints("outsider")
	if labels, taints := w.eventCount(api.WarningLabelCollision), w.eventCount(api.WarningTaintCollision); labels != 1 || taints != 1 {
		t.Errorf("%d labels and %d taints collided; want one of each", labels, taints)
	}
	if record, _ := api.ParseOwnership(n.Annotations[api.AnnotationOwnedLabels]); !slices.Equal(record.Roles, []string{api.RolePrefix + "gold"}) {
		t.Errorf("the record of roles is %+v", record)
	}

	n.Labels["tier"], n.Spec.Taints = "edited", []corev1.Taint{taint("theirs:NoSchedule")}
	w.quiesce()
	w.expectLabel("n", "tier", "gold")
	w.expectTaints("n", "shop=one:NoSchedule", "theirs:NoSchedule")

	w.site("a", "{nodeCIDRs: [10.0.0.0/33]}")
	w.quiesce()
	w.expectLabel("n", "tier", "gold")
	w.expectTaints("n", "shop=one:NoSchedule", "theirs:NoSchedule")

	w.site("a", where("a"))
	w.quiesce()
	for name, want := range (set{"n": "-", "same": "gold", "other": "tin"}) {
		w.expectLabel(name, "tier", want)
	}
	w.expectLabel("n", api.RolePrefix+"till", "-")
	w.expectTaints("n", "theirs:NoSchedule")
	w.expectTaints("same", "shop=one:NoSchedule")
	w.expectTaints("other", "shop=mine:NoSchedule")
}

func TestTheDefaultTaint(t *testing.T) {
	const inShop = "mooring.dev/outside=shop:NoSchedule"
	for spec, want := range map[string][]string{
		"{priority: 1}":       {inShop},
		"{taints: []}":        nil,
		"{" + shopTaint + "}": {"shop=one:NoSchedule"},
	} {
		w := newWorld(t)
		w.site("shop", "{}")
		w.register("new", "shop", nil, inShop)
		w.register("old", "shop", nil)
		w.quiesce()
		w.expectTaints("new", inShop)
		w.expectTaints("old")

		w.site("shop", spec)
		w.quiesce()
		w.expectTaints("new", want...)
		w.site("shop", "{}")
		w.quiesce()
		w.expectTaints("old")
	}

	w := newWorld(t)
	w.site("shop", "{labels: {tier: gold}}")
	annex := w.site("annex", "{labels: {tier: tin}}")
	n := w.register("n", "shop", nil, inShop)
	report(n, theirs(facts.Live))
	w.quiesce()
	n.Labels[api.LabelOutside] = "annex"
	w.quiesce()
	w.expectTaints("n", "mooring.dev/outside=annex:NoSchedule")
	w.expectLabel("n", "tier", "tin")

	annex.DeletionTimestamp = &annex.CreationTimestamp
	w.quiesce()
	w.expectLabel("n", api.LabelSite, "-")
	w.expectLabel("n", "tier", "-")
	w.expectTaints("n", "mooring.dev/outside=annex:NoSchedule")
}

func TestWhatAMachineRegisteredWithGoesWhenItsSiteDropsIt(t *testing.T) {
	w := newWorld(t)
	w.site("shop", "{labels: {tier: gold}, "+evictTaint+"}")
	w.register("current", "shop", set{"tier": "gold", "mine": "x"}, "pci:NoExecute", "mine:NoSchedule")
	// This one's user data was made before the Site last changed.
	stale := w.register("stale", "shop", set{
		"tier": "tin", api.LabelReceipt("tier", "tin"): "", "gone": "x", api.LabelReceipt("gone", "x"): "", api.TaintReceipt(taint("gone:NoSchedule")): "",
	}, "gone:NoSchedule", gateText)
	w.quiesce()
	w.expectCondition(w.findSite("shop"), v1alpha1.ConditionBrakeEngaged, "")
	w.expectTaints("stale", "pci:NoExecute", gateText)
	for key, want := range (set{"tier": "gold", "gone": "-", api.LabelReceipt("gone", "x"): "-"}) {
		w.expectLabel("stale", key, want)
	}

	// Later, a receipt cannot take away what the kubelet itself may not remove.
	w.site("lab", "{nodeSelector: {matchLabels: {bench: b}}}")
	stale.Spec.Taints = append(stale.Spec.Taints, taint("quarantine:NoSchedule"))
	for key, value := range (set{"bench": "a", "node-restriction.kubernetes.io/pci": "no", "gone": "x"}) {
		stale.Labels[key], stale.Labels[api.LabelReceipt(key, value)] = value, ""
	}
	stale.Labels[api.TaintReceipt(taint("quarantine:NoSchedule"))] = ""
	w.site("shop", "{taints: []}")
	w.quiesce()
	w.expectTaints("stale", "quarantine:NoSchedule", gateText)
	for key, want := range (set{"bench": "a", "node-restriction.kubernetes.io/pci": "no", "gone": "-"}) {
		w.expectLabel("stale", key, want)
	}
	w.expectTaints("current", "mine:NoSchedule")
	w.expectLabel("current", "tier", "-")
	w.expectLabel("current", "mine", "x")
}

func TestNoSelectorSeesASitesLabels(t *testing.T) {
	w := newWorld(t)
	w.site("a", "{nodeSelector: {matchLabels: {where: a}, matchExpressions: [{key: done, operator: DoesNotExist}]}, labels: {where: a, done: x, tier: gold}}")
	w.site("gold", "{nodeSelector: {matchLabels: {tier: gold}}, priority: 1}")
	n := w.node("n", set{"where": "a"})
	w.register("joined", "a", set{"where": "a", "tier": "gold"})
	w.quiesce()
	for _, name := range []string{"n", "joined"} {
		w.expect(name, "a", api.ReasonManaged, true)
		w.expectLabel(name, "tier", "gold")
	}
	delete(n.Labels, "where")
	w.quiesce()
	w.expect("n", "", "", false)
	w.expectLabel("n", "tier", "-")
	w.expectLabel("n", "where", "-")
}

func TestANoExecuteTaintWaitsForApproval(t *testing.T) {
	w := newWorld(t)
	site := w.site("a", inA(shopTaint))
	n := w.node("n", set{"where": "a"})
	w.quiesce()
	expectHeld := func(nodes int32) string {
		t.Helper()
		w.quiesce()
		if brake := site.Status.Brake; brake.Nodes != nodes || (nodes > 0) != (len(brake.Taints) > 0) {
			t.Fatalf("the brake is %+v; want it to hold a taint for %d nodes", brake, nodes)
		}
		return site.Status.Brake.ID
	}

	w.site("a", inA("taints: [{key: other, effect: NoExecute}]"))
	forOther := expectHeld(1)
	w.site("a", inA(evictTaint))
	site.Annotations[api.AnnotationApprove] = forOther
	forOne := expectHeld(1)
	w.expectTaints("n", "shop=one:NoSchedule")
	w.expect("n", "a", api.ReasonManaged, true)

	w.node("late", set{"where": "a"})
	expectHeld(2)
	site.Annotations[api.AnnotationApprove] = forOne
	site.Annotations[api.AnnotationApprove] = expectHeld(1)
	w.expectTaints("n", "pci:NoExecute")
	w.expectTaints("late")
	expectHeld(0)
	w.expectTaints("late", "pci:NoExecute")

	// Pods may have come while the taint was away, and the old approval does not cover them.
	n.Spec.Taints = nil
	forTaint := expectHeld(1)
	w.expectTaints("n")

	// Nor does the approval of a taint take a proxy away.
	w.site("a", "{nodeSelector: {matchLabels: {where: typo}}, "+evictTaint+"}")
	site.Annotations[api.AnnotationApprove] = forTaint
	w.quiesce()
	w.expect("n", "a", api.ReasonHeld, true)
	w.expectTaints("n")
	w.expectTaints("late", "pci:NoExecute")
}

func TestARefusedTaintCostsNothingElse(t *testing.T) {
	w := newWorld(t)
	w.site("a", inA(shopTaint))
	w.node("n", set{"where": "a"})
	w.quiesce()
	refuses := true
	w.admitNode = func(_, node *corev1.Node) string {
		if refuses && (slices.Contains(node.Spec.Taints, taint("new:NoSchedule")) || node.Labels["late"] != "") {
			return "denied"
		}
		return ""
	}
	w.site("a", inA("labels: {tier: gold, late: x}, taints: [{key: new, effect: NoSchedule}]"))
	w.settle()
	w.expectLabel("n", "tier", "gold")
	w.expectTaints("n", "shop=one:NoSchedule")
	refuses = false
	w.wait(time.Minute)
	w.wait(time.Minute)
	w.expectTaints("n", "new:NoSchedule")
	w.expectLabel("n", "late", "x")
	w.site("a", where("a"))
	w.settle()
	w.expectLabel("n", "late", "-")
	w.expectTaints("n")
	w.expectLabel("n", "tier", "-")
}

func TestShopsOnOneRange(t *testing.T) {
	for _, spec := range []string{"{}", byRange} {
		w := newWorld(t)
		shops := []string{"shop-a", "shop-b", "shop-c"}
		w.site("factory", byRange)
		for _, shop := range shops {
			w.site(shop, spec)
			report(w.register(shop+"-1", shop, nil), theirs(facts.Live))
		}
		w.node("bystander", nil)
		w.quiesce()
		readdress(w.nodes["shop-c-1"], "10.20.0.9")
		w.quiesce()
		for _, shop := range shops {
			w.expect(shop+"-1", shop, api.ReasonForeignProxy, false)
		}
		w.expect("bystander", "factory", api.ReasonManaged, true)
		w.expectCondition(w.findSite("factory"), v1alpha1.ConditionOverlap, "")
		if got := w.eventCount(api.WarningMoveHeld); got > 0 {
			t.Errorf("%s: there were %d Events about held moves", spec, got)
		}

		closed := w.findSite("shop-b")
		closed.DeletionTimestamp = &closed.CreationTimestamp
		w.quiesce()
		w.expect("shop-b-1", "", "", false)
		w.nodes["shop-b-1"].Labels[api.LabelOutside] = "shop-c"
		w.quiesce()
		w.expect("shop-b-1", "shop-c", api.ReasonForeignProxy, false)
	}
}
