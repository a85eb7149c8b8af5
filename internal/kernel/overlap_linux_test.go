package kernel_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/internal/kernel"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

func TestOverlap(t *testing.T) {
	const host = `link() { ip link add $1 type bridge; ip link set $1 up; }
		link eth0; ip address add 192.0.2.5/24 dev eth0; ip address add 2001:db8::5/64 dev eth0 nodad
		ip route add default via 192.0.2.1; ip route add default via 2001:db8::1
	`
	ranges := []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16"), netip.MustParsePrefix("fd00:96::/112")}
	for name, tc := range map[string]struct{ script, want string }{
		"a subnet in the range":      {"ip address add 10.96.5.7/24 dev eth0", "10.96.5.0/24 on eth0"},
		"the range as a subnet":      {"ip address add 10.96.5.7/16 dev eth0", "10.96.0.0/16 on eth0"},
		"a subnet around the range":  {"ip address add 10.1.1.1/8 dev eth0", "10.0.0.0/8 on eth0"},
		"a lone address":             {"ip address add 10.96.5.7/32 dev eth0", "10.96.5.7/32 on eth0"},
		"a routed network":           {"ip route add 10.96.8.0/22 via 192.0.2.1", "10.96.8.0/22 on eth0"},
		"a network from BGP":         {"ip route add 10.96.8.0/22 via 192.0.2.1 proto bgp", "10.96.8.0/22 on eth0"},
		"a VPN's peer, in its table": {"link vpn; ip route add 10.96.8.9 dev vpn table 52", "10.96.8.9/32 on vpn"},
		"multipath":                  {"ip route add 10.96.8.0/22 nexthop via 192.0.2.1 nexthop via 192.0.2.2", "10.96.8.0/22"},
		"an IPv6 subnet":             {"ip address add fd00:96::1:0:5/64 dev eth0 nodad", "fd00:96::/64 on eth0"},
		"an advertised IPv6 subnet":  {"ip route add fd00:96::/64 dev eth0 proto ra", "fd00:96::/64 on eth0"},
		"a routed IPv6 network":      {"ip route add fd00:96::100/120 via 2001:db8::1", "fd00:96::100/120 on eth0"},
		"a subnet beside IPVS":       {"link kube-ipvs0; ip address add 10.96.0.1/32 dev kube-ipvs0; ip address add 10.96.5.7/32 dev eth0", "10.96.5.7/32 on eth0"},

		"neighbouring networks": {script: "ip address add 10.97.0.1/16 dev eth0; ip route add 10.95.255.0/24 via 192.0.2.1"},
		"routes for the whole range": {script: `ip route add 10.96.0.0/16 dev eth0; ip route add fd00:96::/112 dev eth0
			ip route add 10.0.0.0/8 via 192.0.2.1 proto dhcp; ip route add 0.0.0.0/1 dev eth0`},
		"ClusterIPs on links": {script: `for name in kube-ipvs0 kube-dummy-if nodelocaldns; do
			link $name; ip address add 10.96.0.10/32 dev $name; ip address add fd00:96::a/128 dev $name nodad; done`},
		"Calico": {script: `ip route add blackhole 10.96.0.0/17 proto bird; ip route add 10.96.0.9 via 192.0.2.6 proto bird
			link bpfin.cali; ip route add 10.96.0.10 dev bpfin.cali`},
		"Antrea": {script: "link antrea-gw0; ip route add 10.96.0.0/17 via 169.254.0.253 dev antrea-gw0 onlink"},
		"Cilium": {script: "ip route add local default dev lo table 2004 proto kernel"},
	} {
		t.Run(name, func(t *testing.T) {
			hosttest.InNamespace(t, func(t *testing.T) {
				hosttest.Shell(t, host+tc.script)
				var k kernel.Kernel
				defer k.Close()
				overlap, err := k.Overlap(ranges)
				expect.Must(t, err)
				if got, _, _ := strings.Cut(overlap.String(), " overlaps"); got != tc.want {
					t.Errorf("got %q; want %q", overlap, tc.want)
				}
			})
		})
	}
}
