package lab

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/strictdial"
)

const (
	// EchoPort is where a [Pod] listens.
	EchoPort = 8080

	// fetchTimeout is short because a connection to a ClusterIP with no rules may hang instead of being refused.
	fetchTimeout = time.Second
	// drainPeriod gives a working proxy time to follow a move, so that only a stale one loses connections.
	drainPeriod = 3 * time.Second
)

// Fetcher is a place in the lab that can make HTTP requests: a [Host], a [Node] or a [Pod].
type Fetcher interface {
	// Fetch gets a URL over a new connection, and returns the answer without its last newline.
	Fetch(ctx context.Context, url string) (string, error)
}

// Fetch gets a URL from the host's network, and gives up after a second. It suits a wait, which tries again.
func (h *Host) Fetch(ctx context.Context, url string) (string, error) {
	return h.fetch(ctx, url, fetchTimeout, h.Dial)
}

// Patiently returns the host as a client for a request that must succeed the first time. The request fails if its
// first SYN is dropped or refused, but it gives a busy machine 30 seconds to answer.
func (h *Host) Patiently() Fetcher { return patientClient{h} }

type patientClient struct{ host *Host }

func (p patientClient) Fetch(ctx context.Context, url string) (string, error) {
	return p.host.fetch(ctx, url, 30*fetchTimeout, p.dial)
}

func (p patientClient) dial(ctx context.Context, _, address string) (conn net.Conn, err error) {
	err = p.host.InNetwork(func() error {
		conn, err = strictdial.Dial(ctx, address)
		return err
	})
	return conn, err
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

func (m *machine) fetch(ctx context.Context, url string, timeout time.Duration, dial dialFunc) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Transport{
		DisableKeepAlives: true,
		// The context that the transport passes would let the dial outlive the request.
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			return dial(ctx, network, address)
		},
	}).RoundTrip(request)
	if err != nil {
		return "", fmt.Errorf("%s from %s: %w", url, m.Name, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	answer := strings.TrimSuffix(string(body), "\n")
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, answer)
	}
	return answer, err
}

// Pod is a running echo server, in the default namespace.
type Pod struct {
	Name    string
	IP      netip.Addr
	machine *machine
}

// RunPod starts an echo pod on the machine's Node, with the label app=name, and waits until it answers.
func (m *machine) RunPod(ctx context.Context, name string) (*Pod, error) {
	return m.runPod(ctx, name, false)
}

// RunHostNetworkPod is RunPod in the machine's own network. A host has room for one.
func (m *machine) RunHostNetworkPod(ctx context.Context, name string) (*Pod, error) {
	return m.runPod(ctx, name, true)
}

func (m *machine) runPod(ctx context.Context, name string, hostNetwork bool) (*Pod, error) {
	pods := m.lab.Client.CoreV1().Pods(metav1.NamespaceDefault)
	_, err := pods.Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			NodeName:                     m.Name,
			HostNetwork:                  hostNetwork,
			DNSPolicy:                    corev1.DNSClusterFirstWithHostNet,
			AutomountServiceAccountToken: new(false),
			Tolerations:                  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers:                   []corev1.Container{{Name: "echo", Image: EchoImage}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	pod := &Pod{Name: name, machine: m}
	return pod, expect.Wait(ctx, "pod "+name, func(ctx context.Context) error {
		if err := pod.Refresh(ctx); err != nil {
			return err
		}
		_, err := m.fetch(ctx, pod.URL(), fetchTimeout, m.dial)
		return err
	})
}

// Refresh reads the pod's address again, which may change when its machine boots.
func (p *Pod) Refresh(ctx context.Context) error {
	object, err := p.machine.lab.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, p.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if p.IP, err = netip.ParseAddr(object.Status.PodIP); err != nil {
		return fmt.Errorf("it has no address, and is %s", podState(object))
	}
	return nil
}

// URL returns the pod's own address.
func (p *Pod) URL() string { return "http://" + netip.AddrPortFrom(p.IP, EchoPort).String() }

// Fetch has the pod get a URL, and gives up after a second.
func (p *Pod) Fetch(ctx context.Context, target string) (string, error) {
	return p.machine.fetch(ctx, p.URL()+"/fetch?url="+url.QueryEscape(target), 3*fetchTimeout, p.machine.dial)
}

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
