package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/coordinator/internal/metrics"
	"github.com/mooring-dev/mooring/internal/plan"
)

// syncSite applies a Site's plan, in an order that is safe to stop at any point.
// Each write comes back through a watch, which queues the Site again.
func (l *leader) syncSite(ctx context.Context, name string) error {
	snapshot, in := l.tracker.SiteInput(name)
	site := l.resolver.Sites.Get("", name)
	if !snapshot.Holds(name, site) || l.isOutdated(name, site) {
		return nil
	}
	in.Current = site
	p := snapshot.PlanSite(in)
	if p.Paused {
		return nil
	}
	if !p.RecheckAt.IsZero() {
		l.sites.AddAfter(name, time.Until(p.RecheckAt))
	}
	// Holding a node back is safe at once, and so is taking back a grant.
	l.tracker.Permit(snapshot, in, withoutNewGrants(in, p.Permissions))

	if p.AddFinalizer {
		// Before there is a DaemonSet, so that none is ever left without a Site to brake it.
		if err := l.setFinalizers(ctx, site, append(slices.Clone(site.Finalizers), api.FinalizerBrake)); err != nil {
			return err
		}
	}
	// A DaemonSet that cannot be written must not keep the status from saying so.
	snapshotIsOld, daemonSetErr := l.syncDaemonSet(ctx, snapshot, name, &p)
	if snapshotIsOld || p.AddFinalizer {
		return daemonSetErr
	}
	pullCheckErr := l.syncPullChecks(ctx, &p)
	return errors.Join(daemonSetErr, pullCheckErr, l.conclude(ctx, snapshot, in, &p))
}

// conclude writes the status, and only then grants requests, so that a brake's id is on record first.
func (l *leader) conclude(ctx context.Context, snapshot *plan.Snapshot, in plan.SiteInput, p *plan.SitePlan) error {
	site := in.Current
	switch {
	case p.Status == nil || equality.Semantic.DeepEqual(*p.Status, site.Status):
	case l.busy() && onlyCountsDiffer(*p.Status, site.Status):
		l.sites.AddAfter(in.Name, busySiteDelay) // they are about to change again
	case l.sites.MayWrite(in.Name):
		if err := patchSite(ctx, l, site, "/status", p.Status, "status"); err != nil {
			return err
		}
		l.report(subject{apiVersion: v1alpha1.GroupVersion.String(), kind: "Site", name: site.Name, uid: site.UID}, p.Events...)
	}
	if !p.RemoveFinalizer && len(withoutNewGrants(in, p.Permissions)) == len(p.Permissions) {
		return nil
	}
	if err := l.confirm(ctx, snapshot); err != nil {
		return err
	}
	if snapshot.DaemonSet(in.Name) == nil {
		if err := l.confirmNoDaemonSet(ctx, in.Name); err != nil {
			return err
		}
	}
	l.tracker.Permit(snapshot, in, p.Permissions)
	if !p.RemoveFinalizer {
		return nil
	}
	return l.setFinalizers(ctx, site, slices.DeleteFunc(slices.Clone(site.Finalizers), func(f string) bool { return f == api.FinalizerBrake }))
}

func onlyCountsDiffer(a, b v1alpha1.SiteStatus) bool {
	a.Nodes, a.Managed, a.Synced, a.Reachable = b.Nodes, b.Managed, b.Synced, b.Reachable
	return equality.Semantic.DeepEqual(a, b)
}

// withoutNewGrants returns the permissions that need no confirmation.
func withoutNewGrants(in plan.SiteInput, permissions map[string]plan.Permission) map[string]plan.Permission {
	safe := map[string]plan.Permission{}
	for _, n := range in.Nodes {
		if permission, ruled := permissions[n.Node]; ruled && (permission != plan.PermissionGranted || n.Permission == plan.PermissionGranted) {
			safe[n.Node] = permission
		}
	}
	return safe
}

func (l *leader) setFinalizers(ctx context.Context, site *plan.Site, finalizers []string) error {
	return patchSite(ctx, l, site, "/metadata/finalizers", finalizers)
}

type operation[T any] struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value T      `json:"value"`
}

// patchSite replaces one field of the very version of the Site that was planned for.
func patchSite[T any](ctx context.Context, l *leader, site *plan.Site, path string, value T, subresource ...string) error {
	precondition, _ := json.Marshal(operation[string]{"replace", "/metadata/resourceVersion", site.ResourceVersion}) // strings always encode
	change, err := json.Marshal(operation[T]{"add", path, value})
	if err != nil {
		return err
	}
	patch := slices.Concat([]byte("["), precondition, []byte(","), change, []byte("]"))
	return ignoreNotFound(l.metrics.Write(metrics.Site, func() error {
		written, err := l.clients.Sites.Patch(ctx, site.Name, types.JSONPatchType, patch, metav1.PatchOptions{}, subresource...)
		if err == nil && written.GetResourceVersion() != site.ResourceVersion {
			l.outdatedSites.Store(site.Name, site.ResourceVersion)
		}
		return err
	}))
}

// isOutdated reports whether we have written to the Site, and have yet to see the result.
func (l *leader) isOutdated(name string, site *plan.Site) bool {
	if replaced, found := l.outdatedSites.Load(name); found && site != nil && replaced == site.ResourceVersion {
		return true
	}
	l.outdatedSites.Delete(name)
	return false
}
