package coordinator

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/coordinator/internal/metrics"
	"github.com/mooring-dev/mooring/internal/plan"
)

func (l *leader) syncPullChecks(ctx context.Context, site string, p *plan.SitePlan) error {
	content := uids(p.DeletePullChecks)
	if p.CreatePullCheck != nil {
		content += p.CreatePullCheck.Name
	}
	return l.retries.attempt(plan.SiteWrite{Site: site, Object: plan.ObjectPullCheck}, content, func() (bool, error) {
		// A pull check gets no grace period, because it holds nothing and its node may be offline.
		err := l.deletePods(ctx, p.DeletePullChecks, new(int64(0)))
		if p.CreatePullCheck != nil {
			err = errors.Join(l.metrics.Write(metrics.Pod, func() error {
				_, err := l.clients.CoreV1().Pods(l.Namespace).Create(ctx, p.CreatePullCheck, metav1.CreateOptions{})
				return err
			}), err)
		}
		return content != "", err
	})
}

// restartProxies deletes proxy pods, which the DaemonSet controller then creates from the current template.
func (l *leader) restartProxies(ctx context.Context, snapshot *plan.Snapshot, site string, current *plan.Site, p *plan.SitePlan) error {
	pods := p.RestartProxies
	return l.retries.attempt(plan.SiteWrite{Site: site, Object: plan.ObjectProxyPod}, uids(pods), func() (bool, error) {
		if len(pods) == 0 {
			return false, nil
		}
		if err := l.confirm(ctx, snapshot); err != nil {
			return false, err
		}
		for _, pod := range pods {
			l.Log.Info("Restarting a proxy", "site", site, "node", pod.Node, "pod", pod.Name)
		}
		err := l.deletePods(ctx, pods, nil)
		if err == nil {
			l.report(aboutSite(current), p.RestartEvents...)
		}
		return true, err
	})
}

func (l *leader) deletePods(ctx context.Context, pods []*plan.Pod, graceSeconds *int64) error {
	var errs []error
	for _, pod := range pods {
		options := metav1.DeleteOptions{GracePeriodSeconds: graceSeconds, Preconditions: &metav1.Preconditions{UID: &pod.UID}}
		errs = append(errs, ignoreNotFound(l.metrics.Write(metrics.Pod, func() error {
			return l.clients.CoreV1().Pods(l.Namespace).Delete(ctx, pod.Name, options)
		})))
	}
	return errors.Join(errs...)
}

func uids(pods []*plan.Pod) (all string) {
	for _, pod := range pods {
		all += string(pod.UID)
	}
	return all
}
