package network

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"

	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/network/internal/wg"
)

const (
	// The hub is pinged every pingPeriod while traffic goes unanswered, and every restPeriod otherwise, since uplinks are metered.
	pingPeriod = 2 * time.Second
	restPeriod = 30 * time.Second
	// The node dials again after redialAfter pings are missed. It reports that after reportAfter, which a failover stays under.
	redialAfter = 3
	reportAfter = 9

	// keepaliveBytes is the size of WireGuard's keepalive, which expects no answer.
	keepaliveBytes = 32
	lookupTimeout  = 5 * time.Second
)

// session is what a node knows of its way to the hub.
type session struct {
	// target is the hub that was last dialled, from this side, and endpoint its address. lookupErr says why that is unknown.
	target    podnet.Hub
	side      podnet.Side
	endpoint  netip.AddrPort
	lookupErr error

	// answered is set from the hub's first answer until reportAfter pings in a row are missed.
	answered   bool
	answeredAt time.Time
	// missed counts the pings since the last answer, and missedAtDial those of them that came before the last dial.
	missed, missedAtDial int
	last                 wg.Status
}

func (s *session) isLost() bool { return s.missed-s.missedAtDial >= redialAfter }

// aim finds the hub's endpoint, and reports whether the session that the device has must be dropped.
// A daemon that has just started drops none, because the kernel's may be working.
func (s *session) aim(ctx context.Context, hub podnet.Hub, side podnet.Side) (redial bool) {
	if !hub.PodIP.IsValid() && s.endpoint.IsValid() {
		hub = s.target // no pod is Ready, but the last one may still be forwarding
	}
	redial = s.isLost() || s.side != "" && (s.target != hub || s.side != side)
	if s.target, s.side = hub, side; s.endpoint.IsValid() && !redial {
		return false
	}
	s.missedAtDial, s.answeredAt = s.missed, time.Time{}
	switch {
	case side == podnet.Inside && hub.PodIP.IsValid():
		s.endpoint = netip.AddrPortFrom(hub.PodIP, podnet.HubPort)
	case side == podnet.Outside && hub.Address != "":
		var endpoint netip.AddrPort
		if endpoint, s.lookupErr = resolve(ctx, hub.Address); s.lookupErr == nil {
			s.endpoint = endpoint
		}
	}
	return redial
}

// resolve picks one of a name's addresses at random, so that a dead one is not dialled for ever.
func resolve(ctx context.Context, address string) (netip.AddrPort, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	host, port, _ := net.SplitHostPort(address) // the coordinator has checked it
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("the node's resolver does not know the hub's name, %s", host) // the error's own text changes with each try
	}
	return netip.ParseAddrPort(net.JoinHostPort(ips[rand.IntN(len(ips))].Unmap().String(), port))
}

// watch pings the hub if the device's counters, or the time, call for that.
func (s *session) watch(now wg.Status, ping func() (answered bool)) {
	unanswered := now.Sent-s.last.Sent > keepaliveBytes && now.Received == s.last.Received
	if s.last = now; s.missed == 0 && !unanswered && time.Since(s.answeredAt) < restPeriod {
		return
	}
	if ping() {
		s.answered, s.answeredAt, s.missed, s.missedAtDial = true, time.Now(), 0, 0
	} else if s.missed++; s.missed >= reportAfter {
		s.answered = false
	}
}

func (s *session) problem() podnet.Problem {
	switch {
	case s.answered:
		return podnet.Problem{Reason: podnet.Connected}
	case s.missed < reportAfter:
		return podnet.Problem{Reason: podnet.Connecting}
	case s.lookupErr != nil:
		return podnet.Problem{Reason: podnet.HubUnreachable, Message: s.lookupErr.Error()}
	case !s.endpoint.IsValid():
		return podnet.Problem{Reason: podnet.HubUnreachable, Message: "the hub has no address"}
	}
	return podnet.Problem{Reason: podnet.HubUnreachable, Message: fmt.Sprintf("the hub does not answer at %s/udp", s.endpoint)}
}

// ping reports whether an echo comes back within pingPeriod.
func ping(from, to netip.Addr) bool {
	conn, err := icmp.ListenPacket("ip4:icmp", from.String())
	if err != nil {
		return false
	}
	defer conn.Close()
	id := rand.IntN(1 << 16)
	request, _ := (&icmp.Message{Type: ipv4.ICMPTypeEcho, Body: &icmp.Echo{ID: id}}).Marshal(nil) // an echo always encodes
	if _, err := conn.WriteTo(request, &net.IPAddr{IP: to.AsSlice()}); err != nil || conn.SetDeadline(time.Now().Add(pingPeriod)) != nil {
		return false
	}
	for packet := make([]byte, wg.MTU); ; {
		n, sender, err := conn.ReadFrom(packet)
		if err != nil {
			return false
		}
		answer, err := icmp.ParseMessage(ipv4.ICMPTypeEchoReply.Protocol(), packet[:n])
		if err == nil && answer.Type == ipv4.ICMPTypeEchoReply && sender.String() == to.String() && answer.Body.(*icmp.Echo).ID == id {
			return true
		}
	}
}
