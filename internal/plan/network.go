package plan

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api/podnet"
)

// NetworkInput holds the inputs of the pod network's plan that are not in the Snapshot.
type NetworkInput struct {
	// Stored is the member list, or nil. It may be newer than the Snapshot's.
	Stored *podnet.List
	Nodes  []*Node
	// HubKey is the public key in the hub's Deployment, or zero if there is none.
	HubKey  podnet.Key
	HubPods []*HubPod
	// Balancer is the IP address or name of the hub's Service, or "".
	Balancer      string
	ServiceRanges []netip.Prefix
}

// NetworkPlan is what the pod network should consist of.
type NetworkPlan struct {
	// List is nil if there should be none. The daemons' DaemonSet lasts as long as the List.
	List *podnet.List
	// Hub and Balancer say whether the hub's Deployment and Service should exist.
	Hub, Balancer bool
	// ActiveHub is the one pod that should be labelled active, or nil.
	ActiveHub *HubPod
}

// WantsNetwork reports whether any Site has opted in to the pod network.
func (snap *Snapshot) WantsNetwork() bool {
	return slices.ContainsFunc(snap.ranked, func(s *site) bool { return s.hasNetwork() })
}

// hasNetwork reports whether the Site, which may be nil, has opted in.
func (s *site) hasNetwork() bool { return s != nil && s.Spec.PodNetwork.Enabled }

// PlanNetwork decides the member list and the hub. Which nodes are members is decided by PlanNode.
func (snap *Snapshot) PlanNetwork(in NetworkInput) NetworkPlan {
	// A node that the brake holds keeps the hub, and one that has yet to clean up keeps its daemon.
	inUse := snap.WantsNetwork() || slices.ContainsFunc(in.Nodes, (*Node).podsUseNetwork)
	members := slices.DeleteFunc(slices.Clone(in.Nodes), func(n *Node) bool { return n.NetworkSide() == "" })
	if !inUse && len(members) == 0 {
		return NetworkPlan{}
	}
	stored := cmp.Or(in.Stored, &podnet.List{})
	list := &podnet.List{Version: podnet.Version, Pool: stored.Pool, ProviderCIDRs: stored.ProviderCIDRs}
	p := NetworkPlan{List: list}
	configured := snap.Config.PodNetwork.HubAddress
	if list.Hub.Address = configured; configured == "" && in.Balancer != "" {
		list.Hub.Address = net.JoinHostPort(in.Balancer, strconv.Itoa(podnet.HubPort))
	}

	others := snap.otherNetworks(in, list.Hub.Address)
	list.Problem = snap.planRanges(list, members, others)
	if !list.Pool.IsValid() && len(members) == 0 {
		return p
	}
	p.Hub, p.Balancer = inUse, inUse && configured == ""
	list.Hub.PublicKey = in.HubKey
	if p.ActiveHub = activeHub(in.HubPods, in.HubKey); p.ActiveHub != nil {
		list.Hub.PodIP, list.Hub.Instance = p.ActiveHub.IP, p.ActiveHub.Instance
	}
	switch {
	case list.Problem.Reason != "" || !inUse:
	case p.ActiveHub == nil:
		list.Problem = podnet.Problem{Reason: podnet.NoHub, Message: "no pod of the hub is Ready"}
	case list.Hub.Address == "":
		list.Problem = podnet.Problem{Reason: podnet.NoHubAddress, Message: "the hub's Service has no address"}
	}

	if !list.Pool.IsValid() {
		return p // the list was lost and cannot be rebuilt yet, and the members keep the one that they have
	}
	untouchable := list.Ranges()
	for _, other := range others {
		untouchable = append(untouchable, other.addresses)
	}
	planMembers(list, stored, in.Nodes, untouchable)
	return p
}

// planRanges gives the list the config's ranges. If they have a problem, the list keeps those that it has.
func (snap *Snapshot) planRanges(list *podnet.List, members []*Node, others []namedRange) podnet.Problem {
	pool, provider := snap.Config.PodNetwork.Pool(), snap.providerRanges()
	if len(members) > 0 && list.Pool.IsValid() {
		pool = list.Pool
	}
	if !list.Pool.IsValid() && slices.ContainsFunc(members, func(n *Node) bool { return n.network().Block.IsValid() && !podnet.IsBlockOf(pool, n.network().Block) }) {
		return podnet.Problem{Reason: podnet.RangeOverlap, Message: fmt.Sprintf("the member list was lost, and the members' blocks are not in %s: set podNetwork.cidr back", pool)}
	}
	if len(provider) == 0 {
		provider = list.ProviderCIDRs
	}
	if len(provider) == 0 {
		return podnet.Problem{Reason: podnet.NoProviderCIDRs, Message: "the DaemonSet kube-system/kube-proxy has no IPv4 --cluster-cidr, so the range of the provider's pods is unknown"}
	}
	provider = mergeRanges(slices.Clone(provider))
	ours := []namedRange{{"the pool", pool}}
	for _, r := range provider {
		ours = append(ours, namedRange{"the provider's range", r})
	}
	for i, r := range ours {
		for _, other := range slices.Concat(ours[i+1:], others) {
			if r.addresses.Overlaps(other.addresses) {
				return podnet.Problem{Reason: podnet.RangeOverlap, Message: fmt.Sprintf("%s %s overlaps %s %s", r.name, r.addresses, other.name, other.addresses)}
			}
		}
	}
	list.Pool, list.ProviderCIDRs = pool, provider
	return podnet.Problem{}
}

func (snap *Snapshot) providerRanges() []netip.Prefix {
	if configured := snap.Config.PodNetwork.ProviderRanges(); len(configured) > 0 {
		return configured
	}
	for _, ds := range snap.foreign {
		if ds.Namespace == metav1.NamespaceSystem && ds.Name == string(ProgramKubeProxy) {
			return ds.clusterCIDRs
		}
	}
	return nil
}

// pool returns the pool that is in use, or else the one that will be.
func (snap *Snapshot) pool() netip.Prefix {
	if snap.Members != nil && snap.Members.Pool.IsValid() {
		return snap.Members.Pool
	}
	return snap.Config.PodNetwork.Pool()
}

type namedRange struct {
	name      string
	addresses netip.Prefix
}

// otherNetworks returns what a route into the tunnel must not cover. A daemon knows its own LAN, and checks that itself.
func (snap *Snapshot) otherNetworks(in NetworkInput, hubAddress string) (others []namedRange) {
	add := func(name, host string) {
		if ip, err := netip.ParseAddr(host); err == nil {
			others = append(others, namedRange{name, netip.PrefixFrom(ip, ip.BitLen())})
		}
	}
	for _, r := range in.ServiceRanges {
		others = append(others, namedRange{"the Service range", r})
	}
	for _, ip := range snap.Addresses.ClusterIPs {
		add("the ClusterIP", ip.String())
	}
	addresses := slices.Clone(snap.Addresses.Endpoints)
	for _, s := range snap.ranked {
		if s.hasNetwork() {
			addresses = append(addresses, s.apiServer.URL)
		}
	}
	for _, address := range addresses {
		if parsed, err := url.Parse(address); err == nil {
			add("the API server's address", parsed.Hostname())
		}
	}
	host, _, _ := net.SplitHostPort(hubAddress)
	add("the hub's address", host)
	return others
}

// activeHub keeps the active pod for as long as it is fit, because a move resets every connection into the provider's network.
func activeHub(pods []*HubPod, key podnet.Key) *HubPod {
	fit := slices.DeleteFunc(slices.Clone(pods), func(p *HubPod) bool { return !p.Ready || p.PublicKey != key })
	if len(fit) == 0 {
		return nil
	}
	if i := slices.IndexFunc(fit, func(p *HubPod) bool { return p.Active }); i >= 0 {
		return fit[i]
	}
	// The newest pod is the last that a rollout replaces.
	return slices.MaxFunc(fit, func(a, b *HubPod) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name)) })
}
