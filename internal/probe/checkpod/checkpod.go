// Package checkpod is the body of a `kubectl mooring check` pod, which is itself the endpoint of a newly created Service.
// Reaching itself through that Service depends only on the node's proxy, so it also works behind NAT.
package checkpod

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mooring-dev/mooring/internal/probe"
)

const (
	// localTimeout is for the pod's connections to itself. It is short because a connection opened before the
	// proxy wrote its rules never succeeds, so it is better to start a new one.
	localTimeout = 300 * time.Millisecond
	// remoteTimeout leaves time to retransmit a lost SYN.
	remoteTimeout = 3 * time.Second
	// serviceTries connections find one bad endpoint of two in 255 runs of 256.
	serviceTries = 8
)

// Task says what to reach. It is the probe's one argument, as JSON.
type Task struct {
	// NewService holds the ClusterIPs of the Service created for the check. Its endpoints listen on the same port,
	// and answer with Token.
	NewService []netip.AddrPort `json:"fresh"`
	Token      string           `json:"token"`
	// SyncTimeout is how long the node's proxy may take to program the new Service.
	SyncTimeout time.Duration `json:"patience"`

	// Service holds the ClusterIPs of an existing Service to test, if the user named one.
	Service   []netip.AddrPort `json:"service,omitempty"`
	Endpoints []netip.AddrPort `json:"endpoints,omitempty"`
	// TLS is set if a handshake with the Service must finish. A path that carries only small packets lets it connect.
	TLS bool `json:"tls,omitempty"`
}

// Report is the pod's termination message, as JSON.
type Report struct {
	NewService []Attempt `json:"fresh"`
	Service    []Attempt `json:"service,omitempty"`
	// Endpoints are tried only if the Service fails.
	Endpoints []Attempt `json:"endpoints,omitempty"`
}

// Attempt is the outcome of probing one address.
type Attempt struct {
	Address netip.AddrPort `json:"address"`
	Outcome probe.Outcome  `json:"outcome"`
}

// Failed reports whether the address did not answer as it should.
func (a Attempt) Failed() bool { return a.Outcome.Failed() }

// Run does the task, in those IP families in which the pod has an address of its own.
func Run(ctx context.Context, task Task, own []netip.Addr) (Report, error) {
	usable := func(addresses []netip.AddrPort) []netip.AddrPort {
		return slices.DeleteFunc(slices.Clone(addresses), func(a netip.AddrPort) bool {
			return !slices.ContainsFunc(own, func(ip netip.Addr) bool { return ip.Is4() == a.Addr().Is4() })
		})
	}
	newService, service := usable(task.NewService), usable(task.Service)
	if len(newService) == 0 || len(service) == 0 && len(task.Service) > 0 {
		return Report{}, errors.New("the pod has no address in the Service's IP family")
	}
	// In the host's network, a listener on every address would include the public ones.
	for _, ip := range own {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", netip.AddrPortFrom(ip, newService[0].Port()).String())
		if err != nil {
			return Report{}, err
		}
		defer listener.Close()
		go serve(listener, task.Token)
	}

	var r Report
	deadline := time.Now().Add(task.SyncTimeout)
	r.NewService = tryAll(newService, func(address netip.AddrPort) probe.Outcome {
		for {
			pace := time.After(localTimeout / 3)
			if outcome := try(ctx, address, task.Token, localTimeout); outcome == probe.Answered || ctx.Err() != nil {
				return outcome
			}
			if <-pace; time.Now().After(deadline) {
				return try(ctx, address, task.Token, time.Second)
			}
		}
	})

	connect := func(address netip.AddrPort) probe.Outcome { return try(ctx, address, "", remoteTimeout) }
	if task.TLS {
		connect = func(address netip.AddrPort) probe.Outcome { return shakeHands(ctx, address) }
	}
	r.Service = tryAll(service, func(address netip.AddrPort) probe.Outcome {
		tries := tryAll(slices.Repeat([]netip.AddrPort{address}, serviceTries), connect)
		return tries[max(0, slices.IndexFunc(tries, Attempt.Failed))].Outcome
	})
	if slices.ContainsFunc(r.Service, Attempt.Failed) {
		r.Endpoints = tryAll(usable(task.Endpoints), connect)
	}
	return r, ctx.Err()
}

func serve(listener net.Listener, token string) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_, _ = io.WriteString(conn, token) // never blocks, and the client notices a failed write
		conn.Close()
	}
}

func tryAll(addresses []netip.AddrPort, try func(netip.AddrPort) probe.Outcome) []Attempt {
	attempts := make([]Attempt, len(addresses))
	var wg sync.WaitGroup
	for i, address := range addresses {
		wg.Go(func() { attempts[i] = Attempt{address, try(address)} })
	}
	wg.Wait()
	return attempts
}

// try opens a new connection and expects to read the token, which may be empty.
func try(ctx context.Context, address netip.AddrPort, token string, timeout time.Duration) probe.Outcome {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, outcome := probe.Dial(ctx, "tcp", address)
	if outcome.Failed() {
		return outcome
	}
	defer conn.Close()
	answer := make([]byte, len(token))
	_ = conn.SetDeadline(time.Now().Add(timeout)) // fails only on a closed connection
	if _, err := io.ReadFull(conn, answer); err != nil || string(answer) != token {
		return probe.WrongServer
	}
	return probe.Answered
}

// shakeHands finishes a TLS handshake. The pod has no CA to verify it with, and sends nothing over it.
func shakeHands(ctx context.Context, address netip.AddrPort) probe.Outcome {
	dialing, cancel := context.WithTimeout(ctx, remoteTimeout)
	defer cancel()
	conn, outcome := probe.Dial(dialing, "tcp", address)
	if outcome.Failed() {
		return outcome
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(remoteTimeout)) // fails only on a closed connection
	if outcome = probe.OutcomeOf(tls.Client(conn, &tls.Config{InsecureSkipVerify: true}).HandshakeContext(ctx)); outcome == probe.TimedOut {
		return probe.Stalled
	}
	return outcome
}
