package faults

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

// expand fills in the ranges that a row cannot know: $FAR holds the provider's pods, and $PODS the node's.
func (n *Node) expand(text string) string {
	return strings.NewReplacer("$FAR", n.cluster.Provider.PodCIDRs[0], "$PODS", n.PodCIDRs[0]).Replace(text)
}

func scripts(inject, fix string) injection {
	return func(t *testing.T, n *Node) func() {
		n.sh(t, n.expand(inject))
		return func() { n.sh(t, n.expand(fix)) }
	}
}

func sysctlOff(key string) injection {
	return scripts("echo 0 >/proc/sys/net/"+key, "echo 1 >/proc/sys/net/"+key)
}

// rule adds a rule with the -A or -I in the command, and deletes it with -D.
func rule(command string) injection {
	return scripts(command, strings.NewReplacer(" -A ", " -D ", " -I ", " -D ").Replace(command))
}

func dropPolicy(iptables string) injection {
	return scripts(iptables+" -P FORWARD DROP", iptables+" -P FORWARD ACCEPT")
}

// nftTable adds a table, given as FAMILY NAME.
func nftTable(table, chains string) injection {
	return scripts(fmt.Sprintf("nft 'table %s { %s; }'", table, chains), "nft delete table "+table)
}

func route(spec string) injection { return scripts("ip route add "+spec, "ip route del "+spec) }

func onRouter(match string) injection {
	return func(t *testing.T, n *Node) func() { return n.dropOnRouter(t, n.expand(match)) }
}

func narrow(to string, out, back int) injection {
	return func(t *testing.T, n *Node) func() { return n.narrowPath(t, n.expand(to), out, back) }
}

// strictOnAsymmetricPath has requests leave by one link, and their answers come back by another.
func strictOnAsymmetricPath(t *testing.T, n *Node) func() {
	const filter = "/proc/sys/net/ipv4/conf/all/rp_filter"
	t.Cleanup(func() { n.sh(t, "echo 1 >"+filter) })
	// Every host of the lab is strict. The gateway and its link to the router are exempted, so that only the node drops the answers.
	gateway := n.detour(t, n.expand("$FAR"))
	sh(t, gateway, "echo 2 >"+filter)
	_, err := n.cluster.Run(t.Context(), "sh", "-ec", `set -- $(ip route show "$0"); echo 0 >"/proc/sys/net/ipv4/conf/$3/rp_filter"`, gateway.IP.String())
	expect.Must(t, err)
	return scripts("echo 1 >"+filter, "echo 2 >"+filter)(t, n)
}

func bridgePorts(inject, fix string) injection {
	const each = "for port in /sys/class/net/" + lab.BridgeName + "/brif/*; do bridge link set dev ${port##*/} %s; done"
	return scripts(fmt.Sprintf(each, inject), fmt.Sprintf(each, fix))
}

func cutPeers(t *testing.T, n *Node) func() {
	expect.Must(t, n.CutPeers(t.Context()))
	return func() { expect.Must(t, n.RestorePeers(t.Context())) }
}

func cutOneDNSPod(t *testing.T, n *Node) func() {
	pods, err := n.cluster.Provider.Pods(t.Context(), "k8s-app=kube-dns")
	expect.Must(t, err)
	return n.dropOnRouter(t, fmt.Sprintf("ip saddr { %s, %s } ip daddr %s", n.IP, n.PodCIDRs[0], pods[0].Status.PodIP))
}

// impostor sends the API server's ClusterIP to another HTTPS server, as a VPN or a captive portal does.
func impostor(t *testing.T, n *Node) func() {
	listener, err := net.Listen("tcp", lab.RouterIP+":0")
	expect.Must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.NotFoundHandler(), ErrorLog: log.New(io.Discard, "", 0)}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return nftTable("ip portal", fmt.Sprintf(
		"chain pods { type nat hook prerouting priority -150; ip daddr %s tcp dport 443 dnat to %s; }", lab.KubernetesIP, listener.Addr()))(t, n)
}

func cacheWith(plugins string) injection {
	return func(t *testing.T, n *Node) func() {
		n.runCache(t, plugins)
		return func() { n.runCache(t, forwardToClusterDNS) }
	}
}

func cacheAnswers(code string) injection {
	return cacheWith("template ANY ANY {\nrcode " + code + "\n}")
}

func killCache(t *testing.T, n *Node) func() {
	n.cache.Kill()
	return func() { n.runCache(t, forwardToClusterDNS) }
}

// removePodNetwork leaves the node as it is after a reboot without its CNI.
func removePodNetwork(t *testing.T, n *Node) func() {
	expect.Must(t, n.RemoveCNI())
	expect.Eventually(t, "the kubelet to miss the CNI", func(ctx context.Context) error {
		if n.Ready(ctx) == nil {
			return fmt.Errorf("%s is still Ready", n.Name)
		}
		return nil
	})
	// Without its config, containerd cannot take down a pod's network, so the pods are stopped from below.
	n.sh(t, `for link in $(ip -o link show type veth | grep -o 'veth[0-9a-f]*'); do ip link delete $link; done`)
	probes, err := n.Pods(t.Context(), Probes)
	expect.Must(t, err)
	for _, pod := range probes {
		expect.Must(t, n.cluster.Client.CoreV1().Pods(pod.Namespace).Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
	}
	return func() {
		expect.Must(t, n.InstallCNI())
		expect.Eventually(t, "the pod network", n.Ready)
		n.replacePod(t)
	}
}

func (n *Node) replacePod(t *testing.T) {
	t.Helper()
	n.deletePods(t, "app="+n.Pod.Name)
	pod, err := n.RunPod(t.Context(), n.Pod.Name)
	expect.Must(t, err)
	n.Pod = pod
}

// wrongClusterDNS has the kubelet give new pods a resolver that nothing serves.
func wrongClusterDNS(t *testing.T, n *Node) func() {
	restartWith := func(argv []string) {
		n.Kubelet.Argv = argv
		expect.Must(t, n.Kubelet.Restart(t.Context()))
		n.replacePod(t)
		n.deletePods(t, Probes)
	}
	before := n.Kubelet.Argv
	restartWith(append(slices.Clone(before), "--cluster-dns=10.96.0.53"))
	return func() { restartWith(before) }
}

func kubectl(inject, fix string) injection {
	return func(t *testing.T, n *Node) func() {
		run := func(command string) {
			_, err := n.cluster.Kubectl(t.Context(), strings.Fields(command)...)
			expect.Must(t, err)
		}
		run(inject)
		return func() { run(fix) }
	}
}

func wrongTargetPort(t *testing.T, n *Node) func() {
	expect.Must(t, n.cluster.Apply(t.Context(), serviceFor(farService, lab.EchoPort+1)))
	return func() { expect.Must(t, n.cluster.Apply(t.Context(), serviceFor(farService, lab.EchoPort))) }
}

func deleteService(t *testing.T, n *Node) func() {
	expect.Must(t, n.cluster.Delete(t.Context(), serviceFor(farService, lab.EchoPort)))
	return func() {
		var err error
		n.cluster.farURL, err = n.cluster.expose(t.Context(), farService)
		expect.Must(t, err)
	}
}
