package platform_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/bootstrap"
	"github.com/mooring-dev/mooring/internal/cli"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/platform"
	"github.com/mooring-dev/mooring/test/sitetest"
)

const siteName, machine, machineIP = "factory", "press-1", "10.20.0.5"

// step is what bootstrap's refusal tells the operator to do. Its value is in both the refusal and the README.
type step string

const (
	nameKubelet step = "--kubelet-version"
	useNodeadm  step = "nodeadm"
	runPatch    step = "patch"
)

// outcome is how the join of an outside machine ends.
type outcome struct {
	// refusal is empty if the first try succeeds.
	refusal step
	// image is that of Mooring's proxy. It is empty if the cluster's own serves the machine.
	image string
	// note is part of what bootstrap prints beside the script.
	note string
}

var outcomes = map[*platform.Profile]outcome{
	platform.AKS:         {image: "mcr.microsoft.com/oss/kubernetes/kube-proxy:$VERSION"},
	platform.AKSLTS:      {refusal: nameKubelet, image: "mcr.microsoft.com/oss/kubernetes/kube-proxy:$MINOR.101-akslts"},
	platform.GKE:         {image: "gke.gcr.io/kube-proxy-amd64:$VERSION-gke.1014001"},
	platform.EKS:         {refusal: useNodeadm},
	platform.Kubeadm:     {},
	platform.Kubespray:   {refusal: runPatch, image: "registry.k8s.io/kube-proxy:$VERSION"},
	platform.Talos:       {refusal: runPatch, image: "registry.k8s.io/kube-proxy:$VERSION", note: "patch daemonset kube-flannel"},
	platform.TalosCilium: {refusal: runPatch, image: "registry.k8s.io/kube-proxy:$VERSION"},
	platform.K0s:         {},
	platform.K0sBalanced: {refusal: runPatch, image: "quay.io/k0sproject/kube-proxy:$VERSION"},
	platform.K3s:         {image: "registry.k8s.io/kube-proxy:$VERSION"},
	platform.Cilium:      {},
}

// otherPorts are host ports of programs that may share a node with Mooring's pods. Antrea's are from pkg/apis/ports.go in antrea-io/antrea.
var otherPorts = map[int32]string{
	10248: "the kubelet", 10250: "the kubelet", 10249: "kube-proxy", 10256: "kube-proxy", 10257: "kube-controller-manager", 10259: "kube-scheduler",
	10348: "Antrea's flow aggregator", 10349: "Antrea's controller", 10350: "Antrea's agent", 10351: "Antrea's agent",
}

func TestAnOutsideNodeOnEachPlatform(t *testing.T) {
	server := newServer(t)
	for _, profile := range platform.All {
		t.Run(profile.Name, func(t *testing.T) {
			c, want := imitate(t, server, profile), outcomes[profile]
			site := sitetest.Create(t, server, siteName, "{}")
			c.join(want)
			for _, node := range profile.Nodes {
				if node.Virtual { // a Site may cover one for its labels, and the probes go to a Site's nodes
					sitetest.Create(t, server, "virtual", "{nodeSelector: {matchLabels: {kubernetes.io/hostname: "+node.Name+"}}}").AwaitCounts(sitetest.Counts{Nodes: 1})
				}
			}

			expect.Eventually(t, "every node to be served", func(ctx context.Context) error {
				if err := c.stepNodes(ctx); err != nil {
					return err
				}
				// The Site is much quicker to read than the plugin is to run.
				if stored, err := site.Get(ctx); err != nil || stored.Status.Reachable == 0 {
					return errors.Join(err, errors.New("no ClusterIP works on the machine"))
				}
				return c.checkStatus(ctx)
			})
			site.AwaitCondition(v1alpha1.ConditionReady, v1alpha1.ReasonServed)
			c.checkPods(want)
		})
	}
}

// join follows bootstrap's advice if it refuses, and registers the machine as its kubelet would.
func (c *cluster) join(want outcome) {
	options := bootstrap.Options{Site: siteName, Programs: fstest.MapFS{"amd64.gz": {Data: []byte("program")}}}
	config := c.operatorConfig()
	result, err := bootstrap.Generate(c.t.Context(), config, options)
	if want.refusal != "" {
		if err == nil || !strings.Contains(err.Error(), string(want.refusal)) {
			c.t.Fatalf("bootstrap returned %v, want a refusal that names %s", err, want.refusal)
		}
		switch want.refusal {
		case nameKubelet:
			options.KubeletVersion = c.Server.Version
		case useNodeadm:
			options.Format = bootstrap.FormatKubeletArgs
		case runPatch:
			c.runCommandsIn(err.Error())
		}
		result, err = bootstrap.Generate(c.t.Context(), config, options)
	}
	expect.Must(c.t, err)
	if notes := strings.Join(result.Notes, "\n"); !strings.Contains(notes, want.note) || want.note == "" && strings.Contains(notes, "patch") {
		c.t.Errorf("want the note %q, and no other about a DaemonSet:\n%s", want.note, notes)
	}

	kubelet, err := c.KubeletConfig(machine)
	expect.Must(c.t, err)
	nodes := kubernetes.NewForConfigOrDie(kubelet).CoreV1().Nodes()
	if options.Format == bootstrap.FormatKubeletArgs {
		nodeLabels, err := labels.ConvertSelectorToLabelsMap(strings.TrimPrefix(strings.Fields(result.Output)[0], "--node-labels="))
		expect.Must(c.t, err)
		c.register(nodes, machine, machineIP, labels.Merge(nodeLabels, labels.Set{"eks.amazonaws.com/compute-type": "hybrid"}), []corev1.Taint{join.Gate})
		return
	}
	settings, err := join.Parse([]byte(regexp.MustCompile(`(?s)settings='(.*?)'\n`).FindStringSubmatch(result.Output)[1]))
	expect.Must(c.t, err)
	if address := settings.APIServer().URL; address != platform.APIServer || settings.KubeletVersion != c.Server.Version {
		c.t.Errorf("the machine would run the kubelet %s, and dial %s", settings.KubeletVersion, address)
	}
	if trusted := settings.Cluster.CA + settings.Cluster.ClientCA; strings.Count(trusted, string(c.clientCA)) != 1 {
		c.t.Errorf("the kubelet must trust the API server's client certificate, for logs and exec. It would trust:\n%s", trusted)
	}
	c.register(nodes, machine, machineIP, settings.NodeLabels(), settings.NodeTaints())
	if c.VerifiesKubelets {
		if !settings.Cluster.HasApprover {
			c.t.Error("the kubelet would sign its own serving certificate")
		}
		c.RequestCertificate(c.t, kubelet, machine, machine, machineIP).Issued(c.t)
	}
}

// runCommandsIn pastes the kubectl commands of a message into a shell.
func (c *cluster) runCommandsIn(message string) {
	c.t.Helper()
	for _, line := range regexp.MustCompile(`(?m)^\s*kubectl .*`).FindAllString(message, -1) {
		shell := exec.CommandContext(c.t.Context(), "sh", "-c", line)
		shell.Env = []string{"PATH=" + filepath.Dir(c.Program("kubectl")), "KUBECONFIG=" + c.Kubeconfig, "HOME=" + c.Dir}
		if out, err := shell.CombinedOutput(); err != nil {
			c.t.Fatalf("%s: %v\n%s", line, err, out)
		}
	}
}

// checkStatus passes once kubectl mooring status counts every node that has a host, and finds nothing wrong.
func (c *cluster) checkStatus(ctx context.Context) error {
	hosts := 1 + len(slices.DeleteFunc(slices.Clone(c.Nodes), func(n platform.Node) bool { return n.Virtual }))
	var out bytes.Buffer
	argv := []string{"kubectl-mooring", "status", "--kubeconfig=" + c.kubeconfig(metav1.NamespaceDefault, "operator")}
	if code := cli.Main(ctx, argv, cli.Streams{Out: &out, Err: &out}); code != 0 || !strings.Contains(out.String(), fmt.Sprintf("All is well on %d nodes.", hosts)) {
		return fmt.Errorf("status exits with %d:\n%s", code, &out)
	}
	return nil
}

// checkPods expects exactly one proxy on the machine, and none of Mooring's on the platform's own nodes.
func (c *cluster) checkPods(want outcome) {
	pods, err := c.pods(c.t.Context())
	expect.Must(c.t, err)
	var proxies []corev1.Pod
	for _, pod := range pods {
		isOurs := pod.Namespace == api.DefaultNamespace
		if isProxy(pod) && (nodeOf(pod) == machine || isOurs) {
			proxies = append(proxies, pod)
		}
		for _, port := range pod.Spec.Containers[0].Ports {
			if owner, taken := otherPorts[port.HostPort]; taken && isOurs {
				c.t.Errorf("%s claims port %d, and so would evict %s", pod.Name, port.HostPort, owner)
			}
		}
	}
	if len(proxies) != 1 || nodeOf(proxies[0]) != machine {
		var found []string
		for _, pod := range proxies {
			found = append(found, fmt.Sprintf("%s/%s on %s, from %s", pod.Namespace, pod.Name, nodeOf(pod), pod.Spec.Containers[0].Image))
		}
		c.t.Fatalf("want one proxy, on the machine; got %q", found)
	}
	var image string
	if proxies[0].Namespace == api.DefaultNamespace {
		image = proxies[0].Spec.Containers[0].Image
	}
	if image != c.expand(want.image) {
		c.t.Errorf("Mooring's proxy has the image %q, want %q", image, c.expand(want.image))
	}
}
