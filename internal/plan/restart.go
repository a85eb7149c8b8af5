package plan

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

const (
	// syncTimeout is how long a restarted proxy has to program Services.
	syncTimeout = 2 * time.Minute
	// soakTime is how long the checks that passed before must then go on passing. The agent confirms a failure within that time.
	soakTime = 20 * time.Second
	// failureGrace is how long a failing pod or check is put down to the restart itself.
	failureGrace = 30 * time.Second
)

// startStep records that the node's proxy is about to restart, with the checks that must pass again afterwards.
func (sp *sitePlanner) startStep(n *NodeSummary) {
	step := sp.status.Rollout.Step
	step.Node, step.StartTime, step.Checks = n.Node, metav1.NewTime(sp.Now).Rfc3339Copy(), n.passingChecks()
}

// watchStep returns why the restart of the step's node has failed, or nil.
// It clears the step's node once the proxy there has proved itself, or the node has left the Site.
func (sp *sitePlanner) watchStep() *problem {
	step := sp.status.Rollout.Step
	n := find(sp.managed, step.Node)
	if n == nil {
		*step = v1alpha1.RolloutStep{Revision: step.Revision, Proven: step.Proven}
		return nil
	}
	startTimeout := syncTimeout
	if step.Proven {
		startTimeout = pullTimeout // only the first node has pulled the image in advance
	}
	works, failure := sp.judgeRestart(step, n, startTimeout)
	if works {
		*step = v1alpha1.RolloutStep{Revision: step.Revision, Proven: true}
	}
	return failure
}

// judgeRestart reports whether the node's new proxy has proved itself, or why it has failed. Until
// either is known it returns neither. A pod that is still pending gets startTimeout in place of syncTimeout.
func (sp *sitePlanner) judgeRestart(step *v1alpha1.RolloutStep, n *NodeSummary, startTimeout time.Duration) (bool, *problem) {
	restarted := n.Pod != nil && !sp.hasOutdatedPod(n, step.Revision)
	if !n.Offline && n.Serving && n.syncedWith(step.Revision) && (restarted || n.Pod == nil) {
		broken := n.brokenCheck(step.Checks)
		if broken != "" && sp.passed(n.ProxySince.Add(failureGrace)) {
			return false, &problem{v1alpha1.ReasonClusterIPsFail, "a ClusterIP stopped working: " + broken}
		}
		return broken == "" && (len(step.Checks) == 0 || sp.passed(n.ProxySince.Add(soakTime))), nil
	}

	timeout := syncTimeout
	if restarted && n.Pod.Phase == corev1.PodPending {
		timeout = startTimeout
	}
	switch refusal := sp.writeError(ObjectProxyPod); {
	case restarted && n.Pod.Failure != "" && sp.passed(step.StartTime.Add(failureGrace)):
		return false, &problem{v1alpha1.ReasonPodCannotStart, fmt.Sprintf("the proxy %s", n.Pod.Failure)}
	case !sp.passed(step.StartTime.Add(timeout)):
		return false, nil
	case n.Offline:
		return false, &problem{v1alpha1.ReasonNodeOffline, "the kubelet stopped reporting before the proxy had proved itself"}
	case refusal != "":
		return false, &problem{v1alpha1.ReasonPodCannotStart, "the old pod could not be deleted: " + refusal}
	case !restarted:
		return false, &problem{v1alpha1.ReasonPodCannotStart, "the DaemonSet created no new pod (its Events say why)"}
	}
	return false, &problem{v1alpha1.ReasonNotSynced, fmt.Sprintf("the proxy did not sync within %.0f minutes", timeout.Minutes())}
}

// catchUp restarts, one at a time, the working proxies that do not run the last good template.
// Those are the ones that took a change that was rolled back, or were offline during a rollout.
func (sp *sitePlanner) catchUp(revision string) {
	rollout := &sp.status.Rollout
	if rollout.Step == nil {
		rollout.Step = &v1alpha1.RolloutStep{Revision: revision}
	}
	step := rollout.Step
	if step.Revision != revision {
		// The node that was trying another template goes back first.
		step.Revision, step.StartTime = revision, metav1.NewTime(sp.Now).Rfc3339Copy()
	}
	step.Proven = true

	// There is no better template to return to, so a failure only stops further restarts.
	if failure, n := sp.watchStep(), find(sp.managed, step.Node); failure != nil {
		if !n.isObserved() && sp.passed(step.StartTime.Add(brakeWindow)) {
			step.Node = "" // a node that may never report again must not block the others for ever
		} else {
			sp.report(v1alpha1.ConditionRollingOut, &problem{v1alpha1.ReasonStalled, fmt.Sprintf(
				"no more proxies are restarted, because on node %s %s. kubectl mooring explain %[1]s says more", n.Node, failure.message)})
		}
	}
	if step.Node == "" {
		remaining := where(trialOrder(sp.managed), func(n *NodeSummary) bool { return sp.needsRestart(n, revision) })
		if len(remaining) == 0 || sp.anyStarting() || sp.failsWhereTried(revision) {
			rollout.Step = nil
			return
		}
		sp.startStep(remaining[0])
	}
	sp.report(v1alpha1.ConditionRollingOut, &problem{v1alpha1.ReasonRestarting, "restarting outdated proxies, one node at a time"})
}

// planRestarts picks the pods to delete: that of the step's node, and once the
// revision is proven, all that are outdated and do not work anyway, and all that have lost their rules.
func (sp *sitePlanner) planRestarts(revision string) {
	if sp.daemonSet.revision() != revision {
		return // the DaemonSet would only create the old pods again
	}
	step, stored := sp.status.Rollout.Step, sp.Current.Status.Rollout.Step
	recorded := step != nil && stored != nil && stored.Node == step.Node && stored.Revision == revision
	proven := !sp.onTrial || step != nil && step.Proven
	for _, n := range sp.managed {
		isDue := sp.hasOutdatedPod(n, revision) && (recorded && n.Node == step.Node || proven && !n.proxyWorks())
		needsRepair := proven && n.hasLostRules()
		if !n.Offline && (isDue || needsRepair) {
			sp.plan.RestartProxies = append(sp.plan.RestartProxies, n.Pod)
		}
		if needsRepair {
			// The repair may end before any check fails, and the operator should still learn what happened.
			sp.plan.RestartEvents = append(sp.plan.RestartEvents, Event{Warning: true, Reason: string(api.CauseRulesMissing),
				Message: fmt.Sprintf("Restarted the proxy on %s, because something deleted its rules. Find what flushes that node's firewall", n.Node)})
		}
	}
}

// hasOutdatedPod reports whether the node's pod is from another revision, or older than the last kubectl rollout restart.
func (sp *sitePlanner) hasOutdatedPod(n *NodeSummary, revision string) bool {
	restartedAt := sp.daemonSet.templateAnnotation(annotationRestartedAt)
	return n.Pod != nil && (n.Pod.Revision != revision || restartedAt != "" && n.Pod.RestartedAt != restartedAt)
}

func (sp *sitePlanner) needsRestart(n *NodeSummary, revision string) bool {
	return n.proxyWorks() && sp.hasOutdatedPod(n, revision)
}

// hasLostRules reports whether the proxy's rules were flushed. kube-proxy may not write them again until a Service
// changes. Only a pod that has synced counts, because for a moment the facts still describe the pod before it.
func (n *NodeSummary) hasLostRules() bool {
	ours, _ := n.facts.Ours(facts.Starting)
	return ours.Problem == api.CauseRulesMissing && n.isObserved() && n.Pod != nil && n.Pod.Synced
}

// anyStarting reports whether a proxy has just stopped or started. No other is restarted meanwhile.
func (sp *sitePlanner) anyStarting() bool {
	return slices.ContainsFunc(sp.managed, sp.isStarting)
}

func (sp *sitePlanner) isStarting(n *NodeSummary) bool {
	return !n.Offline && !n.Serving && (n.Pod == nil || n.Pod.Failure == "") && !sp.passed(n.ProxySince.Add(syncTimeout))
}

// failsWhereTried reports whether some nodes run the revision, and it has synced on none of them.
func (sp *sitePlanner) failsWhereTried(revision string) bool {
	tried := where(sp.managed, func(n *NodeSummary) bool { return n.Pod != nil && n.Pod.Revision == revision })
	return len(tried) > 0 && !slices.ContainsFunc(tried, func(n *NodeSummary) bool { return n.syncedWith(revision) })
}

func (n *NodeSummary) passingChecks() []string {
	var passing []string
	for _, check := range n.checks() {
		if check.Cause == api.CauseReachable {
			passing = append(passing, checkName(check))
		}
	}
	return passing
}

// brokenCheck describes the first of the named checks that now fails, or returns "".
func (n *NodeSummary) brokenCheck(names []string) string {
	if len(names) > 0 && len(n.checks()) == 0 {
		return "the agent reports no checks"
	}
	for _, check := range n.checks() {
		if slices.Contains(names, checkName(check)) && check.Cause.Outcome() == api.OutcomeNodeFault {
			return printable(fmt.Sprintf("%s at %s fails with %s", check.Service, check.Address, check.Cause))
		}
	}
	return ""
}

func checkName(check facts.Check) string {
	return printable(check.Service + " " + string(check.Family) + when(check.From == facts.FromPod, " from a pod"))
}
