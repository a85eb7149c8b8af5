package fleet

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api/join"
)

// Evacuate cordons and drains a node. If that fails, the cordon is as it was.
func (f Fleet) Evacuate(ctx context.Context, node *corev1.Node) error {
	if _, err := f.evictable(ctx, node.Name); err != nil {
		return err
	}
	if err := f.patch(ctx, node.Name, nil, new(true)); err != nil {
		return err
	}
	if err := f.drain(ctx, node.Name); err != nil {
		return errors.Join(err, f.patch(ctx, node.Name, nil, &node.Spec.Unschedulable))
	}
	return nil
}

// WasReset reports whether the machine has said that it was reset, as it has if an earlier run was interrupted after that.
func WasReset(node *corev1.Node) bool {
	return failure(parseResult(node.Annotations[join.AnnotationReset])) == nil
}

// Reset has the machine of a drained node remove all that its join installed.
func (f Fleet) Reset(ctx context.Context, node *corev1.Node) error {
	pod := f.taskPod(node, join.TaskReset, nil)
	f.Progress(node.Name, "Resetting the machine, through the pod "+pod.Name)
	if err := errors.Join(f.patch(ctx, node.Name, map[string]*string{join.AnnotationReset: nil}, nil), f.start(ctx, pod)); err != nil {
		return err
	}
	var result *join.TaskResult
	err := f.await(ctx, "the machine", func(ctx context.Context) error {
		current, err := f.Client.CoreV1().Nodes().Get(ctx, node.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if result = parseResult(current.Annotations[join.AnnotationReset]); result != nil {
			return nil
		}
		// The pod has a result only if the reset ended before it stopped the kubelet.
		if result, err = f.podResult(ctx, pod.Name); result == nil && err == nil {
			return errors.New("it has not said how the reset ended")
		}
		return err
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err == nil {
		err = failure(result)
	}
	if err == nil {
		f.relay(node.Name, result, func(line string) bool {
			return strings.HasPrefix(line, "These stay") || strings.HasPrefix(line, "    ") && !strings.Contains(line, "not yet")
		})
	}
	return errors.Join(err, f.remove(ctx, pod))
}
