package agent

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/informer"
	"github.com/mooring-dev/mooring/internal/wake"
)

const (
	// The burst is enough for a handover between proxies. The rate limits the load on the API server from a host
	// whose facts keep changing, or from two agents with the same --node-name.
	writeBurst  = 20
	writePeriod = 2 * time.Second
	// writeTimeout also bounds how long a dead connection is used before another API server address is tried.
	writeTimeout = 10 * time.Second
	maxRetryWait = 8 * time.Second
)

// publish writes the facts whenever they differ from the Node's, until ctx ends.
func (a *agent) publish(ctx context.Context) {
	var (
		limiter  = rate.NewLimiter(rate.Every(writePeriod), writeBurst)
		retry    time.Duration // set after a failed write, which the server may still have applied
		warnings []facts.Warning
	)
	for running := true; running; running = retry > 0 && wake.Sleep(ctx, wait.Jitter(retry, 0.5)) || a.wakePublisher.Wait(ctx, time.Hour) {
		node := a.node()
		doc := a.currentFacts(node)
		if doc == nil {
			retry = 0
			a.readiness.published.Store(false)
			continue
		}
		a.metrics.facts.Store(doc)
		for _, w := range doc.Warnings {
			if !slices.Contains(warnings, w) {
				a.log.Warn("Something could not be read or done", "source", w.Source, "problem", w.Message)
			}
		}
		warnings = doc.Warnings

		document := doc.Encode()
		if document == node.Annotations[api.AnnotationFacts] && retry == 0 {
			a.readiness.published.Store(true)
			continue
		}
		if !limiter.Allow() {
			wake.Sleep(ctx, writePeriod)
			a.wakePublisher.Raise()
			continue
		}
		if err := a.write(ctx, node, document); err == nil {
			retry = 0
		} else if ctx.Err() == nil {
			retry = min(max(2*retry, 250*time.Millisecond), maxRetryWait)
			a.readiness.published.Store(a.readiness.published.Load() && retry < maxRetryWait)
			a.log.Warn("Cannot write the facts; trying again", "error", err)
		}
	}
}

// currentFacts returns nil until the Node exists and the cloud, labels, proxies, routes and addresses have each been read once.
func (a *agent) currentFacts(node *corev1.Node) *facts.Facts {
	if node == nil {
		return nil
	}
	found := findings{bootID: a.bootID, providerID: node.Spec.ProviderID}
	var known [5]bool
	found.cloud, known[0] = a.cloud.get()
	found.labels, known[1] = a.labels.get()
	found.proxies, known[2] = a.proxies.get()
	found.overlap, known[3] = a.overlap.get()
	found.lostAddress, known[4] = a.lostAddress.get()
	found.checks, _ = a.checks.get() // absent until checked
	if slices.Contains(known[:], false) {
		return nil
	}
	return found.document()
}

func (a *agent) write(ctx context.Context, node *corev1.Node, document string) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	written, err := a.client.Annotate(ctx, node, api.AgentName, api.AnnotationFacts, document)
	if err != nil {
		a.metrics.writes.WithLabelValues(outcomeFailure).Inc()
		return err
	}
	a.metrics.writes.WithLabelValues(outcomeSuccess).Inc()
	a.log.Debug("Wrote the facts", "facts", document)
	informer.Wrote(a.nodeInformer, written)
	return nil
}
