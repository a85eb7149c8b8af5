package reach

import (
	"context"
	"crypto/x509"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/probe"
)

const (
	// One connection passes half the time when one of two endpoints is cut off, so
	// a check makes a few for each further endpoint.
	triesPerEndpoint = 3
	maxTries         = 8
	maxDirect        = 32
)

// Proxies is what the agent knows of this node's proxies.
type Proxies struct {
	// All is nil when they are unknown.
	All []facts.Proxy
	// Unsynced says that a running proxy itself reports no sync.
	Unsynced bool
}

func (p Proxies) first(state facts.State) (facts.Proxy, bool) {
	if i := slices.IndexFunc(p.All, func(p facts.Proxy) bool { return p.State == state }); i >= 0 {
		return p.All[i], true
	}
	return facts.Proxy{}, false
}

// mayServe reports whether some running proxy could be working.
func (p Proxies) mayServe() bool {
	_, live := p.first(facts.Live)
	_, starting := p.first(facts.Starting)
	return p.All == nil || live || starting && !p.Unsynced
}

// evidence is all that one check found.
type evidence struct {
	Target
	proxies Proxies
	// tries went to the ClusterIP, and took latency in all.
	tries   []probe.Outcome
	latency time.Duration
	// direct went to the endpoints, in their order. It is empty if there was no call for that.
	direct []probe.Outcome
}

func (e evidence) noRoute() bool { return slices.Contains(e.tries, probe.NoRoute) }

func (e evidence) passed() bool { return !slices.ContainsFunc(e.tries, probe.Outcome.Failed) }

// gather probes the ClusterIP, and the endpoints if that fails or some are suspect.
func collectEvidence(ctx context.Context, t Target, proxies Proxies, clusterCA *x509.CertPool, probeEndpoints bool) evidence {
	probeAll := func(addresses []netip.AddrPort) []probe.Outcome {
		outcomes := make([]probe.Outcome, len(addresses))
		var probes sync.WaitGroup
		for i, address := range addresses {
			probes.Go(func() { outcomes[i] = t.try(ctx, address, clusterCA) })
		}
		probes.Wait()
		return outcomes
	}
	tries := 1 // all that the API server can spare for each node of a fleet
	if t.protocol != apiTLS && len(t.endpoints) > 1 {
		tries = min(1+triesPerEndpoint*(len(t.endpoints)-1), maxTries)
	}

	e, start := evidence{Target: t, proxies: proxies}, time.Now()
	e.tries = probeAll(slices.Repeat([]netip.AddrPort{t.address}, tries))
	e.latency = time.Since(start)
	if (probeEndpoints || !e.passed()) && !e.noRoute() && proxies.mayServe() {
		e.direct = probeAll(t.endpoints[:min(len(t.endpoints), maxDirect)])
	}
	return e
}
