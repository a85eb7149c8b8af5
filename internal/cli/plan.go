package cli

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/simulate"
)

func planCommand(s *session) *cobra.Command {
	var (
		files fileFlag
		prune bool
	)
	cmd := &cobra.Command{
		Use:   "plan [-f FILE]...",
		Short: "Show what the coordinator would change; writes nothing, and needs no install",
		Example: `  # What would applying this Site and this config do?
  kubectl mooring plan -f factory.yaml -f config.yaml

  # And if these were the only Sites?
  kubectl mooring plan -f sites/ --prune`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if prune && len(files) == 0 {
				return errors.New("--prune drops the Sites that are not in the files: name some with -f")
			}
			proposed, err := files.read(s)
			if err != nil {
				return err
			}
			proposed.Prune = prune
			c, err := s.simulate(cmd.Context(), proposed)
			if err != nil {
				return err
			}
			r := newPlanReport(c, s.serviceRanges(cmd.Context(), c))
			return s.printReport(r, r.readErrors, r.Differs || r.hasFindings())
		},
	}
	files.addTo(cmd)
	cmd.Flags().BoolVar(&prune, "prune", false, "Plan as if the Sites that are not in the files were deleted")
	return s.withOutput(cmd)
}

type planReport struct {
	// Planned is false if too little could be read to plan with.
	Planned bool            `json:"planned"`
	Differs bool            `json:"differs"`
	Config  simulate.Config `json:"config"`
	// Sites and Nodes list only those that would change or have a problem.
	Sites []siteChange `json:"sites"`
	Nodes []nodeChange `json:"nodes"`
	readErrors
}

type siteChange struct {
	Name      string             `json:"name"`
	Action    simulate.Action    `json:"action,omitempty"`
	Paused    bool               `json:"paused"`
	DaemonSet simulate.DaemonSet `json:"daemonSet,omitzero"`
	// These count the Site's nodes after all changes: all of them, those with the managed proxy, and those that the brake holds.
	Nodes   int32 `json:"nodes"`
	Managed int32 `json:"managed"`
	Held    int32 `json:"held"`
	// HeldTaints are the NoExecute taints that those nodes wait for, if that is what is held.
	HeldTaints []string `json:"heldTaints,omitempty"`
	// JoinTaints are those that a machine registers with. They are given for a Site that is new, or that changes them.
	JoinTaints *[]string     `json:"joinTaints,omitempty"`
	Problems   []siteProblem `json:"problems,omitempty"`

	held heldChange
}

type siteProblem struct {
	Reason  v1alpha1.ConditionReason `json:"reason"`
	Message string                   `json:"message"`
}

type nodeChange struct {
	Name     string             `json:"name"`
	From     simulate.Placement `json:"from"`
	To       simulate.Placement `json:"to"`
	Evidence string             `json:"evidence"`
	Labels   []simulate.Change  `json:"labels"`
	// Taints are keyed by KEY:EFFECT.
	Taints []simulate.Change `json:"taints,omitempty"`
	// LiftGate is set if the taint api.TaintServicesNotReady would be removed.
	LiftGate bool `json:"liftGate"`
	// Delayed is set if only kubeProxy.takeoverDelay keeps the managed proxy from starting.
	Delayed  bool               `json:"delayed"`
	Paused   bool               `json:"paused"`
	Warnings []api.LabelWarning `json:"warnings,omitempty"`

	reasonChanges bool
}

func newNodeChange(n *simulate.Node) nodeChange {
	return nodeChange{
		Name: n.Name, From: n.Stored, To: n.Planned, Evidence: n.Evidence, Labels: orEmpty(n.LabelChanges), Taints: n.TaintChanges,
		LiftGate: n.LiftGate, Delayed: n.Delayed, Paused: n.Paused && n.Changes(), Warnings: n.Warnings, reasonChanges: n.ReasonChanges(),
	}
}

// ignoredReasons are not listed as problems. Held is reported separately, and the others describe the
// nodes as they are now, which no change to a Site is to blame for.
var ignoredReasons = append([]v1alpha1.ConditionReason{
	v1alpha1.ReasonHeld, v1alpha1.ReasonUnproven, v1alpha1.ReasonRestarting, v1alpha1.ReasonNodesOffline,
}, nodeReasons...)

func newPlanReport(c *simulate.Cluster, serviceRanges []netip.Prefix) *planReport {
	r := &planReport{Planned: c.Planned, Config: c.Config, Sites: []siteChange{}, Nodes: []nodeChange{}, readErrors: readErrors{c.Unread}}
	if !c.Planned {
		return r
	}
	r.Config.Warnings = slices.Concat(r.Config.Warnings, lintConfig(c.Effective))
	linter := newSiteLinter(c, serviceRanges)
	for _, site := range c.Sites {
		final := site.Outcome
		change := siteChange{
			Name: site.Name, Action: site.Action, Paused: site.Paused || c.Config.Paused, DaemonSet: site.DaemonSet,
			Nodes: final.Nodes, Managed: final.Managed, Held: final.Brake.Nodes, HeldTaints: final.Brake.Taints,
			Problems: linter.lint(site), held: describeBrake(final.Brake),
		}
		if site.Spec != nil {
			taints := taintTexts(site.Spec.JoinTaints(site.Name))
			if site.Stored == nil || !slices.Equal(taints, taintTexts(site.Stored.Spec.JoinTaints(site.Name))) {
				change.JoinTaints = &taints
			}
		}
		for _, condition := range final.Conditions {
			if reason := v1alpha1.ConditionReason(condition.Reason); reportsProblem(condition) && !slices.Contains(ignoredReasons, reason) {
				change.Problems = append(change.Problems, siteProblem{reason, condition.Message})
			}
		}
		differs := change.Action != "" || change.DaemonSet.Action != ""
		if r.Differs = r.Differs || differs; differs || change.Held > 0 || len(change.Problems) > 0 {
			r.Sites = append(r.Sites, change)
		}
	}
	for i := range c.Nodes {
		if n := &c.Nodes[i]; n.Changes() || len(n.Warnings) > 0 {
			r.Nodes, r.Differs = append(r.Nodes, newNodeChange(n)), r.Differs || n.Changes()
		}
	}
	return r
}

func (r *planReport) hasFindings() bool {
	return r.Config.Error != "" || slices.ContainsFunc(r.Sites, func(site siteChange) bool {
		return site.Held > 0 || slices.ContainsFunc(site.Problems, func(p siteProblem) bool {
			// Sites may overlap by design.
			return p.Reason != v1alpha1.ReasonOutranked && p.Reason != reasonRangesCollide
		})
	})
}

// moves reports whether the node goes from one Site's managed proxy to another's.
func (n nodeChange) moves() bool { return n.From.Managed && n.To.Managed && n.From.Site != n.To.Site }

// awaitsFacts reports whether the node gets no proxy until its agent reports, which is usual before Mooring is installed.
func (n nodeChange) awaitsFacts() bool { return n.To.Reason == api.ReasonFactsUnknown && !n.To.Managed }
