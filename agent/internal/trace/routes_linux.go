package trace

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/netfilter"
)

// route is the kernel's answer to the question of where a packet goes.
type route struct {
	to netip.Addr
	// err is set if it goes nowhere, and then only the fields above are.
	err             error
	prefix          netip.Prefix
	table           int
	local           bool
	gateway, source netip.Addr
	link            netlink.Link
}

func addressOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

func prefixOf(network *net.IPNet, like netip.Addr) netip.Prefix {
	if network == nil {
		return netip.PrefixFrom(like, 0).Masked()
	}
	length, _ := network.Mask.Size()
	return netip.PrefixFrom(addressOf(network.IP), length)
}

func familyOf(ip netip.Addr) int {
	if ip.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func lookUpRoute(to netip.Addr, options netlink.RouteGetOptions) route {
	resolved, err := netlink.RouteGetWithOptions(to.AsSlice(), &options)
	if err != nil || len(resolved) == 0 {
		return route{to: to, err: errors.Join(err, errors.New("no route"))}
	}
	first := resolved[0]
	r := route{to: to, table: first.Table, local: first.Type == unix.RTN_LOCAL, gateway: addressOf(first.Gw), source: addressOf(first.Src)}
	if via, ok := first.Via.(*netlink.Via); ok {
		r.gateway = addressOf(via.Addr)
	}
	options.FIBMatch = true
	if matched, err := netlink.RouteGetWithOptions(to.AsSlice(), &options); err == nil && len(matched) > 0 {
		r.prefix = prefixOf(matched[0].Dst, to)
	}
	r.link, r.err = netlink.LinkByIndex(first.LinkIndex)
	return r
}

func routeTo(to netip.Addr) route { return lookUpRoute(to, netlink.RouteGetOptions{}) }

func (r route) name() string { return r.link.Attrs().Name }

func (r route) isDefault() bool { return r.prefix.Bits() == 0 }

func (r route) isPolicy() bool { return r.table != unix.RT_TABLE_MAIN && !r.local }

func (r route) onBridge() bool { return r.link != nil && r.link.Type() == "bridge" && !r.local }

// UnfilteredLink returns the name of the link on which a pod reaches the node's other pods unseen by netfilter, if there is one.
func UnfilteredLink(pod netip.Addr) string {
	r := routeTo(pod)
	if r.err != nil || r.local {
		return ""
	}
	switch r.link.Type() {
	case "macvlan", "ipvlan":
		return r.name()
	case "bridge":
		if (sysctls{os.DirFS(procSys)}).bridgeSkipsNetfilter(r).Cause != "" {
			return r.name()
		}
	}
	return ""
}

// device returns the zero Link for the host itself.
func (r route) device() netfilter.Link {
	if r.link == nil || r.local {
		return netfilter.Link{}
	}
	return netfilter.Link{Index: r.link.Attrs().Index, Name: r.name(), Bridge: r.onBridge()}
}

// String writes the route as ip does.
func (r route) String() string {
	text := prefixText(r.prefix)
	if r.gateway.IsValid() {
		text += " via " + r.gateway.String()
	}
	return "`" + text + " dev " + r.name() + tableText(r.table) + "`"
}

func prefixText(p netip.Prefix) string {
	if p.Bits() == 0 {
		return "default"
	}
	return p.String()
}

func tableText(table int) string {
	if table == unix.RT_TABLE_MAIN {
		return ""
	}
	return fmt.Sprint(" table ", table)
}

// longestMatch returns the most specific route of any table that covers the address and is wanted, or nil.
func longestMatch(to netip.Addr, wanted func(netlink.Route) bool) (best *netlink.Route) {
	// What a failed or interrupted dump has delivered is still true.
	_ = netlink.RouteListFilteredIter(familyOf(to), &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE, func(r netlink.Route) bool {
		if p := prefixOf(r.Dst, to); p.Contains(to) && wanted(r) && (best == nil || p.Bits() > prefixOf(best.Dst, to).Bits()) {
			best = new(r)
		}
		return true
	})
	return best
}

// discarded reports whether a route or a routing rule made the lookup fail. A blackhole has the same error as a
// source address that the kernel will not accept.
func (r route) discarded() bool {
	if errors.Is(r.err, unix.EINVAL) {
		return longestMatch(r.to, func(r netlink.Route) bool { return r.Type == unix.RTN_BLACKHOLE }) != nil
	}
	return errors.Is(r.err, unix.EACCES) || errors.Is(r.err, unix.EHOSTUNREACH) || errors.Is(r.err, unix.ENETUNREACH)
}

// discard says why a lookup has failed. The kernel tells only the type of the route, by its error.
func (r route) discard() string {
	for _, kind := range []struct {
		name   string
		number int
		errno  unix.Errno
	}{{"blackhole", unix.RTN_BLACKHOLE, unix.EINVAL}, {"unreachable", unix.RTN_UNREACHABLE, unix.EHOSTUNREACH}, {"prohibit", unix.RTN_PROHIBIT, unix.EACCES}} {
		if !errors.Is(r.err, kind.errno) {
			continue
		}
		if match := longestMatch(r.to, func(r netlink.Route) bool { return r.Type == kind.number }); match != nil {
			return fmt.Sprintf("the route `%s %s%s` discards packets to %s", kind.name, prefixText(prefixOf(match.Dst, r.to)), tableText(match.Table), r.to)
		}
		return fmt.Sprintf("a routing rule of type %s discards packets to %s", kind.name, r.to)
	}
	return "the node has no route to " + r.to.String()
}

// neighbour returns the kernel's entry for the next hop, which is zero if there is none.
func (r route) neighbour() netlink.Neigh {
	hop := r.to
	if r.gateway.IsValid() {
		hop = r.gateway
	}
	neighbours, _ := netlink.NeighList(r.link.Attrs().Index, familyOf(hop))
	if i := slices.IndexFunc(neighbours, func(n netlink.Neigh) bool { return addressOf(n.IP) == hop }); i >= 0 {
		return neighbours[i]
	}
	return netlink.Neigh{}
}

func (r route) nextHopSilent() bool {
	return r.neighbour().State&(netlink.NUD_INCOMPLETE|netlink.NUD_FAILED) != 0
}

func (r route) hasCarrier() bool { return r.link.Attrs().RawFlags&unix.IFF_RUNNING != 0 }

// endsInLocalBridge reports whether the route leads to a bridge with only containers and VMs on it, none of which
// has the address.
func (r route) endsInLocalBridge() bool {
	if !r.onBridge() || r.gateway.IsValid() || r.neighbour().HardwareAddr != nil {
		return false
	}
	links, err := netlink.LinkList()
	return err == nil && !slices.ContainsFunc(links, func(l netlink.Link) bool {
		return l.Attrs().MasterIndex == r.link.Attrs().Index && !slices.Contains([]string{"veth", "tuntap", "dummy"}, l.Type())
	})
}

// linkDownFor looks for a link that would lead to the address if it were up. Its routes went when it was set down.
func linkDownFor(to netip.Addr) Finding {
	links, _ := netlink.LinkList()
	for _, link := range links {
		if link.Attrs().Flags&net.FlagUp != 0 || link.Type() == "dummy" {
			continue
		}
		addresses, _ := netlink.AddrList(link, familyOf(to))
		for _, a := range addresses {
			if network := prefixOf(a.IPNet, to).Masked(); network.Contains(to) {
				return found(api.CauseInterfaceDown, "the interface %s, which leads to %s, is down", link.Attrs().Name, network)
			}
		}
	}
	return Finding{}
}

// hairpinOff looks at the bridge's port for the address. A promiscuous bridge hands the frame to the host instead.
func (r route) hairpinOff() Finding {
	mac := r.neighbour().HardwareAddr
	if mac == nil || r.link.Attrs().Promisc != 0 {
		return Finding{}
	}
	entries, _ := netlink.NeighList(0, unix.AF_BRIDGE)
	for _, entry := range entries {
		if entry.MasterIndex != r.link.Attrs().Index || !slices.Equal(entry.HardwareAddr, mac) {
			continue
		}
		port, err := netlink.LinkByIndex(entry.LinkIndex)
		if err != nil {
			continue
		}
		if settings, err := netlink.LinkGetProtinfo(port); err == nil && !settings.Hairpin {
			return found(api.CauseHairpinOff, "hairpin mode is off on %s, the pod's port of the bridge %s", port.Attrs().Name, r.name())
		}
	}
	return Finding{}
}
