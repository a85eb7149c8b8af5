package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/simulate"
)

// managedByPause is the managed-by label of a mooring-config that was created only to hold the pause annotation.
const managedByPause = "kubectl-mooring"

func pauseCommand(s *session) *cobra.Command {
	return s.withPauseAction(true, &cobra.Command{Use: "pause [SITE]...", Short: "Stop the coordinator's writes, for some Sites or for all, so that a manual fix is not reverted"})
}

func resumeCommand(s *session) *cobra.Command {
	return s.withPauseAction(false, &cobra.Command{Use: "resume [SITE]...", Short: "Undo a pause; kubectl mooring plan shows what will follow"})
}

// withPauseAction makes cmd set the pause annotation, or remove it if paused is false.
func (s *session) withPauseAction(paused bool, cmd *cobra.Command) *cobra.Command {
	var value *string
	if paused {
		value = new("true")
	}
	cmd.ValidArgsFunction = s.completeNames(v1alpha1.SiteResource)
	cmd.RunE = func(cmd *cobra.Command, sites []string) error {
		ctx := cmd.Context()
		r := &pauseReport{Paused: paused, Sites: orEmpty(sites)}
		// This read only finds mistyped names and other pauses. Missing read permissions are ignored,
		// so that in an emergency the permission to patch is enough.
		c, err := s.simulate(ctx, simulate.Proposal{})
		if err != nil {
			return err
		}
		for _, name := range sites {
			if c.Planned && c.Site(name) == nil {
				return noSuchSite(c, name)
			}
		}
		for _, name := range sites {
			if err := s.annotateSite(ctx, name, api.AnnotationPaused, value); err != nil {
				return err
			}
		}
		if len(sites) == 0 {
			if err := s.annotateConfig(ctx, value); err != nil {
				return err
			}
		}
		if !paused {
			r.noteOtherPauses(c)
		}
		s.print(r)
		return nil
	}
	return s.withOutput(cmd)
}

// annotateConfig sets or removes the pause on mooring-config. If there is none, pause creates an empty one, which
// changes no setting. Resume deletes that again, so that it does not conflict with one that the user creates later.
func (s *session) annotateConfig(ctx context.Context, paused *string) error {
	client, err := s.client()
	if err != nil {
		return err
	}
	configMaps := client.CoreV1().ConfigMaps(s.namespace)
	cm, err := configMaps.Patch(ctx, api.ConfigName, types.MergePatchType, annotationPatch(api.AnnotationPaused, paused), metav1.PatchOptions{FieldManager: fieldManager})
	switch {
	case apierrors.IsNotFound(err) && paused == nil:
		_, err = client.CoreV1().Namespaces().Get(ctx, s.namespace, metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			return nil
		}
	case apierrors.IsNotFound(err):
		_, err = configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Name:        api.ConfigName,
			Labels:      map[string]string{api.LabelManagedBy: managedByPause},
			Annotations: map[string]string{api.AnnotationPaused: *paused},
		}}, metav1.CreateOptions{FieldManager: fieldManager})
	case err == nil && paused == nil && cm.Labels[api.LabelManagedBy] == managedByPause && len(cm.Data)+len(cm.BinaryData) == 0:
		return configMaps.Delete(ctx, cm.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &cm.ResourceVersion}})
	}
	if apierrors.IsNotFound(err) {
		return s.notInstalled()
	}
	return err
}

func (s *session) notInstalled() error {
	return fmt.Errorf("there is no Mooring in the namespace %s: install it, or name its namespace with -n", s.namespace)
}

type pauseReport struct {
	Paused bool `json:"paused"`
	// Sites is empty for the whole cluster.
	Sites []string `json:"sites"`
	// After a resume, these are the other pauses that are still in effect.
	ClusterStillPaused bool     `json:"clusterStillPaused,omitempty"`
	SitesStillPaused   []string `json:"sitesStillPaused,omitempty"`
}

func (r *pauseReport) noteOtherPauses(c *simulate.Cluster) {
	if len(r.Sites) > 0 {
		r.ClusterStillPaused = c.Config.Paused
		return
	}
	for _, site := range c.Sites {
		if site.Paused {
			r.SitesStillPaused = append(r.SitesStillPaused, site.Name)
		}
	}
}

func (r *pauseReport) text(p *screen.Printer) {
	scope := "the cluster"
	if len(r.Sites) > 0 {
		scope = "Site " + shortList(r.Sites)
	}
	if r.Paused {
		p.Linef("Paused %s. Proxies that run stay; no node gets or loses one until kubectl mooring resume.", scope)
		return
	}
	p.Linef("Resumed %s.", scope)
	if r.ClusterStillPaused {
		p.Linef("The whole cluster is still paused: kubectl mooring resume")
	}
	for _, site := range r.SitesStillPaused {
		p.Linef("Site %s is still paused: kubectl mooring resume %s", site, site)
	}
}
