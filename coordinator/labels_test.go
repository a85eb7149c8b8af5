package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/coordinator"
	"github.com/mooring-dev/mooring/coordinator/internal/faultproxy"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/sitetest"
)

func TestOnePatchANodeAndThenSilence(t *testing.T) {
	c := newCluster(t)
	c.configure(`{roles: [{fromLabel: pool}, {fromLabel: mooring.dev/cloud}], syncLabels: [{regexp: rack}]}`)
	site := c.site("a")
	reported := proxies()
	reported.Cloud, reported.Labels = &facts.Cloud{Provider: facts.AWS}, set{"rack": "r7"}
	c.addNodeWith("full", "where=a,pool=gpu", document(reported))
	c.addNodeWith("pretender", "pool=control-plane", "")
	c.addNodeWith("blank", "pool=,where=a", "")
	c.addNodeWith("bystander", "team=x", "")

	start := c.Mark()
	first := c.lead()
	standby := c.start(coordinator.Options{})
	c.awaitLabels("full", "where=a,pool=gpu,rack=r7,role/gpu,role/aws,mooring.dev/cloud=aws,mooring.dev/site=a,mooring.dev/outside=a,mooring.dev/kube-proxy=managed")
	c.awaitProxy("blank", "a", api.ReasonFactsUnknown, false)
	site.AwaitCounts(sitetest.Counts{Nodes: 2, Managed: 1})
	awaitEvent(c, "full", api.ReasonManaged)
	awaitEvent(c, "blank", api.WarningInvalidRole)
	if event := awaitEvent(c, "pretender", api.WarningProtectedRole); event.Type != corev1.EventTypeWarning {
		t.Errorf("the Event is %s", event.Type)
	}
	c.awaitLabels("pretender", "pool=control-plane")
	first.awaitMetric(`mooring_nodes{reason="Managed",site="a"} 1`)
	first.awaitMetric(`node_role_patch_success_total{role="gpu"} 1`)
	first.awaitMetric(`node_role_patch_failure_total{role="_invalid"} 1`)
	quiet := c.settle()

	writes, err := c.writes(t.Context(), start)
	expect.Must(t, err)
	if patches := writes.To("nodes").Where(func(r apiserver.Request) bool { return r.Subresource == "" }); len(patches) != 3 {
		t.Errorf("want one patch for each node that changes: %v", patches)
	}

	// Neither a kubelet's heartbeat, nor a failover, nor a restart writes anything, Events included.
	_, err = c.Client.CoreV1().Nodes().PatchStatus(t.Context(), "full", []byte(`{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`))
	expect.Must(t, err)
	if metrics := standby.await("/metrics", http.StatusOK, "mooring_leader 0"); strings.Contains(metrics, "mooring_nodes{") {
		t.Error("a standby reports nodes, which doubles every sum")
	}
	standby.await("/readyz", http.StatusOK, "ok")
	first.stop()
	standby.awaitMetric(`mooring_nodes{reason="Managed",site="a"} 1`)
	expect.Consistently(t, "no writes after a failover", lull, c.noWritesSince(quiet))
	standby.stop()
	c.lead()
	expect.Consistently(t, "no writes after a restart", lull, c.noWritesSince(quiet))
}

func TestTheLastGoodConfigStaysInEffect(t *testing.T) {
	c := newCluster(t)
	r := c.lead()
	c.addNodeWith("first", "pool=a,duty=b", "")
	c.configure("roles: [{fromLabel: pool}]")
	c.awaitLabels("first", "pool=a,duty=b,role/a")
	c.configure("roles: [{fromLabel: duty}]")
	c.awaitLabels("first", "pool=a,duty=b,role/b")
	c.settle()

	c.configure("\nrole: []")
	if event := awaitEvent(c, api.ConfigName, api.ConfigRefused); !strings.Contains(event.Message, `line 2: role: unknown key; did you mean "roles"?`) {
		t.Errorf("the Event says %q", event.Message)
	}
	stillServes := func(node string) {
		t.Helper()
		r.awaitMetric("mooring_config_valid 0")
		c.settle()
		r.stop()
		r = c.lead()
		c.addNodeWith(node, "duty=c", "")
		c.awaitLabels(node, "duty=c,role/c")
		c.awaitLabels("first", "pool=a,duty=b,role/b")
		r.awaitMetric("mooring_config_valid 0")
	}
	stillServes("under-a-broken-config")
	awaitEvent(c, api.ConfigName, api.ConfigRefused) // still one

	expect.Must(t, c.Client.CoreV1().ConfigMaps(namespace).Delete(t.Context(), api.ConfigName, metav1.DeleteOptions{}))
	stillServes("under-no-config")

	c.configure("syncLabels: [{regexp: '('}]")
	c.awaitLabels("first", "pool=a,duty=b")
	r.awaitMetric("mooring_config_valid 1")
	r.awaitMetric("mooring_config_warnings 1")
	awaitEvent(c, api.ConfigName, api.ConfigRuleIgnored)
}

func TestLabelSyncAndCollisions(t *testing.T) {
	c := newCluster(t)
	c.configure(`{roles: [{fromLabel: pool}], syncLabels: [{regexp: '.*'}]}`)
	c.lead()
	c.addNodeWith("n", "team=theirs", document(facts.Facts{Labels: parseLabels("rack=r1,role/admin,bad key=x")}))
	c.awaitLabels("n", "team=theirs,rack=r1")

	c.report("n", facts.Facts{Labels: parseLabels("rack=r2,team=mine")})
	if event := awaitEvent(c, "n", api.WarningLabelCollision); !strings.Contains(event.Message, "team") {
		t.Errorf("the Event says %q", event.Message)
	}
	c.label("n", "pool: gpu")
	c.awaitLabels("n", "team=theirs,rack=r1,pool=gpu,role/gpu")

	c.report("n", facts.Facts{Labels: parseLabels("team=theirs")})
	c.awaitLabels("n", "team=theirs,pool=gpu,role/gpu")
}

func TestRolesetterSettings(t *testing.T) {
	c := newCluster(t)
	level := &slog.LevelVar{}
	r := c.start(coordinator.Options{Settings: state.Settings{RoleLabel: "nodeGroup"}, LogLevel: level})
	c.addNodeWith("n", "nodeGroup=a,role/old,role/master", "")
	c.awaitLabels("n", "nodeGroup=a,role/old,role/master,role/a")
	c.label("n", "nodeGroup: b, tier: c")
	c.awaitLabels("n", "nodeGroup=b,tier=c,role/old,role/master,role/a,role/b")

	c.apply(configMap(set{"roleLabel": "tier", "roleReplace": "Yes", "logLevel": "error"}))
	c.awaitLabels("n", "nodeGroup=b,tier=c,role/master,role/c")
	if level.Level() != slog.LevelError {
		t.Errorf("the log level is %v", level.Level())
	}

	for i := range 105 {
		c.addNodeWith(fmt.Sprint("n", i), fmt.Sprint("tier=r", i), "")
	}
	metrics := r.awaitMetric(`node_role_patch_success_total{role="_other"} 8`)
	if series := strings.Count(metrics, "\nnode_role_patch_success_total{"); series != 101 {
		t.Errorf("the counter has %d series", series)
	}
}

func TestAFailingNodeIsRetriedAndDelaysNoOther(t *testing.T) {
	c := newCluster(t)
	c.configure("roles: [{fromLabel: pool}]")
	var mended atomic.Bool
	var attempts atomic.Int32
	r := c.start(coordinator.Options{Workers: 1, Kubeconfig: c.kubeconfig(func(req faultproxy.Request) faultproxy.Fault {
		if req.IsWrite() && strings.HasSuffix(req.URL.Path, "/failing") && !mended.Load() {
			attempts.Add(1)
			return faultproxy.Fault{Status: http.StatusInternalServerError}
		}
		return faultproxy.Fault{}
	})})
	c.addNodeWith("failing", "pool=a", "")
	expect.Eventually(t, "several attempts", func(context.Context) error {
		if attempts.Load() < 5 {
			return errors.New("too few")
		}
		return nil
	})
	c.addNodeWith("fine", "pool=b", "")
	c.awaitLabels("fine", "pool=b,role/b")
	r.awaitMetric(`node_role_patch_failure_total{role="a"} `)

	mended.Store(true)
	c.awaitLabels("failing", "pool=a,role/a")
}

func TestHostileFactsAffectNoOtherNode(t *testing.T) {
	c := newCluster(t)
	c.configure("syncLabels: [{regexp: count}]")
	c.site("a")
	r := c.lead()
	for name, reported := range map[string]string{
		"huge":      `{"version":1,"bootID":"boot","proxies":[],"x":"` + strings.Repeat("x", 200<<10) + `"}`,
		"deep":      `{"version":1,"bootID":"boot","proxies":[],"x":` + strings.Repeat("[", 12000) + strings.Repeat("]", 12000) + `}`,
		"malformed": "{\x1b[2J",
		"newer":     `{"version":2,"bootID":"boot","proxies":[]}`,
	} {
		c.addNodeWith(name, "where=a", reported)
		c.awaitProxy(name, "a", api.ReasonFactsUnknown, false)
	}
	c.addNodeWith("forger", "mooring.dev/site=of-its-choosing,mooring.dev/kube-proxy=managed", "")
	if metrics := r.awaitMetric(`mooring_nodes{reason="NoSite",site=""} 1`); strings.Contains(metrics, "of-its-choosing") {
		t.Error("a node's text is a metric label")
	}
	c.awaitLabels("forger", "")

	// Each rewrite is seen through before the next, so that each costs a write until the limit bites.
	c.addNode("looping", "")
	start, rewrites := c.Mark(), 13
	for i := range rewrites {
		c.report("looping", facts.Facts{Labels: set{"count": fmt.Sprint(i)}})
		c.awaitLabels("looping", fmt.Sprint("count=", i))
	}
	writes, err := c.writes(t.Context(), start)
	expect.Must(t, err)
	writes = writes.To("nodes").Where(func(r apiserver.Request) bool { return r.Name == "looping" && r.Subresource == "" })
	if took := writes[len(writes)-1].Time.Sub(writes[0].Time); len(writes) < rewrites || took.Seconds() < 2.5 {
		t.Errorf("%d writes in %v, though the limit is 10 at once and then one a second", len(writes), took)
	}
}
