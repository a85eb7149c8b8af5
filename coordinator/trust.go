package coordinator

import (
	"cmp"
	"context"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/coordinator/internal/metrics"
	"github.com/mooring-dev/mooring/internal/informer"
	"github.com/mooring-dev/mooring/internal/plan"
)

// trustSources are the informers that the coordinator has and the plugin lacks. The requests are only those that Mooring may have to act on.
type trustSources struct {
	joins                         *informer.Informer[plan.Join]
	joinRequests, servingRequests *informer.Informer[plan.Request]
	certificates                  *informer.Informer[plan.Certificate]
	retirements                   *informer.Informer[plan.Retirements]
	replicas                      *informer.Informer[plan.Replica]
}

func (r *resolver) watchTrust() {
	c := r.c
	requests := func(signer string, read func(*certificatesv1.CertificateSigningRequest) *plan.Request, queue func(*leader, *plan.Request)) *informer.Informer[plan.Request] {
		source := informer.Source{Name: "CertificateSigningRequests for " + signer, Fields: "spec.signerName=" + signer}
		m := informer.New(source, c.clients.CertificatesV1().CertificateSigningRequests(), read)
		m.OnChange = func(old, request *plan.Request) {
			if l := c.leader.Load(); l != nil && request != nil {
				queue(l, request)
			} else if l != nil {
				l.warned.Delete(old.UID)
			}
		}
		return m
	}
	r.joinRequests = requests(certificatesv1.KubeAPIServerClientKubeletSignerName, plan.JoinRequestFrom, func(l *leader, r *plan.Request) { l.joining.Add(r.Name) })
	r.servingRequests = requests(certificatesv1.KubeletServingSignerName, plan.ServingRequestFrom, func(l *leader, r *plan.Request) { l.serving.Add(r.Node) })

	r.certificates = informer.New(informer.Source{Name: "kubelets' client certificates", Fields: "spec.signerName=" + certificatesv1.KubeAPIServerClientKubeletSignerName},
		c.clients.CertificatesV1().CertificateSigningRequests(), plan.CertificateFrom)
	r.certificates.OnChange = func(_, certificate *plan.Certificate) {
		if l := c.leader.Load(); l != nil && certificate != nil {
			l.successors.Add(certificate.Request)
		}
	}
	r.retirements = informer.New(informer.Source{Name: "ConfigMap " + api.RetiredName, Fields: metav1.ObjectNameField + "=" + api.RetiredName},
		c.clients.CoreV1().ConfigMaps(c.Namespace), plan.RetirementsFrom)
	r.retirements.OnChange = func(_, _ *plan.Retirements) {
		if l := c.leader.Load(); l != nil {
			l.queueRetired()
		}
	}
	r.certificates.OnSynced, r.retirements.OnSynced = r.changed.Raise, r.changed.Raise

	r.joins = informer.New(informer.Source{Name: "RoleBindings", Labels: api.LabelManagedBy + "=" + api.ManagedByCoordinator},
		c.clients.RbacV1().RoleBindings(c.Namespace), plan.JoinFrom)
	r.joins.OnChange = func(old, join *plan.Join) {
		c.tracker.SetJoin(old, join)
		if l := c.leader.Load(); l != nil {
			changed := cmp.Or(join, old)
			l.records.Add(changed.Node)
			l.queueJoinRequests(func(r *plan.Request) bool { return r.Node == changed.Node || r.Token == changed.SpentToken })
		}
	}
	r.replicas = informer.New(informer.Source{Name: "the coordinator's Pods", Labels: api.LabelAppName + "=" + api.CoordinatorName},
		c.clients.CoreV1().Pods(c.Namespace), plan.ReplicaFrom)
	r.joins.OnSynced, r.replicas.OnSynced = r.changed.Raise, r.changed.Raise
	r.joinRequests.OnSynced, r.servingRequests.OnSynced = r.changed.Raise, r.changed.Raise
}

// queueTrust queues every request and record, for a new leader or a new Snapshot.
func (l *leader) queueTrust() {
	l.queueJoinRequests(func(*plan.Request) bool { return true })
	for _, r := range l.resolver.servingRequests.List() {
		l.serving.Add(r.Node)
	}
	for _, join := range l.resolver.joins.List() {
		l.records.Add(join.Node)
	}
	for _, node := range l.resolver.Nodes.List() {
		if node.Joined() {
			l.records.Add(node.Name)
		}
	}
}

func (l *leader) queueJoinRequests(matches func(*plan.Request) bool) {
	for _, r := range l.resolver.joinRequests.List() {
		if matches(r) {
			l.joining.Add(r.Name)
		}
	}
}

// nodeChanged queues the requests and the record that depend on a Node. Either value may be nil.
func (l *leader) nodeChanged(old, node *plan.Node) {
	if node == nil {
		l.queueJoinRequests(func(r *plan.Request) bool { return r.Node == old.Name })
		return
	}
	differs := func(key string) bool { return old.Labels.Get(key) != node.Labels.Get(key) }
	if old == nil || differs(api.LabelJoined) || differs(api.LabelOutside) || differs(api.LabelSite) ||
		!slices.Equal(old.InternalIPs, node.InternalIPs) || !slices.Equal(old.OtherAddresses, node.OtherAddresses) {
		l.records.Add(node.Name)
		l.serving.Add(node.Name)
	}
}

// answer carries out a decision on a request, unless that has been replaced or answered since it was read.
func (l *leader) answer(ctx context.Context, r *plan.Request, d plan.Decision) error {
	about := subject{apiVersion: certificatesv1.SchemeGroupVersion.String(), kind: "CertificateSigningRequest", name: r.Name, uid: r.UID}
	condition := certificatesv1.CertificateSigningRequestCondition{
		Type: certificatesv1.CertificateDenied, Status: corev1.ConditionTrue, Reason: string(d.Reason), Message: d.Message,
	}
	switch d.Verdict {
	case plan.VerdictApprove:
		condition.Type = certificatesv1.CertificateApproved
	case plan.VerdictDeny:
	case plan.VerdictWarn:
		if last, _ := l.warned.Swap(r.UID, d); last != d {
			l.report(about, d.Event())
		}
		return nil
	default:
		return nil
	}
	client := l.clients.CertificatesV1().CertificateSigningRequests()
	csr, err := client.Get(ctx, r.Name, metav1.GetOptions{})
	if err != nil || csr.UID != r.UID || len(csr.Status.Conditions) > 0 {
		return ignoreNotFound(err)
	}
	csr.Status.Conditions = append(csr.Status.Conditions, condition)
	if err := l.metrics.Write(metrics.Approval, func() error {
		_, err := client.UpdateApproval(ctx, csr.Name, csr, metav1.UpdateOptions{})
		return err
	}); err != nil {
		return ignoreNotFound(err)
	}
	l.report(about, d.Event())
	return nil
}
