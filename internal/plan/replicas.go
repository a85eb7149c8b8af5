package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/api"
)

// Replica is the part of a coordinator's pod that the plan reads.
type Replica struct {
	Name string
	UID  types.UID
	// Node is empty until the pod is scheduled.
	Node            string
	Ready, Deleting bool

	hostNetwork bool
	placement   *corev1.PodSpec
}

// ReplicaFrom returns nil for a pod that is no coordinator's, or has ended.
func ReplicaFrom(pod *corev1.Pod) *Replica {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	if static || pod.Labels[api.LabelAppName] != api.CoordinatorName || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded {
		return nil
	}
	return &Replica{
		Name: pod.Name, UID: pod.UID, Node: pod.Spec.NodeName, Deleting: pod.DeletionTimestamp != nil,
		Ready: slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}),
		hostNetwork: pod.Spec.HostNetwork,
		placement:   &corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity, Tolerations: pod.Spec.Tolerations},
	}
}

// MayRunCoordinator is the rule of the coordinator's required node affinity in the chart. A test compares the two.
func (n *Node) MayRunCoordinator() bool {
	_, outside := n.Labels.Lookup(api.LabelOutside)
	_, controlPlane := n.Labels.Lookup(api.RolePrefix + "control-plane")
	return n.Labels.Get(api.LabelRunCoordinator) == "true" || !n.Joined() && (!outside || controlPlane)
}

// ReplicaToMove returns a coordinator's pod to delete, because it is on an outside node and has another to go to, or nil.
// The scheduler reads an affinity only once, and a node can enter a Site long after that.
func (snap *Snapshot) ReplicaToMove(replicas []*Replica, nodes []*Node) *Replica {
	if snap.Config.Paused {
		return nil
	}
	for _, r := range slices.SortedFunc(slices.Values(replicas), func(a, b *Replica) int { return cmp.Compare(a.Name, b.Name) }) {
		misplaced := slices.ContainsFunc(nodes, func(n *Node) bool { return n.Name == r.Node && !n.MayRunCoordinator() && !r.fits(n) })
		// One moves at a time, so the next waits until the last has shown that a coordinator works where it went.
		othersWork := !slices.ContainsFunc(replicas, func(other *Replica) bool { return other != r && (!other.Ready || other.Deleting) })
		if misplaced && othersWork && !r.Deleting && slices.ContainsFunc(nodes, func(n *Node) bool { return snap.hasRoom(n, r, replicas) }) {
			return r
		}
	}
	return nil
}

func (r *Replica) fits(node *Node) bool {
	return (&DaemonSet{placement: r.placement}).wouldRun(node, node.Labels.Set())
}

// hasRoom counts a node that is about to enter a Site as if it had. It does not look at
// resources, because the coordinator's priority lets it take the place of other pods.
func (snap *Snapshot) hasRoom(node *Node, r *Replica, replicas []*Replica) bool {
	if len(snap.match(node, node.Labels.Set(), node.InternalIPs)) > 0 {
		node = node.Patched(Patch{Labels: Edits{api.LabelOutside: new("")}})
	}
	portTaken := r.hostNetwork && slices.ContainsFunc(replicas, func(other *Replica) bool { return other.Node == node.Name })
	return !node.Offline && !portTaken && node.MayRunCoordinator() && r.fits(node)
}
