package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/network/footprint"
	"github.com/mooring-dev/mooring/network/internal/wg"
)

// host holds the networks that a machine has without us.
type host struct {
	networks []hostNetwork
	// addresses are its own, in order.
	addresses []netip.Addr
}

type hostNetwork struct {
	what      string
	addresses netip.Prefix
	// remote is set if a gateway leads there. A route such as 10.0.0.0/8 says nothing of which addresses are in use.
	remote bool
}

func readHost(pool netip.Prefix) (*host, error) {
	links, err1 := netlink.LinkList()
	routes, err2 := netlink.RouteList(nil, netlink.FAMILY_V4)
	addresses, err3 := netlink.AddrList(nil, netlink.FAMILY_V4)
	// A listing is interrupted whenever a pod comes or goes meanwhile, and the next one makes up for that.
	for _, err := range []error{err1, err2, err3} {
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, fmt.Errorf("read the host's networks: %w", err)
		}
	}
	byIndex := map[int]netlink.Link{}
	for _, link := range links {
		byIndex[link.Attrs().Index] = link
	}
	h := &host{}
	for _, route := range routes {
		link, destination := byIndex[route.LinkIndex], wg.Prefix(route.Dst)
		isPod := destination.IsSingleIP() && pool.Contains(destination.Addr())
		if link != nil && route.Protocol != footprint.RouteProtocol && destination.IsValid() && !isPod {
			h.networks = append(h.networks, hostNetwork{"the network on " + link.Attrs().Name, destination, route.Gw != nil || destination.Bits() <= 1})
		}
	}
	for _, a := range addresses {
		// In IPVS mode, a dummy link has every ClusterIP.
		if ip, link := wg.Prefix(a.IPNet).Addr(), byIndex[a.LinkIndex]; link != nil && link.Type() != "dummy" && !ip.IsLoopback() && !pool.Contains(ip) {
			h.addresses = append(h.addresses, ip)
		}
	}
	slices.SortFunc(h.addresses, netip.Addr.Compare)
	h.addresses = slices.Compact(h.addresses)
	return h, nil
}

// add notes one more address that the machine must reach without the tunnel. It may be zero.
func (h *host) add(what string, address netip.Addr) {
	h.networks = append(h.networks, hostNetwork{what: what, addresses: netip.PrefixFrom(address, address.BitLen())})
}

// withoutOverlaps returns the ranges that may be routed into the tunnel, and a problem if that is not all of them.
func (h *host) withoutOverlaps(ranges []netip.Prefix) (free []netip.Prefix, overlap podnet.Problem) {
	for _, r := range ranges {
		i := slices.IndexFunc(h.networks, func(n hostNetwork) bool {
			return n.addresses.Overlaps(r) && (!n.remote || n.addresses.Bits() >= r.Bits())
		})
		if i < 0 {
			free = append(free, r)
		} else if overlap.Reason == "" {
			overlap = podnet.Problem{Reason: podnet.RangeOverlap, Message: fmt.Sprintf("%s overlaps %s, %s", r, h.networks[i].what, h.networks[i].addresses)}
		}
	}
	return free, overlap
}
