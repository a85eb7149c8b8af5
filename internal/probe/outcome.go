// Package probe dials addresses, names the outcome, and holds the echo exchange.
// The probe pods link it, so it must not import crypto/tls, which would cost each node a megabyte.
package probe

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
)

// Outcome is how a probe ended, worded to follow an address in a message. It is a fixed phrase, because
// error texts differ from one attempt to the next and would make the agent rewrite its facts each time.
type Outcome string

// The outcomes.
const (
	Answered      Outcome = "answers"
	TimedOut      Outcome = "does not answer"
	Refused       Outcome = "refuses the connection"
	Rejected      Outcome = "is rejected on the way"
	NoRoute       Outcome = "has no route"
	Closed        Outcome = "hangs up"
	WrongServer   Outcome = "is answered by something else"
	WrongProtocol Outcome = "answers in another protocol"
	WrongCert     Outcome = "shows a certificate that is not the cluster's"
	ExpiredCert   Outcome = "shows a certificate that is out of date by this node's clock"
	// Stalled is a connection that opens, and whose TLS handshake or large exchange never ends.
	Stalled Outcome = "connects, and then stalls"
	// NoSocket says nothing about the address: the probe pod did not lend a socket.
	NoSocket Outcome = "could not be tried"
	// The remaining outcomes are answers of a DNS server that carry an error code.
	DNSNoSuchName    Outcome = "answers NXDOMAIN for the cluster's own names"
	DNSServerFailure Outcome = "answers SERVFAIL"
	DNSRefused       Outcome = "answers REFUSED"
	DNSOtherError    Outcome = "answers with a DNS error"
)

// Failed reports whether the address did not answer as it should.
func (o Outcome) Failed() bool { return o != Answered }

// WrongAnswer reports whether something answered, but not as the Service would.
func (o Outcome) WrongAnswer() bool {
	return o == WrongServer || o == WrongProtocol || o == WrongCert || o == ExpiredCert
}

// DNSError reports whether a DNS server was reached, and answered with an error code.
func (o Outcome) DNSError() bool {
	return o == DNSNoSuchName || o == DNSServerFailure || o == DNSRefused || o == DNSOtherError
}

// ErrNoSocket is the error of a Dialer's Control that has no socket to offer.
var ErrNoSocket = errors.New("the probe pod lent no socket")

// Dialer opens connections. Its zero value does so from the caller's own network namespace.
type Dialer struct {
	// Control prepares or replaces each socket before it connects.
	Control func(ctx context.Context, network, address string, socket syscall.RawConn) error
}

// Dial uses the zero Dialer.
func Dial(ctx context.Context, network string, address netip.AddrPort) (net.Conn, Outcome) {
	return Dialer{}.Dial(ctx, network, address)
}

// Dial opens a new "tcp" or "udp" connection. The connection is nil unless the outcome is Answered.
func (d Dialer) Dial(ctx context.Context, network string, address netip.AddrPort) (net.Conn, Outcome) {
	conn, err := d.dial(ctx, network, address)
	switch outcome := OutcomeOf(err); {
	case outcome == Answered, outcome == TimedOut, outcome == Refused, outcome == NoSocket:
		return conn, outcome
	case d.lacksRoute(ctx, address.Addr()):
		return nil, NoRoute
	}
	return nil, Rejected
}

func (d Dialer) dial(ctx context.Context, network string, address netip.AddrPort) (net.Conn, error) {
	return (&net.Dialer{ControlContext: d.Control}).DialContext(ctx, network, address.String())
}

// OutcomeOf classifies the error of a network operation, which may be nil.
func OutcomeOf(err error) Outcome {
	switch {
	case err == nil:
		return Answered
	case errors.Is(err, ErrNoSocket):
		return NoSocket
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return TimedOut
	case errors.Is(err, syscall.ECONNREFUSED):
		return Refused
	case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH), errors.Is(err, os.ErrPermission), errors.Is(err, syscall.EINVAL):
		return Rejected
	}
	return Closed
}

// lacksRoute asks the routing table, because a remote router can cause the same error as a missing route.
// Connecting a UDP socket looks up the route and sends no packet, and unlike netlink it works on a lent socket.
// The port is no Service's, because Cilium fails the connect itself when a Service has no backend.
func (d Dialer) lacksRoute(ctx context.Context, ip netip.Addr) bool {
	const discardPort = 9
	conn, err := d.dial(ctx, "udp", netip.AddrPortFrom(ip, discardPort))
	if err == nil {
		conn.Close()
	}
	return err != nil && ctx.Err() == nil && !errors.Is(err, ErrNoSocket)
}
