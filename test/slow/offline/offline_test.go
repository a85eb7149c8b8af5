// Package offline_test upgrades Mooring while half of the nodes are switched off. Helm, kubectl, the coordinator and
// Kubernetes' controllers are real. The test plays the scheduler and the kubelets, so that it can have many nodes.
package offline_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/coordinator"
	"github.com/mooring-dev/mooring/internal/wake"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

const (
	namespace = api.DefaultNamespace
	nodes     = 16
	live      = nodes / 2
)

type cluster struct {
	*apiserver.Server
	t *testing.T

	mu sync.Mutex
	// The nodes from this index on are off.
	firstOff int
	// fewestAgents is the least number of ready agents that has been seen.
	fewestAgents int
}

func nodeName(i int) string { return fmt.Sprintf("node-%02d", i) }

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// runPods moves each pod one step on. A write that fails is made again in the next pass.
func (c *cluster) runPods(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pods := c.Client.CoreV1().Pods(namespace)
	list, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	agents := 0
	for _, pod := range list.Items {
		setReady := func(status corev1.ConditionStatus) {
			pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: status}}}
			_, _ = pods.UpdateStatus(ctx, &pod, metav1.UpdateOptions{})
		}
		switch {
		case pod.Spec.NodeName == "":
			target := nodeName(0)
			if metav1.GetControllerOf(&pod).Kind == "DaemonSet" {
				target = pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
			}
			_ = pods.Bind(ctx, &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: target}}, metav1.CreateOptions{})
		case pod.Spec.NodeName >= nodeName(c.firstOff):
			if isReady(&pod) {
				setReady(corev1.ConditionFalse) // as the node controller does
			}
		case pod.DeletionTimestamp != nil:
			_ = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
		case !isReady(&pod):
			setReady(corev1.ConditionTrue)
		case pod.Labels[api.LabelAppName] == api.AgentName:
			agents++
		}
	}
	c.fewestAgents = min(c.fewestAgents, agents)
}

// power leaves the first nodes on, and has the others be offline since then.
func (c *cluster) power(on int, since time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.firstOff, c.fewestAgents = on, nodes
	for i := range nodes {
		status := corev1.ConditionTrue
		if i >= on {
			status = corev1.ConditionUnknown
		}
		_, err := c.Client.CoreV1().Nodes().Patch(c.t.Context(), nodeName(i), types.MergePatchType, fmt.Appendf(nil,
			`{"status":{"conditions":[{"type":"Ready","status":%q,"lastTransitionTime":%q}]}}`, status, since.Format(time.RFC3339)), metav1.PatchOptions{}, "status")
		expect.Must(c.t, err)
	}
}

func (c *cluster) helm(args ...string) {
	c.t.Helper()
	out, err := exec.CommandContext(c.t.Context(), "helm", slices.Concat([]string{
		"upgrade", "--install", "mooring", "../../../manifests/chart", "--kubeconfig", c.Kubeconfig, "--namespace=kube-system", "--timeout=90s",
	}, args)...).CombinedOutput()
	if err != nil {
		c.t.Fatalf("helm %v: %v\n%s", args, err, out)
	}
}

func (c *cluster) kubectl(args ...string) {
	c.t.Helper()
	_, err := c.Kubectl(c.t.Context(), append(args, "--namespace="+namespace)...)
	expect.Must(c.t, err)
}

// runs returns nil if so many nodes have a ready pod of the app, all with this image tag.
func (c *cluster) runs(ctx context.Context, app, tag string, want int) error {
	list, err := c.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: api.LabelAppName + "=" + app})
	if err != nil {
		return err
	}
	ready := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !isReady(&pod) })
	if len(ready) != want || slices.ContainsFunc(ready, func(pod corev1.Pod) bool { return !strings.HasSuffix(pod.Spec.Containers[0].Image, ":"+tag) }) {
		return fmt.Errorf("%d pods of %s are ready, and want %d, all of %s", len(ready), app, want, tag)
	}
	return nil
}

func (c *cluster) lead() {
	config, err := c.ServiceAccountConfig(c.t.Context(), namespace, api.CoordinatorName)
	expect.Must(c.t, err)
	kubeconfig, err := c.WriteKubeconfig(config)
	expect.Must(c.t, err)
	done := make(chan error)
	go func() {
		done <- coordinator.Run(c.t.Context(), coordinator.Options{
			Kubeconfig: kubeconfig, Log: slog.New(slog.NewTextHandler(c.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
			Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported },
		})
	}()
	c.t.Cleanup(func() { expect.Must(c.t, <-done) })
}

func TestAnUpgradeReachesEveryLiveNode(t *testing.T) {
	if _, err := exec.LookPath("helm"); err != nil {
		expect.Skip(t, "helm, which `make test-slow` puts on the PATH")
	}
	t.Setenv("HELM_CACHE_HOME", t.TempDir())
	c := &cluster{Server: apiserver.New(t, apiserver.Options{NoAudit: true}), t: t}
	c.RunControllers(t, "daemonset", "deployment", "replicaset", "resourcequota", "disruption")
	for i := range nodes {
		expect.Must(t, c.Apply(t.Context(), `{apiVersion: v1, kind: Node, metadata: {name: `+nodeName(i)+`, labels: {kubernetes.io/os: linux}}}`))
	}
	c.power(nodes, time.Now())
	var kubelets sync.WaitGroup
	t.Cleanup(kubelets.Wait)
	kubelets.Go(func() {
		for wake.Sleep(t.Context(), 200*time.Millisecond) {
			c.runPods(t.Context())
		}
	})
	c.helm("--set=image.tag=v1", "--wait")
	// The probes run only in a Site.
	expect.Must(t, c.Apply(t.Context(), `{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: shops},
  spec: {nodeSelector: {matchLabels: {kubernetes.io/os: linux}}, apiServer: "https://api.invalid"}}`))
	c.lead()
	awaitAll := func(tag string, count int) {
		t.Helper()
		expect.Eventually(t, "the pods of "+tag, func(ctx context.Context) error {
			return errors.Join(c.runs(ctx, api.AgentName, tag, count), c.runs(ctx, api.ProbeName, tag, count))
		})
	}
	awaitAll("v1", nodes)

	// The nodes have only just gone, so their pods are still there when the rollout starts.
	c.power(live, time.Now())
	c.helm("--set=image.tag=v2", "--wait")
	expect.Must(t, c.runs(t.Context(), api.AgentName, "v2", live))
	awaitAll("v2", live)

	c.helm("--set=image.tag=v3", "--wait=legacy")
	awaitAll("v3", live)

	c.kubectl("set", "image", "daemonset/"+api.AgentName, "agent=example.com/mooring:v4")
	c.kubectl("rollout", "status", "daemonset/"+api.AgentName, "--timeout=90s")
	expect.Must(t, c.runs(t.Context(), api.AgentName, "v4", live))

	c.mu.Lock()
	fewest := c.fewestAgents
	c.mu.Unlock()
	if want := live - live/4; fewest != want {
		t.Errorf("at the worst moment %d of %d live agents were ready, want %d", fewest, live, want)
	}

	c.power(nodes, time.Now())
	expect.Eventually(t, "the nodes that return to get the new agent", func(ctx context.Context) error { return c.runs(ctx, api.AgentName, "v4", nodes) })

	// With no rollout to remove their pods, nodes leave the DaemonSet once they have been off for a while.
	c.power(live, time.Now().Add(-time.Hour))
	expect.Eventually(t, "the offline pods to be unready", func(ctx context.Context) error { return c.runs(ctx, api.AgentName, "v4", live) })
	c.kubectl("wait", "daemonset/"+api.AgentName, fmt.Sprintf("--for=jsonpath={.status.desiredNumberScheduled}=%d", live), "--timeout=90s")
}
