package plan

import (
	"maps"
	"time"

	"github.com/mooring-dev/mooring/api"
)

// NodeInput is what, besides the Snapshot, one node's plan depends on.
type NodeInput struct {
	Node *Node
	// Pods are those on this node.
	Pods   []*Pod
	Timers Timers
	// Permission is the Site's answer to the node's Disruption.
	Permission Permission
	Now        time.Time
}

// NodePlan is what should happen to one node.
type NodePlan struct {
	Summary NodeSummary
	// Row is the index in Table of the row that won, and Evidence says why it did.
	Row      int
	Evidence string
	// Owned holds the roles and synced labels that are ours, each with why it is there.
	Owned    map[string]string
	Warnings []api.LabelWarning
	// BadRoles are the values that newly failed to name a role.
	BadRoles []string

	// Blocked, unless it is zero, says why nothing may be written yet.
	Blocked Block
	Patch   Patch
	// Events report the Patch, once it has landed.
	Events []Event
	// Reachability is the condition that the Node should have; zero means none.
	Reachability Reachability
	// SyncedPod is a proxy whose readiness gate should open.
	SyncedPod *Pod

	Timers Timers
	// RecheckAt, unless it is zero, is when time alone changes this plan.
	RecheckAt time.Time
}

// Block is a reason to hold back a node's writes.
type Block string

const (
	// BlockedByPause means that the config, or a Site that the node is in or bound for, is paused.
	BlockedByPause Block = "Paused"
	// BlockedByDaemonSet means that the Site's DaemonSet is yet to be made. How
	// that goes decides the labels, and they all go in one patch.
	BlockedByDaemonSet Block = "AwaitingDaemonSet"
)

// Disruption is a change that would delete a node's proxy, and needs a Site's Permission.
type Disruption int8

const (
	// DisruptionRemove is to lose the proxy with no successor. The node's Site rules on it.
	DisruptionRemove Disruption = iota + 1
	// DisruptionMove is to swap it for another Site's. That Site rules on it.
	DisruptionMove
)

// Permission answers a Disruption. Until there is one, the node keeps its proxy.
type Permission int8

// The permissions.
const (
	PermissionGranted Permission = iota + 1
	PermissionHeld
)

// Event is a Kubernetes Event to send.
type Event struct {
	Warning bool
	// Reason is one of the typed reasons of package api or v1alpha1.
	Reason  string
	Message string
}

// PlanNode decides one node's labels, in the order cloud, synced, Site, roles,
// and then who proxies it.
func (snap *Snapshot) PlanNode(in NodeInput) NodePlan {
	node := in.Node
	p := NodePlan{Timers: in.Timers}

	base := newDraft(node)
	base.setCloud()
	snap.sync.apply(base)
	matched := snap.match(node, visible{d: base})
	s := &situation{snapshot: snap, node: node, pods: in.Pods, now: in.Now}
	winner := ""
	if len(matched) > 0 {
		s.site, winner = matched[0], matched[0].Name
	}
	d := base.inSite(winner, snap.roles)
	s.labels = d.labels
	s.takeover = p.Timers.takeover(node, snap.Config.KubeProxy.TakeoverDelay.Duration, in.Now)
	p.recheck(s.takeover, in.Now)
	p.Row, p.Evidence = s.decide()

	place := placeNode(node, Table[p.Row], winner, in.Permission)
	if place.reason == api.ReasonSiteNotReady && snap.notReady(s.site) != nil && node.Labels.Get(api.LabelSite) != winner && place.site == winner {
		place.site = "" // a Site that has no DaemonSet labels no node, and only tells it why
	}
	if place.site != winner {
		d = base.inSite(place.site, snap.roles) // a node that stays in a Site keeps that Site's roles
	}
	d.set(api.LabelKubeProxy, when(place.managed, api.KubeProxyManaged))

	switch {
	case snap.paused(node.Labels.Get(api.LabelSite)) || snap.paused(winner):
		p.Blocked, place.disruption = BlockedByPause, 0
	case Table[p.Row].keep >= keepUntilReplaced && snap.ours[winner] == nil && snap.notReady(s.site) == nil:
		p.Blocked, place.disruption = BlockedByDaemonSet, 0
	}
	p.write(d, place)
	p.planHealth(s, place)
	p.summarize(s, place, matched, in.Permission)
	return p
}

// placement is where a node ends up.
type placement struct {
	site       string
	managed    bool
	reason     api.Reason
	disruption Disruption
}

// placeNode turns a row into labels. Changing either label deletes the pod at
// once, so for a node that has one, that may take a Permission.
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
	case row.keep == keepNo || current == "":
	case row.keep == keepIfBraked:
		place.disruption = DisruptionRemove
		if permission != PermissionGranted {
			place.site, place.managed = current, true
			if permission == PermissionHeld {
				place.reason = api.ReasonHeld
			} else if node.Reason.Remedy() != "" {
				place.reason = node.Reason
			}
		}
	case current == winner:
	case row.Reason == api.ReasonSiteNotReady:
		place.site = current
	default:
		place.disruption = DisruptionMove
		if permission != PermissionGranted {
			place.site = current
		}
	}
	return place
}

// write compares the draft with the node.
func (p *NodePlan) write(d *draft, place placement) {
	node := d.node
	reason := when(place.site != "" || place.reason == api.ReasonSiteNotReady, string(place.reason))
	warnings, events := d.reportWarnings()
	p.Patch.Labels = diffLabels(node.Labels.Set(), d.labels)
	p.Patch.Annotations.annotate(api.AnnotationReason, string(node.Reason), reason)
	p.Patch.Annotations.annotate(api.AnnotationOwnedLabels, node.Owned, d.ownership())
	p.Patch.Annotations.annotate(api.AnnotationLabelWarnings, node.Warnings, warnings)

	p.Events, p.Warnings, p.Owned = events, d.warnings, d.roles
	maps.Copy(p.Owned, d.synced)
	if len(events) > 0 {
		p.BadRoles = d.badRoles
	}
	if reason != string(node.Reason) || place.site != node.Labels.Get(api.LabelSite) || place.managed != node.Managed() {
		p.Events = append(p.Events, Event{
			Warning: place.reason == api.ReasonHeld || place.reason == api.ReasonSiteNotReady,
			Reason:  string(place.reason),
			Message: intern(verb(node.Managed(), place.managed) + when(place.site != "", " in Site "+place.site) + ": " + p.Evidence),
		})
	}
}

func verb(was, is bool) string {
	switch {
	case was && is:
		return "Keeping the managed kube-proxy"
	case was:
		return "Stopping the managed kube-proxy"
	case is:
		return "Starting the managed kube-proxy"
	}
	return "No managed kube-proxy"
}

// recheck notes a deadline, and reports whether it has passed. A zero one never does.
func (p *NodePlan) recheck(deadline, now time.Time) bool {
	if deadline.After(now) && (p.RecheckAt.IsZero() || deadline.Before(p.RecheckAt)) {
		p.RecheckAt = deadline
	}
	return !deadline.IsZero() && !deadline.After(now)
}

// lasted reports whether a condition has held for so long, and notes when it will have.
func (p *NodePlan) lasted(timer *time.Time, holds bool, duration time.Duration, now time.Time) bool {
	return !since(timer, holds, now).IsZero() && p.recheck(timer.Add(duration), now)
}
