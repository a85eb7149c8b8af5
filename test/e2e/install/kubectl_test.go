package install_test

import (
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

const factory = `
apiVersion: mooring.dev/v1alpha1
kind: Site
metadata: {name: factory}
spec: {nodeSelector: {matchLabels: {where: factory}}}
`

func TestOverlays(t *testing.T) {
	for _, overlay := range []string{"dev", "prod"} {
		t.Run(overlay, func(t *testing.T) {
			c := newCluster(t)
			inside, outside := c.withProvider(), c.addOutside()
			c.applyAndServe("--kustomize="+c.Checkout("manifests/kustomize/overlays/"+overlay), inside, outside)
			if overlay == "dev" {
				c.checkPublicAddresses(outside)
			} else {
				c.checkTrust(inside)
			}
		})
	}
}

// applyAndServe installs with kubectl, and checks the main job, and that nothing drifts.
func (c cluster) applyAndServe(source string, inside, outside *lab.Node) {
	c.t.Helper()
	c.kubectl("apply", source)
	c.kubectl("wait", "crd/sites.mooring.dev", "--for=condition=Established", timeout)
	expect.Must(c.t, c.Apply(c.t.Context(), factory))

	c.awaitServed("echo", outside)
	c.awaitLabel(outside, api.LabelKubeProxy, api.KubeProxyManaged)
	c.awaitRollout()
	c.checkCoordinatorsOn(inside)
	c.checkAgentMounts(outside)
	c.checkUserDataIsHidden(outside)

	// diff fails if anything differs: if the server rewrote a field, or the coordinator wrote to a shipped object.
	c.kubectl("diff", source)
	c.changesNothing(func() { c.kubectl("apply", source) })
}

// changesNothing goes by generations. kubectl says "configured" whenever it sends something, even what the server then drops.
func (c cluster) changesNothing(action func()) {
	c.t.Helper()
	generations := func() string {
		return c.kubectl("get", namespace, "deployments,daemonsets,poddisruptionbudgets,crds,sites,validatingadmissionpolicies",
			"--output=custom-columns=:metadata.name,:metadata.generation")
	}
	before := generations()
	action()
	if after := generations(); after != before {
		c.t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

func (c cluster) addOutside() *lab.Node {
	c.t.Helper()
	return c.NewNode(c.t, lab.NodeOptions{
		Name: c.name("outside"), Labels: map[string]string{"where": "factory", "nodeGroup": "gpu"}, IPv6: true, Files: cloudInitFiles,
	})
}

// The outside node was there first, empty and with no site label, and still must not be chosen.
func (c cluster) checkCoordinatorsOn(inside *lab.Node) {
	c.t.Helper()
	for _, pod := range c.pods(api.CoordinatorName) {
		if pod.Spec.NodeName != inside.Name {
			c.t.Errorf("%s runs on %s", pod.Name, pod.Spec.NodeName)
		}
	}
}

// A read-only mount of /sys still leaves writable whatever is mounted below it, such as the node's cgroups.
func (c cluster) checkAgentMounts(node *lab.Node) {
	c.t.Helper()
	// The lab fakes sys/class and sys/devices with mounts that a real node does not have. The probe's
	// folder is writable by design: the agent keeps its socket there.
	const script = enterAgent + `cut -d' ' -f5 mountinfo | grep ^/host/ | grep -Ev '^/host/(sys/class|sys/devices|run/mooring-probe$)' |
  while read -r dir; do [ -w "root$dir" ] && echo "writable $dir" || echo "safe $dir"; done`
	mounts, err := node.Run(c.t.Context(), "bash", "-c", script)
	expect.Must(c.t, err)
	if !strings.Contains(mounts, "safe /host/etc/mooring\n") || strings.Contains(mounts, "writable") {
		c.t.Errorf("the agent's host mounts:\n%s", mounts)
	}
}
