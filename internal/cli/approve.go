package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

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
			// The id covers only the nodes that were shown. Any that began to leave since then are held under a new id.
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
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "Do not ask; needed when there is no terminal")
	return s.withOutput(cmd)
}

type approveReport struct {
	Site string `json:"site"`
	// ID is empty if the brake holds nothing.
	ID       string     `json:"id"`
	Count    int        `json:"count"`
	Nodes    []heldNode `json:"nodes"`
	Approved bool       `json:"approved"`
	Paused   bool       `json:"paused"`
	readErrors
}

type heldNode struct {
	Name string `json:"name"`
	// Evidence says why the node would lose its proxy.
	Evidence string `json:"evidence"`
}

// newApproveReport takes the id and its nodes from the stored status, because that is what the coordinator acts on.
func newApproveReport(c *simulate.Cluster, site *simulate.Site) (*approveReport, error) {
	r := &approveReport{Site: site.Name, Nodes: []heldNode{}, Paused: site.Paused || c.Config.Paused, readErrors: readErrors{c.Unread}}
	if site.Stored == nil {
		if slices.ContainsFunc(c.Nodes, func(n simulate.Node) bool { return n.Stored.Site == site.Name && n.Planned.Reason == api.ReasonHeld }) {
			return nil, fmt.Errorf("the Site %s is gone, and its DaemonSet still serves nodes: to release them, delete DaemonSet %s",
				site.Name, api.DaemonSetName(site.Name))
		}
		return r, nil
	}
	if r.ID = site.Status.Brake.ID; r.ID == "" {
		return r, nil
	}
	groups := site.Stored.Status.Removals.Held
	last := slices.IndexFunc(groups, func(group v1alpha1.HeldNodes) bool { return group.ID == r.ID })
	if last < 0 {
		return nil, errors.New("the coordinator has not engaged the brake for this change yet; kubectl mooring status says whether it leads, or is paused")
	}
	// An id releases its own group and all earlier ones.
	for _, group := range groups[:last+1] {
		for _, name := range group.Nodes {
			held := heldNode{Name: name}
			if n := c.Node(name); n != nil {
				held.Evidence = n.Evidence
			}
			r.Nodes = append(r.Nodes, held)
		}
	}
	slices.SortFunc(r.Nodes, func(a, b heldNode) int { return cmp.Compare(a.Name, b.Name) })
	r.Count = len(r.Nodes)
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
