package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/sitetest"
)

// story is a Site move, a Site deletion and a handover, with a node that has gone silent beside them.
type story struct {
	*cluster
	a, b, doomed *sitetest.Site
	approved     atomic.Bool
}

var storyNodes = map[string]string{
	"stays": "a", "silent": "a", "hands-over": "a", "moves-0": "a", "moves-1": "a", "doomed-0": "doomed", "doomed-1": "doomed",
}

// newStory sets the stage, with a coordinator that has stopped again by the end.
func newStory(c *cluster) *story {
	c.configure(`{roles: [{fromLabel: mooring.dev/site}], syncLabels: [{regexp: rack}]}`)
	c.apply(providerProxy("kube-system", "kube-proxy", "provider.invalid/kube-proxy"))
	s := &story{cluster: c, a: c.site("a"), b: c.site("b"), doomed: c.site("doomed")}
	for name, site := range storyNodes {
		c.addNode(name, "team=x,role/theirs=true,where="+site)
	}
	c.background(s.playAgents)
	r := c.lead()
	s.a.AwaitCounts(sitetest.Counts{Nodes: 5, Managed: 5, Synced: 5})
	s.doomed.AwaitCounts(sitetest.Counts{Nodes: 2, Managed: 2, Synced: 2})
	for name := range storyNodes {
		c.awaitNode(name, "its host label", func(n *corev1.Node) bool { return n.Labels["rack"] != "" })
	}
	r.stop()
	return s
}

// playAgents reports what each node's agent would.
func (s *story) playAgents(ctx context.Context) {
	for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-tick {
		nodes, daemonSets, err := s.look(ctx)
		if err != nil {
			continue
		}
		for _, node := range nodes {
			f := proxies()
			f.Labels = set{"rack": "r7"}
			if ds, exists := daemonSets[api.DaemonSetName(node.Labels[api.LabelSite])]; exists && isManaged(&node) {
				f.Proxies = append(f.Proxies, facts.Proxy{State: facts.Live, Managed: true, Revision: ds.Spec.Template.Annotations["mooring.dev/revision"]})
			}
			if node.Labels["theirs"] != "" && node.Annotations[api.AnnotationReason] != string(api.ReasonManaged) {
				f.Proxies = append(f.Proxies, facts.Proxy{State: facts.Live})
			}
			if current, reports := node.Annotations[api.AnnotationFacts]; reports && current != document(f) {
				patch := fmt.Sprintf("metadata: {resourceVersion: %q, annotations: {%s: %q}}", node.ResourceVersion, api.AnnotationFacts, document(f))
				_ = s.tryPatchNode(ctx, node.Name, patch) // the next tick tries again
			}
		}
	}
}

// look lists the DaemonSets before and after the Nodes, and so finds any that existed in between.
func (s *story) look(ctx context.Context) ([]corev1.Node, map[string]appsv1.DaemonSet, error) {
	before, err1 := s.Client.AppsV1().DaemonSets("").List(ctx, metav1.ListOptions{})
	nodes, err2 := s.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	after, err3 := s.Client.AppsV1().DaemonSets("").List(ctx, metav1.ListOptions{})
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, nil, err
	}
	daemonSets := map[string]appsv1.DaemonSet{}
	for _, ds := range slices.Concat(before.Items, after.Items) {
		daemonSets[ds.Name] = ds
	}
	return nodes.Items, daemonSets, nil
}

// tell makes the changes, calls midway while they are under way, and waits for the end.
func (s *story) tell(midway func()) {
	expect.Must(s.t, s.tryPatchNode(s.t.Context(), "silent", "metadata: {annotations: {"+api.AnnotationFacts+": null}}"))
	s.label("moves-0", "where: b")
	s.label("moves-1", "where: b")
	s.label("hands-over", "theirs: kube-proxy")
	s.doomed.Delete()
	brake := s.doomed.Await("its brake on", func(status v1alpha1.SiteStatus) bool { return status.Brake.Nodes == 2 }).Status.Brake
	midway()
	s.approved.Store(true)
	s.doomed.Approve(brake.ID)

	s.doomed.AwaitGone()
	s.awaitProxy("hands-over", "a", api.ReasonForeignProxy, false)
	s.awaitProxy("silent", "a", api.ReasonFactsUnknown, true)
	s.a.AwaitCounts(sitetest.Counts{Nodes: 3, Managed: 2, Synced: 1})
	s.b.AwaitCounts(sitetest.Counts{Nodes: 2, Managed: 2, Synced: 2})
	s.b.Await("no move under way", func(status v1alpha1.SiteStatus) bool { return status.Rollout.Move == nil })
}

// checkPromises fails the test if the cluster, as it is now, breaks a promise of docs/architecture.md.
// The fifth, that nothing is written at rest, can only be checked at the end.
func (s *story) checkPromises() {
	nodes, daemonSets, err := s.look(s.t.Context())
	if err != nil {
		return // the API server is down, or the test is over
	}
	approved := s.approved.Load()
	broke := func(promise int, name, how string) { s.t.Errorf("promise %d is broken: %s %s", promise, name, how) }

	moved, proven := 0, false
	for _, node := range nodes {
		site, reason := node.Labels[api.LabelSite], api.Reason(node.Annotations[api.AnnotationReason])
		reported, _ := facts.Parse(node.Annotations[api.AnnotationFacts])
		_, replaced := reported.Foreign(facts.Live)
		_, hasDaemonSet := daemonSets[api.DaemonSetName(site)]
		switch released := approved && storyNodes[node.Name] == "doomed"; {
		case isManaged(&node) && !hasDaemonSet:
			broke(1, node.Name, "is labelled for a DaemonSet that is not there")
		case !isManaged(&node) && !replaced && !released:
			broke(1, node.Name, "lost its only proxy")
		}
		if site == "b" {
			ours, _ := reported.Ours(facts.Live)
			moved, proven = moved+1, proven || strings.HasPrefix(ours.Revision, "b.")
		}
		if node.Labels["rack"] != "r7" {
			broke(2, node.Name, "lost its synced label")
		}
		if node.Labels["team"] != "x" || node.Labels[api.RolePrefix+"theirs"] != "true" {
			broke(3, node.Name, "lost a foreign label")
		}
		keeps := slices.Contains([]api.Reason{api.ReasonManaged, api.ReasonHandingOver, api.ReasonHeld, api.ReasonFactsUnknown}, reason)
		if (site != "") != (reason.Remedy() != "") || keeps != isManaged(&node) {
			broke(6, node.Name, fmt.Sprintf("has the reason %q with the labels %v", reason, node.Labels))
		}
	}
	if moved > 1 && !proven {
		broke(1, "Site b", "took a second node before a proxy of its own had synced")
	}
	for name, ds := range daemonSets {
		pod := ds.Spec.Template
		if name == "kube-proxy" && (ds.Generation != 1 || len(ds.Labels) > 0) {
			broke(3, name, "was written to")
		} else if ds.Labels[api.LabelSite] != "" &&
			(!pod.Spec.HostNetwork || pod.Spec.DNSPolicy != corev1.DNSDefault || !strings.Contains(pod.Annotations["mooring.dev/kubeconfig"], address)) {
			broke(4, name, "depends on the node's Services")
		}
	}
}

// ending returns the state of the cluster, less what differs between any two runs.
func (s *story) ending() string {
	s.t.Helper()
	nodes, daemonSets, err := s.look(s.t.Context())
	expect.Must(s.t, err)
	var end struct {
		Nodes      []corev1.Node
		DaemonSets map[string]appsv1.DaemonSetSpec
		Sites      []v1alpha1.SiteStatus
	}
	for _, node := range nodes {
		node.ObjectMeta = metav1.ObjectMeta{Name: node.Name, Labels: node.Labels, Annotations: node.Annotations}
		for i := range node.Status.Conditions {
			node.Status.Conditions[i].LastHeartbeatTime, node.Status.Conditions[i].LastTransitionTime = metav1.Time{}, metav1.Time{}
		}
		end.Nodes = append(end.Nodes, node)
	}
	end.DaemonSets = map[string]appsv1.DaemonSetSpec{}
	for name, ds := range daemonSets {
		if ds.Labels[api.LabelSite] != "" {
			end.DaemonSets[name] = ds.Spec
		}
	}
	for _, site := range []*sitetest.Site{s.a, s.b} {
		stored, err := site.Get(s.t.Context())
		expect.Must(s.t, err)
		for i := range stored.Status.Conditions {
			stored.Status.Conditions[i].LastTransitionTime = metav1.Time{}
		}
		end.Sites = append(end.Sites, stored.Status)
	}
	text, err := yaml.Marshal(end)
	expect.Must(s.t, err)
	return string(text)
}
