package plan_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/plan"
)

// pool is a world whose Site a prunes after an hour, with the leader's count of offline time.
type pool struct {
	*world
	site  *plan.Site
	watch plan.OfflineWatch
	// disconnected makes the leader's caches stale.
	disconnected bool
}

func newPool(t *testing.T, nodes int) *pool {
	w, _ := served(t, nodes)
	w.node("inside", nil)
	return &pool{world: w, site: w.site("a", `{nodeSelector: {matchLabels: {where: a}}, pruneAfter: 1h}`)}
}

func (p *pool) setReady(status corev1.ConditionStatus, names ...string) {
	for _, name := range names {
		n := p.nodes[name]
		n.Status.Conditions = append(slices.DeleteFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }),
			corev1.NodeCondition{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.NewTime(p.now)})
	}
}

func (p *pool) switchOff(names ...string) { p.setReady(corev1.ConditionUnknown, names...) }

// run looks at the nodes for so long, and stores the counts.
func (p *pool) run(d time.Duration) {
	const step = 15 * time.Second
	p.settle()
	snapshot := plan.Resolve(p.Cluster)
	for range d / step {
		p.now = p.now.Add(step)
		var nodes []*plan.Node
		for _, n := range p.nodes {
			nodes = append(nodes, plan.NodeFrom(n))
		}
		p.watch = snapshot.Watch(p.watch, nodes, !p.disconnected, p.now)
		for _, n := range nodes {
			for key, value := range snapshot.PlanUpkeep(plan.UpkeepInput{Node: n, Watch: p.watch, Now: p.now}).Annotations {
				if delete(p.nodes[n.Name].Annotations, key); value != nil {
					p.nodes[n.Name].Annotations[key] = *value
				}
				p.settle()
			}
		}
	}
}

func (p *pool) expectPrunable(when string, want ...string) {
	p.t.Helper()
	p.settle()
	var got []string
	for _, n := range p.tracker.Summaries() {
		if n.MayBePruned() {
			got = append(got, n.Node)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		p.t.Errorf("%s, %v may be pruned, want %v", when, got, want)
	}
}

func TestPruningCountsOnlyTimeInWhichANodeCouldReport(t *testing.T) {
	const day = 24 * time.Hour
	for name, outage := range map[string]func(*pool){
		"the coordinator hangs": func(p *pool) { p.now = p.now.Add(day) },
		"there is no leader":    func(p *pool) { p.now, p.watch = p.now.Add(day), plan.OfflineWatch{}; p.failOver() },
		"the caches are stale":  func(p *pool) { p.disconnected = true; p.run(time.Hour); p.disconnected = false },
		"no node reports": func(p *pool) {
			p.switchOff("n1", "inside")
			p.run(time.Hour)
			p.setReady(corev1.ConditionTrue, "n1", "inside")
		},
		"no outside node reports": func(p *pool) {
			p.node("till", set{api.LabelJoined: "true"})
			p.switchOff("n1", "till")
			p.run(time.Hour)
			p.setReady(corev1.ConditionTrue, "n1", "till")
		},
	} {
		p := newPool(t, 2)
		p.switchOff("n0")
		p.run(31 * time.Minute)
		outage(p)
		p.run(time.Minute)
		if calm := p.watch.CalmFor(); calm > time.Minute {
			t.Errorf("a minute after %s, it has been calm for %s", name, calm)
		}
		p.run(26 * time.Minute)
		p.expectPrunable("after 58 minutes, with a time when " + name)
		p.run(4 * time.Minute)
		p.expectPrunable("after 62 minutes, with a time when "+name, "n0")
	}
}

func TestPruningSpares(t *testing.T) {
	for name, spare := range map[string]func(*pool){
		"a Site without pruneAfter": func(p *pool) { p.world.site("a", where("a")) },
		"a paused Site":             func(p *pool) { p.site.Annotations[api.AnnotationPaused] = "true" },
		"a paused cluster":          func(p *pool) { p.Config.Paused = true },
		"a provider's node":         func(p *pool) { p.nodes["n0"].Labels["eks.amazonaws.com/nodegroup"] = "g" },
		"a node that has been back": func(p *pool) { p.switchOff("n0") },
		"a node that is unhealthy":  func(p *pool) { p.setReady(corev1.ConditionFalse, "n0") },
	} {
		// The pool scales to zero, which is neither an outage nor a mass.
		p := newPool(t, 1)
		p.switchOff("n0")
		p.run(61 * time.Minute)
		p.expectPrunable("at first", "n0")
		spare(p)
		p.expectPrunable("with " + name)
	}
}

func TestAMassOfPrunesIsHeld(t *testing.T) {
	p := newPool(t, 8)
	for i := range 4 {
		p.switchOff(fmt.Sprint("n", i))
		p.run(2 * time.Minute)
	}
	p.run(53 * time.Minute)
	p.expectPrunable("when the first of four is due")
	p.run(10 * time.Minute)
	p.expectPrunable("when all are due")
	p.expectCondition(p.site, v1alpha1.ConditionBrakeEngaged, v1alpha1.ReasonHeld)
	if brake := p.site.Status.Brake; brake.Nodes != 4 || !plan.HoldsPruning(brake) {
		t.Fatalf("the brake is %+v", brake)
	}
	p.site.Annotations[api.AnnotationApprove] = p.site.Status.Brake.ID
	p.switchOff("n4")
	p.run(61 * time.Minute)
	p.expectPrunable("after an approval that did not show n4", "n0", "n1", "n2", "n3")
}

func TestKubeletSkewAndCertificate(t *testing.T) {
	w := newWorld(t)
	snapshot, days := plan.Resolve(w.Cluster), func(n int) time.Time { return w.now.AddDate(0, 0, n) }
	for name, test := range map[string]struct {
		version      string
		life         plan.Validity
		offlineSince time.Time
		behind       int
		state        plan.CertificateState
	}{
		"a patch behind, and never seen": {"v1.34.0", plan.Validity{}, time.Time{}, 0, plan.CertificateUnknown},
		"within the time to renew":       {"v1.32.9+k3s1", plan.Validity{Issued: days(-320), Expires: days(45)}, time.Time{}, 2, plan.CertificateValid},
		"off past the time to renew":     {"v1.35.0", plan.Validity{Issued: days(-335), Expires: days(30)}, days(-100), 0, plan.CertificateExpiring},
		"off past the end":               {"nonsense", plan.Validity{Issued: days(-366), Expires: days(-1)}, days(-100), 0, plan.CertificateExpired},
		"renewed unseen":                 {"v1.29.0", plan.Validity{Issued: days(-366), Expires: days(-1)}, time.Time{}, 5, plan.CertificateUnknown},
	} {
		n := w.node(name, set{api.LabelJoined: "true"})
		n.Status.NodeInfo.KubeletVersion, n.Annotations[api.AnnotationCertificate] = test.version, test.life.String()
		if !test.offlineSince.IsZero() {
			n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.NewTime(test.offlineSince)}}
		}
		if got, _ := snapshot.Kubelet(plan.NodeFrom(n), w.now); got.MinorsBehind != test.behind || got.Certificate != test.state {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	if got, reported := snapshot.Kubelet(plan.NodeFrom(w.node("inside", nil)), w.now); reported {
		t.Errorf("an inside node has %+v", got)
	}
}
