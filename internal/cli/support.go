package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/dynamic"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/cli/bundle"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/simulate"
)

func supportBundleCommand(s *session) *cobra.Command {
	var (
		file  string
		nodes []string
	)
	cmd := &cobra.Command{
		Use:               "support-bundle",
		Short:             "Write one archive with the evidence for a ticket, and no secrets",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return s.supportBundle(cmd.Context(), file, nodes) },
	}
	cmd.Flags().StringVar(&file, "file", "", "Archive to create (default mooring-support-TIME.tar.gz)")
	cmd.Flags().StringSliceVar(&nodes, "node", nil, "Take the logs on these nodes first")
	_ = cmd.RegisterFlagCompletionFunc("node", s.completeNames(nodeResource)) // the flag exists
	return s.withOutput(cmd)
}

type supportReport struct {
	File    string       `json:"file"`
	Missing []bundle.Gap `json:"missing"`
	readErrors
}

func (s *session) supportBundle(ctx context.Context, path string, nodes []string) error {
	now := time.Now()
	folder := "mooring-support-" + now.UTC().Format("20060102-150405")
	path = cmp.Or(path, folder+".tar.gz")
	// An existing file would keep its mode, and might be a link to somewhere public.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists: delete it, or name another file with --file", path)
	} else if err != nil {
		return fmt.Errorf("%w; name another file with --file", err)
	}
	b, err := s.collectBundle(ctx, nodes)
	if err == nil {
		err = b.Write(file, folder, now)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}

	r := &supportReport{File: path, Missing: orEmpty(b.Gaps())}
	for _, gap := range r.Missing {
		if !gap.Log {
			r.addError(errors.New(gap.Why))
		}
	}
	return s.printReport(r, r.readErrors, false)
}

func (s *session) collectBundle(ctx context.Context, first []string) (*bundle.Bundle, error) {
	c, err := s.simulate(ctx, simulate.Proposal{})
	if err != nil {
		return nil, err
	}
	for _, name := range first {
		if c.Node(name) == nil {
			return nil, noSuchNode(c, name)
		}
	}
	config, err := s.restConfig()
	if err != nil {
		return nil, err
	}
	client, err := s.client()
	if err != nil {
		return nil, err
	}
	dynamicClient, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	s.progress.Linef("Collecting from %s...", plural(len(c.Nodes), "node"))
	b := bundle.New(client, dynamicClient, s.namespace)
	b.Collect(ctx, byInterest(c, first))

	status, err := s.statusOf(ctx, c, nil)
	if err != nil {
		return nil, err
	}
	reported := map[string]*facts.Facts{}
	for _, n := range c.Nodes {
		reported[n.Name] = n.Facts
	}
	add := func(name string, print func(*screen.Printer)) {
		var text strings.Builder
		print(screen.New(&text))
		b.Add(name, text.String())
	}
	add("status.txt", status.text)
	add("status.json", func(p *screen.Printer) { p.JSON(status) })
	add("versions.json", func(p *screen.Printer) { p.JSON(versionsOf(c)) })
	add("facts.json", func(p *screen.Printer) { p.JSON(reported) })
	return b, ctx.Err()
}

// byInterest orders the nodes for their logs: those that were named, those in trouble, those in a Site, and the rest.
func byInterest(c *simulate.Cluster, named []string) []bundle.Node {
	var ranks [4][]bundle.Node
	for i := range c.Nodes {
		n := &c.Nodes[i]
		rank := slices.Index([]bool{slices.Contains(named, n.Name), len(nodeProblems(n)) > 0, n.Stored.Site != "", true}, true)
		ranks[rank] = append(ranks[rank], bundle.Node{Name: n.Name, Offline: n.Offline})
	}
	return slices.Concat(ranks[:]...)
}

func (r *supportReport) text(p *screen.Printer) {
	p.Linef("Wrote %s. It holds names and addresses from your cluster: read it before you share it.", screen.Bold(r.File))
	var missing []string
	for _, gap := range r.Missing {
		missing = append(missing, gap.What)
	}
	if len(missing) > 0 {
		p.Linef("It lacks %s. Its missing.txt says why.", screen.Warning(shortList(missing)))
	}
}
