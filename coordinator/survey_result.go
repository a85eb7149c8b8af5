package coordinator

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/survey"
)

// describe rehearses the plan, and fills in the result.
func (s *surveyor) describe(pods []*plan.Pod) {
	nodes := slices.SortedFunc(slices.Values(s.nodes.List()), func(a, b *plan.Node) int { return cmp.Compare(a.Name, b.Name) })
	r := newRehearsal(s.input, nodes, pods, s.now)
	first, last := r.run()

	for _, row := range plan.Table {
		s.result.Table = append(s.result.Table, survey.Row{Reason: row.Reason, Situation: row.Situation})
	}
	s.result.DefaultImage = first.snapshot.ImageFor(&v1alpha1.Site{})

	outdated := map[string]int{}
	for i, node := range nodes {
		n, present := node.Describe(), &first.nodes[i]
		n.AgentRuns = slices.ContainsFunc(r.pods[n.Name], func(p *plan.Pod) bool { return p.Kind == plan.PodAgent && p.Running })
		n.Reach = s.reach(node, present.Reachability, n.AgentRuns)
		n.Unserved, n.Doubled, n.ProviderFailure = present.Summary.Unserved, present.Summary.Doubled, present.Summary.ProviderFailure
		n.Marks, n.Planned = first.snapshot.Marks(node), n.Stored
		if s.result.Planned {
			s.addOutcome(&n, r.nodes[i], &last.nodes[i])
		}
		s.result.Nodes = append(s.result.Nodes, n)

		st := present.Summary
		if ds := first.snapshot.DaemonSet(st.Site); ds != nil && !st.Offline && st.Revision != "" && st.Revision != plan.Revision(ds.Stored) {
			outdated[st.Site]++
		}
	}

	for _, name := range first.snapshot.SiteNames() {
		site := s.siteResults[name]
		site.Name, site.Outdated = name, outdated[name]
		if planned := r.site(name); planned != nil && planned.DeletionTimestamp == nil {
			site.Image = first.snapshot.ImageFor(&planned.Site)
		}
		if s.result.Planned {
			address := site.Status.APIServer
			site.Status, site.Outcome = statusOf(first.sites[name]), statusOf(last.sites[name])
			site.DaemonSet = compareDaemonSets(first.snapshot.DaemonSet(name), last.snapshot.DaemonSet(name), address, site.Outcome.APIServer)
		}
		s.result.Sites = append(s.result.Sites, site)
	}
}

// reach does not give a stopped agent the grace that the leader does: that
// spares writes, and here would only pass an old verdict off as current.
func (s *surveyor) reach(node *plan.Node, planned plan.Reachability, agentRuns bool) survey.Reach {
	switch {
	case s.podsUnread:
		planned = node.Reachability
	case !agentRuns && planned.Status != "" && planned.Cause != api.CauseAgentNotRunning:
		planned = plan.Reachability{Status: corev1.ConditionUnknown, Cause: api.CauseAgentNotRunning, Message: "The agent does not run on this node."}
	}
	return survey.Reach{
		Status: metav1.ConditionStatus(planned.Status), Cause: planned.Cause,
		Message: strings.TrimSuffix(planned.Message, " "+planned.Cause.Remedy()),
	}
}

func (s *surveyor) addOutcome(n *survey.Node, final *plan.Node, p *plan.NodePlan) {
	end := final.Describe()
	n.Planned = end.Stored
	n.Planned.Reason = p.Summary.Reason
	n.Row, n.Evidence, n.Owned, n.Warnings = p.Row, p.Evidence, p.Owned, p.Warnings
	n.LabelChanges, n.LiftGate = compare(n.Labels, end.Labels), n.Gated && !end.Gated
	n.Paused = s.result.Config.Paused || s.siteResults[n.Stored.Site].Paused || s.siteResults[n.Planned.Site].Paused
	_, starting := n.CurrentFacts.Foreign(facts.Starting)
	n.Delayed = n.Planned.Reason == api.ReasonWaiting && !starting
}

func statusOf(p plan.SitePlan) v1alpha1.SiteStatus {
	if p.Status == nil {
		return v1alpha1.SiteStatus{}
	}
	return *p.Status
}

// needsUpdate overlooks what a webhook has added. The leader asks the server
// instead, with a dry run that a reader may not make.
func needsUpdate(stored, want *appsv1.DaemonSet) bool {
	return !equality.Semantic.DeepDerivative(want.Spec, stored.Spec)
}

func compareDaemonSets(before, after *plan.DaemonSet, addressBefore, addressAfter string) survey.DaemonSet {
	switch {
	case before == after:
		return survey.DaemonSet{}
	case after == nil:
		return survey.DaemonSet{Action: survey.Delete}
	case before == nil:
		return survey.DaemonSet{Action: survey.Create, Changes: compare(nil, outline(after.Stored, addressAfter))}
	}
	return survey.DaemonSet{Action: survey.Update, Changes: compare(outline(before.Stored, addressBefore), outline(after.Stored, addressAfter))}
}

// outline picks the settings of a proxy that an operator would want to see change.
func outline(ds *appsv1.DaemonSet, apiServer string) map[string]string {
	proxy := ds.Spec.Template.Spec.Containers[0]
	settings := map[string]string{"image": proxy.Image, "apiServer": apiServer}
	for _, arg := range proxy.Args {
		switch flag, value, _ := strings.Cut(arg, "="); flag {
		case "--proxy-mode", "--cluster-cidr", "--detect-local-mode":
			settings[flag] = value
		}
	}
	return settings
}

// compare returns the differences, sorted by key.
func compare(before, after map[string]string) []survey.Change {
	if maps.Equal(before, after) {
		return nil
	}
	lookUp := func(m map[string]string, key string) *string {
		if value, present := m[key]; present {
			return &value
		}
		return nil
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(keys)
	var changes []survey.Change
	for _, key := range slices.Compact(keys) {
		if from, to := lookUp(before, key), lookUp(after, key); from == nil || to == nil || *from != *to {
			changes = append(changes, survey.Change{Key: key, From: from, To: to})
		}
	}
	return changes
}
