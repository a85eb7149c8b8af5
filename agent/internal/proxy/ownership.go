package proxy

import (
	"maps"
	"slices"
	"time"

	"github.com/mooring-dev/mooring/agent/internal/kernel"
	"github.com/mooring-dev/mooring/api/facts"
)

// syncMargin is the longest that kube-proxy takes from writing its rules to noting the time.
const syncMargin = 5 * time.Second

// history works out what the kernel does not say: whose rules are whose, and
// which iptables back end a process writes to. It does no I/O.
type ruleOwnership struct {
	last    observation
	proxies []facts.Proxy // as last reported
	ours    map[facts.Dataplane]bool
	// backends holds only what is proven, by the process's socket.
	backends map[uint32]facts.Backend
	// nftQuietSince is a time after which nothing has synced through iptables-nft.
	nftUnchangedSince time.Time
}

func newRuleOwnership(earlier *facts.Facts) ruleOwnership {
	o := ruleOwnership{ours: map[facts.Dataplane]bool{}, backends: map[uint32]facts.Backend{}}
	if earlier != nil {
		o.proxies = earlier.Proxies
		for _, d := range earlier.ManagedDataplanes {
			o.ours[d] = true
		}
	}
	return o
}

func (o *ruleOwnership) update(obs observation) Report {
	if o.last.at.IsZero() || obs.rules.NFTRuleHandles != o.last.rules.NFTRuleHandles {
		o.nftUnchangedSince = obs.at
	}
	for _, p := range obs.processes {
		if o.backendUnknown(p) {
			o.backends[p.socket] = o.confirmBackend(obs, p)
		}
	}
	for _, d := range dataplanes {
		o.ours[d] = o.isOurs(obs, d)
	}

	r := Report{Proxies: o.describe(obs)}
	for _, d := range dataplanes {
		if !o.ours[d] {
			continue
		}
		r.Managed = append(r.Managed, d)
		if !obs.unidentified.maybeProxy && !slices.ContainsFunc(obs.processes, func(p process) bool { return o.mayUse(p, d) }) {
			r.unused = append(r.unused, d)
		}
	}
	r.Unsynced = slices.ContainsFunc(obs.processes, func(p process) bool { return !p.synced() })

	o.last, o.proxies = obs, r.Proxies
	maps.DeleteFunc(o.backends, func(socket uint32, _ facts.Backend) bool {
		return !slices.ContainsFunc(obs.processes, func(p process) bool { return p.socket == socket })
	})
	return r
}

func (o *ruleOwnership) backendUnknown(p process) bool {
	return p.usesIPTables() && o.backends[p.socket] == ""
}

// uses reports whether a process is known to write to a dataplane.
func (o *ruleOwnership) uses(p process, d facts.Dataplane) bool {
	if d.Mode == facts.ModeIPTables {
		return o.backends[p.socket] == d.Backend
	}
	return p.mode == d.Mode
}

func (o *ruleOwnership) mayUse(p process, d facts.Dataplane) bool {
	return o.uses(p, d) || p.mode == "" || d.Mode == facts.ModeIPTables && o.backendUnknown(p)
}

// writers returns who may have written to a dataplane since the last look. It
// is empty if nothing was written, or if a stranger may have done it.
func (o *ruleOwnership) possibleWriters(obs observation, d facts.Dataplane) []process {
	written := !o.last.hasRules(d) || d == kernel.IPTablesNFT && obs.rules.NFTRuleHandles != o.last.rules.NFTRuleHandles
	if o.last.at.IsZero() || !obs.hasRules(d) || !written || obs.unidentified.maybeProxy || o.last.unidentified.maybeProxy {
		return nil
	}
	return slices.DeleteFunc(slices.Concat(obs.processes, o.last.processes), func(p process) bool { return !o.mayUse(p, d) })
}

// proveBackend returns a process's back end, or nothing while that is in doubt.
func (o *ruleOwnership) confirmBackend(obs observation, p process) facts.Backend {
	wrote := func(d facts.Dataplane) bool {
		writers := o.possibleWriters(obs, d)
		return len(writers) > 0 && !slices.ContainsFunc(writers, func(w process) bool { return w.socket != p.socket })
	}
	switch nft, legacy := wrote(kernel.IPTablesNFT), wrote(kernel.IPTablesLegacy); {
	case nft && !legacy, p.synced() && obs.rules.NFT && !obs.rules.Legacy:
		return facts.BackendNFT
	case legacy && !nft, p.synced() && obs.rules.Legacy && !obs.rules.NFT:
		return facts.BackendLegacy
	case obs.rules.Legacy && p.lastSync.After(o.nftUnchangedSince.Add(syncMargin)): // it synced, and iptables-nft saw nothing
		return facts.BackendLegacy
	}
	return ""
}

// isOurs errs towards no: rules that we never saw ours write are never cleared.
func (o *ruleOwnership) isOurs(obs observation, d facts.Dataplane) bool {
	liveIn := func(managed bool) bool {
		return slices.ContainsFunc(obs.processes, func(p process) bool { return p.managed == managed && p.synced() && o.uses(p, d) })
	}
	switch writers := o.possibleWriters(obs, d); {
	case liveIn(false), d == kernel.IPVS:
		return false // two proxies in one dataplane share their chains, and the one that stays needs them
	case liveIn(true):
		return true
	case len(writers) > 0 && !slices.ContainsFunc(writers, func(p process) bool { return !p.managed }):
		return true // ours has yet to report the sync, or died before it could
	}
	// A successor wipes our chains as it starts, and ours may put back some that are no mark. Clear ends this.
	replaced := d.Mode == facts.ModeIPTables && slices.ContainsFunc(obs.processes, func(p process) bool { return p.synced() && !o.mayUse(p, d) })
	return o.ours[d] && (obs.hasRules(d) || replaced)
}
