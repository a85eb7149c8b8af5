package trace

import (
	"context"
	"io/fs"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

// fault is a script that breaks a flow. One that uses $IPT or $IP6T runs with each back end of iptables.
type fault struct {
	flow, script string
	cause        api.Cause
	// detail is a regular expression, in which BACKEND stands for the back end.
	detail string
	closed bool
	// busy is a flow that is repeated all the time, to keep a rule's counter moving.
	busy    string
	procSys fs.FS
}

const (
	ufw = `for chain in before user not-local logging; do $IPT -N ufw-$chain; done; $IPT -P INPUT DROP; $IPT -A INPUT -j ufw-before
		$IPT -A ufw-before -i lo -j ACCEPT; $IPT -A ufw-before -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
		$IPT -A ufw-before -j ufw-not-local; $IPT -A ufw-before -g ufw-user; $IPT -A ufw-user -p tcp --dport 22 -j ACCEPT
		$IPT -A ufw-not-local -m addrtype --dst-type LOCAL -j RETURN; $IPT -A ufw-not-local -j DROP
		$IPT -A INPUT -j ufw-logging; $IPT -A ufw-logging -m limit --limit 3/min -j LOG`
	firewalld = `nft 'table inet firewalld {
		chain trusted { accept; }
		chain public { tcp dport 22 accept; meta l4proto { icmp, ipv6-icmp } accept; reject with icmpx admin-prohibited; }
		chain zones { iifname vmap { "docker0" : goto trusted, "cni0" : goto trusted }; goto public; }
		chain check { type filter hook prerouting priority 10; meta nfproto ipv6 fib saddr . mark . iif oif missing drop; }
		chain passing { type filter hook forward priority 10; ct state { established, related } accept; ct status snat accept; jump zones; }
	}'`
	silence = "nsenter --net=$FAR iptables-nft -A INPUT -p tcp -j DROP\n"
	uplink  = "ip link add uplink up type veth peer name modem; ip link set modem up; ip address add 192.168.1.15/24 dev uplink\n"
	// vxlan sends the endpoints' traffic through an overlay, as flannel does.
	vxlan = `ip link add flannel.1 address 02:00:00:00:00:01 up type vxlan id 1 dstport 8472 nolearning; ip route add 10.244.9.0/24 via 10.244.9.0 dev flannel.1 onlink
		ip neighbour add 10.244.9.0 lladdr 02:00:00:00:00:02 dev flannel.1; bridge fdb add 02:00:00:00:00:02 dev flannel.1 dst 10.0.0.2
		ip address add 10.244.1.0/32 dev flannel.1
		nsenter --net=$FAR sh -ec 'ip link add flannel.1 address 02:00:00:00:00:02 up type vxlan id 1 dstport 8472 remote 10.0.0.1
			ip route add 10.244.1.0/24 via 10.244.1.0 dev flannel.1 onlink; ip neighbour add 10.244.1.0 lladdr 02:00:00:00:00:01 dev flannel.1'
	`
	// unsure matches no packet, in a way that cannot be evaluated.
	unsure = "-m length --length 1:2"
)

func native(hook, rules string) string {
	return "nft 'table inet guard { chain gate { type filter hook " + hook + "; " + rules + "; }; }'"
}

func TestFirewalls(t *testing.T) {
	faults := map[string]fault{
		"Docker's policy":               {flow: "routed remote", script: "$IPT -P FORWARD DROP", detail: `^the policy DROP of chain FORWARD of table filter \(iptables-BACKEND\) drops the request$`},
		"a busy policy":                 {flow: "routed remote", script: "$IPT -P FORWARD DROP", busy: "bridged remote", detail: `policy DROP of chain FORWARD`},
		"a policy behind a busy ACCEPT": {flow: "routed remote", script: "$IPT -P FORWARD DROP", busy: "bridged itself", detail: `policy DROP of chain FORWARD`},
		"a policy for IPv6":             {flow: "routed remote6", script: "$IP6T -P FORWARD DROP", detail: `FORWARD of table filter \(ip6tables-BACKEND\)`},
		"a policy on a bridge":          {flow: "bridged neighbour", script: "iptables-nft -P FORWARD DROP", detail: `policy DROP of chain FORWARD`},
		"ufw":                           {flow: "routed node", script: ufw, detail: `policy DROP of chain INPUT`},
		"before DNAT":                   {flow: "host remote", script: "$IPT -t raw -A OUTPUT -d 10.96.0.0/12 -j DROP", detail: "^the rule `-d 10.96.0.0/12 -j DROP` in chain OUTPUT of table raw \\(iptables-BACKEND\\) drops the request$"},
		"after DNAT":                    {flow: "host pair udp", script: "$IPT -A OUTPUT -d 10.96.0.0/12 -j DROP; $IPT -A OUTPUT -d 10.244.9.3 -p udp --dport 80 -j DROP", detail: `-d 10.244.9.3/32 -p udp`},
		"by original address":           {flow: "routed remote", script: "$IPT -t mangle -A POSTROUTING -m conntrack --ctstate DNAT --ctorigdst 10.96.0.0/12 -j DROP", detail: `POSTROUTING of table mangle`},
		"by a mark":                     {flow: "routed remote", script: "$IPT -t mangle -A PREROUTING -i veth+ -j MARK --or-mark 0x8000", detail: `--mark 0x8000/0x8000 -j DROP. in chain decoy`},
		"a reset":                       {flow: "host remote", script: "$IPT -A OUTPUT -p tcp -d 10.244.0.0/16 -j REJECT --reject-with tcp-reset", detail: `tcp-reset.* rejects the request`},
		"an ICMP error":                 {flow: "routed remote6", script: "$IP6T -A FORWARD -p tcp -j REJECT", detail: `FORWARD.* rejects the request`},
		"a VPN's replies":               {flow: "host remote udp", script: "$IPT -N vpn; $IPT -A INPUT -j vpn; $IPT -A vpn ! -i vpn0 -s 10.244.0.0/16 -j DROP", detail: `! -i vpn0 -j DROP. in chain vpn .* drops the reply`},
		"replies in raw":                {flow: "routed remote", script: "$IPT -t raw -A PREROUTING -s 10.244.9.0/24 -j DROP", detail: `PREROUTING of table raw.* drops the reply`},
		"later packets":                 {flow: "routed remote", script: "$IPT -I FORWARD -i veth1 -p tcp ! --syn -j DROP", detail: `drops the packets after the first`},
		"the host to itself":            {flow: "host node", script: "$IPT -A INPUT -p tcp --dport 80 -j DROP", detail: `INPUT.* drops the request`},
		"no Service":                    {flow: "routed endpoint", script: "iptables-nft -A FORWARD -o eth0 -j DROP", detail: `-o eth0 -j DROP`},
		"an opaque condition":           {flow: "routed remote", script: "$IPT -A FORWARD " + unsure + " -j REJECT; $IPT -A FORWARD -m length --length 3:999 -j DROP", detail: `3:999 -j DROP`},
		"behind a busy rule": {
			flow: "routed remote", busy: "bridged remote", detail: `-i veth1 -j DROP`,
			script: "$IPT -N bad; $IPT -A bad -j DROP; $IPT -A FORWARD -m u32 --u32 12=0x0af40202 -j bad; $IPT -A FORWARD -i veth1 -j DROP",
		},
		"a table that iptables cannot list": {
			flow: "routed remote", script: "nft 'insert rule ip filter FORWARD ct state new ip daddr { 10.244.9.2, 10.244.9.9 } drop'",
			detail: "`ct state new ip daddr { ... } drop` \\(handle \\d+\\) in chain FORWARD of table ip filter",
		},

		"a tunnel's port":    {flow: "routed remote", script: vxlan + ufw, detail: `policy DROP of chain INPUT.* drops the tunnel flannel.1's packets to UDP port 8472 of this node$`},
		"a tunnel's way out": {flow: "host remote", script: vxlan + native("output priority 0", "udp dport 8472 drop"), detail: `th dport 8472 drop.* of the other node$`},

		"firewalld":          {flow: "routed remote", script: firewalld, detail: "^the rule `reject` \\(handle \\d+\\) in chain public of table inet firewalld \\(nftables\\) rejects the request$"},
		"firewalld for IPv6": {flow: "routed remote6", script: firewalld, detail: `chain public`},
		"a native policy":    {flow: "routed remote", script: native("forward priority 0", "policy drop; ct state established accept"), detail: `^the policy drop of chain gate of table inet guard`},
		"a native prefix":    {flow: "host remote", script: native("output priority -150", "ip daddr 10.96.0.0/12 tcp dport 80 drop"), detail: "`ip daddr 10.96.0.0/12 meta l4proto tcp th dport 80 drop`"},
		"a native reply":     {flow: "host remote6", script: native("input priority 0", `iifname "eth*" ip6 saddr fd00:244::/32 drop`), detail: "`iifname \"eth\\*\" ip6 saddr fd00:244::/32 drop`.* the reply"},
		"a native set":       {flow: "routed remote", script: "nft 'add element inet decoy banned { 10.96.0.0/12 }'", detail: "`ip daddr @banned drop`"},
		"a concatenation":    {flow: "routed remote", script: native("forward priority 0", "ip daddr . tcp dport vmap { 10.244.9.0/24 . 1-100 : drop }"), detail: `ip daddr \. th dport vmap`},
		"a kill switch": {
			flow: "host remote", detail: "`reject`",
			script: native("output priority 0", `oifname { "lo", "wg0" } accept; ct mark 0xf41 accept; meta skuid 4242 accept; ip daddr 192.168.0.0/16 accept; reject`),
		},
	}
	for name, f := range faults {
		f.cause = api.CauseLocalFirewall
		f.run(t, name)
	}
}

func TestOtherCauses(t *testing.T) {
	for name, f := range map[string]fault{
		"forwarding":             {flow: "routed remote", script: "sysctl -w net.ipv4.ip_forward=0", cause: api.CauseForwardingOff, detail: `^net.ipv4.ip_forward is 0$`},
		"forwarding of requests": {flow: "bridged remote", script: "sysctl -w net.ipv4.conf.cni0.forwarding=0", cause: api.CauseForwardingOff, detail: `conf.cni0.forwarding`},
		"forwarding of replies":  {flow: "routed remote", script: "sysctl -w net.ipv4.conf.eth0.forwarding=0", cause: api.CauseForwardingOff, detail: `conf.eth0.forwarding`},
		"forwarding of IPv6":     {flow: "routed remote6", script: "sysctl -w net.ipv6.conf.all.forwarding=0", cause: api.CauseForwardingOff, detail: `ipv6.conf.all.forwarding`},
		"the bridge's sysctl":    {flow: "bridged neighbour", script: "sysctl -w net.bridge.bridge-nf-call-iptables=0", cause: api.CauseBridgeSkipsNetfilter, detail: `bridge-nf-call-iptables is 0.* cni0`},
		"the bridge's module": {
			flow: "bridged neighbour", script: "sysctl -w net.bridge.bridge-nf-call-iptables=0", procSys: overlay{"net/bridge/bridge-nf-call-iptables": ""},
			cause: api.CauseBridgeSkipsNetfilter, detail: `br_netfilter is not loaded`,
		},
		"hairpin": {flow: "bridged itself", script: "ip link set veth2 type bridge_slave hairpin off", cause: api.CauseHairpinOff, detail: `veth2.* cni0`},
		"reverse path": {
			flow: "host remote", cause: api.CauseReversePathFilter, detail: `dev second.*net.ipv4.conf.eth0.rp_filter is 1`,
			script: `ip link add second up type veth peer name eth1 netns $FAR; ip address add 10.0.1.1/24 dev second
				nsenter --net=$FAR sh -ec 'ip link set eth1 up; ip address add 10.0.1.2/24 dev eth1'
				ip route add 10.244.9.0/24 via 10.0.1.2; sysctl -w net.ipv4.conf.eth0.rp_filter=1`,
		},
		// The limit is the whole machine's, so an ingress rule drops the request as a full table would: before it has an entry.
		"conntrack": {
			flow: "routed remote", script: "nft 'table netdev t { chain c { type filter hook ingress device veth1 priority 0; tcp dport 80 drop; }; }'",
			procSys: overlay{"net/netfilter/nf_conntrack_max": "1000", "net/netfilter/nf_conntrack_count": "998"}, cause: api.CauseConntrackFull, detail: `nf_conntrack_max, which is 1000`,
		},
		"NOTRACK":            {flow: "routed remote", script: "$IPT -t raw -A PREROUTING -d 10.96.0.0/12 -j NOTRACK", cause: api.CauseNotTracked, detail: `-d 10.96.0.0/12 -j (NOTRACK|CT --notrack). in chain PREROUTING of table raw`},
		"notrack of replies": {flow: "host remote udp", script: native("prerouting priority -300", "udp sport 80 notrack"), cause: api.CauseNotTracked, detail: `notrack.* the reply`},

		"no route":                {flow: "host remote", script: "ip route del default", cause: api.CauseNoRoute, detail: `no route to 10.96.0.1`},
		"an unreachable range":    {flow: "host remote", script: "ip route add unreachable 10.96.0.0/12", cause: api.CauseNoRoute, detail: "`unreachable 10.96.0.0/12`"},
		"no route in the pod":     {flow: "routed remote", script: "nsenter --net=$ROUTED ip route del default", cause: api.CauseNoRoute, detail: `the pod has no route`},
		"a blackhole":             {flow: "routed remote", script: "ip route add blackhole 10.244.9.0/24", cause: api.CauseWrongRoute, detail: "`blackhole 10.244.9.0/24`"},
		"a blackhole for IPv6":    {flow: "host remote6", script: "ip route add blackhole fd00:244:9::/64", cause: api.CauseWrongRoute, detail: "`blackhole fd00:244:9::/64`"},
		"a table for pods":        {flow: "routed remote", script: "ip rule add from 10.244.1.0/24 lookup 7; ip route add unreachable default table 7", cause: api.CauseWrongRoute, detail: "`unreachable default table 7`"},
		"a rule for pods":         {flow: "routed remote", script: "ip rule add from 10.244.1.0/24 prohibit", cause: api.CauseWrongRoute, detail: "rule of type prohibit"},
		"a table for a mark":      {flow: "routed remote", script: uplink + "iptables-nft -t mangle -A PREROUTING -i veth1 -j MARK --set-mark 1; ip rule add fwmark 1 lookup 7; ip route add default via 192.168.1.1 table 7", cause: api.CauseWrongRoute, detail: "dev uplink table 7"},
		"a VPN's table":           {flow: "host endpoint", script: uplink + "ip route add 10.244.0.0/16 via 10.0.0.2; ip rule add lookup 52; ip route add 10.244.9.0/24 dev uplink table 52", cause: api.CauseWrongRoute, detail: "`10.244.9.0/24 dev uplink table 52` overrides"},
		"another default route":   {flow: "host remote", script: uplink + "ip route add 10.244.0.0/16 via 10.0.0.2; ip route replace default via 192.168.1.1; nsenter --net=$FAR ip route add blackhole 192.168.1.0/24", cause: api.CauseWrongRoute, detail: "dev uplink.* 192.168.1.15.* 10.0.0.1 on eth0"},
		"a dead default route":    {flow: "routed remote", script: uplink + "ip route replace default via 192.168.1.1", cause: api.CauseWrongRoute, detail: "next hop of the route `default via 192.168.1.1 dev uplink`"},
		"an overlapping bridge":   {flow: "routed remote", script: "ip link add docker0 up type bridge; ip address add 10.244.9.1/24 dev docker0", cause: api.CauseWrongRoute, detail: "`10.244.9.0/24 dev docker0`"},
		"no route to the pod":     {flow: "routed remote", script: "ip route del 10.244.1.0/24", cause: api.CauseWrongRoute, detail: "replies to the pod"},
		"the pod's veth":          {flow: "routed remote", script: "ip link set veth1 down", cause: api.CauseInterfaceDown, detail: `no carrier`},
		"the pod's own interface": {flow: "routed remote", script: "nsenter --net=$ROUTED ip link set eth0 down", cause: api.CauseInterfaceDown, detail: `eth0 is down`},
		"the pods' bridge":        {flow: "bridged remote", script: "ip link set cni0 down", cause: api.CauseInterfaceDown, detail: `cni0, which leads to 10.244.2.0/24`},
		"the uplink":              {flow: "host remote", script: "nsenter --net=$FAR ip link set eth0 down", cause: api.CauseInterfaceDown, detail: `dev eth0.* no carrier`},

		"DNAT":             {flow: "routed remote", script: "$IPT -t nat -I PREROUTING -d 10.96.0.0/12 -j DNAT --to 10.0.0.77", cause: api.CauseForeignNAT, detail: `10.0.0.77. in chain PREROUTING of table nat \(iptables-BACKEND\) redirects`},
		"REDIRECT":         {flow: "host remote", script: "nft 'table ip mesh { chain out { type nat hook output priority -150; tcp dport 80 redirect to 15001; }; }'", cause: api.CauseForeignNAT, detail: `redirect.* table ip mesh`},
		"an exemption":     {flow: "routed remote", script: "$IPT -t nat -I PREROUTING -s 10.244.0.0/16 -j ACCEPT", cause: api.CauseForeignNAT, detail: `-j ACCEPT`},
		"SNAT":             {flow: "routed remote", script: "iptables-nft -t nat -A POSTROUTING -s 10.244.0.0/16 -j SNAT --to 10.0.0.77", cause: api.CauseForeignNAT, detail: `-j SNAT.* POSTROUTING.* source address of the request to 10.0.0.77`},
		"no Service rules": {flow: "routed remote", script: "iptables-nft -t nat -F KUBE-SERVICES", cause: api.CauseRulesMissing, detail: `no NAT rule translates 10.96.0.1:80`},
		"no masquerade":    {flow: "routed remote", script: "nsenter --net=$FAR ip route add blackhole 10.244.1.0/24", cause: api.CauseNotMasqueraded, detail: `by eth0 with the pod's address.* 10.0.0.1`},
	} {
		f.run(t, name)
	}
}

// The fault lies beyond the node, whose own rules and settings only look guilty.
func TestNoCauseWithoutEvidence(t *testing.T) {
	const leaves = `^the request leaves by eth0, and no reply comes; no fault was found in this node's routes, forwarding and netfilter rules$`
	for name, f := range map[string]fault{
		"a silent endpoint":        {flow: "routed remote", script: silence + "$IPT -P INPUT DROP", detail: leaves},
		"harmless settings":        {flow: "routed remote", script: silence + "sysctl -w net.bridge.bridge-nf-call-iptables=0 net.ipv4.conf.all.rp_filter=1 net.ipv4.conf.cni0.forwarding=0", detail: leaves},
		"replies would be dropped": {flow: "routed remote", script: silence + native("forward priority 0", "iifname eth0 drop"), detail: leaves},
		"a busy rule":              {flow: "routed remote", script: silence + "iptables-nft -t raw -A PREROUTING -m u32 --u32 12=0x0af40202 -j DROP", busy: "bridged remote", detail: `^the request leaves`},
		"a busy rule, and a hidden drop": {
			flow: "routed remote", busy: "bridged remote", detail: `^conntrack has no record`,
			script: "$IPT -A FORWARD -m u32 --u32 12=0x0af40202 -j DROP; nft 'table netdev t { chain c { type filter hook ingress device veth1 priority 0; tcp dport 80 drop; }; }'",
		},
		"an opaque native rule":            {flow: "routed remote", script: native("forward priority 0", "meta length > 1 drop"), detail: `some netfilter rules could not be evaluated`},
		"pods are not masqueraded":         {flow: "routed remote pods", script: "nsenter --net=$FAR ip route add blackhole 10.244.1.0/24", detail: `NetworkPolicy`},
		"a dead neighbour":                 {flow: "host neighbour", script: "nsenter --net=$NEIGHBOUR ip address flush eth0; ip neighbour flush dev cni0", detail: `^the request leaves by cni0`},
		"an old endpoint":                  {flow: "host remote", script: "iptables-nft -t nat -I KUBE-SERVICES -d 10.96.0.1 -j DNAT --to 10.0.0.77", detail: `not one of the Service's endpoints`},
		"a wrong targetPort":               {flow: "host remote closed", script: "$IPT -t nat -A OUTPUT -p tcp -j REDIRECT --to 1", detail: `^a new connection is refused; no fault`, closed: true},
		"a wrong UDP targetPort":           {flow: "host remote udp closed", detail: `^a new connection is refused; no fault`, closed: true},
		"a distant REJECT":                 {flow: "routed remote", script: "nsenter --net=$FAR iptables-nft -A INPUT -p tcp -j REJECT", detail: `something beyond this node`},
		"a tunnel's far end":               {flow: "routed remote", script: vxlan + "nsenter --net=$FAR iptables-nft -A INPUT -p udp -j DROP", detail: `^the request leaves by flannel.1, a tunnel to UDP port 8472, and`},
		"a pod that only a rule routes to": {flow: "routed remote", script: "ip route add 10.244.1.0/24 dev veth1 table 9; ip rule add iif eth0 to 10.244.1.0/24 lookup 9; ip route add unreachable 10.244.1.2", detail: `^a new connection opens`},
		"a strict filter that drops nothing": {
			flow: "routed remote", detail: `^the reply reaches this node`,
			script: "sysctl -w net.ipv4.conf.all.rp_filter=1; nft 'table netdev t { chain c { type filter hook egress device veth1 priority 0; tcp sport 80 drop; }; }'",
		},
		"a healthy flow": {flow: "bridged remote", script: firewalld, detail: `^a new connection opens`},
	} {
		f.run(t, name)
	}
}

func (f fault) run(t *testing.T, name string) {
	backends := []string{"nft"}
	if strings.Contains(f.script, "$IP") {
		backends = append(backends, "legacy")
	}
	for _, backend := range backends {
		t.Run(name+" "+backend, func(t *testing.T) {
			hosttest.InNamespace(t, func(t *testing.T) {
				n := newNetwork(t, backend)
				flow := n.flow(f.flow)
				expect.Eventually(t, "a healthy start", func(ctx context.Context) error {
					attempts, err := n.flow(strings.TrimSuffix(f.flow, "closed")).repeat(ctx, 1, answerTime)
					if err != nil {
						return err
					}
					return attempts[0].err
				})
				n.sh(f.script)
				if f.busy != "" {
					go func(other Flow) {
						for pace := time.Tick(10 * time.Millisecond); t.Context().Err() == nil; <-pace {
							_, _ = other.repeat(t.Context(), 2, 0)
						}
					}(n.flow(f.busy))
				}

				const state = "nft --stateless list ruleset 2>&1; cat /proc/net/ip_tables_names /proc/net/ip6_tables_names"
				tracer, before := &Tracer{procSys: f.procSys}, n.sh(state)
				got := tracer.Explain(t.Context(), flow)
				t.Log(got.Detail)
				if got.Cause != f.cause || got.Closed != f.closed || !regexp.MustCompile(strings.ReplaceAll(f.detail, "BACKEND", backend)).MatchString(got.Detail) {
					t.Errorf("got %+v, want %s and %s", got, f.cause, f.detail)
				}
				if after := n.sh(state); after != before {
					t.Errorf("the rules have changed from\n%s\nto\n%s", before, after)
				}
			})
		})
	}
}

func TestUnfilteredLink(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		hosttest.Shell(t, `sysctl -qw net.bridge.bridge-nf-call-iptables=1 net.bridge.bridge-nf-call-ip6tables=0
			ip link add veth1 up type veth peer name eth0; ip link set eth0 up; ip address add 10.244.1.1/24 dev veth1
			ip link add cni0 up type bridge; ip address add 10.244.2.1/24 dev cni0; ip address add fd00:244:2::1/64 dev cni0 nodad
			ip link add link eth0 name shim0 up type macvlan mode bridge; ip address add 10.244.3.1/24 dev shim0`)
		for pod, want := range map[string]string{
			"10.244.1.2": "", "10.244.2.2": "", "fd00:244:2::2": "cni0", "10.244.3.2": "shim0", "10.244.3.1": "", "10.244.9.2": "",
		} {
			if got := UnfilteredLink(netip.MustParseAddr(pod)); got != want {
				t.Errorf("%s: got %q, want %q", pod, got, want)
			}
		}
	})
}

// overlay replaces some files of /proc/sys, and hides those that it has no content for.
type overlay map[string]string

func (o overlay) Open(name string) (fs.File, error) {
	switch content, replaced := o[name]; {
	case !replaced:
		return os.DirFS("/proc/sys").Open(name)
	case content == "":
		return nil, fs.ErrNotExist
	default:
		return fstest.MapFS{name: {Data: []byte(content)}}.Open(name)
	}
}
