//go:build linux

package network_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/test/expect"
)

// testPort is free in every pod and on every host, and each Service leads to it.
const testPort = 7000

// place calls a function in the network namespace of a host or a pod.
type place func(func() error) error

func (n *node) inPod(f func() error) error { return n.InPod(n.pod, f) }

func at(host string) string { return net.JoinHostPort(host, strconv.Itoa(testPort)) }

// connection opens one from a place to an address, which must lead to the other place, and returns both of its ends.
func connection(from, to place, address string) (client, server net.Conn, err error) {
	var listener net.Listener
	if err := to(func() (err error) { listener, err = net.Listen("tcp4", at("")); return err }); err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	if err := from(func() (err error) { client, err = net.DialTimeout("tcp4", at(address), 3*time.Second); return err }); err != nil {
		return nil, nil, err
	}
	if err = listener.(*net.TCPListener).SetDeadline(time.Now().Add(3 * time.Second)); err == nil {
		server, err = listener.Accept()
	}
	return client, server, err
}

// expectSource fails the test unless a connection arrives from this address.
func expectSource(t *testing.T, what string, from, to place, address, want string) {
	t.Helper()
	client, server, err := connection(from, to, address)
	if err != nil {
		t.Errorf("%s: %v", what, err)
		return
	}
	defer client.Close()
	defer server.Close()
	if got, _, _ := net.SplitHostPort(server.RemoteAddr().String()); got != want {
		t.Errorf("%s: the source is %s, want %s", what, got, want)
	}
}

// transfer sends random bytes one way, and compares what arrives.
func transfer(from, to net.Conn, size int, limit time.Duration) error {
	sent, received := make([]byte, size), make([]byte, size)
	_, _ = rand.Read(sent)
	if err := errors.Join(from.SetDeadline(time.Now().Add(limit)), to.SetDeadline(time.Now().Add(limit))); err != nil {
		return err
	}
	written := make(chan error, 1)
	go func() {
		_, err := from.Write(sent)
		written <- err
	}()
	_, err := io.ReadFull(to, received)
	if err = errors.Join(err, <-written); err == nil && !bytes.Equal(sent, received) {
		return errors.New("other bytes arrived than were sent")
	}
	return err
}

// datagram is one way of sending UDP. A guard is judged by one direction, so that a lost reply cannot pass for it.
type datagram struct {
	from, to place
	address  string
	// source, if set, is forged.
	source string
	size   int
	// before, if set, is called before each try.
	before func()
}

// send tries for two seconds, and returns the source that the first to arrive has, or "".
func (d datagram) send(t *testing.T) string {
	t.Helper()
	var receiver net.PacketConn
	expect.Must(t, d.to(func() (err error) { receiver, err = net.ListenPacket("udp4", at("")); return err }))
	defer receiver.Close()
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) }), err)
	}}
	if d.source != "" {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(d.source), 0))
	}
	payload, buffer := make([]byte, max(d.size, 16)), make([]byte, 1<<16)
	_, _ = rand.Read(payload)
	for range 4 {
		if d.before != nil {
			d.before()
		}
		expect.Must(t, d.from(func() error {
			conn, err := dialer.DialContext(context.Background(), "udp4", at(d.address))
			if err != nil {
				return fmt.Errorf("the test cannot even send: %w", err)
			}
			_, _ = conn.Write(payload) // a guard on the sender's own host fails the write
			return conn.Close()
		}))
		expect.Must(t, receiver.SetDeadline(time.Now().Add(500*time.Millisecond)))
		if n, sender, err := receiver.ReadFrom(buffer); err == nil && bytes.Equal(buffer[:n], payload) {
			return sender.(*net.UDPAddr).IP.String()
		}
	}
	return ""
}

func (d datagram) arrives(t *testing.T, what string) {
	t.Helper()
	if d.send(t) == "" {
		t.Errorf("%s: nothing arrived at %s", what, d.address)
	}
}

func (d datagram) isBlocked(t *testing.T, what string) {
	t.Helper()
	if source := d.send(t); source != "" {
		t.Errorf("%s: a packet from %s arrived at %s", what, source, d.address)
	}
}
