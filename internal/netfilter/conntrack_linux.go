package netfilter

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Entry is conntrack's record of a Connection. The kernel makes it once the request has passed every rule, and
// deletes it if the request is answered with a TCP reset.
type Entry struct {
	Connection
	// Replied is set once a reply has reached conntrack, even if it was dropped later.
	Replied bool
}

// Lookup returns the entry for a request, or nil if there is none. It does not list the table.
func Lookup(protocol uint8, original Tuple) (*Entry, error) {
	c := Connection{Protocol: protocol, Original: original}
	var source, destination uint16 = nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	if c.is4() {
		source, destination = nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	}
	reply, err := request{subsystem: unix.NFNL_SUBSYS_CTNETLINK, kind: nl.IPCTNL_MSG_CT_GET, family: c.family(), attributes: nested(nl.CTA_TUPLE_ORIG,
		nested(nl.CTA_TUPLE_IP, attribute(source, original.Source.Addr().AsSlice()...), attribute(destination, original.Destination.Addr().AsSlice()...)),
		nested(nl.CTA_TUPLE_PROTO, attribute(nl.CTA_PROTO_NUM, protocol),
			attribute(nl.CTA_PROTO_SRC_PORT, portBytes(original.Source)...), attribute(nl.CTA_PROTO_DST_PORT, portBytes(original.Destination)...)),
	)}.one()
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read conntrack: %w", err)
	}
	back := reply.get(nl.CTA_TUPLE_REPLY)
	end := func(address, port uint16) netip.AddrPort {
		ip, _ := netip.AddrFromSlice(back.get(nl.CTA_TUPLE_IP).get(address))
		return netip.AddrPortFrom(ip, uint16(back.get(nl.CTA_TUPLE_PROTO).uint32(port)))
	}
	c.Translated = Tuple{end(source, nl.CTA_PROTO_SRC_PORT), end(destination, nl.CTA_PROTO_DST_PORT)}.reversed()
	c.Mark = reply.uint32(nl.CTA_MARK)
	return &Entry{Connection: c, Replied: reply.uint32(nl.CTA_STATUS)&statusSeenReply != 0}, nil
}
