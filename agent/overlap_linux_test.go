package agent_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/kernel"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

const (
	addLink         = "ip link add eth1 type veth peer name peer1; ip link set eth1 up; ip link set peer1 up;"
	overlappingLink = addLink + "ip address add 10.96.5.7/24 dev eth1"
	overlap         = "10.96.5.0/24 on eth1 overlaps the Service range 10.96.0.0/16"
)

func hasOverlapWarning(f *facts.Facts) bool {
	return slices.ContainsFunc(f.Warnings, func(w facts.Warning) bool { return w.Source == facts.SourceOverlap })
}

func (f *fixture) requireServiceCIDRs() {
	f.t.Helper()
	if version.MustParseGeneric(f.Version).LessThan(version.MajorMinor(1, 33)) {
		f.t.Skip("the ServiceCIDR API is stable from Kubernetes 1.33")
	}
}

// firstFacts starts the agent, and returns the first document that it writes.
func (f *fixture) firstFacts() (first *facts.Facts, stop func()) {
	f.t.Helper()
	nodes := f.Client.CoreV1().Nodes()
	node, err := nodes.Get(f.t.Context(), hosttest.NodeName, metav1.GetOptions{})
	expect.Must(f.t, err)
	changes, err := nodes.Watch(f.t.Context(), metav1.ListOptions{ResourceVersion: node.ResourceVersion, TimeoutSeconds: new(int64(60))})
	expect.Must(f.t, err)
	defer changes.Stop()
	stop = f.startAgent()
	node, written := (<-changes.ResultChan()).Object.(*corev1.Node)
	if !written {
		f.t.Fatal("the agent wrote no facts")
	}
	first, err = facts.Parse(node.Annotations[api.AnnotationFacts])
	expect.Must(f.t, err)
	return first, stop
}

func TestServiceOverlap(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		f := newFixture(t)
		f.requireServiceCIDRs()
		hosttest.Shell(t, overlappingLink)

		t.Log("The overlap is in the first facts.")
		first, stop := f.firstFacts()
		if got := first.ServiceOverlap.String(); got != overlap || first.Proxies == nil {
			t.Fatalf("the first facts are %s", first.Encode())
		}

		t.Log("It is real: nftables mode cuts the node off from that network.")
		listener, err := net.Listen("tcp", "10.96.5.7:0")
		expect.Must(t, err)
		defer listener.Close()
		dial := func() error {
			conn, err := net.DialTimeout("tcp", listener.Addr().String(), 300*time.Millisecond)
			if err != nil {
				return err
			}
			return conn.Close()
		}
		expect.Eventually(t, "a connection", func(context.Context) error { return dial() })
		stopProxy := hosttest.KubeProxy{Dataplane: kernel.NFTables}.Start(t, f.Server)
		f.awaitProxies("live nftables")
		expect.Eventually(t, "connections to be dropped", func(context.Context) error {
			if dial() == nil {
				return errors.New("one got through")
			}
			return nil
		})
		stopProxy()
		hosttest.Shell(t, "nft flush ruleset")

		t.Log("It outlasts a reboot after which the agent may not read the ranges.")
		stop()
		hosttest.Write(t, f.root, bootIDFile, "boot-2\n")
		roles := f.Client.RbacV1().ClusterRoles()
		role, err := roles.Get(t.Context(), api.AgentName, metav1.GetOptions{})
		expect.Must(t, err)
		_, err = roles.Patch(t.Context(), api.AgentName, types.JSONPatchType,
			fmt.Appendf(nil, `[{"op": "remove", "path": "/rules/%d"}]`, len(role.Rules)-1), metav1.PatchOptions{})
		expect.Must(t, err)
		expect.Eventually(t, "the right to go", func(ctx context.Context) error {
			if _, err := f.Kubectl(ctx, "get", "servicecidrs", "--as", agentUser); err == nil {
				return errors.New("the agent may still list ServiceCIDRs")
			}
			return nil
		})
		first, stop = f.firstFacts()
		if first.BootID != "boot-2" || first.ServiceOverlap.String() != overlap || !hasOverlapWarning(first) {
			t.Fatalf("the first facts are %s", first.Encode())
		}

		t.Log("It stays while its link has yet to come up.")
		hosttest.Shell(t, "ip link delete eth1")
		expect.Must(t, f.ApplyFile(t.Context(), "manifests/install.yaml"))
		if got := f.await("no warning", func(got *facts.Facts) bool { return !hasOverlapWarning(got) }); got.ServiceOverlap.String() != overlap {
			t.Fatalf("the facts are %s", got.Encode())
		}

		t.Log("It goes once the network is renumbered, and follows a new range.")
		stop()
		hosttest.Shell(t, addLink+"ip address add 10.97.0.7/24 dev eth1")
		f.startAgent()
		f.await("no overlap", func(got *facts.Facts) bool { return got.ServiceOverlap == facts.Overlap{} })
		expect.Must(t, f.Apply(t.Context(), `{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: more}, spec: {cidrs: [10.97.0.0/20]}}`))
		f.await("the new overlap", func(got *facts.Facts) bool { return got.ServiceOverlap.ServiceRange.String() == "10.97.0.0/20" })
	})
}

func TestAClusterWithoutServiceCIDRsIsNotPolled(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		f := newFixture(t, "--emulated-version=1.32")
		hosttest.Shell(t, overlappingLink)
		if first, _ := f.firstFacts(); first.ServiceOverlap != (facts.Overlap{}) || first.Proxies == nil || first.Warnings != nil {
			t.Fatalf("the first facts are %s", first.Encode())
		}
		f.await("a verdict", func(got *facts.Facts) bool { return len(got.Checks) > 0 })
		mark := f.Mark()
		expect.Consistently(t, "no requests for ServiceCIDRs", quietPeriod, func(ctx context.Context) error {
			requests, err := f.RequestsSince(ctx, mark)
			if asked := requests.By(agentUser).To("servicecidrs"); len(asked) > 0 {
				return fmt.Errorf("the agent sent %v", asked)
			}
			return err
		})
	})
}
