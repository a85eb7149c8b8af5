package plan

import (
	"cmp"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

// Timers holds one node's timers. The caller keeps it between plans. It is not
// stored, so a failover restarts every wait, and never shortens one.
type Timers struct {
	// started is set from the node's first plan on.
	started        bool
	foreignRunning bool
	// unserved is the last reported value of NodeSummary.Unserved.
	unserved bool
	// daemonGone is when the pod network's daemon stopped, in Unix seconds, or 0. That size costs a node no memory.
	daemonGone  uint32
	foreignGone time.Time
	handingOver time.Time
	leaving     time.Time
	agentGone   time.Time
	// proxy is the state of the managed proxy, and proxySince is when that last changed.
	proxy      proxyState
	proxySince time.Time
	// reportsPaidAt is when the node will have its whole reportBurst again, in Unix nanoseconds.
	// It is a rate limiter in 8 bytes, where a rate.Limiter would cost every node 80.
	reportsPaidAt int64
	// setbacks is nil unless a write has failed. It is replaced, never changed.
	setbacks *setbacks
}

// nextReport returns when the node may next get a write that only reports.
func (t *Timers) nextReport() time.Time {
	return time.Unix(0, t.reportsPaidAt).Add(-(reportBurst - 1) * reportInterval)
}

func (t *Timers) countReport(now time.Time) {
	t.reportsPaidAt = max(t.reportsPaidAt, now.UnixNano()) + int64(reportInterval)
}

// daemonDeadline returns when a daemon that is missing counts as gone, or zero if it is not missing.
func (t *Timers) daemonDeadline(missing bool, now time.Time) time.Time {
	if !missing {
		t.daemonGone = 0
		return time.Time{}
	}
	t.daemonGone = cmp.Or(t.daemonGone, uint32(now.Unix()))
	return time.Unix(int64(t.daemonGone), 0).Add(agentGrace)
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
	// The timer outlasts the delay while the stored reason still names that proxy, or the wait would begin again.
	wasHere := t.foreignRunning || stale || current.ForeignBeforeBoot ||
		node.Reason == api.ReasonForeignProxy || node.Reason == api.ReasonWaiting || now.Before(t.foreignGone.Add(delay))
	t.foreignRunning = false
	if since(&t.foreignGone, wasHere, now).IsZero() {
		return time.Time{}
	}
	return t.foreignGone.Add(delay)
}
