package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/coordinator"
	"github.com/mooring-dev/mooring/test/expect"
)

// leadWithLeaseSwitch starts a leader whose requests for Leases fail while cut is set.
func (c *cluster) leadWithLeaseSwitch(cut *atomic.Bool) *replica {
	c.t.Helper()
	r := c.start(coordinator.Options{Kubeconfig: c.kubeconfig(func(req request) fault {
		if cut.Load() && req.Resource == "leases" {
			return fault{Status: http.StatusServiceUnavailable}
		}
		return fault{}
	})})
	r.awaitMetric("mooring_leader 1")
	return r
}

func (c *cluster) leaseHolder(ctx context.Context) (string, error) {
	lease, err := c.Client.CoordinationV1().Leases(namespace).Get(ctx, api.LeaseName, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return *lease.Spec.HolderIdentity, nil
}

func TestAStandbyLeavesADeletedLeaseToItsHolder(t *testing.T) {
	c := newCluster(t)
	var cut atomic.Bool
	c.leadWithLeaseSwitch(&cut)
	holder, err := c.leaseHolder(t.Context())
	expect.Must(t, err)
	var found, missed atomic.Int32
	c.start(coordinator.Options{Kubeconfig: c.kubeconfig(func(req request) fault {
		return fault{Then: func(status int) {
			if strings.HasSuffix(req.URL.Path, "/leases/"+api.LeaseName) && req.Method == http.MethodGet {
				map[bool]*atomic.Int32{true: &found, false: &missed}[status == http.StatusOK].Add(1)
			}
		}}
	})})
	await := func(what string, done func() bool) {
		t.Helper()
		expect.Eventually(t, what, func(context.Context) error {
			if !done() {
				return errors.New("it has not")
			}
			return nil
		})
	}
	await("the standby to read the Lease", func() bool { return found.Load() > 1 })

	cut.Store(true)
	expect.Must(t, c.expireLease(t.Context()))
	await("the standby to miss the Lease", func() bool { return missed.Load() > 0 })
	cut.Store(false)
	var next string
	expect.Eventually(t, "the Lease to return", func(ctx context.Context) (err error) {
		next, err = c.leaseHolder(ctx)
		return err
	})
	if next != holder {
		t.Errorf("the Lease went from %s to %s", holder, next)
	}
}

func TestALeaderStopsOnceItSeesAnotherHolder(t *testing.T) {
	c := newCluster(t)
	var cut atomic.Bool
	old := c.leadWithLeaseSwitch(&cut)
	cut.Store(true)
	expect.Must(t, c.expireLease(t.Context()))
	c.lead() // a new replica cannot know that there was a Lease
	holder, err := c.leaseHolder(t.Context())
	expect.Must(t, err)

	cut.Store(false)
	select {
	case <-old.done:
	case <-time.After(3 * time.Second):
		t.Fatal("two replicas still lead")
	}
	if next, err := c.leaseHolder(t.Context()); !errors.Is(old.err, coordinator.ErrLeaseLost) || next != holder {
		t.Errorf("the old leader ended with %v, and left the Lease to %q, error %v", old.err, next, err)
	}
}

func TestASecondInstallWaitsUntilTheFirstIsRemoved(t *testing.T) {
	// The other install is the first, because this test removes it.
	const other = "mooring-other"
	c := newCluster(t)
	c.apply(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %[1]s}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[2]s, namespace: %[1]s}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: c}]}}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: %[3]s, namespace: %[1]s}, data: {config.yaml: "roles: [{name: first, selector: {}}]"}}`,
		other, api.CoordinatorName, api.ConfigName))
	c.configure("roles: [{name: second, selector: {}}]")
	c.site("a")
	c.addNode("n", "where=a")
	const served = "where=a,mooring.dev/site=a,mooring.dev/outside=a,mooring.dev/kube-proxy=managed"
	firstOptions := coordinator.Options{Namespace: other, Kubeconfig: c.Kubeconfig}
	first := c.start(firstOptions)
	c.awaitLabels("n", served+",role/first")

	start := c.Mark()
	second := c.start(coordinator.Options{})
	second.await("/readyz", http.StatusServiceUnavailable, "namespace "+other)
	if event := awaitEvent(c, api.CoordinatorName, "AnotherInstall"); event.Namespace != namespace || !strings.Contains(event.Message, other) {
		t.Errorf("the Event in %s says %q", event.Namespace, event.Message)
	}
	second.await("/healthz", http.StatusOK, "ok")

	// Both restart, and the second is back sooner.
	second.stop()
	first.stop()
	expect.Must(t, c.Client.CoordinationV1().Leases(other).Delete(t.Context(), api.LeaseName, metav1.DeleteOptions{}))
	second = c.start(coordinator.Options{})
	second.await("/readyz", http.StatusServiceUnavailable, "namespace "+other)
	first = c.start(firstOptions)
	first.awaitMetric("mooring_leader 1")
	first.await("/readyz", http.StatusOK, "ok")
	writes, err := c.writes(t.Context(), start)
	expect.Must(t, err)
	if len(writes) != len(writes.To("events")) {
		t.Errorf("the second install wrote %v", writes)
	}

	// As helm uninstall does, this leaves the first install's proxies running.
	expect.Must(t, c.Client.AppsV1().Deployments(other).Delete(t.Context(), api.CoordinatorName, metav1.DeleteOptions{}))
	first.stop()
	expect.Must(t, c.Client.CoordinationV1().Leases(other).Delete(t.Context(), api.LeaseName, metav1.DeleteOptions{}))
	second.await("/readyz", http.StatusOK, "ok")
	c.awaitLabels("n", served+",role/second")
	c.addNode("new", "where=a")
	c.awaitLabels("new", served+",role/second")
	expect.Must(t, c.Client.AppsV1().DaemonSets(other).Delete(t.Context(), api.DaemonSetName("a"), metav1.DeleteOptions{}))
	c.awaitProxy("n", "a", api.ReasonManaged, true)

	// Once the operator hands the cluster over, the install that had it stops.
	c.apply(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: mooring-coordinator, namespace: ` + other + `},
		spec: {renewTime: "` + time.Now().Add(time.Minute).UTC().Format(metav1.RFC3339Micro) + `"}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: mooring-install, namespace: kube-system}, spec: {holderIdentity: ` + other + `}}`)
	expect.Eventually(t, "the second install to stop", func(context.Context) error {
		select {
		case <-second.done:
			return nil
		default:
			return errors.New("it still runs")
		}
	})
	if second.err == nil || !strings.Contains(second.err.Error(), "namespace "+other) {
		t.Errorf("the second install ended with %v", second.err)
	}
}

func TestLookalikesInAnotherNamespaceStopNothing(t *testing.T) {
	c := newCluster(t)
	c.apply(`{apiVersion: v1, kind: Namespace, metadata: {name: tenant}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: mooring-state, namespace: tenant}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: mooring-coordinator, namespace: tenant}, spec: {holderIdentity: tenant}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: mooring-install, namespace: tenant}, spec: {holderIdentity: tenant}}`)
	c.lead().await("/readyz", http.StatusOK, "ok")
}
