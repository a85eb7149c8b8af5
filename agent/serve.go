package agent

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/mooring-dev/mooring/internal/wake"
)

const (
	listenRetry = 5 * time.Second
	// stuckAfter is longer than any timeout in the proxy loop. An unreachable API server does not fail /healthz,
	// because restarting the agent would not help.
	stuckAfter = 2 * clearTimeout
)

// serve answers /metrics, /healthz and /readyz. The agent uses the host's network, so the port may be taken.
// It then keeps trying to listen, while the rest of the agent works as usual.
func (a *agent) serve(ctx context.Context, address string) {
	if address == "" {
		return
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(a.metrics.registry, promhttp.HandlerOpts{
		DisableCompression:  true, // a compressor takes a megabyte, to save a few kilobytes
		MaxRequestsInFlight: 4,
	}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if olderThan(&a.readiness.inspectedAt, stuckAfter) {
			http.Error(w, "the agent has stopped inspecting the proxies", http.StatusInternalServerError)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := a.whyUnready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Addr: address, Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	for warned := false; ; warned = true {
		err := server.ListenAndServe()
		if !warned && ctx.Err() == nil {
			a.log.Warn("Cannot serve metrics and health, and will keep trying; --listen sets another address", "error", err)
		}
		if !wake.Sleep(ctx, listenRetry) {
			return
		}
	}
}
