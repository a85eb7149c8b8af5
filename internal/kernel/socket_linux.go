package kernel

import (
	"errors"
	"slices"
	"syscall"

	"github.com/mdlayher/netlink"
	"github.com/mdlayher/netlink/nlenc"
	"golang.org/x/sys/unix"
)

// socket is a netlink connection that is opened on first use.
type socket struct{ conn *netlink.Conn }

func (s *socket) execute(protocol int, request netlink.Message) ([]netlink.Message, error) {
	if s.conn == nil {
		conn, err := netlink.Dial(protocol, nil)
		if err != nil {
			return nil, err
		}
		s.conn = conn
	}
	replies, err := s.conn.Execute(request)
	if err != nil && !errors.Is(err, unix.ENOENT) {
		s.close() // it may still hold part of a reply
	}
	return replies, err
}

func (s *socket) close() {
	if s.conn != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
}

// dump visits the replies to a request until visit returns false. The kernel produces a dump in batches as it is
// read, so a long one takes no memory, and costs nothing past the point where the socket is closed.
func dump(protocol int, request netlink.Message, visit func(reply []byte) bool) error {
	request.Header.Flags |= netlink.Dump
	request.Header.Length = uint32(unix.NLMSG_HDRLEN + len(request.Data))
	wire, err := request.MarshalBinary()
	if err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.Sendto(fd, wire, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	// The kernel queues each batch, of at most 32 KiB, during the call before the one that reads it. The first
	// is smaller, which makes it cheap to read only the start.
	for batch := make([]byte, 8<<10); ; batch = slices.Grow(batch[:0], 32<<10)[:32<<10] {
		n, _, err := unix.Recvfrom(fd, batch, unix.MSG_DONTWAIT)
		if err != nil {
			return err
		}
		replies, err := syscall.ParseNetlinkMessage(batch[:n])
		if err != nil {
			return errors.New("the kernel sent a malformed list")
		}
		for _, reply := range replies {
			last := reply.Header.Type == unix.NLMSG_DONE || reply.Header.Type == unix.NLMSG_ERROR
			if last && len(reply.Data) >= 4 && nlenc.Int32(reply.Data[:4]) < 0 {
				return unix.Errno(-nlenc.Int32(reply.Data[:4]))
			}
			if last || !visit(reply.Data) {
				return nil
			}
		}
	}
}

// unsupported reports whether an error says that the kernel lacks a netlink subsystem.
func unsupported(err error) bool {
	return errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL)
}

// attribute returns the value of the first netlink attribute of a kind, or nil.
func attribute(attributes []byte, kind uint16) []byte {
	for decoder, err := netlink.NewAttributeDecoder(attributes); err == nil && decoder.Next(); {
		if decoder.Type() == kind {
			return decoder.Bytes()
		}
	}
	return nil
}
