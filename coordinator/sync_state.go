package coordinator

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/coordinator/internal/metrics"
	"github.com/mooring-dev/mooring/internal/plan"
)

// syncState publishes mooring-state, and reports what that newly says of the config.
func (l *leader) syncState(ctx context.Context, name string) error {
	snapshot := l.tracker.Snapshot()
	if snapshot.Config.Paused {
		return nil
	}
	want := snapshot.PlanState(l.tracker.Len())
	data := map[string]string{state.Key: want.Encode(), state.ConfigKey: snapshot.Config.Encode()}
	stored := l.resolver.State.Get(l.Namespace, name)
	if stored != nil && maps.Equal(stored.Data, data) || !l.state.MayWrite(name) {
		return nil
	}

	client := l.clients.CoreV1().ConfigMaps(l.Namespace)
	earlier := l.resolver.Published()
	if err := l.metrics.Write(metrics.State, func() (err error) {
		if stored == nil {
			meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{api.LabelManagedBy: api.ManagedByCoordinator}}
			_, err = client.Create(ctx, &corev1.ConfigMap{ObjectMeta: meta, Data: data}, metav1.CreateOptions{})
		} else {
			_, err = client.Update(ctx, &corev1.ConfigMap{ObjectMeta: *stored.ObjectMeta.DeepCopy(), Data: data}, metav1.UpdateOptions{})
		}
		return err
	}); err != nil {
		return err
	}

	config := subject{apiVersion: "v1", kind: "ConfigMap", namespace: l.Namespace, name: api.ConfigName}
	if cm := l.resolver.Config.Get(l.Namespace, api.ConfigName); cm != nil {
		config.uid = cm.UID
	}
	l.report(config, plan.ConfigEvents(earlier, want)...)
	return nil
}
