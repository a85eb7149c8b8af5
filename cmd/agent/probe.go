package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"

	"github.com/spf13/cobra"

	"github.com/mooring-dev/mooring/internal/probe/checkpod"
)

// probeCommand is hidden, because only the pods of "kubectl mooring check" run it.
func probeCommand() *cobra.Command {
	var (
		podIPs []string
		report string
	)
	cmd := &cobra.Command{
		Use:    "probe --pod-ips IPS TASK",
		Short:  "Do one node's part of kubectl mooring check",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var task checkpod.Task
			if err := json.Unmarshal([]byte(args[0]), &task); err != nil {
				return fmt.Errorf("the task is malformed: %w", err)
			}
			own := make([]netip.Addr, len(podIPs))
			for i, ip := range podIPs {
				if err := own[i].UnmarshalText([]byte(ip)); err != nil {
					return fmt.Errorf("--pod-ips: %w", err)
				}
			}
			result, err := checkpod.Run(cmd.Context(), task, own)
			if err != nil {
				return err
			}
			message, _ := json.Marshal(result) // nothing in it can fail to encode
			return os.WriteFile(report, message, 0o600)
		},
	}
	cmd.Flags().StringSliceVar(&podIPs, "pod-ips", nil, "the pod's own addresses")
	cmd.Flags().StringVar(&report, "report", "/dev/termination-log", "file that takes the report")
	return cmd
}
