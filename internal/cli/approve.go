package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/plan"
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
			if len(r.Taints) > 0 {
				s.addEvictions(ctx, r, site.Stored.Spec.NodeTaints())
			}
			if r.ID == "" || dryRun {
				return s.printReport(r, r.readErrors, r.ID != "")
			}
			if err := s.confirm(ctx, yes, r.text, r.change.question); err != nil {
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
	ID string `json:"id"`
	// Taints are the NoExecute taints that the nodes would get, and Prunes is set if their Nodes would be deleted.
	// With neither, they would lose their proxy.
	Taints   []string   `json:"taints,omitempty"`
	Prunes   bool       `json:"prunes,omitempty"`
	Count    int        `json:"count"`
	Nodes    []heldNode `json:"nodes"`
	Approved bool       `json:"approved"`

	change heldChange
	Paused bool `json:"paused"`
	readErrors
}

// heldChange words what a brake holds. A count of nodes follows hold and release.
type heldChange struct{ hold, release, question string }

func describeBrake(brake v1alpha1.Brake) heldChange {
	switch taints := strings.Join(brake.Taints, ", "); {
	case taints != "":
		return heldChange{"keeps " + taints + " off", "The coordinator puts " + taints + " on", "Taint them, and evict those pods?"}
	case brake.PodNetwork:
		return heldChange{"keeps the pod network on", "Every pod loses its network on", "Take their pod network away?"}
	case plan.HoldsPruning(brake):
		return heldChange{"keeps pruneAfter from deleting", "The coordinator deletes", "Delete these Nodes?"}
	default:
		return heldChange{"keeps the only proxy on", "With no successor, the managed proxy stops on", "Take their proxy away?"}
	}
}

type heldNode struct {
	Name string `json:"name"`
	// Evidence says why the node would lose its proxy or be deleted, or which pods the taints would evict.
	Evidence string `json:"evidence"`
	// Evicted are all of those pods, as NAMESPACE/NAME.
	Evicted []string `json:"evicted,omitempty"`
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
	r.Taints, r.Prunes, r.change = site.Status.Brake.Taints, plan.HoldsPruning(site.Status.Brake), describeBrake(site.Status.Brake)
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
				if r.Prunes {
					held.Evidence = "offline" + withAge(" for %s", n.OfflineSince)
				}
			}
			r.Nodes = append(r.Nodes, held)
		}
	}
	slices.SortFunc(r.Nodes, func(a, b heldNode) int { return cmp.Compare(a.Name, b.Name) })
	r.Count = len(r.Nodes)
	return r, nil
}

// addEvictions names the pods that the taints would evict from each held node.
func (s *session) addEvictions(ctx context.Context, r *approveReport, taints []corev1.Taint) {
	client, err := s.client()
	for i := range r.Nodes {
		n := &r.Nodes[i]
		var pods *corev1.PodList
		if err == nil {
			pods, err = client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.Name})
		}
		if err != nil {
			n.Evidence = "its pods could not be listed"
			continue
		}
		for _, pod := range pods.Items {
			if isEvicted(&pod, taints) {
				n.Evicted = append(n.Evicted, pod.Namespace+"/"+pod.Name)
			}
		}
		n.Evidence = "evicts " + cmp.Or(shortList(n.Evicted), "no pod")
	}
	r.addError(err)
}

// isEvicted follows the taint manager: of the tolerations that match a NoExecute taint the first counts, and it may last only a while.
func isEvicted(pod *corev1.Pod, taints []corev1.Taint) bool {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	if static || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return false
	}
	return slices.ContainsFunc(taints, func(taint corev1.Taint) bool {
		i := slices.IndexFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), &taint, true) })
		return taint.Effect == corev1.TaintEffectNoExecute && (i < 0 || pod.Spec.Tolerations[i].TolerationSeconds != nil)
	})
}

func (r *approveReport) text(p *screen.Printer) {
	if r.ID == "" {
		p.Linef("The brake of Site %s holds nothing.", r.Site)
		return
	}
	if r.Approved {
		p.Linef("Released brake %s of Site %s. %s %s:", r.ID, r.Site, r.change.release, plural(r.Count, "node"))
	} else {
		p.Linef("Brake %s of Site %s %s %s:", r.ID, r.Site, r.change.hold, plural(r.Count, "node"))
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
