package coordinator

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/internal/informer"
	"github.com/mooring-dev/mooring/internal/plan"
)

// servingRecheck is how often a request that was not approved is decided again, since an address may have become free.
const servingRecheck = time.Minute

// maxServingRequests is how many of one node's requests are decided, newest first. A kubelet waits for its last one only.
const maxServingRequests = 3

// syncServingRequests decides a node's requests for a serving certificate.
func (l *leader) syncServingRequests(ctx context.Context, name string) (err error) {
	requests := slices.DeleteFunc(l.resolver.servingRequests.List(), func(r *plan.Request) bool { return r.Node != name })
	if len(requests) == 0 || !l.serving.MayWrite(name) {
		return nil
	}
	slices.SortFunc(requests, func(a, b *plan.Request) int { return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(b.Name, a.Name)) })
	snapshot := l.tracker.Snapshot()
	for _, request := range requests[:min(len(requests), maxServingRequests)] {
		in := plan.ServingInput{Request: request, Node: l.resolver.Nodes.Get("", name), Nodes: l.resolver.Nodes.List()}
		d := snapshot.PlanServing(in)
		if d.Verdict == plan.VerdictApprove {
			if in.Others, err = l.readOtherOwners(ctx, request); err != nil {
				return err
			}
			d = snapshot.PlanServing(in)
		}
		if d.Verdict == plan.VerdictWarn {
			l.serving.AddAfter(name, servingRecheck)
		}
		if err := l.answer(ctx, request, d); err != nil {
			return err
		}
	}
	return nil
}

// readOtherOwners reads the Services page by page, and keeps only those that concern the request.
func (l *leader) readOtherOwners(ctx context.Context, request *plan.Request) (*plan.OtherOwners, error) {
	services := informer.New(informer.Source{Name: "Services"}, l.clients.CoreV1().Services(metav1.NamespaceAll), func(s *corev1.Service) *corev1.Service {
		if request.Concerns(s) {
			return s
		}
		return nil
	})
	if err := services.Load(ctx); err != nil {
		return nil, err
	}
	others := &plan.OtherOwners{Services: services.List()}
	var rangesErr, certificateErr error
	others.ServiceRanges, rangesErr = l.readServiceRanges(ctx)
	others.APICertificate, certificateErr = l.apiCertificate(ctx)
	return others, errors.Join(rangesErr, certificateErr)
}

func (l *leader) readServiceRanges(ctx context.Context) (ranges []netip.Prefix, _ error) {
	list, err := l.clients.NetworkingV1().ServiceCIDRs().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, ignoreNotFound(err) // Kubernetes has them from 1.33
	}
	for _, item := range list.Items {
		for _, text := range item.Spec.CIDRs {
			if prefix, err := netip.ParsePrefix(text); err == nil {
				ranges = append(ranges, prefix)
			}
		}
	}
	return ranges, nil
}

// apiCertificate returns the API server's own certificate, which may have names that nothing else in the cluster tells.
func (l *leader) apiCertificate(ctx context.Context) (*x509.Certificate, error) {
	client := l.clients.CoreV1().RESTClient().(*rest.RESTClient)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, client.Get().AbsPath("/version").URL().String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.TLS == nil {
		return nil, errors.New("the API server's certificate is unknown, because the coordinator reaches it without TLS")
	}
	return response.TLS.PeerCertificates[0], nil
}
