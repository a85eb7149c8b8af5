// Command network is the data path of the pod network. See docs/pod-network.md.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/logging"
	"github.com/mooring-dev/mooring/internal/version"
	"github.com/mooring-dev/mooring/network"
)

// gcPercent suits a program that is mostly idle, and runs on every node.
const gcPercent = 50

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := rootCommand().ExecuteContext(ctx)
	interrupted := ctx.Err() != nil
	if stop(); err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "network:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	var (
		common   network.Options
		logLevel string
	)
	root := &cobra.Command{
		Use:               "network",
		Short:             "Connect pods behind NAT to the rest of the cluster",
		Version:           version.String(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			level, err := logging.ParseLevel(logLevel)
			if err != nil {
				return fmt.Errorf("--log-level: %w", err)
			}
			common.Log = logging.New(cmd.ErrOrStderr(), level)
			return nil
		},
	}
	flags := root.PersistentFlags()
	flags.StringVar(&common.Namespace, "namespace", api.DefaultNamespace, "namespace of the member list")
	flags.StringVar(&common.StateDir, "state-dir", state.DefaultDir, "folder at which the ConfigMap "+api.StateName+" is mounted")
	flags.StringVar(&common.Kubeconfig, "kubeconfig", "", "kubeconfig to use in place of the pod's credentials")
	flags.StringVar(&common.Root, "root", "/", "folder under which files are written")
	flags.StringVar(&common.Listen, "listen", "127.0.0.1:10360", "address for /metrics and /readyz")
	flags.StringVar(&logLevel, "log-level", "info", "debug, info, warn or error")
	root.AddCommand(daemonCommand(&common), hubCommand(&common), tryCommand(), &cobra.Command{
		Use:   "prepare-hub",
		Short: "Switch forwarding on in the hub's pod",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return network.PrepareHub() },
	})
	return root
}

func daemonCommand(common *network.Options) *cobra.Command {
	var opts network.DaemonOptions
	cmd := &cobra.Command{
		Use:   "daemon --node-name NAME",
		Short: "Keep this host in the pod network",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts.Options = *common
			return network.RunDaemon(cmd.Context(), opts)
		},
	}
	cmd.Flags().StringVar(&opts.NodeName, "node-name", "", "name of this host's Node")
	cmd.Flags().StringVar(&opts.PluginDir, "plugin-dir", "/usr/local/lib/cni", "folder of the CNI plugins to install")
	return cmd
}

func hubCommand(common *network.Options) *cobra.Command {
	var opts network.HubOptions
	cmd := &cobra.Command{
		Use:   "hub --key-file FILE --public-key KEY",
		Short: "Forward between the members, and into the provider's network",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts.Options = *common
			return network.RunHub(cmd.Context(), opts)
		},
	}
	cmd.Flags().StringVar(&opts.KeyFile, "key-file", "", "file that holds the hub's private key")
	cmd.Flags().StringVar(&opts.PublicKey, "public-key", "", "the public key that the members expect")
	return cmd
}
