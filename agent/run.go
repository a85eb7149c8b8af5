package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/agent/internal/cloud"
	"github.com/mooring-dev/mooring/agent/internal/labels"
	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/connect"
	"github.com/mooring-dev/mooring/internal/hostfs"
	"github.com/mooring-dev/mooring/internal/informer"
	"github.com/mooring-dev/mooring/internal/nodeclient"
	"github.com/mooring-dev/mooring/internal/version"
	"github.com/mooring-dev/mooring/internal/wake"
)

// cloudPeriod is long, because the cloud changes only if cloud-init finishes after the kubelet has started.
const cloudPeriod = time.Minute

// Options configure Run. They match the flags of "agent run".
type Options struct {
	NodeName string
	// Namespace holds the ConfigMap mooring-state, and StateDir is where that is mounted.
	Namespace, StateDir string
	HostRoot            string
	// Kubeconfig and APIServer are empty in a pod that finds the API server by itself.
	Kubeconfig, APIServer string
	// Listen is the address of /metrics, /healthz and /readyz. Empty means none.
	Listen string
	// ListenOnNode serves the same port on the Node's address too.
	ListenOnNode bool
	// Log may be nil, for the default logger.
	Log *slog.Logger

	// patience replaces defaultPatience in tests.
	patience time.Duration
}

// agent runs one loop for each source of facts, and one that publishes their results.
type agent struct {
	log     *slog.Logger
	metrics *metrics
	root    hostfs.Root
	bootID  string

	nodeName, namespace string

	conn          *connect.Connection
	client        *nodeclient.Client
	nodeInformer  *informer.Informer[corev1.Node]
	stateInformer *informer.Informer[corev1.ConfigMap]

	cloud   latest[cloud.Sources]
	labels  latest[labels.Result]
	proxies latest[proxyFindings]
	checks  latest[[]facts.Check]
	overlap latest[overlapFindings]
	// lostAddress holds the zero value while the host has its Node's addresses.
	lostAddress latest[netip.Addr]

	wakePublisher, wakeProxies, wakeChecks wake.Signal

	readiness readiness
}

// Run keeps the facts on the Node current until ctx ends. It fails only on bad options. Any other error is
// reported, and the operation is retried.
func Run(ctx context.Context, opts Options) error {
	if opts.NodeName == "" {
		return errors.New("the Node's name is missing: pass --node-name")
	}
	if opts.Log == nil {
		opts.Log = slog.Default()
	}
	a := &agent{
		log: opts.Log.With("node", opts.NodeName), metrics: newMetrics(), root: hostfs.Root(opts.HostRoot),
		nodeName: opts.NodeName, namespace: opts.Namespace,
		wakePublisher: wake.NewSignal(), wakeProxies: wake.NewSignal(), wakeChecks: wake.NewSignal(),
	}
	a.readiness.patience = cmp.Or(opts.patience, defaultPatience)
	err := a.root.Check()
	if err != nil {
		return err
	}
	if a.bootID, err = readBootID(a.root); err != nil {
		return err
	}
	a.log.Info("Starting", "version", version.String())

	var loops sync.WaitGroup
	defer loops.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	start := func(loop func(context.Context)) { loops.Go(func() { loop(ctx) }) }

	start(func(ctx context.Context) { a.serve(ctx, opts.Listen) })
	start(a.watchCloud)
	if err := a.connect(ctx, opts); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	start(a.nodeInformer.Run)
	start(a.stateInformer.Run)

	// The agent's only saved state is the facts annotation, so the loops that restore state wait for the Node.
	node := a.awaitNode(ctx)
	if node == nil {
		return nil
	}
	previous, _ := facts.Parse(node.Annotations[api.AnnotationFacts]) // facts that do not parse are treated as absent
	stamp(&a.readiness.checkedAt)
	start(a.watchConnection)
	start(a.watchAddress)
	if opts.ListenOnNode {
		start(func(ctx context.Context) { a.serveOnNode(ctx, opts.Listen) })
	}
	start(func(ctx context.Context) { a.watchLabels(ctx, lastLabels(node, previous)) })
	start(func(ctx context.Context) { a.watchProxies(ctx, previous) })
	start(func(ctx context.Context) { a.watchOverlap(ctx, previous) })
	checked := restoreChecks(a.ofThisBoot(previous))
	a.checks.set(checked, a.wakePublisher)
	start(func(ctx context.Context) { a.watchChecks(ctx, checked) })
	a.publish(ctx)
	return nil
}

func (a *agent) connect(ctx context.Context, opts Options) (err error) {
	a.conn, err = connect.Open(ctx, connect.Options{Kubeconfig: opts.Kubeconfig, APIServer: opts.APIServer, StateDir: opts.StateDir, Log: a.log})
	if err != nil {
		return err
	}
	config := a.conn.Config()
	config.UserAgent = api.AgentName + "/" + version.String()
	if a.client, err = nodeclient.NewClient(config); err != nil {
		return err
	}
	a.nodeInformer = a.client.Node(opts.NodeName, a.clusterChanged)
	a.stateInformer = a.client.ConfigMap(opts.Namespace, api.StateName, a.clusterChanged)
	return nil
}

func (a *agent) clusterChanged() {
	if published, ok := a.publishedState(); ok {
		if node := a.node(); node != nil {
			a.conn.Update(published, node.Labels[api.LabelSite])
		}
	}
	a.wakePublisher.Raise()
	a.wakeProxies.Raise()
	a.wakeChecks.Raise()
}

// node returns the cached Node, or nil.
func (a *agent) node() *corev1.Node { return a.nodeInformer.Get("", a.nodeName) }

// publishedState returns the state that the coordinator published, if it exists and this release can parse it.
func (a *agent) publishedState() (state.State, bool) {
	configMap := a.stateInformer.Get(a.namespace, api.StateName)
	if configMap == nil {
		return state.State{}, false
	}
	published, err := state.Parse(configMap.Data[state.Key])
	return published, err == nil
}

// awaitNode waits for the Node to exist. It returns nil only if ctx has ended.
func (a *agent) awaitNode(ctx context.Context) *corev1.Node {
	for warned := false; a.wakePublisher.Wait(ctx, time.Hour); {
		switch synced, node := a.nodeInformer.Synced(), a.node(); {
		case node != nil:
			return node
		case synced && !warned:
			warned = true
			a.log.Warn("There is no Node of this name yet; if it never comes, check --node-name")
		}
	}
	return nil
}

func (a *agent) watchCloud(ctx context.Context) {
	for read, running := cloud.Reader(a.root), true; running; running = wake.Sleep(ctx, cloudPeriod) {
		a.cloud.set(read(), a.wakePublisher)
	}
}
