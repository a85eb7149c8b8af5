package connect

import (
	"context"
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

// Reachable reports whether the server answers with a certificate signed by the cluster's CA. It sends no credentials.
func (c *Connection) Reachable(ctx context.Context, server state.APIServer) bool {
	tlsConfig := rest.TLSClientConfig{CAFile: c.config.CAFile, CAData: c.config.CAData, ServerName: server.TLSServerName}
	if c.router != nil {
		tlsConfig.CAFile = c.router.caFile
	}
	client, err := rest.HTTPClientFor(&rest.Config{TLSClientConfig: tlsConfig, Timeout: answerTimeout})
	if err != nil {
		return false
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/livez/ping", nil)
	if err != nil {
		return false
	}
	req.Close = true
	resp, err := client.Do(req)
	return err == nil && resp.Body.Close() == nil
}
