package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/version"
)

// defaultRepository is where the manifests pull Mooring's image from.
const defaultRepository = "ghcr.io/mooring-dev/mooring"

func imagesCommand(s *session) *cobra.Command {
	var (
		files fileFlag
		sites siteFlag
	)
	cmd := &cobra.Command{
		Use:               "images",
		Short:             "List the images that an air-gapped Site must mirror, one a line",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			proposed, err := files.read(s)
			if err != nil {
				return err
			}
			c, err := s.simulate(cmd.Context(), proposed)
			if err != nil {
				return err
			}
			if err := sites.filter(c); err != nil {
				return err
			}
			r := &imagesReport{Images: []neededImage{}, readErrors: readErrors{c.Unread}}
			switch agent, err := s.agentPodSpec(cmd.Context()); {
			case apierrors.IsNotFound(err):
				s.progress.Linef("Mooring is not installed in %s, so its image is that of this plugin's release.", s.namespace)
				r.add(defaultRepository+":"+version.String(), "", api.AgentName)
			case err != nil:
				r.addError(err)
			default:
				for _, container := range slices.Concat(agent.InitContainers, agent.Containers) {
					r.add(container.Image, "", api.AgentName)
				}
			}
			if len(c.Sites) == 0 && c.Planned {
				r.add(c.DefaultImage.Name, c.DefaultImage.CopyOf, api.KubeProxyName)
			}
			for _, site := range c.Sites {
				r.add(site.Image.Name, site.Image.CopyOf, api.DaemonSetName(site.Name))
				if site.Stored != nil { // until a new image has rolled out, nodes that join get the old one
					r.add(site.Stored.Status.Image, "", api.DaemonSetName(site.Name))
				}
			}
			for _, image := range r.Images {
				if image.CopyOf != "" {
					s.progress.Linef("%s must be a copy of %s.", image.Name, image.CopyOf)
				}
			}
			return s.printReport(r, r.readErrors, false)
		},
	}
	files.addTo(cmd)
	sites.addTo(cmd, s)
	return s.withOutput(cmd)
}

// agentPodSpec returns the pod template of the agent's DaemonSet.
func (s *session) agentPodSpec(ctx context.Context) (*corev1.PodSpec, error) {
	client, err := s.client()
	if err != nil {
		return nil, err
	}
	ds, err := client.AppsV1().DaemonSets(s.namespace).Get(ctx, api.AgentName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return &ds.Spec.Template.Spec, nil
}

type imagesReport struct {
	Images []neededImage `json:"images"`
	readErrors
}

type neededImage struct {
	Name string `json:"name"`
	// CopyOf is the image to copy, if Name is in a mirror.
	CopyOf string `json:"copyOf,omitempty"`
	// UsedBy names the DaemonSets that run the image.
	UsedBy []string `json:"usedBy"`
}

func (r *imagesReport) add(name, copyOf, daemonSet string) {
	i := slices.IndexFunc(r.Images, func(image neededImage) bool { return image.Name == name })
	switch {
	case name == "":
	case i < 0:
		r.Images = append(r.Images, neededImage{name, copyOf, []string{daemonSet}})
	case !slices.Contains(r.Images[i].UsedBy, daemonSet):
		r.Images[i].UsedBy = append(r.Images[i].UsedBy, daemonSet)
	}
}

func (r *imagesReport) text(p *screen.Printer) {
	for _, image := range r.Images {
		p.Linef("%s", image.Name)
	}
}
