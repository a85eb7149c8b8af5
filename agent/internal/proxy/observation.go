package proxy

import (
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/kernel"
)

// dataplanes lists those that kube-proxy can use, in the order in which they are reported.
var dataplanes = []facts.Dataplane{kernel.IPTablesNFT, kernel.IPTablesLegacy, kernel.NFTables, kernel.IPVS}

// observation is the raw data of one inspection.
type observation struct {
	at           time.Time
	rules        kernel.Rules
	ipvsLink     bool
	processes    []process
	unidentified unidentifiedListeners
	cnis         []facts.Proxy
}

// hasRules reports whether a dataplane holds kube-proxy's rules.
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
	socket  uint32 // the inode of its metrics socket, which identifies the process
	managed bool
	// mode is empty while the managed proxy's port is open but it has not answered.
	mode facts.Mode
	// lastSync is zero unless the proxy has synced, still answers, and still has its rules.
	lastSync time.Time
	revision string
	problem  problem
}

// problem is why a proxy does not do its job, and what was seen. The zero value means none.
type problem struct {
	cause  api.Cause
	detail string
}

func (p process) synced() bool { return !p.lastSync.IsZero() }

// usesIPTables includes IPVS mode, which also writes iptables chains, with the same names.
func (p process) usesIPTables() bool { return p.mode == facts.ModeIPTables || p.mode == facts.ModeIPVS }

// unidentifiedListeners summarizes the listeners on kube-proxy's ports that belong to no known proxy.
type unidentifiedListeners struct {
	holdsHealthPort bool
	// answersLikeProxy suggests a kube-proxy that serves its metrics on a port other than the default.
	answersLikeProxy bool
	// maybeProxy is false only if every one of them gave an answer that kube-proxy would not.
	maybeProxy bool
}
