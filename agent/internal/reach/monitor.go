package reach

import (
	"context"
	"crypto/x509"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/mooring-dev/mooring/agent/internal/trace"
	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/probe"
)

// DefaultInterval is the time between two checks of a Target in a small cluster.
const DefaultInterval = 10 * time.Second

// Plan says what to check, and how often.
type Plan struct {
	Targets  []Target
	Interval time.Duration
	Proxies  Proxies
	// ClusterCA verifies the API server.
	ClusterCA *x509.CertPool
}

// Delegate connects Run to the rest of the agent. Only Run's goroutine calls it.
type Delegate interface {
	// Plan reports false while the targets are not known.
	Plan() (Plan, bool)
	// Checked receives every verdict, before debouncing. The latency is 0 if the ClusterIP did not answer.
	Checked(verdict facts.Check, latency time.Duration)
	// Publish receives the debounced verdicts, in the order of the targets.
	Publish([]facts.Check)
}

// targetState is a Target with its schedule and its verdict.
type targetState struct {
	Target
	debouncer
	due time.Time
	// resting is set while due includes the extra interval that a costly check takes after it has passed.
	resting bool
	// settledAt is when the proxy should have caught up with the last change of the endpoints.
	settledAt time.Time
	// running is the check under way, if any.
	running *attempt
}

type attempt struct {
	cancel   context.CancelFunc
	target   *targetState
	evidence evidence
}

type monitor struct {
	delegate Delegate
	plan     Plan
	targets  []*targetState
	// published is what the Delegate last got, or what the agent published before it restarted.
	published []facts.Check
	done      chan *attempt
	probes    sync.WaitGroup
	tracer    trace.Tracer
}

// Run checks each target on its own schedule until ctx ends, and reads the Plan again whenever it is woken.
// The previous verdicts stay published until new checks replace them.
func Run(ctx context.Context, delegate Delegate, wake <-chan struct{}, previous []facts.Check) {
	m := &monitor{delegate: delegate, published: previous, done: make(chan *attempt)}
	defer m.probes.Wait()
	for {
		idle := time.Hour
		if plan, ok := delegate.Plan(); ok {
			m.setPlan(plan)
		}
		if len(m.targets) > 0 {
			m.published = report(m.targets, m.published)
			delegate.Publish(m.published)
			idle = m.startDue(ctx)
		}
		select {
		case <-ctx.Done():
			return
		case a := <-m.done:
			m.finish(a)
		case <-wake:
		case <-time.After(idle):
		}
	}
}

func (m *monitor) setPlan(plan Plan) {
	wentLive := slices.ContainsFunc(plan.Proxies.All, func(p facts.Proxy) bool {
		return p.State == facts.Live && !slices.Contains(m.plan.Proxies.All, p)
	})
	var targets []*targetState
	for _, t := range plan.Targets {
		same := func(s *targetState) bool { return s.Service == t.Service && s.from == t.from && s.address == t.address }
		if slices.ContainsFunc(targets, same) {
			continue
		}
		var s *targetState
		if i := slices.IndexFunc(m.targets, same); i >= 0 {
			s = m.targets[i]
		} else {
			s = m.newState(t)
		}
		s.follow(t, time.Now())
		if wentLive {
			s.stop()
			s.due = time.Time{}
			s.proxyWentLive(time.Now())
		}
		targets = append(targets, s)
	}
	for _, s := range m.targets {
		if !slices.Contains(targets, s) {
			s.stop()
		}
	}
	m.plan, m.targets = plan, targets
}

// newState resumes the verdict that is published for the Target, if there is one.
func (m *monitor) newState(t Target) *targetState {
	s := &targetState{}
	s.endpoints = t.endpoints
	if i := slices.IndexFunc(m.published, func(c facts.Check) bool { return sameTarget(c, t.check(finding{})) }); i >= 0 {
		s.published = m.published[i]
	} else if t.untilChecked.cause != "" {
		s.published = t.check(t.untilChecked)
	}
	return s
}

// follow takes over what has changed about the Target.
func (s *targetState) follow(t Target, now time.Time) {
	otherOrigin := s.source != t.source || s.given.cause != t.given.cause
	if otherOrigin {
		// What was seen so far is about something else.
		s.stop()
		s.due, s.candidate = time.Time{}, ""
	}
	if otherOrigin && t.given.cause == "" || !slices.Equal(s.endpoints, t.endpoints) {
		s.settledAt = now.Add(settleTime)
	}
	if isStandIn(s.published) && otherOrigin && !t.standsIn {
		s.published = facts.Check{}
	}
	t.lastLargestPacket = s.lastLargestPacket
	s.Target = t
}

func (s *targetState) stop() {
	if s.running != nil {
		s.running.cancel()
		s.running = nil
	}
}

// startDue starts the checks that are due, and returns the time until the next one.
func (m *monitor) startDue(ctx context.Context) time.Duration {
	idle := time.Hour
	for _, s := range m.targets {
		if s.running != nil {
			continue
		}
		if wait := time.Until(s.due); wait > 0 {
			idle = min(idle, wait)
			continue
		}
		ctx, cancel := context.WithCancel(ctx)
		a := &attempt{cancel: cancel, target: s}
		s.running = a
		// Probe each endpoint directly, because by chance every ClusterIP connection may reach a healthy one.
		probeEndpoints := isFailure(s.published.Cause) || isFailure(s.candidate)
		target, plan := s.Target, m.plan
		m.probes.Go(func() {
			if a.evidence.Target = target; target.given.cause == "" {
				a.evidence = collectEvidence(ctx, target, plan.Proxies, plan.ClusterCA, probeEndpoints)
				a.evidence.kernel = a.evidence.askKernel(ctx, &m.tracer)
			}
			if ctx.Err() != nil {
				return
			}
			select {
			case m.done <- a:
			case <-ctx.Done():
			}
		})
	}
	return idle
}

func (m *monitor) finish(a *attempt) {
	s, e := a.target, a.evidence
	if s.running != a {
		return
	}
	s.stop()
	s.lastLargestPacket = e.largestPacket
	verdict, now := e.conclude(), time.Now()
	if !e.passed() {
		e.latency = 0
	}
	m.delegate.Checked(verdict, e.latency)

	if isFailure(verdict.Cause) && !isFailure(s.published.Cause) && s.candidate == "" {
		m.hurryCostlyChecks()
	}
	// Jitter keeps agents that started together from checking at the same moment.
	wait := time.Duration(float64(m.interval(s.Target, verdict)) * (0.9 + 0.2*rand.Float64()))
	// A restarting proxy's rules still answer, and a restarting endpoint refuses until it is taken out.
	restarting := e.given.cause == "" && (e.passed() || now.Before(s.settledAt) || slices.Contains(e.direct, probe.Refused))
	s.resting = s.isCostly() && verdict.Cause == api.CauseReachable
	if s.observe(now, verdict, restarting) {
		wait, s.resting = min(wait, confirmTime), false
	}
	s.due = now.Add(wait)
}

// interval returns the time from a verdict to the next check.
func (m *monitor) interval(t Target, verdict facts.Check) time.Duration {
	interval := m.plan.Interval
	// The Plan's interval grows with the cluster, to spare the API server and the operator's Services. The rest can bear it.
	if t.protocol == echoTCP || t.clusterDNS {
		interval = min(interval, DefaultInterval)
	}
	if t.isCostly() && !isFailure(verdict.Cause) {
		interval *= 2
	}
	return interval
}

// hurryCostlyChecks ends the rest that those checks take while all is well. It shortens each rest only once,
// so that a fault which many nodes share leaves their handshakes spread over an interval.
func (m *monitor) hurryCostlyChecks() {
	for _, s := range m.targets {
		if s.resting {
			s.due, s.resting = s.due.Add(-m.interval(s.Target, s.published)/2), false
		}
	}
}
