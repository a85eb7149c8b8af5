package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/internal/probe"
	"github.com/mooring-dev/mooring/network"
)

// tryCommand is hidden, because only the pods of kubectl mooring check --network run it.
func tryCommand() *cobra.Command {
	var await time.Duration
	cmd := &cobra.Command{
		Use:    "try ADDRESS...",
		Short:  "Reach echo servers, and write the outcomes to the pod's termination message",
		Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			addresses := make([]netip.AddrPort, len(args))
			for i, arg := range args {
				if addresses[i], err = netip.ParseAddrPort(arg); err != nil {
					return err
				}
			}
			outcomes, _ := json.Marshal(network.Try(cmd.Context(), addresses)) // strings always encode
			if await > 0 {
				listener, err := net.Listen("tcp", fmt.Sprint(":", probe.EchoPort))
				if err != nil {
					return err
				}
				ctx, cancel := context.WithTimeout(cmd.Context(), await)
				defer cancel()
				network.AwaitCall(ctx, listener)
			}
			return os.WriteFile(corev1.TerminationMessagePathDefault, outcomes, 0o644)
		},
	}
	cmd.Flags().DurationVar(&await, "await-call", 0, "how long to wait for an HTTP request afterwards")
	return cmd
}
