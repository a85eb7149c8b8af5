package cli_test

import (
	"fmt"
	"strings"

	"github.com/mooring-dev/mooring/api"
)

// testSiteSettings gives the Site factory labels and taints, and takes them away again.
func testSiteSettings(c cluster) {
	const (
		site = `{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: factory},
  spec: {nodeSelector: {matchLabels: {where: factory}}, podCIDRs: [10.244.0.0/16], %s}}`
		pod = `{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s},
  spec: {nodeName: factory-1, serviceAccountName: mooring-agent, containers: [{name: c, image: none}], tolerations: [%s]}}`
	)
	for name, toleration := range map[string]string{
		"plain": "", "tolerant": "{key: pci, operator: Exists}", "brief": "{key: pci, operator: Exists, effect: NoExecute, tolerationSeconds: 60}",
	} {
		c.apply(fmt.Sprintf(pod, name, api.DefaultNamespace, toleration))
	}
	tainted := fmt.Sprintf(site, "labels: {tier: gold}, taints: [{key: line, value: one, effect: NoSchedule}, {key: pci, effect: NoExecute}]")
	c.expect(c.feed(tainted, "plan", "-f", "-"), 1, "Taints of a machine that joins: line=one:NoSchedule, pci:NoExecute",
		"the brake keeps pci:NoExecute off", "+ tier=gold", "+ the taint line=one:NoSchedule", "TaintHeld")
	c.foretell(func() { c.apply(tainted) }, tainted, "-f", "-")
	c.kubectl("wait", "site/factory", "--for=condition=BrakeEngaged")
	c.expect(c.run("status", "--site=factory"), 1, "would lose the pods that do not tolerate pci:NoExecute")
	c.expect(c.run("approve", "factory", "--dry-run"), 1, "keeps pci:NoExecute off", "mooring-system/brief", "mooring-system/plain")
	if got := c.run("approve", "factory", "--dry-run", "-o=json"); strings.Contains(got.out, "tolerant") {
		c.t.Errorf("a pod that tolerates the taint is listed:\n%s", got)
	}
	c.expect(c.run("approve", "factory", "--yes"), 0, "The coordinator puts pci:NoExecute on")
	c.kubectl("wait", "node/factory-1", `--for=jsonpath={.spec.taints[?(@.key=="pci")].effect}=NoExecute`)
	c.settle()
	c.expect(c.run("explain", "factory-1"), 0, "spec.labels of Site factory", "line=one:NoSchedule, pci:NoExecute")
	c.expect(c.run("explain", "site/factory"), 0, "tier=gold", "line=one:NoSchedule, pci:NoExecute")
	c.expect(c.run("uninstall", "--dry-run", "--force"), 0, "Keeping the taint pci:NoExecute on factory-1", "tier")

	bare := fmt.Sprintf(site, "taints: []")
	c.expect(c.feed(bare, "plan", "-f", "-"), 1, "- the taint pci:NoExecute", "- tier=gold", "Taints of a machine that joins: none")
	c.foretell(func() { c.apply(bare) }, bare, "-f", "-")
	c.kubectl("delete", "pod", "--force", "-n", api.DefaultNamespace, "plain", "tolerant", "brief")
	c.apply(fmt.Sprintf(site, ""))
	c.settle()
}
