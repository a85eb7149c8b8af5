package reach

import (
	"testing"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

// simulation checks on the monitor's schedule, against a clock of its own.
type simulation struct {
	debouncer
	now    time.Time
	writes int
}

func (s *simulation) run(length time.Duration, truth func(elapsed time.Duration) api.Cause) {
	for start := s.now; s.now.Sub(start) < length; {
		before, cause, wait := s.published, truth(s.now.Sub(start)), 10*time.Second
		if s.observe(s.now, facts.Check{Cause: cause}, cause == api.CauseReachable || cause == api.CauseStaleRules) {
			wait = confirmTime
		}
		if s.published != before {
			s.writes++
		}
		s.now = s.now.Add(wait)
	}
}

func always(cause api.Cause) func(time.Duration) api.Cause {
	return func(time.Duration) api.Cause { return cause }
}

func healthy() *simulation {
	return &simulation{debouncer: debouncer{published: facts.Check{Cause: api.CauseReachable}}, now: time.Unix(1e9, 0)}
}

func TestBriefFaultsWriteNothing(t *testing.T) {
	s := healthy()
	s.run(time.Second, always(api.CauseEndpointsUnreachable))
	s.run(time.Minute, always(api.CauseReachable))
	s.run(6*time.Second, always(api.CauseStaleRules)) // a proxy restarts
	s.run(time.Minute, always(api.CauseReachable))
	if s.writes != 0 {
		t.Errorf("wrote %d times", s.writes)
	}
}

func TestFailuresOfChangingCauseAreNotHealth(t *testing.T) {
	s, causes := healthy(), []api.Cause{api.CauseUnknown, api.CauseLocalFirewall}
	s.run(3*time.Second, func(elapsed time.Duration) api.Cause { return causes[elapsed/confirmTime%2] })
	if !isFailure(s.published.Cause) {
		t.Errorf("the verdict is %s", s.published.Cause)
	}
}

func TestFlappingSettlesOnTheBadVerdict(t *testing.T) {
	for _, period := range []time.Duration{15 * time.Second, 40 * time.Second, 90 * time.Second} {
		s, causes := healthy(), []api.Cause{api.CauseReachable, api.CauseEndpointsUnreachable}
		s.run(time.Hour, func(elapsed time.Duration) api.Cause { return causes[elapsed/period%2] })
		if s.writes > 40 || !isFailure(s.published.Cause) {
			t.Errorf("flapping every %s: %d writes in an hour, and the verdict is %s", period, s.writes, s.published.Cause)
		}
		if s.run(maxHold+time.Minute, always(api.CauseReachable)); isFailure(s.published.Cause) {
			t.Errorf("flapping every %s: no recovery", period)
		}
	}
}

func TestANewProxyIsBelievedAtOnce(t *testing.T) {
	s := healthy()
	s.run(time.Minute, always(api.CauseNoProxy))
	s.proxyWentLive(s.now)
	if s.run(time.Nanosecond, always(api.CauseReachable)); s.published.Cause != api.CauseReachable {
		t.Errorf("the verdict is %s", s.published.Cause)
	}
}
