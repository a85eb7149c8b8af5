package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/internal/cli/fleet"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/retire"
)

type retireFlags struct {
	fleet fleet.Fleet
	now   bool
}

func retireCommand(s *session) *cobra.Command {
	var f retireFlags
	cmd := &cobra.Command{
		Use:   "retire NODE...",
		Short: "Take machines out of the cluster for good",
		Long: `Take machines out of the cluster for good.

It drains each node, resets its machine if that is online, and deletes the Node.
Dead or alive, the machine's certificate can then neither register nor renew.
A new token can use the name again.`,
		Example: `  kubectl mooring retire press-1
  kubectl mooring retire --now stolen-till-7`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: s.completeNames(nodeResource),
		RunE:              func(cmd *cobra.Command, args []string) error { return s.retire(cmd.Context(), f, args) },
	}
	cmd.Flags().BoolVar(&f.now, "now", false, "Neither drain nor reset, as for a machine that was stolen")
	addFleetFlags(cmd, &f.fleet, 5*time.Minute)
	return s.withOutput(cmd)
}

func (s *session) retire(ctx context.Context, f retireFlags, names []string) error {
	if err := s.connect(ctx, &f.fleet); err != nil {
		return err
	}
	// A mistyped name stops the command before any machine is touched.
	for _, name := range names {
		if err := retire.Check(ctx, f.fleet.Client, s.namespace, name); err != nil {
			return err
		}
		_, noNode := f.fleet.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		_, noJoin := f.fleet.Client.RbacV1().RoleBindings(s.namespace).Get(ctx, plan.JoinName(name), metav1.GetOptions{})
		if apierrors.IsNotFound(noNode) && apierrors.IsNotFound(noJoin) && !f.fleet.Force {
			return fmt.Errorf("there is no node %q, and no record that one joined. If the name is right and its Node was deleted, pass --force", name)
		}
	}
	r := &retireReport{}
	failed := false
	for _, name := range names {
		n := retiredNode{Name: name}
		if err := f.retire(ctx, &n); err != nil {
			n.Error, failed = err.Error(), true
		}
		if r.Nodes = append(r.Nodes, n); ctx.Err() != nil {
			break
		}
	}
	s.print(r)
	if failed && ctx.Err() == nil {
		return errFindings
	}
	return ctx.Err()
}

// retire goes on after a reset that fails, because a machine that does not do as it is told must lose its certificate all the more.
func (f retireFlags) retire(ctx context.Context, n *retiredNode) error {
	nodes := f.fleet.Client.CoreV1().Nodes()
	node, err := nodes.Get(ctx, n.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		node = &corev1.Node{} // its certificate still works
	} else if err != nil {
		return err
	}
	var resetErr error
	if n.Reset = fleet.WasReset(node); !n.Reset && !f.now && fleet.IsOnline(node) {
		if err := f.fleet.Evacuate(ctx, node); err != nil {
			return err
		}
		if fleet.HasJoined(node) {
			resetErr = f.fleet.Reset(ctx, node)
			n.Reset = resetErr == nil
		}
	}
	if err := retire.Retire(ctx, f.fleet.Client, f.fleet.Namespace, n.Name); err != nil {
		return errors.Join(resetErr, err)
	}
	if err := nodes.Delete(ctx, n.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return errors.Join(resetErr, fmt.Errorf("its certificate is refused, but deleting the Node failed: %w", err))
	}
	n.Retired = true
	return resetErr
}

type retireReport struct {
	Nodes []retiredNode `json:"nodes"`
}

type retiredNode struct {
	Name string `json:"name"`
	// Retired is set if the certificate is refused and the Node is gone, and Reset if the machine said that it was reset.
	Retired bool   `json:"retired"`
	Reset   bool   `json:"reset"`
	Error   string `json:"error,omitempty"`
}

func (r *retireReport) text(p *screen.Printer) {
	for _, n := range r.Nodes {
		switch {
		case !n.Retired:
			p.Linef("%s %s.", screen.Bold(n.Name), screen.Bad("is not retired"))
		case n.Reset:
			p.Linef("%s is retired, and its machine is reset.", screen.Bold(n.Name))
		default:
			p.Linef("%s is retired, %s: it keeps its pods' data and Secrets until it is.", screen.Bold(n.Name), screen.Warning("but its machine was not reset"))
		}
		if n.Error != "" {
			p.Linef("    %s", screen.Lines(n.Error))
		}
	}
}
