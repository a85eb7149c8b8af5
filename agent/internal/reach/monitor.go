package reach

import (
	"context"
	"crypto/x509"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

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
	previous []facts.Check
	done     chan *attempt
	probes   sync.WaitGroup
}

// Run checks each target on its own schedule until ctx ends, and reads the Plan again whenever it is woken.
// The previous verdicts stay published until new checks replace them.
func Run(ctx context.Context, delegate Delegate, wake <-chan struct{}, previous []facts.Check) {
	m := &monitor{delegate: delegate, previous: previous, done: make(chan *attempt)}
	defer m.probes.Wait()
	for {
		idle := time.Hour
		if plan, ok := delegate.Plan(); ok {
			m.setPlan(plan)
			m.publish()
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
		same := func(s *targetState) bool { return s.Service == t.Service && s.address == t.address }
		if slices.ContainsFunc(targets, same) {
			continue
		}
		s := &targetState{}
		if i := slices.IndexFunc(m.targets, same); i >= 0 {
			s = m.targets[i]
		}
		for _, c := range m.previous {
			if c.Service == t.Service && c.Address == t.address.String() {
				s.published = c
			}
		}
		s.Target = t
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
	m.plan, m.targets, m.previous = plan, targets, nil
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
		probeEndpoints := s.published.Cause == api.CauseSomeEndpointsUnreachable || s.candidate == api.CauseSomeEndpointsUnreachable
		target, plan := s.Target, m.plan
		m.probes.Go(func() {
			if a.evidence = collectEvidence(ctx, target, plan.Proxies, plan.ClusterCA, probeEndpoints); ctx.Err() != nil {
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
	verdict, now := e.verdict(), time.Now()
	if !e.passed() {
		e.latency = 0
	}
	m.delegate.Checked(verdict, e.latency)

	// Jitter keeps agents that started together from checking at the same moment.
	wait := time.Duration(float64(m.plan.Interval) * (0.9 + 0.2*rand.Float64()))
	if s.observe(now, verdict, e.passed()) {
		wait = min(wait, confirmTime)
	}
	s.due = now.Add(wait)
}

func (m *monitor) publish() {
	var checks []facts.Check
	for _, s := range m.targets {
		if s.published.Cause != "" {
			checks = append(checks, s.published)
		}
	}
	m.delegate.Publish(checks)
}
