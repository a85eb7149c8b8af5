// Package trace finds out where on this host a failed connection is stopped. It repeats the connection, asks
// conntrack how far that got, and then reads the routes, sysctls and rules of that part of the way. It changes nothing.
package trace

import (
	"context"
	"net/netip"
	"syscall"

	"github.com/mooring-dev/mooring/api"
)

// Flow is a connection that has failed.
type Flow struct {
	// Pod is the address of the pod in which it starts, and Control moves a socket there, as for a net.Dialer.
	// Both are zero for the host.
	Pod     netip.Addr
	Control func(ctx context.Context, network, address string, socket syscall.RawConn) error
	To      netip.AddrPort
	// Endpoints are the addresses to which kube-proxy's rules should translate To. It is empty if none should.
	Endpoints []netip.AddrPort
	// OnThisNode holds the addresses, among To and the Endpoints, of this node's own pods.
	OnThisNode []netip.Addr
	// ToPods is set if the Endpoints are pods, which should see another pod's own address.
	ToPods bool
	// Datagram is the request of a UDP flow. It is nil for TCP.
	Datagram []byte
}

// Finding is what the kernel shows of a Flow.
type Finding struct {
	// Cause is empty if nothing on this host was seen to stop the flow.
	Cause api.Cause
	// Detail is the evidence for the Cause, or else what was seen and ruled out. It holds nothing that varies
	// from one attempt to the next.
	Detail string
	// Closed is set if the destination itself said that nothing listens on its port.
	Closed bool
}
