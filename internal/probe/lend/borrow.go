package lend

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/mooring-dev/mooring/internal/probe"
	"github.com/mooring-dev/mooring/internal/wake"
)

const (
	// maxPeers leaves room for the old and the new pod of a rollout.
	maxPeers      = 4
	maxHelloBytes = 8 << 10
	// replyTimeout is how long a probe may take to say hello, or to lend a socket.
	replyTimeout = 5 * time.Second
	// listenPeriod is how often the socket is made again, if it could not be made or has been deleted.
	listenPeriod = 2 * time.Second
)

// Borrower is the agent's end of the channel.
type Borrower struct {
	path    string
	changed func()

	mu    sync.Mutex
	peers []*Peer
	err   error
}

// NewBorrower returns a Borrower for the socket at path. It calls changed when the result of Peer changes.
func NewBorrower(path string, changed func()) *Borrower {
	return &Borrower{path: path, changed: changed}
}

// Peer returns the probe that connected last. If there is none, the error says so.
func (b *Borrower) Peer() (*Peer, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case len(b.peers) > 0:
		return b.peers[len(b.peers)-1], nil
	case b.err != nil:
		return nil, fmt.Errorf("the agent cannot listen for the probe: %w", b.err)
	}
	return nil, errors.New("no probe pod is connected to the agent")
}

func (b *Borrower) update(change func()) {
	b.mu.Lock()
	change()
	b.mu.Unlock()
	b.changed()
}

// Run accepts probes until ctx ends.
func (b *Borrower) Run(ctx context.Context) {
	var peers errgroup.Group
	peers.SetLimit(maxPeers)
	defer peers.Wait() //nolint:errcheck // no peer returns an error
	for running := true; running; running = wake.Sleep(ctx, listenPeriod) {
		listener, err := b.listen()
		b.update(func() { b.err = err })
		if err == nil {
			b.accept(ctx, listener, &peers)
		}
	}
}

func (b *Borrower) listen() (*net.UnixListener, error) {
	if err := os.MkdirAll(filepath.Dir(b.path), 0o755); err != nil {
		return nil, err
	}
	if err := os.Remove(b.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.ListenUnix(channel, &net.UnixAddr{Name: b.path})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // the file may be the next agent's by then
	// The agent may not give the file to the probe's user, so accept checks the user instead.
	if err := os.Chmod(b.path, 0o666); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// accept returns when ctx ends, or the socket's file is gone.
func (b *Borrower) accept(ctx context.Context, listener *net.UnixListener, peers *errgroup.Group) {
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for _, err := os.Stat(b.path); err == nil; _, err = os.Stat(b.path) {
		_ = listener.SetDeadline(time.Now().Add(listenPeriod)) // fails only on a closed listener
		conn, err := listener.AcceptUnix()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
		case err != nil:
			return
		case !isProbe(conn) || !peers.TryGo(func() error { b.keep(ctx, conn); return nil }):
			conn.Close()
		}
	}
}

// keep offers a probe from its Hello until it hangs up.
func (b *Borrower) keep(ctx context.Context, conn *net.UnixConn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	hello, ok := readHello(conn)
	if !ok {
		return
	}
	p := &Peer{Hello: hello, conn: conn, turn: semaphore.NewWeighted(1), sockets: make(chan *os.File), gone: make(chan struct{})}
	b.update(func() { b.peers = append(b.peers, p) })
	defer b.update(func() { b.peers = slices.DeleteFunc(b.peers, func(other *Peer) bool { return other == p }) })
	p.receive()
}

func readHello(conn *net.UnixConn) (hello Hello, ok bool) {
	message := make([]byte, maxHelloBytes)
	_ = conn.SetReadDeadline(time.Now().Add(replyTimeout)) // fails only on a closed connection
	n, err := conn.Read(message)
	_ = conn.SetReadDeadline(time.Time{})
	ok = err == nil && json.Unmarshal(message[:n], &hello) == nil && len(hello.Addresses) > 0
	// A zone is free text, which would reach the facts.
	return hello, ok && !slices.ContainsFunc(hello.Addresses, func(ip netip.Addr) bool { return !ip.IsValid() || ip.Zone() != "" })
}

// Peer is a connected probe.
type Peer struct {
	Hello
	conn *net.UnixConn
	// turn allows one request at a time, so that each answer goes to the one who asked.
	turn    *semaphore.Weighted
	sockets chan *os.File
	gone    chan struct{}
}

// receive passes on the probe's answers, until it hangs up or sends something that nobody asked for.
func (p *Peer) receive() {
	defer close(p.gone)
	for {
		socket, err := receiveSocket(p.conn)
		if err != nil {
			return
		}
		select {
		case p.sockets <- socket:
		case <-time.After(replyTimeout):
			socket.Close()
			return
		}
	}
}

// Control puts a socket of the pod in place of the one that a net.Dialer has just made, and is about to connect.
// Its errors wrap probe.ErrNoSocket.
func (p *Peer) Control(ctx context.Context, network, _ string, own syscall.RawConn) error {
	socket, err := p.borrow(ctx, network)
	if err == nil {
		defer socket.Close()
		// A probe that was slow to lend must not make the network look slow.
		err = cmp.Or(ctx.Err(), replaceSocket(own, socket))
	}
	if err != nil {
		return fmt.Errorf("%w: %w", probe.ErrNoSocket, err)
	}
	return nil
}

func (p *Peer) borrow(ctx context.Context, network string) (*os.File, error) {
	if err := p.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer p.turn.Release(1)
	// Hanging up also ends a write that blocks, and keeps a late answer from going to the next request.
	defer time.AfterFunc(replyTimeout, func() { p.conn.Close() }).Stop()
	if _, err := p.conn.Write([]byte(network)); err != nil {
		return nil, err
	}
	select {
	case socket := <-p.sockets:
		if !isSocketOf(socket, network) {
			socket.Close()
			return nil, fmt.Errorf("the probe sent something other than a %s socket", network)
		}
		return socket, nil
	case <-p.gone:
		return nil, errors.New("the probe hung up")
	}
}
