package kernel

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api/facts"
)

// serviceLinks hold ClusterIPs, or routes to them, for IPVS mode, kube-router, NodeLocal DNSCache, Antrea and Calico.
var serviceLinks = []string{"kube-ipvs0", "kube-dummy-if", "nodelocaldns", "antrea-gw0", "bpfin.cali"}

// Overlap returns the widest network of the host that overlaps a Service range, or the zero value. It reads every
// routing table. The table "local" has a route for each of the host's addresses, so those are covered too.
func (k *Kernel) Overlap(serviceRanges []netip.Prefix) (widest facts.Overlap, err error) {
	if len(serviceRanges) == 0 {
		return widest, nil
	}
	if err := k.links.open(); err != nil {
		return widest, err
	}
	// Routes are streamed, because a BGP router's do not fit in the agent's memory.
	byLink := map[int]facts.Overlap{}
	visit := func(route netlink.Route) bool {
		network := destination(route)
		for _, serviceRange := range serviceRanges {
			if network.Overlaps(serviceRange) && leadsToHosts(route, network, serviceRange) {
				byLink[route.LinkIndex] = wider(byLink[route.LinkIndex], facts.Overlap{Network: network, ServiceRange: serviceRange})
			}
		}
		return true
	}
	err = k.links.handle.RouteListFilteredIter(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE, visit)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) { // a route changed during the dump, which is normal as pods come and go
		return widest, fmt.Errorf("cannot list routes: %w", err)
	}
	for index, overlap := range byLink {
		if link, err := k.links.handle.LinkByIndex(index); err == nil { // a multipath route names no link
			overlap.Link = link.Attrs().Name
		}
		if !slices.Contains(serviceLinks, overlap.Link) {
			widest = wider(widest, overlap)
		}
	}
	return widest, nil
}

// destination returns the zero value for a route that is not IPv4 or IPv6.
func destination(route netlink.Route) netip.Prefix {
	if route.Dst == nil {
		return netip.Prefix{}
	}
	network, _ := netip.ParsePrefix(route.Dst.String())
	return network
}

// leadsToHosts reports whether a route that overlaps a Service range is there for real hosts, and not for Services.
func leadsToHosts(route netlink.Route, network, serviceRange netip.Prefix) bool {
	automatic := route.Protocol == unix.RTPROT_KERNEL || route.Protocol == unix.RTPROT_RA || route.Protocol == unix.RTPROT_DHCP
	switch {
	case route.Type != unix.RTN_UNICAST && route.Type != unix.RTN_LOCAL, network.Bits() == 0:
		return false
	case network.Bits() <= serviceRange.Bits():
		// Every node needs some route for the whole range. Only the subnet of one of its links says that hosts are there.
		return automatic && route.Gw == nil && route.Via == nil && len(route.MultiPath) == 0
	case network.IsSingleIP():
		// CNIs advertise single ClusterIPs through routing daemons, which have protocols of their own.
		return automatic || route.Protocol == unix.RTPROT_BOOT || route.Protocol == unix.RTPROT_STATIC
	}
	return true
}

// wider returns the overlap with the larger network. It breaks ties, so that the facts do not depend on the order of routes.
func wider(a, b facts.Overlap) facts.Overlap {
	if a == (facts.Overlap{}) {
		return b
	}
	if cmp.Or(cmp.Compare(a.Network.Addr().BitLen(), b.Network.Addr().BitLen()), cmp.Compare(a.Network.Bits(), b.Network.Bits()), cmp.Compare(a.String(), b.String())) > 0 {
		return b
	}
	return a
}
