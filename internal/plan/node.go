package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

// NodeInput holds the inputs of one node's plan that are not in the Snapshot.
type NodeInput struct {
	Node *Node
	// Previous is the version that someone else has just replaced with Node, or nil. It shows what they undid.
	Previous *Node
	// Join is the record of the node's join, or nil.
	Join *Join
	// Pods are the node's proxies and its agent.
	Pods   []*Pod
	Timers Timers
	// Permission is the Site's decision on the node's Disruption, or zero.
	Permission Permission
	Now        time.Time
}

// NodePlan is what should happen to one node.
type NodePlan struct {
	Summary NodeSummary
	// Row is the index in Table of the row that won, and Evidence says why it did.
	Row      int
	Evidence string
	// Owned holds the roles, synced labels and Site's labels that are ours, each with why it is there.
	Owned    map[string]string
	Warnings []api.LabelWarning
	// BadRoles are the values that newly failed to name a role.
	BadRoles []string

	// Blocked, unless it is empty, says why nothing is written but the taint and the readiness gate.
	Blocked Block
	// Patch is what to send now. It leaves out what is blocked or backing off.
	Patch Patch
	// Events are those that the Patch causes if all of it is stored.
	Events []Event
	// Reachability is the condition that the Node should have; zero means none.
	Reachability Reachability
	Network      NetworkState
	// SyncedPod is a proxy whose readiness gate should open.
	SyncedPod *Pod

	// siteLabels are the keys in Owned that are the Site's, and so are neither a rule's roles nor synced.
	siteLabels []string
	liftTaint  bool
	requests   [writeCount]request

	Timers Timers
	// RecheckAt is when a timer ends and the node must be planned again, or zero.
	RecheckAt time.Time
}

// Block is a reason to hold back a node's writes.
type Block string

const (
	// BlockedByPause means that the config, or a Site that the node is in or moving to, is paused.
	BlockedByPause Block = "Paused"
	// BlockedByDaemonSet means that the Site's DaemonSet has not been created yet.
	// The labels depend on whether that succeeds, and the Node gets all of them in one patch.
	BlockedByDaemonSet Block = "AwaitingDaemonSet"
)

// Event is a Kubernetes Event to send.
type Event struct {
	Warning bool
	// Reason is one of the typed reasons of package api or v1alpha1.
	Reason  string
	Message string
}

// PlanNode decides one node's labels, in the order cloud, synced, Site, the Site's labels, roles,
// and then who proxies it, its pod network and its taints.
func (snap *Snapshot) PlanNode(in NodeInput) NodePlan {
	node := in.Node
	p := NodePlan{Timers: in.Timers}
	b := in.Timers.setbacks.clone()
	if !in.Timers.started {
		p.Timers.started, b = true, storedSetbacks(node, in.Now)
	}

	base := newDraft(node, b.owned)
	if base.joined = node.Joined() || in.Join != nil; base.joined {
		snap.adopt(base, snap.homeSite(node, in.Join))
	}
	base.setCloud()
	// The label stays, because the agent that then runs there cannot tell whether the other one would.
	if slices.ContainsFunc(in.Pods, func(pod *Pod) bool { return pod.ReadOnlyEtc }) {
		base.set(api.LabelReadOnlyEtc, "true")
	}
	if current := node.currentFacts(); current != nil {
		base.set(api.LabelProbeNeighbour, when(slices.ContainsFunc(current.Checks, facts.Check.NeedsNeighbour), "true"))
	}
	snap.sync.apply(base)
	member := snap.membershipOf(node, base, in.Join)
	matched := member.matched
	s := &situation{snapshot: snap, node: node, pods: in.Pods, now: in.Now}
	winner := ""
	if len(matched) > 0 {
		s.site, winner = matched[0], matched[0].Name
	}
	d := snap.inSite(base, winner, winner)
	s.labels = d.withStored(b.rejectedLabels()).labels
	s.competing = snap.withCompetingProxies(node, s.labels)
	s.takeover = p.Timers.takeover(s.competing, snap.Config.KubeProxy.TakeoverDelay.Duration, in.Now)
	p.recheck(s.takeover, in.Now)
	p.Row, p.Evidence = s.decide()

	place := snap.placeNode(node, Table[p.Row], winner, in.Permission)
	losesNetwork := snap.losesNetwork(node, s.site)
	if losesNetwork && node.Labels.Get(api.LabelSite) != "" {
		place = snap.disconnect(node, Table[p.Row], winner, in.Permission)
		losesNetwork, p.Evidence = in.Permission == PermissionGranted, p.Evidence+", and it is in no Site that has podNetwork.enabled"
	}
	if Table[p.Row].Reason == api.ReasonSiteNotReady && snap.notReady(s.site) != nil && node.Labels.Get(api.LabelSite) != winner && place.site == winner {
		place.site = "" // a Site with no DaemonSet gives the node a reason, but no label
	}
	wanted := place
	if place = b.attainable(node, wanted); place.reason == api.ReasonLabelsBlocked {
		p.Evidence += ", but the API server does not store the change to its labels"
	}
	// A node that stays in a Site keeps that Site's labels, roles and taints. One that waits for its first site label does not wait for them.
	follows := cmp.Or(place.site, winner)
	if place.site != winner {
		d = snap.inSite(base, place.site, follows)
	}
	d.set(api.LabelKubeProxy, when(place.managed, api.KubeProxyManaged))
	snap.markOutside(d, member, wanted.site, base.joined)
	p.planNetwork(s, d, follows, losesNetwork)

	switch {
	case snap.paused(node.Labels.Get(api.LabelSite)) || snap.paused(winner):
		p.Blocked, place.disruption = BlockedByPause, 0
	case Table[p.Row].keep >= keepUntilReplaced && snap.ours[winner] == nil && snap.notReady(s.site) == nil:
		p.Blocked, place.disruption = BlockedByDaemonSet, 0
	}
	// A node has one Disruption at a time, so one that is leaving its Site gets none of that Site's NoExecute taints.
	var toEvict Permission
	if place.disruption == 0 && p.Blocked == "" && (!node.Managed() || follows == node.Labels.Get(api.LabelSite)) {
		toEvict = cmp.Or(in.Permission, PermissionHeld)
	}
	taints := snap.planTaints(d, follows, toEvict, &b)
	p.planHealth(s, place)
	p.planWrites(in, &b, d, taints, wanted, place)
	if taints.evicts {
		place.disruption = DisruptionEvict
	}
	p.summarize(s, place, matched, in.Permission)
	p.Summary.MoveRefused = place.disruption == DisruptionMove && b.isWaiting(fieldSite, in.Now)
	p.proposePruning(snap, node)
	return p
}

// recheck reports whether a deadline has passed. If it has not, the node is planned again then.
func (p *NodePlan) recheck(deadline, now time.Time) bool { return passed(deadline, now, &p.RecheckAt) }

// lasted reports whether a condition has held for the duration. If it has not yet, the node is planned again then.
func (p *NodePlan) lasted(timer *time.Time, holds bool, duration time.Duration, now time.Time) bool {
	return !since(timer, holds, now).IsZero() && p.recheck(timer.Add(duration), now)
}
