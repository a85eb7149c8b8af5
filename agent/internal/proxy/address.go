package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/probe"
)

const (
	// dialTimeout leaves time for a lost SYN and a handshake.
	dialTimeout = 4 * time.Second

	unresolved probe.Outcome = "has a name that does not resolve"
)

// addressWatch tries a proxy's API address. The agent cannot read the proxy's log, but gets the same error itself.
type addressWatch struct {
	url string
	// outcome changes from one failure to another only once two tries agree, so that the facts do not flap.
	outcome, latest       probe.Outcome
	triedAt, failingSince time.Time
	// resumed is set if the address was failing before the agent restarted.
	resumed bool
}

// try returns how the address answers. It dials at most once in a period.
func (w *addressWatch) try(ctx context.Context, url string, cluster Cluster, period time.Duration) probe.Outcome {
	if url != w.url {
		*w = addressWatch{url: url, resumed: w.resumed && w.url == ""}
	}
	if time.Since(w.triedAt) < period {
		return w.outcome
	}
	start, seen := time.Now(), dialAPIServer(ctx, url, cluster)
	switch {
	case !seen.Failed():
		w.outcome, w.failingSince, w.resumed = seen, time.Time{}, false
	case w.failingSince.IsZero():
		w.outcome, w.failingSince = seen, start
	case seen == w.latest:
		w.outcome = seen
	}
	w.latest, w.triedAt = seen, time.Now()
	return w.outcome
}

// hasFailedFor reports whether every try in that long has failed.
func (w *addressWatch) hasFailedFor(period time.Duration) bool {
	return !w.failingSince.IsZero() && (w.resumed || w.triedAt.Sub(w.failingSince) >= period)
}

// dialAPIServer sends a request, with no credentials, because a bare handshake would ignore HTTPS_PROXY.
func dialAPIServer(ctx context.Context, url string, cluster Cluster) probe.Outcome {
	server, err := state.NewAPIServer(url, state.SourceSite)
	if err != nil {
		return unresolved
	}
	config := &tls.Config{ServerName: server.TLSServerName, MinVersion: tls.VersionTLS12}
	if cluster.CA != nil {
		config.RootCAs, _ = cluster.CA() // without it, the system's CAs apply, as they do for the agent's own client
	}
	var connected atomic.Bool
	ctx, cancel := context.WithTimeout(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{TLSHandshakeStart: func() { connected.Store(true) }}), dialTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/livez/ping", nil)
	if err != nil {
		return unresolved
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, TLSHandshakeTimeout: 2 * dialTimeout, DisableKeepAlives: true}
	defer transport.CloseIdleConnections() // which also ends a dial that is still under way
	resp, err := transport.RoundTrip(req)
	var (
		noName     *net.DNSError
		invalid    x509.CertificateInvalidError
		unverified *tls.CertificateVerificationError
		notTLS     tls.RecordHeaderError
	)
	switch outcome := probe.OutcomeOf(err); {
	case err == nil:
		_ = resp.Body.Close()
		return outcome
	case errors.As(err, &noName):
		return unresolved
	case errors.As(err, &invalid) && invalid.Reason == x509.Expired:
		return probe.ExpiredCert
	case errors.As(err, &unverified):
		return probe.WrongCert
	case errors.As(err, &notTLS):
		return probe.WrongProtocol
	case errors.Is(err, syscall.ETIMEDOUT): // the kernel gave up first
		return probe.TimedOut
	case outcome == probe.TimedOut && connected.Load():
		return probe.Stalled
	default:
		return outcome
	}
}
