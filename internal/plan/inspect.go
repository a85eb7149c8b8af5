package plan

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// ImageChoice is the kube-proxy image that a Site asks for.
type ImageChoice struct {
	Name   string
	Source state.Source
	// CopyOf is the image that a mirror must hold under Name. It is empty if no mirror is used.
	CopyOf string
}

// Marks are the keys on a Node that Mooring wrote, and so may remove.
type Marks struct {
	Labels      []string `json:"labels,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
	Condition   bool     `json:"condition,omitempty"`
}

// ImageFor returns the image that a Site asks for, or zero if it can run no proxy.
func (snap *Snapshot) ImageFor(in *v1alpha1.Site) ImageChoice {
	s := snap.resolveSite(&Site{Site: *in})
	if !s.enabled || s.image.source == "" {
		return ImageChoice{}
	}
	result := ImageChoice{Name: s.image.ref.String(), Source: s.image.source}

	direct, unmirrored := *snap, *in
	direct.Config.KubeProxy.ImageRepository, unmirrored.Spec.KubeProxy.ImageRepository = "", ""
	if original, _ := direct.imageFor(&unmirrored); original.ref != s.image.ref {
		result.CopyOf = original.ref.String()
	}
	return result
}

var ownLabels = []string{
	api.LabelSite, api.LabelCloud, api.LabelKubeProxy, api.LabelOutside, api.LabelOffline, api.LabelReadOnlyEtc, api.LabelProbeNeighbour, api.LabelNetwork,
}

// Marks returns what an uninstall removes from a node. Like PlanNode, it ignores
// entries of the ownership record that a kubelet could have forged.
func (snap *Snapshot) Marks(node *Node) Marks {
	d := newDraft(node, nil)
	maps.Copy(d.roles, d.fromSite)
	maps.DeleteFunc(d.roles, func(key, _ string) bool { return snap.roles.protects(key) })
	marks := Marks{Condition: node.Reachability.Status != ""}
	for _, key := range slices.Sorted(maps.Keys(d.labels)) {
		if d.roles[key] != "" || d.synced[key] != "" || isReceipt(key) || slices.Contains(ownLabels, key) {
			marks.Labels = append(marks.Labels, key)
		}
	}
	for key, present := range map[string]bool{
		api.AnnotationFacts:         node.facts != nil || node.FactsError != nil,
		api.AnnotationReason:        node.Reason != "",
		api.AnnotationLabelWarnings: node.Warnings != "",
		api.AnnotationOfflineTime:   node.OfflineTime != "",
		api.AnnotationCertificate:   !node.Certificate.Expires.IsZero(),
		api.AnnotationNetworkFacts:  node.network().Facts != podnet.Facts{},
		api.AnnotationNetworkReason: node.network().Reason != "",
		api.AnnotationNetworkBlock:  node.network().Block.IsValid(),
		api.AnnotationClaims:        node.Claims != "",
		api.AnnotationSelectorKeys:  node.SelectorKeys != "",
		api.AnnotationOwnedLabels:   node.Owned != "" && !d.readOnly,
		api.AnnotationSiteOwned:     node.SiteOwned != "" && !d.siteReadOnly,
	} {
		if present {
			marks.Annotations = append(marks.Annotations, key)
		}
	}
	slices.Sort(marks.Annotations)
	return marks
}

// Patched returns the node as the patch would leave it.
func (n *Node) Patched(p Patch) *Node {
	next := *n
	set := n.Labels.Set()
	for key, value := range p.Labels {
		if delete(set, key); value != nil {
			set[key] = *value
		}
	}
	next.Labels = labelsFrom(set)
	annotation := func(key, old string) string {
		if value, edited := p.Annotations[key]; !edited {
			return old
		} else if value != nil {
			return *value
		}
		return ""
	}
	next.Reason = api.Reason(annotation(api.AnnotationReason, string(n.Reason)))
	next.Owned, next.Warnings = annotation(api.AnnotationOwnedLabels, n.Owned), annotation(api.AnnotationLabelWarnings, n.Warnings)
	next.Claims, next.SelectorKeys = annotation(api.AnnotationClaims, n.Claims), annotation(api.AnnotationSelectorKeys, n.SelectorKeys)
	next.SiteOwned = annotation(api.AnnotationSiteOwned, n.SiteOwned)
	if next.Network = networkOf(map[string]string{
		api.AnnotationNetworkReason: annotation(api.AnnotationNetworkReason, string(n.network().Reason)),
		api.AnnotationNetworkBlock:  annotation(api.AnnotationNetworkBlock, blockText(n.network().Block)),
	}); next.Network != nil && next.NetworkSide() != "" {
		next.Network.Facts = n.network().Facts
	}
	if p.ChangesTaints() {
		next.Taints = p.applyTo(n.Taints)
	}
	return &next
}

// FromSite returns the label keys and the taints that are on record as coming from a Site.
func (n *Node) FromSite() (labelKeys []string, taints []corev1.Taint) {
	d := newDraft(n, nil)
	taints = slices.DeleteFunc(slices.Clone(n.Taints), func(t corev1.Taint) bool { return !slices.Contains(d.siteTaints, api.TaintID(t)) })
	return slices.Sorted(maps.Keys(d.fromSite)), taints
}

// Unpaused returns a copy of the Site with no pause, and whether it had one.
func (s *Site) Unpaused() (*Site, bool) {
	next := &Site{Site: *s.DeepCopy(), Unreadable: s.Unreadable}
	delete(next.Annotations, api.AnnotationPaused)
	return next, isPaused(s.Annotations)
}

// Revision returns the name of the template of one of our DaemonSets.
func Revision(ds *appsv1.DaemonSet) string { return ds.Spec.Template.Annotations[annotationRevision] }

// WouldRun reports whether a DaemonSet with this template, on the host's network, would have a pod on the node.
func WouldRun(template *corev1.PodSpec, node *Node) bool {
	return (&DaemonSet{placement: placementOf(template)}).wouldRun(node, node.Labels.Set())
}
