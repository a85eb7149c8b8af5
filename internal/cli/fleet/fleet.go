// Package fleet upgrades and resets joined machines through pods on their nodes, so it needs no way in to them.
// All that it does, it does with the operator's own rights.
package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubectl/pkg/drain"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/wake"
)

const (
	pollPeriod = time.Second
	// cleanupTimeout bounds a write that an interrupt must not cut short.
	cleanupTimeout = 15 * time.Second
)

// Fleet acts on the machines of one install.
type Fleet struct {
	Client    kubernetes.Interface
	Namespace string
	// Agent gives the pods their image, pull secrets and ServiceAccount.
	Agent *corev1.PodSpec

	// Timeout bounds each step on a node: the drain, the task, and the wait for Services.
	Timeout time.Duration
	// Force and DeleteEmptyDirData mean what they do for kubectl drain.
	Force, DeleteEmptyDirData bool

	// Progress is told of each step. It may be called from many goroutines.
	Progress func(node, line string)
}

// HasJoined reports whether mooring-node, or the script before it, set the machine up.
func HasJoined(node *corev1.Node) bool { return node.Labels[api.LabelJoined] == "true" }

// IsOnline reports whether the node's kubelet is reporting.
func IsOnline(node *corev1.Node) bool {
	status := conditionOf(node, corev1.NodeReady).Status
	return status == corev1.ConditionTrue || status == corev1.ConditionFalse
}

func conditionOf(node *corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return corev1.NodeCondition{}
}

// nodePatch is a JSON merge patch. An annotation that is nil is removed.
type nodePatch struct {
	Metadata struct {
		Annotations map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool `json:"unschedulable,omitempty"`
	} `json:"spec"`
}

// patch changes the annotations and the cordon in one write, so that neither is ever stored without the other.
// An interrupt does not stop it.
func (f Fleet) patch(ctx context.Context, node string, annotations map[string]*string, unschedulable *bool) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	var patch nodePatch
	patch.Metadata.Annotations, patch.Spec.Unschedulable = annotations, unschedulable
	data, _ := json.Marshal(patch) // nothing in it can fail to encode
	_, err := f.Client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, data, metav1.PatchOptions{})
	return err
}

func (f Fleet) drainer(ctx context.Context, node string) *drain.Helper {
	return &drain.Helper{
		Ctx: ctx, Client: f.Client, Timeout: f.Timeout, GracePeriodSeconds: -1, EvictErrorRetryDelay: 5 * time.Second,
		IgnoreAllDaemonSets: true, Force: f.Force, DeleteEmptyDirData: f.DeleteEmptyDirData,
		PodSelector: api.LabelAppName + "!=" + TaskAppName,
		Out:         io.Discard, ErrOut: progressWriter{f, node},
	}
}

// evictable returns the pods that a drain would evict, or an error if kubectl drain would refuse.
func (f Fleet) evictable(ctx context.Context, node string) ([]corev1.Pod, error) {
	list, problems := f.drainer(ctx, node).GetPodsForDeletion(node)
	if len(problems) > 0 {
		return nil, fmt.Errorf("it cannot be drained: %w", errors.Join(problems...))
	}
	return list.Pods(), nil
}

// drain evicts the pods of a cordoned node, and waits for disruption budgets to allow that.
func (f Fleet) drain(ctx context.Context, node string) error {
	pods, err := f.evictable(ctx, node)
	if err != nil {
		return err
	}
	f.Progress(node, fmt.Sprintf("Draining %d pod(s)", len(pods)))
	if err := f.drainer(ctx, node).DeleteOrEvictPods(pods); err != nil {
		return fmt.Errorf("draining: %w", cmp.Or(ctx.Err(), err))
	}
	return nil
}

type progressWriter struct {
	Fleet
	node string
}

func (w progressWriter) Write(line []byte) (int, error) {
	w.Progress(w.node, strings.TrimSpace(string(line)))
	return len(line), nil
}

// await polls until done returns nil. Any error may pass, since the API server too may restart during a long run.
func (f Fleet) await(ctx context.Context, what string, done func(context.Context) error) error {
	for deadline := time.Now().Add(f.Timeout); ; {
		err := done(ctx)
		switch {
		case err == nil:
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("gave up on %s after %s: %w", what, f.Timeout, err)
		case !wake.Sleep(ctx, pollPeriod):
			return ctx.Err()
		}
	}
}
