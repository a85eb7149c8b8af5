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
	// DNSServerFailure, DNSRefused and DNSOtherError are answers of a DNS server that carry an error code.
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
	return o == DNSServerFailure || o == DNSRefused || o == DNSOtherError
}

// Dial opens a new "tcp" or "udp" connection. The connection is nil unless the outcome is Answered.
func Dial(ctx context.Context, network string, address netip.AddrPort) (net.Conn, Outcome) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address.String())
	switch outcome := OutcomeOf(err); {
	case outcome == Answered, outcome == TimedOut, outcome == Refused:
		return conn, outcome
	case !hasRoute(address):
		return nil, NoRoute
	}
	return nil, Rejected
}

// OutcomeOf classifies the error of a network operation, which may be nil.
func OutcomeOf(err error) Outcome {
	switch {
	case err == nil:
		return Answered
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return TimedOut
	case errors.Is(err, syscall.ECONNREFUSED):
		return Refused
	case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH), errors.Is(err, os.ErrPermission), errors.Is(err, syscall.EINVAL):
		return Rejected
	}
	return Closed
}

// hasRoute checks the local routing table, because a remote router can cause the same error as a missing
// route. Connecting a UDP socket looks up the route and sends no packet.
func hasRoute(address netip.AddrPort) bool {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(address))
	return err == nil && conn.Close() == nil
}
