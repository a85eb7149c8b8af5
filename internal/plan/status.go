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

func (t *tally) planStatus(p *SitePlan, brake v1alpha1.Brake, r rollout, waiting []*Standing) {
	count := func(passes func(*Standing) bool) int32 { return int32(len(t.filter(passes))) }
	status := &v1alpha1.SiteStatus{
		ObservedGeneration: t.site.Generation,
		Nodes:              count(func(*Standing) bool { return true }),
		Managed:            count(func(n *Standing) bool { return n.Managed }),
		Synced:             count(func(n *Standing) bool { return n.Synced }),
		Reachable:          count(func(n *Standing) bool { return n.Reach == corev1.ConditionTrue }),
		APIServer:          t.site.apiServer.URL,
		APIServerSource:    t.site.apiServer.Source,
		Brake:              brake,
		Conditions:         slices.Clone(t.Current.Status.Conditions),
	}
	if p.DaemonSet == nil && p.DeleteDaemonSet == nil {
		r.image, _ = t.appliedImage()
	}
	status.Image, status.ImageSource = r.image.ref.String(), r.image.source
	p.Status = status

	held := t.braking(brake)
	ready, summary := t.readiness(held, status.Nodes)
	t.setCondition(p, v1alpha1.ConditionReady, ready, summary)
	for _, trouble := range []struct {
		kind    v1alpha1.ConditionType
		problem *problem
	}{
		{v1alpha1.ConditionBrakeEngaged, held},
		{v1alpha1.ConditionOverlap, t.overlap()},
		{v1alpha1.ConditionImageProblem, cmp.Or(r.held, t.imageProblem(r.image))},
		{v1alpha1.ConditionVersionSkew, t.view.skew(r.image)},
		{v1alpha1.ConditionProviderFailing, t.providerFailing()},
		{v1alpha1.ConditionHandoverStalled, t.handoverStalled()},
		{v1alpha1.ConditionNodesWaitingToMove, waitingToMove(waiting)},
	} {
		if trouble.problem == nil {
			meta.RemoveStatusCondition(&status.Conditions, string(trouble.kind))
		} else {
			t.setCondition(p, trouble.kind, metav1.ConditionTrue, trouble.problem)
		}
	}
}

// routine are the reasons that a healthy Site passes through, or that another condition reports.
var routine = []v1alpha1.ConditionReason{
	v1alpha1.ReasonServed, v1alpha1.ReasonNoNodes, v1alpha1.ReasonDisabled, v1alpha1.ReasonNodesUnserved,
	v1alpha1.ReasonPullPending, v1alpha1.ReasonUnproven,
}

func (t *tally) setCondition(p *SitePlan, kind v1alpha1.ConditionType, status metav1.ConditionStatus, what *problem) {
	message := fmt.Sprintf("%.2000s", what.message)
	earlier := meta.FindStatusCondition(p.Status.Conditions, string(kind))
	repeated := kind == v1alpha1.ConditionReady && what.reason == v1alpha1.ReasonHeld
	if (earlier == nil || earlier.Reason != string(what.reason)) && !slices.Contains(routine, what.reason) && !repeated {
		p.Events = append(p.Events, Event{Warning: true, Reason: string(what.reason), Message: message})
	}
	meta.SetStatusCondition(&p.Status.Conditions, metav1.Condition{
		Type: string(kind), Status: status, Reason: string(what.reason), Message: message,
		ObservedGeneration: t.site.Generation, LastTransitionTime: metav1.NewTime(t.Now),
	})
}

func (t *tally) readiness(held *problem, nodes int32) (metav1.ConditionStatus, *problem) {
	unserved := t.filter(func(n *Standing) bool { return n.Unserved })
	notReady := t.view.notReady(t.site)
	switch {
	case held != nil:
		return metav1.ConditionFalse, held
	case notReady != nil && (t.site.enabled || t.site.matcher == nil):
		return metav1.ConditionFalse, notReady
	case !t.site.enabled:
		return metav1.ConditionTrue, &problem{v1alpha1.ReasonDisabled, "the managed kube-proxy is switched off"}
	case len(unserved) > 0:
		return metav1.ConditionFalse, &problem{v1alpha1.ReasonNodesUnserved, fmt.Sprintf(
			"no proxy is seen working on %s: %s. kubectl mooring explain NODE says why", nodeCount(len(unserved)), names(unserved))}
	case nodes == 0:
		return metav1.ConditionTrue, &problem{v1alpha1.ReasonNoNodes, "no node is in this Site"}
	}
	return metav1.ConditionTrue, &problem{v1alpha1.ReasonServed, "every node that is online has a working proxy"}
}

func (t *tally) braking(brake v1alpha1.Brake) *problem {
	if brake.ID == "" {
		return nil
	}
	cause := "they are no longer in a Site that runs one"
	if t.site.DeletionTimestamp != nil {
		cause = "the Site is being deleted"
	} else if !t.site.enabled {
		cause = "the managed kube-proxy is switched off"
	}
	return &problem{v1alpha1.ReasonHeld, fmt.Sprintf(
		"%s would lose the only proxy, because %s. Revert the change, or release it: kubectl annotate --overwrite site %s %s=%s",
		nodeCount(int(brake.Nodes)), cause, t.Name, api.AnnotationApprove, brake.ID)}
}

func (t *tally) overlap() *problem {
	var lost, winners []string
	for _, n := range t.Nodes {
		if n.RunnerUp == t.Name {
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

func (t *tally) imageProblem(inUse image) *problem {
	if other := t.filter(func(n *Standing) bool { return n.Reason == api.ReasonSiteNotReady && !inUse.suits(n.Arch) }); len(other) > 0 {
		return &problem{v1alpha1.ReasonWrongArchitecture, fmt.Sprintf(
			"%s is for %s only, which leaves out %s: set spec.kubeProxy.image to one for every architecture", inUse.ref, inUse.arch, names(other))}
	}
	if failing := t.filter(func(n *Standing) bool { return n.PullFails }); len(failing) > 0 {
		return &problem{v1alpha1.ReasonPullFailed, fmt.Sprintf(
			"%s cannot be pulled on %s: set spec.kubeProxy.imageRepository, image or imagePullSecrets", inUse.ref, names(failing))}
	}
	return nil
}

func (t *tally) providerFailing() *problem {
	var troubles []string
	for _, n := range t.filter(func(n *Standing) bool { return n.ProviderTrouble != "" }) {
		troubles = append(troubles, n.ProviderTrouble)
	}
	if len(troubles) == 0 {
		return nil
	}
	return &problem{v1alpha1.ReasonPodCannotStart, fmt.Sprintf(
		"%s. Mooring starts no second proxy: mend that pod, or keep it off the node", list(troubles))}
}

func (t *tally) handoverStalled() *problem {
	nodes := t.filter(func(n *Standing) bool { return n.Reason == api.ReasonHandingOver })
	// A new leader's timers start at zero, and must not clear what the last one saw.
	reported := meta.IsStatusConditionTrue(t.Current.Status.Conditions, string(v1alpha1.ConditionHandoverStalled))
	if !slices.ContainsFunc(nodes, func(n *Standing) bool { return n.HandoverStalled || reported }) {
		return nil
	}
	return &problem{v1alpha1.ReasonNotSynced, fmt.Sprintf(
		"the proxy that should replace ours on %s is not seen working, so ours stays: read that proxy's log", names(nodes))}
}

func waitingToMove(nodes []*Standing) *problem {
	if len(nodes) == 0 {
		return nil
	}
	return &problem{v1alpha1.ReasonUnproven, fmt.Sprintf(
		"until one of this Site's proxies has synced, nodes move in one at a time; still in their old Sites: %s", names(nodes))}
}
