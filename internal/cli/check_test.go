package cli_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/cli/check"
	"github.com/mooring-dev/mooring/test/expect"
)

const checkObjects = api.LabelAppName + "=" + check.AppName

func ended(code int32, message string) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Message: message}}
}

// testCheck plays the kubelets. The lab's tests run the real pods.
func testCheck(c cluster) {
	const report = `{"fresh":[{"address":"10.96.7.7:20000","outcome":%q}]}`
	states := map[string]corev1.ContainerState{
		"cloud-1":    {Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "no such host"}},
		"factory-1":  ended(0, fmt.Sprintf(report, "answers")),
		"factory-2":  ended(1, escape),
		"shop-1":     ended(0, fmt.Sprintf(report, "has no route")),
		"shop-crash": ended(0, fmt.Sprintf(report, "does not answer")),
		"shop-stale": ended(0, fmt.Sprintf(report, "does not answer")),
	}
	done := make(chan outcome)
	go func() { done <- c.run("check", "--parallel=4") }()
	for _, batch := range []int{4, 2} {
		for _, pod := range c.awaitProbes(batch) {
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, State: states[pod.Spec.NodeName]}}
			_, err := c.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(c.t.Context(), &pod, metav1.UpdateOptions{})
			expect.Must(c.t, err)
		}
	}
	got := <-done
	got.err = regexp.MustCompile(`(?m)^(\[\d/7\]).*$`).ReplaceAllString(got.err, "$1") // in any order
	c.golden("check", got)
	c.expectNoCheckObjects()

	ctx, interrupt := context.WithCancel(c.t.Context())
	go func() {
		done <- runPlugin(ctx, "", "kubectl-mooring", "--kubeconfig="+c.Kubeconfig, "check", "--site=factory", "--node=cloud-1")
	}()
	c.awaitProbes(3)
	interrupt()
	c.expect(<-done, 2, "Interrupted.")
	c.expectNoCheckObjects()
}

// awaitProbes waits until exactly so many pods are waiting for their kubelet.
func (c cluster) awaitProbes(count int) (waiting []corev1.Pod) {
	c.t.Helper()
	expect.Eventually(c.t, "the check's pods", func(ctx context.Context) error {
		list, err := c.Client.CoreV1().Pods(api.DefaultNamespace).List(ctx, metav1.ListOptions{LabelSelector: checkObjects})
		if err != nil {
			return err
		}
		waiting = nil
		for _, pod := range list.Items {
			if len(pod.Status.ContainerStatuses) == 0 {
				waiting = append(waiting, pod)
			}
		}
		if len(waiting) != count {
			return fmt.Errorf("%d are waiting", len(waiting))
		}
		return nil
	})
	return waiting
}

func (c cluster) expectNoCheckObjects() {
	c.t.Helper()
	if left := strings.Fields(c.kubectl("get", "pods,services,jobs", "--all-namespaces", "--selector="+checkObjects, "-o=name")); len(left) > 0 {
		c.t.Errorf("the check left %v", left)
	}
}
