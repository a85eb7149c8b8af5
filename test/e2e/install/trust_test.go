package install_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

// checkTrust needs two coordinators on the inside node, and the Site factory.
func (c cluster) checkTrust(inside *lab.Node) {
	c.t.Helper()
	// No Site matches this machine, so only its label as one that joined sets it apart from the provider's.
	joined := c.NewNode(c.t, lab.NodeOptions{
		Name:         c.name("joined"),
		Labels:       map[string]string{api.LabelJoined: "true", lab.ProviderLabel: "MC_lab", "kubernetes.azure.com/managedby": "aks"},
		KubeletFlags: []string{"--rotate-server-certificates", "--tls-cert-file=", "--tls-private-key-file="},
	})

	c.t.Log("logs and exec work, with the certificate that the coordinator has approved")
	expect.Eventually(c.t, "logs and exec on "+joined.Name, func(ctx context.Context) error {
		agents, err := joined.Pods(ctx, api.LabelAppName+"="+api.AgentName)
		if len(agents) == 0 {
			return errors.Join(err, errors.New("it has no agent"))
		}
		_, logs := c.Kubectl(ctx, "logs", namespace, agents[0].Name)
		_, exec := c.Kubectl(ctx, "exec", namespace, agents[0].Name, "--", "/usr/local/bin/agent", "--version")
		return errors.Join(logs, exec)
	})
	if reasons := c.kubectl("get", "csr", "--output=jsonpath={..reason}"); !strings.Contains(reasons, string(api.ServingApproved)) {
		c.t.Errorf("the requests were answered with %q", reasons)
	}

	c.t.Log("a replica waits, rather than run on a node that joined and claims the provider's labels")
	c.kubectl("cordon", inside.Name)
	c.kubectl("delete", "pod", namespace, c.pods(api.CoordinatorName)[0].Name)
	c.awaitCoordinators("one to be unschedulable", func(pods []corev1.Pod) bool {
		return slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
			if pod.Spec.NodeName != "" && pod.Spec.NodeName != inside.Name {
				c.t.Fatalf("%s runs on %s", pod.Name, pod.Spec.NodeName)
			}
			return len(pod.Status.Conditions) > 0 && pod.Status.Conditions[0].Reason == corev1.PodReasonUnschedulable
		})
	})

	c.t.Log("once their node is in a Site, the replicas go to the one that the operator trusts")
	expect.Must(c.t, inside.SetLabel(c.t.Context(), "where", "factory"))
	expect.Must(c.t, joined.SetLabel(c.t.Context(), api.LabelRunCoordinator, "true"))
	c.awaitCoordinators("both to move", func(pods []corev1.Pod) bool {
		return len(pods) == 2 && pods[0].Spec.NodeName == joined.Name && pods[1].Spec.NodeName == joined.Name
	})
}

func (c cluster) awaitCoordinators(what string, passes func([]corev1.Pod) bool) {
	c.t.Helper()
	expect.Eventually(c.t, "the coordinators: "+what, func(context.Context) error {
		if !passes(c.pods(api.CoordinatorName)) {
			return fmt.Errorf("they are:\n%s", c.kubectl("get", "pods", namespace, "--output=wide", "--selector="+api.LabelAppName+"="+api.CoordinatorName))
		}
		return nil
	})
}
