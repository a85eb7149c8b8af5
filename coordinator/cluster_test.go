package coordinator_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/yaml"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/sitetest"
)

const (
	namespace = api.DefaultNamespace
	account   = "system:serviceaccount:" + namespace + ":" + api.CoordinatorName
	// address is never dialled: it only ends up in the proxies' kubeconfig.
	address = "https://api.invalid:443"
	// lull is how long a test watches for a write that must not come.
	lull = time.Second
)

type set = map[string]string

// shared is one API server for the tests that take turns.
var shared struct {
	sync.Once
	server *apiserver.Server
	err    error
}

func TestMain(m *testing.M) {
	flag.Parse()
	klog.SetLogger(logr.Discard())
	code := m.Run()
	if shared.server != nil {
		_ = shared.server.Close()
	}
	if err := goleak.Find(); err != nil && code == 0 {
		fmt.Println(err)
		code = 1
	}
	os.Exit(code)
}

// cluster is a real API server with install.yaml applied. No kubelet or agent
// runs, so the tests write Nodes and facts in their place.
type cluster struct {
	*apiserver.Server
	t *testing.T
}

// newCluster returns the shared server, and empties it when the test ends.
func newCluster(t *testing.T) *cluster {
	t.Helper()
	if testing.Short() {
		t.Skip("needs an API server")
	}
	shared.Do(func() {
		ctx := context.WithoutCancel(t.Context())
		if shared.server, shared.err = apiserver.Start(ctx, apiserver.Options{}); shared.err == nil {
			shared.err = shared.server.ApplyFile(ctx, "manifests/install.yaml")
		}
	})
	expect.Must(t, shared.err)
	c := &cluster{shared.server, t}
	t.Cleanup(c.empty)
	c.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: cluster-info, namespace: kube-public},
		data: {kubeconfig: "clusters: [{cluster: {server: '` + address + `'}}]"}}`)
	return c
}

func (c *cluster) empty() {
	ctx, now, all := context.WithoutCancel(c.t.Context()), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{}
	core := c.Client.CoreV1()
	expect.Must(c.t, core.Nodes().DeleteCollection(ctx, now, all))
	expect.Must(c.t, c.Client.CertificatesV1().CertificateSigningRequests().DeleteCollection(ctx, now, all))
	expect.Must(c.t, c.Client.RbacV1().RoleBindings(namespace).DeleteCollection(ctx, now, metav1.ListOptions{LabelSelector: api.LabelManagedBy + "=" + api.ManagedByCoordinator}))
	for _, ns := range []string{namespace, metav1.NamespaceSystem, metav1.NamespaceDefault} {
		expect.Must(c.t, c.Client.CoordinationV1().Leases(ns).DeleteCollection(ctx, now, all))
		expect.Must(c.t, c.Client.AppsV1().DaemonSets(ns).DeleteCollection(ctx, now, all))
		expect.Must(c.t, core.Pods(ns).DeleteCollection(ctx, now, all))
		expect.Must(c.t, core.Events(ns).DeleteCollection(ctx, now, all))
		for _, name := range []string{api.ConfigName, api.StateName, "kube-proxy", "cilium-config"} {
			if err := core.ConfigMaps(ns).Delete(ctx, name, now); !apierrors.IsNotFound(err) {
				expect.Must(c.t, err)
			}
		}
	}
}

func (c *cluster) apply(manifest string) {
	c.t.Helper()
	expect.Must(c.t, c.Apply(c.t.Context(), strings.ReplaceAll(manifest, "\t", " ")))
}

func (c *cluster) configure(text string) {
	c.t.Helper()
	c.apply(configMap(set{"config.yaml": text}))
}

func configMap(data set) string {
	encoded, _ := json.Marshal(data)
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s}, data: %s}`, api.ConfigName, namespace, encoded)
}

// site makes a Site of the nodes labelled where=name.
func (c *cluster) site(name string) *sitetest.Site {
	c.t.Helper()
	return sitetest.Create(c.t, c.Server, name, `{nodeSelector: {matchLabels: {where: `+name+`}}}`)
}

// parseLabels reads a,b=c, with "role/" standing for the role prefix.
func parseLabels(text string) set {
	parsed := set{}
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		key, value, _ := strings.Cut(strings.Replace(pair, "role/", api.RolePrefix, 1), "=")
		parsed[key] = value
	}
	return parsed
}

func document(f facts.Facts) string {
	f.Version, f.BootID = facts.Version, "boot"
	return f.Encode()
}

func proxies(all ...facts.Proxy) facts.Facts {
	return facts.Facts{Proxies: append([]facts.Proxy{}, all...)}
}

// addNode adds a node whose agent has found no proxy.
func (c *cluster) addNode(name, nodeLabels string) {
	c.t.Helper()
	c.addNodeWith(name, nodeLabels, document(proxies()))
}

func (c *cluster) addNodeWith(name, nodeLabels, reported string) {
	c.t.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: parseLabels(nodeLabels)}}
	if reported != "" {
		node.Annotations = set{api.AnnotationFacts: reported}
	}
	node.Status.NodeInfo = corev1.NodeSystemInfo{BootID: "boot", OperatingSystem: "linux", Architecture: "amd64"}
	_, err := c.Client.CoreV1().Nodes().Create(c.t.Context(), node, metav1.CreateOptions{})
	expect.Must(c.t, err)
}

func (c *cluster) tryPatchNode(ctx context.Context, name, patch string) error {
	data, err := yaml.YAMLToJSON([]byte(patch))
	if err == nil {
		_, err = c.Client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, data, metav1.PatchOptions{})
	}
	return err
}

func (c *cluster) label(name, edits string) {
	c.t.Helper()
	expect.Must(c.t, c.tryPatchNode(c.t.Context(), name, "metadata: {labels: {"+edits+"}}"))
}

func factsPatch(f facts.Facts) string {
	return fmt.Sprintf("metadata: {annotations: {%s: %q}}", api.AnnotationFacts, document(f))
}

func (c *cluster) report(name string, f facts.Facts) {
	c.t.Helper()
	expect.Must(c.t, c.tryPatchNode(c.t.Context(), name, factsPatch(f)))
}

func (c *cluster) awaitNode(name, what string, passes func(*corev1.Node) bool) (node *corev1.Node) {
	c.t.Helper()
	expect.Eventually(c.t, name+" to have "+what, func(ctx context.Context) (err error) {
		if node, err = c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); err == nil && !passes(node) {
			return fmt.Errorf("it has %v and %v", labels.Set(node.Labels), node.Annotations)
		}
		return err
	})
	return node
}

func (c *cluster) awaitLabels(name, want string) *corev1.Node {
	c.t.Helper()
	return c.awaitNode(name, "the labels "+want, func(n *corev1.Node) bool { return maps.Equal(n.Labels, parseLabels(want)) })
}

func isManaged(n *corev1.Node) bool { return n.Labels[api.LabelKubeProxy] == api.KubeProxyManaged }

func (c *cluster) awaitProxy(name, site string, reason api.Reason, managed bool) {
	c.t.Helper()
	c.awaitNode(name, fmt.Sprintf("Site %q, %q, managed=%t", site, reason, managed), func(n *corev1.Node) bool {
		return n.Labels[api.LabelSite] == site && n.Annotations[api.AnnotationReason] == string(reason) && isManaged(n) == managed
	})
}

func (c *cluster) awaitDaemonSet(site, what string, passes func(*appsv1.DaemonSet) bool) (ds *appsv1.DaemonSet) {
	c.t.Helper()
	expect.Eventually(c.t, "the DaemonSet of "+site+" to "+what, func(ctx context.Context) (err error) {
		if ds, err = c.Client.AppsV1().DaemonSets(namespace).Get(ctx, api.DaemonSetName(site), metav1.GetOptions{}); err == nil && !passes(ds) {
			return fmt.Errorf("it is %v", ds)
		}
		return err
	})
	return ds
}

// awaitEvent returns the one Event of this reason about the object.
func awaitEvent[Reason ~string](c *cluster, object string, reason Reason) (event corev1.Event) {
	c.t.Helper()
	expect.Eventually(c.t, fmt.Sprintf("one %s Event about %s", reason, object), func(ctx context.Context) error {
		list, err := c.Client.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: fmt.Sprintf("involvedObject.name=%s,reason=%s", object, reason)})
		if err != nil {
			return err
		} else if len(list.Items) != 1 || list.Items[0].Count != 1 {
			return fmt.Errorf("there are %v", list.Items)
		}
		event = list.Items[0]
		return nil
	})
	return event
}

// writes returns the coordinator's, the Lease aside.
func (c *cluster) writes(ctx context.Context, since apiserver.Mark) (apiserver.Requests, error) {
	requests, err := c.RequestsSince(ctx, since)
	return slices.DeleteFunc(requests.By(account).Writes(), func(r apiserver.Request) bool { return r.Resource == "leases" }), err
}

func (c *cluster) noWritesSince(mark apiserver.Mark) func(context.Context) error {
	return func(ctx context.Context) error {
		writes, err := c.writes(ctx, mark)
		if len(writes) > 0 {
			return fmt.Errorf("the coordinator wrote: %v", writes)
		}
		return err
	}
}

// settle waits for a lull in the coordinator's writes, and returns where that began.
func (c *cluster) settle() apiserver.Mark {
	c.t.Helper()
	mark, since := c.Mark(), time.Now()
	expect.Eventually(c.t, "the writes to end", func(ctx context.Context) error {
		if err := c.noWritesSince(mark)(ctx); err != nil {
			mark, since = c.Mark(), time.Now()
			return err
		} else if time.Since(since) < lull {
			return fmt.Errorf("quiet for only %v", time.Since(since))
		}
		return nil
	})
	return mark
}

// providerProxy returns a kube-proxy DaemonSet for the nodes labelled theirs=NAME.
func providerProxy(ns, name, image string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: %s, name: %s}, spec: {
		selector: {matchLabels: {app: %[2]s}},
		template: {metadata: {labels: {app: %[2]s}}, spec: {hostNetwork: true, nodeSelector: {theirs: %[2]s}, containers: [{name: c, image: %[3]q, command: [kube-proxy]}]}}}}`,
		ns, name, image)
}
