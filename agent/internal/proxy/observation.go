package proxy

import (
	"time"

	"github.com/mooring-dev/mooring/agent/internal/kernel"
	"github.com/mooring-dev/mooring/api/facts"
)

// dataplanes are kube-proxy's, in the order in which they are reported.
var dataplanes = []facts.Dataplane{kernel.IPTablesNFT, kernel.IPTablesLegacy, kernel.NFTables, kernel.IPVS}

// sight is all that one look found, before any of it is explained.
type observation struct {
	at           time.Time
	rules        kernel.Rules
	ipvsLink     bool
	processes    []process
	unidentified unidentifiedListeners
	cnis         []facts.Proxy
}

// marked reports whether a dataplane holds kube-proxy's rules.
func (obs observation) hasRules(d facts.Dataplane) bool {
	switch d {
	case kernel.IPTablesNFT:
		return obs.rules.NFT
	case kernel.IPTablesLegacy:
		return obs.rules.Legacy
	case kernel.NFTables:
		return obs.rules.KubeProxyTable
	case kernel.IPVS:
		return obs.ipvsLink
	}
	return false
}

// process is a running kube-proxy.
type process struct {
	socket  uint32
	managed bool
	// mode is empty while ours holds its port and has not answered.
	mode     facts.Mode
	lastSync time.Time
	revision string
}

func (p process) synced() bool { return !p.lastSync.IsZero() }

// usesIPTables includes IPVS mode, which keeps chains of the same names.
func (p process) usesIPTables() bool { return p.mode == facts.ModeIPTables || p.mode == facts.ModeIPVS }

// stranger sums up the listeners on kube-proxy's ports that no known proxy accounts for.
type unidentifiedListeners struct {
	holdsHealthPort bool
	// answersLikeProxy suggests a kube-proxy with its metrics on some other port.
	answersLikeProxy bool
	// maybeProxy is false only if each of them has shown that it is not kube-proxy.
	maybeProxy bool
}
