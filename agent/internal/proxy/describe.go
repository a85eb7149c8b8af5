package proxy

import (
	"slices"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/kernel"
)

// describe returns an entry for each running proxy, and one for each set of rules that belongs to none of them.
func (o *ruleOwnership) describe(obs observation) []facts.Proxy {
	proxies := []facts.Proxy{}
	add := func(p facts.Proxy) {
		if !slices.Contains(proxies, p) {
			proxies = append(proxies, p)
		}
	}

	claimed := map[facts.Dataplane]bool{}
	for _, p := range obs.processes {
		entry := facts.Proxy{Name: facts.KubeProxy, Mode: p.mode, State: facts.Starting, Managed: p.managed, Revision: p.revision}
		entry.Problem, entry.Detail = p.problem.cause, p.problem.detail
		if p.synced() {
			entry.State = facts.Live
		}
		// Until it has synced, a managed proxy claims only managed rules, and a foreign proxy only foreign ones.
		claims := func(d facts.Dataplane) bool { return obs.hasRules(d) && (p.synced() || o.ours[d] == p.managed) }
		if own := (facts.Dataplane{Mode: p.mode}); p.mode != facts.ModeIPTables && claims(own) {
			claimed[own] = true
		}
		if p.usesIPTables() {
			backend := o.likelyBackend(p, claims)
			claimed[facts.Dataplane{Mode: facts.ModeIPTables, Backend: backend}] = true
			if p.mode == facts.ModeIPTables {
				entry.Backend = backend
			}
		}
		add(entry)
	}

	unidentifiedReported := false
	for _, d := range dataplanes {
		partOfIPVS := d.Mode == facts.ModeIPTables && !o.ours[d] && obs.ipvsLink && !claimed[kernel.IPVS]
		if !obs.hasRules(d) || claimed[d] || partOfIPVS {
			continue
		}
		entry := facts.Proxy{Name: facts.KubeProxy, Mode: d.Mode, Backend: d.Backend, State: facts.Stale, Managed: o.ours[d]}
		if obs.unidentified.holdsHealthPort && !entry.Managed {
			entry.State, unidentifiedReported = facts.Starting, true
		}
		add(entry)
	}
	if i := slices.IndexFunc(dataplanes, obs.hasRules); i >= 0 && obs.unidentified.answersLikeProxy && !unidentifiedReported {
		// All rules are the managed proxy's, but the unidentified kube-proxy may be writing to the same chains.
		add(facts.Proxy{Name: facts.KubeProxy, Mode: dataplanes[i].Mode, Backend: dataplanes[i].Backend, State: facts.Starting})
	}
	return append(proxies, obs.cnis...)
}

// likelyBackend returns the confirmed iptables back end, or else a guess. The guess appears in the facts, but
// never decides whether rules are cleared.
func (o *ruleOwnership) likelyBackend(p process, claims func(facts.Dataplane) bool) facts.Backend {
	if confirmed := o.backends[p.socket]; confirmed != "" {
		return confirmed
	}
	var guesses []facts.Backend
	for _, earlier := range o.proxies {
		if earlier.Managed == p.managed && earlier.Mode == p.mode && earlier.State != facts.Stale {
			guesses = append(guesses, earlier.Backend)
		}
	}
	for _, d := range []facts.Dataplane{kernel.IPTablesNFT, kernel.IPTablesLegacy} {
		if o.ours[d] == p.managed {
			guesses = append(guesses, d.Backend)
		}
	}
	for _, backend := range append(guesses, facts.BackendNFT, facts.BackendLegacy) {
		if claims(facts.Dataplane{Mode: facts.ModeIPTables, Backend: backend}) {
			return backend
		}
	}
	return ""
}
