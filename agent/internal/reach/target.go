// Package reach checks that ClusterIPs answer from this host and from its pods, and diagnoses the cause when one does not.
package reach

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/probe"
)

// DNSPort is the only UDP port that can be checked, because a UDP server answers only in its own protocol.
const DNSPort = 53

type protocol int

const (
	plainTCP protocol = iota
	apiTLS
	dnsUDP
	// echoTCP sends a full packet, and expects one back.
	echoTCP
)

// path says where a Target's endpoints are, seen from the pod that checks it.
type path int

const (
	anywhere path = iota
	// toNeighbour leads to another pod on this node, so the answer may cross a bridge without being routed.
	toNeighbour
	// toItself leads back to the pod that asks, which is the hairpin.
	toItself
)

// Target is one ClusterIP and port.
type Target struct {
	// Service is NAMESPACE/NAME.
	Service  string
	address  netip.AddrPort
	protocol protocol
	// endpoints are those that this node's proxy should use, sorted.
	endpoints []netip.AddrPort
	placement placement

	from facts.Origin
	// source is the address of the pod that the packets leave. It is the zero value for the host.
	source netip.Addr
	path   path
	dialer probe.Dialer
	// alsoFromPod is set on a check from the host if a pod checks the same address, and so looks for dead endpoints.
	alsoFromPod bool
	// brief leaves out the echo, and the second DNS query.
	brief bool
	// lastLargestPacket is what the last check found, which saves the next one a search.
	lastLargestPacket int

	// clusterDNS is set if the server must know the cluster's names, and domain if their suffix is known.
	clusterDNS bool
	domain     string
	// alternative is cluster DNS, where pods are given another resolver.
	alternative *Target

	// given is the verdict of a Target that cannot be tried, and ifFailing that of one whose only fault is known.
	given, ifFailing finding
	// untilChecked is published at once for a new Target, whose endpoint starts only when the coordinator sees that.
	untilChecked finding
	// standsIn is set on the one Target that takes the place of all checks from a pod while there is no probe.
	standsIn bool
}

// isCostly reports whether a check sends full packets over the node's uplink.
func (t Target) isCostly() bool {
	return t.protocol == apiTLS || t.protocol == echoTCP && t.path == anywhere
}

// finding is a cause with its evidence. Its zero value is none.
type finding struct {
	cause  api.Cause
	detail string
}

func (t Target) check(f finding) facts.Check {
	c := facts.Check{Service: t.Service, From: t.from, Cause: f.cause, Detail: f.detail}
	if t.address.IsValid() {
		c.Family, c.Address = facts.FamilyOf(t.address.Addr()), t.address.String()
	}
	return c
}

// targetsOf returns a Target for the Service's port in each of its IP families. Port 0 means the first TCP port.
// An error says why the Service, which may be nil, cannot be checked.
func targetsOf(service *corev1.Service, number int32, endpointSlices []*discoveryv1.EndpointSlice, node *corev1.Node) ([]Target, error) {
	if service == nil {
		return nil, errors.New("there is no such Service")
	}
	port, err := choosePort(service, number)
	if err != nil {
		return nil, err
	}
	base := Target{Service: service.Namespace + "/" + service.Name, placement: placementOf(endpointSlices, node.Name)}
	switch {
	case base.Service == facts.APIService:
		base.protocol = apiTLS
	case port.Protocol == corev1.ProtocolUDP:
		base.protocol = dnsUDP
	}
	local := ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal

	var targets []Target
	for _, text := range service.Spec.ClusterIPs {
		ip, err := netip.ParseAddr(text)
		if err != nil {
			continue // "None"
		}
		t := base
		t.address = netip.AddrPortFrom(ip, uint16(port.Port))
		t.endpoints = endpoints(endpointSlices, facts.FamilyOf(ip), port.Name, node, local)
		targets = append(targets, t)
	}
	if len(targets) == 0 {
		return nil, errors.New("it has no ClusterIP")
	}
	return targets, nil
}

func choosePort(service *corev1.Service, number int32) (corev1.ServicePort, error) {
	ports := service.Spec.Ports
	i := slices.IndexFunc(ports, func(p corev1.ServicePort) bool {
		return number == DNSPort && p.Port == DNSPort && p.Protocol == corev1.ProtocolUDP
	})
	if i < 0 {
		i = slices.IndexFunc(ports, func(p corev1.ServicePort) bool {
			return p.Protocol == corev1.ProtocolTCP && (number == 0 || p.Port == number)
		})
	}
	switch {
	case i >= 0:
		return ports[i], nil
	case number == 0:
		return corev1.ServicePort{}, errors.New("it has no TCP port")
	}
	return corev1.ServicePort{}, fmt.Errorf("it has no TCP port %d", number)
}

func hasFamily(node *corev1.Node, want facts.Family) bool {
	addresses := slices.Clone(node.Spec.PodCIDRs)
	for _, a := range node.Status.Addresses {
		addresses = append(addresses, a.Address)
	}
	return slices.ContainsFunc(addresses, func(text string) bool {
		text, _, _ = strings.Cut(text, "/")
		ip, err := netip.ParseAddr(text)
		return err == nil && facts.FamilyOf(ip) == want
	})
}
