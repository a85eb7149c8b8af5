package firewall

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/internal/netfilter"
)

// kind is a kind of traffic that one change to a firewall lets through.
type kind int

const (
	toKubelet kind = iota
	podsAndHost
	forwarded
)

const (
	kubeletPort = 10250
	// anyPort stands for the ports of workloads. A firewall is unlikely to have a rule for just this one.
	anyPort    = 18080
	clientPort = 45000
)

// These are the links that the common CNIs make: towards a pod, and towards other nodes. A rule may name any of them.
var (
	podLinks    = []string{"cni0", "veth0", "cali0", "lxc0", "cilium_host", "kube-bridge", "antrea-gw0"}
	tunnelLinks = []string{"flannel.1", "flannel-wg", "vxlan.calico", "tunl0", "cilium_vxlan"}
)

// flow is a connection that a node needs. It is blocked only if it is blocked over each of its possible links.
type flow struct {
	kind
	name string
	netfilter.Connection
	clients, servers []netfilter.Link
}

// machine is the machine's network, as the flows cross it.
type machine struct {
	links   []netfilter.Link
	local   []netip.Addr
	uplinks []netfilter.Link
	toPods  []netfilter.Link
}

func readMachine(t Traffic) (machine, error) {
	var m machine
	links, errLinks := netlink.LinkList()
	addresses, errAddresses := netlink.AddrList(nil, netlink.FAMILY_ALL)
	for _, err := range []error{errLinks, errAddresses} {
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) { // pods come and go during the dump
			return m, fmt.Errorf("cannot list the machine's links and addresses: %w", err)
		}
	}
	var uplinks []int
	for _, a := range addresses {
		ip, _ := netip.AddrFromSlice(a.IP)
		if m.local = append(m.local, ip.Unmap()); ip.Unmap() == t.NodeAddress {
			uplinks = append(uplinks, a.LinkIndex)
		}
	}
	if routes, err := netlink.RouteGet(t.APIServer.AsSlice()); err == nil && len(routes) > 0 && !m.isLocal(t.APIServer) {
		uplinks = append(uplinks, routes[0].LinkIndex)
	}
	for _, l := range links {
		link := netfilter.Link{Index: l.Attrs().Index, Name: l.Attrs().Name, Bridge: l.Type() == "bridge"}
		m.links = append(m.links, link)
		switch {
		case slices.Contains(uplinks, link.Index):
			m.uplinks = append(m.uplinks, link)
		// Calico, for one, accepts only the links of the pods that it knows.
		case l.Attrs().MasterIndex == 0 && slices.ContainsFunc([]string{"cali", "veth", "azv", "eni"}, func(prefix string) bool { return strings.HasPrefix(link.Name, prefix) }):
			m.toPods = append(m.toPods, link)
		}
	}
	if len(m.uplinks) == 0 {
		return m, fmt.Errorf("no link of this machine has the node's address, %s", t.NodeAddress)
	}
	m.toPods = append(m.named(podLinks), m.toPods...)
	return m, nil
}

// named returns the links of these names, which need not exist yet.
func (m machine) named(names []string) (links []netfilter.Link) {
	const unusedIndex = 1 << 30
	for _, name := range names {
		link := netfilter.Link{Index: unusedIndex, Name: name}
		if i := slices.IndexFunc(m.links, func(l netfilter.Link) bool { return l.Name == name }); i >= 0 {
			link = m.links[i]
		}
		links = append(links, link)
	}
	return links
}

func (m machine) isLocal(ip netip.Addr) bool { return slices.Contains(m.local, ip) }

// unknown returns the address that stands for an unknown one, in the family of another.
func unknown(like netip.Addr) netip.Addr {
	if like.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

// flows lists those of one kind in the order in which they are best reported.
func (m machine) flows(t Traffic) []flow {
	host := []netfilter.Link{{}}
	caller := t.APIServer
	if caller.BitLen() != t.NodeAddress.BitLen() || m.isLocal(caller) {
		caller = unknown(t.NodeAddress)
	}
	flows := []flow{{
		kind: toKubelet, name: fmt.Sprintf("the control plane's connections to the kubelet (%d/tcp)", kubeletPort),
		Connection: connection(unix.IPPROTO_TCP, caller, t.NodeAddress, kubeletPort), clients: m.uplinks, servers: host,
	}}
	ranges := t.PodRanges
	if len(ranges) == 0 {
		ranges = []netip.Prefix{{}}
	}
	toNodes := slices.Concat(m.uplinks, m.named(tunnelLinks))
	for _, pods := range ranges {
		here, elsewhere := unknown(t.NodeAddress), unknown(t.NodeAddress)
		if pods.IsValid() {
			here = pods.Masked().Addr().Next().Next()
			elsewhere = here.Next()
		}
		add := func(k kind, name string, c netfilter.Connection, clients, servers []netfilter.Link) {
			flows = append(flows, flow{k, name, c, clients, servers})
		}
		for _, dns := range t.ClusterDNS {
			for _, protocol := range []uint8{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
				switch query := connection(protocol, here, dns, 53); {
				case dns.BitLen() != here.BitLen():
				case dns.IsLinkLocalUnicast() || dns == t.NodeAddress: // a cache on the node
					add(podsAndHost, "pods' DNS queries to "+dns.String(), query, m.toPods, host)
				default:
					query.Translated.Destination = netip.AddrPortFrom(elsewhere, 53)
					add(forwarded, "pods' DNS queries to "+dns.String(), query, m.toPods, toNodes)
				}
			}
		}
		add(forwarded, "pods' connections to pods on other nodes", connection(unix.IPPROTO_TCP, here, elsewhere, anyPort), m.toPods, toNodes)
		add(forwarded, "connections from pods on other nodes to the pods here", connection(unix.IPPROTO_TCP, elsewhere, here, anyPort), toNodes, m.toPods)
		if here.BitLen() == t.NodeAddress.BitLen() {
			add(podsAndHost, "pods' connections to this machine", connection(unix.IPPROTO_TCP, here, t.NodeAddress, anyPort), m.toPods, host)
			add(podsAndHost, "the kubelet's probes of pods", connection(unix.IPPROTO_TCP, t.NodeAddress, here, anyPort), host, m.toPods)
		}
	}
	return flows
}

func connection(protocol uint8, from, to netip.Addr, port uint16) netfilter.Connection {
	tuple := netfilter.Tuple{Source: netip.AddrPortFrom(from, clientPort), Destination: netip.AddrPortFrom(to, port)}
	return netfilter.Connection{Protocol: protocol, Original: tuple, Translated: tuple}
}
