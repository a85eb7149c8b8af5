package reach

import (
	"slices"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

const (
	// confirmTime is how long a new verdict must last. It takes a second check.
	confirmTime = 2 * time.Second
	// restartTime is how long a fault must last that has yet to cost a connection.
	// A proxy that is being replaced is back sooner.
	restartTime = 8 * time.Second
	// detailTime is how long other words for the same cause must last.
	detailTime = time.Minute

	// After freeAlarms within alarmWindow, a bad verdict stands until another has
	// lasted firstHold, and twice as long with each further alarm.
	flapThreshold = 2
	flapWindow    = 15 * time.Minute
	firstHold     = 15 * time.Second
	maxHold       = 5 * time.Minute

	// eagerTime is how long after a proxy goes live the first good verdict is believed at once.
	fastRecoveryWindow = 30 * time.Second
)

// damper decides when a Target's published verdict changes. A flapping link
// settles on the bad verdict, as that is the one that cannot mislead.
type debouncer struct {
	published facts.Check // its Cause is empty until there is one
	// candidate has been seen, in place of published, ever since since.
	candidate         api.Cause
	since             time.Time
	failures          []time.Time
	fastRecoveryUntil time.Time
}

func isFailure(cause api.Cause) bool { return cause != "" && cause != api.CauseReachable }

// proxyWentLive discards what was seen before, when it did not serve.
func (d *debouncer) proxyWentLive(now time.Time) {
	d.candidate, d.fastRecoveryUntil = "", now.Add(fastRecoveryWindow)
}

// observe takes a check's verdict, and reports whether the next check should come early.
func (d *debouncer) observe(now time.Time, seen facts.Check, passed bool) (early bool) {
	fastRecovery := now.Before(d.fastRecoveryUntil)
	if !isFailure(seen.Cause) {
		d.fastRecoveryUntil = time.Time{}
	}
	if seen == d.published {
		d.candidate = ""
		return fastRecovery && isFailure(seen.Cause)
	}
	// Against a good verdict, failures add up whatever their causes.
	stillFailing := !isFailure(d.published.Cause) && isFailure(d.candidate) && isFailure(seen.Cause)
	if seen.Cause != d.candidate && !stillFailing {
		d.since = now
	}
	d.candidate = seen.Cause
	d.failures = slices.DeleteFunc(d.failures, func(at time.Time) bool { return now.Sub(at) > flapWindow })

	if wait := d.requiredDuration(seen.Cause, passed, fastRecovery); now.Sub(d.since) < wait {
		return wait <= restartTime
	}
	d.published, d.candidate = seen, ""
	if isFailure(seen.Cause) {
		d.failures = append(d.failures, now)
	}
	return false
}

func (d *debouncer) requiredDuration(seen api.Cause, passed, fastRecovery bool) time.Duration {
	wait := confirmTime
	switch {
	case !isFailure(seen) && (fastRecovery || d.published.Cause == ""):
		return 0
	case seen == d.published.Cause:
		wait = detailTime
	case isFailure(seen) && passed:
		wait = restartTime
	}
	if excess := len(d.failures) - flapThreshold; excess > 0 && isFailure(d.published.Cause) {
		wait = max(wait, min(firstHold<<min(excess-1, 8), maxHold))
	}
	return wait
}
