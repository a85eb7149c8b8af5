package coordinator_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/test/apiserver"
)

func TestATaintsPatchKeepsAConcurrentTaint(t *testing.T) {
	c := newCluster(t)
	site := c.servedSite()
	c.settle()
	// Someone else taints the Node while the coordinator's patch is in admission.
	var once sync.Once
	c.Webhook(t, apiserver.Rule{Resources: []string{"nodes"}, User: account}, func(ctx context.Context, _ admissionv1.AdmissionRequest) apiserver.Verdict {
		once.Do(func() {
			if err := c.tryPatchNode(ctx, "n", `{"spec": {"taints": [{"key": "theirs", "effect": "NoSchedule"}]}}`); err != nil {
				t.Error(err)
			}
		})
		return apiserver.Verdict{}
	})
	has := func(n *corev1.Node, key string) bool {
		return slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
	}
	site.Patch("spec: {taints: [{key: ours, effect: NoSchedule}]}")
	if n := c.awaitNode("n", "the Site's taint", func(n *corev1.Node) bool { return has(n, "ours") }); !has(n, "theirs") {
		t.Errorf("the other taint was lost: %v", n.Spec.Taints)
	}
	site.Patch("spec: {taints: []}")
	c.awaitNode("n", "only the other taint", func(n *corev1.Node) bool { return !has(n, "ours") && has(n, "theirs") })
}
