package plan

import (
	"fmt"
	"strings"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// pruneBrakePrefix starts the id of a brake that keeps offline Nodes from being deleted.
const pruneBrakePrefix = "prune-"

// HoldsPruning reports whether the brake keeps offline Nodes from being deleted.
func HoldsPruning(brake v1alpha1.Brake) bool { return strings.HasPrefix(brake.ID, pruneBrakePrefix) }

// pruneAfter returns how long the node may be offline, or zero if it is never pruned.
func (snap *Snapshot) pruneAfter(node *Node) time.Duration {
	s := snap.sites[node.Labels.Get(api.LabelSite)]
	if s == nil || s.matcher == nil || s.Spec.PruneAfter == nil || !node.Outside() {
		return 0
	}
	return max(0, s.Spec.PruneAfter.Duration)
}

// proposePruning reads the count on the Node, so that the plugin and a new leader come to the same answer.
func (p *NodePlan) proposePruning(snap *Snapshot, node *Node) {
	limit, summary := snap.pruneAfter(node), &p.Summary
	if limit == 0 || !node.Offline || p.Blocked != "" || summary.Disruption != 0 || summary.Site != summary.Labelled {
		return
	}
	left := limit - node.storedOfflineTime().Counted
	summary.PrunedSoon = left <= brakeWindow
	if left <= 0 {
		summary.Disruption = DisruptionPrune
	}
}

// permitPruning puts the deletion of offline Nodes through the brake. Nodes that are about to be due count too,
// because those that went offline together do not all come due in the same second.
func (sp *sitePlanner) permitPruning() {
	due := nameSet(sp.filter(func(n *NodeSummary) bool { return n.Disruption == DisruptionPrune }))
	if due.Len() == 0 || sp.site == nil || sp.status.Brake.ID != "" { // the brake holds one change at a time
		return
	}
	soon := len(sp.filter(func(n *NodeSummary) bool { return n.PrunedSoon }))
	size := len(sp.filter(func(*NodeSummary) bool { return true }))
	cause := pruneBrakePrefix + digest(string(sp.site.UID))[:6] + "-"
	if held := sp.stillHeld(cause, due); len(held) > 0 || soon > brakeNodes && soon*100 > size*brakePercent {
		due = sp.hold(cause, held, due)
	}
	sp.permit(due, PermissionGranted)
}

func (sp *sitePlanner) pruningHeld(brake v1alpha1.Brake) *problem {
	return &problem{v1alpha1.ReasonHeld, fmt.Sprintf(
		"%s would be deleted, because of spec.pruneAfter. If the machines are gone for good: kubectl annotate --overwrite site %s %s=%s",
		nodeCount(int(brake.Nodes)), sp.Name, api.AnnotationApprove, brake.ID)}
}

// PrunedEvent reports the deletion of a Node.
func (snap *Snapshot) PrunedEvent(node *Node) Event {
	return Event{Reason: string(api.NodePruned), Message: fmt.Sprintf("Deleted the Node %s, which has been offline since %s, because Site %s has pruneAfter: %s",
		node.Name, node.OfflineSince.UTC().Format(time.RFC3339), node.Labels.Get(api.LabelSite), snap.pruneAfter(node))}
}
