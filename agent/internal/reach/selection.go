package reach

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/probe"
	"github.com/mooring-dev/mooring/internal/probe/lend"
)

var (
	apiService = state.Service{Namespace: metav1.NamespaceDefault, Name: "kubernetes"}
	// dnsServices are the names that installers give to cluster DNS in kube-system.
	dnsServices = []string{"kube-dns", "coredns", "rke2-coredns-rke2-coredns"}
)

// Selection decides what a node checks.
type Selection struct {
	Node *corev1.Node
	// Namespace is Mooring's.
	Namespace string
	// Services are the operator's.
	Services []state.Service
	Skip     state.SkippedChecks
	// KubeSystem holds the Services of that namespace.
	KubeSystem []*corev1.Service
	// Lookup returns a Service, or nil, and its EndpointSlices.
	Lookup func(state.Service) (*corev1.Service, []*discoveryv1.EndpointSlice)
	// Probe is this node's probe pod. If it is nil on a node in a Site, ProbeErr says why.
	Probe    *lend.Peer
	ProbeErr error
	// Unfiltered names, for each of the Probe's addresses that has one, the link on which pods reach each other unseen by netfilter.
	Unfiltered map[netip.Addr]string
	// ClusterCAErr says why the API server cannot be verified, if that is so.
	ClusterCAErr error
}

// Targets returns the checks from the host, and on a node in a Site then those from a pod.
func (s Selection) Targets() []Target {
	var dns, services []Target
	apiServer := s.fromHost(apiService)
	for _, service := range s.Services {
		services = append(services, s.fromHost(service)...)
	}
	if s.Node.Labels[api.LabelSite] == "" {
		if service := s.clusterDNS(); service != nil && !s.Skip.DNS {
			dns = s.fromHost(dnsPortOf(service))
		}
		for i := range dns {
			dns[i].clusterDNS = true
		}
		return slices.Concat(apiServer, dns, services)
	}

	if absent, is := s.absentProbe(); is {
		standIn := apiServer[0]
		standIn.from, standIn.given, standIn.standsIn = facts.FromPod, absent, true
		return slices.Concat(apiServer, services, []Target{standIn})
	}
	dns, resolvers := s.resolvers(apiServer[0].address.Addr())
	pod := slices.Concat(s.fromPod(apiService), resolvers)
	if !s.Skip.OtherNode && s.coordinatorsEcho() {
		// The coordinator may run on nodes that lack one of this node's IP families, which is nobody's fault.
		pod = append(pod, preferring(s.echo(api.EchoName, anywhere), func(t Target) bool { return len(t.endpoints) > 0 })...)
	}
	pod = slices.Concat(pod, s.neighbour(), s.echo(api.ProbeName, toItself))
	for _, service := range s.Services {
		// The host's check already says that a Service is missing.
		pod = append(pod, slices.DeleteFunc(s.fromPod(service), func(t Target) bool { return t.given.cause != "" })...)
	}
	host := slices.Concat(apiServer, dns, services)
	for i, t := range host {
		host[i].alsoFromPod = slices.ContainsFunc(pod, func(other Target) bool { return other.address == t.address })
	}
	return slices.Concat(host, pod)
}

// coordinatorsEcho is false if the chart has marked their Service, as it does for coordinators in the host's network.
func (s Selection) coordinatorsEcho() bool {
	service, _ := s.Lookup(state.Service{Namespace: s.Namespace, Name: api.EchoName})
	return service == nil || service.Labels[api.LabelEcho] != "false"
}

// absentProbe says why nothing can be checked from a pod, if that is so.
func (s Selection) absentProbe() (finding, bool) {
	for _, c := range s.Node.Status.Conditions {
		switch {
		case c.Type == corev1.NodeReady && c.Status == corev1.ConditionFalse && strings.Contains(c.Message, "NetworkReady=false"):
			_, reason, _ := strings.Cut(c.Message, "NetworkReady=false")
			return finding{api.CauseNoPodNetwork, shorten("the kubelet reports NetworkReady=false" + reason)}, true
		// A cloud's route controller also sets this on outside nodes whose pod network works.
		case c.Type == corev1.NodeNetworkUnavailable && c.Status == corev1.ConditionTrue && s.Probe == nil:
			return finding{api.CauseNoPodNetwork, shorten("the Node has the condition NetworkUnavailable: " + cmp.Or(c.Message, c.Reason))}, true
		}
	}
	if s.Probe == nil {
		return finding{api.CauseProbeNotRunning, s.ProbeErr.Error()}, true
	}
	return finding{}, false
}

func shorten(text string) string {
	const maxBytes = 250
	return strings.ToValidUTF8(text[:min(len(text), maxBytes)], "")
}

func (s Selection) fromHost(name state.Service) []Target {
	return preferring(s.inEveryFamily(name), func(t Target) bool { return hasFamily(s.Node, facts.FamilyOf(t.address.Addr())) })
}

func (s Selection) fromPod(name state.Service) []Target {
	targets := s.inEveryFamily(name)
	for i := range targets {
		targets[i] = s.inPod(targets[i])
	}
	return preferring(targets, func(t Target) bool { return t.source.IsValid() })
}

// inEveryFamily returns at least one Target.
func (s Selection) inEveryFamily(name state.Service) []Target {
	service, endpointSlices := s.Lookup(name)
	targets, err := targetsOf(service, name.Port, endpointSlices, s.Node)
	if err != nil {
		return []Target{{Service: name.Namespace + "/" + name.Name, given: finding{api.CauseNoSuchService, err.Error()}}}
	}
	if name == apiService && s.ClusterCAErr != nil {
		targets[0].given = finding{api.CauseNotChecked, shorten(s.ClusterCAErr.Error())}
		return targets[:1]
	}
	return targets
}

// preferring returns the targets of one Service that suit, or else the one in its primary IP family.
func preferring(targets []Target, suits func(Target) bool) []Target {
	if !slices.ContainsFunc(targets, suits) {
		return targets[:1]
	}
	return slices.DeleteFunc(targets, func(t Target) bool { return !suits(t) })
}

func (s Selection) inPod(t Target) Target {
	t.from, t.dialer = facts.FromPod, probe.Dialer{Control: s.Probe.Control}
	for _, ip := range s.Probe.Addresses {
		if t.address.IsValid() && ip.Is4() == t.address.Addr().Is4() {
			t.source = ip
		}
	}
	return t
}

// echo returns the targets for one of Mooring's own Services.
func (s Selection) echo(name string, via path) []Target {
	targets := s.fromPod(state.Service{Namespace: s.Namespace, Name: name})
	for i := range targets {
		t := &targets[i]
		t.protocol, t.path = echoTCP, via
		if via != anywhere && t.given.cause == "" && len(t.endpoints) == 0 {
			t.given = finding{api.CauseProbeNotRunning, "no pod of the DaemonSet " + name + " is ready on this node"}
		}
	}
	return targets
}

// neighbour returns the checks of a second pod. Where netfilter sees all packets between pods, the hairpin meets the
// same rules, and there are none. Elsewhere it proves nothing, because kube-proxy masquerades it.
func (s Selection) neighbour() (targets []Target) {
	if len(s.Unfiltered) == 0 {
		return nil
	}
	for _, t := range s.echo(api.NeighbourName, toNeighbour) {
		switch link := s.Unfiltered[t.source]; {
		case link != "":
			t.untilChecked = finding{api.CauseNotChecked, "pods reach each other on " + link + " unseen by netfilter, so a second probe pod is starting"}
		case t.address.IsValid():
			continue // netfilter sees this IP family
		}
		targets = append(targets, t)
	}
	return targets
}

// resolvers returns the checks of the DNS servers that this node's pods use. The host checks those that are Services.
func (s Selection) resolvers(apiIP netip.Addr) (host, pod []Target) {
	if s.Skip.DNS {
		return nil, nil
	}
	addresses, domain := parseResolvConf(s.Probe.ResolvConf)
	for _, ip := range addresses {
		t, isService := s.dnsServiceAt(ip)
		t.domain, t.clusterDNS = domain, true
		if isService {
			host = append(host, t)
		} else if service := s.clusterDNS(); service != nil {
			alternative := s.fromPod(dnsPortOf(service))[0]
			alternative.domain, t.alternative = domain, &alternative
		} else if near, err := apiIP.Prefix(apiIP.BitLen() - 8); err == nil && near.Contains(ip) {
			// Installers reserve an address next to the API server's for cluster DNS.
			t.ifFailing = finding{api.CauseNoSuchService, "pods are given this address for DNS, and no Service in kube-system has it"}
		}
		pod = append(pod, s.inPod(t))
	}
	return host, pod
}

func (s Selection) dnsServiceAt(ip netip.Addr) (t Target, isService bool) {
	address := netip.AddrPortFrom(ip, DNSPort)
	for _, service := range s.KubeSystem {
		if !slices.Contains(service.Spec.ClusterIPs, ip.String()) {
			continue
		}
		for _, t := range s.inEveryFamily(dnsPortOf(service)) {
			if t.address == address && t.protocol == dnsUDP {
				return t, true
			}
		}
	}
	return Target{Service: facts.Resolver, address: address, protocol: dnsUDP}, false
}

// clusterDNS returns nil if no Service has one of the usual names.
func (s Selection) clusterDNS() *corev1.Service {
	for _, name := range dnsServices {
		for _, service := range s.KubeSystem {
			if service.Name == name && service.Spec.ClusterIP != corev1.ClusterIPNone {
				return service
			}
		}
	}
	return nil
}

func dnsPortOf(service *corev1.Service) state.Service {
	return state.Service{Namespace: service.Namespace, Name: service.Name, Port: DNSPort}
}
