package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/simulate"
)

func statusCommand(s *session) *cobra.Command {
	var (
		sites   siteFlag
		wait    bool
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the leader, the config, each Site, and the nodes in trouble",
		Example: `  # In a pipeline: go on once the Site's nodes are served
  kubectl apply -f factory.yaml && kubectl mooring status --site factory --wait`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !wait && cmd.Flags().Changed("timeout") {
				return errors.New("--timeout is the limit of --wait: pass both, or neither")
			}
			getStatus := func(ctx context.Context) (*statusReport, error) { return s.status(ctx, sites) }
			if wait {
				getStatus = func(ctx context.Context) (*statusReport, error) { return s.awaitStatus(ctx, sites, timeout) }
			}
			r, err := getStatus(cmd.Context())
			if err != nil {
				return err
			}
			return s.printReport(r, r.readErrors, !r.Healthy)
		},
	}
	sites.addTo(cmd, s)
	cmd.Flags().BoolVar(&wait, "wait", false, "Poll until all is well, or --timeout has passed")
	cmd.Flags().DurationVar(&timeout, "timeout", 5*time.Minute, "How long --wait waits")
	return s.withOutput(cmd)
}

type statusReport struct {
	Healthy bool `json:"healthy"`
	// Findings summarize why Healthy is false.
	Findings  []string        `json:"findings"`
	Namespace string          `json:"namespace"`
	Leader    leader          `json:"leader"`
	Config    simulate.Config `json:"config"`
	Sites     []siteSummary   `json:"sites"`
	NodeCount int             `json:"nodeCount"`
	// Nodes lists only the nodes that have a problem.
	Nodes []nodeSummary `json:"nodesInTrouble"`
	// Pending are the nodes and DaemonSets that the coordinator has yet to change.
	Pending       []string `json:"pending"`
	LabelWarnings []string `json:"nodesWithLabelWarnings"`
	readErrors
}

type siteSummary struct {
	Name     string `json:"name"`
	Paused   bool   `json:"paused"`
	Outdated int    `json:"outdated"`
	v1alpha1.SiteStatus
}

// awaitStatus polls until the status is healthy. It retries errors too, because a pipeline may have only just installed Mooring.
func (s *session) awaitStatus(ctx context.Context, sites siteFlag, timeout time.Duration) (r *statusReport, err error) {
	if _, err := s.restConfig(); err != nil {
		return nil, err
	}
	deadline := time.Now().Add(timeout)
	// The last poll may finish after the deadline, but must not hang.
	limited, cancel := context.WithDeadline(ctx, deadline.Add(30*time.Second))
	defer cancel()
	for lastPrinted := ""; ; {
		start := time.Now()
		r, err = s.status(limited, sites)
		if err == nil && r.Healthy || !time.Now().Before(deadline) || ctx.Err() != nil {
			return r, err
		}
		waitingFor := fmt.Sprint(err)
		if err == nil {
			waitingFor = strings.Join(slices.Concat(r.Findings, r.Unread), "; ")
		}
		if waitingFor != lastPrinted {
			s.progress.Linef("Waiting: %s", waitingFor)
			lastPrinted = waitingFor
		}
		// Each poll lists every Node, so the interval grows with the time that a poll takes.
		if err := sleep(ctx, min(max(500*time.Millisecond, 3*time.Since(start)), time.Until(deadline))); err != nil {
			return nil, err
		}
	}
}

func (s *session) status(ctx context.Context, sites siteFlag) (*statusReport, error) {
	c, err := s.simulate(ctx, simulate.Proposal{})
	if err != nil {
		return nil, err
	}
	if err := sites.filter(c); err != nil {
		return nil, err
	}
	client, err := s.client()
	if err != nil {
		return nil, err
	}
	r := &statusReport{
		Namespace: s.namespace, Config: c.Config, NodeCount: len(c.Nodes), readErrors: readErrors{c.Unread},
		Sites: []siteSummary{}, Nodes: []nodeSummary{}, Pending: []string{}, LabelWarnings: []string{},
	}
	r.Leader, err = findLeader(ctx, client, s.namespace)
	r.addError(err)
	for _, site := range c.Sites {
		r.Sites = append(r.Sites, siteSummary{site.Name, site.Paused, site.Outdated, site.Status})
		if site.DaemonSet.Action != "" {
			r.Pending = append(r.Pending, "the DaemonSet of "+site.Name)
		}
	}
	for i := range c.Nodes {
		n := &c.Nodes[i]
		if summary := summarize(n); len(summary.Troubles) > 0 {
			r.Nodes = append(r.Nodes, summary)
		}
		if n.Changes() {
			r.Pending = append(r.Pending, n.Name)
		}
		if len(n.Warnings) > 0 {
			r.LabelWarnings = append(r.LabelWarnings, n.Name)
		}
	}
	r.Findings = r.findings()
	r.Healthy = len(r.Findings)+len(r.Unread) == 0
	return r, ctx.Err()
}

func (r *statusReport) findings() []string {
	findings := []string{}
	add := func(holds bool, finding string) {
		if holds {
			findings = append(findings, finding)
		}
	}
	add(r.Leader.State == leaderNone || r.Leader.State == leaderNever, "no coordinator leads")
	add(r.Config.Error != "", "the config is refused")
	var troubled, updating []string
	for _, site := range r.Sites {
		if slices.ContainsFunc(site.Conditions, isFinding) {
			troubled = append(troubled, site.Name)
		} else if site.Outdated > 0 {
			updating = append(updating, site.Name)
		}
	}
	add(len(troubled) > 0, plural(len(troubled), "Site")+" in trouble")
	add(len(updating) > 0, plural(len(updating), "Site")+" updating")
	add(len(r.Nodes) > 0, plural(len(r.Nodes), "node")+" in trouble")
	add(len(r.Pending) > 0, plural(len(r.Pending), "change")+" pending")
	return findings
}

// isAbnormal reports whether Ready is not True, or any other condition of a Site is True.
func isAbnormal(c metav1.Condition) bool {
	return (c.Type == string(v1alpha1.ConditionReady)) != (c.Status == metav1.ConditionTrue)
}

// isFinding reports whether a condition makes the status unhealthy. An overlap does not, because with spec.priority it may be intended.
func isFinding(c metav1.Condition) bool {
	return isAbnormal(c) && c.Type != string(v1alpha1.ConditionOverlap)
}

func (r *statusReport) text(p *screen.Printer) {
	p.Table("", [][]screen.Text{{screen.Bold("Leader"), r.leaderText()}, {screen.Bold("Config"), configText(r.Config)}})
	if r.Config.Error != "" {
		p.Linef("         %s", screen.Lines(r.Config.Error))
	}
	for _, warning := range r.Config.Warnings {
		p.Linef("         %s", screen.Warning(warning))
	}
	r.printSites(p)
	r.printNodes(p)

	p.Linef("")
	if len(r.Pending) > 0 {
		p.Linef("Yet to change: %s. See kubectl mooring plan.", shortList(r.Pending))
	}
	if len(r.LabelWarnings) > 0 {
		p.Linef("Some labels were refused on %s. See kubectl mooring explain.", shortList(r.LabelWarnings))
	}
	switch {
	case r.Healthy:
		p.Linef("%s", screen.Good("All is well on "+plural(r.NodeCount, "node")+"."))
	case len(r.Findings) > 0:
		p.Linef("%s", screen.Bad(sentence(strings.Join(r.Findings, "; "))))
	default:
		p.Linef("%s", screen.Warning("Nothing is wrong in what could be read."))
	}
}

func (r *statusReport) leaderText() screen.Text {
	switch r.Leader.State {
	case leaderActive:
		return screen.Good(r.Leader.Name)
	case leaderNone:
		return screen.Bad("none; see kubectl get pods -n " + r.Namespace)
	case leaderNever:
		return screen.Bad("none has led in " + r.Namespace + "; install Mooring, or name its namespace with -n")
	}
	return screen.Warning("unknown")
}

func configText(c simulate.Config) screen.Text {
	text := map[simulate.ConfigSource]string{
		simulate.ConfigStored: "in effect", simulate.ConfigDefaults: "the defaults",
		simulate.ConfigLastGood: "the last good one", simulate.ConfigUnread: "unknown",
	}[c.Source]
	if c.Paused {
		text += "; all writes are paused"
	}
	switch {
	case c.Error != "":
		return screen.Bad("refused; using " + text)
	case c.Paused || c.Source == simulate.ConfigUnread:
		return screen.Warning(text)
	}
	return screen.Plain(text)
}

func (r *statusReport) printSites(p *screen.Printer) {
	if len(r.Sites) == 0 {
		return
	}
	rows := [][]screen.Text{screen.Header("SITE", "NODES", "MANAGED", "SYNCED", "REACHABLE", "STATE")}
	for _, site := range r.Sites {
		rows = append(rows, []screen.Text{
			screen.Plain(site.Name), number(site.Nodes), number(site.Managed), number(site.Synced), number(site.Reachable), site.state(),
		})
	}
	p.Linef("")
	p.Table("", rows)
	for _, site := range r.Sites {
		for _, c := range site.Conditions {
			// Unserved nodes are listed below, and the brake has a condition of its own.
			if isAbnormal(c) && c.Reason != string(v1alpha1.ReasonNodesUnserved) && (c.Reason != string(v1alpha1.ReasonHeld) || c.Type != string(v1alpha1.ConditionReady)) {
				p.Linef("  %s: %s: %s", site.Name, screen.Warning(c.Reason), c.Message)
			}
		}
	}
}

func (site siteSummary) state() screen.Text {
	state := ""
	for _, c := range site.Conditions {
		if c.Type == string(v1alpha1.ConditionReady) {
			state = c.Reason
		}
	}
	state = cmp.Or(state, "-")
	if site.Outdated > 0 {
		state += ", " + plural(site.Outdated, "node") + " to update"
	}
	if site.Paused {
		state += ", paused"
	}
	if slices.ContainsFunc(site.Conditions, isFinding) {
		return screen.Bad(state)
	}
	return screen.Good(state)
}

// printNodes groups the nodes by their worst trouble, so that a Site that is down still fits on one screen.
func (r *statusReport) printNodes(p *screen.Printer) {
	var titles []string
	groups := map[string][]nodeSummary{}
	for _, n := range r.Nodes {
		title := n.Troubles[0].title()
		if groups[title] == nil {
			titles = append(titles, title)
		}
		groups[title] = append(groups[title], n)
	}
	for _, title := range slices.Sorted(slices.Values(titles)) {
		var names []string
		for _, n := range groups[title] {
			names = append(names, n.Name)
		}
		p.Linef("")
		p.Linef("%s on %s", screen.Bad(title), shortList(names))
		example := groups[title][0].Troubles[0]
		if len(names) > 1 {
			example.Message = names[0] + ": " + example.Message
		}
		p.Linef("  %s", example.Message)
		example.print(p, "  ")
	}
}
