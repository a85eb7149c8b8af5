package kernel

import (
	"errors"

	"github.com/mdlayher/netlink"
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

// unsupported reports whether an error says that the kernel lacks a netlink subsystem.
func unsupported(err error) bool {
	return errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL)
}
