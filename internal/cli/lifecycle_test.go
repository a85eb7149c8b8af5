package cli_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
)

// TestLifecycle goes from before the install to after the uninstall.
func TestLifecycle(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.expect(c.run("uninstall"), 0, "nothing of Mooring's")
	c.addNode("cloud-1", "where=cloud", nil)
	c.addNode("factory-1", "where=factory,nodeGroup=gpu,"+api.LabelJoined+"=true", nil)
	c.addNode("factory-2", "where=factory,nodeGroup=worker,node-role.kubernetes.io/worker=", nil)
	c.addNode("forger", "node-role.kubernetes.io/control-plane=,node-restriction.kubernetes.io/tier=gold", nil)
	c.addNode("shop-1", "where=shop", nil, gated, offline)
	before := c.nodes()

	sample := []string{"-f", "testdata/sites.yaml", "-f", "testdata/config.yaml"}
	if writes := c.writesDuring(func() {
		c.golden("status-not-installed", c.run("status"))
		c.golden("plan-not-installed", c.run(append([]string{"plan"}, sample...)...))
		c.golden("images-not-installed", c.run("images"))
	}); len(writes) > 0 {
		t.Errorf("before the install the plugin wrote %v", writes)
	}

	c.install()
	c.expect(c.run("pause"), 0)
	c.expectKeptByFlux("configmap/"+api.ConfigName, api.AnnotationPaused)
	c.expect(c.run("status"), 1, "the defaults; all writes are paused")
	c.expect(c.run("resume"), 0)
	if left := c.kubectl("get", "configmaps", "-n", api.DefaultNamespace, "-o=name"); left != "" {
		t.Errorf("a pause with no config left %s", left)
	}

	racked := factsOf(api.CauseNoProxy)
	racked.Labels["example.com/rack"] = "r7"
	c.report("factory-1", racked)
	c.report("factory-2", factsOf(api.CauseReachable, theirsLive))
	c.report("shop-1", factsOf(api.CauseNoProxy))
	c.golden("plan-json", c.run(append([]string{"plan", "-o", "json"}, sample...)...))
	var stop func()
	c.foretell(func() {
		c.configure()
		stop, _ = c.startCoordinator()
	}, "", sample...)
	c.kubectl("wait", "node/factory-1", "node/factory-2", "node/shop-1", "--for=condition="+api.ConditionClusterIPReachable+"=Unknown")

	c.addBystanders()
	// The controller manager makes these for the probes, and gives the Endpoints no owner.
	c.apply(`{apiVersion: v1, kind: Endpoints, metadata: {name: mooring-echo, namespace: mooring-system, labels: {app.kubernetes.io/name: mooring-coordinator}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: mooring-probe-x, namespace: mooring-system, labels: {app.kubernetes.io/name: mooring-probe}},
 spec: {serviceAccountName: mooring-agent, containers: [{name: c, image: i}]}}`)
	c.expect(c.run("uninstall", "--force", "--yes", "--timeout=1s"), 2, "still leads", "Running it again")
	stop()
	c.kubectl("annotate", "node", "forger", api.AnnotationOwnedLabels+"="+api.Ownership{
		Roles:  []string{"node-role.kubernetes.io/control-plane", "node-restriction.kubernetes.io/tier"},
		Synced: []string{"node-role.kubernetes.io/control-plane", "node-restriction.kubernetes.io/tier"},
	}.Encode())

	if writes := c.writesDuring(func() {
		c.golden("uninstall-refused", c.run("uninstall"))
		c.golden("uninstall-dry-run", c.run("uninstall", "--dry-run", "--force"))
		c.expect(c.feed("n\n", "uninstall", "--force"), 1, "Would delete Site factory", "pass --yes")
		c.expect(c.feed("y\n", "uninstall", "--force"), 1, "pass --yes")
	}); len(writes) > 0 {
		t.Errorf("the refusals and a dry run wrote %v", writes)
	}
	c.expect(c.run("--as=viewer", "uninstall", "--force"), 2, `cannot patch resource "nodes"`, `cannot delete resource "clusterroles"`, "Nothing was changed")

	c.golden("uninstall", c.run("uninstall", "--force", "--yes"))
	shop := before["shop-1"]
	shop.Spec.Taints = shop.Spec.Taints[1:]
	before["shop-1"] = shop
	if diff := cmp.Diff(before, c.nodes(), cmpopts.IgnoreFields(metav1.ObjectMeta{}, "ResourceVersion", "ManagedFields"), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("the Nodes differ (-before +after):\n%s", diff)
	}
	left := strings.Fields(c.kubectl("get", "--all-namespaces", "-o=name",
		"crds,clusterroles,clusterrolebindings,roles,rolebindings,secrets,configmaps,leases,serviceaccounts,daemonsets,deployments,pods,"+
			"podtemplates,services,networkpolicies,poddisruptionbudgets,resourcequotas,validatingadmissionpolicies,validatingadmissionpolicybindings"))
	left = slices.DeleteFunc(left, func(name string) bool {
		return !strings.Contains(name, "mooring") && !strings.Contains(name, "theirs") && !strings.HasPrefix(name, "secret/")
	})
	if diff := cmp.Diff([]string{
		"clusterrole.rbac.authorization.k8s.io/theirs",
		"clusterrolebinding.rbac.authorization.k8s.io/" + api.RotationBinding,
		"secret/bootstrap-token-theirs", "secret/sh.helm.release.v1.platform.v1", "pod/theirs-cloud-1",
	}, left); diff != "" {
		t.Errorf("what is left differs (-want +got):\n%s", diff)
	}

	c.kubectl("delete", "node", "factory-1")
	c.expect(c.run("uninstall", "--yes"), 0, "Removed 1 object,")
}

// addBystanders adds what bootstrap and Helm leave, and what only looks like it.
func (c cluster) addBystanders() {
	c.addPod("theirs", "cloud-1")
	c.apply(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: theirs, labels: {app.kubernetes.io/part-of: mooring}}
rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get, list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: viewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: theirs}
subjects: [{kind: User, name: viewer}]
---
apiVersion: v1
kind: Secret
metadata: {name: bootstrap-token-theirs, namespace: kube-system}
---
apiVersion: v1
kind: Secret
metadata: {name: bootstrap-token-abcdef, namespace: kube-system, labels: {app.kubernetes.io/managed-by: mooring-bootstrap}}
`)
	for _, name := range []string{api.RotationBinding, "mooring-bootstrap-join"} {
		c.apply(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ` + name + `, labels: {app.kubernetes.io/managed-by: mooring-bootstrap}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: none}`)
	}

	// Mooring as a subchart of someone's platform.
	c.kubectl("annotate", "clusterrole", api.AgentName, "meta.helm.sh/release-name=platform", "meta.helm.sh/release-namespace=kube-system")
	var record bytes.Buffer
	zip := gzip.NewWriter(&record)
	fmt.Fprint(zip, `{"chart":{"metadata":{"name":"platform"}}}`)
	expect.Must(c.t, zip.Close())
	_, err := c.Client.CoreV1().Secrets(metav1.NamespaceSystem).Create(c.t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "sh.helm.release.v1.platform.v1", Labels: map[string]string{"owner": "helm", "name": "platform"}},
		StringData: map[string]string{"release": base64.StdEncoding.EncodeToString(record.Bytes())},
	}, metav1.CreateOptions{})
	expect.Must(c.t, err)
}
