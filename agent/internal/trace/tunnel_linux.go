package trace

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/internal/netfilter"
)

// tunnelSourcePort stands for the source port of a VXLAN packet, which is a hash of the flow inside.
const tunnelSourcePort = 49152

// tunnel looks for a rule that stops the packets in which a VXLAN overlay wraps the flow. To conntrack, each
// direction of the tunnel is a new connection.
func (x *inquiry) tunnel(ctx context.Context) Finding {
	vxlan, ok := x.server.link.(*netlink.Vxlan)
	if !ok {
		return Finding{}
	}
	peer, mac := addressOf(vxlan.Group), x.server.neighbour().HardwareAddr
	entries, _ := netlink.NeighList(vxlan.Index, unix.AF_BRIDGE)
	if i := slices.IndexFunc(entries, func(e netlink.Neigh) bool { return e.IP != nil && slices.Equal(e.HardwareAddr, mac) }); i >= 0 {
		peer = addressOf(entries[i].IP)
	}
	if !peer.IsValid() || peer.IsMulticast() {
		return Finding{}
	}
	underlay := routeTo(peer)
	if underlay.err != nil {
		return unroutable(underlay)
	}
	own := cmp.Or(addressOf(vxlan.SrcAddr), underlay.source)
	if own.BitLen() != peer.BitLen() {
		return Finding{}
	}
	blame := func(from, to netip.Addr, client, server netfilter.Link, destination string) func() Finding {
		outer := netfilter.Tuple{Source: netip.AddrPortFrom(from, tunnelSourcePort), Destination: netip.AddrPortFrom(to, uint16(vxlan.Port))}
		p := netfilter.Packet{
			Connection: netfilter.Connection{Protocol: unix.IPPROTO_UDP, Original: outer, Translated: outer},
			Step:       netfilter.Request, Client: client, Server: server, IsLocal: func(ip netip.Addr) bool { return ip == own },
		}
		name := fmt.Sprintf("the tunnel %s's packets to UDP port %d of %s", vxlan.Name, vxlan.Port, destination)
		return func() Finding { return x.blameRuleFor(ctx, p, name, blocks) }
	}
	return firstOf(blame(own, peer, netfilter.Link{}, underlay.device(), "the other node"), blame(peer, own, underlay.device(), netfilter.Link{}, "this node"))
}
