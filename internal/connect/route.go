package connect

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/mooring-dev/mooring/api/state"
)

// answerTimeout leaves time for a TLS handshake over a satellite link, and bounds how long a dead address
// delays the next one.
const answerTimeout = 4 * time.Second

// route carries requests to one address.
type route struct {
	server    state.APIServer
	base      *url.URL
	transport http.RoundTripper
	dialer    *connrotation.Dialer
}

func newRoute(server state.APIServer, caFile string) (*route, error) {
	// Requests carry a bearer token, so even a published address must be https.
	if _, err := state.NewAPIServer(server.URL, server.Source); err != nil {
		return nil, err
	}
	base, err := url.Parse(server.URL)
	if err != nil {
		return nil, err
	}
	dialer := connrotation.NewDialer((&net.Dialer{Timeout: 2 * answerTimeout, KeepAlive: 30 * time.Second}).DialContext)
	transport, err := rest.TransportFor(&rest.Config{
		Dial:            dialer.DialContext,
		TLSClientConfig: rest.TLSClientConfig{CAFile: caFile, ServerName: server.TLSServerName},
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", server.URL, err)
	}
	return &route{server: server, base: base, transport: transport, dialer: dialer}, nil
}

func (r *route) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Host = ""
	req.URL.Scheme, req.URL.Host = r.base.Scheme, r.base.Host
	req.URL.Path, req.URL.RawPath = r.base.Path+req.URL.Path, ""
	return r.transport.RoundTrip(req)
}

// try returns nil if the address answers. Any HTTP status counts, because it follows a verified TLS handshake.
// It sends a request because that, unlike a bare handshake, honours HTTPS_PROXY and tests the connection in
// use.
func (r *route) try(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, placeholderHost+"/livez/ping", nil)
	if err != nil {
		return err
	}
	resp, err := r.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("%s: %w", r.server.URL, err)
	}
	return resp.Body.Close()
}
