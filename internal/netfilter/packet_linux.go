package netfilter

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Truth is a value of three-valued logic, in which min is "and" and max is "or".
type Truth int8

// The values of Truth.
const (
	No Truth = iota
	Maybe
	Yes
)

func truth(b bool) Truth {
	if b {
		return Yes
	}
	return No
}

func (t Truth) not() Truth { return Yes - t }

func (t Truth) invertedIf(invert bool) Truth {
	if invert {
		return t.not()
	}
	return t
}

// Link is a network interface. The zero Link stands for the host's own sockets.
type Link struct {
	Index  int
	Name   string
	Bridge bool
}

var loopback = Link{Index: 1, Name: "lo"}

// Tuple is the source and destination of a packet.
type Tuple struct{ Source, Destination netip.AddrPort }

func (t Tuple) reversed() Tuple { return Tuple{t.Destination, t.Source} }

// Connection is a TCP or UDP flow through this host.
type Connection struct {
	Protocol uint8
	// Original is the request as the client sends it, and Translated is the request after all NAT.
	Original, Translated Tuple
	// Mark is the connection's mark in conntrack.
	Mark uint32
}

func (c Connection) is4() bool { return c.Original.Destination.Addr().Is4() }

func (c Connection) family() uint8 {
	if c.is4() {
		return unix.NFPROTO_IPV4
	}
	return unix.NFPROTO_IPV6
}

// Step is one of the packets that open a connection.
type Step string

// The steps, worded for a message.
const (
	Request Step = "the request"
	Reply   Step = "the reply"
	// FollowUp is the client's second packet, which a rule for new connections does not match.
	FollowUp Step = "the packets after the first"
)

// Packet is one Step of a Connection, and its way through the host.
type Packet struct {
	Connection
	Step Step
	// Client and Server lead to the two ends.
	Client, Server Link
	// FirstRoute is the link that the host chooses for its own packets before DNAT. OUTPUT chains see that one.
	FirstRoute Link
	// IsLocal reports whether an address is the host's.
	IsLocal func(netip.Addr) bool
	// Unknown, if set, stands in the Connection for another host's address that is not known. A condition on it is Maybe.
	Unknown netip.Addr
}

// hook is one of netfilter's five hooks, with the links that its rules see.
type hook struct {
	number  uint32
	in, out Link
}

func (p Packet) hooks() []hook {
	in, out, first := p.Client, p.Server, p.FirstRoute
	if p.Step == Reply {
		in, out, first = p.Server, p.Client, p.Client
	}
	receive := func(in Link) []hook {
		return []hook{{number: unix.NF_INET_PRE_ROUTING, in: in}, {number: unix.NF_INET_LOCAL_IN, in: in}}
	}
	send := func(out Link) []hook {
		if first == (Link{}) {
			first = out
		}
		return []hook{{number: unix.NF_INET_LOCAL_OUT, out: first}, {number: unix.NF_INET_POST_ROUTING, out: out}}
	}
	switch {
	case in == Link{} && out == Link{}:
		return append(send(loopback), receive(loopback)...)
	case in == Link{}:
		return send(out)
	case out == Link{}:
		return receive(in)
	}
	return []hook{{number: unix.NF_INET_PRE_ROUTING, in: in}, {unix.NF_INET_FORWARD, in, out}, {unix.NF_INET_POST_ROUTING, in, out}}
}

// mark is a packet's or a connection's mark, of which some bits may be unknown.
type mark struct{ value, unknown uint32 }

// set returns the mark after a rule that replaces it with next has, or may have, applied.
func (m mark) set(next mark, applied Truth) mark {
	if applied == Yes {
		return next
	}
	return mark{m.value, m.unknown | next.unknown | (m.value ^ next.value)}
}

func (m mark) equals(value, mask uint32) Truth {
	if (m.value&mask^value)&^(m.unknown&mask) != 0 {
		return No
	}
	if m.unknown&mask != 0 {
		return Maybe
	}
	return Yes
}

// marks are the part of a packet's state that rules change.
type marks struct{ packet, connection mark }

// The bits of conntrack's state and status, which nftables and iptables share.
const (
	stateInvalid     = 1 << 0
	stateEstablished = 1 << 1
	stateNew         = 1 << 3

	statusSeenReply = 1 << 1
	statusAssured   = 1 << 2
	statusConfirmed = 1 << 3
	statusSNAT      = 1 << 4
	statusDNAT      = 1 << 5
)

// view is a Packet as one chain sees it.
type view struct {
	Packet
	hook
	Tuple
	marks
	state, status uint32
}

// fromSocket reports whether the packet is the agent's own, so that rules can match its user.
func (v *view) fromSocket() bool {
	return v.Step != Reply && v.Client == Link{} && v.out != Link{}
}

func (v *view) addressType(ip netip.Addr) uint32 {
	if v.IsLocal(ip) {
		return unix.RTN_LOCAL
	}
	return unix.RTN_UNICAST
}

// inNetwork compares an address with a network and its mask, as iptables stores them.
func (v *view) inNetwork(ip netip.Addr, network, mask []byte) Truth {
	if ip == v.Unknown && slices.Max(mask[:ip.BitLen()/8]) != 0 {
		return Maybe
	}
	return truth(equalUnderMask(ip.AsSlice(), network, mask))
}

func (v *view) tcpFlags() byte {
	const syn, ack = 0x02, 0x10
	switch v.Step {
	case Request:
		return syn
	case Reply:
		return syn | ack
	default:
		return ack
	}
}

// header holds the bytes of a protocol header, and a mask of the bits that are known.
type header struct{ data, known [40]byte }

func (h *header) put(offset int, value ...byte) {
	for i, b := range value {
		h.data[offset+i], h.known[offset+i] = b, 0xff
	}
}

func (v *view) networkHeader() (h header) {
	protocol, source, destination := 6, 8, 24
	if v.is4() {
		protocol, source, destination = 9, 12, 16
		h.put(0, 0x45)
		h.put(6, 0x40, 0) // not a fragment
	}
	h.put(protocol, v.Protocol)
	if ip := v.Source.Addr(); ip != v.Unknown {
		h.put(source, ip.AsSlice()...)
	}
	if ip := v.Destination.Addr(); ip != v.Unknown {
		h.put(destination, ip.AsSlice()...)
	}
	return h
}

func (v *view) transportHeader() (h header) {
	h.put(0, portBytes(v.Source)...)
	h.put(2, portBytes(v.Destination)...)
	if v.Protocol == unix.IPPROTO_TCP {
		h.put(13, v.tcpFlags())
	}
	return h
}

func portBytes(a netip.AddrPort) []byte { return binary.BigEndian.AppendUint16(nil, a.Port()) }
