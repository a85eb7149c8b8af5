package trace

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/netfilter"
)

const (
	// answerTime is long enough for a satellite link.
	answerTime = time.Second
	// podInterface is the name that every container runtime gives to a pod's interface.
	podInterface = "eth0"
)

// attempt is one repetition of a Flow.
type attempt struct {
	netfilter.Tuple
	// err is nil if the attempt was answered.
	err error
	// entry is nil if conntrack has none, or if conntrackErr is set.
	entry        *netfilter.Entry
	conntrackErr error
}

func (a attempt) refused() bool { return errors.Is(a.err, unix.ECONNREFUSED) }

func (f Flow) protocol() uint8 {
	if f.Datagram != nil {
		return unix.IPPROTO_UDP
	}
	return unix.IPPROTO_TCP
}

// open returns a new socket of the flow's origin. It does not use package net, which hides the port of a
// connection that fails.
func (f Flow) open(ctx context.Context) (*os.File, error) {
	protocol, kind := "tcp", unix.SOCK_STREAM
	if f.Datagram != nil {
		protocol, kind = "udp", unix.SOCK_DGRAM
	}
	network := protocol + "6"
	if f.To.Addr().Is4() {
		network = protocol + "4"
	}
	fd, err := unix.Socket(familyOf(f.To.Addr()), kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), network)
	if f.Control != nil {
		raw, _ := socket.SyscallConn() // it fails only on a nil file
		if err := f.Control(ctx, network, f.To.String(), raw); err != nil {
			socket.Close()
			return nil, err
		}
	}
	return socket, nil
}

// repeat makes n attempts at once, and waits until all have ended or the time is up.
func (f Flow) repeat(ctx context.Context, n int, wait time.Duration) ([]attempt, error) {
	sockets := make([]int, n)
	for i := range sockets {
		socket, err := f.open(ctx)
		if err != nil {
			return nil, fmt.Errorf("cannot open a socket: %w", err)
		}
		defer socket.Close()
		sockets[i] = int(socket.Fd())
	}
	attempts := make([]attempt, n)
	for i, fd := range sockets {
		attempts[i] = f.start(fd)
	}
	deadline := time.Now().Add(wait)
	for i, fd := range sockets {
		a := &attempts[i]
		if a.err == nil {
			a.err = f.await(fd, deadline)
		}
		if a.Source.IsValid() {
			a.entry, a.conntrackErr = netfilter.Lookup(f.protocol(), a.Tuple)
		}
	}
	return attempts, ctx.Err()
}

// start sends the request. The attempt has no source if the origin has no route.
func (f Flow) start(fd int) attempt {
	a := attempt{Tuple: netfilter.Tuple{Destination: f.To}}
	var to unix.Sockaddr = &unix.SockaddrInet6{Addr: f.To.Addr().As16(), Port: int(f.To.Port())}
	if f.To.Addr().Is4() {
		to = &unix.SockaddrInet4{Addr: f.To.Addr().As4(), Port: int(f.To.Port())}
	}
	if a.err = unix.SetNonblock(fd, true); a.err != nil {
		return a
	}
	if err := unix.Connect(fd, to); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		a.err = err
	} else if f.Datagram != nil {
		_, a.err = unix.Write(fd, f.Datagram)
	}
	switch local, _ := unix.Getsockname(fd); local := local.(type) {
	case *unix.SockaddrInet4:
		a.Source = netip.AddrPortFrom(netip.AddrFrom4(local.Addr), uint16(local.Port))
	case *unix.SockaddrInet6:
		a.Source = netip.AddrPortFrom(netip.AddrFrom16(local.Addr), uint16(local.Port))
	}
	if a.Source.Addr().IsUnspecified() {
		a.Source = netip.AddrPort{}
	}
	return a
}

func (f Flow) await(fd int, deadline time.Time) error {
	event := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
	if f.Datagram != nil {
		event[0].Events = unix.POLLIN
	}
	for {
		ready, err := unix.Poll(event, int(max(time.Until(deadline).Milliseconds(), 0)))
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case ready == 0:
			return unix.ETIMEDOUT
		}
		code, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
		if code != 0 {
			return unix.Errno(code)
		}
		return err
	}
}

// podLinkDown asks through one of the pod's sockets, since the agent cannot enter the pod's network namespace.
func (f Flow) podLinkDown(ctx context.Context) Finding {
	socket, err := f.open(ctx)
	if err != nil {
		return Finding{}
	}
	defer socket.Close()
	request, _ := unix.NewIfreq(podInterface) // it fails only on a long name
	switch {
	case unix.IoctlIfreq(int(socket.Fd()), unix.SIOCGIFFLAGS, request) != nil:
	case request.Uint16()&unix.IFF_UP == 0:
		return found(api.CauseInterfaceDown, "the pod's interface %s is down", podInterface)
	case request.Uint16()&unix.IFF_RUNNING == 0:
		return found(api.CauseInterfaceDown, "the pod's interface %s has no carrier: its peer on the node is down", podInterface)
	}
	return Finding{}
}

// answersHost reports whether an endpoint answers a connection that the host makes to it directly.
func (f Flow) answersHost(ctx context.Context, endpoint netip.AddrPort) bool {
	attempts, err := Flow{To: endpoint, Datagram: f.Datagram}.repeat(ctx, 1, answerTime)
	return err == nil && attempts[0].err == nil
}
