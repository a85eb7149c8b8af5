package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

const (
	// pullCheckName labels the pods that try a new image before any proxy does.
	pullCheckName = "mooring-pull-check"
	// pullTimeout is how long a node on a slow link gets to pull the image.
	pullTimeout = 5 * time.Minute
	// maxPullChecks is how many nodes try an image, since the fault may be one node's own.
	maxPullChecks = 3
)

// vetImage returns why the proxies must not move to the Site's image yet, or nil.
func (sp *sitePlanner) vetImage() *problem {
	wanted := sp.site.image
	if other := where(sp.managed, func(n *NodeSummary) bool { return !wanted.runsOn(n.Arch) }); len(other) > 0 {
		return &problem{v1alpha1.ReasonWrongArchitecture, fmt.Sprintf(
			"%s is for %s only, so the old image stays for the sake of %s: set spec.kubeProxy.image to one for every architecture", wanted.ref, wanted.arch, names(other))}
	}
	hasWorked := sp.status.Rollout.LastGood != nil
	if !slices.ContainsFunc(sp.managed, func(n *NodeSummary) bool { return hasWorked || n.Pod != nil && n.Pod.Running }) {
		return nil // there is nothing to lose
	}
	return sp.checkPull()
}

// checkPull runs the image on one node, and on another whenever the last has had pullTimeout to succeed.
// The pods are its only record: they stay until the DaemonSet has the image, or the Site asks for another.
func (sp *sitePlanner) checkPull() *problem {
	image, untried := sp.site.image.ref, trialOrder(sp.managed)
	if len(untried) == 0 {
		return &problem{v1alpha1.ReasonPullPending, fmt.Sprintf("no node is online to try %s on", image)}
	}
	revision := sp.pullCheck("").Annotations[annotationRevision]
	var checks []*Pod
	sp.plan.DeletePullChecks = nil
	for _, pod := range slices.SortedFunc(slices.Values(sp.PullChecks), func(a, b *Pod) int { return a.Created.Compare(b.Created) }) {
		i := slices.IndexFunc(untried, func(n *NodeSummary) bool { return n.Node == pod.Node })
		if i >= 0 && pod.Revision == revision {
			checks, untried = append(checks, pod), slices.Delete(untried, i, i+1)
		} else {
			sp.plan.DeletePullChecks = append(sp.plan.DeletePullChecks, pod)
		}
	}
	if slices.ContainsFunc(checks, func(pod *Pod) bool { return pod.Phase == corev1.PodSucceeded }) {
		return nil
	}
	timedOut := func(pod *Pod) bool { return sp.passed(pod.Created.Add(pullTimeout)) }
	if len(checks) == 0 || len(checks) < maxPullChecks && len(untried) > 0 && timedOut(checks[len(checks)-1]) {
		sp.plan.CreatePullCheck = sp.pullCheck(untried[0].Node)
	}

	failed := func(pod *Pod, failure Failure) *problem {
		return &problem{v1alpha1.ReasonPullFailed, fmt.Sprintf(
			"the old image stays: pod %s, which tries %s on %s, %s. Fix the image or its pull secrets; deleting the pod tries again", pod, image, pod.Node, failure)}
	}
	switch refusal := sp.writeError(ObjectPullCheck); {
	case len(checks) > 0 && checks[0].Failure != "":
		return failed(checks[0], checks[0].Failure)
	case len(checks) > 0 && timedOut(checks[0]):
		return failed(checks[0], FailureTimeout)
	case refusal != "":
		return &problem{v1alpha1.ReasonPullFailed, fmt.Sprintf("the old image stays, because the pod that would try %s cannot be created: %s", image, refusal)}
	}
	return &problem{v1alpha1.ReasonPullPending, fmt.Sprintf("trying %s on one node before the proxies move to it", image)}
}

// pullCheck returns a pod that pulls the wanted image on the node, and runs it once.
func (sp *sitePlanner) pullCheck(node string) *corev1.Pod {
	secrets := pullSecrets(sp.site)
	revision := digest(sp.site.image.ref.String(), fmt.Sprint(secrets))
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   sp.snapshot.Namespace,
			Name:        strings.Join([]string{pullCheckName, digest(sp.Name, revision, node)}, "-"),
			Labels:      map[string]string{api.LabelAppName: pullCheckName, api.LabelManagedBy: api.ManagedByCoordinator, api.LabelSite: sp.Name},
			Annotations: map[string]string{annotationRevision: revision},
		},
		Spec: corev1.PodSpec{
			NodeName:                     node,
			HostNetwork:                  true, // the node may have no CNI
			DNSPolicy:                    corev1.DNSDefault,
			RestartPolicy:                corev1.RestartPolicyNever,
			ServiceAccountName:           api.KubeProxyName, // for its pull secrets
			AutomountServiceAccountToken: new(false),
			ImagePullSecrets:             secrets,
			Tolerations:                  tolerateAll,
			Containers: []corev1.Container{{
				Name:            "pull",
				Image:           sp.site.image.ref.String(),
				ImagePullPolicy: corev1.PullIfNotPresent,
				Command:         []string{"kube-proxy", "--version"},
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false),
					ReadOnlyRootFilesystem:   new(true),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
}
