// Package coordinator decides the nodes' labels, and runs one kube-proxy
// DaemonSet for each Site. It holds the leader election and the writes.
// The decisions are in internal/plan.
package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/config"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/coordinator/internal/metrics"
	"github.com/mooring-dev/mooring/internal/cluster"
	"github.com/mooring-dev/mooring/internal/connect"
	"github.com/mooring-dev/mooring/internal/imageref"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/plan/tracker"
	"github.com/mooring-dev/mooring/internal/version"
)

// DefaultWorkers is how many Nodes are patched at once, unless Options says otherwise.
const DefaultWorkers = 16

// ErrLeaseLost ends a leader that could not renew its Lease. The process should exit.
var ErrLeaseLost = errors.New("lost the Lease, so another replica may be leading")

// Options configure Run. Every field is optional.
type Options struct {
	// Kubeconfig replaces the pod's own credentials.
	Kubeconfig string
	// StateDir is where mooring-state is mounted. Its addresses are tried if the ClusterIP fails.
	StateDir  string
	Namespace string
	Settings  state.Settings

	// Workers is how many Nodes are written at once.
	Workers int
	// QPS limits the requests to the API server. Zero leaves that to Workers and the server.
	QPS float32
	// CalmTime replaces plan.CalmTime.
	CalmTime time.Duration
	// Dial replaces the network, HTTP proxies included, for the probes of discovered API addresses.
	Dial connect.DialFunc

	// Listener serves /metrics, /healthz and /readyz. Run closes it.
	Listener net.Listener
	Log      *slog.Logger
	// LogLevel is that of Log. The config's logLevel replaces its value while it is set.
	LogLevel *slog.LevelVar
}

// coordinator is what a leader and a standby have in common.
type coordinator struct {
	Options
	conn    *connect.Connection
	clients cluster.Clients
	// unfenced may write without the Lease. It has no rate limit and a short
	// timeout, so that renewals do not wait for other requests or hang past their deadline.
	unfenced cluster.Clients
	fence    *fence
	health   health
	tracker  *tracker.Tracker
	resolver *resolver
	metrics  *metrics.Metrics
	// leader is nil on a standby.
	leader atomic.Pointer[leader]
}

// Run keeps its caches warm, and leads whenever it holds the Lease. It returns
// nil once ctx ends, and ErrLeaseLost if it led and no longer does. While
// Mooring is installed in another namespace it only waits.
func Run(ctx context.Context, opts Options) error {
	opts.Namespace = cmp.Or(opts.Namespace, api.DefaultNamespace)
	opts.Workers = cmp.Or(opts.Workers, DefaultWorkers)
	opts.CalmTime = cmp.Or(opts.CalmTime, plan.CalmTime)
	opts.Log = cmp.Or(opts.Log, slog.Default())
	opts.LogLevel = cmp.Or(opts.LogLevel, &slog.LevelVar{})

	var running sync.WaitGroup
	defer running.Wait()
	// The informers and the HTTP server stop last, because the leader's workers use them until they stop.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()

	c := &coordinator{Options: opts, fence: &fence{}, tracker: tracker.New(clock.RealClock{})}
	c.metrics = metrics.New(clusterReport{c.tracker, c})
	var ready atomic.Pointer[resolver]
	if opts.Listener != nil {
		running.Go(func() { c.serve(background, &ready) })
	}
	if err := opts.check(); err != nil {
		return err
	}

	opts.Log.Info("Starting", "version", version.String(), "namespace", opts.Namespace)
	err := c.connect(ctx)
	if err == nil {
		c.resolver = newResolver(c)
		ready.Store(c.resolver)
		running.Go(func() { c.resolver.run(background) })
		err = c.asOnlyInstall(ctx, c.elect)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (o Options) check() error {
	if o.Workers < 1 || o.QPS < 0 {
		return errors.New("--workers must be at least 1, and --kube-api-qps at least 0")
	}
	if image := o.Settings.KubeProxyImage; image != "" {
		if _, err := imageref.Parse(image); err != nil {
			return fmt.Errorf("--managed-kube-proxy-image: %w", err)
		}
	}
	_, _, err := config.Load(nil, o.Settings)
	return err
}

func (c *coordinator) connect(ctx context.Context) (err error) {
	c.conn, err = connect.Open(ctx, connect.Options{
		Kubeconfig: c.Kubeconfig, APIServer: c.Settings.APIServer, StateDir: c.StateDir, PreferInCluster: true, Log: c.Log,
	})
	if err != nil {
		return err
	}
	restConfig := c.restConfig()
	restConfig.Timeout = renewDeadline / 3
	if c.unfenced, err = cluster.NewClients(restConfig, 0); err != nil {
		return err
	}
	restConfig = c.restConfig()
	restConfig.Wrap(c.fence.guard)
	c.clients, err = cluster.NewClients(restConfig, c.QPS)
	return err
}

func (c *coordinator) restConfig() *rest.Config {
	config := c.conn.Config()
	config.UserAgent = api.CoordinatorName + "/" + version.String()
	return config
}

// clusterReport implements metrics.Cluster.
type clusterReport struct {
	*tracker.Tracker
	c *coordinator
}

func (r clusterReport) Sites() []*plan.Site {
	if l := r.c.leader.Load(); l != nil {
		return l.resolver.Sites.List()
	}
	return nil
}

func (r clusterReport) Nodes() []*plan.Node {
	if l := r.c.leader.Load(); l != nil {
		return l.resolver.Nodes.List()
	}
	return nil
}
