package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/join"
)

// TaskAppName is the value of api.LabelAppName on a task's pod.
const TaskAppName = "mooring-task"

// errPodLost means that the pod ended with no result, as it does when the machine loses power.
var errPodLost = errors.New("its pod ended without a result")

// taskPod is root on its machine. Its name depends only on the node and the task, so that a second run finds it.
func (f Fleet) taskPod(node *corev1.Node, task join.Task, settings []byte) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:   fmt.Sprintf("mooring-%s-%.5x", task, sha256.Sum256([]byte(node.Name))),
			Labels: map[string]string{api.LabelAppName: TaskAppName},
		},
		Spec: corev1.PodSpec{
			NodeName: node.Name, HostPID: true, HostNetwork: true, DNSPolicy: corev1.DNSDefault,
			RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(1)),
			Tolerations:       []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			PriorityClassName: f.Agent.PriorityClassName, // so that a kubelet that is short of disk admits it
			ImagePullSecrets:  f.Agent.ImagePullSecrets, ServiceAccountName: f.Agent.ServiceAccountName,
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			Containers: []corev1.Container{{
				Name: "mooring-node", Image: f.image(), ImagePullPolicy: corev1.PullIfNotPresent,
				Command: []string{"/usr/local/bin/mooring-node", "delegate-" + string(task)},
				// The kubelet would expand $(NAME) in a value.
				Env:             []corev1.EnvVar{{Name: join.TaskSettingsVariable, Value: strings.ReplaceAll(string(settings), "$", "$$")}},
				SecurityContext: &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))},
			}},
		},
	}
}

func (f Fleet) image() string { return f.Agent.Containers[0].Image }

// start creates the pod. If an interrupted run left one that is still at work, that one stays.
func (f Fleet) start(ctx context.Context, pod *corev1.Pod) error {
	pods := f.Client.CoreV1().Pods(f.Namespace)
	old, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
	if err == nil && old.Status.Phase == corev1.PodRunning && old.DeletionTimestamp == nil {
		return nil
	}
	if err := f.remove(ctx, pod); err != nil {
		return err
	}
	if _, err := pods.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("creating a privileged pod on it: %w", err)
	}
	return nil
}

// remove deletes with no grace period, because the task does not depend on its pod, and the kubelet may be gone.
func (f Fleet) remove(ctx context.Context, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if err := f.Client.CoreV1().Pods(f.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// podResult returns the result of a pod that has ended, which is nil if it left none. Until then it returns why not.
func (f Fleet) podResult(ctx context.Context, name string) (*join.TaskResult, error) {
	pod, err := f.Client.CoreV1().Pods(f.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, container := range pod.Status.ContainerStatuses {
		switch state := container.State; {
		case state.Terminated != nil && state.Terminated.Reason == "StartError":
			return &join.TaskResult{Failed: true, Output: "The pod could not start; upgrade Mooring first if its image has no mooring-node: " + state.Terminated.Message}, nil
		case state.Terminated != nil:
			return parseResult(state.Terminated.Message), nil
		case state.Waiting != nil && pod.Status.Phase != corev1.PodFailed:
			return nil, fmt.Errorf("its pod is in %s: %s", state.Waiting.Reason, state.Waiting.Message)
		}
	}
	if pod.Status.Phase == corev1.PodFailed {
		return nil, nil
	}
	return nil, fmt.Errorf("its pod is %s", pod.Status.Phase)
}

func parseResult(text string) *join.TaskResult {
	var result *join.TaskResult
	if json.Unmarshal([]byte(text), &result) != nil {
		return nil
	}
	return result
}

// failure returns the error of a task that failed: what it printed from its last step on.
func failure(result *join.TaskResult) error {
	switch {
	case result == nil:
		return errPodLost
	case result.Failed:
		return errors.New(result.Output[max(0, strings.LastIndex(result.Output, "==> ")):])
	}
	return nil
}

// relay passes on some of the lines of a task that succeeded.
func (f Fleet) relay(node string, result *join.TaskResult, wanted func(line string) bool) {
	for line := range strings.Lines(result.Output) {
		if wanted(line) {
			f.Progress(node, strings.TrimSpace(line))
		}
	}
}
