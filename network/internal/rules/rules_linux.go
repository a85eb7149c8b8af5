// Package rules holds the nftables rules of the hub and of both kinds of node. docs/pod-network.md explains them.
package rules

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/network/footprint"
	"github.com/mooring-dev/mooring/network/internal/wg"
)

const (
	kubeletPort   = 10250
	kubeletMap    = "kubelets"
	nodePortChain = "node-ports"
	// tcpHeaders is the size of the IPv4 and TCP headers.
	tcpHeaders = 40
	// The first NAT rule that matches a connection wins, so ours come before those of kube-proxy and of the provider.
	earlyDNAT, earlySNAT = -110, 90
)

var tunnels = []string{footprint.HubLink, footprint.LANLink}

// Ruleset is the content of the table.
type Ruleset struct {
	chains []*chain
	// kubelets maps each outside node's InternalIP to its address in the pool. It is nil if the table has no such map.
	kubelets map[netip.Addr]netip.Addr
}

type chain struct {
	nftables.Chain
	rules []clause
}

// chain adds a chain. Without a hook, it is one that others jump to.
func (r *Ruleset) chain(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority) *chain {
	c := &chain{Chain: nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: hook, Priority: &priority}}
	r.chains = append(r.chains, c)
	return c
}

func (r *Ruleset) filter(name string, hook *nftables.ChainHook) *chain {
	return r.chain(name, nftables.ChainTypeFilter, hook, *nftables.ChainPriorityFilter)
}

func (r *Ruleset) source() *chain {
	return r.chain("source", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, earlySNAT)
}

// destination returns the NAT chains for what arrives at the host, and for what the host itself sends.
func (r *Ruleset) destination() (arriving, sent *chain) {
	return r.chain("arriving", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, earlyDNAT),
		r.chain("sent", nftables.ChainTypeNAT, nftables.ChainHookOutput, earlyDNAT)
}

func (c *chain) add(clauses ...clause) { c.rules = append(c.rules, slices.Concat(clauses...)) }

// Hub forwards within the pool, and into the provider's ranges under its own address. It answers only ping.
func Hub(list *podnet.List) (r Ruleset) {
	tunnel := in(footprint.HubLink)
	forward := r.filter("forward", nftables.ChainHookForward)
	forward.add(clampMSS(wg.MTU - tcpHeaders))
	forward.add(reply, accept)
	for _, destination := range list.Ranges() {
		forward.add(tunnel, to(destination), accept)
	}
	forward.add(drop)

	input := r.filter("input", nftables.ChainHookInput)
	input.add(tunnel, not(protocol(unix.IPPROTO_ICMP)), drop)

	r.source().add(from(list.Pool), not(to(list.Pool)), masquerade)
	return r
}

// Inside lets a provider's node and its pods into the pool under the node's own address there, and admits only replies.
func Inside(list *podnet.List, self podnet.Member) (r Ruleset) {
	r.source().add(out(footprint.HubLink), snat(self.Address()))

	guard := r.filter("guard", nftables.ChainHookPrerouting)
	guard.add(in(footprint.HubLink), reply, accept)
	guard.add(in(footprint.HubLink), drop)

	r.kubelets = map[netip.Addr]netip.Addr{}
	for _, m := range list.Members {
		if m.Kubelet && !m.Leaving {
			r.kubelets[m.InternalIP] = m.Address()
		}
	}
	arriving, sent := r.destination()
	arriving.add(port(unix.IPPROTO_TCP, kubeletPort), dnatByMap(kubeletMap))
	sent.add(port(unix.IPPROTO_TCP, kubeletPort), dnatByMap(kubeletMap))
	return r
}

// Host is what the rules of an outside node depend on.
type Host struct {
	podnet.Member
	// Ranges are routed into the tunnel.
	Ranges []netip.Prefix
	// Addresses are the host's own, at which NodePorts answer.
	Addresses []netip.Addr
	// Hub is zero until its address is known.
	Hub netip.AddrPort
}

// Outside connects a node's pods to the tunnels, and keeps its LAN and the tunnels apart.
func Outside(h Host) (r Ruleset) {
	self, kubelet := h.Address(), port(unix.IPPROTO_TCP, kubeletPort)

	source := r.source()
	for _, tunnel := range tunnels {
		source.add(out(tunnel), not(from(h.Block)), snat(self))
	}
	leavesCluster := from(h.Block)
	for _, cluster := range h.Ranges {
		leavesCluster = slices.Concat(leavesCluster, not(to(cluster)))
	}
	source.add(leavesCluster, masquerade)

	// This chain follows kube-proxy's NAT, so the destination is a Service's endpoint.
	guard := r.filter("guard", nftables.ChainHookPrerouting)
	guard.add(in("lo"), accept)
	for _, tunnel := range tunnels {
		guard.add(in(tunnel), reply, accept)
		guard.add(in(tunnel), toThisHost, kubelet, accept)
		guard.add(in(tunnel), to(only(self)), ping, accept)
		guard.add(in(tunnel), to(h.Block), not(to(only(self))), accept)
		guard.add(in(tunnel), drop)
	}
	// The host's own rp_filter may be loose, and a machine on the LAN could then pose as a pod.
	for _, cluster := range h.Ranges {
		guard.add(from(cluster), forgedSource, drop)
	}
	guard.add(reply, accept)
	guard.add(from(h.Block), accept)
	nodePorts := r.chain(nodePortChain, "", nil, 0)
	for _, address := range h.Addresses {
		nodePorts.add(sentTo(address), accept)
	}
	guard.add(jump(nodePortChain))
	for _, cluster := range h.Ranges {
		guard.add(to(cluster), drop)
	}

	arriving, sent := r.destination()
	if h.InternalIP.IsValid() {
		arriving.add(to(only(self)), kubelet, dnat(h.InternalIP)) // the kubelet may listen on that address alone
	}
	if h.Hub.IsValid() {
		// kube-proxy takes a load balancer's address on every node, and would send the tunnel into itself.
		sent.add(to(only(h.Hub.Addr())), port(unix.IPPROTO_UDP, h.Hub.Port()), dnat(h.Hub.Addr()))
	}
	return r
}
