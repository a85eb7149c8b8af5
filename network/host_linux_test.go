package network

import (
	"net/netip"
	"testing"

	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

func TestWhichRoutesOverlapThePool(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		pool := netip.MustParsePrefix("10.248.0.0/14")
		hosttest.Shell(t, "ip link add lan up type veth peer other; ip link set other up; ip address add 192.168.1.10/24 dev lan")
		for route, overlaps := range map[string]bool{
			"default via 192.168.1.1": false, "0.0.0.0/1 dev lan": false, "10.0.0.0/8 via 192.168.1.1": false,
			"10.248.3.2 dev lan": false, "10.248.0.0/14 dev lan proto 77": false,
			"10.0.0.0/8 dev lan": true, "10.249.0.0/24 dev lan": true, "10.249.0.0/24 via 192.168.1.1": true, "10.248.0.0/14 via 192.168.1.1": true,
		} {
			hosttest.Shell(t, "ip route add "+route)
			h, err := readHost(pool)
			expect.Must(t, err)
			if free, problem := h.withoutOverlaps([]netip.Prefix{pool}); (len(free) == 0) != overlaps || (problem.Reason == podnet.RangeOverlap) != overlaps {
				t.Errorf("%s: want an overlap=%t, got %v and %+v", route, overlaps, free, problem)
			}
			hosttest.Shell(t, "ip route del "+route)
		}
	})
}
