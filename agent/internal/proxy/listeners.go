package proxy

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mooring-dev/mooring/agent/internal/kernel"
	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

// kube-proxy's default ports.
const (
	metricsPort = 10249
	healthPort  = 10256
)

const (
	// recheckPeriod is how often an identified listener is scraped again, to find a proxy that hangs. One that
	// exits is noticed at once, because its socket closes.
	recheckPeriod = 15 * time.Second
	// backendPollPeriod is how often the last sync is read from a proxy whose iptables back end is unknown.
	backendPollPeriod = 3 * time.Second
	// After maxFailures failed scrapes in a row a proxy is no longer live. Fewer may only mean that it is busy.
	maxFailures = 3
)

// identity is what scraping a listener showed it to be.
type identity int

const (
	noAnswer identity = iota
	otherProgram
	kubeProxy // on the health port, anything that answers as kube-proxy does
)

// listener is a program that listens on one of kube-proxy's ports.
type listener struct {
	addr     netip.AddrPort
	identity identity
	process  process
	// holdsHealthPort is set if the managed proxy is configured to listen on 10256.
	holdsHealthPort bool
	scrapedAt       time.Time
	failures        int
}

// listenerSet is keyed by address and inode, so a restarted proxy is a new listener.
type listenerSet map[kernel.Listener]*listener

func (ls listenerSet) isNew(socket kernel.Listener) bool {
	port := socket.Addr.Port()
	return (port == metricsPort || port == healthPort || port == api.ManagedMetricsPort) && ls[socket] == nil
}

// refresh scrapes the listeners that are new or due. Once a proxy has synced and its back end is known, its
// /metrics, which can be large, is not read again.
func (ls listenerSet) refresh(ctx context.Context, sockets []kernel.Listener, family facts.Family, backendUnknown func(process) bool) {
	maps.DeleteFunc(ls, func(socket kernel.Listener, _ *listener) bool { return !slices.Contains(sockets, socket) })
	for _, socket := range sockets {
		if ls.isNew(socket) {
			ls[socket] = &listener{addr: socket.Addr, process: process{socket: socket.Inode, managed: socket.Addr.Port() == api.ManagedMetricsPort}}
		}
	}
	var wg sync.WaitGroup
	for _, l := range ls {
		wantSync := l.process.mode != "" && (!l.process.synced() || backendUnknown(l.process))
		if time.Since(l.scrapedAt) >= l.period(wantSync) {
			wg.Go(func() { l.refresh(ctx, family, wantSync) })
		}
	}
	wg.Wait()
}

func (l *listener) period(wantSync bool) time.Duration {
	switch {
	case l.failures > 0:
		return min(time.Duration(l.failures-1)*2*time.Second, recheckPeriod)
	case wantSync && l.process.synced():
		return backendPollPeriod
	case wantSync:
		return 0
	}
	return recheckPeriod
}

func (l *listener) refresh(ctx context.Context, family facts.Family, wantSync bool) {
	err := l.scrape(ctx, family, wantSync)
	l.scrapedAt = time.Now()
	if err == nil {
		l.failures = 0
	} else if l.failures++; l.failures >= maxFailures {
		l.process.lastSync = time.Time{}
	}
}

// summarize returns the running kube-proxies, the managed ones first, and a summary of the other listeners.
func (ls listenerSet) summarize(cnis []facts.Proxy) (processes []process, others unidentifiedListeners) {
	// A CNI that replaces kube-proxy may serve its health port.
	healthPortOwnerKnown := slices.ContainsFunc(cnis, func(c facts.Proxy) bool { return c.State == facts.Live })
	for socket, l := range ls {
		switch {
		case socket.Addr.Port() == healthPort || l.identity == otherProgram:
		case l.identity == noAnswer && !l.process.managed:
			others.maybeProxy = true
		default:
			processes = append(processes, l.process)
			healthPortOwnerKnown = healthPortOwnerKnown || !l.process.managed || l.holdsHealthPort || l.identity == noAnswer
		}
	}
	for socket, l := range ls {
		if socket.Addr.Port() == healthPort && !healthPortOwnerKnown {
			others.holdsHealthPort = true
			others.answersLikeProxy = others.answersLikeProxy || l.identity == kubeProxy
			others.maybeProxy = others.maybeProxy || l.identity != otherProgram
		}
	}
	slices.SortFunc(processes, func(a, b process) int {
		switch {
		case a.managed == b.managed:
			return cmp.Compare(a.socket, b.socket)
		case a.managed:
			return -1
		}
		return 1
	})
	return processes, others
}
