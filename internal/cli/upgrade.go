package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/bootstrap"
	"github.com/mooring-dev/mooring/internal/cli/fleet"
	"github.com/mooring-dev/mooring/internal/cli/screen"
)

// upgradeOutcome is what became of a node.
type upgradeOutcome string

const (
	upgradeDone    upgradeOutcome = "Upgraded"
	upgradeCurrent upgradeOutcome = "UpToDate"
	upgradeOffline upgradeOutcome = "Offline"
	upgradeFailed  upgradeOutcome = "Failed"
	// upgradePending is for a node that a dry run would upgrade, or that a run did not get to.
	upgradePending upgradeOutcome = "Pending"
)

type upgradeFlags struct {
	machineFlags
	fleet    fleet.Fleet
	sites    siteFlag
	parallel int
	dryRun   bool
}

func upgradeCommand(s *session) *cobra.Command {
	var f upgradeFlags
	cmd := &cobra.Command{
		Use:   "upgrade [--site NAME | NODE...]",
		Short: "Bring joined machines' kubelets to the cluster's version, with no way in to them",
		Long: `Bring joined machines' kubelets to the cluster's version, with no way in to them.

A privileged pod on each node also brings mooring-node, containerd and runc to
this install's versions. It goes one node of a Site at a time, drains for a minor
version, waits until a pod's Services work, and stops at the first failure. It
skips offline nodes, and can be interrupted and run again.`,
		Example: `  kubectl mooring upgrade --dry-run
  kubectl mooring upgrade --site shops`,
		ValidArgsFunction: s.completeNames(nodeResource),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.read(cmd, s); err != nil {
				return err
			}
			return s.upgrade(cmd.Context(), f, args)
		},
	}
	f.sites.addTo(cmd, s)
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "Show what each node needs, and change nothing")
	cmd.Flags().IntVar(&f.parallel, "parallel", 1, "How many Sites to upgrade at once")
	f.addDownloadsTo(cmd)
	addFleetFlags(cmd, &f.fleet, 30*time.Minute)
	return s.withOutput(cmd)
}

func addFleetFlags(cmd *cobra.Command, f *fleet.Fleet, timeout time.Duration) {
	flags := cmd.Flags()
	flags.DurationVar(&f.Timeout, "timeout", timeout, "How long each step on a node may take")
	flags.BoolVar(&f.Force, "force", false, "In a drain, also delete pods that no controller would make again")
	flags.BoolVar(&f.DeleteEmptyDirData, "delete-emptydir-data", false, "In a drain, also evict pods that keep data in an emptyDir")
}

// connect fills in the fields of a Fleet that are not flags.
func (s *session) connect(ctx context.Context, f *fleet.Fleet) (err error) {
	if f.Timeout <= 0 {
		return errors.New("--timeout must be above 0")
	}
	if f.Client, err = s.client(); err != nil {
		return err
	}
	f.Namespace = s.namespace
	f.Progress = func(node, line string) { s.progress.Linef("%s: %s", screen.Bold(node), line) }
	if f.Agent, err = s.agentContainerFirst(ctx); apierrors.IsNotFound(err) {
		return s.notInstalled()
	}
	return err
}

func (s *session) upgrade(ctx context.Context, f upgradeFlags, names []string) error {
	switch {
	case len(names) > 0 && len(f.sites) > 0:
		return errors.New("name either Sites or nodes")
	case f.parallel < 1:
		return errors.New("--parallel must be above 0")
	case join.RedactURL(f.options.Mirror) != f.options.Mirror:
		return errors.New("--mirror: anyone who may read pods would see its credentials. A machine remembers the mirror that it joined with")
	}
	if err := s.connect(ctx, &f.fleet); err != nil {
		return err
	}
	nodes, err := f.selectNodes(ctx, names)
	if err != nil {
		return err
	}
	config, err := s.restConfig()
	if err != nil {
		return err
	}
	settings, err := bootstrap.UpgradeSettings(ctx, config, f.options)
	if err != nil {
		return err
	}

	r := &upgradeReport{DryRun: f.dryRun, Nodes: make([]upgradedNode, len(nodes))}
	var sites []string
	bySite := map[string][]*upgradedNode{}
	for i := range nodes {
		n := &r.Nodes[i]
		if f.assess(n, &nodes[i], settings); n.Outcome == upgradePending {
			if bySite[n.Site] == nil {
				sites = append(sites, n.Site)
			}
			bySite[n.Site] = append(bySite[n.Site], n)
		}
	}
	var failed atomic.Bool
	var group errgroup.Group
	group.SetLimit(f.parallel)
	for _, site := range sites {
		group.Go(func() error {
			for _, n := range bySite[site] {
				if ctx.Err() != nil || failed.Load() && !f.dryRun {
					break
				}
				if err := f.upgradeNode(ctx, n, settings); err != nil && ctx.Err() == nil {
					n.Outcome, n.Error = upgradeFailed, err.Error()
					failed.Store(true)
				}
			}
			return nil
		})
	}
	_ = group.Wait() // the outcomes hold the errors
	s.print(r)
	missed := len(names) > 0 && slices.ContainsFunc(r.Nodes, func(n upgradedNode) bool { return n.Outcome == upgradeOffline })
	if ctx.Err() == nil && (failed.Load() || missed) {
		return errFindings
	}
	return ctx.Err()
}

// selectNodes returns the joined nodes that were asked for. One on which a run was interrupted comes first,
// so that its Site never has two nodes out.
func (f upgradeFlags) selectNodes(ctx context.Context, names []string) ([]corev1.Node, error) {
	list, err := f.fleet.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: api.LabelJoined + "=true"})
	if err != nil {
		return nil, fmt.Errorf("listing the nodes: %w", err)
	}
	nodes := list.Items
	for _, name := range names {
		if !slices.ContainsFunc(nodes, func(n corev1.Node) bool { return n.Name == name }) {
			return nil, fmt.Errorf("there is no node %q that joined through Mooring; upgrade any other with the tool that set it up", name)
		}
	}
	for _, site := range f.sites {
		if !slices.ContainsFunc(nodes, func(n corev1.Node) bool { return n.Labels[api.LabelSite] == site }) {
			return nil, fmt.Errorf("there is no Site %q with a node that joined through Mooring; kubectl mooring nodes lists them", site)
		}
	}
	nodes = slices.DeleteFunc(nodes, func(n corev1.Node) bool {
		return len(names)+len(f.sites) > 0 && !slices.Contains(names, n.Name) && !slices.Contains(f.sites, n.Labels[api.LabelSite])
	})
	slices.SortFunc(nodes, func(a, b corev1.Node) int {
		return cmp.Or(
			-cmp.Compare(min(1, len(a.Annotations[join.AnnotationUpgrading])), min(1, len(b.Annotations[join.AnnotationUpgrading]))),
			cmp.Compare(a.Labels[api.LabelSite], b.Labels[api.LabelSite]), cmp.Compare(a.Name, b.Name))
	})
	return nodes, nil
}

// assess fills in what the node needs.
func (f upgradeFlags) assess(n *upgradedNode, node *corev1.Node, settings join.Settings) {
	plan, needed := f.fleet.PlanUpgrade(node, settings.KubeletVersion)
	*n = upgradedNode{Name: node.Name, Site: node.Labels[api.LabelSite], Upgrade: plan, Outcome: upgradePending}
	if !needed {
		n.Outcome = upgradeCurrent
	} else if !fleet.IsOnline(node) {
		n.Outcome = upgradeOffline
	}
}

// upgradeNode reads the Node again, because hours may have passed since it was listed.
func (f upgradeFlags) upgradeNode(ctx context.Context, n *upgradedNode, settings join.Settings) error {
	node, err := f.fleet.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if f.assess(n, node, settings); n.Outcome != upgradePending {
		return nil
	}
	if f.dryRun {
		return f.fleet.CheckDrain(ctx, node, n.Upgrade)
	}
	if err := f.fleet.Upgrade(ctx, node, n.Upgrade, settings); err != nil {
		return err
	}
	n.Outcome = upgradeDone
	f.fleet.Progress(n.Name, "Upgraded")
	return nil
}

type upgradeReport struct {
	DryRun bool           `json:"dryRun"`
	Nodes  []upgradedNode `json:"nodes"`
}

type upgradedNode struct {
	Name string `json:"name"`
	Site string `json:"site"`
	fleet.Upgrade
	Outcome upgradeOutcome `json:"outcome"`
	Error   string         `json:"error,omitempty"`
}

func (r *upgradeReport) text(p *screen.Printer) {
	if len(r.Nodes) == 0 {
		p.Linef("No node has joined through Mooring, so there is nothing to upgrade.")
		return
	}
	rows := [][]screen.Text{screen.Header("NODE", "SITE", "KUBELET", "DRAIN", "RESULT")}
	byOutcome := map[upgradeOutcome][]string{}
	for _, n := range r.Nodes {
		kubelet, drain, outcome := n.From, "no", screen.Good(n.Outcome)
		if n.To != n.From {
			kubelet += " -> " + n.To
		}
		if n.Drain {
			drain = "yes"
		}
		switch n.Outcome {
		case upgradeFailed:
			outcome = screen.Bad(n.Outcome)
		case upgradeOffline, upgradePending:
			outcome = screen.Warning(n.Outcome)
		}
		rows = append(rows, []screen.Text{screen.Plain(n.Name), screen.Plain(n.Site), screen.Plain(kubelet), screen.Plain(drain), outcome})
		byOutcome[n.Outcome] = append(byOutcome[n.Outcome], n.Name)
	}
	p.Table("", rows)
	for _, n := range r.Nodes {
		if n.Error != "" {
			p.Linef("\n%s: %s", screen.Bold(n.Name), screen.Lines(n.Error))
		}
	}
	if offline := byOutcome[upgradeOffline]; len(offline) > 0 {
		p.Linef("\nSkipped as offline: %s. Run this again when they are back.", shortList(offline))
	}
	if pending := byOutcome[upgradePending]; r.DryRun {
		p.Linef("\nThis was a dry run: %s would be upgraded.", plural(len(pending), "node"))
	} else if len(pending) > 0 {
		p.Linef("\nStopped before %s. Run this again to go on.", plural(len(pending), "node"))
	}
}
