package uninstall

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
)

const (
	pollPeriod = 300 * time.Millisecond
	stuckAfter = 10 * time.Second
)

// await calls poll until nothing is left. On a timeout, the error is timeoutFormat with what is left in place of its %s.
func (u *Uninstaller) await(ctx context.Context, timeoutFormat string, poll func() (left []string, err error)) error {
	for deadline := time.Now().Add(u.Timeout); ; {
		start := time.Now()
		left, err := poll()
		if err != nil || len(left) == 0 {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s, "+timeoutFormat, u.Timeout, fmt.Sprintf("%.500s", strings.Join(left, ", ")))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(max(pollPeriod, 2*time.Since(start))): // a large cluster is polled less often
		}
	}
}

// awaitPods waits until the pods of app are gone, or all of Mooring's pods if app is empty.
// It force-deletes the pods on offline nodes, because no kubelet will confirm that they have stopped.
func (u *Uninstaller) awaitPods(ctx context.Context, app string) error {
	selector := api.LabelAppName
	if app != "" {
		selector += "=" + app
	}
	pods := u.client.CoreV1().Pods(u.namespace)
	return u.await(ctx, "these pods have not stopped: %s", func() (left []string, _ error) {
		list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return nil, err
		}
		ours := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !hasMooringPodLabel(&pod) })
		if len(ours) == 0 {
			return nil, nil
		}
		// List the Nodes on each poll, because one that has just died may be marked offline only during the wait.
		nodes, err := u.nodes(ctx)
		if err != nil {
			return nil, err
		}
		online := map[string]bool{}
		for _, n := range nodes {
			online[n.Name] = !n.Offline
		}
		for _, pod := range ours {
			left = append(left, pod.Name+" on "+pod.Spec.NodeName)
			switch {
			case !online[pod.Spec.NodeName], isStuckProbe(&pod):
				err = pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
			case pod.DeletionTimestamp == nil && app == "": // these pods have no owner whose deletion would remove them
				err = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})
			}
			if ignoreNotFound(err) != nil {
				return nil, err
			}
		}
		return left, nil
	})
}

// isStuckProbe reports whether a probe has outlasted its grace period, as one does for ever on a node that has lost its CNI.
func isStuckProbe(pod *corev1.Pod) bool {
	return strings.HasPrefix(pod.Labels[api.LabelAppName], api.ProbeName) && pod.DeletionTimestamp != nil && time.Since(pod.DeletionTimestamp.Time) > stuckAfter
}

// awaitNoLeader waits until nobody renews the Lease, in case a coordinator runs outside the Deployment.
func (u *Uninstaller) awaitNoLeader(ctx context.Context) error {
	var version string
	var changed time.Time
	return u.await(ctx, "the coordinator %s still leads: stop it", func() ([]string, error) {
		lease, err := u.client.CoordinationV1().Leases(u.namespace).Get(ctx, api.LeaseName, metav1.GetOptions{})
		if err != nil {
			return nil, ignoreNotFound(err)
		}
		if lease.ResourceVersion != version {
			version, changed = lease.ResourceVersion, time.Now()
		}
		holder, seconds := lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds
		if holder == nil || *holder == "" || seconds == nil || time.Since(changed) > time.Duration(*seconds)*time.Second {
			return nil, nil
		}
		return []string{*holder}, nil
	})
}

// awaitRules waits for the agents to clear the managed proxy's rules, and returns the nodes that keep them.
// A node in expected is returned too, unless it now has a working agent that reports no such rules.
func (u *Uninstaller) awaitRules(ctx context.Context, expected []string) (uncleared []string, err error) {
	const timeoutFormat = "our proxy's rules are still on %s: kubectl mooring explain says why, and --leave-rules goes on without clearing them"
	err = u.await(ctx, timeoutFormat, func() (left []string, _ error) {
		nodes, err := u.nodes(ctx)
		uncleared = []string{}
		for _, n := range nodes {
			switch {
			case hasManagedRules(&n) && agentCanClearRules(&n) && !u.LeaveRules:
				left = append(left, n.Name)
			case hasManagedRules(&n), !agentCanClearRules(&n) && slices.Contains(expected, n.Name):
				uncleared = append(uncleared, n.Name)
			}
		}
		return left, err
	})
	return uncleared, err
}

// awaitGone waits for the Namespace and the CRD, which the cluster deletes asynchronously.
func (u *Uninstaller) awaitGone(ctx context.Context, objects []Object) error {
	return u.await(ctx, "the cluster is still deleting %s: kubectl describe says what holds it", func() (left []string, _ error) {
		for _, o := range objects {
			if o.Kind != namespaces.name && o.Kind != crds.name {
				continue
			}
			switch _, err := u.metadata.Resource(o.resource).Get(ctx, o.Name, metav1.GetOptions{}); {
			case err == nil:
				left = append(left, o.String())
			case !apierrors.IsNotFound(err):
				return nil, err
			}
		}
		return left, nil
	})
}
