package reach

import (
	"slices"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

// report returns the checks to publish in place of the earlier ones. It hides a short absence of the probe,
// and the moment in which the checks that pass have ended and those that fail have not.
func report(targets []*targetState, earlier []facts.Check) []facts.Check {
	var (
		checks             []facts.Check
		notChecked         facts.Check
		absent, incomplete bool
	)
	for _, s := range targets {
		if s.published.Cause != "" {
			checks = append(checks, s.published)
		}
		if s.from == facts.FromPod && notChecked.Cause == "" {
			notChecked = s.check(finding{api.CauseNotChecked, "the first checks from a pod have not ended"})
		}
		absent = absent || s.standsIn && s.published.Cause != s.given.cause
		incomplete = incomplete || s.from == facts.FromPod && s.published.Cause == ""
	}
	earlierFromPod := slices.DeleteFunc(slices.Clone(earlier), func(c facts.Check) bool { return c.From != facts.FromPod })
	starting := len(earlierFromPod) == 0 || isStandIn(earlierFromPod[0])
	faulty := slices.ContainsFunc(checks, func(c facts.Check) bool {
		return c.From == facts.FromPod && c.Cause.Outcome() == api.OutcomeNodeFault
	})
	switch {
	case absent && !starting:
		return updated(earlier, checks)
	case !absent && (!starting || !incomplete || faulty):
		return checks
	case len(earlierFromPod) == 0:
		earlierFromPod = append(earlierFromPod, notChecked)
	}
	return append(slices.DeleteFunc(checks, func(c facts.Check) bool { return c.From == facts.FromPod }), earlierFromPod...)
}

// isStandIn reports whether a check says that nothing could be tried from a pod.
func isStandIn(c facts.Check) bool {
	return c.From == facts.FromPod && c.Service == facts.APIService && (c.Cause == api.CauseNotChecked || isAbsence(c.Cause))
}

// updated keeps every earlier check in its place, and puts in those that have changed or are new.
func updated(earlier, current []facts.Check) []facts.Check {
	checks := slices.Clone(earlier)
	for _, c := range current {
		if i := slices.IndexFunc(checks, func(other facts.Check) bool { return sameTarget(c, other) }); i >= 0 {
			checks[i] = c
		} else {
			checks = append(checks, c)
		}
	}
	return checks
}

func sameTarget(a, b facts.Check) bool {
	return a.Service == b.Service && a.From == b.From && a.Address == b.Address
}
