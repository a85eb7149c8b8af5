package coordinator_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/sitetest"
)

const (
	gpuRole = api.RolePrefix + "gpu"
	// inSiteA are the labels of a node that runs the proxy of Site a.
	inSiteA = "where=a,mooring.dev/site=a,mooring.dev/outside=a,mooring.dev/kube-proxy=managed"
)

type verdict = apiserver.Verdict

// nodeWebhook judges the coordinator's writes to Nodes.
func (c *cluster) nodeWebhook(decide func(old, node *corev1.Node) verdict) (remove func()) {
	c.t.Helper()
	rule := apiserver.Rule{Resources: []string{"nodes", "nodes/status"}, User: account}
	return c.Webhook(c.t, rule, func(_ context.Context, request admissionv1.AdmissionRequest) verdict {
		var old, node corev1.Node
		if json.Unmarshal(request.OldObject.Raw, &old) != nil || json.Unmarshal(request.Object.Raw, &node) != nil {
			c.t.Errorf("the webhook cannot read %v", request)
		}
		return decide(&old, &node)
	})
}

// refuseIf quotes a request id, as many webhooks do, so that no two refusals read the same.
func refuseIf(refuse bool) verdict {
	if refuse {
		return verdict{Refusal: "not on my watch, request " + rand.Text()}
	}
	return verdict{}
}

// keepLabel undoes a write's change to one label, and stamps the Node so that the write is never a no-op.
func keepLabel(old, node *corev1.Node, key string) verdict {
	path := "/metadata/labels/" + strings.ReplaceAll(key, "/", "~1")
	patch := fmt.Sprintf(`{"op": "add", "path": "/metadata/annotations/stamp", "value": %q}`, rand.Text())
	if value, had := old.Labels[key]; had {
		patch += fmt.Sprintf(`, {"op": "add", "path": %q, "value": %q}`, path, value)
	} else if metav1.HasLabel(node.ObjectMeta, key) {
		patch += fmt.Sprintf(`, {"op": "remove", "path": %q}`, path)
	}
	return verdict{Patch: "[" + patch + "]"}
}

func (c *cluster) runPod(name, metadata, node string) {
	c.t.Helper()
	c.apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: %s, %s},
		spec: {nodeName: %q, containers: [{name: main, image: any/image}]}}`, namespace, name, metadata, node))
	_, err := c.Client.CoreV1().Pods(namespace).Patch(c.t.Context(), name, types.MergePatchType, []byte(`{"status":{"phase":"Running"}}`), metav1.PatchOptions{}, "status")
	expect.Must(c.t, err)
}

// addJoiningNode adds a node with the taint that bootstrap sets, and a running agent.
func (c *cluster) addJoiningNode(name, nodeLabels string) {
	c.t.Helper()
	c.addNode(name, nodeLabels)
	expect.Must(c.t, c.tryPatchNode(c.t.Context(), name, "spec: {taints: [{key: "+api.TaintServicesNotReady+", effect: NoSchedule}]}"))
	c.runPod("agent-"+name, "labels: {app.kubernetes.io/name: mooring-agent}", name)
}

// syncProxy runs the proxy of Site a on a node, whose agent then reports that ClusterIPs work.
func (c *cluster) syncProxy(node string, f facts.Facts) {
	c.t.Helper()
	revision := plan.Revision(c.awaitDaemonSet("a", "exist", func(*appsv1.DaemonSet) bool { return true }))
	c.runPod("proxy-"+node, "labels: {app.kubernetes.io/name: mooring-kube-proxy, mooring.dev/site: a}, annotations: {mooring.dev/revision: "+revision+"}", node)
	f.Proxies = []facts.Proxy{{Name: facts.KubeProxy, State: facts.Live, Managed: true, Revision: revision}}
	f.Checks = []facts.Check{{Service: facts.APIService, Cause: api.CauseReachable}}
	c.report(node, f)
}

func (c *cluster) awaitOpenGate(node string) {
	c.t.Helper()
	expect.Eventually(c.t, "the readiness gate on "+node+" to open", func(ctx context.Context) error {
		pod, err := c.Client.CoreV1().Pods(namespace).Get(ctx, "proxy-"+node, metav1.GetOptions{})
		if err == nil && !plan.PodFrom(pod, namespace).Synced {
			return fmt.Errorf("the pod has the conditions %v", pod.Status.Conditions)
		}
		return err
	})
}

func isUntainted(n *corev1.Node) bool { return !plan.NodeFrom(n).Gated() }
func isReachable(n *corev1.Node) bool {
	return plan.NodeFrom(n).Reachability.Status == corev1.ConditionTrue
}
func hasNoWarnings(n *corev1.Node) bool { return n.Annotations[api.AnnotationLabelWarnings] == "" }

// awaitWarning waits for the one Event of this reason, and for the annotation. Both must hold each of the texts.
func (c *cluster) awaitWarning(node string, reason api.WarningReason, texts ...string) {
	c.t.Helper()
	event := awaitEvent(c, node, reason)
	for _, text := range texts {
		if event.Type != corev1.EventTypeWarning || !strings.Contains(event.Message, text) {
			c.t.Errorf("the %s Event says %q, and not %q", event.Type, event.Message, text)
		}
		c.awaitNode(node, "a warning with "+text, func(n *corev1.Node) bool { return strings.Contains(n.Annotations[api.AnnotationLabelWarnings], text) })
	}
}

// writesTo counts the coordinator's attempts to write the named objects, subresources included.
func (c *cluster) writesTo(ctx context.Context, since apiserver.Mark, names ...string) int {
	c.t.Helper()
	writes, err := c.writes(ctx, since)
	expect.Must(c.t, err)
	return len(writes.Where(func(r apiserver.Request) bool { return sets.New(names...).Has(r.Name) }))
}

// expectBackOff watches for three seconds, in which a back-off that starts at one second allows two retries.
func (c *cluster) expectBackOff(names ...string) {
	c.t.Helper()
	mark := c.settle()
	expect.Consistently(c.t, "retries to back off", 3*time.Second, func(ctx context.Context) error {
		for _, name := range names {
			if count := c.writesTo(ctx, mark, name); count > 2 {
				return fmt.Errorf("%s got %d writes", name, count)
			}
		}
		return nil
	})
}

func TestARefusedRoleCostsOnlyThatRole(t *testing.T) {
	c := newCluster(t)
	c.configure("roles: [{fromLabel: pool}, {name: edge, selector: {}}]")
	c.site("a")
	lift := c.Policy(t, apiserver.Rule{Resources: []string{"nodes"}, User: account}, "!('"+gpuRole+"' in object.metadata.labels)", "ask the GPU team")
	r := c.lead()
	c.addNode("n", "where=a,pool=gpu")
	c.awaitLabels("n", inSiteA+",pool=gpu,role/edge")
	c.awaitProxy("n", "a", api.ReasonManaged, true)
	c.awaitWarning("n", api.WarningWriteRefused, gpuRole, "ask the GPU team")
	c.settle()
	before := c.awaitNode("n", "no claim to the role", func(n *corev1.Node) bool { return !strings.Contains(n.Annotations[api.AnnotationOwnedLabels], gpuRole) })

	// A new leader tries again, but changes nothing and repeats no Event.
	r.stop()
	c.lead().awaitMetric(`node_role_patch_failure_total{role="gpu"} 2`)
	awaitEvent(c, "n", api.WarningWriteRefused)
	if after := c.awaitNode("n", "itself", isManaged); after.ResourceVersion != before.ResourceVersion {
		t.Errorf("a failover changed the annotations from %v to %v", before.Annotations, after.Annotations)
	}

	lift()
	c.awaitLabels("n", inSiteA+",pool=gpu,role/edge,role/gpu")
	c.awaitNode("n", "no warnings", hasNoWarnings)
	c.label("n", "pool: null")
	c.awaitLabels("n", inSiteA+",role/edge")
}

// Each node is named after what the webhook does to it.
func TestAdmissionCostsOnlyTheFieldThatItRefusesOrAlters(t *testing.T) {
	c := newCluster(t)
	c.configure("{roles: [{fromLabel: pool}], syncLabels: [{regexp: rack}]}")
	c.site("a")
	refusesLabel := func(key string) func(_, _ *corev1.Node) verdict {
		return func(_, n *corev1.Node) verdict { return refuseIf(metav1.HasLabel(n.ObjectMeta, key)) }
	}
	refusesAnnotation := func(key string) func(_, _ *corev1.Node) verdict {
		return func(_, n *corev1.Node) verdict { return refuseIf(metav1.HasAnnotation(n.ObjectMeta, key)) }
	}
	strips := func(key string) func(_, _ *corev1.Node) verdict {
		return func(old, n *corev1.Node) verdict { return keepLabel(old, n, key) }
	}
	patchIf := func(applies bool, operation string) verdict {
		if applies {
			return verdict{Patch: "[" + operation + "]"}
		}
		return verdict{}
	}
	const refused, altered = api.WarningWriteRefused, api.WarningWriteAltered
	cases := map[string]struct {
		decide func(old, node *corev1.Node) verdict
		// decidePod judges the write of the readiness gate.
		decidePod verdict
		lost      string
		reason    api.WarningReason
	}{
		"refuses-synced":    {decide: refusesLabel("rack"), lost: "rack", reason: refused},
		"refuses-reason":    {decide: refusesAnnotation(api.AnnotationReason), lost: api.AnnotationReason, reason: refused},
		"refuses-ownership": {decide: refusesAnnotation(api.AnnotationOwnedLabels), lost: api.AnnotationOwnedLabels, reason: refused},
		"refuses-taint":     {decide: func(_, n *corev1.Node) verdict { return refuseIf(isUntainted(n)) }, lost: api.TaintServicesNotReady, reason: refused},
		"refuses-condition": {decide: func(_, n *corev1.Node) verdict { return refuseIf(len(n.Status.Conditions) > 0) }, lost: api.ConditionClusterIPReachable, reason: refused},
		"refuses-gate":      {decidePod: refuseIf(true), lost: api.ReadinessGateSynced, reason: refused},
		"strips-cloud":      {decide: strips(api.LabelCloud), lost: api.LabelCloud, reason: altered},
		"strips-gate":       {decidePod: patchIf(true, `{"op": "remove", "path": "/status/conditions"}`), lost: api.ReadinessGateSynced, reason: altered},
		"strips-role": {decide: func(_, n *corev1.Node) verdict {
			return patchIf(metav1.HasLabel(n.ObjectMeta, gpuRole), `{"op": "remove", "path": "/metadata/labels/node-role.kubernetes.io~1gpu"}`)
		}, lost: gpuRole, reason: altered},
		"strips-condition": {decide: func(_, n *corev1.Node) verdict {
			return patchIf(len(n.Status.Conditions) > 0, `{"op": "remove", "path": "/status/conditions"}`)
		}, lost: api.ConditionClusterIPReachable, reason: altered},
		"restores-taint": {decide: func(_, n *corev1.Node) verdict {
			return patchIf(isUntainted(n), `{"op": "add", "path": "/spec/taints", "value": [{"key": "`+api.TaintServicesNotReady+`", "effect": "NoSchedule"}]}`)
		}, lost: api.TaintServicesNotReady, reason: altered},
		"rewrites-synced": {decide: func(_, n *corev1.Node) verdict {
			return patchIf(n.Labels["rack"] == "r7", `{"op": "add", "path": "/metadata/labels/rack", "value": "`+rand.Text()+`"}`)
		}, lost: "rack", reason: altered},
	}
	liftNodes := c.nodeWebhook(func(old, node *corev1.Node) verdict {
		if decide := cases[node.Name].decide; decide != nil {
			return decide(old, node)
		}
		return verdict{}
	})
	liftPods := c.Webhook(t, apiserver.Rule{Resources: []string{"pods/status"}, User: account}, func(_ context.Context, request admissionv1.AdmissionRequest) verdict {
		return cases[strings.TrimPrefix(request.Name, "proxy-")].decidePod
	})
	var written []string
	for name := range cases {
		c.addJoiningNode(name, "where=a,pool=gpu")
		written = append(written, name, "proxy-"+name)
	}
	c.lead()
	for name := range cases {
		c.awaitNode(name, "its proxy", isManaged)
		c.syncProxy(name, facts.Facts{Cloud: &facts.Cloud{Provider: facts.AWS}, Labels: set{"rack": "r7"}})
	}
	awaitAllBut := func(name, lost string) {
		t.Helper()
		for field, has := range map[string]func(*corev1.Node) bool{
			"rack":                          func(n *corev1.Node) bool { return n.Labels["rack"] == "r7" },
			gpuRole:                         func(n *corev1.Node) bool { return metav1.HasLabel(n.ObjectMeta, gpuRole) },
			api.LabelCloud:                  func(n *corev1.Node) bool { return n.Labels[api.LabelCloud] == "aws" },
			api.AnnotationReason:            func(n *corev1.Node) bool { return n.Annotations[api.AnnotationReason] == string(api.ReasonManaged) },
			api.AnnotationOwnedLabels:       func(n *corev1.Node) bool { return n.Annotations[api.AnnotationOwnedLabels] != "" },
			api.TaintServicesNotReady:       isUntainted,
			api.ConditionClusterIPReachable: isReachable,
		} {
			if field != lost {
				c.awaitNode(name, field, has)
			}
		}
		if lost != api.ReadinessGateSynced {
			c.awaitOpenGate(name)
		}
	}
	for name, tc := range cases {
		awaitAllBut(name, tc.lost)
		if tc.reason == refused {
			c.awaitWarning(name, refused, tc.lost, "not on my watch")
		} else {
			c.awaitWarning(name, altered, tc.lost)
		}
	}
	c.expectBackOff(written...)

	liftNodes()
	liftPods()
	for name := range cases {
		awaitAllBut(name, "")
		c.awaitNode(name, "no warnings, and both labels on record", func(n *corev1.Node) bool {
			return hasNoWarnings(n) && n.Annotations[api.AnnotationOwnedLabels] == api.Ownership{Roles: []string{gpuRole}, Synced: []string{"rack"}}.Encode()
		})
	}
}

func TestANodeThatTakesNoWriteStillQuotesTheRefusal(t *testing.T) {
	c := newCluster(t)
	c.configure("roles: [{fromLabel: pool}]")
	c.nodeWebhook(func(_, _ *corev1.Node) verdict { return refuseIf(true) })
	c.lead()
	c.addNodeWith("n", "pool=gpu", "")
	expect.Eventually(t, "an Event that quotes the refusal", func(ctx context.Context) error {
		events, err := c.Client.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=n"})
		if err == nil && !strings.Contains(events.String(), "not on my watch") {
			return fmt.Errorf("the Events are %v", events.Items)
		}
		return err
	})
	c.expectBackOff("n")
}

func TestARemovalThatFailsIsNotForgotten(t *testing.T) {
	c := newCluster(t)
	c.configure("roles: [{fromLabel: pool}]")
	c.lead()
	nodes := map[string]api.WarningReason{"refused": api.WarningWriteRefused, "undone": api.WarningWriteAltered}
	for name := range nodes {
		c.addNode(name, "pool=gpu")
		c.awaitLabels(name, "pool=gpu,role/gpu")
	}
	lift := c.nodeWebhook(func(old, node *corev1.Node) verdict {
		if node.Name == "undone" {
			return keepLabel(old, node, gpuRole)
		}
		return refuseIf(!metav1.HasLabel(node.ObjectMeta, gpuRole))
	})
	for name, reason := range nodes {
		c.label(name, "pool: cpu")
		c.awaitLabels(name, "pool=cpu,role/gpu,role/cpu")
		c.awaitWarning(name, reason, gpuRole)
		c.awaitNode(name, "the role on record", func(n *corev1.Node) bool { return strings.Contains(n.Annotations[api.AnnotationOwnedLabels], gpuRole) })
	}
	lift()
	for name := range nodes {
		c.awaitLabels(name, "pool=cpu,role/cpu")
	}
}

func TestANodeWithoutItsProxyLabelsIsNotCountedAsManaged(t *testing.T) {
	c := newCluster(t)
	c.configure("roles: [{fromLabel: where}]")
	site := c.site("a")
	lift := c.nodeWebhook(func(old, node *corev1.Node) verdict {
		switch node.Name {
		case "refuses-site":
			return refuseIf(node.Labels[api.LabelSite] != "")
		case "refuses-managed":
			return refuseIf(isManaged(node))
		case "strips-site":
			return keepLabel(old, node, api.LabelSite)
		}
		return keepLabel(old, node, api.LabelKubeProxy)
	})
	r := c.lead()
	nodes := map[string]string{
		"refuses-site": "", "refuses-managed": ",mooring.dev/site=a", "strips-site": ",mooring.dev/kube-proxy=managed", "strips-managed": ",mooring.dev/site=a",
	}
	for name, kept := range nodes {
		c.addNode(name, "where=a")
		c.awaitLabels(name, "where=a,role/a,mooring.dev/outside=a"+kept)
		c.awaitNode(name, "a true reason", func(n *corev1.Node) bool {
			return n.Annotations[api.AnnotationReason] == string(api.ReasonLabelsBlocked)
		})
	}
	site.AwaitCounts(sitetest.Counts{Nodes: 4})
	r.awaitMetric(`mooring_nodes{reason="LabelsBlocked",site="a"} 4`)
	r.awaitMetric(`mooring_nodes_unserved{site="a"} 4`)

	lift()
	for name := range nodes {
		c.awaitProxy(name, "a", api.ReasonManaged, true)
	}
}

func TestASlowWebhookDelaysAHealthyNodeByOneTimeout(t *testing.T) {
	const slowNodes, timeout = 128, 2 * time.Second
	c := newCluster(t)
	var tried sync.Map
	var distinct atomic.Int32
	rule := apiserver.Rule{Resources: []string{"nodes"}, User: account, TimeoutSeconds: int32(timeout.Seconds())}
	c.Webhook(t, rule, func(ctx context.Context, request admissionv1.AdmissionRequest) verdict {
		if strings.HasPrefix(request.Name, "slow") {
			if _, again := tried.LoadOrStore(request.Name, true); !again {
				distinct.Add(1)
			}
			<-ctx.Done()
		}
		return verdict{}
	})
	for i := range slowNodes {
		c.addNodeWith(fmt.Sprint("slow-", i), "pool=gpu", "")
	}
	c.configure("roles: [{fromLabel: pool}]")
	c.lead()

	// One healthy node joins while most of the slow ones have yet to fail, and one after all have.
	for _, after := range []int32{1, slowNodes} {
		expect.Eventually(t, "the slow nodes to be tried", func(context.Context) error {
			if distinct.Load() < after {
				return fmt.Errorf("only %d were", distinct.Load())
			}
			return nil
		})
		name := fmt.Sprint("healthy-", after)
		c.addNodeWith(name, "pool=gpu", "")
		expect.Within(t, name+" to get its role", 2*timeout, func(ctx context.Context) error {
			node, err := c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
			if err == nil && !metav1.HasLabel(node.ObjectMeta, gpuRole) {
				return fmt.Errorf("it has %v", node.Labels)
			}
			return err
		})
	}
}

func TestALabelThatTimesOutCostsOnlyThatLabel(t *testing.T) {
	c := newCluster(t)
	c.configure("roles: [{fromLabel: pool}]")
	c.site("a")
	c.Webhook(t, apiserver.Rule{Resources: []string{"nodes"}, User: account, TimeoutSeconds: 1}, func(ctx context.Context, request admissionv1.AdmissionRequest) verdict {
		if strings.Contains(string(request.Object.Raw), `"`+gpuRole+`":`) {
			<-ctx.Done()
		}
		return verdict{}
	})
	c.lead()
	c.addNode("n", "where=a,pool=gpu")
	c.awaitLabels("n", inSiteA+",pool=gpu")
	c.awaitWarning("n", api.WarningWriteRefused, gpuRole, "failed calling webhook")
}

func TestAPauseStillLiftsTheTaintAndOpensTheGate(t *testing.T) {
	for _, scope := range []string{"Site", "cluster"} {
		t.Run(scope, func(t *testing.T) {
			c := newCluster(t)
			c.configure("roles: [{fromLabel: pool}]")
			site := c.site("a")
			r := c.lead()
			c.addJoiningNode("n", "where=a")
			c.awaitProxy("n", "a", api.ReasonManaged, true)
			c.settle()
			if scope == "Site" {
				site.Patch(`metadata: {annotations: {mooring.dev/paused: "true"}}`)
			} else {
				_, err := c.Client.CoreV1().ConfigMaps(namespace).Patch(t.Context(), api.ConfigName, types.MergePatchType,
					[]byte(`{"metadata":{"annotations":{"mooring.dev/paused":"true"}}}`), metav1.PatchOptions{})
				expect.Must(t, err)
				r.awaitMetric("mooring_paused 1")
			}
			paused := c.settle()

			c.label("n", "pool: gpu")
			c.syncProxy("n", facts.Facts{})
			c.awaitOpenGate("n")
			c.awaitNode("n", "no taint", isUntainted)
			c.settle()
			c.awaitLabels("n", inSiteA+",pool=gpu")
			if writes, err := c.writes(t.Context(), paused); err != nil || len(writes.To("nodes")) != 1 || len(writes) != 1+len(writes.To("pods")) {
				t.Errorf("want only the taint and the gate written; got %v, error %v", writes, err)
			}
		})
	}
}
