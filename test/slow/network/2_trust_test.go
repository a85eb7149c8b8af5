//go:build linux

package network_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

func TestANodeIsNoWayInFromItsLAN(t *testing.T) {
	c := connected(t)
	till := &node{Host: c.till}
	for _, r := range []string{pool, lab.PodCIDR, lab.ServiceCIDR} {
		till.sh(t, fmt.Sprintf("ip route replace %s via %s", r, c.a1.IP))
	}
	datagram{from: till.InNetwork, to: c.a1.InNetwork, address: c.a1.IP.String()}.arrives(t, "to the node itself")
	for _, n := range []*node{c.a1, c.b1, c.p2} {
		datagram{from: till.InNetwork, to: n.inPod, address: n.pod.IP.String()}.isBlocked(t, "to a pod on "+n.Name)
	}
	datagram{from: till.InNetwork, to: c.p2.inPod, address: c.p2.clusterIP}.isBlocked(t, "to a ClusterIP")

	c.a1.sh(t, "echo 2 >/proc/sys/net/ipv4/conf/eth0/rp_filter")
	defer c.a1.sh(t, "echo 1 >/proc/sys/net/ipv4/conf/eth0/rp_filter")
	datagram{from: till.InNetwork, to: c.p2.inPod, address: c.p2.pod.IP.String(), source: c.a1.pod.IP.String()}.isBlocked(t, "posing as a pod")
}

func TestPodsReachNoHostThroughTheTunnel(t *testing.T) {
	c := connected(t)
	datagram{from: c.a1.inPod, to: c.p2.inPod, address: c.p2.pod.IP.String()}.arrives(t, "to a pod")
	for _, n := range []*node{c.p2, c.b1} {
		datagram{from: c.a1.inPod, to: n.InNetwork, address: c.own(t, n)}.isBlocked(t, "to the host "+n.Name)
	}
	hub, pod := c.activeHub(t)
	inHub := func(f func() error) error { return hub.InPod(pod, f) }
	datagram{from: c.p2.inPod, to: inHub, address: pod.IP.String()}.arrives(t, "to the hub's pod from beside it")
	datagram{from: c.a1.inPod, to: inHub, address: pod.IP.String()}.isBlocked(t, "to the hub's own ports")
}

func TestACompromisedNode(t *testing.T) {
	c := connected(t)
	list := c.members(t)
	// Untracked packets pass the node's own NAT rule.
	block(t, c.b1.Host, "output", fmt.Sprintf("udp dport %d notrack", testPort))
	ownBlock := list.Member("b1").Address().Next().Next().Next().String()
	if source := (datagram{from: c.b1.InNetwork, to: c.a1.inPod, address: c.a1.pod.IP.String(), source: ownBlock}).send(t); source != ownBlock {
		t.Errorf("from its own block, the source is %q, want %s", source, ownBlock)
	}
	datagram{from: c.b1.InNetwork, to: c.a1.inPod, address: c.a1.pod.IP.String(), source: c.a2.pod.IP.String()}.isBlocked(t, "from another's block")

	c.b1.sh(t, fmt.Sprintf("ip route add %s dev mooring-hub", c.p2.IP))
	defer c.b1.sh(t, fmt.Sprintf("ip route del %s", c.p2.IP))
	toHost := datagram{from: c.b1.InNetwork, to: c.p2.InNetwork, address: c.p2.IP.String(), source: ownBlock,
		before: func() { allow(t, c.b1.Host, api.NetworkName, list.Hub.PublicKey, c.p2.IP.String()) }}
	toHost.isBlocked(t, "to a provider's host that is not listed")
}

func TestACompromisedHub(t *testing.T) {
	c := connected(t)
	list := c.members(t)
	hub, pod := c.activeHub(t)
	inHub := func(f func() error) error { return hub.InPod(pod, f) }
	ip := func(command string) {
		expect.Must(t, inHub(func() error { _, err := c.Run(t.Context(), "ip", strings.Fields(command)...); return err }))
	}
	datagram{from: inHub, to: c.a1.inPod, address: c.a1.pod.IP.String()}.arrives(t, "to an outside pod")
	for _, target := range []struct {
		through *node
		to      place
		address string
	}{{c.a1, c.till.InNetwork, c.till.IP.String()}, {c.a1, c.a1.InNetwork, c.a1.IP.String()}, {c.p2, c.p2.inPod, c.p2.pod.IP.String()}} {
		ip("route add " + target.address + " dev mooring-hub src " + list.HubAddress().String())
		datagram{from: inHub, to: target.to, address: target.address, before: func() {
			allow(t, hub.Host, pod.Name, list.Member(target.through.Name).PublicKey, target.address)
		}}.isBlocked(t, "through "+target.through.Name)
		ip("route del " + target.address)
	}
}

// allow adds an address to a peer of the wireguard-go in the host's pod whose name starts so, as root there could.
func allow(t *testing.T, host *lab.Host, podName string, peer podnet.Key, address string) {
	t.Helper()
	pods, err := host.Pods(t.Context(), "")
	expect.Must(t, err)
	for _, pod := range pods {
		if !strings.HasPrefix(pod.Name, podName) {
			continue
		}
		// The socket's own path is too long to connect to.
		dir, err := os.Open(filepath.Join(host.Root(), "var/lib/kubelet/pods", string(pod.UID), "volumes/kubernetes.io~empty-dir/control"))
		expect.Must(t, err)
		defer dir.Close()
		conn, err := net.Dial("unix", fmt.Sprintf("/proc/self/fd/%d/mooring-hub.sock", dir.Fd()))
		expect.Must(t, err)
		defer conn.Close()
		fmt.Fprintf(conn, "set=1\npublic_key=%x\nallowed_ip=%s/32\n\n", peer[:], address)
		answer := make([]byte, len("errno=0"))
		if _, err := io.ReadFull(conn, answer); err != nil || string(answer) != "errno=0" {
			t.Fatalf("wireguard-go answered %q: %v", answer, err)
		}
		return
	}
	t.Fatalf("%s has no pod %s", host.Name, podName)
}

func TestACopiedKey(t *testing.T) {
	c := connected(t)
	before := c.members(t)
	c.b1.sh(t, fmt.Sprintf("echo %q >/run/mooring/private-key", c.a1.sh(t, "cat /run/mooring/private-key")))
	traffic := lab.KeepConnecting(t.Context(), c.a1.Host, "http://"+c.p2.clusterIP)
	c.restartDaemon(t, c.b1)
	c.awaitNewKey(t, c.b1, before)
	traffic.ExpectNoFailure(t, "another node has a copy of the key")
	if after := c.members(t); after.Member("a1").PublicKey != before.Member("a1").PublicKey {
		t.Error("the holder has lost its key")
	}
	if everything := c.kubectl(t, "get", "nodes,configmaps", "--all-namespaces", "-o", "json"); strings.Contains(everything, c.a1.sh(t, "cat /run/mooring/private-key")) {
		t.Error("a private key is in the cluster")
	}
}

func (c *cluster) awaitNewKey(t *testing.T, n *node, before *podnet.List) {
	t.Helper()
	expect.Within(t, "a new key for "+n.Name, settleLimit, func(ctx context.Context) error {
		list, err := c.list(ctx)
		if err != nil {
			return err
		}
		if key := list.Member(n.Name).PublicKey; key == (podnet.Key{}) || key == before.Member(n.Name).PublicKey || before.KeyIsTaken(key, n.Name) {
			return fmt.Errorf("it has %s", key)
		}
		return nil
	})
	c.awaitMesh(t, settleLimit)
}

func TestRotation(t *testing.T) {
	c := connected(t)
	before := c.members(t)
	c.a2.sh(t, "rm /run/mooring/private-key")
	c.restartDaemon(t, c.a2)
	c.awaitNewKey(t, c.a2, before)
	if hub, pod := c.activeHub(t); !strings.Contains(fetch(t, hub.Host, fmt.Sprintf("http://%s:10360/metrics", pod.IP)), `mooring_network_peers{device="mooring-hub"} 5`) {
		t.Error("the hub does not have exactly one key for each of the five nodes")
	}

	c.kubectl(t, "-n", api.DefaultNamespace, "delete", "deployment", api.HubName)
	expect.Within(t, "a hub with a new key", settleLimit, func(ctx context.Context) error {
		list, err := c.list(ctx)
		if err == nil && (list.Hub.PublicKey == before.Hub.PublicKey || !list.Hub.PodIP.IsValid()) {
			return fmt.Errorf("it is %+v", list.Hub)
		}
		return err
	})
	c.awaitMesh(t, settleLimit)
}

func fetch(t *testing.T, from lab.Fetcher, url string) string {
	t.Helper()
	answer, err := from.Fetch(t.Context(), url)
	expect.Must(t, err)
	return answer
}

func TestWhatANodeMayWrite(t *testing.T) {
	c := connected(t)
	pods, err := c.b1.Pods(t.Context(), api.LabelAppName+"="+api.NetworkName)
	expect.Must(t, err)
	asDaemon, err := c.PodConfig(t.Context(), &pods[0])
	expect.Must(t, err)
	asKubelet, err := c.KubeletConfig("b1")
	expect.Must(t, err)
	daemon, kubelet := kubernetes.NewForConfigOrDie(asDaemon), kubernetes.NewForConfigOrDie(asKubelet)
	const facts, block, inside = `"annotations":{"mooring.dev/network-facts":"{}"}`, `"annotations":{"mooring.dev/network-block":"10.248.99.0/24"}`, `"labels":{"mooring.dev/network":"inside"}`
	for _, write := range []struct {
		client         *kubernetes.Clientset
		node, metadata string
		allowed        bool
	}{
		{daemon, "b1", facts, true}, {daemon, "a1", facts, false}, {daemon, "b1", block, false}, {daemon, "b1", inside, false},
		{kubelet, "b1", block, false}, {kubelet, "b1", inside, false},
	} {
		_, err := write.client.CoreV1().Nodes().Patch(t.Context(), write.node, types.MergePatchType, []byte(`{"metadata":{`+write.metadata+`}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		if (err == nil) != write.allowed {
			t.Errorf("%s on %s, as the daemon=%t: want allowed=%t, got %v", write.metadata, write.node, write.client == daemon, write.allowed, err)
		}
	}
	if _, err := daemon.CoreV1().Secrets(api.DefaultNamespace).Get(t.Context(), api.HubName, metav1.GetOptions{}); err == nil {
		t.Error("a daemon can read the hub's key")
	}
}
