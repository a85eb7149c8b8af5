package coordinator

import (
	"context"
	"fmt"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/coordinator/internal/work"
	"github.com/mooring-dev/mooring/internal/plan"
)

// replicaPeriod is how often the coordinator's own pods are checked. It also gives the caches time to show the last move.
const replicaPeriod = 5 * time.Second

// keepReplicasInside deletes the coordinator's pods that are on outside nodes, so that their Deployment starts them elsewhere.
func (l *leader) keepReplicasInside(ctx context.Context) {
	queue := work.NewQueue("deployment", l.Log)
	queue.AddAfter(api.CoordinatorName, replicaPeriod)
	queue.Run(ctx, 1, func(ctx context.Context, name string) error {
		defer queue.AddAfter(name, replicaPeriod)
		replica := l.tracker.Snapshot().ReplicaToMove(l.resolver.replicas.List(), l.resolver.Nodes.List())
		if replica == nil {
			return nil
		}
		if err := l.deletePods(ctx, []*plan.Pod{{Name: replica.Name, UID: replica.UID}}, nil); err != nil {
			return err
		}
		l.report(subject{apiVersion: "v1", kind: "Pod", namespace: l.Namespace, name: replica.Name, uid: replica.UID}, plan.Event{
			Reason: string(api.ReplicaMoved), Message: fmt.Sprintf("Moving this replica off %s, which is an outside node", replica.Node),
		})
		return nil
	})
}
