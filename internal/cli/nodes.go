package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/simulate"
)

func nodesCommand(s *session) *cobra.Command {
	var (
		sites    siteFlag
		selector string
	)
	cmd := &cobra.Command{
		Use:               "nodes",
		Short:             "List the nodes: Site, cloud, roles, who proxies them, and whether ClusterIPs work",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			selected, err := labels.Parse(selector)
			if err != nil {
				return fmt.Errorf("--selector: %w", err)
			}
			c, err := s.simulate(cmd.Context(), simulate.Proposal{})
			if err != nil {
				return err
			}
			if err := sites.filter(c); err != nil {
				return err
			}
			r, findings := nodesReport{Nodes: []nodeSummary{}, readErrors: readErrors{c.Unread}}, false
			for i := range c.Nodes {
				if n := &c.Nodes[i]; selected.Matches(n.Labels) {
					summary := summarizeNode(n)
					r.Nodes, findings = append(r.Nodes, summary), findings || len(summary.Problems) > 0
				}
			}
			return s.printReport(r, r.readErrors, findings)
		},
	}
	sites.addTo(cmd, s)
	cmd.Flags().StringVarP(&selector, "selector", "l", "", "Only nodes with these labels")
	return s.withOutput(cmd)
}

// nodeSummary is the current state of a node.
type nodeSummary struct {
	Name         string    `json:"name"`
	Site         string    `json:"site"`
	Cloud        string    `json:"cloud"`
	Roles        []string  `json:"roles"`
	Offline      bool      `json:"offline"`
	OfflineSince time.Time `json:"offlineSince,omitzero"`
	Managed      bool      `json:"managed"`
	// Proxies is null when they are unknown, as on a node that has stopped reporting.
	Proxies []facts.Proxy `json:"proxies"`
	// Reason says why the node does or does not get the managed proxy. StoredReason is the one that the coordinator last wrote.
	Reason         api.Reason     `json:"reason"`
	StoredReason   api.Reason     `json:"storedReason"`
	Reachability   simulate.Reach `json:"reachability,omitzero"`
	Problems       []nodeProblem  `json:"troubles"`
	KubeletVersion string         `json:"kubeletVersion,omitempty"`
	// Kubelet is absent unless the node is an outside one.
	Kubelet plan.Kubelet `json:"kubelet,omitzero"`
	// Network is absent unless the node is, or was, a member of the pod network.
	Network plan.NetworkState `json:"podNetwork,omitzero"`
}

func summarizeNode(n *simulate.Node) nodeSummary {
	summary := nodeSummary{
		Name: n.Name, Site: n.Stored.Site, Cloud: n.Labels[api.LabelCloud], Roles: rolesOf(n), Offline: n.Offline, OfflineSince: n.OfflineSince, Managed: n.Stored.Managed,
		Reason: n.Planned.Reason, StoredReason: n.Stored.Reason, Reachability: n.Reach, Problems: nodeProblems(n),
		KubeletVersion: n.KubeletVersion, Kubelet: n.Kubelet, Network: n.Network,
	}
	if n.Reporting() {
		summary.Proxies = n.CurrentFacts.Proxies
	}
	return summary
}

func (n nodeSummary) reachabilityText() screen.Text {
	if n.Offline {
		return screen.Warning(string(problemOffline) + withAge(" for %s", n.OfflineSince))
	}
	return reachabilityText(n.Reachability)
}

type nodesReport struct {
	Nodes []nodeSummary `json:"nodes"`
	readErrors
}

func (r nodesReport) text(p *screen.Printer) {
	rows := [][]screen.Text{screen.Header("NAME", "SITE", "CLOUD", "ROLES", "PROXY", "REASON", "CLUSTERIPS", "KUBELET")}
	for _, n := range r.Nodes {
		rows = append(rows, []screen.Text{
			screen.Plain(n.Name), orDash(n.Site), orDash(n.Cloud), orDash(strings.Join(n.Roles, ",")),
			screen.Plain(runningProxies(n.Proxies)), reasonText(n.StoredReason, n.Reason), n.reachabilityText(), n.kubeletText(),
		})
	}
	p.Table("", rows)
}
