package plan_test

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/manifests"
)

func shippedCoordinator(t *testing.T) corev1.PodTemplateSpec {
	var coordinator appsv1.Deployment
	for objects := utilyaml.NewYAMLToJSONDecoder(strings.NewReader(manifests.Install())); coordinator.Kind != "Deployment"; {
		coordinator = appsv1.Deployment{}
		if err := objects.Decode(&coordinator); err != nil {
			t.Fatal(err)
		}
	}
	return coordinator.Spec.Template
}

func TestWhereTheCoordinatorMayRun(t *testing.T) {
	affinity := nodeaffinity.NewRequiredNodeAffinity(nil, shippedCoordinator(t).Spec.Affinity)
	const joined, outside, allowed = api.LabelJoined + "=true", api.LabelOutside + "=a", api.LabelRunCoordinator + "=true"
	for labels, want := range map[string]bool{
		"": true, joined: false, api.LabelJoined + "=": false, outside: false, api.LabelOutside + "=": false,
		joined + ",kubernetes.azure.com/cluster=aks": false, outside + ",kubernetes.azure.com/cluster=aks": false,
		outside + ",role/control-plane": true, joined + ",role/control-plane": false,
		joined + "," + outside + "," + allowed: true, outside + "," + api.LabelRunCoordinator + "=false": false,
	} {
		node := &corev1.Node{}
		node.Labels = parseLabels(labels)
		inChart, err := affinity.Match(node)
		if inPlan := plan.NodeFrom(node).MayRunCoordinator(); err != nil || inChart != want || inPlan != want {
			t.Errorf("%s: the chart says %t (%v), and the plan %t; want %t", labels, inChart, err, inPlan, want)
		}
	}
}

func TestAReplicaLeavesAnOutsideNodeOnlyForABetterOne(t *testing.T) {
	template := shippedCoordinator(t)
	for name, test := range map[string]struct {
		edit func(inside *corev1.Node, other *corev1.Pod)
		want bool
	}{
		"there is an inside node":     {func(*corev1.Node, *corev1.Pod) {}, true},
		"it is offline":               {func(n *corev1.Node, _ *corev1.Pod) { goOffline(n) }, false},
		"it is tainted":               {func(n *corev1.Node, _ *corev1.Pod) { n.Spec.Taints = []corev1.Taint{{Key: "x", Effect: "NoSchedule"}} }, false},
		"it is about to enter a Site": {func(n *corev1.Node, _ *corev1.Pod) { n.Labels["where"] = "a" }, false},
		"it is in a Site, and allowed": {func(n *corev1.Node, _ *corev1.Pod) {
			n.Labels["where"], n.Labels[api.LabelRunCoordinator] = "a", "true"
		}, true},
		"the other replica is not ready": {func(_ *corev1.Node, p *corev1.Pod) { p.Status.Conditions = nil }, false},
	} {
		w := newWorld(t)
		w.site("a", where("a"))
		outside, inside := w.node("outside", set{corev1.LabelOSStable: "linux", api.LabelOutside: "a"}), w.node("inside", set{corev1.LabelOSStable: "linux"})
		podOn := func(node string) *corev1.Pod {
			pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
			pod.Name, pod.Spec.NodeName = "on-"+node, node
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			return pod
		}
		other := podOn("inside")
		test.edit(inside, other)
		moved := plan.Resolve(w.Cluster).ReplicaToMove(
			[]*plan.Replica{plan.ReplicaFrom(other), plan.ReplicaFrom(podOn("outside"))}, []*plan.Node{plan.NodeFrom(outside), plan.NodeFrom(inside)})
		if (moved != nil) != test.want || moved != nil && moved.Node != "outside" {
			t.Errorf("%s: it moves %+v", name, moved)
		}
	}
}
