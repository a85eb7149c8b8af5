//go:build linux

package network

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/mooring-dev/mooring/api/join"
)

func TestChoose(t *testing.T) {
	ip := netip.MustParseAddr
	docker, lan, vpn := Address{ip("172.17.0.1"), "docker0"}, Address{ip("192.168.1.50"), "eth0"}, Address{ip("100.64.0.9"), "wg0"}
	shop := join.Site{NodeRanges: []netip.Prefix{netip.MustParsePrefix("192.168.1.0/24")}}
	all := []Address{docker, lan, vpn}
	for name, tc := range map[string]struct {
		state    State
		settings join.Settings
		last     netip.Addr
		want     string
	}{
		"the one that leads to the cluster": {state: State{Addresses: all, Outgoing: vpn.Addr}, want: "[100.64.0.9]"},
		"one in the Site comes first":       {state: State{Addresses: all, Outgoing: vpn.Addr}, settings: join.Settings{Site: shop}, last: vpn.Addr, want: "[192.168.1.50]"},
		"a VPN that comes up moves nothing": {state: State{Addresses: all, Outgoing: vpn.Addr}, last: lan.Addr, want: "[192.168.1.50]"},
		"DHCP gave another":                 {state: State{Addresses: all, Outgoing: lan.Addr}, last: ip("192.168.1.10"), want: "[192.168.1.50]"},
		"DHCP moved it out of the Site":     {state: State{Addresses: []Address{docker, vpn}, Outgoing: vpn.Addr}, settings: join.Settings{Site: shop}, last: lan.Addr, want: "[100.64.0.9]"},
		"only a bridge is up yet":           {state: State{Addresses: []Address{docker}}, last: lan.Addr, want: "[]"},
		"the route's source is a ClusterIP": {state: State{Addresses: []Address{docker}, Outgoing: ip("10.96.0.1")}, want: "[]"},
		"an interface":                      {state: State{Addresses: all, Outgoing: lan.Addr}, settings: join.Settings{Flags: join.Flags{NodeInterface: "wg0"}}, last: lan.Addr, want: "[100.64.0.9]"},
		"an address that was given":         {state: State{Addresses: all, Outgoing: lan.Addr}, settings: join.Settings{Flags: join.Flags{NodeIPs: []netip.Addr{ip("10.0.0.5")}}}, want: "[10.0.0.5]"},
	} {
		if got := fmt.Sprint(tc.state.Choose(tc.settings, tc.last)); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}
