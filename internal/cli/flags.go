package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/cli/proposal"
	"github.com/mooring-dev/mooring/internal/simulate"
)

// format is the value of --output.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if format(value) != formatText && format(value) != formatJSON {
		return errors.New("write text or json")
	}
	*f = format(value)
	return nil
}

// withOutput adds --output to a command.
func (s *session) withOutput(cmd *cobra.Command) *cobra.Command {
	s.format = formatText
	cmd.Flags().VarP(&s.format, "output", "o", "text or json")
	_ = cmd.RegisterFlagCompletionFunc("output", completeChoices(string(formatText), string(formatJSON))) // the flag exists
	return cmd
}

// fileFlag is the value of --filename.
type fileFlag []string

func (f *fileFlag) addTo(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP((*[]string)(f), "filename", "f", nil, "File or folder with Sites or a config, to use in place of the stored ones; - is standard input")
	_ = cmd.MarkFlagFilename("filename", proposal.Extensions...) // the flag exists
}

func (f fileFlag) read(s *session) (simulate.Proposal, error) {
	proposed, skipped, err := proposal.Read(f, s.streams.In)
	if len(skipped) > 0 {
		s.progress.Linef("Skipping what is neither a Site nor the config: %s.", shortList(skipped))
	}
	return proposed, err
}

// siteFlag is the value of --site. Empty means all Sites, and the nodes outside them.
type siteFlag []string

func (f *siteFlag) addTo(cmd *cobra.Command, s *session) {
	cmd.Flags().StringSliceVar((*[]string)(f), "site", nil, "Only these Sites")
	_ = cmd.RegisterFlagCompletionFunc("site", s.completeNames(v1alpha1.SiteResource)) // the flag exists
}

// filter removes from c the Sites that were not named, and their nodes.
func (f siteFlag) filter(c *simulate.Cluster) error {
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
		return notFound(c, fmt.Errorf("there is no Site %q, nor any other", name))
	}
	return notFound(c, fmt.Errorf("there is no Site %q, only %s", name, shortList(names)))
}

func noSuchNode(c *simulate.Cluster, name string) error {
	if len(c.Nodes) > 0 {
		c = &simulate.Cluster{Planned: true} // the Nodes were listed, so other read errors do not matter
	}
	return notFound(c, fmt.Errorf("there is no node %q; kubectl mooring nodes lists them", name))
}

// notFound returns err, which says that an object does not exist. If the cluster could not be read in full,
// the object may exist after all, so it returns the read errors instead.
func notFound(c *simulate.Cluster, err error) error {
	if !c.Planned {
		return fmt.Errorf("could not read: %s", strings.Join(c.Unread, "\n"))
	}
	return err
}
