// Package lend lets the agent send packets from a pod's network namespace, with no privilege to enter it.
// The probe, which runs in that pod, connects to a Unix socket of the agent and sends a Hello. It then answers
// each request, which is the name of a network such as "tcp4", with a new socket of its own.
// The channel is a file on the host, so it works when the pod network does not.
package lend

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/mooring-dev/mooring/internal/wake"
)

const (
	// SocketPath is where the agent listens, on the host.
	SocketPath = "/run/mooring-probe/agent.sock"
	// ProbeUID is the user that the probe runs as.
	ProbeUID = 65532

	// channel keeps the boundaries of messages.
	channel = "unixpacket"
	// redialPause is short, because a restarted agent checks nothing from a pod until the probe is back.
	redialPause = 500 * time.Millisecond
)

// Hello is what the probe knows of its pod.
type Hello struct {
	Addresses []netip.Addr `json:"addresses"`
	// ResolvConf is the text of /etc/resolv.conf.
	ResolvConf string `json:"resolvConf"`
}

// Lend serves the agent that listens at path, and each one after it, until ctx ends.
// It calls report with nil when it connects, and with the error when that changes.
func Lend(ctx context.Context, path string, hello Hello, report func(error)) {
	last := ""
	for running := true; running; running = wake.Sleep(ctx, redialPause) {
		conn, err := net.DialUnix(channel, nil, &net.UnixAddr{Name: path})
		if err == nil {
			report(nil)
			last, err = "", serve(ctx, conn, hello)
		}
		if err.Error() != last && ctx.Err() == nil {
			last = err.Error()
			report(err)
		}
	}
}

// serve always ends with an error.
func serve(ctx context.Context, conn *net.UnixConn, hello Hello) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := json.NewEncoder(conn).Encode(hello); err != nil {
		return err
	}
	for request := make([]byte, 16); ; {
		n, err := conn.Read(request)
		if err != nil {
			return fmt.Errorf("the agent hung up: %w", err)
		}
		if err := sendSocket(conn, string(request[:n])); err != nil {
			return err
		}
	}
}
