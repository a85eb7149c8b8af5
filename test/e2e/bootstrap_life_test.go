package e2e

import (
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

// TestBootstrapLifeOfAMachine takes one machine from plain to joined, upgraded, reset and joined again.
func TestBootstrapLifeOfAMachine(t *testing.T) {
	lab.Parallel(t)
	m := newMachine(t, lab.HostOptions{Name: "boot-life", Subnet: "10.210.0.0/24"},
		"boot-life", "nodeCIDRs: [10.210.0.0/24], nodeSelector: {matchLabels: {boot: life}}")
	expect.Must(t, m.RemoveRuntime(t.Context()))
	m.sh("nft add table inet theirs")
	plain := m.files()

	m.refusesAWrongChecksum()
	old := m.joinsThroughInterruptions()
	m.secondRunChangesNothing()
	m.upgradesWithoutAToken(old)
	m.resets()
	if diff := cmp.Diff(plain, m.files()); diff != "" {
		t.Errorf("reset did not restore the machine:\n%s", diff)
	}
	m.sh("nft list table inet theirs")
	m.rejoinsFromUserData()
}

func (m *machine) refusesAWrongChecksum() {
	// Without the mirror's own checksums the pinned ones apply, and its files are not upstream's.
	m.pipe(m.generate("--checksums="), "bash -s", false, "containerd-static", "should have", "Stopped at: Downloading")
	m.sh("test ! -e /opt/mooring -a ! -e /usr/local/bin/containerd -a ! -e /etc/kubernetes")
}

// joinsThroughInterruptions installs an older kubelet, and returns the script that did.
func (m *machine) joinsThroughInterruptions() string {
	t, ctx := m.t, m.t.Context()
	// The lab has one kubelet, so the older release is that one, told to report another version.
	current := version.MustParseGeneric(m.lab.Version)
	older := fmt.Sprintf("v1.%d.0", current.Minor()-1)
	expect.Must(t, m.mirror.AddKubelet(older, fmt.Appendf(nil, "#!/bin/sh\nexec '%s' --version=%s-old \"$@\"\n", m.lab.Program("kubelet"), m.lab.Version)))
	const providerID = `lab://it's "$(reboot)" #1`
	script := m.generate("--kubelet-version="+older, "--gate", "--taint=boot=life:PreferNoSchedule", "--label=line=7",
		"--host-label=example.com/rack=r7", "--provider-id="+providerID)
	token := embeddedToken.FindStringSubmatch(script)[1]
	expect.Must(t, m.WriteFile("/root/join.sh", script))
	// Standing in front of curl shows every command line that it gets, however short-lived.
	expect.Must(t, m.WriteFile("/usr/local/sbin/curl", "#!/bin/sh\necho \"$*\" $(env) >>/tmp/curl.log\nexec /usr/bin/curl \"$@\"\n"))
	m.sh("chmod +x /usr/local/sbin/curl")

	mark := m.lab.Mark()
	for _, step := range []string{"Downloading", "Setting up containerd", "Setting up the kubelet", "kubelet's certificate"} {
		m.interrupt("/root/join.sh", step)
	}
	if modes := m.sh("stat -c %a /root/join.sh /run/mooring-bootstrap/kubeconfig"); modes != "600\n600" {
		t.Errorf("the files with the token have the modes %q", modes)
	}
	said := m.pipe("", "bash /root/join.sh", true, "is in Site boot-life, and ClusterIPs work", "only lacks a CNI")
	if holders := m.sh(`grep -q /api /tmp/curl.log; grep -rlsF -D skip -- "$1" /etc /opt /root /run/log /run/mooring* /var /tmp/curl.log || true`, token); holders != "" || strings.Contains(said, token) {
		t.Errorf("the token is still in %q, or in the output:\n%s", holders, said)
	}
	m.sh("rm /usr/local/sbin/curl")

	service := m.lab.NewEchoService(t, "boot-life")
	expect.Eventually(t, "a new Service to answer", func(ctx context.Context) error { return service.Check(ctx, m.Host) })
	awaitCause(t, m.Host, corev1.ConditionFalse, api.CauseNoPodNetwork)
	requests, err := m.lab.RequestsSince(ctx, mark)
	expect.Must(t, err)
	if len(requests.Writes().To("certificatesigningrequests").By("system:bootstrap:"+token[:6])) == 0 {
		t.Error("the token asked for no certificate")
	}
	node, err := m.Object(ctx)
	expect.Must(t, err)
	got := []string{
		node.Spec.ProviderID, node.Labels["line"], node.Labels["kubernetes.azure.com/managed"], node.Labels[api.LabelJoined],
		node.Status.Addresses[0].Address, node.Status.NodeInfo.KubeletVersion,
		m.sh(`curl -sk -o /dev/null -w '%{http_code}' https://127.0.0.1:10250/pods`),
	}
	if want := []string{providerID, "7", "false", "true", m.IP.String(), m.lab.Version + "-old", "401"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if !slices.Contains(node.Spec.Taints, corev1.Taint{Key: "boot", Value: "life", Effect: corev1.TaintEffectPreferNoSchedule}) ||
		!strings.Contains(node.Annotations[api.AnnotationFacts], `"example.com/rack":"r7"`) ||
		!slices.ContainsFunc(node.Spec.Taints, isGate) {
		t.Errorf("a taint or the host label is missing: %v %v", node.Spec.Taints, node.Annotations)
	}

	expect.Must(t, m.InstallCNI())
	expect.Eventually(t, "the node to be Ready", m.Ready)
	expect.Eventually(t, "the gate to be lifted", func(ctx context.Context) error {
		node, err := m.Object(ctx)
		if err == nil && slices.ContainsFunc(node.Spec.Taints, isGate) {
			return errors.New("the taint is there")
		}
		return err
	})
	pod, err := m.RunPod(ctx, "boot-life")
	expect.Must(t, err)
	expect.Eventually(t, "the Service to answer a pod", func(ctx context.Context) error { return service.Check(ctx, pod) })
	return script
}

func isGate(taint corev1.Taint) bool { return taint.Key == api.TaintServicesNotReady }

func (m *machine) secondRunChangesNothing() {
	const state = "systemctl show -p MainPID kubelet containerd; find /etc /opt/{mooring,cni} /usr/local/{bin,sbin} -type f -printf '%p %T@\\n'"
	before := m.sh(state)
	if said := m.pipe("", "bash /root/join.sh", true, "The node is Ready"); strings.Contains(said, "github.com") || strings.Contains(said, "dl.k8s.io") {
		m.t.Errorf("a second run downloaded again:\n%s", said)
	}
	if diff := cmp.Diff(before, m.sh(state)); diff != "" {
		m.t.Errorf("a second run changed the machine:\n%s", diff)
	}
}

func (m *machine) upgradesWithoutAToken(older string) {
	registry := m.watchRegistry()
	m.pipe(m.generate("--no-token", "--registry-mirror="+registry.url), "bash -s", true, "ClusterIPs work")
	expect.Eventually(m.t, "the new kubelet to report", func(ctx context.Context) error {
		node, err := m.Object(ctx)
		if err == nil && node.Status.NodeInfo.KubeletVersion != m.lab.Version {
			return errors.New("it is " + node.Status.NodeInfo.KubeletVersion)
		}
		return err
	})
	m.pipe(older, "bash -s", false, "[downgrade]", "found 1 problem")

	expect.Must(m.t, m.lab.Apply(m.t.Context(), `{apiVersion: v1, kind: Pod, metadata: {name: boot-pull},
		spec: {nodeName: boot-life, containers: [{name: main, image: "registry.invalid/app:1"}]}}`))
	expect.Eventually(m.t, "containerd to ask the mirror", func(context.Context) error {
		if !registry.asked.Load() {
			return errors.New("it has not")
		}
		return nil
	})
}

// emptyRegistry holds no image, and notes whether it was asked for app:1.
type emptyRegistry struct {
	url   string
	asked atomic.Bool
}

func (m *machine) watchRegistry() *emptyRegistry {
	listener, err := net.Listen("tcp", lab.RouterIP+":0")
	expect.Must(m.t, err)
	registry := &emptyRegistry{url: "http://" + listener.Addr().String()}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v2/app/manifests/1" {
			registry.asked.Store(true)
		}
		http.NotFound(w, r)
	})}
	go server.Serve(listener) //nolint:errcheck // it always ends with an error, on Close
	m.t.Cleanup(func() { server.Close() })
	return registry
}

func (m *machine) resets() {
	// A volume that a crashed kubelet left mounted, on the same file system, and still in use.
	const volume = "/var/lib/kubelet/plugins/left over"
	m.sh(`mkdir -p /root/data "$1"; echo precious >/root/data/file; mount --bind /root/data "$1"`, volume)
	held, err := os.Open(filepath.Join(m.Root(), volume, "file"))
	expect.Must(m.t, err)
	m.pipe("", "bash /root/join.sh reset", false, volume+" is busy")
	expect.Must(m.t, held.Close())

	expect.Must(m.t, m.RemoveCNI())
	m.pipe("", "bash /root/join.sh reset", true, "kubectl delete node boot-life")
	if got := m.sh("cat /root/data/file; ip -o link | wc -l"); got != "precious\n2" {
		m.t.Errorf("want the volume's data, and only the links lo and eth0; got %q", got)
	}
	expect.Eventually(m.t, "every program of the node to end", func(ctx context.Context) error {
		names, err := m.Run(ctx, "sh", "-c", "cat /proc/[0-9]*/comm")
		if left := regexp.MustCompile(`kube\S*|containerd\S*|agent|probe|echo`).FindAllString(names, -1); len(left) > 0 {
			return fmt.Errorf("%v", left)
		}
		return err
	})
	m.pipe("", "bash /root/join.sh reset", true, "installed nothing")
}

// rejoinsFromUserData does what cloud-init would with the user data: it writes the file, and runs it.
func (m *machine) rejoinsFromUserData() {
	t := m.t
	expect.Must(t, m.WriteFile("/root/it's a token", m.generate("--format=token")))
	userData := m.generate("--format=cloud-init", `--token-command=cat "/root/it's a token"`, "--mirror="+m.mirror.Dir, "--node-interface=eth0", "--label=line=8")
	packed := regexp.MustCompile(`content: (\S+)`).FindStringSubmatch(userData)[1]
	zip, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(packed)))
	expect.Must(t, err)
	script, err := io.ReadAll(zip)
	expect.Must(t, err)
	m.pipe(string(script), "install -m 700 /dev/stdin /root/boot && env -i /root/boot", true, "ClusterIPs work")
	if node, err := m.Object(t.Context()); err != nil || node.Labels["line"] != "8" {
		t.Errorf("the Node lacks the new label: %v", err)
	}
}
