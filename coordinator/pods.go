package coordinator

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/informer"
	"github.com/mooring-dev/mooring/internal/plan"
)

// podSet is some of a cluster's pods. Mooring never reads them all.
type podSet struct{ namespace, selector string }

// usualProxyLabels find static pods, and the pods of most providers' DaemonSets.
var usualProxyLabels = []labels.Set{{"component": "kube-proxy"}, {"k8s-app": "kube-proxy"}}

// podSets returns those that hold every pod that a plan in this Snapshot needs.
func podSets(snapshot *plan.Snapshot) []podSet {
	sets := []podSet{{snapshot.Namespace, api.LabelAppName}}
	for _, usual := range usualProxyLabels {
		sets = append(sets, podSet{metav1.NamespaceAll, usual.String()})
	}
	for _, ds := range snapshot.ForeignProxies() {
		covered := slices.ContainsFunc(usualProxyLabels, func(usual labels.Set) bool { return usual.AsSelector().Matches(ds.PodLabels) })
		if selector, err := metav1.LabelSelectorAsSelector(ds.Selector); err == nil && !covered {
			sets = append(sets, podSet{ds.Namespace, selector.String()})
		}
	}
	return sets
}

func (s podSet) mirror(c clients, ownNamespace string) *informer.Informer[plan.Pod] {
	source := informer.Source{Name: fmt.Sprintf("Pods labelled %s", s.selector), Labels: s.selector}
	return informer.New(source, c.CoreV1().Pods(s.namespace), func(pod *corev1.Pod) *plan.Pod { return plan.PodFrom(pod, ownNamespace) })
}

// podWatches starts and stops pod mirrors as foreign DaemonSets come and go.
type podWatches struct {
	c      *coordinator
	synced func()

	mu      sync.Mutex
	watches map[podSet]podWatch
	running sync.WaitGroup
}

type podWatch struct {
	*informer.Informer[plan.Pod]
	stop context.CancelFunc
}

// follow watches exactly these sets, and reports whether all of them have been read.
func (w *podWatches) follow(ctx context.Context, sets []podSet) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for set, watch := range w.watches {
		if !slices.Contains(sets, set) {
			watch.stop()
			delete(w.watches, set)
		}
	}
	synced := true
	for _, set := range sets {
		if _, watched := w.watches[set]; !watched {
			w.watches[set] = w.start(ctx, set)
		}
		synced = synced && w.watches[set].Synced()
	}
	return synced
}

func (w *podWatches) start(ctx context.Context, set podSet) podWatch {
	pods := set.mirror(w.c.clients, w.c.Namespace)
	pods.OnChange, pods.OnSynced = w.c.tracker.SetPod, w.synced
	ctx, stop := context.WithCancel(ctx)
	w.running.Go(func() {
		pods.Run(ctx)
		for _, pod := range pods.List() {
			w.c.tracker.SetPod(pod, nil)
		}
	})
	return podWatch{pods, stop}
}

func (w *podWatches) sources() []source {
	w.mu.Lock()
	defer w.mu.Unlock()
	var all []source
	for _, watch := range w.watches {
		all = append(all, watch)
	}
	return all
}
