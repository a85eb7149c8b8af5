package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// serve answers probes and scrapes until ctx ends. The resolver is nil until there is a connection.
func (c *coordinator) serve(ctx context.Context, resolver *atomic.Pointer[resolver]) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(c.metrics.Registry, promhttp.HandlerOpts{DisableCompression: true})) // gzip's buffers would cost a megabyte
	// Liveness covers only a stuck leader, because a restart does not help when the API server is down.
	mux.Handle("GET /healthz", probe(func() error { return cmp.Or(c.fence.stuck(), c.health.live(time.Now())) }))
	mux.Handle("GET /readyz", probe(func() error {
		if r := resolver.Load(); r != nil {
			return cmp.Or(r.err(), c.health.ready(time.Now()))
		}
		return errors.New("no address of the API server answers: if ClusterIPs do not work on this node, set --api-server")
	}))
	mux.HandleFunc(echoRoute, serveEcho)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(c.Listener); !errors.Is(err, http.ErrServerClosed) {
		c.Log.Error("No longer serving metrics and probes", "error", err)
	}
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}
