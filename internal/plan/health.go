package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

// agentGrace is how long an agent may be down before the condition says so. It saves a write for each restart.
const agentGrace = 30 * time.Second

// Reachability is the Node condition ClusterIPReachable.
type Reachability struct {
	Status  corev1.ConditionStatus
	Cause   api.Cause
	Message string
}

// Event returns the Event for a change from the earlier condition, and whether to send it.
func (r Reachability) Event(earlier Reachability) (Event, bool) {
	// A node that joins passes through Unknown on its way to True, which needs no Event.
	joining := earlier.Status == "" || earlier.Cause == api.CauseNotChecked
	notable := r.Cause != earlier.Cause && (r.Status == corev1.ConditionFalse || !joining && r.Cause != api.CauseNotChecked)
	return Event{Warning: r.Status != corev1.ConditionTrue, Reason: string(r.Cause), Message: r.Message}, notable
}

// planHealth sets the Node's condition, lifts its taint, and opens its proxy's readiness gate.
func (p *NodePlan) planHealth(s *situation, place placement) {
	node, current := s.node, s.node.currentFacts()

	agentRuns := !node.Offline && slices.ContainsFunc(s.pods, func(pod *Pod) bool { return pod.Kind == PodAgent && pod.Running })
	agentIsGone := p.lasted(&p.Timers.agentGone, !agentRuns && node.Reachability.Status != "" && node.Reachability.Cause != api.CauseAgentNotRunning, agentGrace, s.now)
	switch {
	case !node.Linux() || node.facts == nil && place.site == "" && node.Reachability.Status == "":
		p.Reachability = node.Reachability // Mooring may only be giving this node roles
	case agentRuns:
		p.Reachability = reachabilityOf(current)
	case agentIsGone || node.Offline || node.Reachability.Status == "":
		p.Reachability = Reachability{corev1.ConditionUnknown, api.CauseAgentNotRunning, "The agent does not run on this node. " + api.CauseAgentNotRunning.Remedy()}
	default:
		p.Reachability = node.Reachability
	}

	p.liftTaint = node.Gated() && s.proxyWorks(place) && apiAnswers(current)

	if ours, live := current.Ours(facts.Live); live {
		for _, pod := range s.pods {
			if pod.Kind == PodManagedProxy && pod.Running && !pod.Synced && (ours.Revision == "" || ours.Revision == pod.Revision) {
				p.SyncedPod = pod
			}
		}
	}
}

// proxyWorks reports whether the facts show a working proxy. The agent cannot always
// see a CNI's proxy, so where one is configured an answering ClusterIP counts too.
func (s *situation) proxyWorks(place placement) bool {
	current := s.node.currentFacts()
	_, ours := current.Ours(facts.Live)
	_, theirs := current.Foreign(facts.Live)
	_, stale := current.Foreign(facts.Stale)
	return ours || theirs || !place.managed && !stale && apiAnswers(current) && s.replaced() != ""
}

func apiAnswers(f *facts.Facts) bool {
	return f != nil && slices.ContainsFunc(f.Checks, func(c facts.Check) bool {
		return c.Service == facts.APIService && c.Cause == api.CauseReachable
	})
}

func reachabilityOf(f *facts.Facts) Reachability {
	if f == nil || len(f.Checks) == 0 {
		return Reachability{corev1.ConditionUnknown, api.CauseNotChecked, "The agent has not checked yet."}
	}
	for _, check := range f.Checks {
		if check.Cause == api.CauseReachable {
			continue
		}
		if check.Cause.Remedy() == "" || check.Cause == api.CauseAgentNotRunning || check.Cause == api.CauseNotChecked {
			check.Cause = api.CauseUnknown
		}
		what := printable(fmt.Sprintf("%s at %s fails%s", check.Service, check.Address, when(check.Detail != "", ": "+check.Detail)))
		return Reachability{corev1.ConditionFalse, check.Cause, strings.TrimSuffix(what, ".") + ". " + check.Cause.Remedy()}
	}
	return Reachability{corev1.ConditionTrue, api.CauseReachable, "Every ClusterIP check passes."}
}
