package strictdial

import "golang.org/x/sys/unix"

// retryOnce keeps the kernel's backoff from stretching a measured outage far past its end.
func retryOnce(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_SYNCNT, 1) }

// checkRetransmissions must run before any data is sent, so that the counter covers only the handshake.
func checkRetransmissions(fd int) error {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err == nil && info.Total_retrans > 0 {
		return ErrRetransmitted
	}
	return err
}
