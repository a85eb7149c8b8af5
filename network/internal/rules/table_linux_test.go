package rules

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

const listing = "nft -a list table ip mooring-network"

func member(number byte) podnet.Member {
	return podnet.Member{
		Block: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 248, number, 0}), podnet.BlockBits), InternalIP: netip.AddrFrom4([4]byte{192, 168, 1, number}), Kubelet: true,
	}
}

func listOf(members ...podnet.Member) *podnet.List {
	return &podnet.List{Pool: netip.MustParsePrefix("10.248.0.0/14"), ProviderCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}, Members: members}
}

// nft's own listing shows that the kernel understands each rule as it was meant.
func TestATableIsWrittenOnceAndRepaired(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		self := member(1)
		for rule, ruleset := range map[string]func() Ruleset{
			"tcp option maxseg size set 1240":          func() Ruleset { return Hub(listOf()) },
			`oifname "mooring-hub" snat to 10.248.1.1`: func() Ruleset { return Inside(listOf(member(2)), self) },
			"ip saddr 10.244.0.0/16 fib saddr . iif oif 0 drop": func() Ruleset {
				return Outside(Host{Member: self, Ranges: listOf().Ranges(), Addresses: []netip.Addr{self.InternalIP}, Hub: netip.MustParseAddrPort("203.0.113.10:51820")})
			},
		} {
			var table Table
			expect.Must(t, table.Apply(ruleset()))
			first := hosttest.Shell(t, listing)
			if !strings.Contains(first, rule) {
				t.Errorf("the table lacks %q:\n%s", rule, first)
			}
			expect.Must(t, table.Apply(ruleset()))
			if second := hosttest.Shell(t, listing); second != first {
				t.Errorf("the same rules were written again:\n%s", second)
			}
			hosttest.Shell(t, "nft flush table ip mooring-network")
			expect.Must(t, table.Apply(ruleset()))
			if repaired := hosttest.Shell(t, listing); strings.Count(repaired, "\n") != strings.Count(first, "\n") {
				t.Errorf("after a flush the table is:\n%s", repaired)
			}
		}
	})
}

func TestAMemberChangesOnlyTheMap(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		var table Table
		expect.Must(t, table.Apply(Inside(listOf(member(2), member(3)), member(1))))
		before, _, _ := strings.Cut(hosttest.Shell(t, listing), "\n")
		moved := member(3)
		moved.Block = member(9).Block
		expect.Must(t, table.Apply(Inside(listOf(moved, member(4)), member(1))))
		after := hosttest.Shell(t, listing)
		if !strings.HasPrefix(after, before) || strings.Contains(after, "192.168.1.2") ||
			!strings.Contains(after, "192.168.1.3 : 10.248.9.1") || !strings.Contains(after, "192.168.1.4 : 10.248.4.1") {
			t.Errorf("the table was %q, and is:\n%s", before, after)
		}
	})
}
