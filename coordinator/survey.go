package coordinator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/survey"
)

// Survey reads the cluster once, with the caller's credentials, and works out
// what a coordinator in the namespace would make of it. It writes nothing, and
// fails only if the API server does not answer. It serves kubectl mooring.
func Survey(ctx context.Context, config *rest.Config, namespace string, proposal survey.Proposal) (*survey.Cluster, error) {
	c, err := newClients(config, 0)
	if err != nil {
		return nil, err
	}
	s := &surveyor{clients: c, sources: newSources(c, namespace), now: time.Now(), failed: map[source]bool{}}
	if err := s.read(ctx); err != nil {
		return nil, err
	}
	s.useConfig(proposal)
	s.useSites(proposal)
	pods := s.readPods(ctx)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.describe(pods)
	return &s.result, nil
}

// surveyor holds one Survey's work.
type surveyor struct {
	*sources
	clients clients
	now     time.Time

	input  plan.Cluster
	failed map[source]bool
	// podsUnread is set if the pods in our own namespace are.
	podsUnread bool
	// siteResults is by name.
	siteResults map[string]survey.Site
	result      survey.Cluster
}

func (s *surveyor) read(ctx context.Context) error {
	serverVersion, err := s.clients.serverVersion(ctx)
	if err != nil {
		return fmt.Errorf("the cluster does not answer: %w", errors.Unwrap(err))
	}
	s.load(ctx, s.all())
	s.result.Planned = !slices.ContainsFunc([]source{s.nodes, s.sites, s.daemonSets, s.config, s.state}, func(m source) bool { return s.failed[m] })

	s.input = s.cluster(s.published().Settings)
	s.input.ServerVersion = serverVersion
	if len(s.input.Cilium) > 0 {
		configs, err := s.clients.ciliumNodeConfigs(ctx)
		s.input.Cilium = append(s.input.Cilium, configs...)
		s.noteUnread(err)
	}

	// Which addresses answer is for the coordinator to say, from where it stands.
	addresses, published := &s.input.Addresses, s.input.Published.APIServers
	addresses.KubeProxyIsStale = conflictIn(*addresses) != addressConflict{} && len(published) > 0
	for _, server := range published {
		if server.Source == state.SourceCoordinator {
			addresses.Own = server.URL
		}
		if server.URL == addresses.KubeProxy.URL {
			addresses.KubeProxyIsStale = false
		}
	}
	return nil
}

// load reads the sources side by side.
func (s *surveyor) load(ctx context.Context, all []source) {
	errs := make([]error, len(all))
	var reading sync.WaitGroup
	for i, m := range all {
		reading.Go(func() {
			if err := m.Load(ctx); !apierrors.IsNotFound(err) { // no CRD, no Sites
				errs[i] = err
			}
		})
	}
	reading.Wait()
	for i, err := range errs {
		s.failed[all[i]] = err != nil
		s.noteUnread(err)
	}
}

func (s *surveyor) noteUnread(err error) {
	if apierrors.IsForbidden(err) {
		err = errors.Unwrap(err) // the server's own words name the permission
	}
	if err != nil && !slices.Contains(s.result.Unread, err.Error()) {
		s.result.Unread = append(s.result.Unread, err.Error())
	}
}

func (s *surveyor) readPods(ctx context.Context) []*plan.Pod {
	var mirrors []source
	var lists []func() []*plan.Pod
	for _, set := range podSets(plan.Resolve(s.input)) {
		m := set.mirror(s.clients, s.namespace)
		mirrors, lists = append(mirrors, m), append(lists, m.List)
	}
	s.load(ctx, mirrors)
	s.podsUnread = s.failed[mirrors[0]]
	var pods []*plan.Pod
	for _, list := range lists {
		pods = append(pods, list()...)
	}
	return pods
}

func (s *surveyor) useConfig(proposal survey.Proposal) {
	stored, lastGood := s.config.Get(s.namespace, api.ConfigName), s.input.Published.LastGoodConfig
	c := plan.ConfigFrom(stored, lastGood, s.input.Settings)
	paused := c.Paused
	if proposal.Config != nil {
		c = plan.ConfigFrom(proposal.Config, c.Data, s.input.Settings)
	}
	described := survey.Config{Source: survey.ConfigStored, Error: c.Error, Warnings: c.Warnings, Paused: paused || c.Paused}
	switch {
	case s.failed[s.config] && proposal.Config == nil:
		described = survey.Config{Source: survey.ConfigUnread}
	case len(c.Data) == 0:
		described.Source = survey.ConfigDefaults
	case c.Error != "":
		described.Source = survey.ConfigLastGood
	}
	c.Paused = false
	s.input.Config, s.result.Config = c, described
}

// useSites applies the proposal as kubectl apply would.
func (s *surveyor) useSites(proposal survey.Proposal) {
	sites := map[string]*plan.Site{}
	s.siteResults, s.input.DaemonSetErrors = map[string]survey.Site{}, map[string]string{}
	for _, stored := range s.input.Sites {
		site, paused := stored.Unpaused()
		result := survey.Site{Name: site.Name, Stored: &stored.Site, Paused: paused, Status: stored.Status}
		proposed := slices.ContainsFunc(proposal.Sites, func(p v1alpha1.Site) bool { return p.Name == site.Name })
		if proposal.Prune && !proposed && site.DeletionTimestamp == nil {
			site.DeletionTimestamp, result.Action = &metav1.Time{Time: s.now}, survey.Delete
		}
		ready := meta.FindStatusCondition(site.Status.Conditions, string(v1alpha1.ConditionReady))
		if ready != nil && ready.Reason == string(v1alpha1.ReasonDaemonSetRefused) && ready.ObservedGeneration == site.Generation {
			s.input.DaemonSetErrors[site.Name] = ready.Message
		}
		sites[site.Name], s.siteResults[site.Name] = site, result
	}
	for _, p := range proposal.Sites {
		proposed, paused := (&plan.Site{Site: p}).Unpaused()
		site, result := sites[p.Name], s.siteResults[p.Name]
		switch {
		case site == nil:
			proposed.CreationTimestamp, proposed.DeletionTimestamp, proposed.Status = metav1.NewTime(s.now), nil, v1alpha1.SiteStatus{}
			sites[p.Name], result = proposed, survey.Site{Name: p.Name, Action: survey.Create}
		case !equality.Semantic.DeepEqual(site.Spec, p.Spec) || site.Unreadable != nil:
			site.Spec, site.Unreadable, result.Action = p.Spec, nil, survey.Update
			delete(s.input.DaemonSetErrors, p.Name)
		}
		result.Paused = result.Paused || paused
		s.siteResults[p.Name] = result
	}
	s.input.Sites = slices.Collect(maps.Values(sites))
}
