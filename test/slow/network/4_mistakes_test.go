//go:build linux

package network_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

func TestRangesThatOverlap(t *testing.T) {
	c := connected(t)
	for covered, r := range map[string]string{"the Service range": "10.96.0.0/15", "the API server's address": "10.99.0.0/24", "the hub's address": "203.0.113.0/24", "the pool": "10.248.0.0/16"} {
		c.configure(t, fmt.Sprintf("podNetwork: {providerCIDRs: [%s, %s]}", lab.PodCIDR, r))
		c.awaitPlugin(t, "status", 1, "a: PodNetworkProblem (RangeOverlap)", covered, r)
	}
	if ranges := fmt.Sprint(c.members(t).ProviderCIDRs); ranges != "["+lab.PodCIDR+"]" {
		t.Errorf("the list has the ranges %s, want the last good ones", ranges)
	}
	// Only a node knows its LAN.
	c.configure(t, fmt.Sprintf("podNetwork: {providerCIDRs: [%s, 192.168.0.0/16]}", lab.PodCIDR))
	c.awaitPlugin(t, "explain a1", 1, "192.168.0.0/16 overlaps the network on eth0, 192.168.1.0/24")
	if routes := c.a1.sh(t, "ip route show dev mooring-hub"); strings.Contains(routes, "192.168") {
		t.Errorf("the range is routed into the tunnel:\n%s", routes)
	}
	c.awaitMesh(t, 10*time.Second)
}

func TestTheProvidersPodsLandOutside(t *testing.T) {
	c := connected(t)
	const file = "/etc/cni/net.d/10-azure.conflist"
	expect.Must(t, c.a2.WriteFile(file, "{}"))
	const agent = `{apiVersion: v1, kind: Pod, metadata: {name: konnectivity-stray, namespace: kube-system, labels: {k8s-app: konnectivity-agent}},
		spec: {nodeName: a1, containers: [{name: agent, image: "` + lab.PauseImage + `"}]}}`
	const policy = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed, namespace: default}, spec: {podSelector: {}}}`
	expect.Must(t, c.Apply(t.Context(), agent+"\n---\n"+policy))
	c.awaitPlugin(t, "status", 1, "ForeignCNI on a2", file, "KonnectivityOutside on a1", "NetworkPolicyNotEnforced on a1, a2, b1", "default/closed")
	expect.Must(t, errors.Join(c.a2.RemoveFile(file), c.Delete(t.Context(), agent+"\n---\n"+policy)))
	c.a2.awaitReason(t, podnet.Connected)
}

func TestTheDevicesNameIsTaken(t *testing.T) {
	c := connected(t)
	gauge := func(want string) {
		t.Helper()
		if metrics, err := c.b1.Fetch(t.Context(), "http://127.0.0.1:10360/metrics"); !strings.Contains(metrics, "\nmooring_network_connected "+want) {
			t.Errorf("mooring_network_connected is not %s (%v):\n%s", want, err, metrics)
		}
	}
	gauge("1")
	c.b1.sh(t, "ip -batch - <<<$'link del mooring-hub\\nlink add mooring-hub type bridge'")
	c.b1.awaitReason(t, podnet.NoDevice)
	gauge("0")
	c.awaitPlugin(t, "status", 1, "NoDevice on b1")
	c.b1.sh(t, "ip link del mooring-hub")
	c.awaitMesh(t, failoverLimit)
}

func TestAHostFirewallDropsForwarding(t *testing.T) {
	c := connected(t)
	c.awaitPlugin(t, "status", 0)
	block(t, c.a2.Host, "forward", "oifname mooring-hub drop")
	before := c.a2.sh(t, "nft list table ip test")
	c.awaitPlugin(t, "check --node=a2 --from=pod --timeout=5s", 1, "LocalFirewall")
	if after := c.a2.sh(t, "nft list table ip test"); after != before {
		t.Errorf("the firewall has changed to\n%s", after)
	}
}

// No neighbour runs on a routed network, so the hairpin has to find what separates two pods of one node.
func TestAHostFirewallSeparatesTheNodesPods(t *testing.T) {
	c := connected(t)
	near, err := c.a1.RunPod(t.Context(), "near")
	expect.Must(t, err)
	defer c.kubectl(t, "delete", "pod", near.Name)
	expect.Must(t, answeredBy(t.Context(), c.a1.pod, near.URL(), near.Name))
	block(t, c.a1.Host, "forward", fmt.Sprintf("ip saddr %[1]s ip daddr %[1]s drop", c.members(t).Member("a1").Block))
	if answeredBy(t.Context(), c.a1.pod, near.URL(), near.Name) == nil {
		t.Fatal("the pods still reach each other")
	}
	c.awaitPlugin(t, "explain a1", 1, "LocalFirewall", api.ProbeName)
}

func TestAMistypedSelectorIsHeld(t *testing.T) {
	c := connected(t)
	traffic := lab.KeepConnecting(t.Context(), c.a1.Host, "http://"+c.p1.clusterIP)
	c.kubectl(t, "patch", "site", "a", "--type=merge", "-p", `{"spec":{"nodeSelector":{"matchLabels":{"no":"such"}}}}`)
	c.awaitPlugin(t, "status", 1, "2 nodes would lose the pod network")
	expect.Consistently(t, "every pod to reach every other", 5*time.Second, c.mesh)
	c.kubectl(t, "patch", "site", "a", "--type=merge", "-p", `{"spec":{"nodeSelector":null}}`)
	c.awaitPlugin(t, "status", 0)
	traffic.ExpectNoFailure(t, "a selector is mistyped")
}

func TestAnAccidentalUninstall(t *testing.T) {
	c := connected(t)
	traffic := lab.KeepConnecting(t.Context(), c.a1.Host, "http://"+c.p1.clusterIP)
	if _, err := c.Kubectl(t.Context(), "delete", "--wait=false", "--filename", c.Checkout("manifests/install.yaml")); err == nil {
		t.Error("nothing was refused")
	}
	expect.Consistently(t, "every pod to reach every other", 15*time.Second, c.mesh)
	expect.Must(t, c.InstallMooring(t.Context()))
	c.awaitPlugin(t, "status", 0)
	traffic.ExpectNoFailure(t, "the manifests are deleted and applied again")
}

// TestRemoval comes last.
func TestRemoval(t *testing.T) {
	c := connected(t)
	c.setEnabled(t, "a", false)
	c.awaitPlugin(t, "approve a --dry-run", 1, "keeps the pod network on 2 nodes")
	c.awaitMesh(t, settleLimit)
	c.awaitPlugin(t, "approve a --yes", 0)
	for _, n := range []*node{c.a1, c.a2} {
		expect.Within(t, n.Name+" to leave", settleLimit, func(ctx context.Context) error {
			object, err := n.Object(ctx)
			if err == nil && object.Labels[api.LabelNetwork]+object.Annotations[api.AnnotationNetworkReason]+object.Annotations[api.AnnotationNetworkFacts] != "" {
				return fmt.Errorf("it is %s", object.Annotations[api.AnnotationNetworkReason])
			}
			return err
		})
		expectNothingLeft(t, n)
	}
	expect.Within(t, "the other Site to go on", settleLimit, func(ctx context.Context) error { return c.b1.calls(ctx, c.p1) })

	c.awaitPlugin(t, "uninstall --yes", 1, "Every pod loses its network on: b1")
	output, err := c.Run(t.Context(), c.Checkout("bin/kubectl-mooring"), "uninstall", "--yes", "--force")
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, n := range []*node{c.b1, c.p1, c.p2} {
		expectNothingLeft(t, n)
	}
	if left := c.kubectl(t, "get", "nodes,namespaces", "-o", "json"); strings.Contains(left, api.LabelNetwork) || strings.Contains(left, api.DefaultNamespace) {
		t.Errorf("something is left:\n%s", left)
	}
}

func expectNothingLeft(t *testing.T, n *node) {
	t.Helper()
	const script = `{ ip link; ip route; nft list tables; find /etc/cni /opt/cni /run/mooring -mindepth 1; } 2>/dev/null | grep -E 'mooring|unreachable' || true`
	if left := n.sh(t, script); left != "" {
		t.Errorf("%s still has:\n%s", n.Name, left)
	}
}
