package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

const reachSubnet = "10.160.0.0/24"

// fault is something that the agent can diagnose. inject causes it for real, and returns a function that fixes it.
type fault struct {
	cause api.Cause
	// service is the one that is checked, and should get the cause. Empty means the API server's.
	service string
	inject  func(context.Context, *checkedHost) (fix func() error, err error)
}

// checkedHost is a host with the real kube-proxy and the agent. Which Services are
// checked is a setting of the whole cluster, so each agent runs outside a pod,
// with a state of its own, and troubles no other test.
type checkedHost struct {
	*lab.Host
	proxy, agent *lab.Component
}

func TestEachFaultGetsItsCause(t *testing.T) {
	lab.Parallel(t)
	l := withMooring(t)
	far := l.NewHost(t, lab.HostOptions{Name: "reach-far", Subnet: reachSubnet})
	near, remote := listenAt(t, net.Listen, lab.RouterIP), listenAt(t, far.Listen, far.IP.String())
	expect.Must(t, l.Apply(t.Context(), strings.Join([]string{
		reachService("reach-remote", remote), reachService("reach-split", near, remote), reachService("reach-emptied", near),
	}, "---\n")))
	moving := l.NewEchoService(t, "reach-moving")
	l.NewEchoService(t, "reach-dual")
	impostor := httptest.NewUnstartedServer(http.NotFoundHandler())
	impostor.Config.ErrorLog = log.New(io.Discard, "", 0)
	expect.Must(t, impostor.Listener.Close())
	var err error
	impostor.Listener, err = net.Listen("tcp", net.JoinHostPort(lab.RouterIP, "0"))
	expect.Must(t, err)
	impostor.StartTLS()
	defer impostor.Close()
	forbidden := forbiddenKubeconfig(t, l)

	cutPeers := func(ctx context.Context, p *checkedHost) (func() error, error) {
		return func() error { return p.RestorePeers(ctx) }, p.CutPeers(ctx)
	}
	faults := []fault{
		{api.CauseNoRoute, "", scripts("ip route add unreachable "+lab.ServiceCIDR, "ip route del unreachable "+lab.ServiceCIDR)},
		{api.CauseNoProxy, "", func(ctx context.Context, p *checkedHost) (func() error, error) {
			p.proxy.Kill()
			return func() error { return p.proxy.Start(ctx) }, p.sh(ctx, "nft flush ruleset")
		}},
		{api.CauseStaleRules, "", func(ctx context.Context, p *checkedHost) (func() error, error) {
			p.proxy.Kill() // the ClusterIP goes on answering
			return func() error { return p.proxy.Start(ctx) }, nil
		}},
		{api.CauseProxyNotSynced, "", func(ctx context.Context, p *checkedHost) (func() error, error) {
			p.proxy.Kill()
			blind, err := p.StartProxy(ctx, lab.NFTables, "--kubeconfig="+forbidden)
			return func() error { blind.Kill(); return p.proxy.Start(ctx) }, err
		}},
		{api.CauseShadowed, moving.Name, func(ctx context.Context, p *checkedHost) (func() error, error) {
			// A copy of today's table, put back under a proxy of the other mode, is what a dead proxy leaves.
			if err := p.sh(ctx, "nft list table ip kube-proxy >/run/dead.nft"); err != nil {
				return nil, err
			}
			p.proxy.Kill()
			_, err := p.StartProxy(ctx, lab.IPTables)
			return func() error { return p.sh(ctx, "nft delete table ip kube-proxy") }, errors.Join(err,
				expect.Wait(ctx, "its rules", func(ctx context.Context) error {
					return p.sh(ctx, "iptables -t nat -S KUBE-SERVICES | grep -q reach-moving")
				}),
				p.sh(ctx, "nft -f /run/dead.nft"), moving.Move(ctx))
		}},
		{api.CauseNoEndpoints, "reach-emptied", func(ctx context.Context, _ *checkedHost) (func() error, error) {
			return func() error { return l.Apply(ctx, reachService("reach-emptied", near)) },
				l.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Delete(ctx, "reach-emptied-0", metav1.DeleteOptions{})
		}},
		{api.CauseEndpointsUnreachable, "reach-remote", cutPeers},
		{api.CauseSomeEndpointsUnreachable, "reach-split", cutPeers},
		{api.CauseLocalFirewall, "", scripts(
			"iptables -t raw -A OUTPUT -d "+lab.ServiceCIDR+" -j DROP", "iptables -t raw -F OUTPUT")},
		{api.CauseWrongServer, "", scripts(
			fmt.Sprintf(`nft 'table ip vpn { chain out { type nat hook output priority -150; ip daddr %s tcp dport 443 dnat to %s; }; }'`,
				lab.KubernetesIP, impostor.Listener.Addr()), "nft delete table ip vpn")},
	}

	twin := newCheckedHost(t, l, lab.HostOptions{Name: "reach-twin", IPv6: true}, "reach-remote", "reach-split", "reach-dual")
	var (
		all   sync.WaitGroup
		pacer lab.Pacer
	)
	for _, f := range faults {
		// Not t.Parallel, which would let only as many wait at once as there are cores.
		all.Go(func() {
			t.Run(string(f.cause), func(t *testing.T) {
				pacer.Admit(t)
				f.run(t, l)
			})
		})
	}
	all.Wait()

	found, err := factsOf(t.Context(), twin.Host)
	expect.Must(t, err)
	var checked []string
	for _, c := range found.Checks {
		if strings.HasPrefix(c.Service, "default/") { // another test may have added cluster DNS
			checked = append(checked, fmt.Sprint(c.Service, " ", c.Family, " ", c.Cause))
		}
	}
	if got, want := strings.Join(checked, "\n"), `default/kubernetes IPv4 Reachable
default/reach-remote IPv4 Reachable
default/reach-split IPv4 Reachable
default/reach-dual IPv4 Reachable
default/reach-dual IPv6 Reachable`; got != want {
		t.Errorf("the healthy twin has\n%s\nwant\n%s", got, want)
	}
	logged, err := os.ReadFile(twin.agent.LogPath)
	expect.Must(t, err)
	if regexp.MustCompile(`"level":"WARN".*"service":"default/`).Match(logged) {
		t.Errorf("the healthy twin raised an alarm:\n%s", logged)
	}
}

func (f fault) run(t *testing.T, l *lab.Lab) {
	service, extra := facts.APIService, []string(nil)
	if f.service != "" {
		service, extra = metav1.NamespaceDefault+"/"+f.service, []string{f.service}
	}
	p := newCheckedHost(t, l, lab.HostOptions{Name: "reach-" + strings.ToLower(string(f.cause))}, extra...)
	expect.Eventually(t, service+" to be reachable", p.hasCause(service, api.CauseReachable))

	limit := diagnosisLimit
	switch f.cause {
	case api.CauseStaleRules, api.CauseProxyNotSynced:
		limit = quietDiagnosisLimit
	case api.CauseSomeEndpointsUnreachable:
		limit = partialDiagnosisLimit
	}
	fix, err := f.inject(t.Context(), p)
	expect.Must(t, err)
	expect.Within(t, "the diagnosis", limit, p.hasCause(service, f.cause))

	expect.Must(t, fix())
	expect.Within(t, "the recovery", recoveryLimit, p.hasCause(service, api.CauseReachable))
}

// The shipped pod, with its own credentials and capabilities, carries a fault through to the Node's condition.
func TestFaultReachesTheNodeCondition(t *testing.T) {
	lab.Parallel(t)
	l := withMooring(t)
	node := l.NewNode(t, lab.NodeOptions{Name: "reach-condition", Subnet: reachSubnet})
	_, err := node.StartProxy(t.Context(), lab.IPTables)
	expect.Must(t, err)
	await := func(status corev1.ConditionStatus, cause api.Cause) {
		t.Helper()
		expect.Eventually(t, "the condition to say "+string(cause), func(ctx context.Context) error {
			object, err := node.Object(ctx)
			if err != nil {
				return err
			}
			for _, c := range object.Status.Conditions {
				if c.Type == api.ConditionClusterIPReachable && c.Status == status && c.Reason == string(cause) {
					return nil
				}
			}
			return fmt.Errorf("the facts are %s", object.Annotations[api.AnnotationFacts])
		})
	}
	await(corev1.ConditionTrue, api.CauseReachable)
	p := &checkedHost{Host: node.Host}
	expect.Must(t, p.sh(t.Context(), "iptables -t raw -A OUTPUT -d "+lab.ServiceCIDR+" -j DROP"))
	await(corev1.ConditionFalse, api.CauseLocalFirewall)
	expect.Must(t, p.sh(t.Context(), "iptables -t raw -F OUTPUT"))
	await(corev1.ConditionTrue, api.CauseReachable)
}

func newCheckedHost(t *testing.T, l *lab.Lab, options lab.HostOptions, services ...string) *checkedHost {
	t.Helper()
	options.Subnet = reachSubnet
	p := &checkedHost{Host: l.NewHost(t, options)}
	var err error
	p.proxy, err = p.StartProxy(t.Context(), lab.NFTables)
	expect.Must(t, err)
	expect.Eventually(t, "kube-proxy's rules", func(ctx context.Context) error { return p.sh(ctx, "nft list table ip kube-proxy") })

	published := state.State{CheckIntervalSeconds: 10}
	for _, name := range services {
		published.CheckServices = append(published.CheckServices, state.Service{Namespace: metav1.NamespaceDefault, Name: name})
	}
	expect.Must(t, l.Apply(t.Context(), fmt.Sprintf(`
apiVersion: v1
kind: Namespace
metadata: {name: %[1]s}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: %[2]s, namespace: %[1]s}
data: {%[3]s: %[4]q}`, p.Name, api.StateName, state.Key, published.Encode())))
	p.agent, err = p.StartComponent(t.Context(), "agent", l.Checkout("bin/agent"), "run",
		"--node-name="+p.Name, "--namespace="+p.Name, "--kubeconfig="+l.Kubeconfig)
	expect.Must(t, err)
	return p
}

func (p *checkedHost) sh(ctx context.Context, script string) error {
	_, err := p.Run(ctx, "sh", "-ec", script)
	return err
}

func scripts(inject, fix string) func(context.Context, *checkedHost) (func() error, error) {
	return func(ctx context.Context, p *checkedHost) (func() error, error) {
		return func() error { return p.sh(ctx, fix) }, p.sh(ctx, inject)
	}
}

func (p *checkedHost) hasCause(service string, want api.Cause) func(context.Context) error {
	return func(ctx context.Context) error {
		found, err := factsOf(ctx, p.Host)
		if err != nil {
			return err
		}
		for _, check := range found.Checks {
			if check.Service == service && check.Cause == want {
				return nil
			}
		}
		return fmt.Errorf("the facts are %s", found.Encode())
	}
}

func factsOf(ctx context.Context, host *lab.Host) (*facts.Facts, error) {
	node, err := host.Object(ctx)
	if err != nil {
		return nil, err
	}
	return facts.Parse(node.Annotations[api.AnnotationFacts])
}

// listenAt opens an endpoint that hangs up on everyone.
func listenAt(t *testing.T, listen func(network, address string) (net.Listener, error), ip string) netip.AddrPort {
	t.Helper()
	listener, err := listen("tcp", net.JoinHostPort(ip, "0"))
	expect.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return netip.MustParseAddrPort(listener.Addr().String())
}

func reachService(name string, endpoints ...netip.AddrPort) string {
	manifest := fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata: {name: %s, namespace: default}\nspec: {ports: [{port: 80}]}\n", name)
	for i, e := range endpoints {
		manifest += fmt.Sprintf(`---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %[1]s-%[2]d, namespace: default, labels: {kubernetes.io/service-name: %[1]s}}
addressType: IPv4
ports: [{name: "", port: %[3]d}]
endpoints: [{addresses: [%[4]s]}]
`, name, i, e.Port(), e.Addr())
	}
	return manifest
}

// forbiddenKubeconfig lets a kube-proxy find its Node, and no Service.
func forbiddenKubeconfig(t *testing.T, l *lab.Lab) string {
	t.Helper()
	expect.Must(t, l.Apply(t.Context(), `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: reach-nodes-only}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:heapster"}
subjects: [{kind: User, name: reach-nodes-only}]`))
	config, err := l.UserConfig("reach-nodes-only")
	expect.Must(t, err)
	path, err := l.WriteKubeconfig(config)
	expect.Must(t, err)
	return path
}
