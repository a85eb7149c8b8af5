package cli_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/sitetest"
)

const coordinatorUser = "system:serviceaccount:" + api.DefaultNamespace + ":" + api.CoordinatorName

// TestRollouts follows changes to a Site's proxies under a real coordinator. Each subtest has a Site of its own.
func TestRollouts(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.install()
	c.startCoordinator()
	t.Run("trial, rollback and retry", func(t *testing.T) { testTrial(c.in(t)) })
	t.Run("no node online", func(t *testing.T) { testWaitingForNode(c.in(t)) })
	t.Run("mode", func(t *testing.T) { testModeProblem(c.in(t)) })
	t.Run("refused writes", func(t *testing.T) { testWriteRefused(c.in(t)) })
}

const toNFTables = "{spec: {kubeProxy: {mode: nftables}}}"

func testTrial(c cluster) {
	site := c.servedSite("factory", "factory-1", "factory-2")
	status := func(args ...string) outcome { return c.run(append([]string{"status", "--site=factory"}, args...)...) }
	good := c.revision("factory")
	c.expect(c.run("retry", "factory"), 0, "No rollout of Site factory has failed")
	c.expect(c.run("retry", "fatcory"), 2, `there is no Site "fatcory"`)

	changed := sitetest.Manifest("factory", "{nodeSelector: {matchLabels: {where: factory}}, kubeProxy: {mode: nftables}}")
	c.expect(c.feed(changed, "plan", "-f", "-"), 1, "tried on one node first")
	c.expect(c.feed(changed, "plan", "-f", "-", "-o", "json"), 1, `"trial": true`)

	// While its proxy restarts, the trial's node has none.
	site.Patch(toNFTables)
	c.awaitRestart("factory-1")
	c.report("factory-1", factsOf(api.CauseReachable))
	c.expect(status(), 0, "RollingOut", "one node at a time", "rolling out")
	c.expect(status("-o", "json"), 0, `"healthy": true`, "\"rollingOut\": [\n    \"factory\"")
	c.expect(status("--wait", "--timeout=1s"), 1, "Waiting: 1 Site rolling out")
	if got := c.run("plan"); strings.Contains(got.out, "Restarting") {
		c.t.Errorf("plan lists the rollout as a problem:\n%s", got)
	}
	// Any other node without a proxy is a fault, rollout or not.
	c.report("factory-2", factsOf(api.CauseReachable))
	c.expect(status(), 1, "1 Site in trouble; 1 node in trouble")
	c.reportProxy("factory-2", good)

	var retries []string
	for range 2 {
		c.expireStep("factory")
		stored := site.AwaitCondition(v1alpha1.ConditionRolloutFailed, v1alpha1.ReasonPodCannotStart)
		message := meta.FindStatusCondition(stored.Status.Conditions, string(v1alpha1.ConditionRolloutFailed)).Message
		c.expect(status(), 1, "RolloutFailed", message, "1 rollout failed")
		c.expect(status("-o", "json"), 1, `"healthy": false`, `"type": "RolloutFailed"`, message)
		c.expect(status("--wait", "--timeout=1ms"), 1, message)

		c.expireStep("factory")
		site.AwaitCondition(v1alpha1.ConditionRollingOut, v1alpha1.ReasonStalled)
		c.expect(status(), 1, "Stalled", "no more proxies are restarted", "1 Site in trouble")
		c.startProxy("factory", "factory-1", good)

		c.expect(c.run("retry", "factory"), 0, message, "tries it again")
		c.expectKeptByFlux("site/factory", api.AnnotationRetry)
		stored = site.Await("the failure to be cleared", func(s v1alpha1.SiteStatus) bool { return s.Rollout.Failed == nil })
		retries = append(retries, stored.Annotations[api.AnnotationRetry])
		c.awaitRestart("factory-1")
	}
	if retries[0] == retries[1] {
		c.t.Errorf("both retries wrote %q", retries[0])
	}

	waited := make(chan outcome, 1)
	mark := c.Mark()
	go func() { waited <- status("--wait") }()
	c.awaitSecondPoll(mark)
	// The rollout ends when its nodes are gone, and the wait when another is seen working.
	c.kubectl("delete", "node", "factory-1", "factory-2")
	c.addServedNode("factory", "factory-3")
	c.expect(<-waited, 0, "Waiting: 1 Site rolling out", "All is well")
}

func testWaitingForNode(c cluster) {
	site := c.servedSite("ship", "ship-1")
	c.kubectl("patch", "node", "ship-1", "--subresource=status", `--patch={"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`)
	site.Patch(toNFTables)
	site.AwaitCondition(v1alpha1.ConditionRollingOut, v1alpha1.ReasonWaitingForNode)
	c.expect(c.run("status", "--site=ship"), 1, "WaitingForNode", "for a node to come online", "1 Site in trouble")
}

func testModeProblem(c cluster) {
	site := c.servedSite("mine", "mine-1")
	f := factsOf(api.CauseReachable, oursLive)
	f.ServiceOverlap.Network, f.ServiceOverlap.ServiceRange = netip.MustParsePrefix("10.96.7.0/24"), netip.MustParsePrefix(apiserver.ServiceCIDR)
	c.report("mine-1", f)
	site.Patch(toNFTables)
	c.expect(c.run("status", "--site=mine"), 1, "ModeProblem", "10.96.7.0/24", "1 Site in trouble")
}

func testWriteRefused(c cluster) {
	allow := c.Policy(c.t, apiserver.Rule{Resources: []string{"sites"}, User: coordinatorUser}, "false", "no finalizers here")
	site := sitetest.Create(c.t, c.Server, "strict", "{nodeSelector: {matchLabels: {where: strict}}}")
	site.AwaitCondition(v1alpha1.ConditionWriteRefused, v1alpha1.ReasonFinalizerRefused)
	c.expect(c.run("status", "--site=strict"), 1, "WriteRefused", "no finalizers here", "1 Site in trouble")
	allow()

	// A status that cannot be stored cannot say so either.
	allow = c.Policy(c.t, apiserver.Rule{Resources: []string{"sites/status"}, User: coordinatorUser}, "false", "no status here")
	sitetest.Create(c.t, c.Server, "mute", "{nodeSelector: {matchLabels: {where: mute}}}")
	expect.Eventually(c.t, "the coordinator's Event", func(context.Context) error {
		if c.kubectl("get", "events", "--field-selector=reason=StatusRefused,involvedObject.name=mute", "-o=name") == "" {
			return errors.New("there is none")
		}
		return nil
	})
	c.expect(c.run("status", "--site=mute"), 1, "WriteRefused", "no status here")
	allow()
	c.kubectl("wait", "daemonset/"+api.DaemonSetName("mute"), "-n", api.DefaultNamespace, "--for=create", "--timeout=2m")
	c.addServedNode("mute", "mute-1")
	c.expect(c.run("status", "--site=mute", "--wait"), 0, "All is well")
}

// servedSite makes a Site whose nodes all run its proxy.
func (c cluster) servedSite(name string, nodes ...string) *sitetest.Site {
	c.t.Helper()
	site := sitetest.Create(c.t, c.Server, name, "{nodeSelector: {matchLabels: {where: "+name+"}}}")
	site.AwaitCondition(v1alpha1.ConditionReady, v1alpha1.ReasonNoNodes)
	for _, node := range nodes {
		c.addServedNode(name, node)
	}
	site.Await("its proxies to work", func(s v1alpha1.SiteStatus) bool { return int(s.Synced) == len(nodes) && s.Rollout.LastGood != nil })
	return site
}

func (c cluster) addServedNode(site, node string) {
	c.t.Helper()
	c.addNode(node, "where="+site, factsOf(api.CauseNoProxy))
	c.addPod(api.AgentName, node)
	c.startProxy(site, node, c.revision(site))
}

// revision names the pod template of a Site's DaemonSet.
func (c cluster) revision(site string) string {
	c.t.Helper()
	ds, err := c.Client.AppsV1().DaemonSets(api.DefaultNamespace).Get(c.t.Context(), api.DaemonSetName(site), metav1.GetOptions{})
	expect.Must(c.t, err)
	return ds.Spec.Template.Annotations["mooring.dev/revision"]
}

// startProxy replaces the node's proxy with one that has synced.
func (c cluster) startProxy(site, node, revision string) {
	c.t.Helper()
	name := api.KubeProxyName + "-" + node
	c.kubectl("delete", "pod", name, "-n", api.DefaultNamespace, "--force", "--ignore-not-found")
	c.apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, spec: {nodeName: %s, containers: [{name: kube-proxy, image: example}]},
 metadata: {name: %s, namespace: %s, labels: {app.kubernetes.io/name: %s, mooring.dev/site: %s}, annotations: {mooring.dev/revision: %q}}}`,
		node, name, api.DefaultNamespace, api.KubeProxyName, site, revision))
	c.kubectl("patch", "pod", name, "-n", api.DefaultNamespace, "--subresource=status", `--patch={"status":{"phase":"Running"}}`)
	c.reportProxy(node, revision)
}

func (c cluster) reportProxy(node, revision string) {
	c.t.Helper()
	proxy := oursLive
	proxy.Revision = revision
	c.report(node, factsOf(api.CauseReachable, proxy))
}

// awaitRestart waits until the coordinator has deleted the node's proxy.
func (c cluster) awaitRestart(node string) {
	c.t.Helper()
	c.kubectl("wait", "pod/"+api.KubeProxyName+"-"+node, "-n", api.DefaultNamespace, "--for=jsonpath={.metadata.deletionTimestamp}", "--timeout=2m")
}

// expireStep backdates the restart that is under way, so that its time is up.
func (c cluster) expireStep(site string) {
	c.t.Helper()
	start := time.Now().Add(-3 * time.Minute).UTC().Format(time.RFC3339)
	c.kubectl("patch", "site", site, "--subresource=status", "--type=merge", `--patch={"status":{"rollout":{"step":{"startTime":"`+start+`"}}}}`)
}
