// Package strictdial opens TCP connections that fail if their first SYN is lost.
//
// A timeout cannot tell a dropped packet from a client that had to wait for the CPU. The kernel can: within the lab
// it completes a handshake without scheduling either process, so its timer for a SYN runs out only if a packet was dropped.
package strictdial

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"
)

// synTimer is a little under the second for which the kernel waits for an answer to a SYN. A SYN that is sent again sooner
// was answered: a server that still holds its port in TIME-WAIT sends an ACK, and the client resets that and repeats at once.
const synTimer = 900 * time.Millisecond

// ErrRetransmitted means that the connection opened, but only after the kernel had sent its SYN again.
var ErrRetransmitted = errors.New("the first SYN got no answer")

// Dial connects to a TCP address. If nothing answers, the kernel ends the attempt after three seconds.
func Dial(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{Control: func(_, _ string, socket syscall.RawConn) error { return control(socket, retryOnce) }}
	started := time.Now()
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil || time.Since(started) < synTimer {
		return conn, err
	}
	socket, err := conn.(*net.TCPConn).SyscallConn()
	if err == nil {
		err = control(socket, checkRetransmissions)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func control(socket syscall.RawConn, do func(fd int) error) error {
	var result error
	if err := socket.Control(func(fd uintptr) { result = do(int(fd)) }); err != nil {
		return err
	}
	return result
}
