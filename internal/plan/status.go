package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

func (sp *sitePlanner) planStatus(p *SitePlan, brake v1alpha1.Brake, r rollout, waiting []*NodeSummary) {
	count := func(passes func(*NodeSummary) bool) int32 { return int32(len(sp.filter(passes))) }
	status := &v1alpha1.SiteStatus{
		ObservedGeneration: sp.site.Generation,
		Nodes:              count(func(*NodeSummary) bool { return true }),
		Managed:            count(func(n *NodeSummary) bool { return n.Managed }),
		Synced:             count(func(n *NodeSummary) bool { return n.Synced }),
		Reachable:          count(func(n *NodeSummary) bool { return n.Reachability == corev1.ConditionTrue }),
		APIServer:          sp.site.apiServer.URL,
		APIServerSource:    sp.site.apiServer.Source,
		Brake:              brake,
		Conditions:         slices.Clone(sp.Current.Status.Conditions),
	}
	if p.DaemonSet == nil && p.DeleteDaemonSet == nil {
		r.image, _ = sp.appliedImage()
	}
	status.Image, status.ImageSource = r.image.ref.String(), r.image.source
	p.Status = status

	held := sp.braking(brake)
	ready, summary := sp.readiness(held, status.Nodes)
	sp.setCondition(p, v1alpha1.ConditionReady, ready, summary)
	for _, failure := range []struct {
		kind    v1alpha1.ConditionType
		problem *problem
	}{
		{v1alpha1.ConditionBrakeEngaged, held},
		{v1alpha1.ConditionOverlap, sp.overlap()},
		{v1alpha1.ConditionImageProblem, cmp.Or(r.held, sp.imageProblem(r.image))},
		{v1alpha1.ConditionVersionSkew, sp.snapshot.skew(r.image)},
		{v1alpha1.ConditionProviderFailing, sp.providerFailing()},
		{v1alpha1.ConditionHandoverStalled, sp.handoverStalled()},
		{v1alpha1.ConditionNodesWaitingToMove, waitingToMove(waiting)},
	} {
		if failure.problem == nil {
			meta.RemoveStatusCondition(&status.Conditions, string(failure.kind))
		} else {
			sp.setCondition(p, failure.kind, metav1.ConditionTrue, failure.problem)
		}
	}
}

// routine are the reasons that a healthy Site passes through, or that another condition reports.
var routine = []v1alpha1.ConditionReason{
	v1alpha1.ReasonServed, v1alpha1.ReasonNoNodes, v1alpha1.ReasonDisabled, v1alpha1.ReasonNodesUnserved,
	v1alpha1.ReasonPullPending, v1alpha1.ReasonUnproven,
}

func (sp *sitePlanner) setCondition(p *SitePlan, kind v1alpha1.ConditionType, status metav1.ConditionStatus, what *problem) {
	message := fmt.Sprintf("%.2000s", what.message)
	earlier := meta.FindStatusCondition(p.Status.Conditions, string(kind))
	repeated := kind == v1alpha1.ConditionReady && what.reason == v1alpha1.ReasonHeld
	if (earlier == nil || earlier.Reason != string(what.reason)) && !slices.Contains(routine, what.reason) && !repeated {
		p.Events = append(p.Events, Event{Warning: true, Reason: string(what.reason), Message: message})
	}
	meta.SetStatusCondition(&p.Status.Conditions, metav1.Condition{
		Type: string(kind), Status: status, Reason: string(what.reason), Message: message,
		ObservedGeneration: sp.site.Generation, LastTransitionTime: metav1.NewTime(sp.Now),
	})
}

func (sp *sitePlanner) readiness(held *problem, nodes int32) (metav1.ConditionStatus, *problem) {
	unserved := sp.filter(func(n *NodeSummary) bool { return n.Unserved })
	notReady := sp.snapshot.notReady(sp.site)
	switch {
	case held != nil:
		return metav1.ConditionFalse, held
	case notReady != nil && (sp.site.enabled || sp.site.matcher == nil):
		return metav1.ConditionFalse, notReady
	case !sp.site.enabled:
		return metav1.ConditionTrue, &problem{v1alpha1.ReasonDisabled, "the managed kube-proxy is switched off"}
	case len(unserved) > 0:
		return metav1.ConditionFalse, &problem{v1alpha1.ReasonNodesUnserved, fmt.Sprintf(
			"no proxy is seen working on %s: %s. kubectl mooring explain NODE says why", nodeCount(len(unserved)), names(unserved))}
	case nodes == 0:
		return metav1.ConditionTrue, &problem{v1alpha1.ReasonNoNodes, "no node is in this Site"}
	}
	return metav1.ConditionTrue, &problem{v1alpha1.ReasonServed, "every node that is online has a working proxy"}
}

func (sp *sitePlanner) braking(brake v1alpha1.Brake) *problem {
	if brake.ID == "" {
		return nil
	}
	cause := "they are no longer in a Site that runs one"
	if sp.site.DeletionTimestamp != nil {
		cause = "the Site is being deleted"
	} else if !sp.site.enabled {
		cause = "the managed kube-proxy is switched off"
	}
	return &problem{v1alpha1.ReasonHeld, fmt.Sprintf(
		"%s would lose the only proxy, because %s. Revert the change, or release it: kubectl annotate --overwrite site %s %s=%s",
		nodeCount(int(brake.Nodes)), cause, sp.Name, api.AnnotationApprove, brake.ID)}
}

func (sp *sitePlanner) overlap() *problem {
	var lost, winners []string
	for _, n := range sp.Nodes {
		if n.RunnerUp == sp.Name {
			lost, winners = append(lost, n.Node), append(winners, n.Winner)
		}
	}
	if len(lost) == 0 {
		return nil
	}
	return &problem{v1alpha1.ReasonOutranked, fmt.Sprintf(
		"Site %s wins %s that this Site matches too: %s. If that is wrong, narrow one of them or set spec.priority",
		list(winners), nodeCount(len(lost)), list(lost))}
}

func (sp *sitePlanner) imageProblem(inUse image) *problem {
	if other := sp.filter(func(n *NodeSummary) bool { return n.Reason == api.ReasonSiteNotReady && !inUse.runsOn(n.Arch) }); len(other) > 0 {
		return &problem{v1alpha1.ReasonWrongArchitecture, fmt.Sprintf(
			"%s is for %s only, which leaves out %s: set spec.kubeProxy.image to one for every architecture", inUse.ref, inUse.arch, names(other))}
	}
	if failing := sp.filter(func(n *NodeSummary) bool { return n.PullFails }); len(failing) > 0 {
		return &problem{v1alpha1.ReasonPullFailed, fmt.Sprintf(
			"%s cannot be pulled on %s: set spec.kubeProxy.imageRepository, image or imagePullSecrets", inUse.ref, names(failing))}
	}
	return nil
}

func (sp *sitePlanner) providerFailing() *problem {
	var failures []string
	for _, n := range sp.filter(func(n *NodeSummary) bool { return n.ProviderFailure != "" }) {
		failures = append(failures, n.ProviderFailure)
	}
	if len(failures) == 0 {
		return nil
	}
	return &problem{v1alpha1.ReasonPodCannotStart, fmt.Sprintf(
		"%s. Mooring starts no second proxy: mend that pod, or keep it off the node", list(failures))}
}

func (sp *sitePlanner) handoverStalled() *problem {
	nodes := sp.filter(func(n *NodeSummary) bool { return n.Reason == api.ReasonHandingOver })
	// A new leader's timers start at zero, and must not clear what the last one saw.
	reported := meta.IsStatusConditionTrue(sp.Current.Status.Conditions, string(v1alpha1.ConditionHandoverStalled))
	if !slices.ContainsFunc(nodes, func(n *NodeSummary) bool { return n.HandoverStalled || reported }) {
		return nil
	}
	return &problem{v1alpha1.ReasonNotSynced, fmt.Sprintf(
		"the proxy that should replace ours on %s is not seen working, so ours stays: read that proxy's log", names(nodes))}
}

func waitingToMove(nodes []*NodeSummary) *problem {
	if len(nodes) == 0 {
		return nil
	}
	return &problem{v1alpha1.ReasonUnproven, fmt.Sprintf(
		"until one of this Site's proxies has synced, nodes move in one at a time; still in their old Sites: %s", names(nodes))}
}
