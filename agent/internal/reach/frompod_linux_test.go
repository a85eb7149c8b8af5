package reach

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/util/cert"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/probe"
	"github.com/mooring-dev/mooring/internal/probe/lend"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

var liveProxy = Proxies{All: []facts.Proxy{{Name: facts.KubeProxy, State: facts.Live}}}

// podSite is a node with a probe pod, and a second namespace that holds the endpoint of every Service.
type podSite struct {
	Selection
	t        *testing.T
	pod, far *hosttest.Attached
}

func newPodSite(t *testing.T, resolver string) *podSite {
	s := &podSite{t: t, pod: hosttest.Attach(t, 1), far: hosttest.Attach(t, 2)}
	hosttest.Shell(t, `ip route add default via 10.244.2.2; ip route add default via fd00:244:2::2
		nft 'add table inet test; add chain inet test forward { type filter hook forward priority 0; }
		add chain inet test services; add rule inet test services ip daddr 10.96.0.0/24 dnat ip to 10.244.2.2
		add rule inet test services ip6 daddr fd00:96::/64 dnat ip6 to fd00:244:2::2
		add chain inet test prerouting { type nat hook prerouting priority -100; }; add rule inet test prerouting jump services
		add chain inet test output { type nat hook output priority -100; }; add rule inet test output jump services'`)
	s.Namespace = api.DefaultNamespace
	s.Node = decode[*corev1.Node](t, `{metadata: {name: here, labels: {mooring.dev/site: factory}}}`)
	services := map[string]*corev1.Service{}
	for name, spec := range map[string]string{
		"default/kubernetes":             `clusterIPs: [10.96.0.1], ports: [{port: 443, protocol: TCP}]`,
		"kube-system/kube-dns":           `clusterIPs: [10.96.0.10], ports: [{port: 53, protocol: UDP}]`,
		s.Namespace + "/" + api.EchoName: `clusterIPs: [10.96.0.20, "fd00:96::20"], ports: [{port: 8080, protocol: TCP}]`,
	} {
		services[name] = decode[*corev1.Service](t, "spec: {"+spec+"}")
		services[name].Namespace, services[name].Name, _ = strings.Cut(name, "/")
	}
	s.KubeSystem = []*corev1.Service{services["kube-system/kube-dns"]}
	s.Lookup = func(name state.Service) (*corev1.Service, []*discoveryv1.EndpointSlice) {
		service := services[name.Namespace+"/"+name.Name]
		if service == nil {
			return nil, nil
		}
		return service, decode[[]*discoveryv1.EndpointSlice](t, fmt.Sprintf(`[
  {addressType: IPv4, ports: [{port: %[1]d}], endpoints: [{addresses: [%[2]s]}]},
  {addressType: IPv6, ports: [{port: %[1]d}], endpoints: [{addresses: ["%[3]s"]}]}]`, service.Spec.Ports[0].Port, s.far.IPv4, s.far.IPv6))
	}

	path := filepath.Join(t.TempDir(), "s")
	borrower := lend.NewBorrower(path, func() {})
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { borrower.Run(t.Context()) })
	s.pod.Lend(path, "search mooring-system.svc.corp.example svc.corp.example corp.example\nnameserver "+resolver+"\n")
	expect.Eventually(t, "the probe to connect", func(context.Context) (err error) {
		s.Probe, err = borrower.Peer()
		return err
	})
	return s
}

func (s *podSite) target(from facts.Origin, address string) Target {
	s.t.Helper()
	targets := s.Targets()
	i := slices.IndexFunc(targets, func(t Target) bool { return t.from == from && t.address.String() == address })
	if i < 0 {
		s.t.Fatalf("%s is not checked from %q", address, from)
	}
	return targets[i]
}

func (s *podSite) collect(from facts.Origin, address string) evidence {
	s.t.Helper()
	return s.evidenceOf(s.target(from, address), nil)
}

func (s *podSite) evidenceOf(t Target, clusterCA *x509.CertPool) evidence {
	return collectEvidence(s.t.Context(), t, liveProxy, clusterCA, false)
}

func (s *podSite) drop(match string) {
	hosttest.Shell(s.t, "nft 'flush chain inet test forward; add rule inet test forward "+match+" drop'")
}

// serveDNS answers each name with the code that the function gives.
func serveDNS(t *testing.T, in *hosttest.Attached, address string, code func(name string) dnsmessage.RCode) {
	var conn net.PacketConn
	expect.Must(t, in.Do(func() (err error) {
		conn, err = net.ListenPacket("udp", address)
		return err
	}))
	t.Cleanup(func() { conn.Close() })
	go func() {
		packet := make([]byte, 512)
		for n, from, err := conn.ReadFrom(packet); err == nil; n, from, err = conn.ReadFrom(packet) {
			var m dnsmessage.Message
			if m.Unpack(packet[:n]) == nil {
				m.Response, m.RCode = true, code(m.Questions[0].Name.String())
				answer, _ := m.Pack()
				_, _ = conn.WriteTo(answer, from)
				_, _ = conn.WriteTo(answer, from) // as if the question had been sent twice
			}
		}
	}()
}

func knowsTheAPI(name string) dnsmessage.RCode {
	if name == "kubernetes.default.svc.corp.example." {
		return dnsmessage.RCodeSuccess
	}
	return dnsmessage.RCodeNameError
}

func TestPodsPacketsAreForwarded(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		s := newPodSite(t, "10.96.0.10")
		s.far.ServeEcho()
		for address, source := range map[string]netip.Addr{"10.96.0.20:8080": s.pod.IPv4, "[fd00:96::20]:8080": s.pod.IPv6} {
			if e := s.collect(facts.FromPod, address); !e.passed() || e.source != source {
				t.Errorf("%s from %s: %v", address, e.source, e.tries)
			}
		}
		s.drop("ip saddr " + s.pod.IPv4.String())
		if e := s.collect(facts.FromPod, "10.96.0.20:8080"); e.passed() || e.fromHost != probe.Answered {
			t.Errorf("with the pod's packets dropped, the pod sees %v and the host %q", e.tries, e.fromHost)
		}
	})
}

func TestLargestPacketIsFound(t *testing.T) {
	for name, tc := range map[string]struct {
		address, link string
		size          int
	}{
		"outward": {"10.96.0.20:8080", "iifname", 1372},
		// One byte too few is as bad as many.
		"inward":    {"[fd00:96::20]:8080", "oifname", 1499},
		"handshake": {"10.96.0.1:443", "oifname", 1100},
	} {
		t.Run(name, func(t *testing.T) {
			hosttest.InNamespace(t, func(t *testing.T) {
				s := newPodSite(t, "10.96.0.10")
				s.far.ServeEcho()
				clusterCA := serveAPI(t, s.far.Listen(443))
				target := s.target(facts.FromPod, tc.address)
				if e := s.evidenceOf(target, clusterCA); !e.passed() {
					t.Fatalf("before the fault: %v", e.tries)
				}
				s.drop(fmt.Sprintf("%s attached1 meta length > %d", tc.link, tc.size))
				// What an earlier check found is only a place to start.
				target.lastLargestPacket = map[string]int{"inward": 1400, "handshake": 1101}[name]
				if e := s.evidenceOf(target, clusterCA); e.symptom() != probe.Stalled || e.largestPacket != tc.size {
					t.Errorf("the ClusterIP %v, and the largest packet is %d; want %d", e.tries, e.largestPacket, tc.size)
				}
			})
		})
	}
}

func serveAPI(t *testing.T, listener net.Listener) *x509.CertPool {
	chain, key, err := cert.GenerateSelfSignedCertKey(apiName, nil, nil)
	expect.Must(t, err)
	pair, err := tls.X509KeyPair(chain, key)
	expect.Must(t, err)
	server := &httptest.Server{Listener: listener, TLS: &tls.Config{Certificates: []tls.Certificate{pair}}, Config: &http.Server{ErrorLog: log.New(io.Discard, "", 0)}}
	server.StartTLS()
	t.Cleanup(server.Close)
	clusterCA, err := cert.NewPoolFromBytes(chain)
	expect.Must(t, err)
	return clusterCA
}

func TestHungServerIsNoMTUHole(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		s := newPodSite(t, "10.96.0.10")
		s.far.Listen(8080) // the kernel accepts, and nobody reads
		if e := s.collect(facts.FromPod, "10.96.0.20:8080"); e.symptom() != probe.Stalled || e.largestPacket != 0 {
			t.Errorf("the ClusterIP %v, and the largest packet is %d", e.tries, e.largestPacket)
		}
	})
}

func TestDNSErrorCodesFail(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		s := newPodSite(t, "10.96.0.10")
		var code atomic.Uint32
		serveDNS(t, s.far, ":53", func(name string) dnsmessage.RCode { return cmp.Or(dnsmessage.RCode(code.Load()), knowsTheAPI(name)) })
		for given, want := range map[dnsmessage.RCode]api.Cause{
			dnsmessage.RCodeSuccess: api.CauseReachable, dnsmessage.RCodeServerFailure: api.CauseDNSFails,
			dnsmessage.RCodeRefused: api.CauseDNSFails, dnsmessage.RCodeNameError: api.CauseDNSFails, dnsmessage.RCodeNotImplemented: api.CauseDNSFails,
		} {
			code.Store(uint32(given))
			for _, from := range []facts.Origin{facts.FromHost, facts.FromPod} {
				if got := s.collect(from, "10.96.0.10:53").conclude(); got.Cause != want || got.Service != "kube-system/kube-dns" {
					t.Errorf("%s: got %+v, want %s", given, got, want)
				}
			}
		}

		t.Log("A DNS server of the operator's need not answer for the cluster.")
		code.Store(uint32(dnsmessage.RCodeRefused))
		s.Skip.DNS, s.Services = true, []state.Service{dnsPortOf(s.KubeSystem[0])}
		if e := s.collect(facts.FromPod, "10.96.0.10:53"); !e.passed() {
			t.Errorf("it %v", e.tries)
		}
	})
}

func TestCacheOnTheNodeIsWhatIsChecked(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		s := newPodSite(t, "10.244.3.2")
		var cutOff atomic.Bool
		serveDNS(t, hosttest.Attach(t, 3), ":53", func(name string) dnsmessage.RCode {
			if knowsTheAPI(name) != dnsmessage.RCodeSuccess && cutOff.Load() {
				return dnsmessage.RCodeServerFailure
			}
			return knowsTheAPI(name)
		})
		if slices.ContainsFunc(s.Targets(), func(t Target) bool { return t.Service == "kube-system/kube-dns" }) {
			t.Error("cluster DNS is checked, though no pod here uses it")
		}
		if got := s.collect(facts.FromPod, "10.244.3.2:53").conclude(); got.Cause != api.CauseReachable || got.Service != facts.Resolver {
			t.Errorf("got %+v", got)
		}
		serveDNS(t, s.far, ":53", knowsTheAPI)
		cutOff.Store(true)
		if got := s.collect(facts.FromPod, "10.244.3.2:53").conclude(); got.Cause != api.CauseDNSFails {
			t.Errorf("with only its cache to answer from: %+v", got)
		}
	})
}

func TestKubeletNamesAnAddressThatNoServiceHas(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		s := newPodSite(t, "10.96.0.53")
		serveDNS(t, s.far, ":53", knowsTheAPI)
		hosttest.Shell(t, "nft insert rule inet test services ip daddr 10.96.0.53 accept")
		got := s.collect(facts.FromPod, "10.96.0.53:53").conclude()
		if got.Cause != api.CauseWrongResolver || !strings.Contains(got.Detail, "10.96.0.10") {
			t.Errorf("beside cluster DNS: %+v", got)
		}
		s.KubeSystem = nil
		if got := s.collect(facts.FromPod, "10.96.0.53:53").conclude(); got.Cause != api.CauseNoSuchService {
			t.Errorf("with no cluster DNS: %+v", got)
		}
	})
}

// Cilium fails the connect itself for a Service with no backend, and needs no route to a ClusterIP.
// A routing rule for the one port does the former here.
func TestRefusedConnectIsNoMissingRoute(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		s := newPodSite(t, "10.96.0.10")
		target := s.target(facts.FromHost, "10.96.0.10:53")
		target.endpoints = nil
		hosttest.Shell(t, "ip rule add to 10.96.0.10 ipproto udp dport 53 prohibit")
		if e := s.evidenceOf(target, nil); e.passed() || e.noRoute() {
			t.Errorf("with a route, the ClusterIP %v", e.tries)
		}
		hosttest.Shell(t, "ip route del default")
		e := s.evidenceOf(target, nil)
		if got := e.conclude(); got.Cause != api.CauseNoRoute {
			t.Errorf("with no route, under kube-proxy: %+v", got)
		}
		e.proxies = Proxies{All: []facts.Proxy{{Name: facts.Cilium, Mode: facts.ModeEBPF, State: facts.Live}}}
		if got := e.conclude(); got.Cause != api.CauseNoEndpoints {
			t.Errorf("with no route, under Cilium: %+v", got)
		}
	})
}
