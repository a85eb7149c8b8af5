package agent_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/kernel"
	"github.com/mooring-dev/mooring/internal/probe/lend"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

// namedWithin is how soon a fault must be named.
const namedWithin = 45 * time.Second

func (f *fixture) joinSite() {
	f.t.Helper()
	f.patchNode(fmt.Sprintf(`{"metadata": {"labels": {%q: "factory"}}}`, api.LabelSite))
}

func (f *fixture) setEndpoint(service, port, node string, pod *hosttest.Attached) {
	f.t.Helper()
	expect.Must(f.t, f.Apply(f.t.Context(), fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
 metadata: {name: %[1]s, namespace: %[2]s, labels: {kubernetes.io/service-name: %[1]s}},
 ports: [{name: %[3]s, port: 8080}], endpoints: [{addresses: [%[4]s], nodeName: %[5]s}]}`, service, api.DefaultNamespace, port, pod.IPv4, node)))
}

// awaitFromPod waits until the checks from a pod are of these Services in this order, each as NAME or NAME=CAUSE.
func (f *fixture) awaitFromPod(want ...string) {
	f.t.Helper()
	start := time.Now()
	f.await(fmt.Sprint("the checks ", want), func(got *facts.Facts) bool {
		checks := slices.DeleteFunc(slices.Clone(got.Checks), func(c facts.Check) bool { return c.From != facts.FromPod || c.Family == facts.IPv6 })
		matches := slices.EqualFunc(checks, want, func(c facts.Check, want string) bool {
			name, cause, hasCause := strings.Cut(want, "=")
			return filepath.Base(c.Service) == name && (!hasCause || string(c.Cause) == cause)
		})
		if !matches && time.Since(start) > namedWithin {
			f.t.Fatalf("after %v the checks are %+v, want %v", namedWithin, got.Checks, want)
		}
		return matches
	})
}

func TestChecksFromAPod(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		f := newFixture(t, "--service-cluster-ip-range=10.96.0.0/16")
		pod, neighbour, far := hosttest.Attach(t, 1), hosttest.Attach(t, 2), hosttest.Attach(t, 3)
		for _, p := range []*hosttest.Attached{pod, neighbour, far} {
			p.ServeEcho()
		}
		hosttest.Shell(t, `sysctl -qw net.bridge.bridge-nf-call-iptables=0 net.bridge.bridge-nf-call-ip6tables=1
			ip link add cni0 up type bridge; ip address flush attached1; ip address add 10.244.1.1/24 dev cni0
			ip link set attached1 master cni0; bridge link set dev attached1 hairpin on`)
		hosttest.Shell(t, "ip route add default via "+far.IPv4.String())
		f.setEndpoint(api.ProbeName, "echo", hosttest.NodeName, pod)
		f.setEndpoint(api.EchoName, "echo", "other", far)
		hosttest.KubeProxy{Dataplane: kernel.NFTables}.Start(t, f.Server)
		publish := func(skip state.SkippedChecks) {
			f.publish(state.State{SiteSkippedChecks: map[string]state.SkippedChecks{"factory": skip}})
		}
		publish(state.SkippedChecks{})
		f.joinSite()
		stopAgent := f.startAgent()
		f.awaitFromPod("kubernetes=NotChecked")

		startProbe := func() (stop func()) {
			return pod.Lend(filepath.Join(string(f.root), lend.SocketPath), "nameserver "+far.IPv4.String())
		}
		stopProbe := startProbe()
		const echo, beside, hairpin = api.EchoName + "=Reachable", api.NeighbourName + "=Reachable", api.ProbeName + "=Reachable"

		t.Log("The bridge skips netfilter, so the first checks ask for a second pod, and do not wait for it.")
		f.awaitFromPod("kubernetes", facts.Resolver, echo, api.NeighbourName+"=NotChecked", hairpin)
		f.setEndpoint(api.NeighbourName, "echo", hosttest.NodeName, neighbour)
		f.awaitFromPod("kubernetes", facts.Resolver, echo, beside, hairpin)

		t.Log("A restart of the probe and of the agent writes nothing, and neither does an endpoint that is slow to start.")
		f.await("the host's check", func(got *facts.Facts) bool { return got.Checks[0].From == facts.FromHost })
		mark := f.Mark()
		stopProbe()
		f.wantNoWrites(mark)
		stopAgent()
		f.startAgent()
		f.awaitReady()
		f.wantNoWrites(mark)
		stopProbe = startProbe()
		successor := hosttest.Attach(t, 4)
		f.setEndpoint(api.EchoName, "echo", "other", successor)
		f.wantNoWrites(mark)
		f.wantNoWrites(mark)
		successor.ServeEcho()
		f.wantNoWrites(mark)

		t.Log("The Site's switches take two checks away.")
		publish(state.SkippedChecks{DNS: true, OtherNode: true})
		f.awaitFromPod("kubernetes", beside, hairpin)

		t.Log("The second pod is no longer needed once the bridge is mended.")
		hosttest.Shell(t, "sysctl -qw net.bridge.bridge-nf-call-iptables=1")
		f.awaitFromPod("kubernetes", hairpin)

		t.Log("A probe that stays away is named.")
		stopProbe()
		f.awaitFromPod("kubernetes=ProbeNotRunning")
		startProbe()
		f.awaitFromPod("kubernetes", hairpin)

		f.patchNode(fmt.Sprintf(`{"metadata": {"labels": {%q: null}}}`, api.LabelSite))
		f.awaitFromPod()
	})
}

func TestNodeWithNoPodNetworkSaysSo(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		f := newFixture(t)
		f.publishState()
		f.joinSite()
		_, err := f.Client.CoreV1().Nodes().Patch(t.Context(), hosttest.NodeName, types.MergePatchType, []byte(`{"status": {"conditions": [{"type": "Ready", "status": "False",
			"message": "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized"}]}}`),
			metav1.PatchOptions{}, "status")
		expect.Must(t, err)
		f.startAgent()
		f.awaitFromPod("kubernetes=NoPodNetwork")
		f.await("the kubelet's words", func(got *facts.Facts) bool { return strings.Contains(got.Encode(), "cni plugin not initialized") })
	})
}
