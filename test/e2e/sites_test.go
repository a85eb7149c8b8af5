package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/sitetest"
)

func TestMoveBetweenSitesAndModes(t *testing.T) {
	lab.Parallel(t)
	l, ctx := withMooring(t), t.Context()
	node := l.NewNode(t, lab.NodeOptions{Name: "mover", Subnet: "10.23.0.0/24", IPv6: true, Labels: map[string]string{"where": "old"}})
	pod, err := node.RunPod(ctx, "mover")
	expect.Must(t, err)
	// One Site is dual-stack, and the other has several pod ranges in one family.
	sitetest.Create(t, l.APIServer, "old", fmt.Sprintf(`{nodeSelector: {matchLabels: {where: old}}, podCIDRs: [%q, %q]}`, node.PodCIDRs[0], node.PodCIDRs[1]))
	site := sitetest.Create(t, l.APIServer, "new", fmt.Sprintf(
		`{nodeSelector: {matchLabels: {where: new}}, podCIDRs: [10.240.0.0/24, %q, %q], kubeProxy: {mode: nftables}}`, node.PodCIDRs[0], node.PodCIDRs[1]))
	client := newClient(t, l, node)
	inBothFamilies := func() {
		t.Helper()
		expect.Eventually(t, "the Service to answer a pod in both families", func(ctx context.Context) error {
			_, err := pod.Fetch(ctx, client.service.URLv6)
			return errors.Join(err, client.service.Check(ctx, pod))
		})
	}
	inBothFamilies()
	awaitOurPod(t, node, "old")
	most := countProxyPods(t, l, node)

	expect.Must(t, node.SetLabel(ctx, "where", "new"))
	awaitOurPod(t, node, "new")
	noRules(t, node, lab.IPTables)
	awaitProxies(t, node, "ours nftables live")
	client.lostAtMost(modeChangeOutage, "moving to another Site")
	inBothFamilies()

	site.Patch(`spec: {kubeProxy: {mode: iptables}}`)
	awaitProxies(t, node, "ours iptables live")
	noRules(t, node, lab.NFTables)
	client.lostAtMost(modeChangeOutage, "changing the Site's mode")
	inBothFamilies()

	if n := most(); n != 1 {
		t.Errorf("the node had %d of our pods at once", n)
	}
}

// countProxyPods watches the node, and returns a function for the most pods of ours that it had at once.
func countProxyPods(t *testing.T, l *lab.Lab, node *lab.Node) func() int {
	t.Helper()
	watch, err := l.Client.CoreV1().Pods(api.DefaultNamespace).Watch(t.Context(),
		metav1.ListOptions{LabelSelector: ourProxies, FieldSelector: "spec.nodeName=" + node.Name})
	expect.Must(t, err)
	result := make(chan int, 1)
	go func() {
		most, present := 0, map[string]bool{}
		for event := range watch.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok {
				present[pod.Name] = true
				if event.Type == "DELETED" || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
					delete(present, pod.Name)
				}
				most = max(most, len(present))
			}
		}
		result <- most
	}()
	return func() int {
		watch.Stop()
		return <-result
	}
}

func TestBrake(t *testing.T) {
	lab.Parallel(t)
	l := withMooring(t)
	node, site := managedNode(t, l, "brake", "10.23.1.0/24", lab.IPTables)
	client, pod := newClient(t, l, node), awaitOurPod(t, node, "brake")
	held := func(by string) string {
		t.Helper()
		awaitReason(t, node, api.ReasonHeld, true)
		id := site.AwaitCondition(v1alpha1.ConditionBrakeEngaged, v1alpha1.ReasonHeld).Status.Brake.ID
		client.lostNothing(by)
		return id
	}
	released := func() {
		t.Helper()
		awaitReason(t, node, api.ReasonManaged, true)
		site.AwaitCondition(v1alpha1.ConditionReady, v1alpha1.ReasonServed)
	}

	site.Patch(`spec: {nodeSelector: {matchLabels: {where: brkae}}}`)
	held("a mistyped selector")
	site.Patch(`spec: {nodeSelector: {matchLabels: {where: brake}}}`)
	released()

	site.Patch(`spec: {kubeProxy: {enabled: false}}`)
	held("a disabled Site")
	site.Patch(`spec: {kubeProxy: {enabled: null}}`)
	released()

	// Cilium reads its setting only when it starts. The pod is a stand-in that never does.
	cilium := fmt.Sprintf(`
{apiVersion: v1, kind: ConfigMap, metadata: {name: cilium-config, namespace: default}, data: {kube-proxy-replacement: "true"}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: cilium, namespace: default}, spec: {
  selector: {matchLabels: {app: cilium}},
  template: {metadata: {labels: {app: cilium}}, spec: {
    nodeSelector: {where: brake}, hostNetwork: true,
    containers: [{name: agent, image: %q, command: [cilium-agent, --k8s-api-server-urls=https://api.example]}]}}}}`, lab.PauseImage)
	expect.Must(t, l.Apply(t.Context(), cilium))
	awaitReason(t, node, api.ReasonHandingOver, true)
	client.lostNothing("Cilium's setting switched on")
	expect.Must(t, l.Delete(t.Context(), cilium))
	released()

	site.Delete()
	id := held("a deleted Site")
	sameProxy(t, node, pod)
	site.Approve(id)
	awaitReason(t, node, "", false)
	site.AwaitGone()
	awaitNoPods(t, node, ourProxies)
	noRules(t, node, lab.IPTables)
	awaitProxies(t, node)
}

func TestLinkLostForMinutes(t *testing.T) {
	lab.Parallel(t)
	l, ctx := withMooring(t), t.Context()
	node, site := managedNode(t, l, "cut-off", "10.23.2.0/24", lab.IPTables)
	client, pod := newClient(t, l, node), awaitOurPod(t, node, "cut-off")
	site.AwaitCounts(sitetest.Counts{Nodes: 1, Managed: 1, Synced: 1, Reachable: 1})
	// An endpoint on the node itself shows that the rules keep working through the cut.
	client.traffic.Stop()
	expect.Must(t, client.service.MoveTo(ctx, node.Host))
	client.connect()

	expect.Must(t, node.CutLink(ctx))
	expect.Consistently(t, "the node to keep its proxy", 2*time.Minute, proxied(node, api.ReasonManaged, true))
	site.AwaitCounts(sitetest.Counts{Nodes: 1, Managed: 1, Synced: 1})
	expect.Must(t, node.RestoreLink(ctx))

	site.AwaitCounts(sitetest.Counts{Nodes: 1, Managed: 1, Synced: 1, Reachable: 1})
	client.lostNothing("the link being cut and restored")
	sameProxy(t, node, pod)
}

func TestRollout(t *testing.T) {
	lab.Parallel(t)
	l, ctx := withMooring(t), t.Context()
	site := sitetest.Create(t, l.APIServer, "roll", `{nodeCIDRs: [10.23.3.0/24]}`)
	var nodes []*lab.Node
	for _, name := range []string{"roll-0", "roll-1", "roll-2"} {
		nodes = append(nodes, l.NewNode(t, lab.NodeOptions{Name: name, Subnet: "10.23.3.0/24"}))
	}
	off, live := nodes[0], nodes[1:]
	awaitOurPod(t, off, "roll")
	expect.Must(t, off.PowerOff(ctx))
	client := newClient(t, l, live[0])
	before := []corev1.Pod{awaitOurPod(t, live[0], "roll"), awaitOurPod(t, live[1], "roll")}
	untouched := func(ctx context.Context) (count int, err error) {
		pods, err := l.Client.CoreV1().Pods(api.DefaultNamespace).List(ctx, metav1.ListOptions{LabelSelector: ourProxies})
		for _, pod := range pods.Items {
			if podIsReady(pod) && slices.ContainsFunc(before, func(old corev1.Pod) bool { return old.UID == pod.UID }) {
				count++
			}
		}
		return count, err
	}
	exactly := func(want int) func(context.Context) error {
		return func(ctx context.Context) error {
			if count, err := untouched(ctx); err != nil || count != want {
				return fmt.Errorf("%d of the live nodes have their first proxy, error %w", count, err)
			}
			return nil
		}
	}
	expect.Eventually(t, "the powered-off node to be noticed", func(ctx context.Context) error {
		if off.Ready(ctx) == nil {
			return errors.New("it is Ready")
		}
		return nil
	})

	// An image that does not pull replaces no proxy.
	const image = "mirror.invalid/kube-proxy:next"
	site.Patch(`spec: {kubeProxy: {image: "` + image + `"}}`)
	status := site.AwaitCondition(v1alpha1.ConditionImageProblem, v1alpha1.ReasonPullFailed).Status
	if status.Image != l.ProviderProxyImage() {
		t.Errorf("the Site uses %s, which does not pull", status.Image)
	}
	expect.Must(t, exactly(2)(ctx))

	// An address at which nothing answers stops at the first live node.
	site.Patch(fmt.Sprintf(`spec: {apiServer: "https://%s:1", kubeProxy: {image: null}}`, lab.RouterIP))
	expect.Eventually(t, "the rollout to start", exactly(1))
	expect.Consistently(t, "the rollout to go no further", 10*time.Second, exactly(1))

	// Mended, and with an image that pulls, it reaches every live node.
	for _, node := range live {
		expect.Must(t, node.TagImage(ctx, l.ProviderProxyImage(), image))
	}
	site.Patch(`spec: {apiServer: null, kubeProxy: {image: "` + image + `"}}`)
	for _, node := range live {
		expect.Eventually(t, node.Name+" to run the new image", func(ctx context.Context) error {
			pods, err := node.Pods(ctx, ourProxies)
			if err != nil || len(pods) != 1 || !podIsReady(pods[0]) || !strings.HasSuffix(pods[0].Spec.Containers[0].Image, ":next") {
				return fmt.Errorf("%d pods, error %w", len(pods), err)
			}
			return nil
		})
	}
	client.lostNothing("rolling the proxies")
	awaitNoPods(t, live[0], api.LabelAppName+"=mooring-pull-check")
}
