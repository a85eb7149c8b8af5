package coordinator

import (
	"context"
	"crypto/tls"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/plan"
)

// confirmDelay is how long the probes must contradict a verdict before it changes, since a change restarts proxies.
const confirmDelay = (confirmPolls - 1) * pollPeriod

// prober tries the discovered API addresses, and debounces the plan's verdicts on them.
type prober struct {
	probe func(context.Context, state.APIServer) error
	// verdicts holds one for each address of the last round. Their keys have no source, since that may change.
	verdicts map[state.APIServer]verdict
}

type verdict struct {
	passedOver bool
	// doubted is when the probes began to say otherwise, or zero.
	doubted time.Time
}

// passOver returns the addresses to pass over.
func (p *prober) passOver(ctx context.Context, c plan.Cluster, now time.Time) []state.APIServer {
	servers, current := c.DiscoveredAddresses(), c.CurrentAddress()
	wanted := c.PassOver(p.probeAll(ctx, servers))
	var passed []state.APIServer
	verdicts := map[state.APIServer]verdict{}
	for _, server := range servers {
		key, want := state.APIServer{URL: server.URL, TLSServerName: server.TLSServerName}, slices.Contains(wanted, server)
		v, known := p.verdicts[key]
		if !known {
			v.passedOver = slices.ContainsFunc(c.Addresses.PassedOver, server.Same) // the last leader's verdict stands
		}
		v.passedOver = v.passedOver || want && !server.Same(current) // it has no proxies to restart
		switch {
		case want == v.passedOver || !v.doubted.IsZero() && now.Sub(v.doubted) >= confirmDelay:
			v = verdict{passedOver: want}
		case v.doubted.IsZero():
			v.doubted = now
		}
		if verdicts[key] = v; v.passedOver {
			passed = append(passed, server)
		}
	}
	p.verdicts = verdicts
	return passed
}

// probeAll sends no request if there is no choice, and only one while the best address answers.
func (p *prober) probeAll(ctx context.Context, servers []state.APIServer) map[state.APIServer]plan.Probe {
	if len(servers) < 2 {
		return nil
	}
	results := make([]plan.Probe, len(servers))
	if results[0] = classify(p.probe(ctx, servers[0])); results[0] != plan.ProbeAnswers {
		var probing sync.WaitGroup
		for i := 1; i < len(servers); i++ {
			probing.Go(func() { results[i] = classify(p.probe(ctx, servers[i])) })
		}
		probing.Wait()
	}
	probes := map[state.APIServer]plan.Probe{}
	for i, server := range servers {
		probes[server] = results[i]
	}
	return probes
}

func classify(err error) plan.Probe {
	switch {
	case err == nil:
		return plan.ProbeAnswers
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return plan.ProbeWrongCertificate
	}
	return plan.ProbeNoAnswer
}

func (r *resolver) keepProbing(ctx context.Context) {
	p := &prober{probe: func(ctx context.Context, server state.APIServer) error { return r.c.conn.Probe(ctx, server, r.c.Dial) }}
	var last *plan.Addresses
	for wait := time.Duration(0); r.probeNow.Wait(ctx, wait); {
		if wait = resolvePause; !r.synced() {
			continue
		}
		input := r.input()
		input.Addresses.Own, input.Addresses.PassedOver = r.c.conn.ConfiguredAddress(), input.Published.PassedOver
		input.Addresses.PassedOver = p.passOver(ctx, input, time.Now())
		if wait = pollPeriod; !reflect.DeepEqual(last, &input.Addresses) {
			last = new(input.Addresses)
			r.mu.Lock()
			r.addresses = last
			r.mu.Unlock()
			r.changed.Raise()
		}
	}
}
