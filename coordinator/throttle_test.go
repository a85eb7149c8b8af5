package coordinator_test

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/coordinator"
)

// These tests set only lower bounds on time, which a slow machine cannot fail.

func TestTheOperatorsRateLimitHolds(t *testing.T) {
	const qps, nodes = 5, 30
	c := newCluster(t)
	for i := range nodes {
		c.addNodeWith(fmt.Sprint("node-", i), "pool=a", "")
	}
	c.start(coordinator.Options{QPS: qps}).awaitMetric(`mooring_queue_depth{queue="node"} `)

	start := time.Now()
	c.configure("roles: [{fromLabel: pool}]")
	for i := range nodes {
		c.awaitLabels(fmt.Sprint("node-", i), "pool=a,role/a")
	}
	// One second's worth may go at once.
	if took, least := time.Since(start), (nodes-qps)*time.Second/qps; took < least {
		t.Errorf("%d Nodes were labelled in %v, but at %d requests a second that takes %v", nodes, took, qps, least)
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	c := newCluster(t)
	c.configure("roles: [{fromLabel: pool}]")
	var (
		mu       sync.Mutex
		attempts []time.Time
	)
	c.start(coordinator.Options{Kubeconfig: c.kubeconfig(func(req request) fault {
		if !req.IsWrite() || !toNode("one")(req) {
			return fault{}
		}
		mu.Lock()
		defer mu.Unlock()
		if attempts = append(attempts, time.Now()); len(attempts) == 1 {
			return fault{Status: http.StatusTooManyRequests}
		}
		return fault{}
	})})
	c.addNodeWith("one", "pool=a", "")
	c.awaitLabels("one", "pool=a,role/a")

	mu.Lock()
	defer mu.Unlock()
	if waited := attempts[1].Sub(attempts[0]); waited < time.Second {
		t.Errorf("it tried again after %v, though Retry-After asked for a second", waited)
	}
}

// An API server that has just started refuses every write, until its RBAC and admission caches have filled.
func TestAStartingAPIServerDoesNotSplitAPatch(t *testing.T) {
	c := newCluster(t)
	c.configure("roles: [{fromLabel: pool}, {fromLabel: team}]")
	refusals := []string{`User "coordinator" cannot patch resource "nodes" in API group "" at the cluster scope`, "not yet ready to handle request"}
	var attempts atomic.Int32
	c.start(coordinator.Options{Kubeconfig: c.kubeconfig(func(req request) fault {
		if !req.IsWrite() || !toNode("one")(req) {
			return fault{}
		}
		if n := int(attempts.Add(1)); n <= len(refusals) {
			return fault{Status: http.StatusForbidden, Body: refusals[n-1]}
		}
		return fault{}
	})})
	c.addNodeWith("one", "pool=a,team=b", "")
	c.awaitLabels("one", "pool=a,role/a,role/b,team=b")
	if accepted := int(attempts.Load()) - len(refusals); accepted != 1 {
		t.Errorf("the labels came in %d patches", accepted)
	}
}
