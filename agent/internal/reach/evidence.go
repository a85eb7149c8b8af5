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
	// If one of two endpoints is unreachable, a single connection still succeeds half of the time. So a check
	// opens triesPerEndpoint more connections for each further endpoint.
	triesPerEndpoint = 3
	maxTries         = 8
	maxDirect        = 32
)

// Proxies is what the agent knows of this node's proxies.
type Proxies struct {
	// All is nil when the proxies are unknown.
	All []facts.Proxy
	// Unsynced is set if a running proxy reports that it has never synced.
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

// evidence is the raw data of one check.
type evidence struct {
	Target
	proxies Proxies
	// tries holds the outcomes of the connections to the ClusterIP, and latency is how long they took together.
	tries   []probe.Outcome
	latency time.Duration
	// direct holds the outcome for each endpoint, in order. It is empty if the endpoints were not probed.
	direct []probe.Outcome
	// fromHost is the outcome of the same exchange with the ClusterIP from the host. It is empty unless the check
	// starts in a pod, and has failed.
	fromHost probe.Outcome
	// largestPacket is the size of the largest IP packet with which a stalled exchange finishes. It is 0 unless
	// an exchange stalled, and smaller packets were seen to cure that.
	largestPacket int
	// repeat makes the exchange once more, from the same origin, with the ClusterIP or an endpoint.
	repeat func(context.Context, netip.AddrPort) probe.Outcome
}

func (e evidence) noRoute() bool { return slices.Contains(e.tries, probe.NoRoute) }

func (e evidence) passed() bool { return !slices.ContainsFunc(e.tries, probe.Outcome.Failed) }

// collectEvidence probes the ClusterIP. If that fails, or probeEndpoints is set, it also probes the endpoints.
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
	tries := 1 // the API server gets only one, because every node checks it
	if t.protocol != apiTLS && len(t.endpoints) > 1 {
		tries = min(1+triesPerEndpoint*(len(t.endpoints)-1), maxTries)
	}

	e, start := evidence{Target: t, proxies: proxies}, time.Now()
	e.repeat = func(ctx context.Context, address netip.AddrPort) probe.Outcome { return t.try(ctx, address, clusterCA) }
	e.tries = probeAll(slices.Repeat([]netip.AddrPort{t.address}, tries))
	e.latency = time.Since(start)
	if (probeEndpoints || !e.passed()) && !e.noRoute() && proxies.mayServe() {
		e.direct = probeAll(t.endpoints[:min(len(t.endpoints), maxDirect)])
	}
	return e
}
