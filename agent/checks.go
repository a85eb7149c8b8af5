package agent

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/agent/internal/reach"
	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/informer"
	"github.com/mooring-dev/mooring/internal/probe/lend"
)

// serviceWatch caches one Service and its EndpointSlices. The endpoints are needed only when a check fails,
// but by then the API server may be unreachable.
type serviceWatch struct {
	service *informer.Informer[corev1.Service]
	slices  *informer.Informer[discoveryv1.EndpointSlice]
	stop    context.CancelFunc
}

// checkDelegate tells reach.Run which Services to check, and passes its results to the publisher.
type checkDelegate struct {
	*agent
	// start runs informers until stop is called or the checks end.
	start      func(run ...func(context.Context)) (stop context.CancelFunc)
	kubeSystem *informer.Informer[corev1.Service]
	watches    map[state.Service]serviceWatch // the keys have no port
	// lookedUp holds the keys of the watches that the current Plan needs, and complete is set if all have synced.
	lookedUp []state.Service
	complete bool
	probes   *lend.Borrower
	// stopProbes is set while the agent listens for the probe.
	stopProbes context.CancelFunc
	links      podLinks
	// lastState stays in use if the ConfigMap mooring-state is deleted or cannot be parsed.
	lastState state.State
}

func (a *agent) watchChecks(ctx context.Context, previous []facts.Check) {
	var informers sync.WaitGroup
	defer informers.Wait()
	d := &checkDelegate{agent: a, kubeSystem: a.client.Services(metav1.NamespaceSystem, a.wakeChecks.Raise), watches: map[state.Service]serviceWatch{}}
	d.probes = lend.NewBorrower(filepath.Join(string(a.root), lend.SocketPath), a.wakeChecks.Raise)
	d.start = func(runs ...func(context.Context)) context.CancelFunc {
		ctx, stop := context.WithCancel(ctx)
		for _, run := range runs {
			informers.Go(func() { run(ctx) })
		}
		return stop
	}
	defer d.start(d.kubeSystem.Run)()
	reach.Run(ctx, d, a.wakeChecks, previous)
}

// restoreChecks returns the results that the agent published before it restarted. They are published until new
// checks replace them, so that a restart causes no write.
func restoreChecks(previous *facts.Facts) []facts.Check {
	if previous == nil {
		return nil
	}
	return previous.Checks
}

// Plan implements reach.Delegate.
func (d *checkDelegate) Plan() (reach.Plan, bool) {
	proxies, inspected := d.proxies.get()
	node := d.node()
	if !d.stateInformer.Synced() || !d.kubeSystem.Synced() || !inspected || node == nil {
		return reach.Plan{}, false
	}
	if published, ok := d.publishedState(); ok {
		d.lastState = published
	}
	plan := reach.Plan{
		Interval: cmp.Or(max(time.Duration(d.lastState.CheckIntervalSeconds)*time.Second, 0), reach.DefaultInterval),
		Proxies:  reach.Proxies{All: proxies.Proxies, Unsynced: proxies.Unsynced, Problem: proxies.Problem, Detail: proxies.Detail},
	}

	site := node.Labels[api.LabelSite]
	d.listenForProbes(site != "")
	selection := reach.Selection{
		Node: node, Namespace: d.namespace, Services: d.lastState.CheckServices, Skip: d.lastState.SkippedIn(site),
		KubeSystem: d.kubeSystem.List(), Lookup: d.lookUp,
	}
	selection.Probe, selection.ProbeErr = d.probes.Peer()
	selection.Unfiltered = d.links.unfiltered(selection.Probe)
	plan.ClusterCA, selection.ClusterCAErr = d.conn.ClusterCA()
	d.lookedUp, d.complete = nil, true
	plan.Targets = selection.Targets()
	d.pruneWatches()
	return plan, d.complete
}

func (d *checkDelegate) listenForProbes(wanted bool) {
	switch {
	case wanted && d.stopProbes == nil:
		d.stopProbes = d.start(d.probes.Run)
	case !wanted && d.stopProbes != nil:
		d.stopProbes()
		d.stopProbes = nil
	}
}

// lookUp answers from a watch, which it starts if there is none.
func (d *checkDelegate) lookUp(s state.Service) (*corev1.Service, []*discoveryv1.EndpointSlice) {
	s.Port = 0
	d.lookedUp = append(d.lookedUp, s)
	w, watched := d.watches[s]
	if !watched {
		onlyOn := ""
		if s.Namespace == d.namespace && (s.Name == api.ProbeName || s.Name == api.NeighbourName) {
			onlyOn = d.nodeName // these have an endpoint on every node of every Site
		}
		w = serviceWatch{
			service: d.client.Service(s.Namespace, s.Name, d.wakeChecks.Raise),
			slices:  d.client.EndpointSlices(s.Namespace, s.Name, onlyOn, d.wakeChecks.Raise),
		}
		w.stop = d.start(w.service.Run, w.slices.Run)
		d.watches[s] = w
	}
	// Whether the watch has synced is read first, so that an empty answer is never taken for a complete one.
	d.complete = d.complete && w.service.Synced() && w.slices.Synced()
	return w.service.Get(s.Namespace, s.Name), w.slices.List()
}

// pruneWatches stops the watches that were not looked up.
func (d *checkDelegate) pruneWatches() {
	for key, w := range d.watches {
		if slices.Contains(d.lookedUp, key) {
			continue
		}
		w.stop()
		delete(d.watches, key)
		series := prometheus.Labels{"service": key.Namespace + "/" + key.Name}
		d.metrics.checks.DeletePartialMatch(series)
		d.metrics.checkSeconds.DeletePartialMatch(series)
	}
}

// Checked implements reach.Delegate.
func (d *checkDelegate) Checked(verdict facts.Check, latency time.Duration) {
	if d.complete { // otherwise the check ran on an earlier plan, which may lack a Service or a proxy's problem
		stamp(&d.readiness.checkedAt)
	}
	d.metrics.checks.WithLabelValues(verdict.Service, string(verdict.Family), originLabel(verdict.From), string(verdict.Cause)).Inc()
	if latency > 0 {
		d.metrics.checkSeconds.WithLabelValues(verdict.Service, string(verdict.Family), originLabel(verdict.From)).Observe(latency.Seconds())
	}
	d.log.Debug("Checked a ClusterIP", "check", verdict)
}

// Publish implements reach.Delegate.
func (d *checkDelegate) Publish(checks []facts.Check) {
	before, _ := d.checks.get()
	for _, c := range checks {
		switch {
		case slices.Contains(before, c), c.Cause == api.CauseNotChecked:
		case c.Cause == api.CauseReachable:
			d.log.Info("A ClusterIP answers", "check", c)
		default:
			d.log.Warn("A ClusterIP does not work", "check", c, "remedy", c.Cause.Remedy())
		}
	}
	d.checks.set(checks, d.wakePublisher)
}
