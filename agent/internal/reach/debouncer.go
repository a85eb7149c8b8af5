package reach

import (
	"slices"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

const (
	// confirmTime is how long a new verdict must last before it is published, so that a second check confirms it.
	confirmTime = 2 * time.Second
	// restartTime replaces confirmTime for a failure that looks like a restart of the proxy or of an endpoint,
	// which is over sooner.
	restartTime = 8 * time.Second
	// settleTime is how long after a change of its endpoints a Service is taken to be restarting.
	settleTime = 10 * time.Second
	// absenceTime replaces confirmTime for a missing probe or pod network. It covers the replacement of a pod.
	absenceTime = 25 * time.Second
	// detailTime replaces confirmTime when the cause is the same and only the detail has changed.
	detailTime = time.Minute

	// A target is flapping once more than flapThreshold failures were published within flapWindow. Its failure
	// then stays published until another verdict has lasted firstHold, which doubles with each further failure.
	flapThreshold = 2
	flapWindow    = 15 * time.Minute
	firstHold     = 15 * time.Second
	maxHold       = 5 * time.Minute

	// Within fastRecoveryWindow of a proxy going live, the first passing verdict is published at once.
	fastRecoveryWindow = 30 * time.Second
)

// debouncer decides when a Target's published verdict changes. A flapping target stays reported as failing,
// because it cannot be relied on.
type debouncer struct {
	published facts.Check // its Cause is empty until the first verdict is published
	// candidate is the cause that checks have found instead of the published verdict, and since is when they began to.
	candidate         api.Cause
	since             time.Time
	failures          []time.Time
	fastRecoveryUntil time.Time
}

func isFailure(cause api.Cause) bool { return cause != "" && cause != api.CauseReachable }

func isAbsence(cause api.Cause) bool {
	return cause == api.CauseProbeNotRunning || cause == api.CauseNoPodNetwork
}

// proxyWentLive discards the candidate, which was observed before the proxy served.
func (d *debouncer) proxyWentLive(now time.Time) {
	d.candidate, d.fastRecoveryUntil = "", now.Add(fastRecoveryWindow)
}

// observe records a check's verdict, and reports whether the next check should run early.
func (d *debouncer) observe(now time.Time, seen facts.Check, restarting bool) (early bool) {
	fastRecovery := now.Before(d.fastRecoveryUntil)
	if !isFailure(seen.Cause) {
		d.fastRecoveryUntil = time.Time{}
	}
	if seen == d.published {
		d.candidate = ""
		return fastRecovery && isFailure(seen.Cause)
	}
	// While the published verdict is not a failure, consecutive failures count as one even if their causes differ.
	stillFailing := !isFailure(d.published.Cause) && isFailure(d.candidate) && isFailure(seen.Cause)
	if seen.Cause != d.candidate && !stillFailing {
		d.since = now
	}
	d.candidate = seen.Cause
	d.failures = slices.DeleteFunc(d.failures, func(at time.Time) bool { return now.Sub(at) > flapWindow })

	if wait := d.requiredDuration(seen.Cause, restarting, fastRecovery); now.Sub(d.since) < wait {
		return wait <= restartTime || isAbsence(seen.Cause)
	}
	d.published, d.candidate = seen, ""
	if isFailure(seen.Cause) {
		d.failures = append(d.failures, now)
	}
	return false
}

// requiredDuration returns how long a cause must last before it is published.
func (d *debouncer) requiredDuration(seen api.Cause, restarting, fastRecovery bool) time.Duration {
	wait := confirmTime
	switch {
	case !isFailure(seen) && (fastRecovery || d.published.Cause == ""):
		return 0
	case seen == d.published.Cause:
		wait = detailTime
	case isAbsence(seen):
		wait = absenceTime
	case isFailure(seen) && restarting:
		wait = restartTime
	}
	if excess := len(d.failures) - flapThreshold; excess > 0 && isFailure(d.published.Cause) {
		wait = max(wait, min(firstHold<<min(excess-1, 8), maxHold))
	}
	return wait
}
