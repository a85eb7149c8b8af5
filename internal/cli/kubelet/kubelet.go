// Package kubelet tests whether the API server can reach a node's kubelet, as kubectl logs and exec need it to.
package kubelet

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// timeout leaves time to retransmit a lost SYN. Behind NAT the API server itself would wait for 30 s.
const timeout = 3 * time.Second

// ErrNotTried wraps the error of a request that never got as far as a kubelet.
var ErrNotTried = errors.New("the kubelet was not tried")

// Reach asks for one byte of the log of a pod on the node. The node's proxy subresource would need a far
// greater permission, and would take another machine at the same address for this one.
func Reach(ctx context.Context, pods corev1client.PodInterface, pod, container string) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	options := &corev1.PodLogOptions{Container: container, TailLines: new(int64(1)), LimitBytes: new(int64(1))}
	err := pods.GetLogs(pod, options).MaxRetries(0).Do(ctx).Error()
	switch {
	case err == nil, apierrors.IsBadRequest(err): // the kubelet answers so for a container that has not started
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no answer within %s", timeout)
	case apierrors.IsNotFound(err):
		if _, err := pods.Get(ctx, pod, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return fmt.Errorf("%w: %w", ErrNotTried, err)
		}
		return errors.New("the kubelet at its address does not know its pods, and may be another machine's")
	case apierrors.IsForbidden(err), apierrors.IsTooManyRequests(err):
		return fmt.Errorf("%w: %w", ErrNotTried, err)
	}
	return err
}
