package connect

import (
	"context"
	"net"
	"net/http"

	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/api/state"
)

// ConfiguredAddress returns the URL from the kubeconfig or the pod's environment. Unlike Address, it never
// comes from the published state, so the coordinator can publish it without feeding on its own output.
func (c *Connection) ConfiguredAddress() string {
	if c.router == nil {
		return c.config.Host
	}
	return c.router.inCluster.URL
}

// DialFunc opens a connection, as net.Dialer.DialContext does.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Probe returns nil if the server answers with a certificate signed by the cluster's CA. It sends no credentials.
// A dial that is not nil replaces the network, HTTP proxies included.
func (c *Connection) Probe(ctx context.Context, server state.APIServer, dial DialFunc) error {
	config := &rest.Config{
		TLSClientConfig: rest.TLSClientConfig{CAFile: c.ca.CAFile, CAData: c.ca.CAData, ServerName: server.TLSServerName},
		Timeout:         answerTimeout,
	}
	if dial != nil {
		config.Dial, config.Proxy = dial, http.ProxyURL(nil)
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/livez/ping", nil)
	if err != nil {
		return err
	}
	req.Close = true
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}
