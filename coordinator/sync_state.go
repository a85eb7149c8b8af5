package coordinator

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/coordinator/internal/metrics"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/version"
)

// syncState publishes mooring-state, and reports what that newly says of the config and the addresses.
func (l *leader) syncState(ctx context.Context, name string) error {
	snapshot := l.tracker.Snapshot()
	if snapshot.Config.Paused {
		l.health.stateRefused.set(nil)
		return nil
	}
	want := snapshot.PlanState(l.tracker.Len())
	want.CoordinatorVersion = version.String()
	data := map[string]string{state.Key: want.Encode(), state.ConfigKey: snapshot.Config.Encode()}
	if len(data[state.Key])+len(data[state.ConfigKey]) > corev1.MaxSecretSize { // ConfigMaps have the same limit
		delete(data, state.ConfigKey)
	}
	stored := l.resolver.State.Get(l.Namespace, name)
	if stored != nil && maps.Equal(stored.Data, data) {
		l.health.stateRefused.set(nil)
		return nil
	}
	if !l.state.MayWrite(name) {
		return nil
	}

	client := l.clients.CoreV1().ConfigMaps(l.Namespace)
	earlier := l.resolver.Published()
	var written *corev1.ConfigMap
	if err := l.metrics.Write(metrics.State, func() (err error) {
		if stored == nil {
			meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{api.LabelManagedBy: api.ManagedByCoordinator}}
			written, err = client.Create(ctx, &corev1.ConfigMap{ObjectMeta: meta, Data: data}, metav1.CreateOptions{})
		} else {
			written, err = client.Update(ctx, &corev1.ConfigMap{ObjectMeta: *stored.ObjectMeta.DeepCopy(), Data: data}, metav1.UpdateOptions{})
		}
		return err
	}); err != nil {
		if refusal := fmt.Errorf("cannot write %s, so the agents learn of no change: %w", name, err); isRefusal(err) && l.health.stateRefused.set(refusal) {
			l.report(l.configMapSubject(name, stored), plan.Event{Warning: true, Reason: string(api.StateNotPublished), Message: refusal.Error()})
		}
		return err
	}
	l.health.stateRefused.set(nil)
	l.report(l.configMapSubject(api.ConfigName, l.resolver.Config.Get(l.Namespace, api.ConfigName)), plan.ConfigEvents(earlier, want)...)
	l.report(l.configMapSubject(name, written), plan.AddressEvents(earlier, want)...)
	return nil
}

// configMapSubject refers to one of Mooring's ConfigMaps. cm is nil if there is none of that name.
func (l *leader) configMapSubject(name string, cm *corev1.ConfigMap) subject {
	about := subject{apiVersion: "v1", kind: "ConfigMap", namespace: l.Namespace, name: name}
	if cm != nil {
		about.uid = cm.UID
	}
	return about
}
