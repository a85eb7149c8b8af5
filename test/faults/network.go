package faults

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

// balancer is a second address of the API server, on the provider's node.
type balancer struct {
	cluster *Cluster
	address string
	// stop closes the port and every connection.
	stop func()
}

func (c *Cluster) newBalancer(t *testing.T) *balancer {
	t.Helper()
	b := &balancer{cluster: c, address: c.Provider.IP.String() + ":0"}
	b.start(t)
	t.Cleanup(func() { b.stop() })
	return b
}

func (b *balancer) url() string { return "https://" + b.address }

func (b *balancer) start(t *testing.T) {
	t.Helper()
	listener, err := b.cluster.Provider.Listen("tcp", b.address)
	expect.Must(t, err)
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	b.address, b.stop = listener.Addr().String(), func() { cancel(); listener.Close() }
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go b.forward(ctx, client)
		}
	}()
}

func (b *balancer) forward(ctx context.Context, client net.Conn) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	server, err := net.Dial("tcp", strings.TrimPrefix(b.cluster.URL, "https://"))
	if err != nil {
		return
	}
	defer server.Close()
	// Either copy ends when a side hangs up, which is all that its error would say.
	go func() { _, _ = io.Copy(client, server); client.Close() }()
	_, _ = io.Copy(server, client)
}

// detour sends the node's traffic for a range through a new gateway, on a second link, until the test ends.
func (n *Node) detour(t *testing.T, to string) (gateway *lab.Host) {
	t.Helper()
	gateway = n.cluster.NewHost(t, lab.HostOptions{Name: n.Name + "-gateway", Subnet: n.cluster.newSubnet()})
	_, err := n.cluster.Run(t.Context(), "nsenter", "--net="+n.NetworkNamespace(),
		"ip", "link", "add", "wan", "type", "veth", "peer", "name", "wan", "netns", gateway.NetworkNamespace())
	expect.Must(t, err)
	t.Cleanup(func() { n.sh(t, "ip link delete wan") })
	sh(t, gateway, "ip address add 192.0.2.1/30 dev wan; ip link set wan up")
	n.sh(t, "ip address add 192.0.2.2/30 dev wan; ip link set wan up; ip route add "+to+" via 192.0.2.1")
	return gateway
}

// narrowPath is a detour both ways, which sends no ICMP, and carries packets of at most these sizes from the node and back.
func (n *Node) narrowPath(t *testing.T, to string, out, back int) (fix func()) {
	t.Helper()
	sh(t, n.detour(t, to), fmt.Sprintf(`for range in 192.0.2.2/32 %s/32 %s; do ip route add $range via 192.0.2.2 dev wan onlink mtu lock %d; done
		ip route replace default via %s dev eth0 onlink mtu lock %d
		iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE; iptables -A OUTPUT -p icmp -j DROP`, n.IP, n.PodCIDRs[0], back, lab.RouterIP, out))
	return func() { n.sh(t, "ip route del "+to) }
}

// dropOnRouter drops the packets that any of the expressions matches, where nothing on the node can see it happen.
func (n *Node) dropOnRouter(t *testing.T, matches ...string) (fix func()) {
	t.Helper()
	nft := func(command string) {
		_, err := n.cluster.Run(context.WithoutCancel(t.Context()), "nft", command)
		expect.Must(t, err)
	}
	nft(fmt.Sprintf("table inet %s { chain prerouting { type filter hook prerouting priority 0; %s drop; }; }", n.Name, strings.Join(matches, " drop; ")))
	return func() { nft("delete table inet " + n.Name) }
}
