package cli_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

// TestUnknownIsNotWell gives each subtest Sites of its own, under one coordinator.
func TestUnknownIsNotWell(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.install()
	c.startCoordinator()
	for _, test := range []struct {
		name string
		run  func(cluster)
	}{
		{"outside any Site", testNeverReported}, {"empty Site", testEmptySite}, {"old reports", testOldReports},
		{"Services", testServiceFaults}, {"kubelets", testKubeletsOutOfReach}, {"evidence", testExplainShowsEvidence},
		{"check", testCheckRestsOnTheAgent}, {"plan", testPlanWarns},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(c.in(t)) })
	}
}

// addSite adds a Site that selects where=NAME, and nodes in it whose agents run and report that all is well.
func (c cluster) addSite(name string, nodes ...string) {
	c.t.Helper()
	c.apply(fmt.Sprintf("{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: %s}, spec: {nodeSelector: {matchLabels: {where: %[1]s}}}}", name))
	for _, node := range nodes {
		c.addNode(node, "where="+name, withChecks())
		c.addPod(api.AgentName, node)
	}
	c.settle()
}

// withChecks returns the facts of a healthy node of a Site, with more checks.
func withChecks(checks ...facts.Check) *facts.Facts {
	f := factsOf(api.CauseReachable, oursLive)
	f.Checks = append(append(f.Checks, fromPod(facts.APIService, api.CauseReachable, "")), checks...)
	return f
}

func fromPod(service string, cause api.Cause, detail string) facts.Check {
	return facts.Check{Service: service, Family: facts.IPv4, From: facts.FromPod, Address: "10.96.0.9:80", Cause: cause, Detail: detail}
}

func (c cluster) expectNot(got outcome, phrases ...string) {
	c.t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(got.out+got.err, phrase) {
			c.t.Errorf("%q should not be in:\n%s", phrase, got)
		}
	}
}

func testNeverReported(c cluster) {
	c.addNode("windows", "kubernetes.io/os=windows", nil)
	c.expect(c.run("status", "--wait", "--timeout=3s"), 1, "No node has been seen working")

	c.addNode("cloud-1", "where=cloud", factsOf(api.CauseReachable, theirsLive))
	c.addPod(api.AgentName, "cloud-1")
	c.expect(c.run("status", "--wait", "--timeout=20s"), 0, "All is well on 1 node.", "NotWatched on windows")

	c.addNode("no-pod", "kubernetes.io/os=linux", nil)
	c.addNode("stray", "", nil)
	c.addPod(api.AgentName, "stray", corev1.ContainerStatus{Name: "main", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}})
	defer c.kubectl("delete", "nodes", "no-pod", "stray")
	c.expect(c.run("status"), 1, "AgentNotRunning on no-pod, stray", "has never reported", "joined", "s ago")
	c.expect(c.run("explain", "stray"), 1, "has never reported", "ErrImagePull")
}

func testEmptySite(c cluster) {
	c.addSite("typo")
	c.expect(c.run("status", "--site=typo", "--wait", "--timeout=1s"), 1, "typo: NoNodes", "created", "s ago", "No node is in typo.")
	c.expect(c.run("status", "--site=typo", "-o=json"), 1, `"healthy": false`)
	c.expect(c.run("status", "--wait", "--timeout=20s"), 0, "typo: NoNodes", "No node is in typo.")
	c.expect(c.run("explain", "typo"), 1, "where=typo", "NoNodes")
	c.expect(c.run("plan"), 0)
}

func testOldReports(c cluster) {
	c.addSite("dark")
	c.addNode("dark-1", "where=dark", withChecks(), offline, func(n *corev1.Node) {
		n.Status.Conditions[0].LastTransitionTime = metav1.NewTime(time.Now().Add(-50 * time.Hour))
	})
	c.addPod(api.AgentName, "dark-1")
	c.settle()
	c.expect(c.run("status", "--site=dark"), 1, "dark: NodesOffline", "stopped reporting 2d2h ago")
	got := c.run("explain", "dark-1")
	c.expect(got, 1, "Offline for 2d2h", "are history: the node went offline 2d2h ago", "Pods, as last reported 2d2h ago")
	c.expectNot(got, "Proxy        mooring")
	c.expect(c.run("explain", "dark"), 1, "NodesOffline", "dark-1", "2d2h")
	c.expect(c.run("plan"), 0)

	c.addSite("frozen", "frozen-1")
	c.kubectl("patch", "pod", api.AgentName+"-frozen-1", "-n", api.DefaultNamespace, "--subresource=status", fmt.Sprintf(
		`--patch={"status":{"conditions":[{"type":"Ready","status":"False","lastTransitionTime":%q}]}}`, time.Now().Add(-9*time.Hour).Format(time.RFC3339)))
	c.expect(c.run("status", "--site=frozen"), 1, "AgentNotRunning on frozen-1", "for 9h")
	c.expect(c.run("explain", "frozen-1"), 1, "are history: the agent stopped 9h ago", "Running, not Ready")
}

func testServiceFaults(c cluster) {
	c.addSite("mall", "mall-1", "mall-2")
	for cause, remedy := range map[api.Cause]string{
		api.CauseNoSuchService: "checks.services", api.CauseNoEndpoints: "a ready endpoint", api.CauseEndpointsRefuse: "targetPort",
	} {
		onHost := fromPod("shop/cart", cause, "the evidence")
		onHost.From = facts.FromHost
		for _, node := range []string{"mall-1", "mall-2"} {
			c.report(node, withChecks(onHost, fromPod("shop/cart", cause, "the evidence")))
		}
		got := c.run("status", "--site=mall")
		c.expect(got, 1, "the evidence", "2 nodes", "for at least ", remedy, "1 Service in trouble.")
		c.expectNot(got, "in trouble;")
		if count := strings.Count(got.out, string(cause)+" for Service shop/cart"); count != 1 {
			c.t.Errorf("the Service is named %d times:\n%s", count, got)
		}
		c.expect(c.run("nodes", "--site=mall"), 0)
		c.expect(c.run("explain", "mall-1"), 0, string(cause)+" for Service shop/cart", remedy)
	}

	// The agents hear of a new config up to a minute later.
	c.report("mall-1", withChecks())
	c.report("mall-2", withChecks())
	c.apply("{apiVersion: v1, kind: Service, metadata: {name: cart, namespace: default}, spec: {ports: [{port: 80}]}}")
	c.apply(configMap("checks: {services: [{namespace: default, name: cart}, {namespace: default, name: crat}]}"))
	defer c.apply(configMap(""))
	c.expect(c.run("status", "--site=mall"), 1, "NotChecked for Service default/cart", "NoSuchService for Service default/crat")
}

func testKubeletsOutOfReach(c cluster) {
	c.addSite("nat", "nat-open")
	shared := func(n *corev1.Node) { n.Status.Addresses[0].Type = corev1.NodeInternalIP }
	c.addNode("nat-silent", "where=nat", withChecks(), kubeletWith(c.t, behindNAT), shared)
	c.addNode("nat-twin", "where=nat", withChecks(), kubeletWith(c.t, http.NotFound), shared)
	c.addNode("elsewhere", "where=cloud", factsOf(api.CauseReachable, theirsLive), shared)
	c.addNode("nat-closed", "where=nat", withChecks(), func(n *corev1.Node) { n.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(hangingUp(c.t).Port) })
	for _, node := range []string{"nat-silent", "nat-twin", "nat-closed"} {
		c.addPod(api.AgentName, node)
	}
	c.expect(c.run("status", "--site=nat", "--wait", "--timeout=20s"), 0, "KubeletUnreachable on nat-closed, nat-silent, nat-twin",
		"/containerLogs/", "elsewhere, nat-silent, nat-twin share the InternalIP 127.0.0.1")
	c.expect(c.run("explain", "nat-twin"), 0, "may be another machine's", "share the InternalIP")
	c.expectNot(c.run("explain", "nat-open"), "cannot reach", "share the InternalIP")
}

func testExplainShowsEvidence(c cluster) {
	c.addSite("twin", "twin")
	f := withChecks(fromPod("kube-system/kube-dns", api.CauseForwardingOff, "net.ipv4.ip_forward is 0"))
	f.Proxies[0].Problem, f.Proxies[0].Detail = api.CausePortTaken, "nginx holds 127.0.0.1:10349"
	c.report("twin", f)
	got := c.run("explain", "twin")
	c.expect(got, 1, "check from the host", "check from a pod", "ForwardingOff: net.ipv4.ip_forward is 0",
		"PortTaken: nginx holds 127.0.0.1:10349", "kubectl debug node/twin ", "kubectl mooring explain site/twin")
	c.expect(c.run("explain", "site/twin"), 1, "ServicesFail", "ForwardingOff on twin")
	c.expect(c.run("explain", "site.mooring.dev/twin", "-o=json"), 1, `"nodesInTrouble"`)
	c.expect(c.run("explain", "site/nope"), 2, `there is no Site "nope"`)
	c.expect(c.run("explain", "node/mall"), 2, `there is no node "mall"`)
	c.expect(c.run("explain", "pod/twin"), 2, "node/NAME or site/NAME")
	c.expect(c.run("plan"), 0)
	c.expectNot(c.run("statsu"), `\t`)

	// A port that is taken breaks no Service, but status must name it.
	f.Checks = withChecks().Checks
	c.report("twin", f)
	c.expect(c.run("status", "--site=twin"), 0, "PortTaken on twin", "10349")

	// Every check passes on a machine that has moved to another address.
	f.LostAddress = netip.MustParseAddr("192.168.1.10")
	c.report("twin", f)
	c.expect(c.run("status", "--site=twin"), 1, "AddressLost", "InternalIP, 192.168.1.10", "--node-ip")
	got = c.run("explain", "twin")
	c.expect(got, 1, "InternalIP, 192.168.1.10", "run the join script again")
	c.expectNot(got, "Nothing to do")
	f.LostAddress = netip.Addr{}
	c.report("twin", f)
}

// checkOn runs check on one node, on which the new Service answers.
func (c cluster) checkOn(node string, meanwhile func(), flags ...string) outcome {
	c.t.Helper()
	done := make(chan outcome)
	go func() { done <- c.run(append([]string{"check", "--node=" + node}, flags...)...) }()
	pod := c.awaitProbes(1)[0]
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, State: ended(0, `{"fresh":[{"address":"10.96.7.7:20000","outcome":"answers"}]}`)}}
	_, err := c.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(c.t.Context(), &pod, metav1.UpdateOptions{})
	expect.Must(c.t, err)
	meanwhile()
	return <-done
}

func testCheckRestsOnTheAgent(c cluster) {
	c.addSite("yard", "yard-1")
	for _, tc := range []struct {
		check facts.Check
		code  int
		want  string
	}{
		{fromPod("kube-system/kube-dns", api.CauseReachable, ""), 0, "from the host and from a pod"},
		{fromPod("kube-system/kube-dns", api.CausePathMTU, "1300 bytes pass"), 1, "1300 bytes pass"},
		{fromPod("shop/cart", api.CauseNoEndpoints, ""), 1, "NoEndpoints for Service shop/cart"},
		{fromPod(facts.APIService, api.CauseProbeNotRunning, ""), 2, "ProbeNotRunning"},
	} {
		c.report("yard-1", withChecks(tc.check))
		c.expect(c.checkOn("yard-1", func() {}, "--timeout=1ms"), tc.code, tc.want)
	}

	// An agent needs a moment to see a repair.
	c.report("yard-1", factsOf(api.CauseNoProxy))
	mark := c.Mark()
	c.expect(c.checkOn("yard-1", func() {
		expect.Eventually(c.t, "the end of the check's own test", func(ctx context.Context) error {
			requests, err := c.RequestsSince(ctx, mark)
			if len(requests.To("jobs").Where(func(r apiserver.Request) bool { return r.Verb == "delete" })) == 0 {
				return errors.Join(errors.New("its Job is still there"), err)
			}
			return nil
		})
		c.report("yard-1", withChecks())
	}, "--timeout=1m"), 0, "1 passed")
}

func testPlanWarns(c cluster) {
	const site = "{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: new}, spec: {%s}}"
	for spec, want := range map[string]string{
		"nodeSelector: {matchLabels: {mooring.dev/cloud: AWS}}":                                           `is never "AWS"`,
		"nodeSelector: {matchLabels: {mooring.dev/site: new}}":                                            "never sees mooring.dev/site",
		"nodeSelector: {matchExpressions: [{key: mooring.dev/kube-proxy, operator: Exists}]}":             "never sees mooring.dev/kube-proxy",
		"nodeSelector: {matchLabels: {a: b}, matchExpressions: [{key: a, operator: NotIn, values: [b]}]}": "terms on a contradict",
		"nodeCIDRs: [10.1.0.0/16], podCIDRs: [10.96.0.0/16]":                                              "overlaps the Service range",
		"nodeCIDRs: [10.1.0.0/16], podCIDRs: [10.244.0.0/16, 10.0.0.0/8]":                                 "10.0.0.0/8 overlaps",
		"nodeCIDRs: [192.168.1.0/24], podCIDRs: [192.168.0.0/16]":                                         "covers the nodes' range 192.168.1.0/24",
		"nodeSelector: {matchLabels: {tier: gold}}, labels: {tier: gold}":                                 "never sees the tier that Site new gives",
	} {
		c.expect(c.feed(fmt.Sprintf(site, spec), "plan", "-f", "-"), 1, want)
	}
	shop := func(name, more string) string {
		return strings.Replace(fmt.Sprintf(site, "nodeCIDRs: [192.168.1.0/24], "+more), "new", name, 1) + "\n---\n"
	}
	c.expect(c.feed(shop("a", "")+shop("b", "nodeSelector: {matchLabels: {shop: b}}"), "plan", "-f", "-"), 1, "192.168.1.0/24 overlaps a range of b")
	apart := shop("a", "nodeSelector: {matchLabels: {shop: a}}") + shop("b", "nodeSelector: {matchLabels: {shop: b}}") + shop("c", "priority: -1")
	c.expectNot(c.feed(apart+fmt.Sprintf(site, ""), "plan", "-f", "-"), "! ")
	const sound = "nodeSelector: {matchLabels: {mooring.dev/cloud: aws}, matchExpressions: [{key: a, operator: Exists}, {key: a, operator: NotIn, values: [b]}]}, podCIDRs: [10.244.0.0/16]"
	c.expectNot(c.feed(fmt.Sprintf(site, sound), "plan", "-f", "-"), "! ")
	c.expect(c.feed("roles: [{name: edge, selector: {matchLabels: {mooring.dev/cloud: Azure, mooring.dev/site: yard}}}]", "plan", "-f", "-"), 0,
		`roles[0].selector: mooring.dev/cloud is never "Azure"`)
}
