package install_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

func TestUninstall(t *testing.T) {
	c := newCluster(t)
	inside, outside := c.withProvider(), c.addOutside()
	lost := c.NewNode(t, lab.NodeOptions{
		Name: c.name("lost"), Labels: map[string]string{"where": "factory"},
		Files: map[string]string{"/etc/mooring/labels.d/rack": "example.com/rack=r7\n"},
	})
	service := c.awaitServed("echo", inside)
	before := c.snapshot()

	c.helm("install", "mooring", c.Checkout("manifests/chart"), "--values="+c.file(`
config: {roles: [{fromLabel: nodeGroup}], syncLabels: [{regexp: '^example\.com/'}]}
sites: {factory: {nodeSelector: {matchLabels: {where: factory}}}}
`))
	c.plugin(0, "status", "--site=factory", "--wait", timeout)
	c.awaitLabel(outside, api.RolePrefix+"gpu", "")
	c.awaitLabel(lost, "example.com/rack", "r7")
	c.plugin(0, "bootstrap", "--site=factory", "--format=token")

	traffic := lab.KeepConnecting(t.Context(), outside.Host, service.URL)
	c.plugin(1, "uninstall")
	traffic.ExpectNoFailure(t, "an uninstall that is refused")

	// The node controller would say the same, most of a minute later.
	expect.Must(t, lost.PowerOff(t.Context()))
	c.kubectl("patch", "node", lost.Name, "--subresource=status", `--patch={"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`)
	traffic = lab.KeepConnecting(t.Context(), inside.Host, service.URL)
	said := c.plugin(1, "uninstall", "--force", "--yes")
	traffic.ExpectNoFailure(t, "the uninstall, seen from the provider's node")
	if !strings.Contains(said, "No agent clears our proxy's rules on: "+lost.Name+".") {
		t.Errorf("it did not name the offline node alone:\n%s", said)
	}

	rules, err := outside.Run(t.Context(), "sh", "-c", "iptables-nft-save && iptables-legacy-save")
	if err != nil || strings.Contains(rules, "KUBE-SERVICES") || strings.Contains(rules, "KUBE-SVC") || service.Check(t.Context(), outside) == nil {
		t.Errorf("the proxy's rules are still there (%v):\n%s", err, rules)
	}
	if diff := cmp.Diff(before, c.snapshot()); diff != "" {
		t.Errorf("the cluster differs (-before +after):\n%s", diff)
	}
	if events := c.kubectl("get", "events", "--all-namespaces", "--field-selector=source="+api.CoordinatorName, "--output=name"); events != "" {
		t.Errorf("these Events are left:\n%s", events)
	}
	c.plugin(0, "uninstall")
}

// plugin runs kubectl mooring, which must exit with the code, and returns all that it printed.
func (c cluster) plugin(code int, args ...string) string {
	c.t.Helper()
	cmd := exec.CommandContext(c.t.Context(), c.Checkout("bin/kubectl-mooring"), append(args, "--kubeconfig="+c.Kubeconfig)...)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code {
		c.t.Fatalf("%v: want exit %d, got %v:\n%s", args, code, err, output)
	}
	return string(output)
}

// snapshot names every object but the Events, and what each Node carries.
func (c cluster) snapshot() []string {
	c.t.Helper()
	var kinds []string
	for _, kind := range strings.Fields(c.kubectl("api-resources", "--verbs=list,delete", "--output=name")) {
		if !strings.HasPrefix(kind, "events") {
			kinds = append(kinds, kind)
		}
	}
	all := strings.Split(c.kubectl("get", strings.Join(kinds, ","), "--all-namespaces", `--output=jsonpath={range .items[*]}{.kind} {.metadata.namespace}/{.metadata.name}{"\n"}{end}`), "\n")
	all = slices.DeleteFunc(all, func(name string) bool { return strings.HasPrefix(name, "Lease kube-node-lease/") }) // a kubelet makes its own late

	nodes, err := c.Client.CoreV1().Nodes().List(c.t.Context(), metav1.ListOptions{})
	expect.Must(c.t, err)
	for _, node := range nodes.Items {
		all = append(all, fmt.Sprint(node.Name, " ", node.Labels), fmt.Sprint(node.Name, " ", node.Annotations))
		for _, condition := range node.Status.Conditions {
			all = append(all, node.Name+" "+string(condition.Type))
		}
	}
	slices.Sort(all)
	return all
}
