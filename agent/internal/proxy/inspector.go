// Package proxy finds every Service proxy in the caller's network namespace,
// tells ours from the others, and clears what ours has left behind.
package proxy

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mooring-dev/mooring/agent/internal/hostfs"
	"github.com/mooring-dev/mooring/agent/internal/kernel"
	"github.com/mooring-dev/mooring/api/facts"
)

// lookTimeout is reached only by a legacy iptables program that hangs.
const inspectTimeout = 15 * time.Second

// Report is the outcome of one look.
type Report struct {
	// Proxies is never nil.
	Proxies []facts.Proxy
	// Managed are the dataplanes whose rules are ours.
	Managed []facts.Dataplane
	// Unsynced says that a kube-proxy itself reports no sync. One that merely
	// cannot be asked is "starting" too, but may be working.
	Unsynced bool

	// abandoned are those of Managed that no running proxy can be using.
	unused []facts.Dataplane
}

// Clearable returns the dataplanes from which our rules should go: either
// another proxy serves the node, or the node was released and ours has stopped.
// Otherwise they are all that keeps Services working while ours restarts.
func (r Report) Clearable(released bool) []facts.Dataplane {
	seen := &facts.Facts{Proxies: r.Proxies}
	_, oursRuns := seen.Ours(facts.Live, facts.Starting)
	served := slices.ContainsFunc(r.Proxies, func(p facts.Proxy) bool { return p.State == facts.Live })
	if served || released && !oursRuns {
		return r.unused
	}
	return nil
}

// Inspector looks at one host again and again. It is not for concurrent use.
type Inspector struct {
	// Family is the one in which a kube-proxy must have synced to be live. Empty means any.
	Family facts.Family

	root      hostfs.Root
	kernel    kernel.Kernel
	listeners listenerSet
	ownership ruleOwnership
}

// NewInspector returns an Inspector that goes on from the facts that an earlier
// agent published during this boot. They may be nil.
func NewInspector(root hostfs.Root, earlier *facts.Facts) *Inspector {
	return &Inspector{root: root, listeners: listenerSet{}, ownership: newRuleOwnership(earlier)}
}

// Close releases the Inspector's sockets.
func (in *Inspector) Close() { in.kernel.Close() }

// Look changes nothing on the host. After an error the proxies are unknown.
func (in *Inspector) Inspect(ctx context.Context) (Report, error) {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()

	// A proxy opens its ports, writes rules, and then reports a sync. So rules are
	// read before the ports, lest they seem ownerless, and again after news from the ports.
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
	if err := ctx.Err(); err != nil { // the peers' silence then means nothing
		return Report{}, err
	}
	return in.ownership.update(obs), nil
}

// ErrProxyArrived says that clearing stopped because a proxy may have started meanwhile.
var ErrProxyStarted = errors.New("a proxy's port has opened since the last look")

// Clear removes the rules from a dataplane that the last Report called clearable.
func (in *Inspector) Clear(ctx context.Context, d facts.Dataplane) error {
	err := in.kernel.Clear(ctx, d, func() error {
		sockets, err := in.kernel.Listeners()
		if err == nil && slices.ContainsFunc(sockets, in.listeners.isNew) {
			return ErrProxyStarted
		}
		return err
	})
	if err == nil {
		in.ownership.ours[d] = false
	}
	return err
}
