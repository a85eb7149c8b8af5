package plan

import (
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

// Timers holds one node's timers. The caller keeps it between plans. It is not
// stored, so a failover restarts every wait, and never shortens one.
type Timers struct {
	foreignRunning bool
	foreignGone    time.Time
	handingOver    time.Time
	leaving        time.Time
	agentGone      time.Time
	// proxy is the state of the managed proxy, and proxySince is when that last changed.
	proxy      proxyState
	proxySince time.Time
}

// since starts a timer when its condition begins to hold, and clears it when that ends.
func since(timer *time.Time, holds bool, now time.Time) time.Time {
	if !holds {
		*timer = time.Time{}
	} else if timer.IsZero() {
		*timer = now
	}
	return *timer
}

// passed reports whether a deadline has passed; a zero one never does. It lowers *recheckAt to a deadline that is still ahead.
func passed(deadline, now time.Time, recheckAt *time.Time) bool {
	if deadline.After(now) && (recheckAt.IsZero() || deadline.Before(*recheckAt)) {
		*recheckAt = deadline
	}
	return !deadline.IsZero() && !deadline.After(now)
}

// takeover returns when to stop waiting for a foreign proxy that went away, or zero.
func (t *Timers) takeover(node *Node, delay time.Duration, now time.Time) time.Time {
	// Facts from an earlier boot count here, because a proxy that ran then may be about to start.
	if _, running := node.facts.Foreign(facts.Live, facts.Starting); running {
		t.foreignRunning, t.foreignGone = true, time.Time{}
		return time.Time{}
	}
	if node.Reason == api.ReasonForeignProxy || node.Reason == api.ReasonWaiting {
		t.foreignRunning = t.foreignGone.IsZero() // an earlier leader saw it
	}
	current := node.currentFacts()
	if current == nil || current.Proxies == nil {
		return time.Time{}
	}
	_, stale := current.Foreign(facts.Stale)
	wasHere := t.foreignRunning || stale || current.ForeignBeforeBoot ||
		node.Reason == api.ReasonWaiting || now.Before(t.foreignGone.Add(delay))
	t.foreignRunning = false
	if since(&t.foreignGone, wasHere, now).IsZero() {
		return time.Time{}
	}
	return t.foreignGone.Add(delay)
}
