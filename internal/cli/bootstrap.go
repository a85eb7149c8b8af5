package cli

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/mooring-dev/mooring/bootstrap"
)

func bootstrapCommand(s *session) *cobra.Command {
	var f machineFlags
	options := &f.options
	cmd := &cobra.Command{
		Use:   "bootstrap --site NAME",
		Short: "Print a script that joins a Linux machine to a Site",
		Long: `Print a script that joins a Linux machine to a Site.

It makes a bootstrap token that is good for one machine, and the RBAC for joining.
Run the script as root on the machine; it has a --help of its own. A machine that
has joined keeps the value of each flag that a later script does not give.`,
		Example: `  kubectl mooring bootstrap --site factory | ssh press-1 sudo bash -s
  kubectl mooring bootstrap --site aws --format cloud-init --mirror https://mirror.example --label nodeGroup=gpu > user-data
  kubectl mooring bootstrap --site factory --format kubelet-args`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.read(cmd, s); err != nil {
				return err
			}
			return s.bootstrap(cmd, *options)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar((*string)(&options.Format), "format", string(bootstrap.FormatScript), "script, cloud-init, kubelet-args, token or programs")
	f.addTo(cmd, s)
	flags.StringVar(&options.TokenFile, "token-file", "", "Embed no token: read it from this file on the machine")
	flags.StringVar(&options.TokenCommand, "token-command", "", "Embed no token: get it from this shell command on the machine")
	flags.BoolVar(&options.NoToken, "no-token", false, "Make no token: the script can upgrade or reset a joined node")
	flags.StringSliceVar(&options.Forget, "forget", nil, "Flags whose remembered values a joined machine should drop")
	_ = cmd.RegisterFlagCompletionFunc("format", completeChoices( // the flag exists
		string(bootstrap.FormatScript), string(bootstrap.FormatCloudInit), string(bootstrap.FormatKubeletArgs), string(bootstrap.FormatToken),
		string(bootstrap.FormatPrograms)))
	return cmd
}

func (s *session) bootstrap(cmd *cobra.Command, options bootstrap.Options) error {
	config, err := s.restConfig()
	if err != nil && options.Format != bootstrap.FormatPrograms {
		return err
	}
	result, err := bootstrap.Generate(cmd.Context(), config, options)
	if err != nil {
		return err
	}
	if result.TokenSecret != "" {
		if err := makePrivate(s.streams.Out); err != nil {
			s.progress.Linef("The output holds a token, and others may be able to read it: %s", err.Error())
		}
	}
	for _, note := range result.Notes {
		s.progress.Linef("%s", note)
	}
	// s.out would escape control characters, and the script must be written byte for byte.
	if _, err := io.WriteString(s.streams.Out, result.Output); err != nil {
		return fmt.Errorf("writing the output: %w", err)
	}
	return nil
}

// printFailedScript follows any failure of the bootstrap command, a mistyped flag included. The other end of a pipe
// would otherwise run an empty script, and report success.
func (s *session) printFailedScript(cmd *cobra.Command) {
	if file, ok := s.streams.Out.(*os.File); cmd.Name() != "bootstrap" || ok && term.IsTerminal(int(file.Fd())) {
		return
	}
	if format := cmd.Flag("format").Value.String(); format == string(bootstrap.FormatScript) || !slices.Contains(bootstrap.Formats, bootstrap.Format(format)) {
		_, _ = io.WriteString(s.streams.Out, bootstrap.FailedScript) // the error that caused this is reported anyway
	}
}

// makePrivate removes the group's and others' permissions if out is a regular file, as with "> join.sh".
func makePrivate(out io.Writer) error {
	file, ok := out.(*os.File)
	if !ok {
		return nil
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	return file.Chmod(info.Mode().Perm() &^ 0o077)
}
