package coordinator_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/sitetest"
)

// servedSite returns Site a, with a leader and one node, n, whose proxy has synced.
func (c *cluster) servedSite() *sitetest.Site {
	c.t.Helper()
	site := c.site("a")
	c.addNode("n", "where=a")
	c.lead()
	c.awaitProxy("n", "a", api.ReasonManaged, true)
	c.report("n", proxies(facts.Proxy{Name: facts.KubeProxy, State: facts.Live, Managed: true}))
	site.AwaitCounts(sitetest.Counts{Nodes: 1, Managed: 1, Synced: 1})
	return site
}

// refuseWithRequestID refuses the coordinator's writes of a resource, in other words each time, and counts them.
func (c *cluster) refuseWithRequestID(resource string) (refusals *atomic.Int32, remove func()) {
	refusals = &atomic.Int32{}
	return refusals, c.Webhook(c.t, apiserver.Rule{Resources: []string{resource}, User: account}, func(context.Context, admissionv1.AdmissionRequest) apiserver.Verdict {
		return apiserver.Verdict{Refusal: fmt.Sprint("not allowed here, request ", refusals.Add(1))}
	})
}

// expectBackOff fails the test if the count grows faster than delays that double from 50 ms allow.
func expectBackOff(t *testing.T, count *atomic.Int32) {
	t.Helper()
	expect.Consistently(t, "the retries to back off", 4*time.Second, func(context.Context) error {
		if n := count.Load(); n > 12 { // the thirteenth comes after more than 100 s
			return fmt.Errorf("there were %d tries", n)
		}
		return nil
	})
}

func expectQuoted(t *testing.T, site *v1alpha1.Site, kind v1alpha1.ConditionType, text string) {
	t.Helper()
	if message := meta.FindStatusCondition(site.Status.Conditions, string(kind)).Message; !strings.Contains(message, text) {
		t.Errorf("%s says %q; want %q in it", kind, message, text)
	}
}

func TestAWebhookThatStampsTheDaemonSetCausesOneWrite(t *testing.T) {
	c := newCluster(t)
	var stamps atomic.Int32
	c.Webhook(t, apiserver.Rule{Resources: []string{"daemonsets"}}, func(_ context.Context, request admissionv1.AdmissionRequest) apiserver.Verdict {
		if request.Name != api.DaemonSetName("a") {
			return apiserver.Verdict{}
		}
		return apiserver.Verdict{Patch: fmt.Sprintf(`[{"op": "add", "path": "/spec/template/metadata/annotations/stamp", "value": "%d"}]`, stamps.Add(1))}
	})
	site := c.site("a")
	r := c.lead()
	site.AwaitCondition(v1alpha1.ConditionReady, v1alpha1.ReasonNoNodes)
	site.Patch("spec: {kubeProxy: {mode: nftables}}")
	site.AwaitCondition(v1alpha1.ConditionReady, v1alpha1.ReasonNoNodes)
	c.awaitDaemonSet("a", "change once", func(ds *appsv1.DaemonSet) bool { return ds.Generation == 2 })

	quiet := c.settle()
	r.stop()
	c.lead()
	expect.Consistently(t, "a new leader to leave the stamp", 2*lull, c.noWritesSince(quiet))
}

func TestARefusedDaemonSetBacksOffAndStopsNoNewNode(t *testing.T) {
	c := newCluster(t)
	site := c.servedSite()
	refusals, allow := c.refuseWithRequestID("daemonsets")
	site.Patch("spec: {kubeProxy: {mode: nftables}}")
	expectQuoted(t, site.AwaitCondition(v1alpha1.ConditionReady, v1alpha1.ReasonDaemonSetRefused), v1alpha1.ConditionReady, "not allowed here")
	awaitEvent(c, "a", v1alpha1.ReasonDaemonSetRefused)
	expectBackOff(t, refusals)

	c.addNode("new", "where=a")
	c.awaitProxy("new", "a", api.ReasonManaged, true)
	c.report("new", proxies(facts.Proxy{Name: facts.KubeProxy, State: facts.Live, Managed: true}))
	allow()
	c.awaitDaemonSet("a", "change", func(ds *appsv1.DaemonSet) bool { return ds.Generation > 1 })
	site.AwaitCondition(v1alpha1.ConditionReady, v1alpha1.ReasonServed)
}

func TestARefusedPullCheckIsQuoted(t *testing.T) {
	c := newCluster(t)
	site := c.servedSite()
	refusals, _ := c.refuseWithRequestID("pods")
	site.Patch("spec: {kubeProxy: {image: mirror.invalid/kube-proxy}}")
	expectQuoted(t, site.AwaitCondition(v1alpha1.ConditionImageProblem, v1alpha1.ReasonPullFailed), v1alpha1.ConditionImageProblem, "not allowed here")
	awaitEvent(c, "a", v1alpha1.ReasonPullFailed)
	expectBackOff(t, refusals)
	c.awaitDaemonSet("a", "keep its image", func(ds *appsv1.DaemonSet) bool { return ds.Generation == 1 })
}

// Helm does not upgrade a CRD, and the API server drops the fields of a status that its CRD lacks.
func TestNoProxyChangesWhileTheCRDIsOlderThanTheCoordinator(t *testing.T) {
	c := newCluster(t)
	crds := c.Dynamic.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	rename := func(ctx context.Context, from, to string) {
		const properties = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/"
		patch := fmt.Sprintf(`[{"op": "move", "from": %q, "path": %q}]`, properties+from, properties+to)
		_, err := crds.Patch(ctx, "sites.mooring.dev", types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
		expect.Must(t, err)
	}
	rename(t.Context(), "rollout", "hidden")
	upgrade := sync.OnceFunc(func() { rename(context.WithoutCancel(t.Context()), "hidden", "rollout") })
	t.Cleanup(upgrade)

	site := c.servedSite()
	site.Patch("spec: {kubeProxy: {mode: nftables}}")
	expectQuoted(t, site.AwaitCondition(v1alpha1.ConditionWriteRefused, v1alpha1.ReasonStatusRefused), v1alpha1.ConditionWriteRefused, "apply the CRD")
	c.addNode("new", "where=a")
	c.awaitProxy("new", "a", api.ReasonManaged, true)
	c.report("new", proxies(facts.Proxy{Name: facts.KubeProxy, State: facts.Live, Managed: true}))
	c.awaitDaemonSet("a", "stay as it is", func(ds *appsv1.DaemonSet) bool { return ds.Generation == 1 })

	upgrade()
	site.AwaitCondition(v1alpha1.ConditionWriteRefused, "")
	c.awaitDaemonSet("a", "change", func(ds *appsv1.DaemonSet) bool { return ds.Generation > 1 })
}
