package coordinator_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/expect"
)

const (
	// A back-off has warmUp to take effect, and the writes are then counted for countedTime.
	warmUp, countedTime = 20 * time.Second, 12 * time.Second
	// recoveryLimit is the longest back-off, and a little for the write.
	recoveryLimit = 33 * time.Second
)

// The cases share one coordinator and run side by side, because each takes most of a minute.
func TestWritesThatDoNotLastBackOff(t *testing.T) {
	parent := newCluster(t)
	parent.configure("{roleMode: replace, roles: [{fromLabel: pool}]}")
	parent.site("a")
	parent.lead()
	done := make(chan struct{})
	cases := map[string]func(*cluster){
		"a role is removed again":      func(c *cluster) { c.fight("removed", gpuRole, "null") },
		"a foreign role is added back": func(c *cluster) { c.fight("added", api.RolePrefix+"worker", `"true"`) },
		"another proxy flaps":          (*cluster).flap,
	}
	for name, run := range cases {
		go func() {
			defer func() { done <- struct{}{} }()
			t.Run(name, func(t *testing.T) { run(&cluster{parent.Server, t}) })
		}()
	}
	for range cases {
		<-done
	}
}

// writesDuring calls step at each interval, and counts the writes to the named objects once warmUp is over.
func (c *cluster) writesDuring(interval time.Duration, step func(), names ...string) int {
	c.t.Helper()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	run := func(period time.Duration) {
		for start := time.Now(); time.Since(start) < period; <-ticker.C {
			step()
		}
	}
	run(warmUp)
	mark := c.Mark()
	run(countedTime)
	return c.writesTo(c.t.Context(), mark, names...)
}

func (c *cluster) awaitRecovery(name string, recovered func(*corev1.Node) bool) {
	c.t.Helper()
	expect.Within(c.t, name+" to recover", recoveryLimit, func(ctx context.Context) error {
		node, err := c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil && !recovered(node) {
			return fmt.Errorf("it has %v, %v and %v", node.Labels, node.Annotations, node.Status.Conditions)
		}
		return err
	})
}

// fight plays a controller that keeps setting a label to a value, which is written in YAML.
func (c *cluster) fight(name, key, value string) {
	c.addNodeWith(name, "pool=gpu", "")
	c.awaitLabels(name, "pool=gpu,role/gpu")
	if writes := c.writesDuring(200*time.Millisecond, func() { c.label(name, key+": "+value) }, name); writes > int(countedTime.Seconds())/4 {
		c.t.Errorf("%d writes in %v", writes, countedTime)
	}
	c.awaitWarning(name, api.WarningWriteContested, key)

	c.label(name, "where: nowhere, "+api.RolePrefix+"uncontested: x")
	expect.Within(c.t, "another label to be corrected", 5*time.Second, func(ctx context.Context) error {
		node, err := c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil && metav1.HasLabel(node.ObjectMeta, api.RolePrefix+"uncontested") {
			return fmt.Errorf("it has %v", node.Labels)
		}
		return err
	})
	c.awaitRecovery(name, func(n *corev1.Node) bool { return metav1.HasLabel(n.ObjectMeta, gpuRole) && len(n.Labels) == 3 })
}

// flap makes another proxy go live and stale, with ClusterIPs working and failing in step.
func (c *cluster) flap() {
	const name, interval = "flapping", 2 * time.Second
	live := false
	reported := func() facts.Facts {
		state, cause := facts.Stale, api.CauseLocalFirewall
		if live {
			state, cause = facts.Live, api.CauseReachable
		}
		f := proxies(facts.Proxy{Name: facts.KubeProxy, Mode: facts.ModeIPTables, State: state})
		f.Checks = []facts.Check{{Service: facts.APIService, Cause: cause}}
		return f
	}
	toggle := func() {
		live = !live
		c.report(name, reported())
	}
	c.addNodeWith(name, "where=a", document(reported()))
	c.runPod("agent", "labels: {app.kubernetes.io/name: mooring-agent}", name)
	if writes, changes := c.writesDuring(interval, toggle, name, "a"), int(countedTime/interval); writes > changes {
		c.t.Errorf("%d changes cost %d writes", changes, writes)
	}
	live = true
	c.report(name, reported())
	c.awaitRecovery(name, func(n *corev1.Node) bool {
		return n.Annotations[api.AnnotationReason] == string(api.ReasonForeignProxy) && isReachable(n)
	})
}
