package coordinator

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/mooring-dev/mooring/coordinator/internal/metrics"
	"github.com/mooring-dev/mooring/internal/plan"
)

// syncJoinRequest decides a request for a kubelet's client certificate.
func (l *leader) syncJoinRequest(ctx context.Context, name string) error {
	request := l.resolver.joinRequests.Get("", name)
	if request == nil {
		return nil
	}
	snapshot := l.tracker.Snapshot()
	in := plan.JoinInput{Request: request, OfName: l.tracker.Join(request.Node), Now: time.Now()}
	_, in.Retired = l.resolver.retirement(request.Node)
	if request.Approved.IsZero() && request.Invalid == "" {
		if err := l.readJoinInput(ctx, snapshot, &in); err != nil {
			return err
		}
	}
	p := snapshot.PlanJoin(in)
	if err := l.storeJoin(ctx, p.EndToken, p.Record); isRefusal(err) {
		return errors.Join(err, l.answer(ctx, request, plan.RecordRefused(request, err.Error())))
	} else if err != nil {
		return err
	}
	return l.answer(ctx, request, p.Decision)
}

// readJoinInput asks the API server, because neither an approval nor a denial can be undone. It fails while the
// tracker lacks the name's latest record, so a Node is never planned without the record that let it in.
func (l *leader) readJoinInput(ctx context.Context, snapshot *plan.Snapshot, in *plan.JoinInput) error {
	if err := l.confirm(ctx, snapshot); err != nil {
		return err
	}
	bindings := l.clients.RbacV1().RoleBindings(l.Namespace)
	stored, err := bindings.Get(ctx, plan.JoinName(in.Request.Node), metav1.GetOptions{})
	if ignoreNotFound(err) != nil {
		return err
	}
	if (err == nil) != (in.OfName != nil) || err == nil && stored.ResourceVersion != in.OfName.ResourceVersion {
		return errBehind
	}
	if in.Request.Terms.OneMachine {
		spent, err := bindings.List(ctx, metav1.ListOptions{LabelSelector: plan.LabelJoinToken + "=" + in.Request.Token})
		if err != nil {
			return err
		}
		if len(spent.Items) > 0 {
			in.OfToken = plan.JoinFrom(&spent.Items[0])
		}
	}
	_, err = l.clients.CoreV1().Nodes().Get(ctx, in.Request.Node, metav1.GetOptions{})
	in.NodeExists = err == nil
	return ignoreNotFound(err)
}

// syncRecord keeps the record of a node's join current.
func (l *leader) syncRecord(ctx context.Context, name string) error {
	p := l.tracker.Snapshot().PlanRecord(l.resolver.Nodes.Get("", name), l.tracker.Join(name), time.Now())
	if !p.RecheckAt.IsZero() {
		l.records.AddAfter(name, time.Until(p.RecheckAt))
	}
	if p.Record == nil || !l.records.MayWrite(name) {
		return nil
	}
	return l.storeJoin(ctx, p.EndToken, p.Record)
}

// storeJoin deletes a token unless it is empty, and then writes a record unless it is nil.
func (l *leader) storeJoin(ctx context.Context, endToken string, record *plan.Join) error {
	if endToken != "" {
		if err := l.metrics.Write(metrics.Token, func() error {
			err := l.clients.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, bootstraputil.BootstrapTokenSecretName(endToken), metav1.DeleteOptions{})
			if apierrors.IsForbidden(err) {
				return nil // the machine has deleted the Secret, and the right to do so went with it
			}
			return ignoreNotFound(err)
		}); err != nil {
			return err
		}
	}
	if record == nil {
		return nil
	}
	return l.metrics.Write(metrics.Join, func() (err error) {
		if bindings := l.clients.RbacV1().RoleBindings(l.Namespace); record.ResourceVersion == "" {
			_, err = bindings.Create(ctx, record.RoleBinding(), metav1.CreateOptions{})
		} else {
			_, err = bindings.Update(ctx, record.RoleBinding(), metav1.UpdateOptions{})
		}
		return err
	})
}
