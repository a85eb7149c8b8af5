package trace

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

// The test's own namespace is the node. It has a pod on a routed veth, two pods on a bridge, and an uplink to a
// machine that holds the remote endpoints. Each address has a twin in IPv6: 10.A.B.C is fd00:A:B::C.
const topology = `
	sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.bridge.bridge-nf-call-iptables=1 net.bridge.bridge-nf-call-ip6tables=1
	at() { where=$1; shift; nsenter --net=$where "$@"; }
	for where in /proc/self/ns/net $FAR $ROUTED $BRIDGED $NEIGHBOUR; do
		at $where sysctl -qw net.ipv6.conf.default.accept_dad=0 net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0
	done
	peer() {
		ip link add $2 type veth peer name eth0 netns $1; ip link set $2 up
		printf '%s\n' "link set lo up" "link set eth0 up" "address add 10.$3.$4.$5/24 dev eth0" "address add fd00:$3:$4::$5/64 dev eth0" \
			"route add default via 10.$3.$4.1" "route add default via fd00:$3:$4::1" | at $1 ip -batch -
	}
	peer $FAR eth0 0 0 2; peer $ROUTED veth1 244 1 2; peer $BRIDGED veth2 244 2 2; peer $NEIGHBOUR veth3 244 2 3
	printf 'address add %s dev lo\n' 10.244.9.2 10.244.9.3 fd00:244:9::2 | at $FAR ip -batch -
	ip -batch - <<-EOF
		link add cni0 up type bridge
		link set veth2 master cni0
		link set veth3 master cni0
		link set veth2 type bridge_slave hairpin on
		address add 10.0.0.1/24 dev eth0
		address add fd00::1/64 dev eth0
		address add 10.244.1.1/24 dev veth1
		address add fd00:244:1::1/64 dev veth1
		address add 10.244.2.1/24 dev cni0
		address add fd00:244:2::1/64 dev cni0
		route add default via 10.0.0.2
		route add default via fd00::2
	EOF`

// proxyRules has the shape of kube-proxy's. The last byte of a ClusterIP selects the endpoint.
const proxyRules = `
	services() { printf '%s\n' '*nat' ':KUBE-SERVICES -' '-A PREROUTING -j KUBE-SERVICES' '-A OUTPUT -j KUBE-SERVICES' "$@" COMMIT \
		'*filter' ':KUBE-FORWARD -' '-A FORWARD -j KUBE-FORWARD' '-A KUBE-FORWARD -m conntrack --ctstate INVALID -j DROP' \
		'-A KUBE-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT' '-A KUBE-FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT' COMMIT; }
	services '-A KUBE-SERVICES -d 10.96.0.1 -j DNAT --to 10.244.9.2' '-A KUBE-SERVICES -d 10.96.0.2 -j DNAT --to 10.244.2.3' \
		'-A KUBE-SERVICES -d 10.96.0.3 -j MARK --or-mark 0x4000' '-A KUBE-SERVICES -d 10.96.0.3 -j DNAT --to 10.244.2.2' \
		'-A KUBE-SERVICES -d 10.96.0.4 -j DNAT --to 10.0.0.1' \
		'-A KUBE-SERVICES -d 10.96.0.5 -m statistic --mode nth --every 2 --packet 0 -j DNAT --to 10.244.9.2' '-A KUBE-SERVICES -d 10.96.0.5 -j DNAT --to 10.244.9.3' \
		'-A POSTROUTING -m mark --mark 0x4000/0x4000 -j MASQUERADE' | $IPT-restore
	services '-A KUBE-SERVICES -d fd00:96::1 -j DNAT --to fd00:244:9::2' | $IP6T-restore`

// decoys drop and capture other traffic in every back end, and some of them cannot be evaluated.
const decoys = `
	for tables in iptables-nft iptables-legacy; do $tables-restore --noflush <<-EOF
		*raw
		-A PREROUTING -p udp --dport 123 -j NOTRACK
		-A PREROUTING -m rpfilter --invert -s 172.16.0.0/12 -j DROP
		COMMIT
		*nat
		-I PREROUTING -m addrtype --dst-type LOCAL -p tcp --dport 80 -j DNAT --to 172.17.0.2
		COMMIT
		*filter
		:decoy -
		:unused -
		-A unused -j DROP
		-A decoy -p tcp -m multiport --dports 22,81:90 -j REJECT
		-A decoy -m iprange --src-range 10.244.7.0-10.244.8.255 -j DROP
		-A decoy -i docker+ -j DROP
		-A decoy -p tcp --tcp-flags SYN,FIN SYN,FIN -j DROP
		-A decoy -m mark --mark 0x8000/0x8000 -j DROP
		-A decoy -m addrtype ! --dst-type LOCAL,UNICAST -j DROP
		-A decoy ! -s 198.51.100.0/24 -j RETURN
		-A decoy -j DROP
		-I INPUT -j decoy
		-I FORWARD -j decoy
		-I OUTPUT -j decoy
		-I OUTPUT -m owner --uid-owner 4242 -j REJECT
		COMMIT
	EOF
	done
	nft -f - <<-EOF
		table inet decoy {
			set banned { type ipv4_addr; flags interval; elements = { 10.244.0.0/24, 10.244.3.0-10.244.8.9, 192.0.2.0/24 }; }
			chain early { type filter hook prerouting priority -250; ip saddr @banned drop; ip daddr @banned drop; tcp dport { 22, 23 } drop; }
			chain passing { type filter hook forward priority -5; policy drop; ct state vmap { invalid : drop, established : accept, related : accept }; th dport 80 accept; }
		}
		table inet asleep { flags dormant; chain passing { type filter hook forward priority -9; policy drop; }; }
	EOF`

// network holds the namespaces, by the names that scripts know them by.
type network struct {
	t          *testing.T
	namespaces map[string]chan func()
	variables  string
}

func newNetwork(t *testing.T, backend string) *network {
	t.Helper()
	n := &network{t: t, namespaces: map[string]chan func(){}, variables: fmt.Sprintf("IPT=iptables-%s IP6T=ip6tables-%[1]s", backend)}
	for _, name := range []string{"FAR", "ROUTED", "BRIDGED", "NEIGHBOUR"} {
		calls := make(chan func())
		n.namespaces[name] = calls
		go func() {
			runtime.LockOSThread() // for good, so that the thread serves no other goroutine
			for call := range calls {
				call()
			}
		}()
		n.in(name, func() error {
			n.variables += fmt.Sprintf(" %s=/proc/%d/task/%d/ns/net", name, os.Getpid(), unix.Gettid())
			return unix.Unshare(unix.CLONE_NEWNET)
		})
	}
	n.sh(topology + proxyRules + decoys)
	expect.Must(t, serve("10.0.0.1"))
	n.in("FAR", func() error { return serve("10.244.9.2", "10.244.9.3", "fd00:244:9::2") })
	n.in("BRIDGED", func() error { return serve("10.244.2.2") })
	n.in("NEIGHBOUR", func() error { return serve("10.244.2.3") })
	return n
}

// The main thread must stay in the node's namespace, because /proc/net follows it.
func init() { runtime.LockOSThread() }

func (n *network) in(namespace string, call func() error) {
	n.t.Helper()
	done := make(chan error)
	n.namespaces[namespace] <- func() { done <- call() }
	expect.Must(n.t, <-done)
}

func (n *network) sh(script string) string {
	n.t.Helper()
	return hosttest.Shell(n.t, n.variables+"\n"+script)
}

// serve answers on port 80, in TCP and UDP, until the test's process ends.
func serve(ips ...string) error {
	for _, ip := range ips {
		listener, err := net.Listen("tcp", net.JoinHostPort(ip, "80"))
		if err != nil {
			return err
		}
		packets, err := net.ListenPacket("udp", net.JoinHostPort(ip, "80"))
		if err != nil {
			return err
		}
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				conn.Close()
			}
		}()
		go func() {
			for _, from, err := packets.ReadFrom(make([]byte, 9)); err == nil; _, from, err = packets.ReadFrom(make([]byte, 9)) {
				_, _ = packets.WriteTo([]byte("answer"), from)
			}
		}()
	}
	return nil
}

// flow takes an origin, a Service and options, such as "routed remote udp".
func (n *network) flow(text string) Flow {
	words := strings.Fields(text)
	addresses := map[string][]string{
		"remote": {"10.96.0.1", "10.244.9.2"}, "neighbour": {"10.96.0.2", "10.244.2.3"}, "itself": {"10.96.0.3", "10.244.2.2"},
		"node": {"10.96.0.4", "10.0.0.1"}, "pair": {"10.96.0.5", "10.244.9.2", "10.244.9.3"}, "remote6": {"fd00:96::1", "fd00:244:9::2"},
		"endpoint": {"10.244.9.2"},
	}[words[1]]
	port := uint16(80)
	if strings.HasSuffix(text, "closed") {
		port = 8080
	}
	at := func(ip string) netip.AddrPort { return netip.AddrPortFrom(netip.MustParseAddr(ip), port) }
	f := Flow{To: at(addresses[0]), OnThisNode: []netip.Addr{at("10.244.2.2").Addr(), at("10.244.2.3").Addr()}, ToPods: strings.Contains(text, "pods")}
	for _, ip := range addresses[1:] {
		f.Endpoints = append(f.Endpoints, at(ip))
	}
	if strings.Contains(text, "udp") {
		f.Datagram = []byte("question")
	}
	if words[0] == "host" {
		return f
	}
	f.Pod = netip.MustParseAddr(map[string]string{"routed": "10.244.1.2", "bridged": "10.244.2.2"}[words[0]])
	if f.To.Addr().Is6() {
		f.Pod = netip.MustParseAddr("fd00:244:1::2")
	}
	f.Control = func(_ context.Context, _, _ string, socket syscall.RawConn) error {
		return socket.Control(func(own uintptr) {
			n.in(strings.ToUpper(words[0]), func() error {
				kind, _ := unix.GetsockoptInt(int(own), unix.SOL_SOCKET, unix.SO_TYPE)
				fd, err := unix.Socket(familyOf(f.Pod), kind|unix.SOCK_CLOEXEC, 0)
				if err != nil {
					return err
				}
				defer unix.Close(fd)
				return unix.Dup3(fd, int(own), unix.O_CLOEXEC)
			})
		})
	}
	return f
}
