package network

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/mooring-dev/mooring/internal/probe"
)

// tryTimeout leaves time to retransmit a lost SYN.
const tryTimeout = 5 * time.Second

// Try has each echo server send back more than one packet holds, for kubectl mooring check --network.
func Try(ctx context.Context, addresses []netip.AddrPort) []probe.Outcome {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	outcomes := make([]probe.Outcome, len(addresses))
	var trying sync.WaitGroup
	for i, address := range addresses {
		trying.Go(func() { outcomes[i] = echo(ctx, address) })
	}
	trying.Wait()
	return outcomes
}

func echo(ctx context.Context, address netip.AddrPort) probe.Outcome {
	conn, outcome := probe.Dial(ctx, "tcp", address)
	if outcome.Failed() {
		return outcome
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(tryTimeout)) // fails only on a closed connection
	err := probe.Echo(conn, probe.MaxEchoBytes)
	if errors.Is(err, probe.ErrNotEcho) {
		return probe.WrongServer
	}
	if outcome = probe.OutcomeOf(err); outcome == probe.TimedOut {
		return probe.Stalled
	}
	return outcome
}

// AwaitCall answers HTTP until the first request, or until ctx ends.
func AwaitCall(ctx context.Context, listener net.Listener) {
	ctx, called := context.WithCancel(ctx)
	defer called()
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { called() }), ReadHeaderTimeout: tryTimeout}
	go server.Serve(listener) //nolint:errcheck // it always ends with an error
	<-ctx.Done()
	_ = server.Shutdown(context.WithoutCancel(ctx)) // this lets the answer go out
}
