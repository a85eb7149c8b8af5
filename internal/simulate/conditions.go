package simulate

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// addLeaderConditions corrects site.Status with what only the leader knows: its timers, and which of its writes were refused.
func (s *simulation) addLeaderConditions(ctx context.Context, site *Site) {
	if site.Stored == nil || len(site.Status.Conditions) == 0 {
		return
	}
	stored, conditions := site.Stored.Status, &site.Status.Conditions
	*conditions = slices.Clone(*conditions)
	// Only the leader rolls back, and this machine's clock may be ahead of the leader's.
	if !meta.IsStatusConditionTrue(stored.Conditions, string(v1alpha1.ConditionRolloutFailed)) {
		meta.RemoveStatusCondition(conditions, string(v1alpha1.ConditionRolloutFailed))
	}
	for _, kind := range []v1alpha1.ConditionType{v1alpha1.ConditionRollingOut, v1alpha1.ConditionWriteRefused} {
		if condition := meta.FindStatusCondition(stored.Conditions, string(kind)); condition != nil {
			meta.SetStatusCondition(conditions, *condition)
		}
	}
	unstored := func(c metav1.Condition) bool { return meta.FindStatusCondition(stored.Conditions, c.Type) == nil }
	if stored.ObservedGeneration != site.Stored.Generation || slices.ContainsFunc(*conditions, unstored) {
		if refusal := s.statusRefusal(ctx, site.Stored); refusal != nil {
			meta.SetStatusCondition(conditions, metav1.Condition{
				Type: string(v1alpha1.ConditionWriteRefused), Status: metav1.ConditionTrue,
				Reason: refusal.Reason, Message: refusal.Message, LastTransitionTime: refusal.LastTimestamp,
			})
		}
	}
}

// statusRefusal returns the latest Event which says that the Site's status cannot be written, or nil.
// The Event only explains a status that is out of date, so a user who may not list Events gets no error.
func (s *simulation) statusRefusal(ctx context.Context, site *v1alpha1.Site) *corev1.Event {
	events, err := s.clients.CoreV1().Events(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{
		FieldSelector: fields.Set{"involvedObject.uid": string(site.UID), "reason": string(v1alpha1.ReasonStatusRefused)}.String(),
	})
	if err != nil || len(events.Items) == 0 {
		return nil
	}
	return new(slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }))
}

// markRollout sets site.RollingOut, and marks the node whose proxy is being restarted.
func (s *simulation) markRollout(site *Site) {
	condition := meta.FindStatusCondition(site.Status.Conditions, string(v1alpha1.ConditionRollingOut))
	site.RollingOut = condition != nil && condition.Reason == string(v1alpha1.ReasonRestarting) && !site.Paused && !s.result.Config.Paused
	if !site.RollingOut || site.Stored == nil {
		return
	}
	step := site.Stored.Status.Rollout.Step
	if move := site.Stored.Status.Rollout.Move; move != nil && step == nil {
		step = &move.Step
	}
	if step != nil && s.result.Node(step.Node) != nil {
		s.result.Node(step.Node).Restarting = true
	}
}
