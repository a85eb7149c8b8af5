package coordinator_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/coordinator"
	"github.com/mooring-dev/mooring/coordinator/internal/faultproxy"
	"github.com/mooring-dev/mooring/test/expect"
)

// replica is a coordinator that runs in this process, with the shipped permissions.
type replica struct {
	c      *cluster
	url    string
	cancel context.CancelFunc
	done   chan struct{}
	// err is what Run returned, once done is closed.
	err error
}

// kubeconfig returns one for the coordinator's account; with faults, it leads through a proxy.
func (c *cluster) kubeconfig(faults func(faultproxy.Request) faultproxy.Fault) string {
	c.t.Helper()
	config, err := c.ServiceAccountConfig(c.t.Context(), namespace, api.CoordinatorName)
	expect.Must(c.t, err)
	if faults != nil {
		proxy, err := faultproxy.Start(c.Config, faults)
		expect.Must(c.t, err)
		c.t.Cleanup(proxy.Close)
		config = proxy.Config(config.BearerToken)
	}
	path, err := c.WriteKubeconfig(config)
	expect.Must(c.t, err)
	return path
}

// start runs a coordinator until it is stopped, or the test ends.
func (c *cluster) start(opts coordinator.Options) *replica {
	c.t.Helper()
	if opts.Kubeconfig == "" {
		opts.Kubeconfig = c.kubeconfig(nil)
	}
	if opts.Dial == nil {
		opts.Dial = dialNothing
	}
	var err error
	opts.Listener, err = net.Listen("tcp", "127.0.0.1:0")
	expect.Must(c.t, err)
	opts.LogLevel = cmp.Or(opts.LogLevel, &slog.LevelVar{})
	opts.Log = slog.New(slog.NewTextHandler(c.t.Output(), &slog.HandlerOptions{Level: opts.LogLevel}))
	ctx, cancel := context.WithCancel(c.t.Context())
	r := &replica{c: c, url: "http://" + opts.Listener.Addr().String(), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.err = coordinator.Run(ctx, opts)
	}()
	c.t.Cleanup(r.stop)
	return r
}

// lead starts a coordinator with no options, and waits until it leads.
func (c *cluster) lead() *replica {
	c.t.Helper()
	r := c.start(coordinator.Options{})
	r.awaitMetric(`mooring_queue_depth{queue="node"} `)
	return r
}

// stop is SIGTERM.
func (r *replica) stop() {
	r.cancel()
	<-r.done
}

// expireLease spares a test the wait for a dead leader's Lease.
func (c *cluster) expireLease(ctx context.Context) error {
	return c.Client.CoordinationV1().Leases(namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
}

func (r *replica) get(ctx context.Context, path string) (int, string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url+path, nil)
	if err != nil {
		return 0, "", err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(body), err
}

func (r *replica) await(path string, status int, text string) (body string) {
	r.c.t.Helper()
	expect.Eventually(r.c.t, fmt.Sprintf("%s to answer %d with %q", path, status, text), func(ctx context.Context) (err error) {
		var got int
		if got, body, err = r.get(ctx, path); err == nil && (got != status || !strings.Contains(body, text)) {
			return fmt.Errorf("it answers %d:\n%s", got, body)
		}
		return err
	})
	return body
}

func (r *replica) awaitMetric(line string) string {
	r.c.t.Helper()
	return r.await("/metrics", http.StatusOK, "\n"+line)
}

// background runs f until the test ends, and then waits for it.
func (c *cluster) background(f func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { f(c.t.Context()) })
	c.t.Cleanup(running.Wait)
}
