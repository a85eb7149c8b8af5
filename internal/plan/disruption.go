package plan

import (
	"fmt"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// Disruption is a change to a node's labels that would stop its proxy. The node's
// plan only proposes it, because the answer depends on the Site's other nodes.
type Disruption int8

const (
	// DisruptionRemove stops the proxy with no successor. The node's Site decides it.
	DisruptionRemove Disruption = iota + 1
	// DisruptionMove replaces the proxy with another Site's. That Site decides it.
	DisruptionMove
)

// Permission is a Site's decision on a Disruption. Until it is granted, the node keeps its proxy.
type Permission int8

// The permissions.
const (
	PermissionGranted Permission = iota + 1
	PermissionHeld
)

// planDisruptions decides every write that stops or restarts a working proxy:
//
//   - removing a node's labels, in permitRemovals;
//   - changing the pod template and restarting pods, in planRollout;
//   - moving a node in from another Site, in permitMoves;
//   - deleting the DaemonSet, here.
//
// A removal or a restart is written to the Site's status first, and happens only once
// the plan reads it back from there. A new leader therefore knows of every one of them.
func (sp *sitePlanner) planDisruptions() {
	sp.permitRemovals()
	switch {
	case !sp.needsDaemonSet():
		if sp.daemonSet != nil && !sp.daemonSet.Deleting {
			sp.plan.DeleteDaemonSet = sp.daemonSet
		}
	case sp.site != nil:
		sp.planRollout()
		sp.permitMoves()
	}
}

// needsDaemonSet is also true of a deleted or disabled Site, while any node still runs its proxy.
func (sp *sitePlanner) needsDaemonSet() bool {
	return len(sp.managed) > 0 || sp.site != nil && sp.site.enabled && sp.site.DeletionTimestamp == nil
}

// permitMoves lets nodes move in from other Sites. They move one at a time until
// a proxy of this Site has synced, and not at all while its proxies are changing.
func (sp *sitePlanner) permitMoves() {
	var proven, trying bool
	for _, n := range sp.managed {
		synced := n.syncedWith(sp.daemonSet.revision())
		proven = proven || synced && !n.Offline
		// An offline node counts too, or each drop of the Site's link would let one more node move.
		trying = trying || !synced && n.Disruption == 0
	}
	var movers, waiting []*NodeSummary
	for _, n := range sp.Nodes {
		if n.Disruption == DisruptionMove && n.Winner == sp.Name {
			movers = append(movers, n)
			trying = trying || n.Permission == PermissionGranted
		}
	}
	stable := sp.plan.DaemonSet != nil && Revision(sp.plan.DaemonSet) == sp.daemonSet.revision() && !sp.onTrial
	for _, n := range movers {
		switch {
		case stable && (proven || n.Permission == PermissionGranted):
		case stable && !trying && !n.Offline: // an offline node would prove nothing
			trying = true
		default:
			waiting = append(waiting, n)
			continue
		}
		sp.plan.Permissions[n.Node] = PermissionGranted
	}
	if len(waiting) > 0 {
		sp.report(v1alpha1.ConditionNodesWaitingToMove, &problem{v1alpha1.ReasonUnproven, fmt.Sprintf(
			"until one of this Site's proxies has synced, nodes move in one at a time; still in their old Sites: %s", names(waiting))})
	}
}

// placement is the Site, the proxy and the reason that a node gets.
type placement struct {
	site       string
	managed    bool
	reason     api.Reason
	disruption Disruption
}

// placeNode turns the winning row of the decision table into a placement. A change to the
// site label or the managed label deletes the proxy's pod at once, so it needs a Permission.
func placeNode(node *Node, row Row, winner string, permission Permission) placement {
	place := placement{site: winner, managed: row.start, reason: row.Reason}
	if !node.Managed() {
		return place
	}
	place.managed = row.keep >= keepUntilReplaced
	if row.keep == keepUntilReplaced {
		place.reason = api.ReasonHandingOver
	}
	current := node.Labels.Get(api.LabelSite)
	switch {
	case row.keep == keepNo:
		// Another proxy is seen working, or the node must not have ours.
	case current == "":
		// Without a site label, no DaemonSet has selected the node.
	case row.keep == keepIfBraked:
		place.disruption = DisruptionRemove
		if permission != PermissionGranted {
			place.site, place.managed = current, true
			if permission == PermissionHeld {
				place.reason = api.ReasonHeld
			} else if node.Reason.Remedy() != "" {
				place.reason = node.Reason // the Site has not decided yet
			}
		}
	case current == winner:
		// The node stays in its Site.
	case row.Reason == api.ReasonSiteNotReady:
		place.site = current // the new Site could not serve it
	default:
		place.disruption = DisruptionMove
		if permission != PermissionGranted {
			place.site = current
		}
	}
	return place
}
