package firewall

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

const (
	// dockerRules are Docker's, with no container running.
	dockerRules = `iptables -N DOCKER-USER; iptables -A DOCKER-USER -j RETURN; iptables -A FORWARD -j DOCKER-USER
		iptables -A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
		iptables -A FORWARD -i docker0 -j ACCEPT; iptables -P FORWARD DROP
		`
	closedInput = `table inet filter { chain input { type filter hook input priority 0; policy drop;
		iif lo accept; ct state established,related accept; iif uplink tcp dport 22 accept; }; }
		`
	// kubeletRules are those of a kubelet that has just started.
	kubeletRules = `for t in filter nat mangle; do iptables -t $t -N KUBE-KUBELET-CANARY; ip6tables -t $t -N KUBE-KUBELET-CANARY; done
		iptables -t mangle -N KUBE-IPTABLES-HINT; ip6tables -t mangle -N KUBE-IPTABLES-HINT
		iptables -N KUBE-FIREWALL; iptables -I INPUT -j KUBE-FIREWALL; iptables -I OUTPUT -j KUBE-FIREWALL
		iptables -A KUBE-FIREWALL ! -s 127.0.0.0/8 -d 127.0.0.0/8 -m comment --comment "block incoming localnet connections" \
			-m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -j DROP
		`
)

// node is a machine with a pod behind the link cni0, and a host behind the link uplink. That host has the API
// server's address, and that of a pod on another node.
type node struct {
	Traffic
	pod, outside *hosttest.Attached
}

func newNode(t *testing.T) node {
	n := node{pod: hosttest.Attach(t, 0), outside: hosttest.Attach(t, 1), Traffic: Traffic{
		NodeAddress: netip.MustParseAddr("192.0.2.1"), APIServer: netip.MustParseAddr("192.0.2.2"),
		PodRanges: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}, ClusterDNS: []netip.Addr{netip.MustParseAddr("10.96.0.10")},
	}}
	hosttest.Shell(t, `rename() { ip link set $1 down; ip link set $1 name $2 up; }
		rename attached0 cni0; rename attached1 uplink; ip address add 192.0.2.1/24 dev uplink`)
	n.outside.Shell("ip address add 192.0.2.2/24 dev eth0")
	return n
}

// stopped sends real packets, and returns the kinds of traffic that do not get through.
func (n node) stopped(t *testing.T) (kinds []kind) {
	for _, port := range []int{kubeletPort, anyPort} {
		listener, err := net.Listen("tcp", fmt.Sprint(":", port))
		expect.Must(t, err)
		defer listener.Close()
	}
	defer n.outside.Listen(anyPort).Close()
	for k, try := range []struct {
		from *hosttest.Attached
		to   netip.AddrPort
	}{
		toKubelet:   {n.outside, netip.AddrPortFrom(n.NodeAddress, kubeletPort)},
		podsAndHost: {n.pod, netip.AddrPortFrom(n.NodeAddress, anyPort)},
		forwarded:   {n.pod, netip.AddrPortFrom(n.outside.IPv4, anyPort)},
	} {
		if try.from.Do(func() error {
			conn, err := net.DialTimeout("tcp", try.to.String(), 1500*time.Millisecond)
			if err == nil {
				conn.Close()
			}
			return err
		}) != nil {
			kinds = append(kinds, kind(k))
		}
	}
	return kinds
}

// expectBlocks matches each Block, as "PROBLEM REMEDY", with a pattern.
func expectBlocks(t *testing.T, root string, traffic Traffic, want ...string) {
	t.Helper()
	blocks, err := inspect(t.Context(), root, traffic)
	expect.Must(t, err)
	if len(blocks) != len(want) {
		t.Fatalf("got %d blocks, want %d: %q", len(blocks), len(want), blocks)
	}
	for i, b := range blocks {
		if text := b.Problem + " " + b.Remedy; !regexp.MustCompile(want[i]).MatchString(text) {
			t.Errorf("got  %s\nwant %s", text, want[i])
		}
	}
}

// withBackEnd makes a script use one back end of iptables.
func withBackEnd(backEnd, script string) string {
	return strings.NewReplacer("iptables", "iptables-"+backEnd, "ip6tables", "ip6tables-"+backEnd).Replace(script)
}

func TestInspectAgreesWithRealPackets(t *testing.T) {
	all := []kind{toKubelet, podsAndHost, forwarded}
	ufwBlocks := []string{
		`of ufw .*policy DROP of chain INPUT .*10250/tcp.*NodePorts.*VXLAN.*: ufw allow 10250/tcp && `,
		`of ufw .*policy DROP of chain FORWARD .*DNS queries to 10.96.0.10.*: ufw route allow from 10.244.0.0/16 && ufw route allow to 10.244.0.0/16$`,
		`of ufw .*chain INPUT .*pods' connections to this machine.*: ufw allow from 10.244.0.0/16`,
	}
	for name, c := range map[string]struct {
		script   string
		noRanges bool
		stopped  []kind
		want     []string
	}{
		"no firewall":      {},
		"ufw":              {script: "iptables-nft-restore <testdata/ufw.rules", stopped: all, want: ufwBlocks},
		"ufw, legacy":      {script: "iptables-legacy-restore <testdata/ufw.rules", stopped: all, want: ufwBlocks},
		"ufw, opened":      {script: "iptables-nft-restore <testdata/ufw-opened.rules"},
		"ufw, no ranges":   {script: "iptables-nft-restore <testdata/ufw.rules", noRanges: true, stopped: all, want: []string{"10250", "route allow from POD_RANGE", "allow from POD_RANGE"}},
		"opened, no range": {script: "iptables-nft-restore <testdata/ufw-opened.rules; iptables-legacy-restore <testdata/ufw-opened.rules", noRanges: true},
		"firewalld": {script: "nft -f testdata/firewalld.nft", stopped: all, want: []string{
			`of firewalld .*reject.*filter_IN_public .*firewall-cmd --permanent --add-port=10250/tcp`,
			`of firewalld .*filter_FWD_public .*pods on other nodes.*--zone=trusted --add-source=10.244.0.0/16 && firewall-cmd --reload`,
			`of firewalld .*pods' connections to this machine`,
		}},
		"firewalld, opened": {script: "nft -f testdata/firewalld-opened.nft"},
		"Docker": {script: withBackEnd("nft", dockerRules), stopped: []kind{forwarded},
			want: []string{`of Docker .*policy DROP of chain FORWARD .*DNS.*: iptables-nft -P FORWARD ACCEPT$`}},
		"Docker, with the CNI's link let through": {script: withBackEnd("legacy", dockerRules+"iptables -A FORWARD -i cni0 -j ACCEPT; iptables -A FORWARD -o cni0 -j ACCEPT")},
		"nftables": {script: "nft '" + closedInput + "'", stopped: []kind{toKubelet, podsAndHost},
			want: []string{`policy drop of chain input of table inet filter .*Accept 10250/tcp`, `Accept this machine's traffic from and to 10.244.0.0/16`}},
		"the kubelet open to the API server alone": {script: "iptables-nft -A INPUT -p tcp --dport 10250 ! -s 192.0.2.2 -j DROP"},
		"replies dropped":                          {script: "iptables-nft -A OUTPUT -p tcp --sport 10250 -j DROP", stopped: []kind{toKubelet}, want: []string{"--sport 10250 -j DROP` in chain OUTPUT"}},
		"only DNS dropped":                         {script: "iptables-nft -A FORWARD -p udp --dport 53 -j REJECT", want: []string{"--dport 53 .* rejects pods' DNS queries"}},
	} {
		t.Run(name, func(t *testing.T) {
			hosttest.InNamespace(t, func(t *testing.T) {
				n := newNode(t)
				if c.noRanges {
					n.PodRanges = nil
				}
				hosttest.Shell(t, c.script)
				before := everything(t)
				expectBlocks(t, t.TempDir(), n.Traffic, c.want...)
				if after := everything(t); after != before {
					t.Errorf("the rules changed from\n%s\nto\n%s", before, after)
				}
				if got := n.stopped(t); fmt.Sprint(got) != fmt.Sprint(c.stopped) {
					t.Errorf("the kernel stops %v, want %v", got, c.stopped)
				}
			})
		})
	}
}

func TestInspectReadsTheFamilyOfEachPodRange(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		n := newNode(t)
		hosttest.Shell(t, "ip6tables-nft -P FORWARD DROP")
		expectBlocks(t, t.TempDir(), n.Traffic)
		n.PodRanges = append(n.PodRanges, netip.MustParsePrefix("fd00:244::/48"))
		expectBlocks(t, t.TempDir(), n.Traffic, `FORWARD of table filter \(ip6tables-nft\).*fd00:244::/48`)
	})
}

func TestInspectLooksAtTheNextBoot(t *testing.T) {
	ufwFiles := func(enabled, user string) map[string]string {
		return map[string]string{
			"etc/ufw/ufw.conf": "ENABLED=" + enabled, "etc/ufw/user.rules": "*filter\n:ufw-user-input - [0:0]\n" + user + "COMMIT\n",
			"etc/default/ufw":      "DEFAULT_INPUT_POLICY=\"DROP\"\nDEFAULT_FORWARD_POLICY=\"ACCEPT\"\n",
			"etc/ufw/before.rules": "*nat\n-A POSTROUTING -j MASQUERADE\nCOMMIT\n*filter\n-A ufw-before-input -m conntrack --ctstate ESTABLISHED -j ACCEPT\nCOMMIT\n",
		}
	}
	nftablesConf := map[string]string{"etc/nftables.conf": "#!/usr/sbin/nft -f\nflush ruleset\n" + closedInput}
	publicZone := map[string]string{"usr/lib/firewalld/zones/public.xml": `<zone><service name="ssh"/></zone>`}
	for name, c := range map[string]struct {
		unit, now string
		files     map[string]string
		want      []string
	}{
		"nftables":          {unit: "nftables", files: nftablesConf, want: []string{`next boot nftables.service loads /etc/nftables.conf, .*policy drop .*10250`, "pods' connections"}},
		"nftables, off":     {unit: "ssh", files: nftablesConf},
		"nftables, loaded":  {unit: "nftables", files: nftablesConf, now: "nft '" + closedInput + "'", want: []string{"^The firewall", "^The firewall"}},
		"nftables, open":    {unit: "nftables", files: map[string]string{"etc/nftables.conf": "flush ruleset\n" + strings.Replace(closedInput, "drop", "accept", 1)}},
		"nftables, broken":  {unit: "nftables", files: map[string]string{"etc/nftables.conf": "table {"}},
		"saved by iptables": {unit: "netfilter-persistent", files: map[string]string{"etc/iptables/rules.v4": "*filter\n-A FORWARD -j REJECT\nCOMMIT\n"}, want: []string{"rules.v4, .*-j REJECT.*DNS"}},
		"ufw":               {unit: "ufw", files: ufwFiles("yes", ""), want: []string{"ufw.service .*ufw allow 10250/tcp", "ufw allow from 10.244.0.0/16"}},
		"ufw, opened":       {unit: "ufw", files: ufwFiles("yes", "-A ufw-user-input -p tcp --dport 10250 -j ACCEPT\n-A ufw-user-input -s 10.244.0.0/16 -j ACCEPT\n")},
		"ufw, off":          {unit: "ufw", files: ufwFiles("no", "")},
		"firewalld":         {unit: "firewalld", files: publicZone, want: []string{`firewalld is not running.*"public"`}},
		"firewalld, loaded": {unit: "firewalld", files: publicZone, now: "nft -f testdata/firewalld-opened.nft"},
		"firewalld, trusting": {unit: "firewalld", files: map[string]string{
			"etc/firewalld/firewalld.conf": "DefaultZone=trusted\n", "usr/lib/firewalld/zones/trusted.xml": `<zone target="ACCEPT"></zone>`,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			hosttest.InNamespace(t, func(t *testing.T) {
				n, root := newNode(t), hosttest.Root(t, c.files)
				wants := filepath.Join(string(root), "etc/systemd/system/sysinit.target.wants")
				expect.Must(t, os.MkdirAll(wants, 0o700))
				expect.Must(t, os.Symlink(hosttest.Write(t, root, "unit", ""), filepath.Join(wants, c.unit+".service")))
				hosttest.Shell(t, "nft add table ip bystander\n"+c.now)
				before := everything(t)
				expectBlocks(t, string(root), n.Traffic, c.want...)
				if after := everything(t); after != before {
					t.Errorf("the rules changed from\n%s\nto\n%s", before, after)
				}
			})
		})
	}
}

// everything lists the namespace's rules, without their counters, and its links.
func everything(t *testing.T) string {
	return hosttest.Shell(t, `nft --stateless list ruleset 2>/dev/null; ip -o link | cut -d: -f2
		(iptables-legacy-save; ip6tables-legacy-save) | sed '/^#/d; s/\[.*\]//'`)
}
