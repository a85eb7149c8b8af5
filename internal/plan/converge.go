package plan

import (
	"encoding/json"
	"fmt"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// annotationApplied is GENERATION/DIGEST: the DaemonSet's generation after our last write, and a digest of what we sent.
const annotationApplied = "mooring.dev/applied"

// Converge returns the stored DaemonSet as it should be. It keeps other controllers'
// labels and annotations, and the annotation of kubectl rollout restart.
func Converge(stored, want *appsv1.DaemonSet) *appsv1.DaemonSet {
	next := stored.DeepCopy()
	next.Labels, next.Annotations = merged(stored.Labels, want.Labels), merged(stored.Annotations, want.Annotations)
	// If nobody has changed the spec since we sent this very one, any difference was made by
	// an admission webhook. Sending it again would only let the webhook restart the proxies.
	if stored.Annotations[annotationApplied] != appliedStamp(want, stored.Generation) {
		next.Spec = *want.Spec.DeepCopy()
		if at, restarted := stored.Spec.Template.Annotations[annotationRestartedAt]; restarted {
			next.Spec.Template.Annotations[annotationRestartedAt] = at
		}
	}
	return next
}

// MarkApplied notes on a DaemonSet that is about to be written that it carries want, and will then have this generation.
func MarkApplied(ds, want *appsv1.DaemonSet, generation int64) {
	ds.Annotations[annotationApplied] = appliedStamp(want, generation)
}

func appliedStamp(want *appsv1.DaemonSet, generation int64) string {
	return fmt.Sprintf("%d/%s", generation, SpecDigest(want))
}

// SpecDigest returns a short hash of a DaemonSet's spec.
func SpecDigest(ds *appsv1.DaemonSet) string {
	encoded, _ := json.Marshal(ds.Spec) // API types always encode
	return digest(string(encoded))
}

// Differs reports whether two DaemonSets differ in what the coordinator writes.
func Differs(a, b *appsv1.DaemonSet) bool {
	return !maps.Equal(a.Labels, b.Labels) || !maps.Equal(a.Annotations, b.Annotations) || !equality.Semantic.DeepEqual(a.Spec, b.Spec)
}

func merged(base, over map[string]string) map[string]string {
	all := make(map[string]string, len(base)+len(over))
	maps.Copy(all, base)
	maps.Copy(all, over)
	return all
}
