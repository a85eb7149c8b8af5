package proxy

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/kernel"
)

// countBackoffFactor keeps the reads of a large table, once the first have shown the order, to 0.2% of a core.
const countBackoffFactor = 500

// shadowWatch follows the rules of one dead kube-proxy, beside one live proxy.
type shadowWatch struct {
	// live identifies that proxy. The next one may create its table anew, which puts it first.
	live    facts.Proxy
	sockets []uint32

	// risenAt is when the rules' count of packets was last seen to rise.
	since, readAt, risenAt time.Time
	pause                  time.Duration
	packets                uint64
	first                  bool
}

// findShadows marks a live proxy as Shadowed if a dead one's rules see packets before its own.
func (in *Inspector) findShadows(ctx context.Context, obs observation, proxies []facts.Proxy) error {
	watches := in.shadows
	in.shadows = nil
	i := slices.IndexFunc(proxies, func(p facts.Proxy) bool { return p.State == facts.Live })
	if i < 0 {
		return nil
	}
	live := &proxies[i]
	var sockets []uint32
	for _, p := range obs.processes {
		sockets = append(sockets, p.socket)
	}
	for _, dead := range proxies {
		// IPVS comes after NAT, so what it leaves behind sees only what no other proxy wants.
		if dead.Name != facts.KubeProxy || dead.State != facts.Stale || dead.Mode == facts.ModeIPVS {
			continue
		}
		d := facts.Dataplane{Mode: dead.Mode, Backend: dead.Backend}
		detail := "a dead kube-proxy's rules in " + place(d) + " see packets before its own"
		w, identity := watches[d], facts.Proxy{Name: live.Name, Mode: live.Mode, Backend: live.Backend}
		if w == nil || w.live != identity || !slices.Equal(w.sockets, sockets) {
			w = &shadowWatch{live: identity, sockets: sockets, since: obs.at, risenAt: obs.at}
			w.first = slices.ContainsFunc(in.earlier, func(p facts.Proxy) bool { return p.Detail == detail })
		}
		if in.shadows == nil {
			in.shadows = map[facts.Dataplane]*shadowWatch{}
		}
		in.shadows[d] = w
		// While a proxy's back end is only a guess, the rules that look dead may be its own.
		inDoubt := slices.ContainsFunc(obs.processes, func(p process) bool { return in.ownership.mayUse(p, d) })
		if err := in.updateShadow(ctx, w, d, inDoubt); err != nil {
			return err
		}
		if w.first && (live.Problem == "" || live.Problem == api.CausePortTaken) {
			live.Problem, live.Detail = api.CauseShadowed, detail
		}
	}
	return nil
}

func (in *Inspector) updateShadow(ctx context.Context, w *shadowWatch, dead facts.Dataplane, inDoubt bool) error {
	start := time.Now()
	due := !inDoubt && start.Sub(w.readAt) >= w.pause
	if !due && !w.first {
		return nil
	}
	reached, err := in.isReached(ctx, dead)
	switch {
	case err != nil:
	case !reached:
		w.first, w.since, w.readAt, w.pause = false, start, time.Time{}, 0
	case !due:
	case dead != kernel.NFTables:
		err = in.countPackets(ctx, w, dead)
	case start.Sub(w.since) < in.Periods.Missing: // they may be about to be cleared
	case w.live.Backend == facts.BackendNFT:
		w.first, err = in.kernel.NFTablesComesFirst()
	default:
		// That table has no counters. It precedes IPVS and follows eBPF, and against legacy iptables nothing can be told.
		w.first = w.live.Mode == facts.ModeIPVS || w.live.Mode == facts.ModeIPTables
	}
	return err
}

// countPackets tells the order from the rules' counters, which the agent's own checks keep rising if they come first.
func (in *Inspector) countPackets(ctx context.Context, w *shadowWatch, dead facts.Dataplane) error {
	start := time.Now()
	packets, err := in.kernel.ServicePackets(ctx, dead)
	switch {
	case err != nil:
		return err
	case w.readAt.IsZero():
	case packets > w.packets:
		w.first, w.risenAt = true, start
	case packets == w.packets && start.Sub(w.risenAt) > 2*in.Periods.Waiting:
		w.first = false
	}
	age := start.Sub(w.since)
	w.packets, w.readAt, w.pause = packets, start, min(max(in.Periods.Missing, age/4), in.Periods.Waiting)
	if age > in.Periods.Waiting {
		w.pause = max(w.pause, countBackoffFactor*time.Since(start))
	}
	return nil
}

// isReached reports whether packets can still get to a dead proxy's rules. Deleting the jumps to them is a cure too.
func (in *Inspector) isReached(ctx context.Context, d facts.Dataplane) (bool, error) {
	for _, family := range []facts.Family{facts.IPv4, facts.IPv6} {
		if reached, err := in.kernel.Reached(ctx, d, family); err != nil || reached {
			return reached, err
		}
	}
	return false, nil
}

func place(d facts.Dataplane) string {
	if d == kernel.NFTables {
		return "the nftables table kube-proxy"
	}
	return strings.Join([]string{string(d.Mode), string(d.Backend)}, "-")
}
