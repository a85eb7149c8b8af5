package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// planNetworkStatus counts the connected nodes, and raises the conditions of the pod network.
func (sp *sitePlanner) planNetworkStatus() {
	members := sp.filter(func(n *NodeSummary) bool { return n.NetworkSide == podnet.Outside && !n.Offline })
	sp.status.Connected = int32(len(where(members, func(n *NodeSummary) bool { return n.Network.Reason == podnet.Connected })))

	faulty := where(members, func(n *NodeSummary) bool { return n.Network.Reason.IsFault() })
	if list := sp.snapshot.Members; list != nil && list.Problem.Reason != "" && sp.site.hasNetwork() {
		sp.report(v1alpha1.ConditionPodNetworkProblem, &problem{v1alpha1.ConditionReason(list.Problem.Reason), list.Problem.Message + ". " + list.Problem.Reason.Remedy()})
	} else if len(faulty) > 0 {
		example := faulty[0]
		alike := where(faulty, func(n *NodeSummary) bool { return n.Network.Reason == example.Network.Reason })
		sp.report(v1alpha1.ConditionPodNetworkProblem, &problem{v1alpha1.ConditionReason(example.Network.Reason), fmt.Sprintf(
			"on %s: %s. %s", names(alike), example.Network.Message, strings.ReplaceAll(example.Network.Reason.Remedy(), "NODE", example.Node))})
	}

	hidden := where(members, func(n *NodeSummary) bool {
		m := sp.snapshot.Members.Member(n.Node)
		return m != nil && m.InternalIP.IsValid() && !m.Kubelet && !m.Leaving
	})
	if len(hidden) > 0 {
		sp.report(v1alpha1.ConditionKubeletUnreachable, &problem{v1alpha1.ReasonDuplicateAddress, fmt.Sprintf(
			"logs and exec do not reach %s, because something else in the cluster has the same InternalIP. Pods are unaffected. Give each machine an address of its own", names(hidden))})
	}
}

// disconnects reports whether any of the nodes that the brake holds would lose the pod network.
func (sp *sitePlanner) disconnects() bool {
	return slices.ContainsFunc(sp.Nodes, func(n *NodeSummary) bool { return n.Site == sp.Name && n.Disruption == DisruptionDisconnect })
}
