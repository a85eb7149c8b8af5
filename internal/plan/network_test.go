package plan_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/plan"
)

const shopSpec = `{nodeSelector: {matchLabels: {in: shop}}, podNetwork: {enabled: %t}}`

// network adds the coordinator's loop for the member list to a world, with a hub that works and daemons that obey.
type network struct {
	*world
	in   plan.NetworkInput
	last plan.NetworkPlan
	// silent names the nodes whose daemon reports nothing.
	silent map[string]bool
}

func keyOf(name string) (key podnet.Key) {
	copy(key[:], name)
	return key
}

func newNetwork(t *testing.T, config string) *network {
	n := &network{world: newWorld(t), silent: map[string]bool{}, in: plan.NetworkInput{
		HubKey: keyOf("hub"), Balancer: "203.0.113.10",
		HubPods: []*plan.HubPod{{Name: "hub-1", IP: netip.MustParseAddr("10.244.0.5"), PublicKey: keyOf("hub"), Ready: true}},
	}}
	n.configure(config)
	n.site("shop", fmt.Sprintf(shopSpec, true))
	return n
}

func newShop(t *testing.T, names ...string) *network {
	n := newNetwork(t, "podNetwork: {providerCIDRs: [10.244.0.0/16], cidr: 10.248.0.0/22}")
	for _, name := range names {
		n.machine(name, set{"in": "shop"})
	}
	n.converge()
	return n
}

func (n *network) machine(name string, labels set) *corev1.Node {
	node := n.node(name, labels)
	n.now = n.now.Add(time.Second)
	node.CreationTimestamp, node.Status.Addresses[0].Address = metav1.NewTime(n.now), fmt.Sprint("192.168.1.", n.now.Second())
	n.pods = append(n.pods, &plan.Pod{Name: "daemon-" + name, Node: name, Kind: plan.PodNetwork, Running: true})
	return node
}

func (n *network) converge() {
	for range 8 {
		n.wait(time.Minute)
		n.in.Stored, n.in.Nodes = n.Members, nil
		for name, node := range n.nodes {
			n.in.Nodes = append(n.in.Nodes, plan.NodeFrom(node))
			if member := n.Members.Member(name); member != nil && member.Leaving && !n.silent[name] {
				node.Annotations[api.AnnotationNetworkFacts] = podnet.Facts{Problem: podnet.Problem{Reason: podnet.Left}}.Encode()
			} else if node.Labels[api.LabelNetwork] != "" && !n.silent[name] {
				n.say(name, keyOf(name), podnet.Connected)
			}
		}
		n.last = plan.Resolve(n.Cluster).PlanNetwork(n.in)
		n.Members = n.last.List
	}
}

func (n *network) say(name string, key podnet.Key, reason podnet.Reason) {
	n.nodes[name].Annotations[api.AnnotationNetworkFacts] = podnet.Facts{PublicKey: key, Problem: podnet.Problem{Reason: reason}}.Encode()
}

// expectMember compares "SIDE REASON BLOCK" as the Node has them.
func (n *network) expectMember(name, want string) {
	n.t.Helper()
	node := n.nodes[name]
	got := fmt.Sprint(node.Labels[api.LabelNetwork], " ", node.Annotations[api.AnnotationNetworkReason], " ", node.Annotations[api.AnnotationNetworkBlock])
	if got = strings.Join(strings.Fields(got), " "); got != want {
		n.t.Errorf("%s is %q, want %q", name, got, want)
	}
}

func TestWhoIsOnWhichSide(t *testing.T) {
	n := newNetwork(t, "podNetwork: {providerCIDRs: [10.244.0.0/16]}")
	n.site("plain", `{nodeSelector: {matchLabels: {in: plain}}}`)
	const aks = "kubernetes.azure.com/cluster"
	n.machine("till", set{"in": "shop"})
	n.machine("provider", set{aks: "x"})
	n.machine("provider-in-a-site", set{aks: "x", "in": "shop"})
	n.machine("in-no-site", nil)
	n.machine("poses-as-provider", set{aks: "x", api.LabelJoined: "true"})
	n.machine("was-outside", set{api.LabelOutside: "gone"})
	n.machine("in-another-site", set{"in": "plain"})
	n.machine("windows", set{aks: "x", corev1.LabelOSStable: "windows"})
	n.converge()
	for name, want := range map[string]string{
		"till": "outside Connected 10.248.1.0/24", "provider": "inside Connected 10.248.2.0/24", "provider-in-a-site": "inside Connected 10.248.3.0/24",
		"in-no-site": "inside Connected 10.248.4.0/24", "poses-as-provider": "", "was-outside": "", "in-another-site": "", "windows": "",
	} {
		n.expectMember(name, want)
	}
	if args := n.daemonSet("shop").Spec.Template.Spec.Containers[0].Args; !slices.Contains(args, "--cluster-cidr=10.248.0.0/14") {
		t.Errorf("the Site's proxies have %v", args)
	}
	if writes := n.failOver(); writes > 0 {
		t.Errorf("a new leader made %d writes", writes)
	}
}

func TestBlocksAreReusedLast(t *testing.T) {
	n := newShop(t, "a", "b")
	delete(n.nodes, "a")
	n.converge()
	if n.Members.Member("a") != nil {
		t.Error("a deleted Node is still a member")
	}
	n.machine("c", set{"in": "shop"})
	n.converge()
	n.expectMember("c", "outside Connected 10.248.3.0/24")
	n.machine("a", set{"in": "shop"})
	n.converge()
	n.expectMember("a", "outside Connected 10.248.1.0/24")

	n.machine("d", set{"in": "shop"})
	n.converge()
	n.expectMember("d", "outside PoolFull")
	n.expectCondition(n.findSite("shop"), v1alpha1.ConditionPodNetworkProblem, v1alpha1.ConditionReason(podnet.PoolFull))
	delete(n.nodes, "b")
	n.converge()
	n.expectMember("d", "outside Connected 10.248.2.0/24")
}

func TestALostListIsRebuilt(t *testing.T) {
	n := newShop(t, "a", "b", "c")
	delete(n.nodes, "a")
	n.converge()
	before := n.Members.Members
	// The pool is fixed while it has members, even if the config has changed since.
	n.configure("podNetwork: {providerCIDRs: [10.244.0.0/16], cidr: 10.100.0.0/22}")
	n.converge()
	if pool := n.Members.Pool.String(); pool != "10.248.0.0/22" {
		t.Errorf("the pool is now %s", pool)
	}
	// With no list to say what the pool was, a config that leaves out the members' blocks renumbers nobody.
	n.Members = nil
	n.converge()
	n.expectMember("b", "outside RangeOverlap 10.248.2.0/24")
	if !n.last.Hub || n.last.ActiveHub == nil {
		t.Error("the hub goes with the list")
	}
	n.configure("podNetwork: {providerCIDRs: [10.244.0.0/16], cidr: 10.248.0.0/22}")
	n.converge()
	if !slices.Equal(n.Members.Members, before) {
		t.Errorf("the members are %+v, and were %+v", n.Members.Members, before)
	}
}

func TestARecordedKeyStaysWithItsHolder(t *testing.T) {
	n := newShop(t, "older", "holder")
	n.silent["older"] = true
	for _, key := range []podnet.Key{keyOf("holder"), keyOf("hub")} {
		n.say("older", key, podnet.Connected)
		n.converge()
		n.expectMember("older", "outside DuplicateKey 10.248.1.0/24")
		if holder, thief := n.Members.Member("holder").PublicKey, n.Members.Member("older").PublicKey; holder != keyOf("holder") || thief != (podnet.Key{}) {
			t.Errorf("the holder has %s, and the other %s", holder, thief)
		}
	}
	// Facts that are lost take no key away.
	n.silent["holder"] = true
	delete(n.nodes["holder"].Annotations, api.AnnotationNetworkFacts)
	n.converge()
	if n.Members.Member("holder").PublicKey != keyOf("holder") {
		t.Error("the key went with the facts")
	}
}

func TestANodeCannotDrawAnothersKubeletTraffic(t *testing.T) {
	n := newShop(t, "a")
	provider := n.machine("provider", set{"kubernetes.azure.com/cluster": "x"})
	n.in.ServiceRanges = []netip.Prefix{netip.MustParsePrefix("10.96.0.0/16")}
	for address, want := range map[string]bool{
		"192.168.7.7": true, provider.Status.Addresses[0].Address: false, "10.244.3.3": false, "10.248.1.9": false, "10.96.7.7": false,
		"203.0.113.10": false, "127.0.0.1": false, "169.254.1.1": false,
	} {
		n.nodes["a"].Status.Addresses[0].Address = address
		if n.converge(); n.Members.Member("a").Kubelet != want {
			t.Errorf("for %s, want redirected=%t", address, want)
		}
	}
}

func TestLeavingTheNetworkIsHeld(t *testing.T) {
	for name, change := range map[string]func(*network){
		"an opt-out": func(n *network) { n.site("shop", fmt.Sprintf(shopSpec, false)) },
		"a mistyped selector": func(n *network) {
			n.site("shop", `{nodeSelector: {matchLabels: {in: shp}}, podNetwork: {enabled: true}}`)
		},
		"a deletion":        func(n *network) { n.findSite("shop").DeletionTimestamp = new(metav1.NewTime(n.now)) },
		"a Site without it": func(n *network) { n.site("greedy", `{nodeSelector: {matchLabels: {in: shop}}, priority: 1}`) },
	} {
		// Where another proxy serves the nodes, nothing else would hold them.
		for _, override := range []api.Override{"", api.OverrideNever} {
			t.Run(fmt.Sprintf("%s, with the override %q", name, override), func(t *testing.T) {
				n := newShop(t, "a", "b")
				for _, node := range n.nodes {
					node.Annotations[api.AnnotationOverride] = string(override)
				}
				n.converge()
				change(n)
				n.converge()
				n.failOver()
				n.expectMember("a", "outside Connected 10.248.1.0/24")
				site := n.findSite("shop")
				if brake := site.Status.Brake; brake.Nodes != 2 || !brake.PodNetwork || !n.last.Hub {
					t.Fatalf("the brake is %+v, and the hub stays=%t", brake, n.last.Hub)
				}

				n.silent["b"], site.Annotations[api.AnnotationApprove] = true, site.Status.Brake.ID
				n.converge()
				n.expectMember("a", "10.248.1.0/24")
				n.expectMember("b", "outside Leaving 10.248.2.0/24")
				if m := n.Members.Member("b"); !m.Leaving || m.PublicKey != (podnet.Key{}) {
					t.Errorf("the node that has yet to clean up is %+v", m)
				}
				if site := n.findSite("shop"); site != nil && site.Status.Brake.ID != "" {
					t.Errorf("a second approval is needed: %+v", site.Status.Brake)
				}
			})
		}
	}
}

func TestTheLastOptOutLeavesNothing(t *testing.T) {
	n := newShop(t, "a")
	n.machine("provider", nil)
	n.converge()
	site := n.site("shop", fmt.Sprintf(shopSpec, false))
	n.converge()
	n.expectMember("provider", "inside Connected 10.248.2.0/24")
	site.Annotations[api.AnnotationApprove] = site.Status.Brake.ID
	n.converge()
	n.converge()
	n.expectMember("a", "")
	n.expectMember("provider", "")
	if n.last != (plan.NetworkPlan{}) {
		t.Errorf("the plan is still %+v", n.last)
	}
}

func TestAnInvalidSiteKeepsItsNetwork(t *testing.T) {
	n := newShop(t, "a")
	n.site("shop", `{nodeCIDRs: [10.0.0.0/33]}`)
	n.converge()
	n.expectMember("a", "outside Connected 10.248.1.0/24")
}

func TestProblemsOfTheWholeNetwork(t *testing.T) {
	for want, spoil := range map[podnet.Reason]func(*network){
		podnet.NoProviderCIDRs: func(n *network) { n.DaemonSets = nil },
		podnet.RangeOverlap:    func(n *network) { n.in.ServiceRanges = []netip.Prefix{netip.MustParsePrefix("10.240.0.0/12")} },
		podnet.NoHub:           func(n *network) { n.in.HubKey = keyOf("the next one") },
		podnet.NoHubAddress:    func(n *network) { n.in.Balancer = "" },
		"":                     func(*network) {},
	} {
		n := newNetwork(t, "")
		n.foreign("kube-proxy", `{hostNetwork: true, containers: [{name: p, image: "r.example/kube-proxy:v1.34.3", command: [sh, -c, "exec kube-proxy --cluster-cidr=fd00::/48,10.244.0.0/16 -v=3"]}]}`)
		spoil(n)
		n.converge()
		n.expectCondition(n.findSite("shop"), v1alpha1.ConditionPodNetworkProblem, v1alpha1.ConditionReason(want))
		if ranges := fmt.Sprint(n.Members.ProviderCIDRs); want == "" && ranges != "[10.244.0.0/16]" {
			t.Errorf("the provider's ranges are %s", ranges)
		}
	}
}

func TestADeadDaemonIsNotConnected(t *testing.T) {
	n := newShop(t, "a")
	n.pods[0].Running = false
	n.converge()
	n.failOver()
	n.expectMember("a", "outside DaemonNotRunning 10.248.1.0/24")
	if connected := n.findSite("shop").Status.Connected; connected != 0 {
		t.Errorf("%d nodes count as connected", connected)
	}
}

func TestTheActiveHubStaysWhileItIsFit(t *testing.T) {
	n := newShop(t)
	first := n.in.HubPods[0]
	second := new(*first)
	first.Active, second.Name, second.Created = true, "hub-2", n.now
	n.in.HubPods = append(n.in.HubPods, second)
	if n.converge(); n.last.ActiveHub != first {
		t.Errorf("the active hub is %+v", n.last.ActiveHub)
	}
	first.Ready = false
	if n.converge(); n.last.ActiveHub != second {
		t.Errorf("after a failure, the active hub is %+v", n.last.ActiveHub)
	}
}
