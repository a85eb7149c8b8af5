package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/sitetest"
)

// Layout is a way to set up a node.
type Layout string

const (
	// Routed has a routed veth for each pod, and the managed proxy in iptables mode.
	Routed Layout = "routed"
	// DualStack is Routed with IPv6 too, and the managed proxy in nftables mode.
	DualStack Layout = "dual-stack"
	// Bridged is Routed with the pods on a bridge.
	Bridged Layout = "bridged"
	// foreign is Routed with a proxy that is not Mooring's.
	foreign Layout = "foreign"
	// branch is Routed with a DNS cache on the node. Its kubelet and its Site each reach the API server through a
	// load balancer of their own.
	branch Layout = "branch"
)

// Probes selects the probe's pods and their neighbours.
const Probes = api.LabelAppName + " in (" + api.ProbeName + "," + api.NeighbourName + ")"

// cacheIP is where NodeLocal DNSCache listens by convention.
const cacheIP = "169.254.20.10"

// A harmless firewall is on every node, with rules that packets pass and one that drops others. It tempts a
// diagnosis to blame a firewall for being there.
const harmlessFirewall = `nft -f - <<'END'
table inet harmless {
	chain input { type filter hook input priority 10; ct state established,related counter accept; tcp dport 23 counter drop; }
	chain forward { type filter hook forward priority 10; ip daddr 203.0.113.0/24 counter drop; counter accept; }
}
END`

// Node is an outside node in a Site of the same name, with a pod that makes requests.
type Node struct {
	*lab.Node
	Site *sitetest.Site
	Pod  *lab.Pod

	cluster *Cluster
	// unchecked is a Service that Mooring is not told to check.
	unchecked *lab.EchoService

	// These are set only in the layouts that have them.
	hostPod         *lab.Pod
	ownURL, nearURL string
	balancer        *balancer
	proxy, cache    *lab.Component
}

// NewNode adds a node for the length of a test, and waits until all is well on it.
func (c *Cluster) NewNode(t *testing.T, name string, layout Layout) *Node {
	t.Helper()
	n, ctx := &Node{cluster: c, unchecked: c.NewEchoService(t, name+"-unchecked")}, t.Context()
	options := lab.NodeOptions{Name: name, Subnet: c.newSubnet(), IPv6: layout == DualStack, Bridge: layout == Bridged}
	spec := "nodeCIDRs: [" + options.Subnet + "]"
	switch layout {
	case DualStack:
		spec += ", kubeProxy: {mode: nftables}"
	case branch:
		n.balancer = c.newBalancer(t)
		spec += fmt.Sprintf(", apiServer: %q", n.balancer.url())
		options.Files = map[string]string{"/etc/balanced.conf": c.kubeconfig(t, c.newBalancer(t), "system:node:"+name, "system:nodes")}
		options.KubeletFlags = []string{"--kubeconfig=/etc/balanced.conf", "--cluster-dns=" + cacheIP}
	}
	n.Node = c.Lab.NewNode(t, options)
	n.sh(t, harmlessFirewall)

	var err error
	n.Pod, err = n.RunPod(ctx, name)
	expect.Must(t, err)
	switch layout {
	case Routed:
		n.hostPod, err = n.RunHostNetworkPod(ctx, name+"-host")
		expect.Must(t, err)
	case Bridged:
		_, err = n.RunPod(ctx, name+"-near")
		expect.Must(t, err)
		n.nearURL, err = c.expose(ctx, name+"-near")
		expect.Must(t, err)
		n.ownURL, err = c.expose(ctx, name)
		expect.Must(t, err)
	case foreign:
		n.balancer = c.newBalancer(t)
		n.runProxy(t, lab.IPTables)
		expect.Eventually(t, "the proxy's rules", func(ctx context.Context) error { return n.unchecked.Check(ctx, n) })
	case branch:
		n.sh(t, "ip address add "+cacheIP+"/32 dev lo")
		n.runCache(t, forwardToClusterDNS)
	}
	n.Site = sitetest.Create(t, c.APIServer, name, "{"+spec+"}")
	expect.Eventually(t, "all to be well on "+name, n.Well(t))
	return n
}

// kubeconfig returns the text of a kubeconfig that leads through a load balancer.
func (c *Cluster) kubeconfig(t *testing.T, through *balancer, user string, groups ...string) string {
	t.Helper()
	path, err := c.UserKubeconfig(user, groups...)
	expect.Must(t, err)
	text, err := os.ReadFile(path)
	expect.Must(t, err)
	return strings.Replace(string(text), "server: "+c.URL, "server: "+through.url()+"\n    tls-server-name: kubernetes.default.svc", 1)
}

func (n *Node) sh(t *testing.T, script string) {
	t.Helper()
	sh(t, n.Host, script)
}

// sh also works in a cleanup, when the test's context has ended.
func sh(t *testing.T, host *lab.Host, script string) {
	t.Helper()
	_, err := host.Run(context.WithoutCancel(t.Context()), "bash", "-eo", "pipefail", "-c", script)
	expect.Must(t, err)
}

// runProxy replaces the foreign proxy. The new one reaches the API server through the node's load balancer.
func (n *Node) runProxy(t *testing.T, mode lab.ProxyMode, flags ...string) {
	t.Helper()
	n.runProxyAs(t, "system:kube-proxy", mode, flags...)
}

func (n *Node) runProxyAs(t *testing.T, user string, mode lab.ProxyMode, flags ...string) {
	t.Helper()
	if n.proxy != nil {
		n.proxy.Kill()
	}
	expect.Must(t, n.WriteFile("/etc/kube-proxy.conf", n.cluster.kubeconfig(t, n.balancer, user)))
	var err error
	n.proxy, err = n.StartProxy(context.WithoutCancel(t.Context()), mode, append(flags, "--kubeconfig=/etc/kube-proxy.conf")...)
	expect.Must(t, err)
}

const forwardToClusterDNS = "forward . " + lab.DNSIP + " {\nforce_tcp\n}"

// runCache replaces the node's DNS cache with one that has these plugins.
func (n *Node) runCache(t *testing.T, plugins string) {
	t.Helper()
	if n.cache != nil {
		n.cache.Kill()
	}
	var err error
	n.cache, err = n.StartDNS(context.WithoutCancel(t.Context()), ".:53 {\nbind "+cacheIP+"\n"+plugins+"\n}\n")
	expect.Must(t, err)
}

// report is what the Node says of its Services.
type report struct {
	condition corev1.NodeCondition
	facts     *facts.Facts
}

func (r report) String() string {
	return fmt.Sprintf("the condition is %s, %s: %s; the facts are %s", r.condition.Status, r.condition.Reason, r.condition.Message, r.facts.Encode())
}

func reportOf(object *corev1.Node) (r report, err error) {
	for _, condition := range object.Status.Conditions {
		if condition.Type == api.ConditionClusterIPReachable {
			r.condition = condition
		}
	}
	r.facts, err = facts.Parse(object.Annotations[api.AnnotationFacts])
	return r, err
}

// findings returns the evidence for each cause in the facts, a line for each check or proxy.
func (r report) findings() map[api.Cause]string {
	found := map[api.Cause]string{}
	for _, check := range r.facts.Checks {
		found[check.Cause] += check.Detail + "\n"
	}
	for _, proxy := range r.facts.Proxies {
		found[proxy.Problem] += proxy.Detail + "\n"
	}
	delete(found, "")
	delete(found, api.CauseReachable)
	return found
}

// Well returns a check that the condition is True, that the facts name no fault, and that status exits with 0.
func (n *Node) Well(t *testing.T) func(context.Context) error {
	return func(ctx context.Context) error {
		object, err := n.Object(ctx)
		if err != nil {
			return err
		}
		r, err := reportOf(object)
		if err != nil {
			return err
		}
		if r.condition.Status != corev1.ConditionTrue || len(r.findings()) > 0 {
			return errors.New(r.String())
		}
		if said, code := n.cluster.Plugin(t, "status", "--site="+n.Name); code != 0 {
			return fmt.Errorf("status exits with %d:\n%s", code, said)
		}
		return nil
	}
}

// hasOneProbe guards the memory that the checks cost a node, most of which is the runtime's for each pod.
func (n *Node) hasOneProbe(ctx context.Context) error {
	probes, err := n.Pods(ctx, Probes)
	if err == nil && len(probes) != 1 {
		return fmt.Errorf("it has %d", len(probes))
	}
	return err
}

// deletePods deletes the node's pods that match a label selector, and waits until they are gone.
func (n *Node) deletePods(t *testing.T, selector string) {
	t.Helper()
	_, err := n.cluster.Kubectl(context.WithoutCancel(t.Context()), "delete", "pods", "--all-namespaces", "--field-selector=spec.nodeName="+n.Name, "--selector="+selector)
	expect.Must(t, err)
}

var passedFromPod = regexp.MustCompile(`mooring_agent_checks_total\{cause="Reachable".*from="pod"`)

// restartAgent returns once a new agent has checked from a pod. An agent that has seen several faults in a row
// takes the node to be flapping, and holds each failure for longer.
func (n *Node) restartAgent(t *testing.T) {
	t.Helper()
	n.deletePods(t, api.LabelAppName+"="+api.AgentName)
	expect.Eventually(t, "the new agent to check from a pod", func(ctx context.Context) error {
		metrics, err := n.Fetch(ctx, "http://127.0.0.1:10359/metrics")
		if err == nil && !passedFromPod.MatchString(metrics) {
			return errors.New("its metrics count no such check")
		}
		return err
	})
}
