package cli_test

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/version"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

// TestEvidence builds a cluster in which every secret holds the word hunter, or is among the others below.
func TestEvidence(t *testing.T) {
	t.Parallel()
	const (
		joinToken = "abcdef.0123456789abcdef"
		jwt       = "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJ4In0.c2lnbmF0dXJl"
		site      = `{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: shop, annotations: {objectset.rio.cattle.io/applied: H4sIhunter}},
 spec: {nodeSelector: {matchLabels: {where: shop}}, kubeProxy: {env: [{name: PIN, value: "4711"}, {name: GOMAXPROCS, value: "1"},
 {name: HTTPS_PROXY, value: "http://bob:hunter%2Fproxy@proxy.example:3128"}, {name: ODD, value: "a$b\"hunter<odd>\nsecond-hunter-line"}]}}}`
		log = `Starting the proxy at 10.96.0.1
level=error password is hunter/proxy, PIN=4711, value "a$b\"hunter<odd>\nsecond-hunter-line", hunter-extra, second-hunter-line
dialing https://eve:hunter@in/other@other.example/ with Authorization: Bearer hunter-bearer ` + joinToken + " " + jwt + `
{"token":"hunter-json"} --api-key=hunter-flag
-----BEGIN EC PRIVATE KEY-----
hunter
-----END EC PRIVATE KEY-----
the last line
`
	)
	c := newCluster(t)
	c.install()
	manifest := filepath.Join(t.TempDir(), "site.yaml")
	expect.Must(t, os.WriteFile(manifest, []byte("---\n"+site), 0o600))
	c.kubectl("apply", "-f", manifest)
	c.kubectl("set", "env", "daemonset/"+api.AgentName, "deployment/"+api.CoordinatorName, "-n", api.DefaultNamespace, "EXTRA=hunter-extra")
	c.apply(configMap("roles: [{fromLabel: nodeGroup}] # the old password was hunter-comment"))

	reported := factsOf(api.CauseReachable, oursLive)
	reported.AgentVersion = "v0.9.0"
	reported.Proxies[0].Detail = "proxyconnect http://bob:hunter%2Fproxy@proxy.example:3128 fails"
	c.addNode("shop-1", "where=shop", reported, kubeletWith(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "previous=", r.URL.Query().Get("previous"), "\n", log)
	}))
	c.addNode("shop-nat", "where=shop", reported, kubeletWith(t, behindNAT))
	c.addNode("shop-off", "where=shop", factsOf(api.CauseReachable, oursLive), offline)
	for _, node := range []string{"shop-1", "shop-nat", "shop-off"} {
		c.addPod(api.AgentName, node)
	}
	c.addPod(api.CoordinatorName, "shop-1", crashed(log))
	c.addPod("bystander", "shop-1")
	stop, _ := c.startCoordinator()
	c.settle()
	stop()

	// These are what the coordinator and the controllers leave once the proxy has worked.
	ds, err := c.Client.AppsV1().DaemonSets(api.DefaultNamespace).Get(t.Context(), api.DaemonSetName("shop"), metav1.GetOptions{})
	expect.Must(t, err)
	pod := &corev1.Pod{ObjectMeta: ds.Spec.Template.ObjectMeta, Spec: ds.Spec.Template.Spec}
	pod.Name, pod.Spec.NodeName = ds.Name+"-x", "shop-1"
	_, err = c.Client.CoreV1().Pods(api.DefaultNamespace).Create(t.Context(), pod, metav1.CreateOptions{})
	expect.Must(t, err)
	ds.Spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "EARLIER", Value: "hunter-earlier"}}
	template, _ := json.Marshal(ds.Spec.Template)
	c.kubectl("patch", "site/shop", "--subresource=status", "--type=merge", fmt.Sprintf(`--patch={"status":{"rollout":{"lastGood":{"revision":"r","template":%q}}}}`, template))
	c.apply(`{apiVersion: v1, kind: Event, metadata: {name: shop.1, namespace: default}, involvedObject: {kind: Site, name: shop},
 reason: Refused, message: "the webhook refuses hunter-earlier and hunter-extra"}`)
	c.apply(configMap("kubeProxy: {env: {MISPLACED: hunter-config}}"))

	t.Run("bundle", func(t *testing.T) { testBundle(c.in(t), "hunter", "4711", joinToken, jwt) })
	t.Run("version", func(t *testing.T) { testVersion(c.in(t)) })
	t.Run("many nodes behind NAT", func(t *testing.T) { testManyNodesBehindNAT(c.in(t)) })
}

// bundle runs support-bundle, and returns the archive's files by their names within its folder.
func (c cluster) bundle(args ...string) (outcome, map[string]string) {
	c.t.Helper()
	path := filepath.Join(c.t.TempDir(), "bundle.tar.gz")
	got := c.run(append([]string{"support-bundle", "--file", path}, args...)...)
	file, err := os.Open(path)
	if err != nil {
		c.t.Fatalf("%v:\n%s", err, got)
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Mode().Perm() != 0o600 && runtime.GOOS != "windows" {
		c.t.Errorf("others may read the archive: %v, %v", info.Mode(), err)
	}
	unzipped, err := gzip.NewReader(file)
	expect.Must(c.t, err)
	files := map[string]string{}
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return got, files
		}
		expect.Must(c.t, err)
		content, err := io.ReadAll(archive)
		expect.Must(c.t, err)
		_, name, _ := strings.Cut(header.Name, "/")
		files[name] = string(content)
	}
}

func testBundle(c cluster, secrets ...string) {
	mark := c.Mark()
	got, files := c.bundle()
	c.expect(got, 0, "bundle.tar.gz", "the logs on shop-nat")
	requests, err := c.RequestsSince(c.t.Context(), mark)
	expect.Must(c.t, err)
	if ours := requests.By(apiserver.AdminUser); len(ours.Writes())+len(ours.To("secrets")) > 0 {
		c.t.Errorf("it wrote %v, and read %v", ours.Writes(), ours.To("secrets"))
	}
	for name, content := range files {
		for line := range strings.Lines(content) {
			for _, secret := range append(secrets, "bystander") {
				// A UID or a port may hold four digits by chance.
				if strings.Contains(line, secret) && (secret != "4711" || strings.Contains(line, `"4711`) || strings.Contains(line, "=4711")) {
					c.t.Errorf("%s holds %s: %.400s", name, secret, line)
				}
			}
		}
		if strings.HasSuffix(name, ".json") && !json.Valid([]byte(content)) {
			c.t.Errorf("%s is not JSON", name)
		}
	}
	for name, phrases := range map[string][]string{
		"versions.json":     {"v0.9.0", c.Version},
		"status.txt":        {"Offline on shop-off"},
		"sites.json":        {"HTTPS_PROXY", "EARLIER", "last-applied-configuration"},
		"configmaps.json":   {api.StateName, "MISPLACED", "nodeGroup"},
		"nodes.json":        {"shop-nat", api.ConditionClusterIPReachable},
		"facts.json":        {"10.96.0.1:443", "proxyconnect"},
		"pods.json":         {"HTTPS_PROXY", "spec.nodeName", "the last line"},
		"daemonsets.json":   {api.DaemonSetName("shop"), "EXTRA"},
		"deployments.json":  {"EXTRA"},
		"events/sites.json": {"the webhook refuses REDACTED"},
		"events/nodes.json": {"shop-1"},
		"missing.txt":       {"shop-nat: the API server cannot reach the kubelet", "shop-off: the node is offline"},
		"logs/shop-1/mooring-agent-shop-1.main.log":                {"Starting the proxy at 10.96.0.1", "other.example", "the last line"},
		"logs/shop-1/mooring-coordinator-shop-1.main.previous.log": {"previous=true"},
	} {
		for _, phrase := range phrases {
			if !strings.Contains(files[name], phrase) {
				c.t.Errorf("%s lacks %q: %.2000s", name, phrase, files[name])
			}
		}
	}

	c.kubectl("create", "clusterrole", "no-sites", "--verb=get,list", "--resource=nodes,pods,pods/log,events,daemonsets")
	c.kubectl("create", "clusterrolebinding", "no-sites", "--clusterrole=no-sites", "--user=reader")
	expect.Eventually(c.t, "the binding", func(ctx context.Context) error {
		_, err := c.Kubectl(ctx, "get", "nodes", "--as=reader")
		return err
	})
	got, files = c.bundle("--as=reader")
	c.expect(got, 2, `cannot list resource "sites"`, "Events and logs")
	if all := fmt.Sprint(files); strings.Contains(all, "hunter-earlier") || !strings.Contains(files["nodes.json"], "shop-1") {
		c.t.Errorf("without the Sites, the bundle is %.3000s", all)
	}

	taken := filepath.Join(c.t.TempDir(), "taken")
	c.expect(c.run("support-bundle", "--file", taken, "--node=nope"), 2, `there is no node "nope"`)
	if _, err := os.Stat(taken); err == nil {
		c.t.Error("a failure left a file")
	}
	expect.Must(c.t, os.WriteFile(taken, []byte("mine"), 0o644))
	if c.expect(c.run("support-bundle", "--file", taken), 2, "exists"); readFile(c.t, taken) != "mine" {
		c.t.Error("it replaced a file")
	}
}

func testVersion(c cluster) {
	got := c.run("version")
	got.out = strings.Join(strings.Fields(got.out), " ")
	c.expect(got, 0, "Plugin "+version.String(), "Coordinator "+version.String()+" example",
		"Agent v0.9.0 example on 2 nodes: shop-1, shop-nat", "Agent unknown example on 1 node: shop-off", "Kubernetes "+c.Version)
	c.expect(c.run(strings.Fields("version "+deadServer(c.t))...), 2, version.String(), "the cluster does not answer")
	c.expect(c.run(strings.Fields("version --client "+deadServer(c.t))...), 0, version.String())
}

// testManyNodesBehindNAT has more nodes than either command tries. Without a time limit, each would hang.
func testManyNodesBehindNAT(c cluster) {
	silent := kubeletWith(c.t, behindNAT)
	for i := range 60 {
		name := fmt.Sprintf("a-%02d", i)
		c.addNode(name, "", nil, silent)
		c.addPod(api.AgentName, name)
	}
	logRequests := func(f func()) int {
		mark := c.Mark()
		f()
		requests, err := c.RequestsSince(c.t.Context(), mark)
		expect.Must(c.t, err)
		return len(requests.Where(func(r apiserver.Request) bool { return r.Subresource == "log" }))
	}
	if count := logRequests(func() { c.expect(c.run("status"), 1, "Tried 32 of 62 kubelets", "The API server cannot reach") }); count > 32 || count == 0 {
		c.t.Errorf("status asked for %d logs", count)
	}
	got, files := c.bundle("--node=a-59")
	c.expect(got, 0)
	for _, phrase := range []string{"the logs on a-59: the API server", "the logs on 11 more nodes"} {
		if !strings.Contains(files["missing.txt"], phrase) {
			c.t.Errorf("missing.txt lacks %q:\n%s", phrase, files["missing.txt"])
		}
	}
	if files["logs/shop-1/mooring-coordinator-shop-1.main.log"] == "" {
		c.t.Error("the coordinator's log was crowded out")
	}
}
