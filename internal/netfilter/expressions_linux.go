package netfilter

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// registersLen is the size of all the registers of nftables, the verdict's included.
const registersLen = 80

// machine runs the expressions of an nftables rule. Each bit of its registers is either known or not.
type machine struct {
	table              nftTable
	view               *view
	network, transport header
	data, known        [registersLen]byte
	outcome
}

func (m *machine) run(expressions attributes) outcome {
	m.outcome = outcome{matches: Yes, marks: m.view.marks}
	for _, e := range expressions.all() {
		name := bytes.TrimSuffix(e.get(unix.NFTA_EXPR_NAME), []byte{0})
		matches := m.execute(name, e.get(unix.NFTA_EXPR_DATA))
		if matches == Maybe {
			m.packets = nil // a counter ahead of this condition also counts packets that fail it
		}
		if m.matches = min(m.matches, matches); m.matches == No {
			break
		}
	}
	return m.outcome
}

// execute returns whether the rule goes on after the expression.
func (m *machine) execute(name []byte, a attributes) Truth {
	switch string(name) {
	case "payload":
		m.payload(a)
	case "meta":
		m.meta(a)
	case "ct":
		m.conntrack(a)
	case "fib":
		m.fib(a)
	case "bitwise":
		m.bitwise(a)
	case "immediate":
		m.assign(a.uint32(unix.NFTA_IMMEDIATE_DREG), a.get(unix.NFTA_IMMEDIATE_DATA))
	case "cmp":
		return m.compare(a.uint32(unix.NFTA_CMP_SREG), a.uint32(unix.NFTA_CMP_OP), a.get(unix.NFTA_CMP_DATA))
	case "range":
		register := a.uint32(unix.NFTA_RANGE_SREG)
		within := min(m.compare(register, unix.NFT_CMP_GTE, a.get(unix.NFTA_RANGE_FROM_DATA)), m.compare(register, unix.NFT_CMP_LTE, a.get(unix.NFTA_RANGE_TO_DATA)))
		return within.invertedIf(a.uint32(unix.NFTA_RANGE_OP) == unix.NFT_RANGE_NEQ)
	case "lookup":
		return m.lookup(a)
	case "match":
		return m.view.match(a.string(unix.NFTA_MATCH_NAME), uint8(a.uint32(unix.NFTA_MATCH_REV)), fields(a.get(unix.NFTA_MATCH_INFO)))
	case "target":
		m.applyTarget(a.string(unix.NFTA_TARGET_NAME), uint8(a.uint32(unix.NFTA_TARGET_REV)), fields(a.get(unix.NFTA_TARGET_INFO)))
	case "counter":
		m.packets = new(a.get(unix.NFTA_COUNTER_PACKETS).number())
	case "reject":
		m.effect = Rejects
	case "notrack":
		m.effect = Untracks
	case "nat", "redir", "tproxy":
		m.effect, m.verdict = Redirects, verdictAccept
		if string(name) == "nat" && a.uint32(unix.NFTA_NAT_TYPE) == unix.NFT_NAT_SNAT {
			m.effect = SetsSource
		}
	case "masq", "queue", "synproxy":
		m.verdict = verdictAccept // the packet leaves this base chain
	case "log", "flow_offload", "dup", "last":
	case "objref":
		return max(Maybe, truth(a.uint32(unix.NFTA_OBJREF_IMM_TYPE) == unix.NFT_OBJECT_COUNTER))
	case "dynset":
		// Only an update that carries expressions, such as a rate limit, can fail to match.
		const expressions = 10 // NFTA_DYNSET_EXPRESSIONS
		return max(Maybe, truth(a.get(unix.NFTA_DYNSET_EXPR) == nil && a.get(expressions) == nil))
	default:
		m.known = [registersLen]byte{}
		return Maybe
	}
	return Yes
}

// register returns the bytes from the start of a register, which has either a 16-byte or a 4-byte number.
func (m *machine) register(number uint32, length int) (data, known []byte) {
	start := int(number) * unix.NFT_REG_SIZE
	if number >= unix.NFT_REG32_00 {
		start = unix.NFT_REG_SIZE + int(number-unix.NFT_REG32_00)*unix.NFT_REG32_SIZE
	}
	start = min(start, registersLen)
	end := min(start+length, registersLen)
	return m.data[start:end], m.known[start:end]
}

// store fills a register, and pads it with zeros as the kernel does.
func (m *machine) store(number uint32, value ...byte) {
	data, known := m.register(number, align(len(value)))
	clear(data)
	copy(data, value)
	for i := range known {
		known[i] = 0xff
	}
}

func (m *machine) storeAddress(number uint32, ip netip.Addr) {
	if m.store(number, ip.AsSlice()...); ip == m.view.Unknown {
		m.forget(number)
	}
}

func (m *machine) storeNumber(number, value uint32) { m.storeMark(number, mark{value: value}) }

func (m *machine) storeMark(number uint32, value mark) {
	if data, known := m.register(number, 4); len(data) == 4 {
		binary.NativeEndian.PutUint32(data, value.value)
		binary.NativeEndian.PutUint32(known, ^value.unknown)
	}
}

func (m *machine) loadMark(number uint32) mark {
	data, known := m.register(number, 4)
	return mark{fields(data).uint32(0), ^fields(known).uint32(0)}
}

// forget makes a register unknown, and those after it, since the length of the value is unknown too.
func (m *machine) forget(number uint32) {
	_, known := m.register(number, registersLen)
	clear(known)
}

// load returns nil unless every bit is known.
func (m *machine) load(number uint32, length int) []byte {
	data, known := m.register(number, length)
	if bytes.Count(known, []byte{0xff}) != length {
		return nil
	}
	return data
}

func (m *machine) assign(register uint32, value attributes) {
	v := value.get(unix.NFTA_DATA_VERDICT)
	if v == nil {
		m.store(register, value.get(unix.NFTA_DATA_VALUE)...)
		return
	}
	switch m.target = v.string(unix.NFTA_VERDICT_CHAIN); int32(v.uint32(unix.NFTA_VERDICT_CODE)) {
	case nfDrop:
		m.effect = Drops
	case unix.NFT_JUMP:
		m.verdict = verdictJump
	case unix.NFT_GOTO:
		m.verdict = verdictGoto
	case unix.NFT_RETURN:
		m.verdict = verdictReturn
	case unix.NFT_CONTINUE, unix.NFT_BREAK:
	default:
		m.verdict = verdictAccept
	}
}

func (m *machine) payload(a attributes) {
	if a.get(unix.NFTA_PAYLOAD_DREG) == nil {
		return // it changes the packet
	}
	register, offset, length := a.uint32(unix.NFTA_PAYLOAD_DREG), int(a.uint32(unix.NFTA_PAYLOAD_OFFSET)), int(a.uint32(unix.NFTA_PAYLOAD_LEN))
	base, h := a.uint32(unix.NFTA_PAYLOAD_BASE), &m.network
	if base == unix.NFT_PAYLOAD_TRANSPORT_HEADER {
		h = &m.transport
	} else if base != unix.NFT_PAYLOAD_NETWORK_HEADER {
		h = nil
	}
	if h == nil || offset+length > len(h.data) {
		m.forget(register)
		return
	}
	m.store(register, h.data[offset:offset+length]...)
	_, known := m.register(register, length)
	copy(known, h.known[offset:])
}

func (m *machine) meta(a attributes) {
	v, key, register := m.view, a.uint32(unix.NFTA_META_KEY), a.uint32(unix.NFTA_META_DREG)
	if source := a.get(unix.NFTA_META_SREG); source != nil {
		if key == unix.NFT_META_MARK {
			m.packet = m.loadMark(uint32(source.number()))
		}
		return
	}
	switch {
	case key == unix.NFT_META_MARK:
		m.storeMark(register, m.packet)
	case key == unix.NFT_META_NFPROTO:
		m.store(register, v.family())
	case key == unix.NFT_META_L4PROTO:
		m.store(register, v.Protocol)
	case key == unix.NFT_META_PROTOCOL && v.is4():
		m.store(register, unix.ETH_P_IP>>8, unix.ETH_P_IP&0xff)
	case key == unix.NFT_META_PROTOCOL:
		m.store(register, unix.ETH_P_IPV6>>8, unix.ETH_P_IPV6&0xff)
	case key == unix.NFT_META_PKTTYPE:
		m.store(register, unix.PACKET_HOST)
	case key == unix.NFT_META_IIF:
		m.storeNumber(register, uint32(v.in.Index))
	case key == unix.NFT_META_OIF:
		m.storeNumber(register, uint32(v.out.Index))
	case key == unix.NFT_META_IIFNAME:
		m.store(register, v.in.paddedName()...)
	case key == unix.NFT_META_OIFNAME:
		m.store(register, v.out.paddedName()...)
	case key == unix.NFT_META_SKUID && v.fromSocket():
		m.storeNumber(register, uint32(os.Geteuid()))
	default:
		m.forget(register)
	}
}

func (l Link) paddedName() []byte {
	var name [unix.IFNAMSIZ]byte
	copy(name[:], l.Name)
	return name[:]
}

func (m *machine) conntrack(a attributes) {
	v, key, register := m.view, a.uint32(unix.NFTA_CT_KEY), a.uint32(unix.NFTA_CT_DREG)
	if source := a.get(unix.NFTA_CT_SREG); source != nil {
		if key == unix.NFT_CT_MARK {
			m.connection = m.loadMark(uint32(source.number()))
		}
		return
	}
	original := a.uint32(unix.NFTA_CT_DIRECTION) == 0
	switch {
	case key == unix.NFT_CT_STATE:
		m.storeNumber(register, v.state)
	case v.state == stateInvalid:
		m.forget(register)
	case key == unix.NFT_CT_STATUS:
		m.storeNumber(register, v.status)
	case key == unix.NFT_CT_MARK:
		m.storeMark(register, m.connection)
	case key == unix.NFT_CT_DIRECTION && v.Step == Reply:
		m.store(register, 1)
	case key == unix.NFT_CT_DIRECTION:
		m.store(register, 0)
	case key == unix.NFT_CT_PROTOCOL:
		m.store(register, v.Protocol)
	case original && (key == unix.NFT_CT_SRC || key == unix.NFT_CT_SRC_IP || key == unix.NFT_CT_SRC_IP6):
		m.storeAddress(register, v.Original.Source.Addr())
	case original && (key == unix.NFT_CT_DST || key == unix.NFT_CT_DST_IP || key == unix.NFT_CT_DST_IP6):
		m.storeAddress(register, v.Original.Destination.Addr())
	case original && key == unix.NFT_CT_PROTO_DST:
		m.store(register, portBytes(v.Original.Destination)...)
	default:
		m.forget(register)
	}
}

func (m *machine) fib(a attributes) {
	switch register, flags := a.uint32(unix.NFTA_FIB_DREG), a.uint32(unix.NFTA_FIB_FLAGS); {
	case a.uint32(unix.NFTA_FIB_RESULT) != unix.NFT_FIB_RESULT_ADDRTYPE:
		m.forget(register)
	case flags == unix.NFTA_FIB_F_SADDR:
		m.storeNumber(register, m.view.addressType(m.view.Source.Addr()))
	case flags == unix.NFTA_FIB_F_DADDR:
		m.storeNumber(register, m.view.addressType(m.view.Destination.Addr()))
	default:
		m.forget(register)
	}
}

func (m *machine) bitwise(a attributes) {
	mask, xor := a.get(unix.NFTA_BITWISE_MASK).get(unix.NFTA_DATA_VALUE), a.get(unix.NFTA_BITWISE_XOR).get(unix.NFTA_DATA_VALUE)
	from, fromKnown := m.register(a.uint32(unix.NFTA_BITWISE_SREG), len(mask))
	to, toKnown := m.register(a.uint32(unix.NFTA_BITWISE_DREG), len(mask))
	if mask == nil || len(xor) != len(mask) || len(from) != len(to) { // a shift, or an operation on two registers
		m.forget(a.uint32(unix.NFTA_BITWISE_DREG))
		return
	}
	for i := range to {
		to[i], toKnown[i] = from[i]&mask[i]^xor[i], fromKnown[i]|^mask[i]
	}
}

func (m *machine) compare(register, operator uint32, operand attributes) Truth {
	want := operand.get(unix.NFTA_DATA_VALUE)
	got := m.load(register, len(want))
	if operator == unix.NFT_CMP_EQ || operator == unix.NFT_CMP_NEQ {
		equal := max(Maybe, truth(got != nil))
		data, known := m.register(register, len(want))
		for i := range data {
			equal = min(equal, truth((data[i]^want[i])&known[i] == 0))
		}
		return equal.invertedIf(operator == unix.NFT_CMP_NEQ)
	}
	if got == nil {
		return Maybe
	}
	order := slices.Compare(got, want)
	return truth(order < 0 && (operator == unix.NFT_CMP_LT || operator == unix.NFT_CMP_LTE) ||
		order > 0 && (operator == unix.NFT_CMP_GT || operator == unix.NFT_CMP_GTE) ||
		order == 0 && (operator == unix.NFT_CMP_LTE || operator == unix.NFT_CMP_GTE))
}

func (m *machine) lookup(a attributes) Truth {
	element, found := m.table.element(a.string(unix.NFTA_LOOKUP_SET), func(length int) []byte { return m.load(a.uint32(unix.NFTA_LOOKUP_SREG), length) })
	switch register := a.get(unix.NFTA_LOOKUP_DREG); {
	case register == nil, found == No:
	case found == Yes:
		m.assign(uint32(register.number()), element.get(unix.NFTA_SET_ELEM_DATA))
	case register.number() == unix.NFT_REG_VERDICT:
		m.verdict = verdictAccept // of all the verdicts that the map may hold, this one blames no rule
	default:
		m.forget(uint32(register.number()))
	}
	return found.invertedIf(a.uint32(unix.NFTA_LOOKUP_FLAGS)&unix.NFT_LOOKUP_F_INV != 0)
}
