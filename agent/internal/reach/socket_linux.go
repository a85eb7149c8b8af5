package reach

import (
	"cmp"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// limitSegments bounds the TCP segments of both directions, because the socket announces the limit to its peer.
func limitSegments(socket syscall.RawConn, size int) (err error) {
	controlErr := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, size) })
	return cmp.Or(controlErr, err)
}

// segmentSize returns how many bytes fill one of the connection's packets, or 0 if it is closed.
func segmentSize(conn net.Conn) (size int) {
	if socket, err := conn.(syscall.Conn).SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) { size, _ = unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG) })
	}
	return size
}
