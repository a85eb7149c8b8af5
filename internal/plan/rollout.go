package plan

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/imageref"
)

// pullCheckName labels the pods that try a new image before any proxy does.
const pullCheckName = "mooring-pull-check"

// rollout is the image that a Site's DaemonSet gets, and why that is not the one wanted.
type rollout struct {
	image image
	held  *problem
}

func (sp *sitePlanner) planRollout(p *SitePlan) rollout {
	r := rollout{image: sp.site.image}
	if applied, known := sp.appliedImage(); known && applied.ref != r.image.ref {
		if r.held = sp.vetImage(p); r.held != nil {
			r.image = applied
		}
	}
	p.DaemonSet = sp.snapshot.render(sp.site, r.image, sp.localTraffic())
	// An offline node's pod never goes away, so each would use up the whole allowance. An old one
	// counts only once it is being deleted: until then the controller may spend its share on a live node.
	stuck := sp.filter(func(n *NodeSummary) bool {
		return n.Managed && n.Offline && (n.PodRevision == "" || n.PodRevision == Revision(p.DaemonSet))
	})
	p.DaemonSet.Spec.UpdateStrategy.RollingUpdate.MaxUnavailable = new(intstr.FromInt(1 + len(stuck)))
	return r
}

// appliedImage returns the image that the coordinator last put in the DaemonSet.
// The container's own may have been edited by hand.
func (sp *sitePlanner) appliedImage() (image, bool) {
	if sp.daemonSet == nil {
		return image{}, false
	}
	stored := sp.daemonSet.Stored
	ref, err := imageref.Parse(stored.Annotations[annotationImage])
	return image{ref, state.Source(stored.Annotations[annotationImageSource]), stored.Spec.Template.Spec.NodeSelector[corev1.LabelArchStable]}, err == nil
}

// vetImage returns why the proxies must not move to the wanted image yet, or nil.
func (sp *sitePlanner) vetImage(p *SitePlan) *problem {
	wanted := sp.site.image
	if other := sp.filter(func(n *NodeSummary) bool { return n.Managed && !wanted.runsOn(n.Arch) }); len(other) > 0 {
		return &problem{v1alpha1.ReasonWrongArchitecture, fmt.Sprintf(
			"%s is for %s only, so the old image stays for the sake of %s: set spec.kubeProxy.image to one for every architecture", wanted.ref, wanted.arch, names(other))}
	}
	serving := sp.filter(func(n *NodeSummary) bool { return n.Managed && n.ProxyRuns })
	if len(serving) == 0 {
		return nil // there is nothing to lose
	}
	online := slices.DeleteFunc(serving, func(n *NodeSummary) bool { return n.Offline })
	if len(online) == 0 {
		return &problem{v1alpha1.ReasonPullPending, fmt.Sprintf("no node is online to try %s on", wanted.ref)}
	}

	check := sp.pullCheck(online[0].Node)
	i := slices.IndexFunc(sp.PullChecks, func(pod *Pod) bool {
		return pod.Revision == check.Annotations[annotationRevision] && slices.ContainsFunc(online, func(n *NodeSummary) bool { return n.Node == pod.Node })
	})
	pending := &problem{v1alpha1.ReasonPullPending, fmt.Sprintf("trying %s on one node before the proxies move to it", wanted.ref)}
	if i < 0 {
		p.CreatePullCheck = check
		return pending
	}
	pod := sp.PullChecks[i]
	p.DeletePods = slices.Delete(slices.Clone(sp.PullChecks), i, i+1) // this one goes once the DaemonSet has the image
	switch {
	case pod.Phase == corev1.PodSucceeded:
		return nil
	case pod.Failure != "":
		return &problem{v1alpha1.ReasonPullFailed, fmt.Sprintf(
			"the old image stays: pod %s, which tries %s on %s, %s. Mend the image or its pull secrets; deleting the pod tries again", pod, wanted.ref, pod.Node, pod.Failure)}
	}
	return pending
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

// localTraffic returns the flags that tell kube-proxy which traffic comes from pods.
func (sp *sitePlanner) localTraffic() []string {
	ranges, _ := v1alpha1.ParseCIDRs(sp.site.Spec.PodCIDRs) // checked when the Site was resolved
	switch {
	case len(ranges) == 1:
		return []string{"--detect-local-mode=ClusterCIDR", "--cluster-cidr=" + ranges[0].String()}
	case len(ranges) == 2 && ranges[0].Addr().Is4() != ranges[1].Addr().Is4():
		return []string{"--detect-local-mode=ClusterCIDR", fmt.Sprintf("--cluster-cidr=%s,%s", ranges[0], ranges[1])}
	case len(ranges) == 0:
		return nil
	}
	// --cluster-cidr takes one range a family. NodeCIDR mode serves any number,
	// but kube-proxy will not start in it where the CNI assigns ranges by itself.
	// Established nodes know best, and no single one gets to decide for many.
	voters := sp.managed()
	if len(voters) == 0 {
		voters = slices.DeleteFunc(slices.Clone(sp.Nodes), func(n *NodeSummary) bool { return n.Winner != sp.Name })
	}
	all := len(voters)
	if without := slices.DeleteFunc(voters, func(n *NodeSummary) bool { return n.OwnPodCIDR }); 2*len(without) <= all {
		return []string{"--detect-local-mode=NodeCIDR"}
	}
	return nil
}
