package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/wake"
)

// Nodes and Sites belong to no namespace, so two installs would fight over them. The first to come writes its
// namespace into a Lease in kube-system, where no tenant can, and keeps it for as long as it is installed.

// otherInstallError names the namespace of the install that has the cluster.
type otherInstallError struct{ namespace string }

func (e otherInstallError) Error() string {
	return fmt.Sprintf("Mooring is already installed in the namespace %s, so this install changes nothing: remove one of the two", e.namespace)
}

// asOnlyInstall waits until this install has the cluster. It then calls run, and stops that if another install gets it.
func (c *coordinator) asOnlyInstall(ctx context.Context, run func(context.Context) error) error {
	claim := &installClaim{coordinator: c}
	if !claim.await(ctx) {
		return nil
	}
	ctx, stop := context.WithCancel(ctx)
	lost := make(chan error, 1)
	go func() {
		defer close(lost)
		for wake.Sleep(ctx, pollPeriod) {
			if err := claim.take(ctx); errors.As(err, &otherInstallError{}) {
				lost <- err
				stop()
			}
		}
	}()
	err := run(ctx)
	stop()
	return cmp.Or(<-lost, err)
}

// installClaim takes and keeps the Lease in kube-system.
type installClaim struct {
	*coordinator
	// holder is the namespace that the Lease last named. It keeps its claim if the Lease is deleted.
	holder string
}

// await reports false if ctx ends first.
func (c *installClaim) await(ctx context.Context) bool {
	defer c.health.install.set(nil)
	var reported bool
	for pause := resolvePause; ; pause = min(2*pause, 2*retryPeriod) {
		err := c.take(ctx)
		if err == nil {
			return true
		}
		if c.health.install.set(err) && ctx.Err() == nil {
			c.Log.Warn("Waiting to start", "error", err)
		}
		if !reported && errors.As(err, &otherInstallError{}) {
			reported = c.report(ctx, err) == nil
		}
		if !wake.Sleep(ctx, pause) {
			return false
		}
	}
}

// take returns nil if the Lease names this install. It writes only if the Lease is missing, or its holder is gone.
func (c *installClaim) take(ctx context.Context) error {
	leases := c.unfenced.CoordinationV1().Leases(metav1.NamespaceSystem)
	lease, err := leases.Get(ctx, api.InstallLeaseName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
			Name: api.InstallLeaseName, Labels: map[string]string{api.LabelManagedBy: api.ManagedByCoordinator},
		}}
	case err != nil:
		return fmt.Errorf("cannot tell whether Mooring is installed twice (are this release's RBAC rules applied?): %w", err)
	default:
		if c.holder = ptr.Deref(lease.Spec.HolderIdentity, ""); c.holder == c.Namespace {
			return nil
		}
	}
	if c.holder != c.Namespace && len(validation.IsDNS1123Label(c.holder)) == 0 {
		if installed, err := c.isInstalled(ctx, c.holder); err != nil {
			return fmt.Errorf("cannot tell whether Mooring is still installed in the namespace %s: %w", c.holder, err)
		} else if installed {
			return otherInstallError{c.holder}
		}
	}
	lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &c.Namespace, AcquireTime: new(metav1.NowMicro())}
	// An update also creates a Lease, and unlike a create it can be limited to one name in RBAC.
	if _, err := leases.Update(ctx, lease, metav1.UpdateOptions{}); err != nil {
		return fmt.Errorf("cannot write the Lease %s/%s: %w", metav1.NamespaceSystem, api.InstallLeaseName, err)
	}
	c.holder = c.Namespace
	return nil
}

// isInstalled reports whether the namespace has a coordinator's Deployment, or a leader that may still be writing.
func (c *installClaim) isInstalled(ctx context.Context, namespace string) (bool, error) {
	if _, err := c.unfenced.AppsV1().Deployments(namespace).Get(ctx, api.CoordinatorName, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return true, err
	}
	lease, err := c.unfenced.CoordinationV1().Leases(namespace).Get(ctx, api.LeaseName, metav1.GetOptions{})
	if err != nil {
		return false, ignoreNotFound(err)
	}
	return lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) < leaseDuration, nil
}

// report sends an Event about this install's Deployment.
func (c *installClaim) report(ctx context.Context, cause error) error {
	about := subject{apiVersion: "apps/v1", kind: "Deployment", namespace: c.Namespace, name: api.CoordinatorName}
	if deployment, err := c.unfenced.AppsV1().Deployments(c.Namespace).Get(ctx, api.CoordinatorName, metav1.GetOptions{}); err == nil {
		about.uid = deployment.UID // kubectl describe finds Events by this
	}
	event := &pendingEvent{about, plan.Event{Warning: true, Reason: string(api.AnotherInstall), Message: cause.Error()}, time.Now()}
	_, err := c.unfenced.CoreV1().Events(c.Namespace).Create(ctx, event.object(), metav1.CreateOptions{})
	return err
}
