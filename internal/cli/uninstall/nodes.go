package uninstall

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/simulate"
)

// workers is how many Nodes are written at once.
const workers = 16

func needsCleaning(n *simulate.Node) bool {
	return len(n.Marks.Labels)+len(n.Marks.Annotations) > 0 || n.Marks.Condition || n.Gated
}

// hasManagedRules reports whether the agent sees the managed proxy, or the rules that it left behind.
func hasManagedRules(n *simulate.Node) bool {
	f := n.CurrentFacts
	_, ours := f.Ours(facts.Live, facts.Starting, facts.Stale)
	return ours || f != nil && len(f.ManagedDataplanes) > 0
}

// agentCanClearRules reports whether the node has a working agent, which can remove the managed proxy's rules.
func agentCanClearRules(n *simulate.Node) bool {
	return n.AgentRuns && !n.Offline && n.CurrentFacts != nil && n.CurrentFacts.Proxies != nil
}

// forEachNode returns an action that lists the Nodes again, and calls write for each.
func (u *Uninstaller) forEachNode(write func(context.Context, *simulate.Node) error) func(context.Context) error {
	return func(ctx context.Context) error {
		nodes, err := u.nodes(ctx)
		if err != nil {
			return err
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(workers)
		for i := range nodes {
			group.Go(func() error { return ignoreNotFound(write(ctx, &nodes[i])) })
		}
		return group.Wait()
	}
}

// stopProxy removes the taint api.TaintServicesNotReady and the managed label. Without the label, the proxy stops and the agent clears its rules.
func (u *Uninstaller) stopProxy(ctx context.Context, n *simulate.Node) error {
	if err := u.removeTaint(ctx, n); err != nil || !n.Stored.Managed {
		return err
	}
	return u.removeKeys(ctx, n, plan.Marks{Labels: []string{api.LabelKubeProxy}})
}

// cleanNode removes everything that Mooring has written to the Node.
func (u *Uninstaller) cleanNode(ctx context.Context, n *simulate.Node) error {
	if err := u.removeTaint(ctx, n); err != nil {
		return err
	}
	if n.Marks.Condition {
		patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":%q,"$patch":"delete"}]}}`, api.ConditionClusterIPReachable)
		if _, err := u.client.CoreV1().Nodes().PatchStatus(ctx, n.Name, patch); err != nil {
			return err
		}
	}
	return u.removeKeys(ctx, n, n.Marks)
}

func (u *Uninstaller) removeTaint(ctx context.Context, n *simulate.Node) error {
	if !n.Gated {
		return nil
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := u.client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		// An update would drop the fields that this release does not know.
		var patch struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
			Spec     struct {
				Taints []corev1.Taint `json:"taints"`
			} `json:"spec"`
		}
		patch.Metadata.ResourceVersion = node.ResourceVersion
		patch.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == api.TaintServicesNotReady })
		return patchNode(ctx, u, n.Name, patch)
	})
}

// removeKeys removes labels and annotations in one patch. An annotation lists the labels that Mooring owns,
// so it must not be removed before they are.
func (u *Uninstaller) removeKeys(ctx context.Context, n *simulate.Node, marks plan.Marks) error {
	if len(marks.Labels)+len(marks.Annotations) == 0 {
		return nil
	}
	nulls := func(keys []string) map[string]*string {
		removals := map[string]*string{}
		for _, key := range keys {
			removals[key] = nil
		}
		return removals
	}
	var patch struct {
		Metadata struct {
			UID         types.UID          `json:"uid"`
			Labels      map[string]*string `json:"labels,omitempty"`
			Annotations map[string]*string `json:"annotations,omitempty"`
		} `json:"metadata"`
	}
	patch.Metadata.UID, patch.Metadata.Labels, patch.Metadata.Annotations = n.UID, nulls(marks.Labels), nulls(marks.Annotations)
	return patchNode(ctx, u, n.Name, patch)
}

func patchNode[T any](ctx context.Context, u *Uninstaller, name string, patch T) error {
	encoded, _ := json.Marshal(patch) // API types always encode
	_, err := u.metadata.Resource(corev1.SchemeGroupVersion.WithResource("nodes")).Patch(ctx, name, types.MergePatchType, encoded, metav1.PatchOptions{})
	return err
}
