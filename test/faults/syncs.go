package faults

import (
	"context"
	"fmt"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/cli/check"
	"github.com/mooring-dev/mooring/test/expect"
)

// holdOffSyncs keeps the proxy from writing its rules again for as long as can be, since that would leave Mooring nothing to find.
// A proxy syncs when a Service changes, and 30 s after its last sync. So one sync is caused now, and then no Service changes until thaw.
func (n *Node) holdOffSyncs(t *testing.T) (thaw func()) {
	t.Helper()
	n.cluster.services.Lock()
	thaw = sync.OnceFunc(n.cluster.services.Unlock)
	t.Cleanup(thaw)
	expect.Eventually(t, "the endpoints of other rows to go", n.cluster.endpointsSettled)
	// A proxy gets the changes of endpoints in order, so once it has followed this one, none is on its way.
	expect.Must(t, n.unchecked.Move(t.Context()))
	expect.Eventually(t, "the proxy to sync", func(ctx context.Context) error { return toUnchecked(ctx, n) })
	return thaw
}

// endpointsSettled fails while the cluster's controllers have yet to clear up after a check or a second probe pod.
func (c *Cluster) endpointsSettled(ctx context.Context) error {
	slices, err := c.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, slice := range slices.Items {
		if app := slice.Labels[api.LabelAppName]; app == check.AppName || app == api.NeighbourName && len(slice.Endpoints) > 0 {
			return fmt.Errorf("the EndpointSlice %s is still to change", slice.Name)
		}
	}
	return nil
}

// startsNeighbour is for a fault on which Mooring starts a second probe pod. That pod is an endpoint, so every
// proxy syncs when it comes and when it goes.
func startsNeighbour(inject injection) injection {
	return func(t *testing.T, n *Node) func() {
		n.cluster.services.Lock()
		t.Cleanup(n.cluster.services.Unlock)
		return inject(t, n)
	}
}
