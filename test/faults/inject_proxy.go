package faults

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

// flush needs no fix, since Mooring restarts its own proxy.
func flush(script string) injection { return scripts(script, harmlessFirewall) }

func proxyIn(mode lab.ProxyMode, flags ...string) func(*testing.T, *Node) {
	return func(t *testing.T, n *Node) {
		n.runProxy(t, mode, flags...)
		n.cluster.services.Lock()
		defer n.cluster.services.Unlock()
		expect.Must(t, n.unchecked.Move(t.Context())) // only the new proxy can follow this
	}
}

// thenMove moves an endpoint after the fault, since old rules work for as long as nothing changes.
func thenMove(inject injection) injection {
	return func(t *testing.T, n *Node) func() {
		n.cluster.services.Lock() // first, so that a wait for it gives Mooring no more time
		defer n.cluster.services.Unlock()
		fix := inject(t, n)
		expect.Must(t, n.unchecked.Move(t.Context()))
		return fix
	}
}

// flushForeign is fixed as the remedy says, by a restart of the proxy.
func flushForeign(script string) injection {
	return func(t *testing.T, n *Node) func() {
		n.sh(t, script)
		return func() {
			n.sh(t, harmlessFirewall)
			expect.Must(t, n.proxy.Restart(t.Context()))
		}
	}
}

func killProxy(t *testing.T, n *Node) func() {
	n.proxy.Kill()
	return func() { expect.Must(t, n.proxy.Start(t.Context())) }
}

func removeProxy(t *testing.T, n *Node) func() {
	n.proxy.Kill()
	return flushForeign("nft flush ruleset")(t, n)
}

func freezeProxy(_ *testing.T, n *Node) func() {
	n.proxy.Signal(syscall.SIGSTOP)
	return func() { n.proxy.Signal(syscall.SIGCONT) }
}

// forbidProxy restarts the proxy as a user who may find its Node, and no Service.
func forbidProxy(t *testing.T, n *Node) func() {
	expect.Must(t, n.cluster.Apply(t.Context(), `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: nodes-only},
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:heapster"}, subjects: [{kind: User, name: nodes-only}]}`))
	n.runProxyAs(t, "nodes-only", lab.IPTables)
	return func() { n.runProxy(t, lab.IPTables) }
}

func retireBalancer(t *testing.T, n *Node) func() {
	n.balancer.stop()
	return func() { n.balancer.start(t) }
}

// retireBalancerAndRestart has the proxy start with an address that is dead, and so never open its ports.
func retireBalancerAndRestart(t *testing.T, n *Node) func() {
	n.balancer.stop()
	expect.Must(t, n.proxy.Restart(t.Context()))
	return func() {
		n.balancer.start(t)
		expect.Must(t, n.proxy.Restart(t.Context()))
	}
}

// silenceBalancer leaves the proxy's connections open, and lets no packet through them.
func silenceBalancer(t *testing.T, n *Node) func() {
	_, port, _ := net.SplitHostPort(n.balancer.address)
	return n.dropOnRouter(t, fmt.Sprintf("ip daddr %s tcp dport %s", n.cluster.Provider.IP, port), fmt.Sprintf("ip saddr %s tcp sport %s", n.cluster.Provider.IP, port))
}

// saveNFTablesRules keeps the table of a proxy in nftables mode, and replaces that proxy with one in iptables mode.
func saveNFTablesRules(t *testing.T, n *Node) {
	proxyIn(lab.NFTables)(t, n)
	expect.Eventually(t, "the rules in nftables mode", func(ctx context.Context) error { return toUnchecked(ctx, n) })
	n.sh(t, "nft list table ip kube-proxy >/run/dead.nft")
	proxyIn(lab.IPTables)(t, n)
}

// takeMetricsPort has another program hold the managed proxy's port when that starts.
func takeMetricsPort(t *testing.T, n *Node) func() {
	const proxy = api.LabelAppName + "=" + api.KubeProxyName
	server := &httptest.Server{Config: &http.Server{Handler: http.NotFoundHandler()}}
	taken := make(chan error, 1)
	go func() {
		taken <- expect.Wait(t.Context(), "the port to be free", func(context.Context) (err error) {
			server.Listener, err = n.Listen("tcp", fmt.Sprint("127.0.0.1:", api.ManagedMetricsPort))
			return err
		})
	}()
	n.deletePods(t, proxy)
	expect.Must(t, <-taken)
	server.Start()
	return server.Close
}
