package plan

import (
	"cmp"

	"github.com/mooring-dev/mooring/api"
)

// Disruption is a change to a node that would stop its proxy or evict its pods. The node's
// plan only proposes it, because the answer depends on the Site's other nodes.
type Disruption int8

const (
	// DisruptionRemove stops the proxy with no successor. The node's Site decides it.
	DisruptionRemove Disruption = iota + 1
	// DisruptionMove replaces the proxy with another Site's. That Site decides it.
	DisruptionMove
	// DisruptionEvict adds a NoExecute taint. The node's Site decides it.
	DisruptionEvict
	// DisruptionPrune deletes the Node, which has been offline for its Site's pruneAfter. That Site decides it.
	DisruptionPrune
	// DisruptionDisconnect takes the pod network from an outside node. The Site that it is labelled for decides it.
	DisruptionDisconnect
)

// isBraked reports whether the disruption takes something from a node with no successor.
func (d Disruption) isBraked() bool { return d == DisruptionRemove || d == DisruptionDisconnect }

// Permission is a Site's decision on a Disruption. Until it is granted, the node stays as it is.
type Permission int8

// The permissions.
const (
	PermissionGranted Permission = iota + 1
	PermissionHeld
)

// planDisruptions decides every write that stops or restarts a working proxy, or evicts pods:
//
//   - removing a node's labels or its pod network, in permitRemovals;
//   - adding a NoExecute taint, in permitEvictions;
//   - changing the pod template and restarting pods, in planRollout;
//   - moving a node in from another Site, in permitMoves;
//   - deleting an offline Node, in permitPruning;
//   - deleting the DaemonSet, here.
//
// A removal, a restart or a move is written to the Site's status first, and happens only once
// the plan reads it back from there. A new leader therefore knows of every one of them.
func (sp *sitePlanner) planDisruptions() {
	sp.permitRemovals()
	sp.permitEvictions()
	sp.permitPruning()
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

// needsDaemonSet is also true of a deleted or disabled Site, while any node runs its proxy or may come back to it.
func (sp *sitePlanner) needsDaemonSet() bool {
	return len(sp.managed) > 0 || sp.site != nil && sp.site.enabled && sp.site.DeletionTimestamp == nil || sp.snapshot.mayReturnTo(sp.Name)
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
func (snap *Snapshot) placeNode(node *Node, row Row, winner string, permission Permission) placement {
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
		place.site = cmp.Or(snap.returnSite(node), current)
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
