package trace

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/netfilter"
)

const (
	// burst is the number of attempts that must stand out in a counter against the host's other traffic.
	burst = 24
	// window is how long counters are watched: before the burst, during it, and after it.
	window = 300 * time.Millisecond
)

var causeOf = map[netfilter.Effect]api.Cause{
	netfilter.Drops: api.CauseLocalFirewall, netfilter.Rejects: api.CauseLocalFirewall, netfilter.Untracks: api.CauseNotTracked,
	netfilter.Redirects: api.CauseForeignNAT, netfilter.SetsSource: api.CauseForeignNAT, netfilter.SkipsNAT: api.CauseForeignNAT,
}

func (x *inquiry) blameRule(ctx context.Context, p netfilter.Packet, wanted func(netfilter.Hit) bool) Finding {
	return x.blameRuleFor(ctx, p, string(p.Step), wanted)
}

// blameRuleFor returns the first rule that has a wanted effect on the packet. Either the packet is certain to match
// it, and its counter, if any, moves while the flow is repeated; or it may match, and its counter follows a burst.
func (x *inquiry) blameRuleFor(ctx context.Context, p netfilter.Packet, packetName string, wanted func(netfilter.Hit) bool) Finding {
	walk := func(known map[netfilter.RuleID]netfilter.Truth) netfilter.Result {
		result := x.rules.Walk(p, known)
		result.Hits = slices.DeleteFunc(result.Hits, func(h netfilter.Hit) bool { return !wanted(h) })
		x.unread = cmp.Or(x.unread, result.Err)
		return result
	}
	before := walk(nil)
	if p.Step == netfilter.Request && p.Connection == x.Connection {
		x.mark = before.RoutingMark
	}
	if len(before.Hits) == 0 {
		return Finding{}
	}
	var known map[netfilter.RuleID]netfilter.Truth
	if first := before.Hits[0]; !first.Certain {
		known = x.countsFlow(ctx, func() map[netfilter.RuleID]uint64 { return walk(nil).Counters })
	} else if _, counted := before.Counters[first.RuleID]; counted {
		_, _ = x.repeat(ctx, x.samples(), answerTime) // if this fails, no counter moves
	}
	after := walk(known)
	for _, hit := range after.Hits {
		count, counted := after.Counters[hit.RuleID]
		if known[hit.RuleID] == netfilter.Yes || hit.Certain && (!counted || count != before.Counters[hit.RuleID]) {
			return found(causeOf[hit.Effect], "%s %s %s", hit.Describe(ctx), hit.Effect, packetName)
		}
		x.undecided = x.undecided || !hit.Certain
	}
	return Finding{}
}

// countsFlow says of each counter whether it counts the flow's packets. One that other traffic keeps busy may.
func (x *inquiry) countsFlow(ctx context.Context, read func() map[netfilter.RuleID]uint64) map[netfilter.RuleID]netfilter.Truth {
	x.bursts.Lock()
	defer x.bursts.Unlock()
	pause := func(d time.Duration) map[netfilter.RuleID]uint64 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
		return read()
	}
	start := read()
	before, began := pause(window), time.Now()
	if _, err := x.repeat(ctx, burst, window); err != nil {
		return nil
	}
	after := read()
	// On a loaded host the burst takes longer than planned, and so takes in more of the other traffic.
	end, answers := pause(time.Since(began)), map[netfilter.RuleID]netfilter.Truth{}
	for key := range start {
		// A counter that was reset wraps around, and so looks busy.
		switch quiet, during := max(before[key]-start[key], end[key]-after[key]), after[key]-before[key]; {
		case during < burst/4:
			answers[key] = netfilter.No
		case quiet <= burst/2 && during >= 2*quiet+burst/2 && after[key] > before[key]:
			answers[key] = netfilter.Yes
		}
	}
	return answers
}
