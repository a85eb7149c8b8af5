package coordinator

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/coordinator/internal/metrics"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/retire"
)

// retirement returns the record of a name, if a machine was retired under it.
func (r *resolver) retirement(node string) (record plan.Retirement, found bool) {
	if all := r.retirements.Get(r.c.Namespace, api.RetiredName); all != nil {
		record, found = (*all)[node]
	}
	return record, found
}

// syncRetiredPolicy keeps the admission policy in step with the records.
func (l *leader) syncRetiredPolicy(ctx context.Context, name string) error {
	if l.resolver.retirements.Get(l.Namespace, name) == nil {
		return nil
	}
	l.retired.AddAfter(name, guardPeriod)
	return ignoreNotFound(retire.Enforce(ctx, l.clients, l.Namespace))
}

// syncSuccessor admits or renews a certificate of a machine that has a retired name. A pause does not stop it,
// because a certificate that is not admitted before its request is cleaned up locks the machine out.
func (l *leader) syncSuccessor(ctx context.Context, request string) error {
	cached := l.resolver.certificates.Get("", request)
	if cached == nil {
		return nil
	}
	if _, found := l.resolver.retirement(cached.Node); !found {
		return nil
	}
	// Retiring deletes the requests and then writes the record. Reading them in the other order, from the
	// API server, means that a retired machine's request is never judged by its new record.
	configMaps := l.clients.CoreV1().ConfigMaps(l.Namespace)
	cm, err := configMaps.Get(ctx, api.RetiredName, metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	csr, err := l.clients.CertificatesV1().CertificateSigningRequests().Get(ctx, request, metav1.GetOptions{})
	if err != nil || csr.UID != cached.UID {
		return ignoreNotFound(err)
	}
	record, found := (*plan.RetirementsFrom(cm))[cached.Node]
	if !found {
		return nil
	}
	certificate := plan.CertificateFrom(csr)
	if next, changed := record.Admit(certificate); changed {
		cm.Data[certificate.Node] = next.Encode()
		return l.metrics.Write(metrics.Join, func() error {
			_, err := configMaps.Update(ctx, cm, metav1.UpdateOptions{})
			return err
		})
	}
	return l.answer(ctx, &plan.Request{Name: csr.Name, UID: csr.UID}, record.PlanRenewal(certificate))
}

// queueRetired queues the policy, and the requests for retired names.
func (l *leader) queueRetired() {
	l.retired.Add(api.RetiredName)
	for _, c := range l.resolver.certificates.List() {
		if _, found := l.resolver.retirement(c.Node); found {
			l.successors.Add(c.Request)
		}
	}
}
