package proxy

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

// firstSyncLimit is longer than any first sync.
const firstSyncLimit = 10 * time.Minute

// ruleWatch follows whether the rules of one kube-proxy are still in the kernel.
type ruleWatch struct {
	// missing is what they lacked at checkedAt, and lost is set if they have lacked something since the last sync.
	missing            string
	lost               bool
	lastSync           time.Time
	checkedAt, since   time.Time
	seenWhole, resumed bool
}

// missingRules finds a proxy that has synced and lost its rules, and makes it unsynced. If resumed is set, the agent
// had found that before it restarted.
func (in *Inspector) missingRules(ctx context.Context, l *listener, p *process, resumed bool) (problem, error) {
	if !p.synced() {
		return problem{}, nil
	}
	w, now := &l.rules, time.Now()
	if !p.lastSync.Equal(w.lastSync) {
		w.lost, w.lastSync = false, p.lastSync
	}
	if w.missing != "" || now.Sub(w.checkedAt) >= in.Periods.Missing/2 {
		missing, err := in.findMissing(ctx, l, *p)
		if err != nil {
			return problem{}, err
		}
		w.missing, w.checkedAt = missing, now
	}
	if w.missing == "" {
		w.since, w.seenWhole, w.resumed = time.Time{}, true, false
		return problem{}, nil
	}

	w.lost, w.since, w.resumed = true, cmp.Or(w.since, now), w.resumed || resumed
	// Where one metric serves both families, the sync may have been the other family's, with this one's under way.
	_, ambiguous := l.sample.syncs[""]
	hadRules := w.seenWhole || !ambiguous || now.Sub(l.sample.started) > firstSyncLimit
	confirmed := w.resumed || hadRules && now.Sub(w.since) >= in.Periods.Missing
	if confirmed || !w.seenWhole {
		p.lastSync = time.Time{}
	}
	if !confirmed {
		return problem{}, nil
	}
	return problem{api.CauseRulesMissing, w.missing}, nil
}

// findMissing returns "" if some dataplane that the proxy may be using holds its rules, or else what the likeliest lacks.
func (in *Inspector) findMissing(ctx context.Context, l *listener, p process) (string, error) {
	var likeliest string
	for _, d := range dataplanes {
		if d.Mode != p.mode || !in.ownership.mayUse(p, d) {
			continue
		}
		missing, err := in.missingFrom(ctx, d, l.sample)
		if err != nil {
			return "", err
		}
		// Rules that the managed proxy has written since a foreign one last synced prove nothing about that one.
		if missing == "" && !p.managed && p.mode == in.oursMode && (in.ownership.ours[d] || l.rules.lost) && p.lastSync.Before(in.oursStarted) {
			missing = "the only rules are the managed kube-proxy's"
		}
		if missing == "" {
			return "", nil
		}
		used := slices.ContainsFunc(in.ownership.proxies, func(e facts.Proxy) bool { return e.Managed == p.managed && e.Backend == d.Backend })
		if likeliest == "" || used {
			likeliest = missing
		}
	}
	return likeliest, nil
}

// missingFrom looks in the primary IP family, and in the other once the proxy has synced in that. With no cluster,
// either family will do.
func (in *Inspector) missingFrom(ctx context.Context, d facts.Dataplane, s sample) (string, error) {
	if len(in.Cluster.Families) == 0 {
		if missing, err := in.kernel.Missing(ctx, d, facts.IPv6); err != nil || missing == "" {
			return "", err
		}
		return in.kernel.Missing(ctx, d, facts.IPv4)
	}
	for i, family := range in.Cluster.Families {
		if i > 0 && s.syncs[family].last.IsZero() {
			continue
		}
		if missing, err := in.kernel.Missing(ctx, d, family); err != nil || missing != "" {
			return "in " + string(family) + ", " + missing, err
		}
	}
	return "", nil
}
