package plan

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mooring-dev/mooring/api"
)

// Write is one of the requests that a node's plan can ask for.
type Write int8

const (
	// WritePatch sends the plan's Patch.
	WritePatch Write = iota
	// WriteCondition gives the Node the plan's Reachability.
	WriteCondition
	// WriteGate opens the readiness gate of the plan's SyncedPod.
	WriteGate

	writeCount
)

// A node gets reportBurst writes that only report, and then one in each reportInterval. That damps a node that flaps.
const (
	reportBurst    = 8
	reportInterval = 10 * time.Second
)

// request is the content of one Write.
type request struct {
	changes []change
	isRetry bool
}

// Needs reports whether the write should be sent now.
func (p *NodePlan) Needs(w Write) bool { return len(p.requests[w].changes) > 0 }

// IsRetry reports whether the write has failed before, in whole or in part.
func (p *NodePlan) IsRetry(w Write) bool { return p.requests[w].isRetry }

// planWrites lists all that differs from the stored node, most urgent first, and picks what to send now.
// The draft is for place, which differs from wanted while one of the proxy's labels is rejected.
func (p *NodePlan) planWrites(in NodeInput, b *setbacks, d *draft, taints taintPlan, wanted, place placement) {
	node := in.Node
	proxy := proxyChanges(node, wanted)
	removals, additions := labelChanges(node.Labels, d.labels, proxy)
	d = d.withStored(b.rejectedLabels())

	changes := p.placementChanges(node, proxy, place)
	if p.liftTaint {
		event := Event{Reason: string(api.CauseReachable), Message: "ClusterIPs work: lifting the taint " + api.TaintServicesNotReady}
		changes = append(changes, change{field: fieldTaint, events: []Event{event}})
	}
	changes = slices.Concat(changes, differ(fieldSelectorKeys, node.SelectorKeys, d.selectorKeys), differ(fieldClaims, node.Claims, d.claims))
	// If the patch is split, this order keeps each of our labels and taints on record for as long as it is on the Node.
	records := slices.Concat(differ(fieldOwnership, node.Owned, d.ownership()), differ(fieldSiteOwnership, node.SiteOwned, d.siteRecord(taints.owned)))
	receipts := slices.DeleteFunc(slices.Clone(removals), func(c change) bool { return !c.removesReceipt() })
	removals = slices.DeleteFunc(removals, change.removesReceipt)
	changes = slices.Concat(changes, removals, taints.removals, records, taints.additions, additions, receipts, p.networkChanges(node), p.healthChanges(node))

	isPending := func(f field) bool { return hasChange(changes, f) || f.selectsProxy() && wanted.disruption != 0 }
	b.noteUndone(changes, in.Previous, in.Now)
	p.forgetSetbacks(b, in.Now, func(f field) bool { return isPending(f) || f == fieldWarnings })
	warnings := d.reportWarnings(b.warnings())
	changes = append(changes, warnings...)
	b.noteUndone(warnings, in.Previous, in.Now)
	p.forgetSetbacks(b, in.Now, isPending)
	if len(b.fields)+b.batch == 0 && !isPending(fieldOwnership) {
		b.owned = nil
	}

	p.Warnings, p.Owned = d.warnings, d.roles
	maps.Copy(p.Owned, d.synced)
	maps.Copy(p.Owned, d.fromSite)
	p.siteLabels = slices.Collect(maps.Keys(d.fromSite))
	p.schedule(in, b, changes)
	p.Patch, p.Events = patchOf(p.requests[WritePatch].changes)
	if len(warnings) > 0 && len(warnings[0].events) > 0 && hasChange(p.requests[WritePatch].changes, fieldWarnings) {
		p.BadRoles = d.badRoles
	}
	p.Timers.setbacks = b.orNil()
}

// placementChanges adds the reason to the changes of the proxy's labels, and one Event for all of them.
func (p *NodePlan) placementChanges(node *Node, proxy []change, place placement) []change {
	isProblem := place.reason == api.ReasonSiteNotReady || place.reason == api.ReasonLabelsBlocked
	changes := slices.Concat(proxy, differ(fieldReason, string(node.Reason), when(place.site != "" || isProblem, string(place.reason))))
	if len(changes) == 0 {
		return nil
	}
	// The Event goes with the change that starts or stops the proxy. Without one, it goes with the reason.
	last := &changes[len(changes)-1]
	if len(proxy) > 0 && place.reason != api.ReasonLabelsBlocked {
		last = &changes[len(proxy)-1]
	}
	if place.reason != api.ReasonLabelsBlocked || last.field == fieldReason {
		last.events = []Event{{
			Warning: isProblem || place.reason == api.ReasonHeld,
			Reason:  string(place.reason),
			Message: intern(verb(node.Managed(), place.managed) + when(place.site != "", " in Site "+place.site) + ": " + p.Evidence),
		}}
	}
	return changes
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

func (p *NodePlan) healthChanges(node *Node) (changes []change) {
	if p.Reachability != node.Reachability {
		condition := change{field: fieldCondition, value: new(fmt.Sprint(p.Reachability))}
		if event, notable := p.Reachability.Event(node.Reachability); notable {
			condition.events = []Event{event}
		}
		changes = append(changes, condition)
	}
	if p.SyncedPod != nil {
		changes = append(changes, change{field: fieldGate})
	}
	return changes
}

// forgetSetbacks drops those whose field needs no change, and plans the node again when one of the others ends.
func (p *NodePlan) forgetSetbacks(b *setbacks, now time.Time, isPending func(field) bool) {
	b.fields = slices.DeleteFunc(b.fields, func(s setback) bool {
		if isPending(s.field) {
			p.recheck(s.retryAt, now)
			return false
		}
		return s.reason != api.WarningWriteContested || p.recheck(s.retryAt.Add(fightMemory), now)
	})
}

// schedule picks the changes for each Write. A rejected one is tried again only when nothing else is due.
func (p *NodePlan) schedule(in NodeInput, b *setbacks, changes []change) {
	var rejected [writeCount][]change
	proxyWaits := false
	for _, c := range changes {
		w := c.field.write()
		switch {
		case p.Blocked != "" && c.field != fieldTaint && c.field != fieldGate:
		case c.field.selectsProxy() && proxyWaits:
		case b.isRejected(c.field):
			proxyWaits = proxyWaits || c.field.selectsProxy()
			rejected[w] = append(rejected[w], c)
		case b.isWaiting(c.field, in.Now):
			proxyWaits = proxyWaits || c.field.selectsProxy()
		default:
			p.requests[w].changes = append(p.requests[w].changes, c)
		}
	}

	for w := range writeCount {
		r := &p.requests[w]
		if r.onlyReports() && !p.recheck(p.Timers.nextReport(), in.Now) {
			if r.changes = nil; w == WriteCondition {
				p.Reachability = in.Node.Reachability // the Site's counts follow this, and are damped with it
			}
		}
		if w == WritePatch && len(r.changes) == 0 {
			b.batch = 0
		}
		if w == WritePatch && b.batch > 0 {
			*r = request{r.changes[:min(b.batch, len(r.changes))], true}
		} else if len(r.changes) == 0 {
			retry := b.nextRetry(rejected[w], in.Now)
			*r = request{retry, len(retry) > 0}
		}
	}
	// The two writes to the Node would conflict, so the condition follows a patch that is expected to succeed.
	if p.Needs(WritePatch) && !p.IsRetry(WritePatch) {
		p.requests[WriteCondition] = request{}
	}
}

// nextRetry returns the rejected changes to send now. The longest overdue
// is the first of them, so that one that fails slowly cannot starve the others.
func (b *setbacks) nextRetry(rejected []change, now time.Time) []change {
	slices.SortStableFunc(rejected, func(x, y change) int { return b.of(x.field).retryAt.Compare(b.of(y.field).retryAt) })
	switch {
	case len(rejected) == 0 || b.isWaiting(rejected[0].field, now):
		return nil
	case b.of(rejected[0].field).count%jointRetry == jointRetry-1:
		return rejected
	}
	return rejected[:1]
}

func (r request) onlyReports() bool {
	return len(r.changes) > 0 && !slices.ContainsFunc(r.changes, func(c change) bool { return !c.field.onlyReports() })
}
