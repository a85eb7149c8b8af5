package wg

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/mooring-dev/mooring/api/podnet"
)

// Config is what a Device should have.
type Config struct {
	PrivateKey wgtypes.Key
	// Port is zero to keep whichever one the device has.
	Port  int
	Peers []Peer
}

// Peer is the other end of a tunnel.
type Peer struct {
	PublicKey podnet.Key
	// Ranges are the addresses that it may send from, and that are sent to it.
	Ranges []netip.Prefix
	// Endpoint is zero for a peer that dials in.
	Endpoint  netip.AddrPort
	Keepalive time.Duration
}

// Configure changes only what differs, so that the other peers' sessions go on.
func (d *Device) Configure(want Config) error {
	have, err := d.client.Device(d.Name)
	if err != nil {
		return err
	}
	var change wgtypes.Config
	if have.PublicKey != want.PrivateKey.PublicKey() {
		change.PrivateKey = &want.PrivateKey
	}
	if want.Port != 0 && have.ListenPort != want.Port {
		change.ListenPort = &want.Port
	}
	unwanted := make(map[wgtypes.Key]*wgtypes.Peer, len(have.Peers))
	for i := range have.Peers {
		unwanted[have.Peers[i].PublicKey] = &have.Peers[i]
	}
	for _, peer := range want.Peers {
		if key := wgtypes.Key(peer.PublicKey); !peer.matches(unwanted[key]) {
			change.Peers = append(change.Peers, peer.config())
		}
		delete(unwanted, wgtypes.Key(peer.PublicKey))
	}
	for key := range unwanted {
		change.Peers = append(change.Peers, wgtypes.PeerConfig{PublicKey: key, Remove: true})
	}
	if change.PrivateKey == nil && change.ListenPort == nil && len(change.Peers) == 0 {
		return nil
	}
	return d.client.ConfigureDevice(d.Name, change)
}

// matches leaves a peer with a live session at whatever address it answers from.
func (p Peer) matches(have *wgtypes.Peer) bool {
	return have != nil && have.PersistentKeepaliveInterval == p.Keepalive && len(have.AllowedIPs) == len(p.Ranges) &&
		!slices.ContainsFunc(have.AllowedIPs, func(n net.IPNet) bool { return !slices.Contains(p.Ranges, Prefix(&n)) }) &&
		(!p.Endpoint.IsValid() || isLive(have) || have.Endpoint.String() == p.Endpoint.String())
}

func (p Peer) config() wgtypes.PeerConfig {
	c := wgtypes.PeerConfig{PublicKey: wgtypes.Key(p.PublicKey), ReplaceAllowedIPs: true, PersistentKeepaliveInterval: &p.Keepalive}
	if p.Endpoint.IsValid() {
		c.Endpoint = net.UDPAddrFromAddrPort(p.Endpoint)
	}
	for _, r := range p.Ranges {
		c.AllowedIPs = append(c.AllowedIPs, ipNet(r))
	}
	return c
}

// Forget drops every peer and takes a new source port. Nothing else ends a session that the other end has lost,
// or a flow that a load balancer has pinned to a dead machine.
func (d *Device) Forget() error {
	return d.client.ConfigureDevice(d.Name, wgtypes.Config{ListenPort: new(0), ReplacePeers: true})
}

// sessionLife is WireGuard's Reject-After-Time. Peers that reach each other shake hands every two minutes.
const sessionLife = 3 * time.Minute

func isLive(peer *wgtypes.Peer) bool { return time.Since(peer.LastHandshakeTime) < sessionLife }

// Status is what a Device has seen.
type Status struct {
	Peers int
	// Live are the ranges of the peers that have a session, and LivePeers counts those peers.
	Live           []netip.Prefix
	LivePeers      int
	Sent, Received int64
}

// Status reads the device.
func (d *Device) Status() (s Status, _ error) {
	if d.client == nil {
		return s, errors.New("there is no device " + d.Name)
	}
	have, err := d.client.Device(d.Name)
	if err != nil {
		return s, err
	}
	for _, peer := range have.Peers {
		s.Peers, s.Sent, s.Received = s.Peers+1, s.Sent+peer.TransmitBytes, s.Received+peer.ReceiveBytes
		if isLive(&peer) {
			s.LivePeers++
			for _, n := range peer.AllowedIPs {
				s.Live = append(s.Live, Prefix(&n))
			}
		}
	}
	return s, nil
}
