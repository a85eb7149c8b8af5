package lab

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// drainPeriod gives a working proxy time to follow a move, so that only a stale one loses connections.
const drainPeriod = 3 * time.Second

// EchoService is a dual-stack Service in the default namespace, on port 80. Its one endpoint is served by this
// process, so it needs no pod and moves at once. Each endpoint answers with a name of its own.
type EchoService struct {
	Name string
	// URL and URLv6 lead to its ClusterIPs.
	URL, URLv6 string

	lab *Lab

	mu      sync.Mutex
	moves   int
	backend *http.Server
}

// AddEchoService creates an echo Service with its endpoint on the router.
func (l *Lab) AddEchoService(ctx context.Context, name string) (*EchoService, error) {
	service, err := l.Client.CoreV1().Services(metav1.NamespaceDefault).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.ServiceSpec{
			IPFamilyPolicy: new(corev1.IPFamilyPolicyRequireDualStack),
			Ports:          []corev1.ServicePort{{Name: "http", Port: 80}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	s := &EchoService{Name: name, URL: "http://" + service.Spec.ClusterIPs[0], URLv6: "http://[" + service.Spec.ClusterIPs[1] + "]", lab: l}
	return s, s.Move(ctx)
}

// Move replaces the endpoint with a new one on the router. The old one answers for three more seconds.
func (s *EchoService) Move(ctx context.Context) error {
	listener, err := net.Listen("tcp", ":0")
	if err != nil {
		return err
	}
	return s.serve(ctx, listener, netip.MustParseAddr(RouterIP), netip.MustParseAddr(routerIPv6))
}

// MoveTo is Move with the new endpoint on a host.
func (s *EchoService) MoveTo(ctx context.Context, host *Host) error {
	listener, err := host.Listen("tcp", ":0")
	if err != nil {
		return err
	}
	return s.serve(ctx, listener, host.IP, host.IPv6)
}

// Check returns nil if the IPv4 ClusterIP, when fetched from the given place, leads to the current endpoint.
func (s *EchoService) Check(ctx context.Context, from Fetcher) error {
	return s.check(ctx, from, s.URL)
}

// CheckByName is Check with the Service's name, which the pod has to resolve through its search domains.
func (s *EchoService) CheckByName(ctx context.Context, from *Pod) error {
	return s.check(ctx, from, "http://"+s.Name)
}

func (s *EchoService) check(ctx context.Context, from Fetcher, url string) error {
	answer, err := from.Fetch(ctx, url)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if want := s.endpointName(); answer != want {
		return fmt.Errorf("%s was answered by %q, not by %q", url, answer, want)
	}
	return nil
}

// Remove deletes the Service and ends its endpoint.
func (s *EchoService) Remove(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backend.Close()
	return s.lab.Delete(context.WithoutCancel(ctx),
		fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %q}}", s.Name)+s.slice("IPv4", netip.Addr{}, "0")+s.slice("IPv6", netip.Addr{}, "0"))
}

func (s *EchoService) endpointName() string { return fmt.Sprintf("%s-%d", s.Name, s.moves) }

func (s *EchoService) serve(ctx context.Context, listener net.Listener, v4, v6 netip.Addr) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.backend; old != nil {
		time.AfterFunc(drainPeriod, func() { old.Close() })
	}
	s.moves++
	name := s.endpointName()
	s.backend = &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, name) }),
		ReadHeaderTimeout: time.Minute,
	}
	go s.backend.Serve(listener) //nolint:errcheck // it always ends with an error, on Close
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return s.lab.Apply(ctx, s.slice("IPv4", v4, port)+s.slice("IPv6", v6, port))
}

func (s *EchoService) slice(family string, address netip.Addr, port string) string {
	endpoint := ""
	if address.IsValid() {
		endpoint = fmt.Sprintf("{addresses: [%q]}", address)
	}
	return fmt.Sprintf(`
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %q, labels: {kubernetes.io/service-name: %q}}
addressType: %s
ports: [{name: http, port: %s}]
endpoints: [%s]
`, s.Name+"-"+strings.ToLower(family), s.Name, family, port, endpoint)
}
