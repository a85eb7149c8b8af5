package trace

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/hosttest"
)

// The agent has about 5 MiB to spare, and the rules of 10,000 Services take several times that.
func TestTenThousandServices(t *testing.T) {
	const spare = 2 << 20
	var chains, rules, rejects, native strings.Builder
	for i := range 10_000 {
		ip := fmt.Sprintf("10.97.%d.%d", i>>8, i&0xff)
		fmt.Fprintf(&chains, ":KUBE-SVC-%d -\n", i)
		fmt.Fprintf(&rules, "-A KUBE-SERVICES -d %s -p tcp --dport 80 -m comment --comment web -j KUBE-SVC-%d\n-A KUBE-SVC-%[2]d -j DNAT --to 10.244.9.2\n", ip, i)
		fmt.Fprintf(&native, "chain service-%d { ip daddr %s dnat to 10.244.9.2; }\n", i, ip)
		if i < 3000 {
			fmt.Fprintf(&rejects, "-A FORWARD -s %s -j DROP\n", ip)
		}
	}
	iptables := "*nat\n" + chains.String() + rules.String() + "COMMIT\n*filter\n" + rejects.String() + "COMMIT\n"
	for name, tc := range map[string]struct{ backend, load, rules string }{
		"iptables-nft":    {"nft", "$IPT-restore --noflush", iptables},
		"iptables-legacy": {"legacy", "$IPT-restore --noflush", iptables},
		"nftables":        {"nft", "nft -f", "table ip kube-proxy {\n" + native.String() + "}\n"},
	} {
		t.Run(name, func(t *testing.T) {
			hosttest.InNamespace(t, func(t *testing.T) {
				n := newNetwork(t, tc.backend)
				n.sh(tc.load + " " + hosttest.Write(t, hosttest.Root(t, nil), "rules", tc.rules) + "; $IPT -A FORWARD -o eth0 -j DROP")
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				got := new(Tracer).Explain(t.Context(), n.flow("routed remote"))
				runtime.ReadMemStats(&after)
				if got.Cause != api.CauseLocalFirewall || !strings.Contains(got.Detail, "-o eth0 -j DROP") {
					t.Errorf("got %+v", got)
				}
				t.Logf("allocated %d KiB", (after.TotalAlloc-before.TotalAlloc)>>10)
				if after.TotalAlloc-before.TotalAlloc > spare {
					t.Errorf("that is more than %d KiB", spare>>10)
				}
			})
		})
	}
}
