package coordinator

import (
	"context"
	"slices"
	"sync"

	"github.com/mooring-dev/mooring/internal/cluster"
	"github.com/mooring-dev/mooring/internal/informer"
	"github.com/mooring-dev/mooring/internal/plan"
)

// podWatches starts and stops pod informers as foreign DaemonSets come and go.
type podWatches struct {
	c      *coordinator
	synced func()

	mu      sync.Mutex
	watches map[cluster.PodSet]podWatch
	running sync.WaitGroup
}

type podWatch struct {
	*informer.Informer[plan.Pod]
	stop context.CancelFunc
}

// follow runs an informer for each of these sets and no other, and reports whether all have synced.
func (w *podWatches) follow(ctx context.Context, sets []cluster.PodSet) bool {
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

func (w *podWatches) start(ctx context.Context, set cluster.PodSet) podWatch {
	pods := set.Informer(w.c.clients, w.c.Namespace)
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

func (w *podWatches) sources() []cluster.Source {
	w.mu.Lock()
	defer w.mu.Unlock()
	var all []cluster.Source
	for _, watch := range w.watches {
		all = append(all, watch)
	}
	return all
}
