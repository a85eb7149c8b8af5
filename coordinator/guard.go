package coordinator

import (
	"context"
	"encoding/json"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/coordinator/internal/work"
)

// guardPeriod is how often the copy of the guard is compared with the original.
const guardPeriod = time.Minute

// keepGuard keeps a copy of the admission policy that refuses to delete what running proxies need. The original
// is in the manifests, so it stops one kubectl delete -f but is deleted by it. The copy stops the next one.
func (c *coordinator) keepGuard(ctx context.Context) {
	queue := work.NewQueue("validatingAdmissionPolicy", c.Log)
	queue.Add(api.GuardCopyName)
	queue.Run(ctx, 1, func(ctx context.Context, name string) error {
		queue.AddAfter(name, guardPeriod)
		return ignoreNotFound(c.copyGuard(ctx)) // the chart can leave the policies out
	})
}

func (c *coordinator) copyGuard(ctx context.Context) error {
	policies := c.clients.AdmissionregistrationV1().ValidatingAdmissionPolicies()
	bindings := c.clients.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings()
	policy, err := policies.Get(ctx, api.GuardName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	binding, err := bindings.Get(ctx, api.GuardName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	binding.Spec.PolicyName = api.GuardCopyName

	// The copy is owned by an object that it protects, so it is garbage-collected once that may go.
	owner, err := c.clients.RbacV1().ClusterRoleBindings().Get(ctx, api.KubeProxyName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	meta := metav1.ObjectMeta{
		Name: api.GuardCopyName, Labels: map[string]string{api.LabelManagedBy: api.ManagedByCoordinator},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRoleBinding", Name: owner.Name, UID: owner.UID}},
	}
	version := admissionv1.SchemeGroupVersion.String()
	if err := applyGuardCopy(ctx, policies, &admissionv1.ValidatingAdmissionPolicy{
		TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "ValidatingAdmissionPolicy"}, ObjectMeta: meta, Spec: policy.Spec,
	}, func(stored *admissionv1.ValidatingAdmissionPolicy) bool {
		return equality.Semantic.DeepEqual(stored.Spec, policy.Spec)
	}); err != nil {
		return err
	}
	return applyGuardCopy(ctx, bindings, &admissionv1.ValidatingAdmissionPolicyBinding{
		TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "ValidatingAdmissionPolicyBinding"}, ObjectMeta: meta, Spec: binding.Spec,
	}, func(stored *admissionv1.ValidatingAdmissionPolicyBinding) bool {
		return equality.Semantic.DeepEqual(stored.Spec, binding.Spec)
	})
}

// guardClient is the part of a typed client that applyGuardCopy needs.
type guardClient[T metav1.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
}

// applyGuardCopy writes want, unless the stored object has the same spec.
// It uses server-side apply, because RBAC can limit that kind of create to one name.
func applyGuardCopy[T metav1.Object](ctx context.Context, client guardClient[T], want T, sameSpec func(stored T) bool) error {
	stored, err := client.Get(ctx, want.GetName(), metav1.GetOptions{})
	if ignoreNotFound(err) != nil || err == nil && sameSpec(stored) {
		return err
	}
	body, _ := json.Marshal(want) // API types always encode
	_, err = client.Patch(ctx, want.GetName(), types.ApplyPatchType, body, metav1.PatchOptions{FieldManager: api.CoordinatorName, Force: new(true)})
	return err
}
