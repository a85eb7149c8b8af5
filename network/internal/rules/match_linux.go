package rules

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A clause is a match or an action. Each comment gives its form in nft's own language.
type clause = []expr.Any

const (
	sourceOffset, destinationOffset = 12, 16
	tcpFlagsOffset, tcpSYN          = 13, 0x02
	tcpOptionMSS                    = 2
	icmpEchoRequest                 = 8
)

var (
	accept     = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop       = clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	masquerade = clause{&expr.Masq{}}

	// ct state established,related
	reply = slices.Concat(clause{&expr.Ct{Key: expr.CtKeySTATE, Register: 1}},
		masked(native(expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)), compare(expr.CmpOpNeq, native(0)))
	// fib saddr . iif oif missing
	forgedSource = slices.Concat(clause{&expr.Fib{Register: 1, FlagSADDR: true, FlagIIF: true, ResultOIF: true}}, equals(native(0)))
	// fib daddr type local
	toThisHost = slices.Concat(clause{&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true}}, equals(native(unix.RTN_LOCAL)))
	// icmp type echo-request
	ping = slices.Concat(protocol(unix.IPPROTO_ICMP), load(expr.PayloadBaseTransportHeader, 0, 1), equals([]byte{icmpEchoRequest}))
)

func native(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }
func short(value uint16) []byte  { return binary.BigEndian.AppendUint16(nil, value) }

func load(base expr.PayloadBase, offset, length uint32) clause {
	return clause{&expr.Payload{DestRegister: 1, Base: base, Offset: offset, Len: length}}
}

func masked(mask []byte) clause {
	return clause{&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))}}
}

func compare(op expr.CmpOp, value []byte) clause {
	return clause{&expr.Cmp{Op: op, Register: 1, Data: value}}
}
func equals(value []byte) clause { return compare(expr.CmpOpEq, value) }

// iifname NAME
func in(link string) clause { return linkNamed(expr.MetaKeyIIFNAME, link) }

// oifname NAME
func out(link string) clause { return linkNamed(expr.MetaKeyOIFNAME, link) }

func linkNamed(key expr.MetaKey, link string) clause {
	name := make([]byte, unix.IFNAMSIZ)
	copy(name, link)
	return slices.Concat(clause{&expr.Meta{Key: key, Register: 1}}, equals(name))
}

func inRange(offset uint32, r netip.Prefix) clause {
	return slices.Concat(load(expr.PayloadBaseNetworkHeader, offset, net.IPv4len), masked(net.CIDRMask(r.Bits(), 32)), equals(r.Addr().AsSlice()))
}

// ip saddr RANGE
func from(r netip.Prefix) clause { return inRange(sourceOffset, r) }

// ip daddr RANGE
func to(r netip.Prefix) clause { return inRange(destinationOffset, r) }

func only(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

// not turns a match's last comparison into !=.
func not(match clause) clause {
	last := len(match) - 1
	return slices.Concat(match[:last], compare(expr.CmpOpNeq, match[last].(*expr.Cmp).Data))
}

// ct original ip daddr ADDRESS
func sentTo(address netip.Addr) clause {
	return slices.Concat(clause{&expr.Ct{Key: expr.CtKeyDST, Register: 1}}, equals(address.AsSlice()))
}

func protocol(number byte) clause {
	return slices.Concat(clause{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}}, equals([]byte{number}))
}

// tcp dport PORT, or udp dport PORT
func port(transport byte, number uint16) clause {
	return slices.Concat(protocol(transport), load(expr.PayloadBaseTransportHeader, 2, 2), equals(short(number)))
}

// jump CHAIN
func jump(chain string) clause { return clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

// snat to ADDRESS
func snat(address netip.Addr) clause {
	return clause{&expr.Immediate{Register: 1, Data: address.AsSlice()}, translate(expr.NATTypeSourceNAT)}
}

// dnat to ADDRESS
func dnat(address netip.Addr) clause {
	return clause{&expr.Immediate{Register: 1, Data: address.AsSlice()}, translate(expr.NATTypeDestNAT)}
}

// dnat to ip daddr map @NAME
func dnatByMap(name string) clause {
	return append(load(expr.PayloadBaseNetworkHeader, destinationOffset, net.IPv4len),
		&expr.Lookup{SourceRegister: 1, DestRegister: 1, IsDestRegSet: true, SetName: name}, translate(expr.NATTypeDestNAT))
}

func translate(kind expr.NATType) *expr.NAT {
	return &expr.NAT{Type: kind, Family: unix.NFPROTO_IPV4, RegAddrMin: 1}
}

// tcp flags & syn == syn tcp option maxseg size set SIZE. The kernel only ever lowers the size.
func clampMSS(size uint16) clause {
	return slices.Concat(protocol(unix.IPPROTO_TCP), load(expr.PayloadBaseTransportHeader, tcpFlagsOffset, 1), masked([]byte{tcpSYN}), equals([]byte{tcpSYN}), clause{
		&expr.Immediate{Register: 1, Data: short(size)},
		&expr.Exthdr{SourceRegister: 1, Op: expr.ExthdrOpTcpopt, Type: tcpOptionMSS, Offset: 2, Len: 2},
	})
}
