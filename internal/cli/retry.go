package cli

import (
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/simulate"
)

func retryCommand(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry SITE",
		Short: "Try a change to a Site's proxies again, after it was rolled back",
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := s.simulate(cmd.Context(), simulate.Proposal{})
			if err != nil {
				return err
			}
			site := c.Site(args[0])
			if site == nil || site.Stored == nil {
				return noSuchSite(c, args[0])
			}
			r := &retryReport{Site: site.Name, Paused: site.Paused || c.Config.Paused}
			if failed := meta.FindStatusCondition(site.Stored.Status.Conditions, string(v1alpha1.ConditionRolloutFailed)); failed != nil {
				// The coordinator tries again when the annotation has any other value than it had at the failure.
				if err := s.annotateSite(cmd.Context(), site.Name, api.AnnotationRetry, new(string(uuid.NewUUID()))); err != nil {
					return err
				}
				r.Requested, r.Failure = true, failed.Message
			}
			s.print(r)
			return nil
		},
	}
	s.requireOneName(cmd, v1alpha1.SiteResource)
	return s.withOutput(cmd)
}

type retryReport struct {
	Site string `json:"site"`
	// Requested is false if no rollout has failed.
	Requested bool `json:"requested"`
	// Failure is the message of the Site's RolloutFailed condition.
	Failure string `json:"failure,omitempty"`
	Paused  bool   `json:"paused"`
}

func (r *retryReport) text(p *screen.Printer) {
	if !r.Requested {
		p.Linef("No rollout of Site %s has failed, so there is nothing to retry.", r.Site)
		return
	}
	p.Linef("Last time, %s", r.Failure)
	p.Linef("The coordinator tries it again, on one node first. To follow it: kubectl mooring status --site %s --wait", r.Site)
	if r.Paused {
		p.Linef("Nothing happens until kubectl mooring resume.")
	}
}
