package proxy

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/mooring-dev/mooring/agent/internal/kernel"
	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

// shadowWatch follows the rules of one dead kube-proxy, beside one live proxy.
type shadowWatch struct {
	// live identifies that proxy. The next one may create its table anew, which puts it first.
	live    facts.Proxy
	sockets []uint32

	since, readAt time.Time
	pause         time.Duration
	packets       uint64
	first         bool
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
			w = &shadowWatch{live: identity, sockets: sockets, since: obs.at}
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
	if !w.first && (inDoubt || start.Sub(w.readAt) < w.pause) {
		return nil
	}
	if reached, err := in.isReached(ctx, dead); err != nil || !reached {
		w.first, w.readAt, w.pause = false, time.Time{}, 0
		return err
	}
	var err error
	switch {
	case w.first:
	case dead != kernel.NFTables:
		// The agent's own checks keep these counters rising, if the rules come first.
		before := w.packets
		if w.packets, err = in.kernel.ServicePackets(ctx, dead); err != nil {
			return err
		}
		w.first = !w.readAt.IsZero() && w.packets > before
		// The order seldom changes, and a large table is slow to read, so the reads become rare.
		w.readAt, w.pause = start, min(max(in.Periods.Missing, start.Sub(w.since)/4), in.Periods.Waiting)
	case start.Sub(w.since) < in.Periods.Missing: // they may be about to be cleared
	case w.live.Backend == facts.BackendNFT:
		w.first, err = in.kernel.NFTablesComesFirst()
	default:
		// That table has no counters. It precedes IPVS and follows eBPF, and against legacy iptables nothing can be told.
		w.first = w.live.Mode == facts.ModeIPVS || w.live.Mode == facts.ModeIPTables
	}
	return err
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
