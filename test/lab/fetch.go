package lab

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/mooring-dev/mooring/test/internal/strictdial"
)

// fetchTimeout is short because a connection to a ClusterIP with no rules may hang instead of being refused.
const fetchTimeout = time.Second

// Fetcher is a place in the lab that can make HTTP requests: a [Host], a [Node] or a [Pod].
type Fetcher interface {
	// Fetch gets a URL over a new connection, and returns the answer without its last newline.
	Fetch(ctx context.Context, url string) (string, error)
}

// Fetch gets a URL from the host's network, and gives up after a second. It suits a wait, which tries again.
func (h *Host) Fetch(ctx context.Context, url string) (string, error) {
	return h.fetch(ctx, url, fetchTimeout, h.Dial)
}

// Patiently returns the host as a client for a request that must succeed the first time. The request fails if its
// first SYN is dropped or refused, but it gives a busy machine 30 seconds to answer.
func (h *Host) Patiently() Fetcher { return patientClient{h} }

type patientClient struct{ host *Host }

func (p patientClient) Fetch(ctx context.Context, url string) (string, error) {
	return p.host.fetch(ctx, url, 30*fetchTimeout, p.dial)
}

func (p patientClient) dial(ctx context.Context, _, address string) (conn net.Conn, err error) {
	err = p.host.InNetwork(func() error {
		conn, err = strictdial.Dial(ctx, address)
		return err
	})
	return conn, err
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

func (m *machine) fetch(ctx context.Context, url string, timeout time.Duration, dial dialFunc) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Transport{
		DisableKeepAlives: true,
		// The context that the transport passes would let the dial outlive the request.
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			return dial(ctx, network, address)
		},
	}).RoundTrip(request)
	if err != nil {
		return "", fmt.Errorf("%s from %s: %w", url, m.Name, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	answer := strings.TrimSuffix(string(body), "\n")
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, answer)
	}
	return answer, err
}
