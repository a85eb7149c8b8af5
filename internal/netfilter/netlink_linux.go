package netfilter

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"
	"slices"

	"golang.org/x/sys/unix"
)

// attributes is a list of netlink attributes, or the value of one. It is read in place, and a missing or short
// value reads as zero.
type attributes []byte

func align(length int) int { return (length + 3) &^ 3 }

func (a attributes) all() iter.Seq2[uint16, attributes] {
	return func(yield func(uint16, attributes) bool) {
		for rest := a; len(rest) >= unix.NLA_HDRLEN; {
			length, kind := int(binary.NativeEndian.Uint16(rest)), binary.NativeEndian.Uint16(rest[2:])
			if length < unix.NLA_HDRLEN || length > len(rest) ||
				!yield(kind&^(unix.NLA_F_NESTED|unix.NLA_F_NET_BYTEORDER), rest[unix.NLA_HDRLEN:length]) {
				return
			}
			rest = rest[min(align(length), len(rest)):]
		}
	}
}

// get returns nil if there is no such attribute.
func (a attributes) get(want uint16) attributes {
	for kind, value := range a.all() {
		if kind == want {
			return value
		}
	}
	return nil
}

func (a attributes) number() (n uint64) {
	for _, b := range a {
		n = n<<8 | uint64(b)
	}
	return n
}

func (a attributes) uint32(kind uint16) uint32 { return uint32(a.get(kind).number()) }

func (a attributes) string(kind uint16) string { return cString(a.get(kind)) }

func cString(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return string(text)
}

func attribute(kind uint16, value ...byte) []byte {
	a := make([]byte, align(unix.NLA_HDRLEN+len(value)))
	binary.NativeEndian.PutUint16(a, uint16(unix.NLA_HDRLEN+len(value)))
	binary.NativeEndian.PutUint16(a[2:], kind)
	copy(a[unix.NLA_HDRLEN:], value)
	return a
}

func named(kind uint16, name string) []byte { return attribute(kind, append([]byte(name), 0)...) }

func nested(kind uint16, children ...[]byte) []byte {
	return attribute(kind|unix.NLA_F_NESTED, slices.Concat(children...)...)
}

// request is a question to nfnetlink.
type request struct {
	subsystem, kind uint16
	family          uint8
	dump            bool
	attributes      []byte
}

// nfgenmsgLen is the size of the header that follows netlink's own: family, version and two unused bytes.
const nfgenmsgLen = 4

// each calls visit with each reply until it returns false. The attributes are valid only during the call.
// The netlink libraries collect a whole dump first, which for a large rule set does not fit in the agent's memory.
func (r request) each(visit func(family uint8, a attributes) bool) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	header := unix.NlMsghdr{Len: uint32(unix.NLMSG_HDRLEN + nfgenmsgLen + len(r.attributes)), Type: r.subsystem<<8 | r.kind, Flags: unix.NLM_F_REQUEST}
	if r.dump {
		header.Flags |= unix.NLM_F_DUMP
	}
	wire, _ := binary.Append(nil, binary.NativeEndian, header) // it fails only on a type of no fixed size
	wire = slices.Concat(wire, []byte{r.family, unix.NFNETLINK_V0, 0, 0}, r.attributes)
	if err := unix.Sendto(fd, wire, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	buffer := takeBatch()
	defer buffer.release()
	for {
		// The kernel queues each batch during the system call before, so there is never anything to wait for.
		n, _, err := unix.Recvfrom(fd, buffer[:], unix.MSG_DONTWAIT)
		if err != nil {
			return err
		}
		for rest := buffer[:n]; len(rest) > 0; {
			length := int(fields(rest).uint32(0))
			if length < unix.NLMSG_HDRLEN+nfgenmsgLen || length > len(rest) {
				return errors.New("the kernel sent a malformed message")
			}
			body := rest[unix.NLMSG_HDRLEN:length]
			if kind := fields(rest).uint16(4); kind == unix.NLMSG_DONE || kind == unix.NLMSG_ERROR {
				if code := int32(fields(body).uint32(0)); code < 0 {
					return unix.Errno(-code)
				}
				return nil
			}
			if !visit(body[0], body[nfgenmsgLen:]) || !r.dump {
				return nil
			}
			rest = rest[min(align(length), len(rest)):]
		}
	}
}

// batch is as large as the kernel makes one part of a dump.
type batch [32 << 10]byte

// spareBatches holds enough for the requests that one walk has open at a time. A sync.Pool would drop them at each
// garbage collection, which is when memory is short.
var spareBatches = make(chan *batch, 4)

func takeBatch() *batch {
	select {
	case b := <-spareBatches:
		return b
	default:
		return new(batch)
	}
}

func (b *batch) release() {
	select {
	case spareBatches <- b:
	default:
	}
}

// one returns the only reply.
func (r request) one() (reply attributes, err error) {
	err = r.each(func(_ uint8, a attributes) bool {
		reply = slices.Clone(a)
		return false
	})
	return reply, err
}

// fields is a C struct in the host's byte order. A field beyond its end reads as zero.
type fields []byte

func (f fields) bytes(offset, length int) []byte {
	if offset+length > len(f) {
		return make([]byte, length)
	}
	return f[offset : offset+length]
}

func (f fields) uint8(offset int) uint8   { return f.bytes(offset, 1)[0] }
func (f fields) uint16(offset int) uint16 { return binary.NativeEndian.Uint16(f.bytes(offset, 2)) }
func (f fields) uint32(offset int) uint32 { return binary.NativeEndian.Uint32(f.bytes(offset, 4)) }
func (f fields) uint64(offset int) uint64 { return binary.NativeEndian.Uint64(f.bytes(offset, 8)) }
