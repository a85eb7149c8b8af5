// Package install_test installs, upgrades, watches and removes Mooring as an operator would.
// Its tests need the cluster to themselves, so they have a lab of their own, and run one at a time.
package install_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

const (
	namespace = "--namespace=" + api.DefaultNamespace
	timeout   = "--timeout=5m"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m, lab.Options{Mooring: true, VerifyKubelets: true})) }

// A cluster is the lab for the length of one test, at the end of which Mooring is removed.
type cluster struct {
	*lab.Lab
	t *testing.T
}

func newCluster(t *testing.T) cluster {
	t.Helper()
	if _, err := exec.LookPath("helm"); err != nil {
		expect.Skip(t, "helm, which `make test` puts on the PATH")
	}
	c := cluster{lab.Shared(t), t}
	t.Setenv("HELM_CACHE_HOME", t.TempDir())
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.Report(context.Background())) // while there is still something to see
		}
		expect.Must(t, c.removeMooring(context.Background()))
	})
	return c
}

var provider sync.Once

// withProvider adds a node that the provider's kube-proxy serves.
func (c cluster) withProvider() *lab.Node {
	c.t.Helper()
	provider.Do(func() { expect.Must(c.t, c.InstallProvider(c.t.Context())) })
	return c.NewNode(c.t, lab.NodeOptions{Name: c.name("inside"), Labels: map[string]string{lab.ProviderLabel: "MC_lab"}})
}

// name keeps apart what different tests make.
func (c cluster) name(what string) string {
	return strings.ToLower(filepath.Base(c.t.Name())) + "-" + what
}

// removeMooring runs once the test's nodes are gone.
func (c cluster) removeMooring(ctx context.Context) error {
	sites, _ := c.Kubectl(ctx, "get", "sites", "--output=name") // fails if the CRD never came
	for _, site := range strings.Fields(sites) {
		if _, err := c.Kubectl(ctx, "patch", site, "--type=merge", `--patch={"metadata":{"finalizers":null}}`); err != nil {
			return err
		}
	}
	_, release := c.Kubectl(ctx, "delete", "secrets", "--namespace=kube-system", "--selector=owner=helm")
	_, rest := c.Kubectl(ctx, "delete", "--ignore-not-found", timeout, "--filename", c.Checkout("manifests/install.yaml"))
	return errors.Join(release, rest)
}

func (c cluster) kubectl(args ...string) string {
	c.t.Helper()
	out, err := c.Kubectl(c.t.Context(), args...)
	expect.Must(c.t, err)
	return out
}

// helm keeps the release in kube-system, as the manual says.
func (c cluster) helm(args ...string) string {
	c.t.Helper()
	out, err := c.Run(c.t.Context(), "helm", append(args, "--namespace=kube-system")...)
	expect.Must(c.t, err)
	return out
}

func (c cluster) file(content string) string {
	c.t.Helper()
	name := filepath.Join(c.t.TempDir(), "file.yaml")
	expect.Must(c.t, os.WriteFile(name, []byte(content), 0o600))
	return name
}

func (c cluster) awaitRollout() {
	c.t.Helper()
	c.kubectl("rollout", "status", namespace, timeout, "deployment/"+api.CoordinatorName, "daemonset/"+api.AgentName)
}

// awaitServed waits until a Service that did not exist before answers on each node.
func (c cluster) awaitServed(name string, nodes ...*lab.Node) *lab.EchoService {
	c.t.Helper()
	service := c.NewEchoService(c.t, c.name(name))
	for _, node := range nodes {
		expect.Eventually(c.t, "a ClusterIP on "+node.Name, func(ctx context.Context) error { return service.Check(ctx, node) })
	}
	return service
}

func (c cluster) awaitLabel(node *lab.Node, key, want string) {
	c.t.Helper()
	expect.Eventually(c.t, key+" on "+node.Name, func(ctx context.Context) error {
		object, err := node.Object(ctx)
		if err != nil {
			return err
		}
		if got, ok := object.Labels[key]; !ok || got != want {
			return fmt.Errorf("the labels are %v", object.Labels)
		}
		return nil
	})
}

// awaitSettled waits until the Site is ready and its proxies' rollout is over.
func (c cluster) awaitSettled(site string) {
	c.t.Helper()
	c.kubectl("wait", "site/"+site, "--for=condition=Ready", timeout)
	expect.Eventually(c.t, "the rollout of "+site, func(ctx context.Context) error {
		// This fails at once while the coordinator replaces the pods itself, with the strategy OnDelete.
		_, err := c.Kubectl(ctx, "rollout", "status", namespace, timeout, "daemonset/"+api.DaemonSetName(site))
		return err
	})
}

func (c cluster) pods(name string) []corev1.Pod {
	c.t.Helper()
	list, err := c.Client.CoreV1().Pods(api.DefaultNamespace).List(c.t.Context(), metav1.ListOptions{LabelSelector: api.LabelAppName + "=" + name})
	expect.Must(c.t, err)
	return list.Items
}
