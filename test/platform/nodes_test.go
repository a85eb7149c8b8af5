package platform_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/platform"
)

// No kubelet or agent runs here. This file writes what they would, so that the real coordinator
// and the real DaemonSet controller decide which proxies each node gets.

const bootID = "boot"

func (c *cluster) register(nodes typedcorev1.NodeInterface, name, address string, nodeLabels labels.Set, taints []corev1.Taint) {
	c.t.Helper()
	own := labels.Set{corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64", corev1.LabelHostname: name}
	_, err := nodes.Create(c.t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Merge(own, nodeLabels)},
		Spec:       corev1.NodeSpec{Taints: taints},
		Status: corev1.NodeStatus{
			NodeInfo:   corev1.NodeSystemInfo{BootID: bootID},
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}, metav1.CreateOptions{})
	expect.Must(c.t, err)
}

// nodeOf returns the node that the DaemonSet controller made a pod for.
func nodeOf(pod corev1.Pod) string {
	return pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
}

// stepNodes starts and ends the pods of each node, and reports its facts. It fails if a pod cannot start.
func (c *cluster) stepNodes(ctx context.Context) error {
	all, err := c.pods(ctx)
	errs := []error{err}
	for _, node := range append([]platform.Node{{Name: machine}}, c.Nodes...) {
		pods := slices.DeleteFunc(slices.Clone(all), func(pod corev1.Pod) bool { return nodeOf(pod) != node.Name })
		for _, pod := range pods {
			errs = append(errs, c.stepPod(ctx, node, &pod))
		}
		if slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
			return pod.Labels[api.LabelAppName] == api.AgentName && pod.Status.Phase == corev1.PodRunning
		}) {
			errs = append(errs, c.report(ctx, node, pods))
		}
	}
	return errors.Join(errs...)
}

func (c *cluster) stepPod(ctx context.Context, node platform.Node, pod *corev1.Pod) error {
	pods := c.Client.CoreV1().Pods(pod.Namespace)
	switch {
	case node.Virtual:
		return fmt.Errorf("%s stays Pending on %s", pod.Name, node.Name)
	case pod.DeletionTimestamp != nil:
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
	case pod.Status.Phase == corev1.PodRunning:
		return nil
	case pod.Spec.NodeName == "":
		if err := pods.Bind(ctx, &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: node.Name}}, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	status := `{"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}`
	failure := c.mountFailure(node, pod)
	if failure != nil {
		status = fmt.Sprintf(`{"containerStatuses": [{"name": %q, "state": {"waiting": {"reason": "CreateContainerError", "message": %q}}}]}`, pod.Spec.Containers[0].Name, failure)
	}
	_, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, []byte(`{"status": `+status+`}`), metav1.PatchOptions{}, "status")
	return errors.Join(failure, err)
}

// mountFailure returns containerd's error for a host path that it cannot create. test/e2e/install has the real one.
func (c *cluster) mountFailure(node platform.Node, pod *corev1.Pod) error {
	for _, volume := range pod.Spec.Volumes {
		if node.Name != machine && volume.HostPath != nil && slices.ContainsFunc(c.ReadOnly, func(dir string) bool { return strings.HasPrefix(volume.HostPath.Path, dir+"/") }) {
			return fmt.Errorf("failed to generate spec: failed to mkdir %q: mkdir %[1]s: read-only file system", volume.HostPath.Path)
		}
	}
	return nil
}

func isProxy(pod corev1.Pod) bool {
	return slices.Contains([]string{"kube-proxy", "cilium-agent"}, pod.Spec.Containers[0].Name)
}

// report counts a proxy as live if it can reach the API server from the node.
func (c *cluster) report(ctx context.Context, node platform.Node, pods []corev1.Pod) error {
	found := facts.Facts{Version: facts.Version, BootID: bootID, Proxies: []facts.Proxy{}}
	if node.BuiltInProxy {
		found.Proxies = append(found.Proxies, facts.Proxy{Name: facts.KubeProxy, State: facts.Live})
	}
	for _, pod := range pods {
		proxy := facts.Proxy{Name: facts.KubeProxy, State: facts.Live, Managed: pod.Namespace == api.DefaultNamespace, Revision: pod.Annotations["mooring.dev/revision"]}
		reaches := node.Name != machine || !c.LocalBalancer
		if kubeconfig := pod.Annotations["mooring.dev/kubeconfig"]; proxy.Managed {
			reaches = strings.Contains(kubeconfig, platform.APIHost) || strings.Contains(kubeconfig, platform.APIEndpoint)
		} else if pod.Spec.Containers[0].Name == "cilium-agent" {
			proxy.Name = facts.Cilium
		}
		if isProxy(pod) && pod.Status.Phase == corev1.PodRunning && reaches {
			found.Proxies = append(found.Proxies, proxy)
		}
	}
	found.Checks = []facts.Check{{Service: facts.APIService, Family: facts.IPv4, Cause: api.CauseReachable}}
	if len(found.Proxies) == 0 {
		found.Checks[0].Cause = api.CauseNoProxy
	}
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, api.AnnotationFacts, found.Encode())
	_, err := c.Client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
