package firewall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mooring-dev/mooring/internal/netfilter"
)

// finding is a rule that is certain to stop a flow.
type finding struct {
	flow
	owner
	// evidence names the rule, and says what it does to the flow.
	evidence string
}

func (f finding) repeats(other finding) bool {
	return f.kind == other.kind && f.owner.name == other.owner.name
}

// Inspect returns what the machine's firewall stops now, and what it is set to stop after the next boot. It changes
// nothing. A rule that cannot be evaluated, such as one with an ipset, is given the benefit of the doubt.
// The Blocks stand even beside an error, which says what could not be read.
func Inspect(ctx context.Context, t Traffic) ([]Block, error) { return inspect(ctx, "/", t) }

// inspect reads the files for the next boot under root.
func inspect(ctx context.Context, root string, t Traffic) ([]Block, error) {
	t.NodeAddress, t.APIServer = t.NodeAddress.Unmap(), t.APIServer.Unmap()
	m, err := readMachine(t)
	if err != nil {
		return nil, err
	}
	now, err := m.evaluate(ctx, m.flows(t))
	var blocks []Block
	for _, f := range now.findings {
		blocks = append(blocks, Block{Problem: fmt.Sprintf("%s: %s.", f.blocks(), f.evidence), Remedy: f.remedy(t)})
	}
	later, bootErr := m.nextBoot(ctx, root, t, now)
	return append(blocks, later...), errors.Join(err, bootErr)
}

// evaluation is what the rules of one network namespace do to the flows.
type evaluation struct {
	// findings has the first for each owner and kind of traffic.
	findings []finding
	// chains holds the names of those that some flow enters.
	chains map[string]bool
}

func (m machine) evaluate(ctx context.Context, flows []flow) (evaluation, error) {
	var (
		rules  netfilter.Reader
		unread error
	)
	e := evaluation{chains: map[string]bool{}}
	// stops returns the rules that stop the first of a connection's packets that any rule stops.
	stops := func(p netfilter.Packet) []netfilter.Hit {
		for _, p.Step = range []netfilter.Step{netfilter.Request, netfilter.Reply, netfilter.FollowUp} {
			result := rules.Walk(p, nil)
			if !errors.Is(result.Err, netfilter.ErrLargeNAT) {
				unread = cmp.Or(unread, result.Err)
			}
			for _, chain := range result.Chains {
				e.chains[chain] = true
			}
			if hits := slices.DeleteFunc(result.Hits, func(h netfilter.Hit) bool {
				return !h.Certain || h.Effect != netfilter.Drops && h.Effect != netfilter.Rejects
			}); len(hits) > 0 {
				return hits
			}
		}
		return nil
	}
	blame := func(f flow) (first []netfilter.Hit) {
		for _, client := range f.clients {
			for _, server := range f.servers {
				hits := stops(netfilter.Packet{Connection: f.Connection, Client: client, Server: server, IsLocal: m.isLocal, Unknown: unknown(f.Original.Source.Addr())})
				if len(hits) == 0 || ctx.Err() != nil {
					return nil
				}
				if first == nil {
					first = hits
				}
			}
		}
		return first
	}
	for _, f := range flows {
		for _, hit := range blame(f) {
			if found := (finding{flow: f, owner: ownerOf(hit.Rule, f.kind, e.chains)}); !slices.ContainsFunc(e.findings, found.repeats) {
				found.evidence = fmt.Sprintf("%s %s %s", hit.Describe(ctx), hit.Effect, f.name)
				e.findings = append(e.findings, found)
			}
		}
	}
	return e, cmp.Or(ctx.Err(), unread)
}
