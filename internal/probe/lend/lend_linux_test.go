package lend

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/internal/probe"
	"github.com/mooring-dev/mooring/test/expect"
)

const goodHello = `{"addresses": ["127.0.0.1"]}`

func startBorrower(t *testing.T) *Borrower {
	b := NewBorrower(filepath.Join(t.TempDir(), "s"), func() {})
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { b.Run(t.Context()) })
	return b
}

func connect(t *testing.T, b *Borrower, hello string) (conn *net.UnixConn) {
	t.Helper()
	expect.Eventually(t, "the socket", func(context.Context) (err error) {
		conn, err = net.DialUnix(channel, nil, &net.UnixAddr{Name: b.path})
		return err
	})
	t.Cleanup(func() { conn.Close() })
	_, _ = conn.Write([]byte(hello)) // the agent may have hung up already
	return conn
}

func awaitPeer(t *testing.T, b *Borrower) (p *Peer) {
	t.Helper()
	expect.Eventually(t, "a probe", func(context.Context) (err error) {
		p, err = b.Peer()
		return err
	})
	return p
}

func wantHangUp(t *testing.T, conn net.Conn) {
	t.Helper()
	if n, err := conn.Read(make([]byte, 16)); err == nil {
		t.Errorf("the agent sent %d bytes", n)
	}
}

func TestBadHelloIsRefused(t *testing.T) {
	b := startBorrower(t)
	for _, hello := range []string{
		"hello", "{}", `{"addresses": [""]}`, `{"addresses": ["fe80::1%any text"]}`,
		`{"addresses": ["127.0.0.1"], "resolvConf": "` + strings.Repeat("x", maxHelloBytes) + `"}`,
	} {
		wantHangUp(t, connect(t, b, hello))
		if p, _ := b.Peer(); p != nil {
			t.Fatalf("%.50s was accepted", hello)
		}
	}
}

func TestOnlyTheSocketAskedForIsUsed(t *testing.T) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	expect.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	send := func(conn *net.UnixConn, fds ...int) {
		_, _, _ = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(fds...), nil)
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	expect.Must(t, err)
	t.Cleanup(func() { file.Close() })

	for name, tc := range map[string]struct {
		answer func(*net.UnixConn)
		want   probe.Outcome
	}{
		"that socket":    {func(c *net.UnixConn) { _ = sendSocket(c, "tcp4") }, probe.Answered},
		"another kind":   {func(c *net.UnixConn) { _ = sendSocket(c, "udp4") }, probe.NoSocket},
		"a file":         {func(c *net.UnixConn) { send(c, int(file.Fd())) }, probe.NoSocket},
		"several files":  {func(c *net.UnixConn) { send(c, int(file.Fd()), int(file.Fd()), int(file.Fd())) }, probe.NoSocket},
		"no descriptor":  {func(c *net.UnixConn) { _, _ = c.Write([]byte("no")) }, probe.NoSocket},
		"a hang-up":      {func(c *net.UnixConn) { c.Close() }, probe.NoSocket},
		"a frozen probe": {func(*net.UnixConn) {}, probe.NoSocket},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := startBorrower(t)
			conn := connect(t, b, goodHello)
			go func() {
				if _, err := conn.Read(make([]byte, 16)); err == nil {
					tc.answer(conn)
				}
			}()
			opened, got := probe.Dialer{Control: awaitPeer(t, b).Control}.Dial(t.Context(), "tcp", netip.MustParseAddrPort(listener.Addr().String()))
			if opened != nil {
				opened.Close()
			}
			if got != tc.want {
				t.Errorf("the address %s, want that it %s", got, tc.want)
			}
		})
	}
}

func TestOldProbeServesAgainWhenTheNewOneGoes(t *testing.T) {
	b := startBorrower(t)
	connect(t, b, goodHello)
	old := awaitPeer(t, b)
	isOld := func(want bool) func(context.Context) error {
		return func(context.Context) error {
			if p, err := b.Peer(); err != nil || (p == old) != want {
				return errors.Join(err, errors.New("the other one serves"))
			}
			return nil
		}
	}
	next := connect(t, b, goodHello)
	expect.Eventually(t, "the new probe", isOld(false))
	next.Close()
	expect.Eventually(t, "the old probe", isOld(true))
}

func TestDeletedSocketIsMadeAgain(t *testing.T) {
	t.Parallel()
	b := startBorrower(t)
	wantHangUp(t, connect(t, b, "{}"))
	expect.Must(t, os.Remove(b.path))
	connect(t, b, goodHello)
	awaitPeer(t, b)
}
