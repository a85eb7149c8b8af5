package install_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

// A node with no CNI keeps its probes unready for ever, which must hold up neither Helm nor the other nodes' probes.
func TestProbesHoldUpNoUpgrade(t *testing.T) {
	c := newCluster(t)
	c.withProvider()
	well := c.addOutside()
	bare := c.NewNode(t, lab.NodeOptions{Name: c.name("bare"), NoCNI: true, Labels: map[string]string{"where": "factory"}})
	chart := c.Checkout("manifests/chart")
	probesOn := func(node *lab.Node) []corev1.Pod {
		return slices.DeleteFunc(c.pods(api.ProbeName), func(pod corev1.Pod) bool { return pod.Spec.NodeName != node.Name })
	}

	// Plain --wait would wait for the Site to be Ready. The upgrade leaves the Site out, and Helm keeps it.
	c.helm("install", "mooring", chart, "--wait=legacy", timeout, "--values="+c.file("sites: {factory: {nodeSelector: {matchLabels: {where: factory}}}}"))
	c.awaitFromPod(well, api.CauseReachable)
	c.awaitFromPod(bare, api.CauseNoPodNetwork)

	c.helm("upgrade", "mooring", chart, "--wait", timeout, "--set=probe.podLabels.release=next")
	expect.Eventually(t, "the probes to be replaced", func(context.Context) error {
		pods := append(probesOn(well), probesOn(bare)...)
		if len(pods) != 2 || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Labels["release"] != "next" }) {
			return fmt.Errorf("there are %d, or some are old", len(pods))
		}
		return nil
	})
	c.awaitFromPod(well, api.CauseReachable)

	c.helm("uninstall", "mooring")
	expect.Eventually(t, "the probes to go", func(context.Context) error {
		if n := len(probesOn(well)); n > 0 {
			return fmt.Errorf("%d are left", n)
		}
		return nil
	})
}

// awaitFromPod waits until the node has checks from a pod, and all have this cause.
func (c cluster) awaitFromPod(node *lab.Node, want api.Cause) {
	c.t.Helper()
	expect.Eventually(c.t, fmt.Sprint(want, " from a pod of ", node.Name), func(ctx context.Context) error {
		object, err := node.Object(ctx)
		if err != nil {
			return err
		}
		found, err := facts.Parse(object.Annotations[api.AnnotationFacts])
		if err != nil {
			return err
		}
		checks := slices.DeleteFunc(found.Checks, func(c facts.Check) bool { return c.From != facts.FromPod })
		if len(checks) == 0 || slices.ContainsFunc(checks, func(c facts.Check) bool { return c.Cause != want }) {
			return fmt.Errorf("they are %+v", checks)
		}
		return nil
	})
}
