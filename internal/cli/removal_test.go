package cli_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/sitetest"
)

const (
	installFile   = "--filename=../../manifests/install.yaml"
	kustomization = "--kustomize=../../manifests/kustomize/overlays/prod"
	factorySpec   = "{nodeSelector: {matchLabels: {where: factory}}}"
)

// neededByProxies are the objects of the manifests without which a managed proxy stops, or cannot start again.
var neededByProxies = []string{
	"namespace/" + api.DefaultNamespace, "crd/sites.mooring.dev", "resourcequota/mooring-critical-pods",
	"serviceaccount/" + api.KubeProxyName, "clusterrolebinding/" + api.KubeProxyName,
}

func TestDeletingTheManifestsStrandsNoNode(t *testing.T) {
	t.Parallel()
	for name, source := range map[string]string{"file": installFile, "kustomization": kustomization} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			c.kubectl("apply", source)
			c.serveFactory()

			// The first attempt deletes the policies that are in the manifests, and whoever sees it fail tries again.
			for range 2 {
				c.awaitPolicies()
				if _, err := c.Kubectl(t.Context(), "delete", "--wait=false", "--ignore-not-found", source); err == nil ||
					!strings.Contains(err.Error(), "node factory-1") || !strings.Contains(err.Error(), "kubectl mooring uninstall") {
					t.Errorf("want a refusal that names the node and the remedy, got %v", err)
				}
				c.expectProxiesKept()
			}
			c.uninstallAll()

			// The API server must see Nodes come and go after it has had no such policy for a while.
			c.awaitPolicies()
			c.kubectl("apply", source)
			c.addNode("late", api.LabelKubeProxy+"="+api.KubeProxyManaged, nil)
			c.awaitPolicies()
			if _, err := c.Kubectl(t.Context(), "delete", "--dry-run=server", "crd/sites.mooring.dev"); err == nil || !strings.Contains(err.Error(), "node late") {
				t.Errorf("after a second install, want a refusal, got %v", err)
			}
			c.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: " + api.KubeProxyName + "}}")
			c.kubectl("delete", "serviceaccount", api.KubeProxyName, "--namespace=default")

			// With no proxy, nothing is refused.
			c.kubectl("delete", "node", "late")
			c.awaitPolicies()
			c.kubectl("delete", "--wait=false", source)
		})
	}
}

func TestHelmUninstallStrandsNoNode(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("helm"); err != nil {
		expect.Skip(t, "helm, which `make test` puts on the PATH")
	}
	c := newCluster(t)
	helm := func(args ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "helm", append(args, "--namespace=kube-system", "--kubeconfig="+c.Kubeconfig)...)
		cmd.Env = append(os.Environ(), "HOME="+t.TempDir())
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("helm %s: %v\n%s", args[0], err, out)
		}
	}
	install := []string{"install", "mooring", "../../manifests/chart", "--set=monitoring.podMonitors=true,monitoring.alerts=true,monitoring.dashboard=true,config.roleMode=sync"}
	expect.Must(t, c.ApplyFile(t.Context(), "manifests/testdata/monitoring-crds.yaml"))
	helm(install...)
	c.serveFactory()

	// Flux and Argo CD skip what has these annotations, so a prune does not even fail.
	for _, object := range neededByProxies {
		annotations := c.kubectl("get", object, "-n", api.DefaultNamespace, "-o=jsonpath={.metadata.annotations}")
		for _, want := range []string{`"kustomize.toolkit.fluxcd.io/prune":"disabled"`, `"argocd.argoproj.io/sync-options":"Prune=false,Delete=false"`} {
			if !strings.Contains(annotations, want) {
				t.Errorf("%s lacks %s", object, want)
			}
		}
	}

	helm("uninstall", "mooring")
	c.awaitPolicies()
	if _, err := c.Kubectl(t.Context(), "delete", "--wait=false", "namespace", api.DefaultNamespace); err == nil {
		t.Error("after helm uninstall, the namespace can be deleted")
	}
	c.expectProxiesKept()

	helm(install...)
	c.uninstallAll("podmonitors", "prometheusrules")
}

// With no proxy to protect, kubectl deletes the coordinator before that has let the Sites go.
func TestUninstallFinishesAStuckDelete(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.install()
	c.serveFactory()
	c.kubectl("delete", "node", "factory-1")
	c.awaitPolicies()
	c.kubectl("delete", "--wait=false", installFile)
	c.kubectl("wait", "site/factory", "--for=jsonpath={.metadata.deletionTimestamp}")
	c.uninstallAll()
}

func TestUninstallDeletesNothingOfTheUsers(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.install()
	expect.Must(t, c.ApplyFile(t.Context(), "manifests/testdata/monitoring-crds.yaml"))
	agent := c.kubectl("get", "daemonset", api.AgentName, "-n", api.DefaultNamespace, "-o=jsonpath={.metadata.uid}")
	inNamespace := func(manifest string) string {
		return strings.ReplaceAll(manifest, "metadata: {name:", "metadata: {namespace: "+api.DefaultNamespace+", name:")
	}
	c.apply(inNamespace(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: kube-root-ca.crt}}
---
{apiVersion: v1, kind: Event, metadata: {name: started}, involvedObject: {namespace: mooring-system}}
---
{apiVersion: apps/v1, kind: ControllerRevision, revision: 1, data: {},
 metadata: {name: first, ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: mooring-agent, uid: ` + agent + `}]}}`))
	c.expect(c.run("uninstall", "--dry-run"), 0, "Would delete Namespace")

	const pod = "spec: {restartPolicy: Never, containers: [{name: main, image: example}]}"
	theirs := map[string]string{
		"Secret pull":                "{apiVersion: v1, kind: Secret, metadata: {name: pull, labels: {app.kubernetes.io/name: mooring-agent}}}",
		"PersistentVolumeClaim data": "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
		"CronJob backup":             "{apiVersion: batch/v1, kind: CronJob, metadata: {name: backup}, spec: {schedule: '@daily', jobTemplate: {spec: {template: {" + pod + "}}}}}",
		"PodMonitor mine":            "{apiVersion: monitoring.coreos.com/v1, kind: PodMonitor, metadata: {name: mine}}",
		"Pod exporter":               "{apiVersion: v1, kind: Pod, metadata: {name: exporter, labels: {app.kubernetes.io/name: mooring-exporter}}, " + pod + "}",
		"ConfigMap mooring-notes":    "{apiVersion: v1, kind: ConfigMap, metadata: {name: mooring-notes, labels: {app.kubernetes.io/part-of: mooring}}}",
	}
	for _, manifest := range theirs {
		c.apply(inNamespace(manifest))
	}
	for _, flag := range []string{"--dry-run", "--yes"} {
		got := c.run("uninstall", flag, "--timeout=10s")
		c.expect(got, 0, "Keeping Namespace")
		for object := range theirs {
			c.expect(got, 0, object)
		}
	}
	objects := []string{"namespace/" + api.DefaultNamespace}
	for object := range theirs {
		objects = append(objects, strings.Replace(object, " ", "/", 1))
	}
	c.expectAlive(objects...)
}

func TestUninstallKeepsANamespaceThatItCannotSeeInto(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.install()
	c.apply(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.down.example.com}
spec: {group: down.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: default, name: missing}}`)
	expect.Eventually(t, "discovery to fail", func(context.Context) error {
		if got := c.run("uninstall", "--dry-run"); !strings.Contains(got.out, "Keeping Namespace") || !strings.Contains(got.out, "down.example.com") {
			return errors.New(got.String())
		}
		return nil
	})
}

// serveFactory leaves one node with the managed proxy, and stops the coordinator, as deleting its Deployment would.
func (c cluster) serveFactory() {
	c.t.Helper()
	c.kubectl("wait", "crd/sites.mooring.dev", "--for=condition=Established")
	c.apply(sitetest.Manifest("factory", factorySpec))
	c.addNode("factory-1", "where=factory", factsOf(api.CauseReachable, oursLive))
	stop, _ := c.startCoordinator()
	defer stop()
	c.kubectl("wait", "site/factory", "--for=jsonpath={.status.managed}=1", "--timeout=5m")
	expect.Eventually(c.t, "the copy of the guard", func(ctx context.Context) error {
		_, err := c.Client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Get(ctx, api.GuardCopyName, metav1.GetOptions{})
		return err
	})
}

// awaitPolicies waits until the API server has loaded the admission policies as they are now.
func (c cluster) awaitPolicies() {
	c.t.Helper()
	c.Policy(c.t, apiserver.Rule{}, "true", "unused")
}

func (c cluster) expectProxiesKept() {
	c.t.Helper()
	c.expectAlive(append([]string{"site/factory", "daemonset/" + api.DaemonSetName("factory")}, neededByProxies...)...)
}

func (c cluster) expectAlive(objects ...string) {
	c.t.Helper()
	if since := c.kubectl(append([]string{"get", "-n", api.DefaultNamespace, "-o=jsonpath={..deletionTimestamp}"}, objects...)...); since != "" {
		c.t.Fatalf("some of %v are being deleted, since %s", objects, since)
	}
}

// uninstallAll checks that uninstall leaves nothing of Mooring's, among the usual resources and those given.
func (c cluster) uninstallAll(resources ...string) {
	c.t.Helper()
	// This stands in for the namespace controller, but deletes nothing in the namespace.
	ctx, cancel := context.WithCancel(c.t.Context())
	var controller sync.WaitGroup
	defer controller.Wait()
	defer cancel()
	controller.Go(func() {
		_ = expect.Wait(ctx, "the namespace to be empty", func(ctx context.Context) error { // a namespace that stays is reported below
			namespace, err := c.Client.CoreV1().Namespaces().Get(ctx, api.DefaultNamespace, metav1.GetOptions{})
			if err != nil || namespace.DeletionTimestamp == nil {
				return errors.Join(err, errors.New("it is not being deleted"))
			}
			namespace.Spec.Finalizers = nil
			_, err = c.Client.CoreV1().Namespaces().Finalize(ctx, namespace, metav1.UpdateOptions{})
			return err
		})
	})
	if got := c.run("uninstall", "--force", "--yes"); got.code > 1 || !strings.Contains(got.out, "Removed") {
		c.t.Fatal(got)
	}
	resources = append(resources, "namespaces,crds,clusterroles,clusterrolebindings,roles,rolebindings,secrets,configmaps,leases,serviceaccounts,"+
		"daemonsets,deployments,poddisruptionbudgets,resourcequotas,validatingadmissionpolicies,validatingadmissionpolicybindings")
	left := strings.Fields(c.kubectl("get", "--all-namespaces", "-o=name", strings.Join(resources, ",")))
	if diff := cmp.Diff([]string{}, slices.DeleteFunc(left, func(name string) bool { return !strings.Contains(name, "mooring") })); diff != "" {
		c.t.Errorf("objects are left:\n%s", diff)
	}
	if nodes := c.kubectl("get", "nodes", "-o=json"); strings.Contains(nodes, "mooring.dev") {
		c.t.Errorf("the Nodes are not clean:\n%s", nodes)
	}
}
