package lend

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// kind holds the arguments of socket(2).
type kind struct{ domain, typ, protocol int }

// kinds are the only sockets that are lent.
var kinds = map[string]kind{
	"tcp4": {unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_TCP},
	"tcp6": {unix.AF_INET6, unix.SOCK_STREAM, unix.IPPROTO_TCP},
	"udp4": {unix.AF_INET, unix.SOCK_DGRAM, unix.IPPROTO_UDP},
	"udp6": {unix.AF_INET6, unix.SOCK_DGRAM, unix.IPPROTO_UDP},
}

func sendSocket(conn *net.UnixConn, network string) error {
	k, known := kinds[network]
	if !known {
		return fmt.Errorf("the agent asked for a socket of the unknown network %q", network)
	}
	fd, err := unix.Socket(k.domain, k.typ|unix.SOCK_CLOEXEC, k.protocol)
	if err != nil {
		return fmt.Errorf("cannot make a %s socket: %w", network, err)
	}
	defer unix.Close(fd)
	_, _, err = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(fd), nil)
	return err
}

func receiveSocket(conn *net.UnixConn) (*os.File, error) {
	// There is room for exactly one descriptor, so the kernel closes any others.
	control := make([]byte, unix.CmsgLen(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	if n == len(control) {
		header, data, _, _ := unix.ParseOneSocketControlMessage(control) // an error leaves a header that is refused next
		if fds, err := unix.ParseUnixRights(&unix.SocketControlMessage{Header: header, Data: data}); err == nil && len(fds) == 1 {
			return os.NewFile(uintptr(fds[0]), "socket"), nil
		}
	}
	return nil, errors.New("the probe sent no socket")
}

func isSocketOf(socket *os.File, network string) bool {
	option := func(name int) int {
		value, _ := unix.GetsockoptInt(int(socket.Fd()), unix.SOL_SOCKET, name) // what is no socket matches no kind
		return value
	}
	return kind{option(unix.SO_DOMAIN), option(unix.SO_TYPE), option(unix.SO_PROTOCOL)} == kinds[network]
}

// replaceSocket makes own's descriptor refer to the lent socket.
func replaceSocket(own syscall.RawConn, lent *os.File) (err error) {
	fd := int(lent.Fd())
	controlErr := own.Control(func(target uintptr) {
		err = cmp.Or(unix.SetNonblock(fd, true), unix.Dup3(fd, int(target), unix.O_CLOEXEC))
	})
	return cmp.Or(controlErr, err)
}

// isProbe reports whether the peer runs as the probe's user, or as the agent's own.
func isProbe(conn *net.UnixConn) (is bool) {
	raw, err := conn.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		is = err == nil && (peer.Uid == ProbeUID || int(peer.Uid) == os.Geteuid())
	}) == nil && is
}
