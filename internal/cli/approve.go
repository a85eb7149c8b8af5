package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/simulate"
)

func approveCommand(s *session) *cobra.Command {
	var dryRun, yes bool
	cmd := &cobra.Command{
		Use:   "approve SITE",
		Short: "Show what a Site's brake is holding, and release it",
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			c, err := s.simulate(ctx, simulate.Proposal{})
			if err != nil {
				return err
			}
			site := c.Site(args[0])
			if site == nil {
				return noSuchSite(c, args[0])
			}
			r, err := newApproveReport(c, site)
			if err != nil {
				return err
			}
			if r.ID == "" || dryRun {
				return s.printReport(r, r.readErrors, r.ID != "")
			}
			if err := s.confirm(ctx, yes, r.text, "Take their proxy away?"); err != nil {
				return err
			}
			// The id identifies the change that was shown, so the approval releases no other, even if the Site has changed since.
			if err := s.annotateSite(ctx, site.Name, api.AnnotationApprove, &r.ID); err != nil {
				return err
			}
			r.Approved = true
			// The approval is written, so exit with 0 even if some reads failed.
			_ = s.printReport(r, r.readErrors, false)
			return nil
		},
	}
	s.requireOneName(cmd, v1alpha1.SiteResource)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "Only show what is held")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "Do not ask, even at a terminal")
	return s.withOutput(cmd)
}

type approveReport struct {
	Site string `json:"site"`
	// ID is empty if the brake holds nothing.
	ID       string     `json:"id"`
	Count    int32      `json:"count"`
	Nodes    []heldNode `json:"nodes"`
	Approved bool       `json:"approved"`
	Paused   bool       `json:"paused"`
	readErrors
}

type heldNode struct {
	Name     string `json:"name"`
	Evidence string `json:"evidence"`
}

func newApproveReport(c *simulate.Cluster, site *simulate.Site) (*approveReport, error) {
	r := &approveReport{Site: site.Name, Nodes: []heldNode{}, Paused: site.Paused || c.Config.Paused, readErrors: readErrors{c.Unread}}
	for _, n := range c.Nodes {
		if n.Stored.Site == site.Name && n.Planned.Reason == api.ReasonHeld {
			r.Nodes = append(r.Nodes, heldNode{n.Name, n.Evidence})
		}
	}
	switch brake := site.Status.Brake; {
	case site.Stored == nil && len(r.Nodes) > 0:
		return nil, fmt.Errorf("the Site %s is gone, and its DaemonSet still serves %s: to release them, delete DaemonSet %s",
			site.Name, plural(len(r.Nodes), "node"), api.DaemonSetName(site.Name))
	case brake.ID == "":
	case brake.ID != site.Stored.Status.Brake.ID:
		return nil, errors.New("the coordinator has not engaged the brake for this change yet; kubectl mooring status says whether it leads, or is paused")
	default:
		r.ID, r.Count = brake.ID, brake.Nodes
	}
	return r, nil
}

func (r *approveReport) text(p *screen.Printer) {
	if r.ID == "" {
		p.Linef("The brake of Site %s holds nothing.", r.Site)
		return
	}
	if r.Approved {
		p.Linef("Released brake %s of Site %s. With no successor, the managed proxy stops on %s:", r.ID, r.Site, plural(r.Count, "node"))
	} else {
		p.Linef("Brake %s of Site %s keeps the only proxy on %s:", r.ID, r.Site, plural(r.Count, "node"))
	}
	var rows [][]screen.Text
	for _, n := range r.Nodes {
		rows = append(rows, []screen.Text{screen.Plain(n.Name), screen.Plain(n.Evidence)})
	}
	p.Table("  ", rows)
	if r.Paused {
		p.Linef("Nothing happens until kubectl mooring resume.")
	}
}

// confirm calls show and asks the question. It does neither with --yes, or if standard input is not a terminal.
func (s *session) confirm(ctx context.Context, yes bool, show func(*screen.Printer), question string) error {
	if in, isFile := s.streams.In.(*os.File); yes || !isFile || !term.IsTerminal(int(in.Fd())) {
		return nil
	}
	show(s.progress)
	fmt.Fprint(s.streams.Err, question+" [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(s.streams.In).ReadString('\n') // a read error counts as "no"
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	}
	s.progress.Linef("Nothing was changed.")
	return errFindings
}

// annotationPatch returns a merge patch that sets an annotation, or removes it if value is nil.
func annotationPatch(key string, value *string) []byte {
	patch, _ := json.Marshal(map[string]map[string]map[string]*string{"metadata": {"annotations": {key: value}}}) // strings always encode
	return patch
}

func (s *session) annotateSite(ctx context.Context, name, key string, value *string) error {
	config, err := s.restConfig()
	if err != nil {
		return err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	_, err = client.Resource(v1alpha1.SiteResource).Patch(ctx, name, types.MergePatchType, annotationPatch(key, value), metav1.PatchOptions{})
	return err
}
