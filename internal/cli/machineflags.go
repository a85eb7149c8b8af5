package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/bootstrap"
	"github.com/mooring-dev/mooring/internal/cli/proposal"
)

// machineFlags say how a machine is set up. bootstrap and join take them all, and upgrade those for downloads.
type machineFlags struct {
	options   bootstrap.Options
	siteFiles []string
	checksums string
	gate      bool
}

func (f *machineFlags) addTo(cmd *cobra.Command, s *session) {
	flags, options := cmd.Flags(), &f.options
	flags.StringVar(&options.Site, "site", "", "Site that the machine is to join")
	flags.StringArrayVarP(&f.siteFiles, "filename", "f", nil, "Manifest with Sites that are not applied yet")
	_ = cmd.RegisterFlagCompletionFunc("site", s.completeNames(v1alpha1.SiteResource)) // the flag exists

	flags.StringArrayVar(&options.Labels, "label", nil, "Label for the Node, as KEY=VALUE")
	flags.StringArrayVar(&options.Taints, "taint", nil, "Taint for the Node, as KEY[=VALUE]:EFFECT")
	flags.BoolVar(&f.gate, "gate", true, "Keep workloads off the node until its Services work")
	flags.StringArrayVar(&options.HostLabels, "host-label", nil, "Line for /etc/mooring/labels.d, as KEY=VALUE")
	flags.StringVar(&options.NodeName, "node-name", "", "Name of the Node (default: the machine's host name)")
	flags.StringSliceVar(&options.NodeIPs, "node-ip", nil, "Address of the Node, or one of each IP family (default: the machine's address in the Site)")
	flags.StringVar(&options.NodeInterface, "node-interface", "", "Interface to take the Node's address from")
	flags.StringVar(&options.ProviderID, "provider-id", "", "The Node's spec.providerID")

	flags.StringVar(&options.APIServer, "api-server", "", "Address at which the machine reaches the API server (default: discovered)")
	flags.StringSliceVar(&options.ClusterDNS, "cluster-dns", nil, "Address of cluster DNS (default: discovered)")
	flags.StringVar(&options.ClusterDomain, "cluster-domain", "", "The cluster's DNS domain (default: discovered)")

	f.addDownloadsTo(cmd)
	flags.StringVar(&options.RegistryMirror, "registry-mirror", "", "URL of a mirror for all image registries")
	flags.StringVar(&options.PauseImage, "pause-image", "", "Image for pods' sandboxes")
	flags.StringArrayVar(&options.ImageArchives, "image-archive", nil, "URL, or path on the machine, of an image archive to import")
	flags.DurationVar(&options.TTL, "ttl", bootstrap.DefaultTTL, "How long the token lasts")
}

func (f *machineFlags) addDownloadsTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.options.KubeletVersion, "kubelet-version", "", "Version of the kubelet (default: the API server's)")
	flags.StringVar(&f.options.Mirror, "mirror", "", "URL, or folder on the machine, to download from instead of upstream")
	flags.StringVar(&f.checksums, "checksums", "", "File with the output of sha256sum in the mirror's root; overrides the pinned checksums")
	flags.StringSliceVar(&f.options.Skip, "skip", nil, "Preflight checks to leave out")
}

// read completes the options from the files that the flags name.
func (f *machineFlags) read(cmd *cobra.Command, s *session) error {
	f.options.Namespace = s.namespace
	if cmd.Flags().Changed("gate") {
		f.options.Gate = &f.gate
	}
	if cmd.Flags().Changed("ttl") && f.options.TTL == 0 {
		return errors.New("--ttl: a token must expire; for machines that start months from now, see bootstrap --token-command")
	}
	pending, _, err := proposal.Read(f.siteFiles, s.streams.In)
	if err != nil {
		return fmt.Errorf("--filename: %w", err)
	}
	if f.options.PendingSites = pending.Sites; f.checksums == "" {
		return nil
	}
	if f.options.Checksums, err = os.ReadFile(f.checksums); err != nil {
		return fmt.Errorf("--checksums: %w", err)
	}
	return nil
}
