package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

const cliSubnet = "10.170.0.0/24"

// plugin is one run of kubectl mooring.
type plugin struct {
	*exec.Cmd
	t      *testing.T
	output bytes.Buffer
}

// startPlugin has kubectl find it, as it does for a user.
func startPlugin(t *testing.T, l *lab.Lab, args ...string) *plugin {
	t.Helper()
	p := &plugin{Cmd: exec.CommandContext(t.Context(), l.Program("kubectl"), append([]string{"mooring"}, args...)...), t: t}
	p.Env = append(p.Environ(), "KUBECONFIG="+l.Kubeconfig, "PATH="+l.Checkout("bin"))
	p.Stdout, p.Stderr = &p.output, &p.output
	expect.Must(t, p.Start())
	return p
}

// ends waits for the exit code, and for output that matches each pattern.
func (p *plugin) ends(code int, patterns ...string) {
	p.t.Helper()
	if err := p.Wait(); p.ProcessState.ExitCode() != code {
		p.t.Errorf("%v: want exit %d, got %v:\n%s", p.Args[1:], code, err, &p.output)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).Match(p.output.Bytes()) {
			p.t.Errorf("%v: nothing matches %q in:\n%s", p.Args[1:], pattern, &p.output)
		}
	}
}

func TestCheckBehindNAT(t *testing.T) {
	lab.Parallel(t)
	l := withMooring(t)
	node := l.NewNode(t, lab.NodeOptions{Name: "cli-nat", Subnet: cliSubnet, BehindNAT: true, NoCNI: true, Labels: map[string]string{"where": "cli-nat"}})
	expect.Must(t, l.Apply(t.Context(), `{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: cli-nat}, spec: {nodeSelector: {matchLabels: {where: cli-nat}}}}`))
	awaitCause(t, node.Host, corev1.ConditionFalse, api.CauseNoPodNetwork)
	startPlugin(t, l, "check", "--site=cli-nat", "--timeout=5s").ends(1, `cli-nat +cli-nat +Failed +NoPodNetwork`)

	expect.Must(t, node.InstallCNI())
	startPlugin(t, l, "status", "--site=cli-nat", "--wait").ends(0, "cli-nat +1 +1 +1 +1 +Served", "KubeletUnreachable on cli-nat")
	startPlugin(t, l, "version").ends(0, `Coordinator +(dev|v|[0-9a-f]{7})`, `Agent +(dev|v|[0-9a-f]{7})`)
	archive := filepath.Join(t.TempDir(), "bundle.tar.gz")
	startPlugin(t, l, "support-bundle", "--file="+archive).ends(0, "It lacks ")
	// What the command prints is cut short, and other tests' nodes may come first. The archive lists every gap.
	if text, err := exec.CommandContext(t.Context(), "tar", "-xzOf", archive).Output(); !bytes.Contains(text, []byte("the logs on cli-nat")) {
		t.Errorf("the bundle does not say that it lacks the logs on cli-nat (%v)", err)
	}
	if files, err := exec.CommandContext(t.Context(), "tar", "-tzf", archive).Output(); !bytes.Contains(files, []byte("/logs/"+providerNode.Name+"/"+api.CoordinatorName)) {
		t.Errorf("the bundle lacks the coordinator's log (%v):\n%s", err, files)
	}
	startPlugin(t, l, "check", "--site=cli-nat", "--timeout=1m").ends(0, `cli-nat +cli-nat +Passed`, "1 passed, 0 failed")
	service := l.NewEchoService(t, "cli-nat")
	fromPod := []string{"check", "--node=cli-nat", "--from=pod", "--service=default/cli-nat:http", "--timeout=1m"}
	startPlugin(t, l, fromPod...).ends(0, "the new Service and default/cli-nat answer")

	expect.Must(t, service.MoveTo(t.Context(), providerNode.Host))
	expect.Eventually(t, "the endpoint to move", func(ctx context.Context) error { return service.Check(ctx, node) })
	expect.Must(t, node.CutPeers(t.Context()))
	startPlugin(t, l, fromPod...).ends(1, "Failed +EndpointsUnreachable", "troubleshooting.md#endpointsunreachable")
}

func TestCheckSeesThroughStaleRules(t *testing.T) {
	lab.Parallel(t)
	l := withMooring(t)
	node := l.NewNode(t, lab.NodeOptions{Name: "cli-stale", Subnet: cliSubnet, IPv6: true})
	old := l.NewEchoService(t, "cli-stale")
	proxy, err := node.StartProxy(t.Context(), lab.NFTables)
	expect.Must(t, err)
	startPlugin(t, l, "check", "--node=cli-stale", "--timeout=1m").ends(0, "answers over IPv4 and IPv6")

	proxy.Kill()
	expect.Eventually(t, "the agent to see the leftovers", func(ctx context.Context) error { return cliFactsSay(ctx, node, string(api.CauseStaleRules)) })
	expect.Must(t, old.Check(t.Context(), node.Patiently()))
	startPlugin(t, l, "check", "--node=cli-stale", "--timeout=5s").ends(1, "cli-stale +- +Failed +StaleRules")
	startPlugin(t, l, "explain", "cli-stale").ends(1, "kube-proxy/nftables: stale", "troubleshooting.md#stalerules")

	// These two would go on for minutes. Each has a namespace, so that what it leaves is its own.
	slow := func(namespace string) (*plugin, func(context.Context) error) {
		expect.Must(t, l.Apply(t.Context(), fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: %[1]s}}`, namespace)))
		p := startPlugin(t, l, "check", "--node=cli-stale", "--timeout=10m", "--namespace="+namespace, "--image="+lab.MooringImage)
		expect.Eventually(t, "the check's pod", func(ctx context.Context) error {
			pods, err := l.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running"})
			if err == nil && len(pods.Items) == 0 {
				err = errors.New("none runs")
			}
			return err
		})
		return p, func(ctx context.Context) error {
			left, err := l.Kubectl(ctx, "get", "jobs,pods,services", "--namespace="+namespace, "--output=name")
			if left != "" {
				return fmt.Errorf("it left %s", left)
			}
			return err
		}
	}
	interrupted, nothingOfTheFirst := slow("cli-interrupted")
	killed, nothingOfTheSecond := slow("cli-killed")
	expect.Must(t, killed.Process.Kill())
	killed.ends(-1)
	expect.Eventually(t, "the cluster to clean up after a killed check", nothingOfTheSecond)

	// The first is older than the second was when it expired, and has kept itself alive.
	if nothingOfTheFirst(t.Context()) == nil {
		t.Error("a check that is still running lost its objects")
	}
	expect.Must(t, interrupted.Process.Signal(os.Interrupt))
	interrupted.ends(2, "Interrupted")
	expect.Must(t, nothingOfTheFirst(t.Context()))
}

func cliFactsSay(ctx context.Context, node *lab.Node, text string) error {
	object, err := node.Object(ctx)
	if err == nil && !strings.Contains(object.Annotations[api.AnnotationFacts], text) {
		err = fmt.Errorf("the facts are %s", object.Annotations[api.AnnotationFacts])
	}
	return err
}
