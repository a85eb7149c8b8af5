package plan

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// permitMoves lets nodes move in from other Sites. A proxy that works in one place may not work
// in another, so they come one at a time. One that fails goes back, and the others stay where they are.
func (sp *sitePlanner) permitMoves() {
	movers := where(sp.Nodes, func(n *NodeSummary) bool { return n.Disruption == DisruptionMove && n.Winner == sp.Name })
	revision := sp.daemonSet.revision()
	stable := sp.plan.DaemonSet != nil && Revision(sp.plan.DaemonSet) == revision && !sp.onTrial
	proven := slices.ContainsFunc(sp.managed, func(n *NodeSummary) bool { return !n.Offline && n.syncedWith(revision) })

	able := where(movers, func(n *NodeSummary) bool { return !n.MoveRefused })
	move := sp.watchMove(able)
	if online := trialOrder(able); sp.SkipTrial && !stateOf(move).failed {
		move = nil
	} else if move == nil && stable && len(online) > 0 {
		next := online[0]
		move = &v1alpha1.Move{From: next.Site, Step: v1alpha1.RolloutStep{Revision: revision, Node: next.Node, Checks: next.passingChecks()}}
	}
	sp.status.Rollout.Move = move

	var waiting []*NodeSummary
	for _, n := range movers {
		hasTurn := move != nil && n.Node == move.Step.Node && stateOf(move) == stateOf(sp.Current.Status.Rollout.Move)
		losesNothing := proven && !n.proxyWorks() && !sp.isStarting(n)
		if stable && !stateOf(move).failed && (hasTurn || losesNothing || sp.SkipTrial) {
			sp.plan.Permissions[n.Node] = PermissionGranted
		} else {
			waiting = append(waiting, n)
		}
	}
	switch {
	case proven && move != nil && move.Failed == nil:
		sp.report(v1alpha1.ConditionRollingOut, &problem{v1alpha1.ReasonRestarting, "moving nodes in from Site " + move.From + ", one at a time"})
	case len(waiting) > 0:
		sp.report(v1alpha1.ConditionNodesWaitingToMove, &problem{v1alpha1.ReasonUnproven, fmt.Sprintf(
			"nodes move in one at a time, while they are online, and each must work here before the next; still in their old Sites: %s", names(waiting))})
	}
}

// watchMove returns the stored move as it now stands, or nil if it is over.
func (sp *sitePlanner) watchMove(movers []*NodeSummary) *v1alpha1.Move {
	move := sp.status.Rollout.Move
	if move == nil {
		return nil
	}
	step := &move.Step
	revision := cmp.Or(sp.daemonSet.revision(), step.Revision)
	arrived := find(sp.managed, step.Node)
	isWaiting := func(n *NodeSummary) bool { return n.Managed && n.Site == move.From && n.Winner == sp.Name }

	switch {
	case move.Failed != nil && arrived != nil && sp.snapshot.runsProxies(move.From):
		// The node is on its way back, and nothing else happens until it is there.
	case move.Failed != nil:
		if revision != step.Revision || sp.retryAsked(move.Failed) || arrived == nil && !slices.ContainsFunc(sp.Nodes, isWaiting) {
			return nil
		}
	case arrived == nil:
		if next := find(movers, step.Node); next == nil || next.Offline || !isWaiting(next) {
			return nil
		}
	case revision != step.Revision || step.StartTime.IsZero():
		step.Revision, step.StartTime = revision, metav1.NewTime(sp.Now).Rfc3339Copy()
	default:
		works, failure := sp.judgeRestart(step, arrived, pullTimeout)
		if works {
			return nil
		} else if failure != nil {
			move.Failed = sp.fail(step, "the move of nodes from Site "+move.From, failure)
		}
	}
	return move
}

// moveState is the part of a Move that other Sites and the nodes are planned from.
type moveState struct {
	from, node string
	failed     bool
}

func stateOf(move *v1alpha1.Move) moveState {
	if move == nil {
		return moveState{}
	}
	return moveState{move.From, move.Step.Node, move.Failed != nil}
}

// mayReturnTo reports whether a node that is trying another Site's proxy may yet go back to this Site.
func (snap *Snapshot) mayReturnTo(site string) bool {
	return slices.ContainsFunc(snap.Sites, func(s *Site) bool {
		return stateOf(s.Status.Rollout.Move).from == site
	})
}

// returnSite returns the Site that a node goes back to because its move has failed, or "".
func (snap *Snapshot) returnSite(node *Node) string {
	s := snap.sites[node.Labels.Get(api.LabelSite)]
	if s == nil {
		return ""
	}
	move := stateOf(s.Status.Rollout.Move)
	return when(move.failed && move.node == node.Name && snap.runsProxies(move.from), move.from)
}

// runsProxies reports whether a node that is labelled for the Site gets a proxy.
func (snap *Snapshot) runsProxies(site string) bool {
	return snap.HasSite(site) || snap.ours[site] != nil
}
