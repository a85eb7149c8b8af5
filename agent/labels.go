package agent

import (
	"context"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/agent/internal/labels"
	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/wake"
)

const (
	labelsPeriod = 2 * time.Second
	// Changed labels are read again after settleTime, because a file that is being rewritten may end within a value.
	settleTime = 100 * time.Millisecond
)

// lastLabels returns the host's labels from before the agent started. If the earlier facts do not have them,
// it returns those that the coordinator has copied to the Node.
func lastLabels(node *corev1.Node, previous *facts.Facts) map[string]string {
	if previous != nil && previous.Labels != nil {
		return previous.Labels
	}
	synced := map[string]string{}
	owned, _ := api.ParseOwnership(node.Annotations[api.AnnotationOwnedLabels]) // an unreadable record lists no keys
	for _, key := range owned.Synced {
		if value, present := node.Labels[key]; present {
			synced[key] = value
		}
	}
	return synced
}

func (a *agent) watchLabels(ctx context.Context, last map[string]string) {
	read, keeper := labels.Reader(a.root), labels.NewKeeper(last)
	settled := read()
	a.labels.set(keeper.Update(settled), a.wakePublisher)
	for wake.Sleep(ctx, labelsPeriod) {
		if result := read(); !reflect.DeepEqual(result, settled) {
			if !wake.Sleep(ctx, settleTime) || !reflect.DeepEqual(result, read()) {
				continue
			}
			settled = result
		}
		a.labels.set(keeper.Update(settled), a.wakePublisher)
	}
}
