package cli

import (
	"cmp"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/simulate"
	"github.com/mooring-dev/mooring/internal/version"
)

func versionCommand(s *session) *cobra.Command {
	var clientOnly bool
	cmd := &cobra.Command{
		Use:               "version",
		Short:             "Show the versions of the plugin, the coordinator and the agents",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r := versionsOf(&simulate.Cluster{})
			if !clientOnly {
				c, err := s.simulate(cmd.Context(), simulate.Proposal{})
				if r.addError(err); err == nil {
					r = versionsOf(c)
				}
			}
			return s.printReport(r, r.readErrors, false)
		},
	}
	cmd.Flags().BoolVar(&clientOnly, "client", false, "Show only the plugin's version, which needs no cluster")
	return s.withOutput(cmd)
}

type versionReport struct {
	Plugin     string `json:"plugin"`
	Kubernetes string `json:"kubernetes,omitempty"`
	// Coordinator has the version of the last leader, and the images of all replicas.
	Coordinator coordinatorVersion `json:"coordinator"`
	Agents      []agentVersion     `json:"agents"`
	readErrors
}

type coordinatorVersion struct {
	Version string   `json:"version"`
	Images  []string `json:"images"`
}

// agentVersion is the nodes whose agents have one version and image. Either is empty if it is unknown.
type agentVersion struct {
	Version string   `json:"version"`
	Image   string   `json:"image"`
	Nodes   []string `json:"nodes"`
}

// versionsOf takes the versions that the programs have published, because a tag such as latest says nothing.
func versionsOf(c *simulate.Cluster) *versionReport {
	r := &versionReport{
		Plugin: version.String(), Kubernetes: c.ServerVersion, Agents: []agentVersion{}, readErrors: readErrors{c.Unread},
		Coordinator: coordinatorVersion{c.CoordinatorVersion, orEmpty(c.CoordinatorImages)},
	}
	nodes := map[[2]string][]string{}
	for _, n := range c.Nodes {
		key := [2]string{"", n.Agent.Image}
		if n.Facts != nil {
			key[0] = n.Facts.AgentVersion
		}
		if n.Facts != nil || n.Agent.Name != "" {
			nodes[key] = append(nodes[key], n.Name)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(nodes), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		r.Agents = append(r.Agents, agentVersion{key[0], key[1], nodes[key]})
	}
	return r
}

func (r *versionReport) text(p *screen.Printer) {
	var rows [][]screen.Text
	add := func(program, version, image, where string) {
		text := screen.Plain(version)
		if version != r.Plugin {
			text = screen.Warning(cmp.Or(version, "unknown"))
		}
		rows = append(rows, []screen.Text{screen.Bold(program), text, screen.Plain(image), screen.Plain(where)})
	}
	add("Plugin", r.Plugin, "", "")
	if r.Kubernetes != "" {
		add("Coordinator", r.Coordinator.Version, cmp.Or(shortList(r.Coordinator.Images), "no pod"), "")
		for _, agents := range r.Agents {
			add("Agent", agents.Version, cmp.Or(agents.Image, "no pod"), "on "+plural(len(agents.Nodes), "node")+": "+shortList(agents.Nodes))
		}
		if len(r.Agents) == 0 {
			add("Agent", "", "no pod", "")
		}
		rows = append(rows, []screen.Text{screen.Bold("Kubernetes"), screen.Plain(r.Kubernetes)})
	}
	p.Table("", rows)
}
