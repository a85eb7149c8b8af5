package netfilter

import (
	"net/netip"
	"os"
)

// match evaluates one of iptables' match extensions, which both back ends store in the same way. The offsets are
// those of the structs in the kernel's include/uapi/linux/netfilter/xt_NAME.h.
func (v *view) match(name string, revision uint8, info fields) Truth {
	switch {
	case name == "comment":
		return Yes
	case name == "tcp":
		inverted := info.uint8(11)
		flags := truth(v.tcpFlags()&info.uint8(9) == info.uint8(10)).invertedIf(inverted&4 != 0)
		option := max(Maybe, truth(info.uint8(8) == 0))
		return min(v.matchPorts(info, inverted), flags, option)
	case name == "udp":
		return v.matchPorts(info, info.uint8(8))
	case name == "multiport" && revision == 1:
		return v.matchMultiport(info)
	case name == "conntrack" && revision >= 2:
		return v.matchConntrack(info)
	case name == "state":
		return truth(info.uint32(0)&v.state != 0)
	case name == "mark" && revision == 1:
		return v.packet.equals(info.uint32(0), info.uint32(4)).invertedIf(info.uint8(8) != 0)
	case name == "connmark" && revision == 1:
		return min(truth(v.state != stateInvalid), v.connection.equals(info.uint32(0), info.uint32(4)).invertedIf(info.uint8(8) != 0))
	case name == "addrtype" && revision == 1 && info.uint32(4) < 4: // not limited to an interface
		is := func(ip netip.Addr, types uint16, inverted bool) Truth {
			return max(truth(types == 0), truth(types&(1<<v.addressType(ip)) != 0).invertedIf(inverted))
		}
		return min(is(v.Source.Addr(), info.uint16(0), info.uint32(4)&1 != 0), is(v.Destination.Addr(), info.uint16(2), info.uint32(4)&2 != 0))
	case name == "iprange" && revision == 1:
		within := func(ip netip.Addr, offset int, flags uint8) Truth {
			if ip == v.Unknown {
				return max(truth(flags&1 == 0), Maybe)
			}
			first, _ := netip.AddrFromSlice(info.bytes(offset, ip.BitLen()/8))
			last, _ := netip.AddrFromSlice(info.bytes(offset+16, ip.BitLen()/8))
			return max(truth(flags&1 == 0), truth(!ip.Less(first) && !last.Less(ip)).invertedIf(flags&0x10 != 0))
		}
		return min(within(v.Source.Addr(), 0, info.uint8(64)), within(v.Destination.Addr(), 32, info.uint8(64)>>1))
	case name == "owner" && revision == 1 && info.uint8(16) == 1 && v.fromSocket(): // by user alone
		uid := uint32(os.Geteuid())
		return truth(info.uint32(0) <= uid && uid <= info.uint32(4)).invertedIf(info.uint8(17) != 0)
	case name == "physdev" && !v.Client.Bridge && !v.Server.Bridge:
		return truth(info.uint8(65)&^info.uint8(64) == 0) // every condition must be inverted
	}
	return Maybe
}

func (v *view) matchPorts(info fields, inverted uint8) Truth {
	within := func(port uint16, offset int) Truth {
		return truth(info.uint16(offset) <= port && port <= info.uint16(offset+2))
	}
	return min(within(v.Source.Port(), 0).invertedIf(inverted&1 != 0), within(v.Destination.Port(), 4).invertedIf(inverted&2 != 0))
}

func (v *view) matchMultiport(info fields) Truth {
	const sourceOnly, destinationOnly = 0, 1
	found := false
	for i := 0; i < int(info.uint8(1)); i++ {
		first := info.uint16(2 + 2*i)
		if info.uint8(32+i) != 0 { // the start of a range
			i++
		}
		within := func(a netip.AddrPort) bool { return first <= a.Port() && a.Port() <= info.uint16(2+2*i) }
		found = found || info.uint8(0) != destinationOnly && within(v.Source) || info.uint8(0) != sourceOnly && within(v.Destination)
	}
	return truth(found).invertedIf(info.uint8(47) != 0)
}

func (v *view) matchConntrack(info fields) Truth {
	const (
		byState, byOriginalSource, byOriginalDestination, byStatus, stateAlias = 1 << 0, 1 << 2, 1 << 3, 1 << 6, 1 << 13
		// iptables counts SNAT and DNAT as states, two bits further up than they are in the status.
		natShift = 2
	)
	asked, inverted := info.uint16(146)&^stateAlias, info.uint16(148)
	inNetwork := func(ip netip.Addr, offset int) Truth {
		return v.inNetwork(ip, info.bytes(offset, 16), info.bytes(offset+16, 16))
	}
	result := Yes
	for flag, holds := range map[uint16]Truth{
		byState:               truth(uint32(info.uint16(150))&(v.state|v.status&(statusSNAT|statusDNAT)<<natShift) != 0),
		byStatus:              truth(uint32(info.uint16(152))&v.status != 0),
		byOriginalSource:      inNetwork(v.Original.Source.Addr(), 0),
		byOriginalDestination: inNetwork(v.Original.Destination.Addr(), 32),
	} {
		if asked&flag != 0 {
			result = min(result, holds.invertedIf(inverted&flag != 0))
		}
		asked &^= flag
	}
	return min(result, max(Maybe, truth(asked == 0)))
}

func equalUnderMask(got, want, mask []byte) bool {
	for i := range got {
		if (got[i]^want[i])&mask[i] != 0 {
			return false
		}
	}
	return true
}

// applyTarget notes what one of iptables' target extensions does. Those not listed, such as LOG, let the packet go on.
func (o *outcome) applyTarget(name string, revision uint8, info fields) {
	switch name {
	case "REJECT":
		o.effect = Rejects
	case "DNAT", "REDIRECT", "NETMAP", "TPROXY":
		o.effect, o.verdict = Redirects, verdictAccept
	case "SNAT":
		o.effect, o.verdict = SetsSource, verdictAccept
	case "MASQUERADE", "NFQUEUE", "SYNPROXY":
		o.verdict = verdictAccept // the packet leaves this base chain
	case "NOTRACK":
		o.effect = Untracks
	case "CT":
		if info.uint16(0)&3 != 0 { // --notrack, or its alias
			o.effect = Untracks
		}
	case "MARK":
		o.packet = o.packet.replace(info.uint32(4), mark{value: info.uint32(0)})
	case "CONNMARK":
		mode := info.uint8(12)
		if revision == 2 {
			mode = info.uint8(14)
		}
		const set, save = 0, 1
		switch connectionMask, packetMask := info.uint32(4), info.uint32(8); mode {
		case set:
			o.connection = o.connection.replace(connectionMask, mark{value: info.uint32(0)})
		case save:
			o.connection = o.connection.replace(connectionMask, o.packet.replace(^packetMask, mark{}))
		default:
			o.packet = o.packet.replace(packetMask, o.connection.replace(^connectionMask, mark{}))
		}
	}
}

// replace clears the bits of mask, and then flips those of by.
func (m mark) replace(mask uint32, by mark) mark {
	return mark{m.value&^mask ^ by.value, m.unknown&^mask | by.unknown}
}
