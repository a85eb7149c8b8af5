package connect

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/wake"
)

const (
	placeholderHost = "https://api-server.invalid"
	// staggerDelay lets a preferred address answer before the next one is tried.
	staggerDelay = 200 * time.Millisecond
	// The pause between searches starts short, so that a new node connects quickly. It then grows, so that the
	// agents do not overload an API server that is restarting.
	retryPause    = 250 * time.Millisecond
	maxRetryPause = 4 * time.Second
	// failbackPeriod is how often the router tries the addresses that rank above the one in use.
	failbackPeriod = time.Minute
)

// router is an http.RoundTripper that sends each request to the best address that answers.
type router struct {
	preference
	caFile, stateDir string
	log              *slog.Logger

	current     atomic.Pointer[route]
	searchAgain wake.Signal

	// Only the goroutine that searches uses these.
	routes map[state.APIServer]*route
	warned bool

	mu      sync.Mutex
	watched *state.State
	site    string
}

func newRouter(p preference, caFile string, opts Options) *router {
	return &router{
		preference: p, caFile: caFile, stateDir: opts.StateDir, log: opts.Log,
		searchAgain: wake.NewSignal(), routes: map[state.APIServer]*route{},
	}
}

func (r *router) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := r.current.Load().RoundTrip(req)
	if err != nil && !errors.Is(req.Context().Err(), context.Canceled) {
		r.searchAgain.Raise()
	}
	return resp, err
}

func (r *router) update(published state.State, site string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	best := r.rank(published, site)[0]
	changed := r.watched == nil || best != r.rank(*r.watched, r.site)[0]
	r.watched, r.site = &published, site
	if changed && best != r.current.Load().server {
		r.searchAgain.Raise()
	}
}

// candidates ranks the addresses from the watched state before those from the mounted ConfigMap. The mounted
// ones are still needed, because the kubelet keeps them current when our own watch is disconnected.
func (r *router) candidates() []state.APIServer {
	var mounted state.State
	if data, err := os.ReadFile(filepath.Join(r.stateDir, state.Key)); err == nil && r.stateDir != "" {
		if mounted, err = state.Parse(string(data)); err != nil {
			r.log.Debug("Ignoring the mounted state", "error", err)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	all := r.rank(mounted, r.site)
	if r.watched != nil {
		all = append(r.rank(*r.watched, r.site), all...)
	}
	return state.State{APIServers: all}.Candidates("")
}

// await searches until an address answers.
func (r *router) await(ctx context.Context) error {
	for delay := retryPause; !r.search(ctx, r.candidates()); delay = min(2*delay, maxRetryPause) {
		if !wake.Sleep(ctx, wait.Jitter(delay, 0.5)) {
			return ctx.Err()
		}
	}
	return nil
}

func (r *router) keepBestRoute(ctx context.Context) {
	ticker := time.NewTicker(failbackPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.searchAgain:
			if r.await(ctx) == nil {
				wake.Sleep(ctx, retryPause)
			}
		case <-ticker.C:
			better := r.candidates()
			if i := slices.Index(better, r.current.Load().server); i >= 0 {
				better = better[:i]
			}
			r.search(ctx, better)
		}
	}
}

// search moves to the first of the servers that answers, and reports whether one did.
func (r *router) search(ctx context.Context, servers []state.APIServer) bool {
	var tries sync.WaitGroup
	defer tries.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	results := make([]chan error, len(servers))
	for i, server := range servers {
		results[i] = make(chan error, 1)
		route, err := r.route(server)
		if err != nil {
			results[i] <- err
			continue
		}
		tries.Go(func() {
			wake.Sleep(ctx, time.Duration(i)*staggerDelay)
			err := route.try(ctx)
			if err != nil && ctx.Err() == nil {
				route.dialer.CloseAll() // otherwise its watches hang until TCP times out
			}
			results[i] <- err
		})
	}
	var failures []error
	for i, result := range results {
		err := <-result
		if err == nil {
			r.use(r.routes[servers[i]], errors.Join(failures...))
			return true
		}
		failures = append(failures, err)
	}
	if err := errors.Join(failures...); err != nil && ctx.Err() == nil && !r.warned {
		r.warned = true
		r.log.Warn("These API server addresses do not answer; if none here can, set the Site's spec.apiServer or --api-server", "error", err)
	}
	return false
}

func (r *router) route(server state.APIServer) (*route, error) {
	if known, ok := r.routes[server]; ok {
		return known, nil
	}
	created, err := newRoute(server, r.caFile)
	if err == nil {
		r.routes[server] = created
	}
	return created, err
}

func (r *router) use(chosen *route, passedOver error) {
	r.warned = false
	if r.current.Swap(chosen) != chosen {
		attrs := []any{"address", chosen.server.URL, "source", chosen.server.Source}
		if passedOver != nil {
			attrs = append(attrs, "passedOver", passedOver)
		}
		r.log.Info("Using the API server", attrs...)
	}
	for server, other := range r.routes {
		if other != chosen {
			other.dialer.CloseAll() // its watches reconnect through the chosen route
			delete(r.routes, server)
		}
	}
}
