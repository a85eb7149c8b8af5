package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/cli/proposal"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/simulate"
)

const (
	// slowRead is how long a read may take before the user hears of it.
	slowRead = 2 * time.Second
	// completionTimeout keeps a dead cluster from hanging the shell.
	completionTimeout = 3 * time.Second
)

func (s *session) survey(ctx context.Context, proposed simulate.Proposal) (*simulate.Cluster, error) {
	config, err := s.restConfig()
	if err != nil {
		return nil, err
	}
	defer time.AfterFunc(slowRead, func() { s.progress.Linef("Reading the cluster at %s...", config.Host) }).Stop()
	return simulate.Run(ctx, config, s.namespace, proposed)
}

// gaps is the part of a report that says what it had to do without.
type gaps struct {
	Unread []string `json:"unread,omitempty"`
}

// note records an error, if there is one.
func (g *gaps) note(err error) {
	if err != nil && !slices.Contains(g.Unread, err.Error()) {
		g.Unread = append(g.Unread, err.Error())
	}
}

// conclude prints a report, and returns what sets the exit code.
func (s *session) conclude(r report, g gaps, findings bool) error {
	s.print(r)
	for _, unread := range g.Unread {
		s.progress.Linef("%s %s", screen.Doubt("could not read:"), unread)
	}
	switch {
	case len(g.Unread) > 0:
		return errIncomplete
	case findings:
		return errFindings
	}
	return nil
}

// fileFlag is --filename.
type fileFlag []string

func (f *fileFlag) addTo(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP((*[]string)(f), "filename", "f", nil, "File or folder with Sites or a config, to use in place of the stored ones; - is standard input")
	_ = cmd.MarkFlagFilename("filename", proposal.Extensions...) // the flag exists
}

func (f fileFlag) read(s *session) (simulate.Proposal, error) {
	proposed, skipped, err := proposal.Read(f, s.streams.In)
	if len(skipped) > 0 {
		s.progress.Linef("Skipping what is neither a Site nor the config: %s.", few(skipped))
	}
	return proposed, err
}

// siteFlag is --site. Empty means all Sites, and the nodes outside them.
type siteFlag []string

func (f *siteFlag) addTo(cmd *cobra.Command, s *session) {
	cmd.Flags().StringSliceVar((*[]string)(f), "site", nil, "Only these Sites")
	_ = cmd.RegisterFlagCompletionFunc("site", s.completeNames(v1alpha1.SiteResource)) // the flag exists
}

// narrow drops the other Sites and their nodes.
func (f siteFlag) narrow(c *simulate.Cluster) error {
	if len(f) == 0 {
		return nil
	}
	for _, name := range f {
		if c.Site(name) == nil && c.Planned {
			return noSuchSite(c, name)
		}
	}
	c.Sites = slices.DeleteFunc(c.Sites, func(site simulate.Site) bool { return !slices.Contains(f, site.Name) })
	c.Nodes = slices.DeleteFunc(c.Nodes, func(n simulate.Node) bool { return !slices.ContainsFunc(f, n.In) })
	return nil
}

func noSuchSite(c *simulate.Cluster, name string) error {
	var names []string
	for _, site := range c.Sites {
		names = append(names, site.Name)
	}
	if len(names) == 0 {
		return absent(c, fmt.Errorf("there is no Site %q, nor any other", name))
	}
	return absent(c, fmt.Errorf("there is no Site %q, only %s", name, few(names)))
}

func noSuchNode(c *simulate.Cluster, name string) error {
	if len(c.Nodes) > 0 {
		c = &simulate.Cluster{Planned: true} // the Nodes were read
	}
	return absent(c, fmt.Errorf("there is no node %q; kubectl mooring nodes lists them", name))
}

// absent returns err, unless the object may only be missing from what could be read.
func absent(c *simulate.Cluster, err error) error {
	if !c.Planned {
		return fmt.Errorf("could not read: %s", strings.Join(c.Unread, "\n"))
	}
	return err
}

func (s *session) completeNames(resource schema.GroupVersionResource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		config, err := s.restConfig()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		client, err := metadata.NewForConfig(config)
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		list, err := client.Resource(resource).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		for _, item := range list.Items {
			if strings.HasPrefix(item.Name, prefix) {
				names = append(names, item.Name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// oneName makes a command take a single name, which the shell can complete.
func (s *session) oneName(cmd *cobra.Command, resource schema.GroupVersionResource) {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("give one name: %s", cmd.UseLine())
		}
		return nil
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return s.completeNames(resource)(cmd, args, prefix)
	}
}
