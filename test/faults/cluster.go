// Package faults breaks real nodes in the ways that public bug reports describe, and judges what Mooring says
// about each. It holds the table of faults, which test/e2e/faults and test/slow/faults share between them.
package faults

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/config"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

const (
	// farService is in checks.services. It leads to one pod on the provider's node.
	farService = "far"
	// dualService is in checks.services too, and has both IP families.
	dualService = "dual"

	// The long takeoverDelay keeps Mooring from replacing a provider's proxy that a fault has stopped.
	settings = `{kubeProxy: {takeoverDelay: 1h},
checks: {services: [{namespace: default, name: ` + farService + `}, {namespace: default, name: ` + dualService + `}]}}`
)

// Cluster is an AKS-like lab with CoreDNS and Mooring, whose config lists two Services to check.
type Cluster struct {
	*lab.Lab
	// Provider runs CoreDNS, the coordinator and the pod behind the Service "far".
	Provider *lab.Node
	// Dual is a checked Service whose endpoint can move.
	Dual *lab.EchoService

	farURL  string
	subnets atomic.Int32
	// services is held by a row that changes a Service or its endpoints, and by one whose fault such a change would mend.
	services sync.Mutex
}

var shared Cluster

// Main is [lab.Main] for a package whose tests call [Shared].
func Main(m *testing.M) int { return lab.Main(m, lab.Options{Mooring: true, Setup: shared.setUp}) }

// Shared returns the cluster that the package's tests share, and starts it on first use.
func Shared(t *testing.T) *Cluster {
	t.Helper()
	lab.Shared(t)
	return &shared
}

func (c *Cluster) setUp(ctx context.Context, l *lab.Lab) (err error) {
	c.Lab = l
	if err := l.InstallProvider(ctx); err != nil {
		return err
	}
	if c.Provider, err = l.AddProviderNode(ctx, "provider"); err != nil {
		return err
	}
	if c.Dual, err = l.AddEchoService(ctx, dualService); err != nil {
		return err
	}
	if err := l.InstallMooring(ctx); err != nil {
		return err
	}
	if _, err := c.Provider.RunPod(ctx, farService); err != nil {
		return err
	}
	if c.farURL, err = c.expose(ctx, farService); err != nil {
		return err
	}
	return l.Apply(ctx, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s}, data: {%s: %q}}",
		api.ConfigName, api.DefaultNamespace, config.Key, settings))
}

// expose gives an echo pod a Service of the same name, and returns the URL of its ClusterIP.
func (c *Cluster) expose(ctx context.Context, pod string) (string, error) {
	if err := c.Apply(ctx, serviceFor(pod, lab.EchoPort)); err != nil {
		return "", err
	}
	service, err := c.Client.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, pod, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return "http://" + service.Spec.ClusterIP, nil
}

func serviceFor(pod string, targetPort int) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {selector: {app: %[1]s}, ports: [{port: 80, targetPort: %d}]}}", pod, targetPort)
}

func (c *Cluster) newSubnet() string { return fmt.Sprintf("10.180.%d.0/24", c.subnets.Add(1)) }

// Plugin runs kubectl mooring, and returns all that it wrote and its exit code.
func (c *Cluster) Plugin(t *testing.T, args ...string) (string, int) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), c.Checkout("bin/kubectl-mooring"), append(args, "--kubeconfig="+c.Kubeconfig)...)
	output, err := cmd.CombinedOutput()
	if exit := new(exec.ExitError); !errors.As(err, &exit) {
		expect.Must(t, err)
	}
	return string(output), cmd.ProcessState.ExitCode()
}
