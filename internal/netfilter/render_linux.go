package netfilter

import (
	"cmp"
	"fmt"
	"math/bits"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// operand is something that a rule of nftables loads and compares.
type operand struct {
	name   string
	format func(value, mask []byte) string
}

// headerField locates an operand in a packet.
type headerField struct {
	is4          bool
	base, offset uint32
}

var (
	headerOperands = map[headerField]operand{
		{true, unix.NFT_PAYLOAD_NETWORK_HEADER, 9}:    {"ip protocol", formatProtocol},
		{true, unix.NFT_PAYLOAD_NETWORK_HEADER, 12}:   {"ip saddr", formatNetwork(net.IPv4len)},
		{true, unix.NFT_PAYLOAD_NETWORK_HEADER, 16}:   {"ip daddr", formatNetwork(net.IPv4len)},
		{false, unix.NFT_PAYLOAD_NETWORK_HEADER, 6}:   {"ip6 nexthdr", formatProtocol},
		{false, unix.NFT_PAYLOAD_NETWORK_HEADER, 8}:   {"ip6 saddr", formatNetwork(net.IPv6len)},
		{false, unix.NFT_PAYLOAD_NETWORK_HEADER, 24}:  {"ip6 daddr", formatNetwork(net.IPv6len)},
		{false, unix.NFT_PAYLOAD_TRANSPORT_HEADER, 0}: {"th sport", formatPort},
		{false, unix.NFT_PAYLOAD_TRANSPORT_HEADER, 2}: {"th dport", formatPort},
	}
	metaOperands = map[uint32]operand{
		unix.NFT_META_IIFNAME: {"iifname", formatName}, unix.NFT_META_OIFNAME: {"oifname", formatName},
		unix.NFT_META_IIF: {"iif", formatNumber}, unix.NFT_META_OIF: {"oif", formatNumber},
		unix.NFT_META_MARK: {"meta mark", formatNumber}, unix.NFT_META_SKUID: {"meta skuid", formatNumber},
		unix.NFT_META_L4PROTO: {"meta l4proto", formatProtocol},
	}
	conntrackOperands = map[uint32]operand{unix.NFT_CT_STATE: {"ct state", formatState}, unix.NFT_CT_MARK: {"ct mark", formatNumber}}
)

// render writes a rule much as nft would, which the agent's image lacks. What it cannot spell out becomes "...".
// The handle identifies the rule, so the text only has to let an operator recognize it.
func render(expressions attributes, family uint8) string {
	var (
		words  []string
		loaded []operand
		mask   []byte
	)
	say := func(text ...string) {
		words, loaded, mask = append(words, strings.Fields(strings.Join(text, " "))...), nil, nil
	}
	subject := func() string {
		var names []string
		for _, o := range loaded {
			names = append(names, cmp.Or(o.name, "..."))
		}
		return strings.Join(names, " . ")
	}
	value := func(data attributes) string {
		if len(loaded) != 1 || loaded[0].format == nil {
			return ""
		}
		return loaded[0].format(data.get(unix.NFTA_DATA_VALUE), mask)
	}
	not := map[bool]string{true: "!="}
	const familyTest = "meta nfproto"
	for _, e := range expressions.all() {
		switch name, a := e.string(unix.NFTA_EXPR_NAME), e.get(unix.NFTA_EXPR_DATA); name {
		case "payload":
			base := a.uint32(unix.NFTA_PAYLOAD_BASE)
			loaded = append(loaded, headerOperands[headerField{family == unix.NFPROTO_IPV4 && base == unix.NFT_PAYLOAD_NETWORK_HEADER, base, a.uint32(unix.NFTA_PAYLOAD_OFFSET)}])
		case "meta":
			if key := a.uint32(unix.NFTA_META_KEY); key == unix.NFT_META_NFPROTO {
				loaded = append(loaded, operand{name: familyTest})
			} else {
				loaded = append(loaded, metaOperands[key])
			}
		case "ct":
			loaded = append(loaded, conntrackOperands[a.uint32(unix.NFTA_CT_KEY)])
		case "bitwise":
			mask = a.get(unix.NFTA_BITWISE_MASK).get(unix.NFTA_DATA_VALUE)
		case "cmp":
			operator, data := a.uint32(unix.NFTA_CMP_OP), a.get(unix.NFTA_CMP_DATA)
			switch subject() {
			case familyTest: // nft adds this test by itself, and does not show it
				family = uint8(data.uint32(unix.NFTA_DATA_VALUE))
				say()
			case "ct state": // nft tests for a state by comparing its bit with zero
				say(subject(), not[operator == unix.NFT_CMP_EQ], value(data))
			default:
				say(subject(), map[uint32]string{unix.NFT_CMP_NEQ: "!=", unix.NFT_CMP_LT: "<", unix.NFT_CMP_LTE: "<=", unix.NFT_CMP_GT: ">", unix.NFT_CMP_GTE: ">="}[operator], value(data))
			}
		case "range":
			say(subject(), not[a.uint32(unix.NFTA_RANGE_OP) == unix.NFT_RANGE_NEQ], value(a.get(unix.NFTA_RANGE_FROM_DATA))+"-"+value(a.get(unix.NFTA_RANGE_TO_DATA)))
		case "lookup":
			set := "@" + a.string(unix.NFTA_LOOKUP_SET)
			if strings.HasPrefix(set, "@__") {
				set = "{ ... }"
			}
			if register := a.get(unix.NFTA_LOOKUP_DREG); register != nil && register.number() == unix.NFT_REG_VERDICT {
				set = "vmap " + set
			}
			say(subject(), not[a.uint32(unix.NFTA_LOOKUP_FLAGS)&unix.NFT_LOOKUP_F_INV != 0], set)
		case "immediate":
			if v := a.get(unix.NFTA_IMMEDIATE_DATA).get(unix.NFTA_DATA_VERDICT); v != nil {
				say(map[int32]string{nfDrop: "drop", nfAccept: "accept", unix.NFT_RETURN: "return"}[int32(v.uint32(unix.NFTA_VERDICT_CODE))])
			}
		case "match", "target":
			say("xt", name, a.string(unix.NFTA_MATCH_NAME))
		case "nat":
			say(map[uint32]string{unix.NFT_NAT_SNAT: "snat", unix.NFT_NAT_DNAT: "dnat"}[a.uint32(unix.NFTA_NAT_TYPE)])
		case "redir":
			say("redirect")
		default:
			say(name)
		}
	}
	return strings.Join(words, " ")
}

func formatNetwork(size int) func(value, mask []byte) string {
	return func(value, mask []byte) string {
		length := 8 * len(value) // nft loads only the bytes of a prefix that ends on a byte
		for _, b := range mask {
			length -= bits.OnesCount8(^b)
		}
		padded := make([]byte, size)
		copy(padded, value)
		ip, _ := netip.AddrFromSlice(padded)
		if length >= 8*size {
			return ip.String()
		}
		return netip.PrefixFrom(ip, length).String()
	}
}

func formatPort(value, _ []byte) string { return strconv.FormatUint(attributes(value).number(), 10) }

func formatProtocol(value, _ []byte) string {
	return cmp.Or(map[uint8]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp"}[fields(value).uint8(0)], formatPort(value, nil))
}

func formatName(value, _ []byte) string {
	if name := cString(value); len(name) < len(value) {
		return strconv.Quote(name)
	}
	return strconv.Quote(string(value) + "*")
}

func formatNumber(value, mask []byte) string {
	if mask != nil {
		return fmt.Sprintf("%#x/%#x", fields(value).uint32(0), fields(mask).uint32(0))
	}
	return strconv.FormatUint(uint64(fields(value).uint32(0)), 10)
}

func formatState(_, mask []byte) string {
	var states []string
	for i, name := range []string{"invalid", "established", "related", "new"} {
		if fields(mask).uint32(0)&(1<<i) != 0 {
			states = append(states, name)
		}
	}
	return cmp.Or(strings.Join(states, ","), "...")
}
