package platform_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/coordinator"
	"github.com/mooring-dev/mooring/manifests"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/pki"
	"github.com/mooring-dev/mooring/test/platform"
)

const common = `
{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: default, name: operator}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: operator},
 roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, namespace: default, name: operator}]}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {namespace: default, name: kubernetes},
 addressType: IPv4, ports: [{name: https, port: 6443}], endpoints: [{addresses: [` + platform.APIEndpoint + `]}]}
`

// newServer returns the API server that plays each platform in turn. It has Mooring's default manifests.
func newServer(t *testing.T) *apiserver.Server {
	server := apiserver.New(t, apiserver.Options{NoAudit: true})
	expect.Must(t, server.Apply(t.Context(), common+"---\n"+manifests.Install()))
	return server
}

// cluster is the server as one platform, with a coordinator and Kubernetes' own DaemonSet controller running.
type cluster struct {
	*apiserver.Server
	*platform.Profile
	t *testing.T
	// front is how the coordinator and the operator reach the server. It gives the platform's answers where they differ.
	front *httptest.Server
	// clientCA has signed the certificate that the API server shows to kubelets.
	clientCA []byte
}

func imitate(t *testing.T, server *apiserver.Server, profile *platform.Profile) *cluster {
	c := &cluster{Server: server, Profile: profile, t: t, clientCA: server.CA}
	t.Cleanup(c.empty)
	// The controllers end before the server is emptied. A DaemonSet controller that is still at work on a deleted DaemonSet
	// leaves a pod behind, and then waits five minutes for that pod before it serves the next DaemonSet of that name.
	server.RunControllers(t, "daemonset", "csrsigning")
	for _, object := range profile.Objects {
		expect.Must(t, c.Apply(t.Context(), "# flow style\n"+strings.ReplaceAll(c.expand(object), "\t", " ")))
	}
	for _, node := range profile.Nodes {
		c.register(c.Client.CoreV1().Nodes(), node.Name, "10.0.0.4", node.Labels, node.Taints)
	}
	if profile.SeparateClientCA {
		authority, err := pki.New()
		expect.Must(t, err)
		c.clientCA = authority.Cert
	}
	c.publishClientCA()
	c.startFront()
	c.startCoordinator()
	t.Cleanup(c.logIfFailed)
	return c
}

func (c *cluster) expand(text string) string { return platform.Expand(text, c.Server.Version) }

// publishClientCA writes what --client-ca-file would. The API server adds its real one to that.
func (c *cluster) publishClientCA() {
	configMaps := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	expect.Eventually(c.t, "the client CA to be published", func(ctx context.Context) error {
		published, err := configMaps.Get(ctx, "extension-apiserver-authentication", metav1.GetOptions{})
		if err == nil {
			published.Data["client-ca-file"] = string(c.clientCA)
			_, err = configMaps.Update(ctx, published, metav1.UpdateOptions{})
		}
		return err
	})
}

func (c *cluster) startFront() {
	target, err := url.Parse(c.URL)
	expect.Must(c.t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(c.TokenConfig(""))
	expect.Must(c.t, err)
	proxy.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)

	c.front = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "); {
		case c.RefusesTokens && bootstraputil.IsValidBootstrapToken(token):
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/version":
			_ = json.NewEncoder(w).Encode(version.Info{GitVersion: c.expand(c.Profile.Version)})
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
	pair, err := c.ServingCert("127.0.0.1", platform.APIHost, "kubernetes.default.svc")
	expect.Must(c.t, err)
	certificate, err := tls.X509KeyPair(pair.Cert, pair.Key)
	expect.Must(c.t, err)
	c.front.TLS, c.front.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{certificate}}, true
	c.front.Config.ErrorLog = proxy.ErrorLog
	c.front.StartTLS()
	c.t.Cleanup(func() {
		c.front.CloseClientConnections()
		c.front.Close()
	})
}

// dial leads every address to the front, so that nothing leaves this machine.
func (c *cluster) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, c.front.Listener.Addr().String())
}

// kubeconfig returns the path of one that leads a ServiceAccount through the front.
func (c *cluster) kubeconfig(namespace, account string) string {
	config, err := c.ServiceAccountConfig(c.t.Context(), namespace, account)
	expect.Must(c.t, err)
	config.Host = c.front.URL
	path, err := c.WriteKubeconfig(config)
	expect.Must(c.t, err)
	return path
}

// operatorConfig names the server as an operator's kubeconfig would. An HTTP proxy leads that name to the front.
func (c *cluster) operatorConfig() *rest.Config {
	tunnel := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		far, err := c.dial(r.Context(), "tcp", r.Host)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, _, _ := http.NewResponseController(w).Hijack() // HTTP/1.1 always allows it
		defer near.Close()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(far, near) }()
		_, _ = io.Copy(near, far)
	}))
	c.t.Cleanup(tunnel.Close)
	config, err := c.ServiceAccountConfig(c.t.Context(), metav1.NamespaceDefault, "operator")
	expect.Must(c.t, err)
	config.Host, config.Proxy = platform.APIServer, http.ProxyURL(&url.URL{Scheme: "http", Host: tunnel.Listener.Addr().String()})
	return config
}

func (c *cluster) startCoordinator() {
	options := coordinator.Options{
		Kubeconfig: c.kubeconfig(api.DefaultNamespace, api.CoordinatorName), Dial: c.dial,
		Log: slog.New(slog.NewTextHandler(c.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	ended := make(chan error)
	go func() { ended <- coordinator.Run(c.t.Context(), options) }()
	c.t.Cleanup(func() { expect.Must(c.t, <-ended) })
	expect.Eventually(c.t, "the coordinator to publish its state", func(ctx context.Context) error {
		_, err := c.Client.CoreV1().ConfigMaps(api.DefaultNamespace).Get(ctx, api.StateName, metav1.GetOptions{})
		return err
	})
}

// empty leaves the server as newServer made it.
func (c *cluster) empty() {
	ctx, now := context.WithoutCancel(c.t.Context()), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
	all, ours := metav1.ListOptions{}, metav1.ListOptions{LabelSelector: api.LabelManagedBy + "=" + api.ManagedByCoordinator}
	expect.Must(c.t, c.Client.CoreV1().Nodes().DeleteCollection(ctx, now, all))
	expect.Must(c.t, c.Client.AppsV1().DaemonSets(api.DefaultNamespace).DeleteCollection(ctx, now, ours))
	expect.Must(c.t, c.Client.RbacV1().RoleBindings(api.DefaultNamespace).DeleteCollection(ctx, now, ours))
	expect.Must(c.t, c.Client.CoordinationV1().Leases(api.DefaultNamespace).DeleteCollection(ctx, now, all))
	expect.Must(c.t, c.Client.CoreV1().ConfigMaps(api.DefaultNamespace).DeleteCollection(ctx, now, all))
	for _, object := range c.Objects {
		expect.Must(c.t, c.Delete(ctx, "# flow style\n"+strings.ReplaceAll(object, "\t", " ")))
	}
	for _, namespace := range []string{api.DefaultNamespace, metav1.NamespaceSystem} {
		expect.Must(c.t, c.Client.CoreV1().Pods(namespace).DeleteCollection(ctx, now, all))
	}
}

// logIfFailed shows how far the coordinator and the DaemonSet controller each got.
func (c *cluster) logIfFailed() {
	if c.t.Failed() {
		out, err := exec.CommandContext(context.WithoutCancel(c.t.Context()), c.Program("kubectl"), "--kubeconfig="+c.Kubeconfig,
			"get", "sites,nodes,daemonsets,pods", "--all-namespaces", "--show-labels").CombinedOutput()
		c.t.Log(string(out))
		expect.Must(c.t, err)
	}
}

func (c *cluster) pods(ctx context.Context) ([]corev1.Pod, error) {
	list, err := c.Client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}
