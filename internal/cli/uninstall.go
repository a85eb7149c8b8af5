package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/cli/uninstall"
)

type uninstallFlags struct {
	dryRun, force, leaveRules, yes bool
	timeout                        time.Duration
}

func uninstallCommand(s *session) *cobra.Command {
	var f uninstallFlags
	cmd := &cobra.Command{
		Use:               "uninstall",
		Short:             "Remove Mooring, its Sites and config, its proxies' rules, and what it wrote on Nodes, but for the Sites' taints",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return s.uninstall(cmd.Context(), f) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.dryRun, "dry-run", false, "Only show what would be removed")
	flags.BoolVar(&f.force, "force", false, "Go on although nodes lose their only proxy")
	flags.BoolVar(&f.leaveRules, "leave-rules", false, "Do not wait for the agents to clear the proxies' rules")
	flags.BoolVarP(&f.yes, "yes", "y", false, "Do not ask; needed when there is no terminal")
	flags.DurationVar(&f.timeout, "timeout", 3*time.Minute, "How long to wait at each step")
	return s.withOutput(cmd)
}

func (s *session) uninstall(ctx context.Context, f uninstallFlags) error {
	config, err := s.restConfig()
	if err != nil {
		return err
	}
	u, err := uninstall.New(config, s.namespace)
	if err != nil {
		return err
	}
	u.Timeout, u.LeaveRules = f.timeout, f.leaveRules
	u.Progress = func(step string) { s.progress.Linef("%s...", step) }
	plan, err := u.Plan(ctx)
	if err != nil {
		return fmt.Errorf("%w\nNothing was changed", err)
	}

	r := &uninstallReport{Plan: plan, DryRun: f.dryRun, Refused: len(plan.Dependent)+len(plan.Disconnected) > 0 && !f.force}
	if r.Refused || f.dryRun || r.empty() {
		return s.printReport(r, readErrors{}, r.Refused)
	}
	if err := s.confirm(ctx, f.yes, r.text, "Remove all this from "+screen.Escape(config.Host)+"?"); err != nil {
		return err
	}
	if err := u.Apply(ctx, plan); err != nil {
		s.progress.Linef("The uninstall is not finished. Running it again continues from here.")
		return err
	}
	r.Done = true
	return s.printReport(r, readErrors{}, len(plan.Uncleared) > 0)
}

type uninstallReport struct {
	DryRun  bool `json:"dryRun"`
	Refused bool `json:"refused"`
	Done    bool `json:"done"`
	*uninstall.Plan
}

func (r *uninstallReport) empty() bool { return len(r.Remove)+len(r.Nodes) == 0 }

func (r *uninstallReport) text(p *screen.Printer) {
	switch {
	case r.empty():
		p.Linef("There is nothing of Mooring's to remove.")
	case r.Done:
		p.Linef("Removed %s, and cleaned %s.", plural(len(r.Remove), "object"), plural(len(r.Nodes), "Node"))
	case r.DryRun || !r.Refused:
		r.printRemovals(p)
	}
	for _, o := range r.Keep {
		if r.DryRun || !r.Refused {
			p.Linef("Keeping %s: %s.", o, o.Why)
		}
	}
	if r.DryRun || !r.Refused {
		r.printKeptTaints(p)
	}
	if len(r.Offline) > 0 {
		p.Linef("%s %s.", screen.Warning("Offline:"), strings.Join(r.Offline, ", "))
	}
	if len(r.Uncleared) > 0 && !r.Refused {
		p.Linef("%s %s. Reboot them, or start another kube-proxy there in the same mode.",
			screen.Warning("No agent clears our proxy's rules on:"), strings.Join(r.Uncleared, ", "))
	}
	if len(r.Disconnected) > 0 {
		p.Linef("%s %s.", screen.Warning("Every pod loses its network on:"), strings.Join(r.Disconnected, ", "))
	}
	switch {
	case r.Refused && len(r.Dependent) == 0:
		p.Linef("%s pass --force to take it away.", screen.Bad("Refusing to uninstall:"))
	case r.Refused:
		p.Linef("%s only the managed proxy serves %s: %s.", screen.Bad("Refusing to uninstall:"), plural(len(r.Dependent), "node"), shortList(r.Dependent))
		p.Linef("Start another proxy there, and Mooring hands over; or pass --force, and their ClusterIPs stop working.")
	case len(r.Dependent) > 0:
		p.Linef("%s %s.", screen.Warning("Left with no proxy:"), strings.Join(r.Dependent, ", "))
	}
}

func (r *uninstallReport) printKeptTaints(p *screen.Printer) {
	nodes := map[string][]string{}
	for _, n := range r.Nodes {
		for _, taint := range n.KeptTaints {
			nodes[taint] = append(nodes[taint], n.Name)
		}
	}
	for _, taint := range slices.Sorted(maps.Keys(nodes)) {
		p.Linef("Keeping the taint %s on %s: without it, any workload could land there. To remove it: kubectl taint node NODE %s-", taint, shortList(nodes[taint]), taint)
	}
}

func (r *uninstallReport) printRemovals(p *screen.Printer) {
	for _, n := range r.Nodes {
		marks := slices.Concat(n.Labels, n.Annotations)
		if n.Condition {
			marks = append(marks, "the condition "+api.ConditionClusterIPReachable)
		}
		if n.Gate {
			marks = append(marks, "the taint "+api.TaintServicesNotReady)
		}
		p.Linef("Would remove from Node %s: %s", n.Name, strings.Join(marks, ", "))
	}
	for _, o := range r.Remove {
		p.Linef("Would delete %s", o)
	}
}
