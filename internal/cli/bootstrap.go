package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/bootstrap"
	"github.com/mooring-dev/mooring/internal/cli/proposal"
)

func bootstrapCommand(s *session) *cobra.Command {
	var (
		options   bootstrap.Options
		siteFiles []string
		checksums string
		gate      bool
	)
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
			if cmd.Flags().Changed("gate") {
				options.Gate = &gate
			}
			if options.TTL == 0 {
				return errors.New("--ttl: a token must expire; for machines that start months from now, see --token-command")
			}
			if err := s.readBootstrapFiles(&options, siteFiles, checksums); err != nil {
				return err
			}
			return s.bootstrap(cmd, options)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&options.Site, "site", "", "Site that the machine is to join")
	flags.StringVar((*string)(&options.Format), "format", string(bootstrap.FormatScript), "script, cloud-init, kubelet-args, token or programs")
	flags.StringArrayVarP(&siteFiles, "filename", "f", nil, "Manifest with Sites that are not applied yet")

	flags.StringArrayVar(&options.Labels, "label", nil, "Label for the Node, as KEY=VALUE")
	flags.StringArrayVar(&options.Taints, "taint", nil, "Taint for the Node, as KEY[=VALUE]:EFFECT")
	flags.BoolVar(&gate, "gate", true, "Keep workloads off the node until its Services work")
	flags.StringArrayVar(&options.HostLabels, "host-label", nil, "Line for /etc/mooring/labels.d, as KEY=VALUE")
	flags.StringVar(&options.NodeName, "node-name", "", "Name of the Node (default: the machine's host name)")
	flags.StringSliceVar(&options.NodeIPs, "node-ip", nil, "Address of the Node, or one of each IP family (default: the machine's address in the Site)")
	flags.StringVar(&options.NodeInterface, "node-interface", "", "Interface to take the Node's address from")
	flags.StringVar(&options.ProviderID, "provider-id", "", "The Node's spec.providerID")

	flags.DurationVar(&options.TTL, "ttl", bootstrap.DefaultTTL, "How long the token lasts")
	flags.StringVar(&options.TokenFile, "token-file", "", "Embed no token: read it from this file on the machine")
	flags.StringVar(&options.TokenCommand, "token-command", "", "Embed no token: get it from this shell command on the machine")
	flags.BoolVar(&options.NoToken, "no-token", false, "Make no token: the script can upgrade or reset a joined node")

	flags.StringVar(&options.APIServer, "api-server", "", "Address at which the machine reaches the API server (default: discovered)")
	flags.StringSliceVar(&options.ClusterDNS, "cluster-dns", nil, "Address of cluster DNS (default: discovered)")
	flags.StringVar(&options.ClusterDomain, "cluster-domain", "", "The cluster's DNS domain (default: discovered)")
	flags.StringVar(&options.KubeletVersion, "kubelet-version", "", "Version of the kubelet (default: the API server's)")

	flags.StringVar(&options.Mirror, "mirror", "", "URL, or folder on the machine, to download from instead of upstream")
	flags.StringVar(&checksums, "checksums", "", "File with the output of sha256sum in the mirror's root; overrides the pinned checksums")
	flags.StringVar(&options.RegistryMirror, "registry-mirror", "", "URL of a mirror for all image registries")
	flags.StringVar(&options.PauseImage, "pause-image", "", "Image for pods' sandboxes")
	flags.StringArrayVar(&options.ImageArchives, "image-archive", nil, "URL, or path on the machine, of an image archive to import")
	flags.StringSliceVar(&options.Skip, "skip", nil, "Preflight checks to leave out")
	flags.StringSliceVar(&options.Forget, "forget", nil, "Flags whose remembered values a joined machine should drop")

	_ = cmd.RegisterFlagCompletionFunc("site", s.completeNames(v1alpha1.SiteResource)) // the flags exist
	_ = cmd.RegisterFlagCompletionFunc("format", completeChoices(
		string(bootstrap.FormatScript), string(bootstrap.FormatCloudInit), string(bootstrap.FormatKubeletArgs), string(bootstrap.FormatToken),
		string(bootstrap.FormatPrograms)))
	return cmd
}

func (s *session) readBootstrapFiles(options *bootstrap.Options, siteFiles []string, checksums string) error {
	pending, _, err := proposal.Read(siteFiles, s.streams.In)
	if err != nil {
		return fmt.Errorf("--filename: %w", err)
	}
	options.PendingSites = pending.Sites
	if checksums == "" {
		return nil
	}
	if options.Checksums, err = os.ReadFile(checksums); err != nil {
		return fmt.Errorf("--checksums: %w", err)
	}
	return nil
}

func (s *session) bootstrap(cmd *cobra.Command, options bootstrap.Options) error {
	config, err := s.restConfig()
	if err != nil && options.Format != bootstrap.FormatPrograms {
		return err
	}
	options.Namespace = s.namespace
	result, err := bootstrap.Generate(cmd.Context(), config, options)
	if err != nil {
		return err
	}
	if result.Secret {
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
