package coordinator

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/coordinator/internal/metrics"
	"github.com/mooring-dev/mooring/internal/plan"
)

// failuresBeforeRefusal is when a run of passing errors counts as a refusal, about
// 13 s in. Until then the Site's nodes wait, their roles too, for one single patch.
const failuresBeforeRefusal = 8

// syncDaemonSet reports whether what it did makes a new Snapshot.
func (l *leader) syncDaemonSet(ctx context.Context, snapshot *plan.Snapshot, site string, p *plan.SitePlan) (snapshotIsOld bool, err error) {
	switch {
	case p.DeleteDaemonSet != nil:
		err = l.deleteDaemonSet(ctx, snapshot, p.DeleteDaemonSet)
		return err == nil, err
	case p.DaemonSet == nil:
		return l.resolver.refuse(site, ""), nil
	}
	wrote, err := l.applyDaemonSet(ctx, snapshot, site, p.DaemonSet)
	switch {
	case err == nil:
		return l.resolver.refuse(site, "") || wrote, nil
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		return true, err
	case apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err),
		snapshot.DaemonSet(site) == nil && l.sites.NumRequeues(site) >= failuresBeforeRefusal:
		return l.resolver.refuse(site, "the API server refuses the Site's DaemonSet: "+err.Error()), err
	}
	return false, err
}

func (l *leader) applyDaemonSet(ctx context.Context, snapshot *plan.Snapshot, site string, want *appsv1.DaemonSet) (wrote bool, err error) {
	client := l.clients.AppsV1().DaemonSets(l.Namespace)
	cached := l.resolver.DaemonSets.Get(want.Namespace, want.Name)
	if cached == nil {
		return true, l.metrics.Write(metrics.DaemonSet, func() error {
			_, err := client.Create(ctx, want, metav1.CreateOptions{})
			return err
		})
	}
	if cached.Site != site {
		return false, errBehind
	}
	if _, differs := plan.Converge(cached.Stored, want); !differs || cached.Deleting {
		return false, nil
	}

	stored, err := client.Get(ctx, want.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && stored.UID != cached.UID {
		return false, errBehind
	} else if err != nil {
		return false, err
	}
	// A webhook, or a later Kubernetes, may add to what we send. Only the server can tell whether a write would change anything.
	next, _ := plan.Converge(stored, want)
	result, err := client.Update(ctx, next, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil || !plan.Differs(stored, result) {
		return false, err
	}
	if err := l.confirm(ctx, snapshot); err != nil || !l.sites.MayWrite(site) {
		return false, err
	}
	l.Log.Info("Updating a DaemonSet", "site", site, "image", want.Spec.Template.Spec.Containers[0].Image)
	return true, l.metrics.Write(metrics.DaemonSet, func() error {
		_, err := client.Update(ctx, next, metav1.UpdateOptions{})
		return err
	})
}

func (l *leader) deleteDaemonSet(ctx context.Context, snapshot *plan.Snapshot, ds *plan.DaemonSet) error {
	if err := l.confirm(ctx, snapshot); err != nil {
		return err
	}
	served := labels.Set{api.LabelSite: ds.Site, api.LabelKubeProxy: api.KubeProxyManaged}
	nodes, err := l.clients.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: served.String(), Limit: 1})
	if err != nil {
		return err
	} else if len(nodes.Items) > 0 {
		return errBehind
	}
	l.Log.Info("Deleting a DaemonSet that no node needs", "site", ds.Site)
	return ignoreNotFound(l.metrics.Write(metrics.DaemonSet, func() error {
		return l.clients.AppsV1().DaemonSets(ds.Namespace).Delete(ctx, ds.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &ds.UID}})
	}))
}

// confirmNoDaemonSet checks that the cache is right to hold none of ours for the Site.
func (l *leader) confirmNoDaemonSet(ctx context.Context, site string) error {
	stored, err := l.clients.AppsV1().DaemonSets(l.Namespace).Get(ctx, api.DaemonSetName(site), metav1.GetOptions{})
	if err == nil && plan.DaemonSetFrom(stored, l.Namespace).Site == site {
		return errBehind
	}
	return ignoreNotFound(err)
}

func (l *leader) syncPullChecks(ctx context.Context, p *plan.SitePlan) error {
	pods := l.clients.CoreV1().Pods(l.Namespace)
	var errs []error
	for _, pod := range p.DeletePods {
		errs = append(errs, ignoreNotFound(l.metrics.Write(metrics.Pod, func() error {
			// No grace: it holds nothing, and its node may be offline.
			return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &pod.UID}})
		})))
	}
	if p.CreatePullCheck != nil {
		errs = append(errs, l.metrics.Write(metrics.Pod, func() error {
			_, err := pods.Create(ctx, p.CreatePullCheck, metav1.CreateOptions{})
			return err
		}))
	}
	return errors.Join(errs...)
}
