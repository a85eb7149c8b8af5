package cli_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/cli"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/sitetest"
)

func TestApproveReleasesTheNodesThatItShows(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.install()
	site := sitetest.Create(t, c.Server, "factory", factorySpec)
	for _, node := range strings.Fields("a1 a2 a3 a4 b1 c1 c2 stays") {
		c.addNode(node, "where=factory", factsOf(api.CauseReachable, oursLive))
	}
	stop, _ := c.startCoordinator()
	site.Await("its proxies", func(s v1alpha1.SiteStatus) bool { return s.Managed == 8 })
	leave := func(held int32, nodes ...string) {
		c.kubectl(append(append([]string{"label", "nodes"}, nodes...), "where-")...)
		site.Await("the brake", func(s v1alpha1.SiteStatus) bool { return s.Brake.Nodes == held })
	}
	leave(4, "a1", "a2", "a3", "a4")
	leave(5, "b1")
	shown := []string{"a1", "a2", "a3", "a4", "b1"}

	// Until the coordinator has seen a1 come back, the id still covers it, so it must be listed.
	stop()
	c.kubectl("label", "node", "a1", "where=factory")
	c.expectHeld(c.run("approve", "factory", "--dry-run", "-o=json"), shown)
	c.kubectl("label", "node", "a1", "where-")
	c.startCoordinator()

	c.expect(c.answer(func() string { return "n" }, "approve", "factory"), 1, "Nothing was changed")
	got := c.answer(func() string {
		leave(7, "c1", "c2")
		return "y"
	}, "approve", "factory", "-o=json")
	c.expect(got, 0, `"approved": true`)
	c.expectHeld(got, shown)

	site.Await("the release", func(s v1alpha1.SiteStatus) bool { return s.Managed <= 3 })
	c.settle()
	if managed := c.kubectl("get", "nodes", "-l", api.LabelKubeProxy, "-o=jsonpath={.items[*].metadata.name}"); managed != "c1 c2 stays" {
		t.Errorf("the proxy stays on %q", managed)
	}
	c.expectHeld(c.run("approve", "factory", "--dry-run", "-o=json"), []string{"c1", "c2"})
}

func TestUninstallKeepsWhatIsAddedWhileItAsks(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.install()
	got := c.answer(func() string {
		c.kubectl("create", "secret", "generic", "late", "-n", api.DefaultNamespace)
		return "yes"
	}, "uninstall", "--timeout=10s")
	c.expect(got, 0, "Would delete Namespace", "Keeping Namespace", "Secret late")
	c.expectAlive("namespace/"+api.DefaultNamespace, "secret/late")
}

func (c cluster) expectHeld(got outcome, want []string) {
	c.t.Helper()
	var report struct {
		Count int
		Nodes []struct{ Name string }
	}
	if err := json.Unmarshal([]byte(got.out), &report); err != nil {
		c.t.Fatalf("%v:\n%s", err, got)
	}
	var names []string
	for _, node := range report.Nodes {
		names = append(names, node.Name)
	}
	if diff := cmp.Diff(want, names); diff != "" || report.Count != len(want) {
		c.t.Errorf("approve counts %d nodes, and lists (-want +got):\n%s", report.Count, diff)
	}
}

// answer runs the plugin at a terminal. Once it has asked its question, what reply returns is typed.
func (c cluster) answer(reply func() string, args ...string) outcome {
	c.t.Helper()
	keyboard, terminal := openTerminal(c.t)
	var out strings.Builder
	stderr := &promptWriter{asked: func() { fmt.Fprintln(keyboard, reply()) }}
	argv := append([]string{"kubectl-mooring", "--kubeconfig=" + c.Kubeconfig}, args...)
	code := cli.Main(c.t.Context(), argv, cli.Streams{In: terminal, Out: &out, Err: stderr})
	return outcome{code, out.String(), stderr.text.String()}
}

// promptWriter calls asked when a question is written to it.
type promptWriter struct {
	asked func()
	mu    sync.Mutex
	text  strings.Builder
}

func (w *promptWriter) Write(p []byte) (int, error) {
	if strings.HasSuffix(string(p), "[y/N] ") {
		w.asked()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(p)
}

func openTerminal(t *testing.T) (keyboard io.Writer, terminal *os.File) {
	t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	expect.Must(t, err)
	t.Cleanup(func() { master.Close() })
	expect.Must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	expect.Must(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	expect.Must(t, err)
	t.Cleanup(func() { terminal.Close() })
	return master, terminal
}
