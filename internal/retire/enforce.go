package retire

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	admissionapply "k8s.io/client-go/applyconfigurations/admissionregistration/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/plan"
)

const (
	// An API server loads a changed policy within about a second.
	loadTimeout   = 30 * time.Second
	probeInterval = 200 * time.Millisecond
)

// Enforce makes the policy from the ConfigMap, and writes only a difference. It returns NotFound, and leaves the
// policy as it is, if there is no ConfigMap.
func Enforce(ctx context.Context, client kubernetes.Interface, namespace string) error {
	_, err := enforce(ctx, client, namespace)
	return err
}

func enforce(ctx context.Context, client kubernetes.Interface, namespace string) (rules, error) {
	policies := client.AdmissionregistrationV1().ValidatingAdmissionPolicies()
	bindings := client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings()
	// The policy is read first, so that a writer with an older ConfigMap gets a conflict.
	stored, err := policies.Get(ctx, api.RetiredName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		stored = &admissionv1.ValidatingAdmissionPolicy{}
	} else if err != nil {
		return rules{}, err
	}
	cm, err := client.CoreV1().ConfigMaps(namespace).Get(ctx, api.RetiredName, metav1.GetOptions{})
	if err != nil {
		return rules{}, err
	}
	r := rulesFor(*plan.RetirementsFrom(cm))
	spec := r.spec(namespace)
	_, err = bindings.Get(ctx, api.RetiredName, metav1.GetOptions{})
	if err == nil && matches(stored, spec) || err != nil && !apierrors.IsNotFound(err) {
		return r, err
	}

	// The policy must go with Mooring, or it would refuse the next certificate of a machine that reuses a name.
	grant, err := client.RbacV1().ClusterRoleBindings().Get(ctx, api.KubeProxyName, metav1.GetOptions{})
	if err != nil {
		return r, err
	}
	owner := metaapply.OwnerReference().WithAPIVersion(rbacv1.SchemeGroupVersion.String()).WithKind("ClusterRoleBinding").WithName(grant.Name).WithUID(grant.UID)
	// RBAC can limit a create to one name only if it is a server-side apply.
	options := metav1.ApplyOptions{FieldManager: api.CoordinatorName, Force: true}
	if _, err := policies.Apply(ctx, admissionapply.ValidatingAdmissionPolicy(api.RetiredName).
		WithResourceVersion(stored.ResourceVersion).WithLabels(ownLabels()).WithOwnerReferences(owner).WithSpec(spec), options); err != nil {
		return r, err
	}
	_, err = bindings.Apply(ctx, admissionapply.ValidatingAdmissionPolicyBinding(api.RetiredName).WithLabels(ownLabels()).WithOwnerReferences(owner).
		WithSpec(admissionapply.ValidatingAdmissionPolicyBindingSpec().WithPolicyName(api.RetiredName).WithValidationActions(admissionv1.Deny)), options)
	return r, err
}

// awaitEnforced writes the policy, and waits until it refuses a dry run.
func awaitEnforced(ctx context.Context, client kubernetes.Interface, namespace string) error {
	var lostRace error
	err := wait.PollUntilContextTimeout(ctx, probeInterval, loadTimeout, true, func(ctx context.Context) (bool, error) {
		r, err := enforce(ctx, client, namespace)
		// The coordinator writes the policy too. An apply that loses the race to create it is answered with Invalid.
		if lostRace = nil; apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsInvalid(err) {
			lostRace = err
			return false, nil
		} else if err != nil {
			return false, err
		}
		probe := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: r.probeName()}}
		_, err = client.CoordinationV1().Leases(namespace).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "was retired") {
			return true, nil
		}
		return false, err
	})
	if err != nil {
		return fmt.Errorf("the admission policy %s is not in force, so the certificate may still work: %w", api.RetiredName, cmp.Or(lostRace, err))
	}
	return nil
}
