//go:build linux

// Package network reads the machine's addresses and routes, and chooses the node's address among them.
package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api/join"
)

const lookupTimeout = 5 * time.Second

// clusterLink matches the links that kube-proxy and the common CNIs make.
var clusterLink = regexp.MustCompile(`^(cni\d|flannel|cali|tunl0|vxlan(-v6)?\.calico|wireguard\.cali|wg-v6\.cali|cilium_|lxc[0-9a-f_]|kube-|mooring-(hub|lan)$|antrea-|ovn-|weave|nodelocaldns|veth[0-9a-f]{8}$)`)

// IsClusterLink reports whether a link belongs to the pod network or to a Service proxy, by its name.
func IsClusterLink(name string) bool { return clusterLink.MatchString(name) }

// State is the machine's network at one moment.
type State struct {
	// Addresses are those that could be a node's: global, settled, lasting, and not the cluster's own.
	Addresses []Address
	// Routes are those of the main table.
	Routes []Route
	// APIServer is the API server's IP, and Outgoing the source address of the route to it. Either may be invalid.
	APIServer, Outgoing netip.Addr
	// RoutesToServices is set if some route leads to the API server's ClusterIP.
	RoutesToServices bool
}

// Address is an address of a link.
type Address struct {
	netip.Addr
	Link string
}

// Route is a route. Gateway is invalid for a network that is directly attached.
type Route struct {
	To      netip.Prefix
	Gateway netip.Addr
	Link    string
}

func (r Route) String() string {
	text := r.To.String()
	if r.Gateway.IsValid() {
		text += " via " + r.Gateway.String()
	}
	if r.Link != "" {
		text += " dev " + r.Link
	}
	return text
}

// Read takes the state from the kernel.
func Read(ctx context.Context, s join.Settings) (State, error) {
	links, err1 := netlink.LinkList()
	addresses, err2 := netlink.AddrList(nil, netlink.FAMILY_ALL)
	routes, err3 := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err := errors.Join(err1, err2, err3); err != nil {
		return State{}, fmt.Errorf("reading the machine's addresses and routes: %w", err)
	}
	names := map[int]string{}
	for _, link := range links {
		names[link.Attrs().Index] = link.Attrs().Name
	}
	var state State
	for _, a := range addresses {
		// A temporary IPv6 address lasts a day. IPv4 uses the same bit for a second address in a subnet.
		unfit := a.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DEPRECATED) != 0 || a.IP.To4() == nil && a.Flags&unix.IFA_F_TEMPORARY != 0
		if ip := toAddr(a.IP); ip.IsGlobalUnicast() && a.Scope == unix.RT_SCOPE_UNIVERSE && !unfit && !IsClusterLink(names[a.LinkIndex]) {
			state.Addresses = append(state.Addresses, Address{ip, names[a.LinkIndex]})
		}
	}
	for _, r := range routes {
		if r.Dst != nil {
			bits, _ := r.Dst.Mask.Size()
			gateway := r.Gw
			if len(r.MultiPath) > 0 {
				gateway = r.MultiPath[0].Gw
			}
			state.Routes = append(state.Routes, Route{netip.PrefixFrom(toAddr(r.Dst.IP), bits), toAddr(gateway), names[r.LinkIndex]})
		}
	}

	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	clusterIP := s.Cluster.ServiceAddress.Addr()
	state.Outgoing, state.RoutesToServices = source(clusterIP) // this serves while the API server's name does not resolve
	resolved, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", s.APIServer().Host())
	for _, ip := range resolved {
		if from, routed := source(ip); routed && ip.Unmap().Is4() == clusterIP.Is4() {
			state.APIServer, state.Outgoing = ip.Unmap(), from
			break
		}
	}
	return state, nil
}

func source(to netip.Addr) (netip.Addr, bool) {
	routes, err := netlink.RouteGet(to.AsSlice())
	if err != nil || len(routes) == 0 {
		return netip.Addr{}, false
	}
	return toAddr(routes[0].Src), true
}

func toAddr(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

// Has reports whether the address is one of the machine's.
func (n State) Has(address netip.Addr) bool {
	return slices.ContainsFunc(n.Addresses, func(a Address) bool { return a.Addr == address })
}

// Choose returns the node's addresses, or none if the machine has none to offer. An address in the Site's ranges
// comes before all others. After that, the last one stays for as long as the machine has it, so that a VPN that
// comes up does not change the Node; and then comes the one that leads to the API server.
func (n State) Choose(s join.Settings, last netip.Addr) []netip.Addr {
	if len(s.Flags.NodeIPs) > 0 {
		return s.Flags.NodeIPs
	}
	var eligible []netip.Addr
	for _, a := range n.Addresses {
		if s.Flags.NodeInterface == "" || a.Link == s.Flags.NodeInterface {
			eligible = append(eligible, a.Addr)
		}
	}
	preferred := slices.DeleteFunc([]netip.Addr{last, n.Outgoing}, func(a netip.Addr) bool { return !slices.Contains(eligible, a) })
	for _, candidate := range slices.Concat(preferred, eligible) {
		if Within(s.Site.NodeRanges, candidate) {
			return []netip.Addr{candidate}
		}
	}
	// With no route yet, any other address may be a bridge's, such as Docker's, and would then be kept for good.
	if s.Flags.NodeInterface != "" {
		preferred = append(preferred, eligible...)
	}
	return preferred[:min(1, len(preferred))]
}

// Within reports whether one of the addresses is in one of the ranges.
func Within(ranges []netip.Prefix, addresses ...netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return slices.ContainsFunc(addresses, r.Contains) })
}
