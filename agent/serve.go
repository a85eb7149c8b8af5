package agent

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/internal/wake"
)

const (
	listenRetry = 5 * time.Second
	// stuckAfter is longer than any timeout in the proxy loop. An unreachable API server does not fail /healthz,
	// because restarting the agent would not help.
	stuckAfter = 2 * clearTimeout
)

// serveOnNode also serves on the address that the kubelet gives a pod in the host's network, which is where
// Prometheus looks for it. A listener on every address would include the public ones.
func (a *agent) serveOnNode(ctx context.Context, listen string) {
	host, port, err := net.SplitHostPort(listen)
	if ip, _ := netip.ParseAddr(host); err != nil || host == "" || ip.IsUnspecified() {
		return // there is no port, or it is open on every address already
	}
	current := func() (first netip.Addr) {
		node := a.node()
		if all := append(addressesOf(node, corev1.NodeInternalIP), addressesOf(node, corev1.NodeExternalIP)...); len(all) > 0 {
			first = all[0]
		}
		return first
	}
	for ctx.Err() == nil {
		ip := current()
		serving, stop := context.WithCancel(ctx)
		var server sync.WaitGroup
		if ip.IsValid() && ip.String() != host {
			server.Go(func() { a.serve(serving, net.JoinHostPort(ip.String(), port)) })
		}
		for wake.Sleep(ctx, listenRetry) && current() == ip {
		}
		stop()
		server.Wait()
	}
}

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
