// Command agent reports on the host that it runs on. See docs/facts.md.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mooring-dev/mooring/agent"
	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/logging"
	"github.com/mooring-dev/mooring/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := rootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "agent:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:               "agent",
		Short:             "Report this host's cloud, Service proxies and labels",
		Version:           version.String(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(factsCommand(), runCommand(), probeCommand(), copyCloudCommand())
	return root
}

const hostRootUsage = "folder under which the host's files are read"

func factsCommand() *cobra.Command {
	var hostRoot string
	cmd := &cobra.Command{
		Use:   "facts",
		Short: "Print the facts once; needs no cluster, and changes nothing",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := json.NewEncoder(cmd.OutOrStdout())
			out.SetIndent("", "  ")
			return out.Encode(agent.Inspect(cmd.Context(), hostRoot))
		},
	}
	cmd.Flags().StringVar(&hostRoot, "host-root", "/", hostRootUsage)
	return cmd
}

// copyCloudCommand is hidden, because only the agent's init container runs it.
func copyCloudCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "copy-cloud HOST_ROOT FOLDER",
		Short:  "Copy the cloud's name, region, zone and instance type from cloud-init's instance data",
		Hidden: true,
		Args:   cobra.ExactArgs(2),
		RunE:   func(cmd *cobra.Command, args []string) error { return agent.CopyCloud(cmd.Context(), args[0], args[1]) },
	}
}

func runCommand() *cobra.Command {
	var (
		opts     agent.Options
		logLevel string
	)
	cmd := &cobra.Command{
		Use:   "run --node-name NAME",
		Short: "Keep the facts on this host's Node",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			level, err := logging.ParseLevel(logLevel)
			if err != nil {
				return fmt.Errorf("--log-level: %w", err)
			}
			if _, _, err := net.SplitHostPort(opts.Listen); err != nil && opts.Listen != "" {
				return fmt.Errorf("--listen: %q is not an address: write :PORT or HOST:PORT", opts.Listen)
			}
			opts.Log = logging.New(cmd.ErrOrStderr(), level)
			reduceMemoryUse()
			return agent.Run(cmd.Context(), opts)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.NodeName, "node-name", "", "name of this host's Node")
	flags.StringVar(&opts.HostRoot, "host-root", "/", hostRootUsage)
	flags.StringVar(&opts.Kubeconfig, "kubeconfig", "", "kubeconfig to use in place of the pod's credentials")
	flags.StringVar(&opts.APIServer, "api-server", "", "https address of the API server, in place of the one that the coordinator finds")
	flags.StringVar(&opts.Namespace, "namespace", api.DefaultNamespace, "namespace of the ConfigMap "+api.StateName)
	flags.StringVar(&opts.StateDir, "state-dir", state.DefaultDir, "folder at which that ConfigMap is mounted")
	flags.StringVar(&opts.Listen, "listen", "127.0.0.1:10359", "address for /metrics, /healthz and /readyz; empty for none")
	flags.BoolVar(&opts.ListenOnNode, "listen-on-node", false, "also serve that port on the Node's address, and follow it when it changes")
	flags.StringVar(&logLevel, "log-level", "info", "debug, info, warn or error")
	return cmd
}

// reduceMemoryUse tunes the Go runtime for a mostly idle program that runs on every node. By default the
// runtime keeps caches for each core, and lets the heap reach 4 MiB before it collects garbage.
func reduceMemoryUse() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}
