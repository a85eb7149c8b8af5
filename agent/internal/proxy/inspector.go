// Package proxy finds the Service proxies in the caller's network namespace, and clears the rules that the
// managed one has left behind. The managed proxy, also called ours, is the kube-proxy that Mooring runs. Any
// other is foreign.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mooring-dev/mooring/agent/internal/hostfs"
	"github.com/mooring-dev/mooring/agent/internal/kernel"
	"github.com/mooring-dev/mooring/api/facts"
)

// inspectTimeout is reached only if an iptables-legacy command hangs.
const inspectTimeout = 15 * time.Second

// Report is the result of one inspection.
type Report struct {
	// Proxies is never nil.
	Proxies []facts.Proxy
	// Managed lists the dataplanes whose rules the managed proxy wrote.
	Managed []facts.Dataplane
	// Unsynced is set if a kube-proxy reports that it has never synced. A proxy whose metrics cannot be found is
	// in the state Starting too, but may be working.
	Unsynced bool

	// unused lists the dataplanes in Managed that no running proxy can be using.
	unused []facts.Dataplane
}

// Clearable returns the dataplanes from which the managed proxy's rules should be removed. That is safe when a
// live proxy serves the node, or when the managed label was removed (released) and the managed proxy has
// stopped. Otherwise the rules keep Services working while it restarts.
func (r Report) Clearable(released bool) []facts.Dataplane {
	seen := &facts.Facts{Proxies: r.Proxies}
	_, oursRuns := seen.Ours(facts.Live, facts.Starting)
	served := slices.ContainsFunc(r.Proxies, func(p facts.Proxy) bool { return p.State == facts.Live })
	if served || released && !oursRuns {
		return r.unused
	}
	return nil
}

// Inspector inspects one host repeatedly, and keeps state between inspections. It is not safe for concurrent use.
type Inspector struct {
	// Family is the IP family in which a kube-proxy must have synced to count as live. Empty means any.
	Family facts.Family

	root      hostfs.Root
	kernel    kernel.Kernel
	listeners listenerSet
	ownership ruleOwnership
}

// NewInspector returns an Inspector that resumes from the facts published earlier in this boot, which may be nil.
func NewInspector(root hostfs.Root, earlier *facts.Facts) *Inspector {
	return &Inspector{root: root, listeners: listenerSet{}, ownership: newRuleOwnership(earlier)}
}

// Close releases the Inspector's sockets.
func (in *Inspector) Close() { in.kernel.Close() }

// Inspect finds the proxies, and changes nothing on the host. After an error the proxies are unknown.
func (in *Inspector) Inspect(ctx context.Context) (Report, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()

	// A proxy opens its ports, writes its rules, and then reports a sync. Read the rules before the ports, so that
	// a new proxy's rules are never seen without it. Read them again if the processes have changed, so that a sync
	// is never seen without its rules.
	obs := observation{at: time.Now()}
	var err error
	if obs.rules, err = in.kernel.Rules(ctx); err != nil {
		return Report{}, err
	}
	sockets, err := in.kernel.Listeners()
	if err != nil {
		return Report{}, err
	}
	if obs.cnis, err = findCNIs(&in.kernel, in.root, obs.rules, sockets); err != nil {
		return Report{}, err
	}
	in.listeners.refresh(ctx, sockets, in.Family, in.ownership.backendUnknown)
	obs.processes, obs.unidentified = in.listeners.summarize(obs.cnis)
	if !slices.Equal(obs.processes, in.ownership.last.processes) {
		in.kernel.Invalidate()
		if obs.rules, err = in.kernel.Rules(ctx); err != nil {
			return Report{}, err
		}
	}
	if obs.ipvsLink, err = in.kernel.HasLink("kube-ipvs0"); err != nil {
		return Report{}, err
	}
	if err := ctx.Err(); err != nil { // the scrapes were cut short, so their failures say nothing about the listeners
		return Report{}, err
	}
	return in.ownership.update(obs), nil
}

// ErrProxyStarted means that Clear stopped, because a proxy may have started since the last inspection.
var ErrProxyStarted = errors.New("a proxy's port has opened since the last inspection")

// Clear removes the rules from a dataplane that the last Report's Clearable returned. The dataplane stays the
// managed proxy's until a new look at the kernel finds the rules gone.
func (in *Inspector) Clear(ctx context.Context, d facts.Dataplane) error {
	noNewProxy := func() error {
		sockets, err := in.kernel.Listeners()
		if err == nil && slices.ContainsFunc(sockets, in.listeners.isNew) {
			return ErrProxyStarted
		}
		return err
	}
	var after observation
	err := in.kernel.Clear(ctx, d, noNewProxy)
	if err == nil {
		after.rules, err = in.kernel.Rules(ctx)
	}
	if err == nil && after.hasRules(d) {
		err = cmp.Or(noNewProxy(), errors.New("they are still there after their removal: look for a program that restores them"))
	}
	in.ownership.ours[d] = err != nil
	in.ownership.unfinished[d] = err != nil
	return err
}
