package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
)

// The delays that Mooring promises. Each runs from the moment that the fault is injected, or fixed.
const (
	namingLimit   = 45 * time.Second
	stalledLimit  = 3 * time.Minute
	repairLimit   = time.Minute
	clearingLimit = time.Minute
)

// An injection causes a fault for real, and returns a function that fixes it.
type injection func(*testing.T, *Node) (fix func())

// Fault is a row of the table.
type Fault struct {
	name   string
	layout Layout
	// prepare, if set, changes the node in a way that breaks nothing.
	prepare func(*testing.T, *Node)
	inject  injection
	// request works before the fault and after the fix, and fails in between.
	request request

	cause api.Cause
	// evidence is a pattern for the cause's detail, which explain must show too.
	evidence string
	// check, if set, is a Service that kubectl mooring check must then fail for the same cause.
	check string
	// limit replaces namingLimit.
	limit time.Duration
	// repaired means that Mooring must mend the fault itself.
	repaired bool
	// alone means that the fault reaches other nodes, so that nothing else may run meanwhile.
	alone bool
}

// Inject runs each fault as a subtest. All nodes work at once, and each takes about perNode faults in turn.
func (c *Cluster) Inject(t *testing.T, table []Fault, perNode int) {
	var (
		pools = map[Layout]*pool{}
		// No clock starts until every node is up, and no fault that must be alone until the others are done.
		starting, together, all sync.WaitGroup
		alone                   sync.Mutex
	)
	for _, f := range table {
		pools[f.layout] = &pool{cluster: c, owner: t, layout: f.layout, perNode: perNode, free: make(chan *Node, len(table))}
	}
	starting.Add(len(table))
	together.Add(len(table))
	for _, f := range table {
		// Not t.Parallel, which would let only as many wait at once as there are cores.
		all.Go(func() {
			started, done := sync.OnceFunc(starting.Done), sync.OnceFunc(together.Done)
			defer done()
			defer started() // -run may leave the row out
			t.Run(f.name, func(t *testing.T) {
				pools[f.layout].reserve()
				started()
				starting.Wait()
				if f.alone {
					done()
					together.Wait()
					alone.Lock()
					t.Cleanup(alone.Unlock)
				}
				f.run(t, pools[f.layout].take(t))
			})
		})
	}
	all.Wait()
}

func (f Fault) run(t *testing.T, n *Node) {
	works := func(ctx context.Context) error { return f.request(ctx, n) }
	if f.prepare != nil {
		f.prepare(t, n)
	}
	expect.Eventually(t, "the request to work before the fault", works)
	n.restartAgent(t)
	expect.Eventually(t, "all to be well before the fault", n.Well(t))

	thaw := func() {}
	if f.cause == api.CauseRulesMissing {
		thaw = n.holdOffSyncs(t)
	}
	named := f.named(t, n)
	fix := sync.OnceFunc(f.inject(t, n))
	defer fix()
	injected := time.Now()

	// The request is judged meanwhile, so that the time that it takes to fail is not counted as Mooring's.
	failed := make(chan error, 1)
	go func() { failed <- f.awaitFailure(t.Context(), n) }()
	expect.Within(t, "the cause to be named", cmp.Or(f.limit, namingLimit), named)
	if !f.repaired {
		f.expectPluginToAgree(t, n)
	}
	expect.Must(t, <-failed)

	if f.repaired {
		expect.Within(t, "Mooring's repair", repairLimit-time.Since(injected), works)
		expect.Eventually(t, "an Event about the repair", func(ctx context.Context) error {
			events, err := n.cluster.Client.CoreV1().Events(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{
				FieldSelector: fmt.Sprintf("involvedObject.kind=Site,involvedObject.name=%s,reason=%s", n.Name, f.cause),
			})
			if err == nil && len(events.Items) == 0 {
				return errors.New("there is none")
			}
			return err
		})
	}
	thaw()
	fix()
	expect.Within(t, "the alarm to clear", clearingLimit, n.Well(t))
	expect.Eventually(t, "the request to work after the fix", works)
	expect.Eventually(t, "the node to be left with one probe", n.hasOneProbe)
}

// awaitFailure waits until the request has failed three times in a row, which a busy machine does not explain.
func (f Fault) awaitFailure(ctx context.Context, n *Node) error {
	ctx, cancel := context.WithTimeout(ctx, namingLimit)
	defer cancel()
	if f.cause == api.CausePortTaken {
		return expect.Wait(ctx, "the request to work in spite of the port", func(ctx context.Context) error { return f.request(ctx, n) })
	}
	return expect.Wait(ctx, "the pod's request to fail", func(ctx context.Context) error {
		for range 3 {
			if f.request(ctx, n) == nil {
				return errors.New("it still works")
			}
		}
		if f.cause == api.CauseNoPodNetwork || f.cause == api.CauseInterfaceDown {
			return ctx.Err() // the pod is cut off from everything
		}
		// The test gives its orders to the pod over the network too, and a fault on that path would prove nothing.
		_, err := n.Fetch(ctx, n.Pod.URL())
		return err
	})
}

// nodeAtFault reports whether the condition must turn False. A Service that is broken for every node leaves it True.
func (f Fault) nodeAtFault() bool {
	return f.cause.Outcome() == api.OutcomeNodeFault && f.cause != api.CausePortTaken
}

// named starts to watch the Node, and returns a wait for a version of it that gives the cause and its evidence.
// Every version is judged, because a fault that Mooring repairs is in the facts for less time than a poll takes.
func (f Fault) named(t *testing.T, n *Node) func(context.Context) error {
	versions, err := n.cluster.Client.CoreV1().Nodes().Watch(t.Context(), metav1.SingleObject(metav1.ObjectMeta{Name: n.Name}))
	expect.Must(t, err)
	return func(ctx context.Context) error {
		defer versions.Stop()
		mismatch := errors.New("the watch has shown no Node")
		for mismatch != nil {
			select {
			case <-ctx.Done():
				return mismatch
			case event := <-versions.ResultChan():
				object, ok := event.Object.(*corev1.Node)
				if !ok {
					t.Fatalf("the watch of the Node ended early: %v", event)
				}
				mismatch = f.namedIn(t, object)
			}
		}
		return nil
	}
}

// namedIn judges one version of the Node. It ends the test if a firewall is blamed for a fault of another kind.
func (f Fault) namedIn(t *testing.T, object *corev1.Node) error {
	r, err := reportOf(object)
	if err != nil {
		return err
	}
	found := r.findings()
	if _, blamed := found[api.CauseLocalFirewall]; blamed && f.cause != api.CauseLocalFirewall {
		t.Fatalf("a firewall is blamed for %s: %v", f.cause, r)
	}
	status, reason := corev1.ConditionTrue, r.condition.Reason
	switch {
	case f.repaired:
		status = r.condition.Status // the repair starts from the facts, and may end before a check has failed twice
	case f.nodeAtFault():
		status, reason = corev1.ConditionFalse, string(f.cause)
	}
	detail, ok := found[f.cause]
	if !ok || !regexp.MustCompile(f.evidence).MatchString(detail) || r.condition.Status != status || r.condition.Reason != reason {
		return fmt.Errorf("want %s with evidence that matches %q, and the condition %s, but %v", f.cause, f.evidence, status, r)
	}
	first, _, _ := strings.Cut(detail, "\n")
	t.Logf("%s: %s", f.cause, first)
	return nil
}

func (f Fault) expectPluginToAgree(t *testing.T, n *Node) {
	t.Helper()
	said, code := n.cluster.Plugin(t, "status", "--site="+n.Name)
	if code != 1 && f.cause != api.CausePortTaken || !strings.Contains(said, string(f.cause)) {
		t.Errorf("want status to fail and name %s, but it exits with %d:\n%s", f.cause, code, said)
	}
	said, _ = n.cluster.Plugin(t, "explain", n.Name)
	// explain wraps its lines.
	if !regexp.MustCompile(f.evidence).MatchString(strings.Join(strings.Fields(said), " ")) {
		t.Errorf("explain shows no evidence that matches %q:\n%s", f.evidence, said)
	}
	if f.check == "" {
		return
	}
	n.cluster.services.Lock() // check creates a Service
	defer n.cluster.services.Unlock()
	said, code = n.cluster.Plugin(t, "check", "--node="+n.Name, "--service="+f.check, "--timeout=10s")
	if code != 1 || !strings.Contains(said, string(f.cause)) {
		t.Errorf("want check to fail and name %s, but it exits with %d:\n%s", f.cause, code, said)
	}
}
