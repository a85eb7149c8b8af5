package firewall

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/kernel"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

// othersRules share Kubernetes' tables, and one has a name like its own.
const othersRules = `for t in filter nat mangle; do iptables -t $t -A OUTPUT -o other0 -j ACCEPT; ip6tables -t $t -A OUTPUT -o other0 -j ACCEPT; done
	iptables -N KUBE-ROUTER-INPUT; iptables -A INPUT -m comment --comment "kubernetes network policy" -j KUBE-ROUTER-INPUT
	iptables -t nat -N KUBE-SERVICES-MINE; nft add table inet bystander
	`

// rules lists the rules and the chains, apart from the built-in ones, which belong to nobody.
func rules(t *testing.T) string {
	return hosttest.Shell(t, `for p in iptables-nft ip6tables-nft iptables-legacy ip6tables-legacy; do $p-save 2>/dev/null; done | grep -E '^(-A|:\S+ - )' | sort
		nft list tables | grep -vE ' (filter|nat|mangle)$'; cat `+routeLocalnet)
}

// remove matches each sentence about what was left with a part of it.
func remove(t *testing.T, want ...string) {
	t.Helper()
	left, err := RemoveKubernetesRules(t.Context())
	if err != nil || !slices.EqualFunc(left, want, strings.Contains) {
		t.Errorf("left %q with the error %v, want %q", left, err, want)
	}
}

func TestARealProxyIsNoBlockAndLeavesNothing(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		n, server := newNode(t), hosttest.Cluster(t)
		hosttest.Shell(t, withBackEnd("nft", othersRules)+withBackEnd("legacy", othersRules))
		before := rules(t)
		for _, d := range []facts.Dataplane{kernel.IPTablesNFT, kernel.IPTablesLegacy, kernel.NFTables} {
			t.Logf("kube-proxy in %v", d)
			hosttest.Shell(t, withBackEnd("nft", kubeletRules))
			stop := hosttest.KubeProxy{Dataplane: d}.Start(t, server)
			expect.Eventually(t, "rules in both families", func(ctx context.Context) error {
				var k kernel.Kernel
				defer k.Close()
				_, err := k.Rules(ctx)
				for _, family := range []facts.Family{facts.IPv4, facts.IPv6} {
					if missing, _ := k.Missing(ctx, d, family); missing != "" {
						return fmt.Errorf("%s: %s", family, missing)
					}
				}
				return err
			})
			expectBlocks(t, t.TempDir(), n.Traffic)
			expectBlocks(t, t.TempDir(), Traffic{NodeAddress: n.NodeAddress, ClusterDNS: n.ClusterDNS})
			stop()
			for range 2 {
				if remove(t); rules(t) != before {
					t.Fatalf("got\n%s\nwant\n%s", rules(t), before)
				}
			}
		}
	})
}

func TestRemoveCopesWithManyChainsAndWithOthersJumps(t *testing.T) {
	for _, backEnd := range []string{"nft", "legacy"} {
		t.Run(backEnd, func(t *testing.T) {
			hosttest.InNamespace(t, func(t *testing.T) {
				hosttest.Shell(t, withBackEnd(backEnd, `(echo '*nat'; echo ':KUBE-SERVICES -'; echo ':KUBE-NODEPORTS -'; echo '-A KUBE-NODEPORTS -j RETURN'
					seq -f ':KUBE-SVC-%016g -' 2000; seq -f '-A KUBE-SERVICES -j KUBE-SVC-%016g' 2000
					echo '-A OUTPUT -d 192.0.2.9/32 -j KUBE-NODEPORTS'; echo COMMIT) | iptables-restore`)+"\nnft add table inet bystander")
				remove(t, "KUBE-NODEPORTS of the table nat (iptables-"+backEnd+") stays, empty")
				if got, want := rules(t), "-A OUTPUT -d 192.0.2.9/32 -j KUBE-NODEPORTS\n:KUBE-NODEPORTS - [0:0]\ntable inet bystander\n0\n"; !slices.Equal(sorted(got), sorted(want)) {
					t.Errorf("got\n%s\nwant\n%s", got, want)
				}
			})
		})
	}
}

func sorted(text string) []string { return slices.Sorted(strings.Lines(text)) }

func TestRemoveNeedsNoProgramExceptForLegacyTables(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		hosttest.Shell(t, withBackEnd("nft", kubeletRules)+"iptables-legacy -N KUBE-FORWARD; nft add table ip kube-proxy; nft add table inet bystander")
		done := make(chan error)
		go func() {
			runtime.LockOSThread() // the thread has mounts of its own, and so must end with the goroutine
			done <- func() error {
				if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
					return err
				}
				if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
					return err
				}
				if err := unix.Mount("none", "/usr/sbin", "tmpfs", 0, ""); err != nil {
					return err
				}
				remove(t, "iptables-legacy-restore is not installed")
				return nil
			}()
		}()
		expect.Must(t, <-done)
		if got, want := rules(t), ":KUBE-FORWARD - [0:0]\ntable inet bystander\n0\n"; got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	})
}

// The link, the sets and the chains imitate those of kube-proxy's IPVS mode, since not every kernel can run it.
func TestRemoveTakesTheLinkAndTheSetsOfIPVS(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		for name, family := range map[string]uint8{
			"KUBE-CLUSTER-IP": unix.AF_INET, "KUBE-6-LOAD-BALANCER-SOURCE-CID": unix.AF_INET6, "KUBE-EXTERNAL-IP": unix.AF_INET, "KUBE-DST-ROUTER": unix.AF_INET,
		} {
			expect.Must(t, netlink.IpsetCreate(name, "hash:ip,port", netlink.IpsetCreateOptions{Family: family}))
		}
		expect.Must(t, netlink.IpsetAdd("KUBE-CLUSTER-IP", &netlink.IPSetEntry{IP: net.IP{10, 96, 0, 1}, Port: new(uint16(443)), Protocol: new(uint8(unix.IPPROTO_TCP))}))
		hosttest.Shell(t, withBackEnd("nft", `ip link add kube-ipvs0 type bridge; ip address add 10.96.0.1/32 dev kube-ipvs0; nft add table inet bystander
			iptables -N KUBE-IPVS-FILTER; iptables -A KUBE-IPVS-FILTER -m set --match-set KUBE-CLUSTER-IP dst,dst -j RETURN
			iptables -N KUBE-PROXY-FIREWALL; iptables -A INPUT -m comment --comment "kube-proxy firewall rules" -j KUBE-PROXY-FIREWALL
			iptables -A INPUT -m comment --comment "kubernetes ipvs access filter" -j KUBE-IPVS-FILTER
			iptables -A OUTPUT -m set --match-set KUBE-EXTERNAL-IP dst,dst -j ACCEPT`))
		remove(t, "The ipset KUBE-EXTERNAL-IP stays")
		sets, err := netlink.IpsetListAll()
		expect.Must(t, err)
		var names []string
		for _, set := range sets {
			names = append(names, set.SetName)
		}
		if slices.Sort(names); !slices.Equal(names, []string{"KUBE-DST-ROUTER", "KUBE-EXTERNAL-IP"}) {
			t.Errorf("the sets %q remain", names)
		}
		if got := rules(t) + hosttest.Shell(t, "ip -o link"); strings.Contains(got, "kube-ipvs0") || strings.Count(got, "KUBE-") != 1 {
			t.Errorf("got\n%s", got)
		}
	})
}

func TestAMachineThatSetsRouteLocalnetKeepsIt(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		hosttest.Shell(t, "echo 1 >"+routeLocalnet)
		root := hosttest.Root(t, map[string]string{"etc/sysctl.d/mine.conf": "net.ipv4.conf.all.route_localnet = 1\n"})
		expect.Must(t, closeLoopback(string(root)))
		if now, err := os.ReadFile(routeLocalnet); string(now) != "1\n" {
			t.Errorf("got %q, %v", now, err)
		}
	})
}
