package proxy

import (
	"slices"
	"time"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/kernel"
)

const (
	// searchPeriod is how often the same listeners are considered again, since a proxy may have been between connections.
	searchPeriod = time.Minute
	// Ports below firstUserPort belong to well-known programs.
	firstUserPort = 1024
)

// portSearch looks for a kube-proxy whose metrics are not on the default port.
type portSearch struct {
	passedOver []kernel.Listener
	at         time.Time
}

// hasUnknownProxy reports whether there are rules, or a health port, that no proxy with known metrics accounts for.
func (in *Inspector) hasUnknownProxy(obs observation, proxies []*listener) bool {
	return obs.unidentified.holdsHealthPort ||
		slices.ContainsFunc(proxies, func(l *listener) bool { return l.role == healthRole && !l.managed() }) ||
		slices.ContainsFunc(dataplanes, func(d facts.Dataplane) bool {
			return obs.hasRules(d) && !in.ownership.ours[d] &&
				!slices.ContainsFunc(obs.processes, func(p process) bool { return in.ownership.mayUse(p, d) })
		})
}

// pick adds the listeners that are worth one request. A stray request puts an error in a server's log, so it
// takes only those of root, in a cgroup that holds kube-proxy's health port or is a client of something.
func (s *portSearch) pick(k *kernel.Kernel, ls listenerSet, sockets []kernel.Listener) error {
	candidates := slices.DeleteFunc(slices.Clone(sockets), func(socket kernel.Listener) bool {
		return ls[socket] != nil || socket.UID != 0 || socket.Addr.Port() < firstUserPort
	})
	fresh := slices.ContainsFunc(candidates, func(socket kernel.Listener) bool { return !slices.Contains(s.passedOver, socket) })
	if len(candidates) == 0 || !fresh && time.Since(s.at) < searchPeriod {
		return nil
	}
	likely, err := k.ClientCgroups(sockets)
	if err != nil {
		return err
	}
	for _, l := range ls {
		likely[l.socket.Cgroup] = likely[l.socket.Cgroup] || l.port() == healthPort
	}
	*s = portSearch{at: time.Now()}
	for _, socket := range candidates {
		if likely[socket.Cgroup] {
			ls[socket] = &listener{socket: socket, role: guessedRole}
		} else {
			s.passedOver = append(s.passedOver, socket)
		}
	}
	return nil
}
