// Package connect chooses an API server address for a pod whose ClusterIPs may not work, and fails over to
// another when that address stops answering.
package connect

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"github.com/mooring-dev/mooring/api/state"
)

// Options say where to look for the API server.
type Options struct {
	// Kubeconfig is the flag --kubeconfig. Outside a pod it defaults to $KUBECONFIG.
	Kubeconfig string
	// APIServer is the flag --api-server. It replaces the address, and keeps the credentials.
	APIServer string
	// StateDir is where the ConfigMap mooring-state is mounted. It may be empty or missing.
	StateDir string
	// PreferInCluster puts the in-cluster address before the published ones,
	// and makes APIServer the only address if it is set.
	PreferInCluster bool
	// Log records which address is in use. Nil means the default logger.
	Log *slog.Logger
}

// Connection holds the client configuration for the API server, and tracks the address in use.
type Connection struct {
	config *rest.Config
	ca     rest.TLSClientConfig
	router *router // nil when a kubeconfig names the address
}

// Open returns a Connection. In a pod it waits until some address presents a certificate signed by the
// cluster's CA, and then keeps using the best address that answers until ctx ends. It never skips
// verification.
func Open(ctx context.Context, opts Options) (*Connection, error) {
	if opts.Log == nil {
		opts.Log = slog.Default()
	}
	var flag state.APIServer
	if opts.APIServer != "" {
		var err error
		if flag, err = state.NewAPIServer(opts.APIServer, state.SourceFlag); err != nil {
			return nil, fmt.Errorf("--api-server: %w", err)
		}
	}
	if opts.Kubeconfig != "" {
		return fromKubeconfig(&clientcmd.ClientConfigLoadingRules{ExplicitPath: opts.Kubeconfig}, flag)
	}
	pod, err := rest.InClusterConfig()
	switch {
	case err == nil:
		return inPod(ctx, pod, flag, opts)
	case !errors.Is(err, rest.ErrNotInCluster):
		return nil, fmt.Errorf("cannot read the pod's credentials (is automountServiceAccountToken off?): %w", err)
	case os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "":
		return fromKubeconfig(clientcmd.NewDefaultClientConfigLoadingRules(), flag)
	}
	return nil, errors.New("not running in a pod, so there are no credentials: pass --kubeconfig")
}

func fromKubeconfig(rules *clientcmd.ClientConfigLoadingRules, flag state.APIServer) (*Connection, error) {
	overrides := &clientcmd.ConfigOverrides{}
	overrides.ClusterInfo.Server = flag.URL
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	if config.ServerName == "" {
		config.ServerName = flag.TLSServerName
	}
	return &Connection{config: config, ca: config.TLSClientConfig}, nil
}

func inPod(ctx context.Context, pod *rest.Config, flag state.APIServer, opts Options) (*Connection, error) {
	inCluster, err := state.NewAPIServer(pod.Host, state.SourceCluster)
	if err != nil {
		return nil, fmt.Errorf("KUBERNETES_SERVICE_HOST: %w", err)
	}
	r := newRouter(preference{flag: flag, inCluster: inCluster, inClusterFirst: opts.PreferInCluster}, pod.CAFile, opts)
	if err := r.await(ctx); err != nil {
		return nil, err
	}
	go r.keepBestRoute(ctx)
	return &Connection{router: r, ca: pod.TLSClientConfig, config: &rest.Config{
		Host:            placeholderHost,
		Transport:       r,
		BearerToken:     pod.BearerToken,
		BearerTokenFile: pod.BearerTokenFile, // client-go re-reads it as the kubelet rotates it
	}}, nil
}

// Config returns a copy of the client configuration, for the caller to tune.
// In a pod its Host is only a placeholder: see Address.
func (c *Connection) Config() *rest.Config { return rest.CopyConfig(c.config) }

// Address returns the URL to which requests now go.
func (c *Connection) Address() string {
	if c.router == nil {
		return c.config.Host
	}
	return c.router.current.Load().server.URL
}

// ClusterCA returns the CAs that verify the API server. A CA file is read on each call, because it may be rotated.
func (c *Connection) ClusterCA() (*x509.CertPool, error) {
	switch {
	case len(c.ca.CAData) > 0:
		return cert.NewPoolFromBytes(c.ca.CAData)
	case c.ca.CAFile != "":
		return cert.NewPool(c.ca.CAFile)
	}
	return nil, errors.New("the kubeconfig names no certificate authority")
}

// Update gives the Connection the state from a watch, because the mounted copy lags by up to a minute. site is
// the name of this node's Site, if it has one.
func (c *Connection) Update(published state.State, site string) {
	if c.router != nil {
		c.router.update(published, site)
	}
}
