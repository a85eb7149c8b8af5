package coordinator

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/cluster"
	"github.com/mooring-dev/mooring/internal/informer"
	"github.com/mooring-dev/mooring/internal/logging"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/wake"
)

const (
	resolvePause    = 50 * time.Millisecond
	maxResolvePause = 3 * time.Second
)

// pauseAfter returns how long to wait after a Snapshot, so that a burst of changes shares the next. A Snapshot resolves every Site
// and may plan every node, and the pause keeps that to a tenth of a core. It has a limit, because the process may have been frozen meanwhile.
func pauseAfter(took time.Duration) time.Duration {
	return min(max(9*took, resolvePause), maxResolvePause)
}

// resolver keeps the tracker supplied with Nodes, Pods and a current Snapshot, on a standby too.
type resolver struct {
	*cluster.Sources
	c    *coordinator
	pods *podWatches
	trustSources
	// warm is closed once there is a Snapshot.
	warm                       chan struct{}
	changed, pollNow, probeNow wake.Signal
	flagLevel                  slog.Level

	mu      sync.Mutex
	polled  *polled
	pollErr error
	// addresses are the last that were probed, so that no proxy is given one that has not been. They are nil at first.
	addresses   *plan.Addresses
	writeErrors map[plan.SiteWrite]string
}

func newResolver(c *coordinator) *resolver {
	r := &resolver{
		Sources: cluster.NewSources(c.clients, c.Namespace), c: c, flagLevel: c.LogLevel.Level(),
		warm: make(chan struct{}), changed: wake.NewSignal(), pollNow: wake.NewSignal(), probeNow: wake.NewSignal(),
		writeErrors: map[plan.SiteWrite]string{},
	}
	r.pods = &podWatches{c: c, synced: r.changed.Raise, watches: map[cluster.PodSet]podWatch{}}

	onDifference(r.Cilium, func() {
		r.pollNow.Raise()
		r.changed.Raise()
	})
	onDifference(r.KubeProxy, r.probeNow.Raise)
	onDifference(r.ClusterInfo, r.probeNow.Raise)
	onDifference(r.ClusterIPs, r.probeNow.Raise)
	onDifference(r.Endpoints, r.probeNow.Raise)
	onDifference(r.DaemonSets, r.changed.Raise)
	onDifference(r.Config, r.changed.Raise)
	onDifference(r.State, r.changed.Raise)
	onDifference(r.Members, r.changed.Raise)
	r.Sites.OnChange = func(old, site *plan.Site) {
		if old == nil || site == nil || !site.SameIntent(old) {
			r.changed.Raise()
		} else if l := c.leader.Load(); l != nil {
			l.SiteChanged(site.Name)
		}
	}
	r.Nodes.OnChange = func(old, node *plan.Node) {
		c.tracker.SetNode(old, node)
		if l := c.leader.Load(); l != nil && (old == nil || node == nil) {
			l.sizeChanged()
		}
		if l := c.leader.Load(); l != nil {
			l.nodeChanged(old, node)
			if c.tracker.Snapshot().Members != nil && (old == nil || node == nil || !node.SameMember(old)) {
				l.networkChanged()
			}
		}
	}
	r.watchTrust()
	r.Sites.OnSynced, r.Nodes.OnSynced = r.changed.Raise, r.changed.Raise
	return r
}

// All returns every informer but those of the proxies' and agents' pods.
func (r *resolver) All() []cluster.Source {
	return append(r.Sources.All(), r.joins, r.joinRequests, r.servingRequests, r.certificates, r.retirements, r.replicas)
}

func (r *resolver) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	defer r.pods.running.Wait()
	for _, s := range r.All() {
		running.Go(func() { s.Run(ctx) })
	}
	running.Go(func() { r.keepPolling(ctx) })
	running.Go(func() { r.keepProbing(ctx) })

	announce := sync.OnceFunc(func() { close(r.warm) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
		}
		start := time.Now()
		if snapshot := r.resolve(); snapshot != nil && r.pods.follow(ctx, cluster.PodSets(snapshot)) {
			r.adopt(snapshot)
			announce()
			wake.Sleep(ctx, pauseAfter(time.Since(start)))
		}
	}
}

func (r *resolver) synced() bool {
	return !slices.ContainsFunc(r.All(), func(s cluster.Source) bool { return !s.Synced() })
}

// input returns what the informers hold, with the newest state that this replica knows of. For the leader that
// is its own, whatever has happened to mooring-state. A standby may have missed a change, so it prefers the stored one.
func (r *resolver) input() plan.Cluster {
	input := r.Cluster(r.c.Settings)
	last := r.c.tracker.Snapshot()
	switch {
	case last == nil:
	case r.c.leader.Load() != nil || input.Published.Version == 0:
		input.Published = last.PlanState(r.c.tracker.Len())
	case input.Published.LastGoodConfig == nil:
		input.Published.LastGoodConfig = last.Config.Data
	}
	return input
}

// resolve returns nil while anything is unread: what is not in a cache yet is not gone.
func (r *resolver) resolve() *plan.Snapshot {
	if !r.synced() {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.polled == nil || r.addresses == nil {
		return nil
	}
	input := r.input()
	r.polled.addTo(&input)
	input.Addresses = *r.addresses
	maps.DeleteFunc(r.writeErrors, func(write plan.SiteWrite, _ string) bool { return r.Sites.Get("", write.Site) == nil })
	input.WriteErrors = maps.Clone(r.writeErrors)
	input.Config = plan.ConfigFrom(r.Config.Get(r.c.Namespace, api.ConfigName), input.Published.LastGoodConfig, r.c.Settings)
	return plan.Resolve(input)
}

func (r *resolver) adopt(snapshot *plan.Snapshot) {
	level := r.flagLevel
	if snapshot.Config.LogLevel != "" {
		level, _ = logging.ParseLevel(snapshot.Config.LogLevel) // checked when the config was loaded
	}
	r.c.LogLevel.Set(level)
	r.c.conn.Update(r.Published(), "")
	r.c.tracker.SetSnapshot(snapshot)
	if l := r.c.leader.Load(); l != nil {
		l.awaitedDaemonSets.Store(int64(snapshot.AwaitedDaemonSets()))
		l.state.Add(api.StateName)
		l.queueTrust()
		l.networkChanged()
	}
}

// setWriteError records why a write fails, or with "" that it no longer does, and reports whether that is a change.
// The first message stays, because a refusal may quote a request id, and each change makes a new Snapshot.
func (r *resolver) setWriteError(write plan.SiteWrite, message string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if (r.writeErrors[write] == "") == (message == "") {
		return false
	}
	if r.writeErrors[write] = message; message == "" {
		delete(r.writeErrors, write)
	}
	r.changed.Raise()
	return true
}

func (r *resolver) knownWriteErrors() map[plan.SiteWrite]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.writeErrors)
}

// err says why this replica could not lead now, or returns nil.
func (r *resolver) err() error {
	r.mu.Lock()
	problems := []error{r.pollErr}
	r.mu.Unlock()
	for _, s := range append(r.All(), r.pods.sources()...) {
		problems = append(problems, s.Err())
	}
	var cold error
	if r.c.tracker.Snapshot() == nil {
		cold = errors.New("still reading the cluster")
	}
	return cmp.Or(errors.Join(problems...), cold)
}

// onDifference calls changed after the first sync, and after each change to a field that the informer keeps.
func onDifference[T any](m *informer.Informer[T], changed func()) {
	m.OnChange = func(old, current *T) {
		if !reflect.DeepEqual(old, current) {
			changed()
		}
	}
	m.OnSynced = changed
}
