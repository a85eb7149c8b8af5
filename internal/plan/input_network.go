package plan

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
)

// NodeNetwork holds a Node's annotations about the pod network.
type NodeNetwork struct {
	Reason podnet.Reason
	Block  netip.Prefix
	Facts  podnet.Facts
}

// networkOf returns nil for a Node with no such annotation, so that a cluster that has not opted in pays nothing for them.
func networkOf(annotations map[string]string) *NodeNetwork {
	state := NodeNetwork{Reason: intern(podnet.Reason(annotations[api.AnnotationNetworkReason]))}
	if text, found := annotations[api.AnnotationNetworkBlock]; found {
		state.Block, _ = netip.ParsePrefix(text) // one that does not parse is written again
	}
	if text, found := annotations[api.AnnotationNetworkFacts]; found {
		state.Facts = podnet.ParseFacts(text)
	}
	if state == (NodeNetwork{}) {
		return nil
	}
	return new(state)
}

func (n *Node) network() NodeNetwork {
	if n.Network == nil {
		return NodeNetwork{}
	}
	return *n.Network
}

// NetworkSide returns the stored side of the pod network that the node is on, or "".
func (n *Node) NetworkSide() podnet.Side {
	if side := podnet.Side(n.Labels.Get(api.LabelNetwork)); side == podnet.Inside || side == podnet.Outside {
		return side
	}
	return ""
}

// podsUseNetwork reports whether the node's pods would lose their network if it left.
func (n *Node) podsUseNetwork() bool {
	return n.NetworkSide() == podnet.Outside && n.network().Reason != podnet.Leaving
}

// HasNetworkDevices reports whether the node's daemon may have something to remove. It makes nothing before its first report.
func (n *Node) HasNetworkDevices() bool {
	facts := n.network().Facts
	return facts != podnet.Facts{} && facts.Reason != podnet.Left
}

// SameMember reports whether two versions of a Node give the same member list.
func (n *Node) SameMember(other *Node) bool {
	return n.network() == other.network() && n.NetworkSide() == other.NetworkSide() &&
		n.internalIPv4() == other.internalIPv4() && n.Labels.Get(api.LabelSite) == other.Labels.Get(api.LabelSite)
}

func (n *Node) internalIPv4() netip.Addr {
	if i := slices.IndexFunc(n.InternalIPs, netip.Addr.Is4); i >= 0 {
		return n.InternalIPs[i]
	}
	return netip.Addr{}
}

// HubPod is the small part of a pod of the hub that the plan reads.
type HubPod struct {
	Name      string
	UID       types.UID
	Created   time.Time
	IP        netip.Addr
	PublicKey podnet.Key
	// Instance names the process.
	Instance string
	// Ready is false from the moment that the pod is deleted.
	Ready, Active bool
}

// HubPodFrom returns nil for a static pod, to which a kubelet can give any labels.
func HubPodFrom(p *corev1.Pod) *HubPod {
	if _, static := p.Annotations[corev1.MirrorPodAnnotationKey]; static {
		return nil
	}
	pod := &HubPod{Name: p.Name, UID: p.UID, Created: p.CreationTimestamp.Time, Active: p.Labels[api.LabelHub] == api.HubActive, PublicKey: HubKeyOf(p.Annotations)}
	for _, address := range p.Status.PodIPs {
		if ip, err := netip.ParseAddr(address.IP); err == nil && ip.Is4() {
			pod.IP = ip
		}
	}
	var restarts int32
	for _, status := range p.Status.ContainerStatuses {
		restarts += status.RestartCount
	}
	pod.Instance = fmt.Sprintf("%s/%d", p.Name, restarts)
	pod.Ready = p.DeletionTimestamp == nil && pod.IP.IsValid() && slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	return pod
}

// HubKeyOf returns the public key in the annotations of the hub's pod or template, or zero.
func HubKeyOf(annotations map[string]string) (key podnet.Key) {
	_ = key.UnmarshalText([]byte(annotations[api.AnnotationHubKey])) // the key stays zero
	return key
}

var clusterCIDRFlag = regexp.MustCompile(`--cluster-cidr[= ]["']?([0-9a-fA-F:.,/]+)`)

// clusterCIDRsOf returns the IPv4 ranges of a kube-proxy's --cluster-cidr, which may stand in a shell script.
func clusterCIDRsOf(c corev1.Container) (ranges []netip.Prefix) {
	if flag := clusterCIDRFlag.FindStringSubmatch(strings.Join(slices.Concat(c.Command, c.Args), " ")); flag != nil {
		for text := range strings.SplitSeq(flag[1], ",") {
			if r, err := netip.ParsePrefix(text); err == nil && r.Addr().Is4() {
				ranges = append(ranges, r.Masked())
			}
		}
	}
	return ranges
}
