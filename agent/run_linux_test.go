package agent_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/agent"
	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/hostfs"
	"github.com/mooring-dev/mooring/internal/kernel"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

const (
	bootIDFile = "proc/sys/kernel/random/boot_id"
	listen     = "127.0.0.1:10359"
	agentUser  = "system:serviceaccount:" + api.DefaultNamespace + ":" + api.AgentName
	// quietPeriod spans two inspections of the proxies, and one read of the labels.
	quietPeriod = 2500 * time.Millisecond
)

// fixture is the agent, with the shipped RBAC and a pod-bound token, on a host of its own.
type fixture struct {
	*apiserver.Server
	t            *testing.T
	root         hostfs.Root
	kubeconfig   string
	patience     time.Duration
	listenOnNode bool
}

func newFixture(t *testing.T, flags ...string) *fixture {
	f := &fixture{Server: hosttest.Cluster(t, flags...), t: t, root: hosttest.Root(t, map[string]string{bootIDFile: "boot-1\n"})}
	expect.Must(t, f.ApplyFile(t.Context(), "manifests/install.yaml"))
	pod, err := f.Client.CoreV1().Pods(api.DefaultNamespace).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "agent"},
		Spec:       corev1.PodSpec{NodeName: hosttest.NodeName, ServiceAccountName: api.AgentName, Containers: []corev1.Container{{Name: "c", Image: "i"}}},
	}, metav1.CreateOptions{})
	expect.Must(t, err)
	config, err := f.PodConfig(t.Context(), pod)
	expect.Must(t, err)
	f.kubeconfig, err = f.WriteKubeconfig(config)
	expect.Must(t, err)
	return f
}

func (f *fixture) startAgent() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() {
		done <- agent.Run(ctx, agent.Options{
			NodeName: hosttest.NodeName, Namespace: api.DefaultNamespace, HostRoot: string(f.root),
			Kubeconfig: f.kubeconfig, Listen: listen, ListenOnNode: f.listenOnNode, Log: slog.New(slog.NewTextHandler(f.t.Output(), nil)),
		}.WithPatience(f.patience))
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			f.t.Error(err)
		}
	})
	f.t.Cleanup(stop)
	return stop
}

func (f *fixture) await(what string, holds func(*facts.Facts) bool) (found *facts.Facts) {
	f.t.Helper()
	expect.Eventually(f.t, what, func(ctx context.Context) error {
		node, err := f.Client.CoreV1().Nodes().Get(ctx, hosttest.NodeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if found, err = facts.Parse(node.Annotations[api.AnnotationFacts]); err == nil && !holds(found) {
			err = fmt.Errorf("the facts are %s", found.Encode())
		}
		return err
	})
	return found
}

func (f *fixture) awaitProxies(want string) *facts.Facts {
	f.t.Helper()
	return f.await("the proxies "+want, func(got *facts.Facts) bool { return hosttest.Summary(got.Proxies) == want })
}

func (f *fixture) patchNode(patch string) {
	f.t.Helper()
	_, err := f.Client.CoreV1().Nodes().Patch(f.t.Context(), hosttest.NodeName, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	expect.Must(f.t, err)
}

func (f *fixture) setManagedLabel(value string) {
	f.t.Helper()
	f.patchNode(fmt.Sprintf(`{"metadata": {"labels": {%q: %s}}}`, api.LabelKubeProxy, value))
}

func (f *fixture) wantNoWrites(since apiserver.Mark) {
	f.t.Helper()
	expect.Consistently(f.t, "no writes", quietPeriod, func(ctx context.Context) error {
		requests, err := f.RequestsSince(ctx, since)
		if writes := requests.Writes().By(agentUser); len(writes) > 0 {
			return fmt.Errorf("the agent wrote %v", writes)
		}
		return err
	})
}

func (f *fixture) awaitReady() {
	f.t.Helper()
	f.awaitReadyz(http.StatusOK, "ok")
}

func (f *fixture) awaitReadyz(status int, phrase string) {
	f.t.Helper()
	expect.Eventually(f.t, "/readyz to say "+phrase, func(context.Context) error {
		resp, err := http.Get("http://" + listen + "/readyz")
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		if resp.StatusCode != status || !strings.Contains(string(body), phrase) {
			return fmt.Errorf("it says %s: %s", resp.Status, body)
		}
		return err
	})
}

func TestRun(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		f := newFixture(t)
		busy, err := net.Listen("tcp", listen)
		expect.Must(t, err)
		stop := f.startAgent()

		t.Log("The facts arrive, with the metrics port busy, and follow the host and the Node.")
		f.awaitProxies("")
		expect.Must(t, busy.Close())
		file := hosttest.Write(t, f.root, "etc/mooring/labels.d/rack", "example.com/rack=r7\n")
		f.patchNode(`{"spec": {"providerID": "hcloud://7"}}`)
		f.await("the label and the cloud", func(got *facts.Facts) bool {
			return got.Labels["example.com/rack"] == "r7" && got.Cloud.Provider == facts.Hetzner
		})
		expect.Must(t, os.Remove(file))
		f.await("no labels", func(got *facts.Facts) bool { return got.Labels != nil && len(got.Labels) == 0 })

		t.Log("Our proxy's rules stay while it restarts, and a restart of the agent writes nothing.")
		ours := hosttest.KubeProxy{Dataplane: kernel.NFTables, Managed: true}
		f.setManagedLabel(`"managed"`)
		stopProxy := ours.Start(t, f.Server)
		f.awaitProxies("our live nftables")
		stopProxy()
		f.awaitProxies("our stale nftables")
		f.await("a verdict", func(got *facts.Facts) bool { return len(got.Checks) == 1 && got.Checks[0].Cause == api.CauseNoRoute })
		stop()
		mark := f.Mark()
		stop = f.startAgent()
		f.awaitReady()
		f.wantNoWrites(mark)

		t.Log("A re-created Node gets its facts back, and its lack of labels clears nothing.")
		expect.Must(t, f.Client.CoreV1().Nodes().Delete(t.Context(), hosttest.NodeName, metav1.DeleteOptions{}))
		expect.Must(t, f.Apply(t.Context(), hosttest.Node))
		old := f.awaitProxies("our stale nftables")
		f.wantNoWrites(f.Mark())

		t.Log("A label that was taken off does, even while the agent was down.")
		f.setManagedLabel(`"managed"`)
		f.await("the new Node's UID", func(got *facts.Facts) bool { return got.ManagedNodeUID != old.ManagedNodeUID })
		stop()
		f.setManagedLabel("null")
		stop = f.startAgent()
		if got := f.awaitProxies(""); got.ManagedDataplanes != nil || hosttest.Shell(t, "nft list tables | grep kube-proxy || true") != "" {
			t.Errorf("rules are left, or remembered: %s", got.Encode())
		}

		t.Log("A foreign proxy is remembered over a reboot, until some proxy is live.")
		stop()
		previous := facts.Facts{Version: facts.Version, BootID: "boot-0", Proxies: []facts.Proxy{{Name: facts.Cilium, State: facts.Live}}}
		f.patchNode(fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, api.AnnotationFacts, previous.Encode()))
		f.startAgent()
		f.await("the memory of it", func(got *facts.Facts) bool { return got.BootID == "boot-1" && got.ForeignBeforeBoot })
		hosttest.KubeProxy{Dataplane: kernel.NFTables}.Start(t, f.Server)
		if f.awaitProxies("live nftables").ForeignBeforeBoot {
			t.Error("it is still remembered")
		}
	})
}
