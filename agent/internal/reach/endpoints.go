package reach

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/mooring-dev/mooring/api/facts"
)

type endpoint struct {
	address netip.AddrPort
	hints   discoveryv1.EndpointHints
}

// endpoints selects as kube-proxy does: the ready endpoints that are meant for this node, or else the terminating
// ones that still serve. A local Service has only those on the node itself.
func endpoints(endpointSlices []*discoveryv1.EndpointSlice, want facts.Family, portName string, node *corev1.Node, local bool) []netip.AddrPort {
	var ready, draining []endpoint
	for _, slice := range endpointSlices {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == portName && p.Port != nil })
		if i < 0 || string(slice.AddressType) != string(want) {
			continue
		}
		for _, e := range slice.Endpoints {
			ip, err := netip.ParseAddr(cmp.Or(e.Addresses...))
			if err != nil || local && ptr.Deref(e.NodeName, "") != node.Name {
				continue
			}
			found := endpoint{netip.AddrPortFrom(ip, uint16(*slice.Ports[i].Port)), ptr.Deref(e.Hints, discoveryv1.EndpointHints{})}
			switch c := e.Conditions; {
			case ptr.Deref(c.Ready, true):
				ready = append(ready, found)
			case ptr.Deref(c.Serving, true) && ptr.Deref(c.Terminating, false):
				draining = append(draining, found)
			}
		}
	}
	switch {
	case len(ready) == 0:
		ready = draining
	case !local:
		ready = followHints(ready, node)
	}
	var addresses []netip.AddrPort
	for _, e := range ready {
		addresses = append(addresses, e.address)
	}
	slices.SortFunc(addresses, netip.AddrPort.Compare)
	return slices.Compact(addresses)
}

// followHints prefers the hints for the node to those for its zone.
func followHints(all []endpoint, node *corev1.Node) []endpoint {
	if own := hinted(all, discoveryv1.ForNode{Name: node.Name}, func(e endpoint) []discoveryv1.ForNode { return e.hints.ForNodes }); own != nil {
		return own
	}
	zone := discoveryv1.ForZone{Name: node.Labels[corev1.LabelTopologyZone]}
	if own := hinted(all, zone, func(e endpoint) []discoveryv1.ForZone { return e.hints.ForZones }); own != nil {
		return own
	}
	return all
}

// hinted returns the endpoints that have the wanted hint, or nil if any endpoint has no hint of that kind.
func hinted[Hint comparable](all []endpoint, want Hint, hints func(endpoint) []Hint) (own []endpoint) {
	for _, e := range all {
		if len(hints(e)) == 0 {
			return nil
		}
		if slices.Contains(hints(e), want) {
			own = append(own, e)
		}
	}
	return own
}
