// Package cli holds the commands of kubectl mooring. Each one gathers a report
// that is plain data, and prints it as text or as JSON.
//
// The managed proxy is the kube-proxy that Mooring runs, in one DaemonSet for each Site, which is a group of nodes.
// Facts are what the agent on a node reports in an annotation. The brake is the coordinator's refusal to take the
// only proxy from many nodes until an operator approves. A finding is anything that makes a command exit with 1.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/version"
)

// Streams are the program's standard input, output and error.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// The exit codes.
const (
	exitOK       = 0
	exitFindings = 1
	exitError    = 2
)

// A command returns one of these after printing its report. They set the exit code, and are not printed.
// Any other error is printed, and exits with exitError.
var (
	errFindings   = errors.New("there are findings")
	errIncomplete = errors.New("not everything could be checked")
)

// completerName is the name under which kubectl asks a plugin for completions.
const completerName = "kubectl_complete-mooring"

// client-go logs errors that it also returns, without escaping them for the terminal, so its log is discarded.
func init() { klog.SetLogger(logr.Discard()) }

// Main runs the command line in argv, and returns the exit code.
func Main(ctx context.Context, argv []string, streams Streams) int {
	args := argv[1:]
	if strings.TrimSuffix(filepath.Base(argv[0]), ".exe") == completerName {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	s := &session{streams: streams, out: screen.New(streams.Out), progress: screen.New(streams.Err)}
	root := rootCommand(s)
	root.SetArgs(args)

	cmd, err := root.ExecuteContextC(ctx)
	if err != nil {
		s.printFailedScript(cmd)
	}
	if failed := s.out.Err(); failed != nil {
		err = fmt.Errorf("writing the output: %w", failed)
	}
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, errFindings):
		return exitFindings
	case errors.Is(err, errIncomplete):
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		s.progress.Linef("Interrupted.")
	default:
		s.progress.Linef("%s %s", screen.Bad("error:"), screen.Lines(strings.ReplaceAll(err.Error(), "\n\t", "\n  "))) // cobra indents its suggestions with tabs
	}
	return exitError
}

func rootCommand(s *session) *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-mooring",
		Short: "See whether ClusterIPs work on every node, and if not, why",
		Long: `See whether ClusterIPs work on every node, and if not, why.

Every command exits with 0 when all is well, with 1 on findings or differences,
and with 2 when it could not check.`,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl mooring"},
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetIn(s.streams.In)
	root.SetOut(s.streams.Out)
	root.SetErr(s.streams.Err)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	s.addClusterFlags(root)
	root.AddCommand(
		statusCommand(s), nodesCommand(s), explainCommand(s), checkCommand(s), planCommand(s),
		approveCommand(s), retryCommand(s), pauseCommand(s), resumeCommand(s), imagesCommand(s), bootstrapCommand(s), uninstallCommand(s),
	)
	root.AddCommand(supportBundleCommand(s), versionCommand(s), joinCommand(s), upgradeCommand(s), retireCommand(s))
	return root
}
