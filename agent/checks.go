package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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
)

const defaultCheckInterval = 10 * time.Second

var (
	apiService = state.Service{Namespace: metav1.NamespaceDefault, Name: "kubernetes"}
	// dnsServices are the names that installers give to cluster DNS in kube-system.
	dnsServices = []string{"kube-dns", "coredns", "rke2-coredns-rke2-coredns"}
)

// checkFindings holds the results of the ClusterIP checks, and a warning for each Service that cannot be checked.
type checkFindings struct {
	checks   []facts.Check
	warnings []string
}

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
	warnings   []string
	// lastState stays in use if the ConfigMap mooring-state is deleted or cannot be parsed.
	lastState state.State
}

func (a *agent) watchChecks(ctx context.Context, previous []facts.Check) {
	var informers sync.WaitGroup
	defer informers.Wait()
	d := &checkDelegate{agent: a, kubeSystem: a.client.Services(metav1.NamespaceSystem, a.wakeChecks.Raise), watches: map[state.Service]serviceWatch{}}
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
func restoreChecks(previous *facts.Facts) (found checkFindings) {
	if previous == nil {
		return found
	}
	found.checks = previous.Checks
	for _, w := range previous.Warnings {
		if w.Source == facts.SourceChecks {
			found.warnings = append(found.warnings, w.Message)
		}
	}
	return found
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
		Interval: cmp.Or(max(time.Duration(d.lastState.CheckIntervalSeconds)*time.Second, 0), defaultCheckInterval),
		Proxies:  reach.Proxies{All: proxies.Proxies, Unsynced: proxies.Unsynced},
	}

	wanted := []state.Service{apiService}
	for _, name := range dnsServices {
		if s := d.kubeSystem.Get(metav1.NamespaceSystem, name); s != nil && s.Spec.ClusterIP != corev1.ClusterIPNone {
			wanted = append(wanted, state.Service{Namespace: metav1.NamespaceSystem, Name: name, Port: reach.DNSPort})
			break
		}
	}
	wanted = append(wanted, d.lastState.CheckServices...)
	d.watchOnly(wanted)

	var (
		warnings []string
		caErr    error
		ready    = true
	)
	plan.ClusterCA, caErr = d.conn.ClusterCA()
	for _, s := range wanted {
		w := d.watches[withoutPort(s)]
		ready = ready && w.service.Synced() && w.slices.Synced()
		service := w.service.Get(s.Namespace, s.Name)
		var (
			targets []reach.Target
			err     error
		)
		switch {
		case service == nil:
			err = errors.New("there is no such Service")
		case withoutPort(s) == apiService && caErr != nil:
			err = caErr
		default:
			targets, err = reach.Targets(service, s.Port, w.slices.List(), node)
		}
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("%s/%s is not checked: %v", s.Namespace, s.Name, err))
		}
		plan.Targets = append(plan.Targets, targets...)
	}
	d.warnings = warnings
	return plan, ready
}

func withoutPort(s state.Service) state.Service {
	s.Port = 0
	return s
}

func (d *checkDelegate) watchOnly(wanted []state.Service) {
	unwanted := maps.Clone(d.watches)
	for _, s := range wanted {
		key := withoutPort(s)
		delete(unwanted, key)
		if _, ok := d.watches[key]; !ok {
			w := serviceWatch{
				service: d.client.Service(s.Namespace, s.Name, d.wakeChecks.Raise),
				slices:  d.client.EndpointSlices(s.Namespace, s.Name, d.wakeChecks.Raise),
			}
			w.stop = d.start(w.service.Run, w.slices.Run)
			d.watches[key] = w
		}
	}
	for key, w := range unwanted {
		w.stop()
		delete(d.watches, key)
		series := prometheus.Labels{"service": key.Namespace + "/" + key.Name}
		d.metrics.checks.DeletePartialMatch(series)
		d.metrics.checkSeconds.DeletePartialMatch(series)
	}
}

// Checked implements reach.Delegate.
func (d *checkDelegate) Checked(verdict facts.Check, latency time.Duration) {
	d.metrics.checks.WithLabelValues(verdict.Service, string(verdict.Family), string(verdict.Cause)).Inc()
	if latency > 0 {
		d.metrics.checkSeconds.WithLabelValues(verdict.Service, string(verdict.Family)).Observe(latency.Seconds())
	}
	d.log.Debug("Checked a ClusterIP", "check", verdict)
}

// Publish implements reach.Delegate.
func (d *checkDelegate) Publish(checks []facts.Check) {
	before, _ := d.checks.get()
	for _, c := range checks {
		switch {
		case slices.Contains(before.checks, c):
		case c.Cause == api.CauseReachable:
			d.log.Info("A ClusterIP answers", "check", c)
		default:
			d.log.Warn("A ClusterIP does not work", "check", c, "remedy", c.Cause.Remedy())
		}
	}
	d.checks.set(checkFindings{checks, d.warnings}, d.wakePublisher)
}
