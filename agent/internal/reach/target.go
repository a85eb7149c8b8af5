// Package reach checks that ClusterIPs answer from this host, and diagnoses the cause when one does not.
package reach

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/mooring-dev/mooring/api/facts"
)

// DNSPort is the only UDP port that can be checked, because a UDP server answers only in its own protocol.
const DNSPort = 53

type protocol int

const (
	plainTCP protocol = iota
	apiTLS
	dnsUDP
	// echoTCP sends several full packets, and expects as many back.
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

	from facts.Origin
	// source is the address of the pod that the packets leave. It is the zero value for the host.
	source netip.Addr
	path   path
}

// Targets returns a Target for the Service's port in each IP family that the node has. Port 0 means the first
// TCP port. An error says why the Service cannot be checked.
func Targets(service *corev1.Service, number int32, endpointSlices []*discoveryv1.EndpointSlice, node *corev1.Node) ([]Target, error) {
	port, err := choosePort(service, number)
	if err != nil {
		return nil, err
	}
	base := Target{Service: service.Namespace + "/" + service.Name}
	switch {
	case base.Service == facts.APIService:
		base.protocol = apiTLS
	case port.Protocol == corev1.ProtocolUDP:
		base.protocol = dnsUDP
	}
	onlyOn := ""
	if ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal {
		onlyOn = node.Name
	}

	var all, own []Target
	for _, text := range service.Spec.ClusterIPs {
		ip, err := netip.ParseAddr(text)
		if err != nil {
			continue // "None"
		}
		t := base
		t.address = netip.AddrPortFrom(ip, uint16(port.Port))
		t.endpoints = endpoints(endpointSlices, facts.FamilyOf(ip), port.Name, onlyOn)
		if all = append(all, t); hasFamily(node, facts.FamilyOf(ip)) {
			own = append(own, t)
		}
	}
	switch {
	case len(all) == 0:
		return nil, errors.New("it has no ClusterIP")
	case len(own) == 0:
		return all[:1], nil // the node has none of the Service's families, so check the primary one
	}
	return own, nil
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

// endpoints selects as kube-proxy does: the ready endpoints, or else the terminating ones that still serve.
func endpoints(endpointSlices []*discoveryv1.EndpointSlice, want facts.Family, portName, onlyOn string) []netip.AddrPort {
	var ready, draining []netip.AddrPort
	for _, slice := range endpointSlices {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == portName && p.Port != nil })
		if i < 0 || string(slice.AddressType) != string(want) {
			continue
		}
		for _, e := range slice.Endpoints {
			ip, err := netip.ParseAddr(cmp.Or(e.Addresses...))
			if err != nil || onlyOn != "" && ptr.Deref(e.NodeName, "") != onlyOn {
				continue
			}
			address := netip.AddrPortFrom(ip, uint16(*slice.Ports[i].Port))
			switch c := e.Conditions; {
			case ptr.Deref(c.Ready, true):
				ready = append(ready, address)
			case ptr.Deref(c.Serving, true) && ptr.Deref(c.Terminating, false):
				draining = append(draining, address)
			}
		}
	}
	if len(ready) == 0 {
		ready = draining
	}
	slices.SortFunc(ready, netip.AddrPort.Compare)
	return slices.Compact(ready)
}
