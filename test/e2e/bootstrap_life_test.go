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
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	m.refusesAnotherSite()
	m.upgradesWithoutAToken(old)
	m.putsBackAKubeletThatWorks()
	m.writesASupportBundle()
	m.followsANewAddress()
	m.resets()
	if diff := cmp.Diff(plain, m.files()); diff != "" {
		t.Errorf("reset did not restore the machine:\n%s", diff)
	}
	if rules := m.sh("nft list ruleset"); strings.Contains(rules, "KUBE") || !strings.Contains(rules, "table inet theirs") {
		t.Errorf("want our rules gone, and the others kept:\n%s", rules)
	}
	m.rejoinsFromUserData()
	m.resetKeepsWhatOthersUse()
}

func (m *machine) refusesAWrongChecksum() {
	// With a checksum for the kubelet alone, the pinned ones apply to the rest, and the mirror's files are not upstream's.
	onlyKubelet := filepath.Join(m.t.TempDir(), "sums")
	expect.Must(m.t, os.WriteFile(onlyKubelet, []byte(m.sh(`grep /kubelet "$1"`, m.mirror.Checksums)), 0o600))
	m.pipe(m.generate("--checksums="+onlyKubelet), "bash -s", false, "containerd-static", "should have", "Stopped at: Downloading")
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
	script := m.generate("--kubelet-version="+older, "--taint=boot=life:PreferNoSchedule", "--label=line=7",
		"--host-label=example.com/rack=r7", "--provider-id="+providerID)
	token := embeddedToken.FindStringSubmatch(script)[1]
	expect.Must(t, m.WriteFile("/root/join.sh", script))
	// Standing in front of systemctl shows the command line and the environment of the program that calls it.
	expect.Must(t, m.WriteFile("/usr/local/sbin/systemctl", "#!/bin/sh\ncat /proc/$PPID/cmdline /proc/$PPID/environ >>/tmp/calls.log\nexec /bin/systemctl \"$@\"\n"))
	m.sh("chmod +x /usr/local/sbin/systemctl")

	mark := m.lab.Mark()
	// As in the first minute of a boot, the API server is out of reach at first.
	restore := sync.OnceFunc(m.cutAPI())
	for _, step := range []string{"Downloading", "Setting up containerd", "Setting up the kubelet", "kubelet's certificate"} {
		m.interrupt("/root/join.sh", step, func(line string) {
			if strings.Contains(line, "not yet: [api-address]") {
				restore()
			}
		})
	}
	if mode := m.sh("stat -c %a /root/join.sh"); mode != "600" {
		t.Errorf("the script with the token has the mode %s", mode)
	}
	said := m.pipe("", "bash /root/join.sh", true, "is in Site boot-life, and ClusterIPs work", "only lacks a CNI")
	if holders := m.sh(`grep -q mooring-node /tmp/calls.log; grep -rlsF -D skip -- "$1" /etc /opt /root /run/log /run/mooring* /var /tmp/calls.log || true`, token); holders != "" || strings.Contains(said, token) {
		t.Errorf("the token is still in %q, or in the output:\n%s", holders, said)
	}
	m.sh("rm /usr/local/sbin/systemctl")
	if _, err := m.lab.Client.CoreV1().Secrets("kube-system").Get(ctx, "bootstrap-token-"+token[:6], metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the token outlasts the join: %v", err)
	}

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
	if said := m.pipe("", "bash /root/join.sh", true, "stay as they are", "The node is Ready"); strings.Contains(said, "github.com") || strings.Contains(said, "dl.k8s.io") {
		m.t.Errorf("a second run downloaded again:\n%s", said)
	}
	if diff := cmp.Diff(before, m.sh(state)); diff != "" {
		m.t.Errorf("a second run changed the machine:\n%s", diff)
	}
}

func (m *machine) refusesAnotherSite() {
	expect.Must(m.t, m.lab.Apply(m.t.Context(), "{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: boot-other}, spec: {priority: 1, nodeSelector: {matchLabels: {boot: other}}}}"))
	before := m.files()
	m.pipe(m.generate("--site=boot-other", "--no-token"), "bash -s", false, "[site] This machine is in Site boot-life")
	if diff := cmp.Diff(before, m.files()); diff != "" {
		m.t.Errorf("another Site's script changed the machine:\n%s", diff)
	}
}

// upgradesWithoutAToken uses a script that repeats none of the join's flags, on a machine whose configs have been edited.
func (m *machine) upgradesWithoutAToken(older string) {
	const kept = `grep -hE 'providerID|key: boot|systemReserved|Ana|rack=' /var/lib/kubelet/config.yaml /etc/containerd/config.toml /etc/mooring/labels.d/bootstrap`
	m.sh(`cp /etc/containerd/config.toml /var/lib/kubelet/config.yaml /tmp
		echo '# Ask Ana.' >>/etc/containerd/config.toml; printf 'systemReserved:\n  memory: 1Mi\n' >>/var/lib/kubelet/config.yaml`)
	before, registry := m.sh(kept), m.watchRegistry()
	script := m.generateOnly("--no-token", "--checksums="+m.mirror.Checksums, "--registry-mirror="+registry.url, "--label=shift=night", "--taint=late:NoSchedule")
	m.pipe(script, "bash -s", false, "[drained]", "kubectl drain boot-life")
	m.setDrained(true)
	m.pipe(script, "bash -s -- --check", true, "--registry-mirror: none -> ", "kubelet: v1.", " -> "+m.lab.Version)
	m.pipe(script, "bash -s", true, "Your edits to /var/lib/kubelet/config.yaml are kept", "with kubectl taint", "ClusterIPs work")
	m.setDrained(false)
	m.awaitNode(m.lab.Version+" 7 night", func(node *corev1.Node) string {
		return strings.Join([]string{node.Status.NodeInfo.KubeletVersion, node.Labels["line"], node.Labels["shift"]}, " ")
	})
	if after := m.sh(kept); after != before || strings.Count(after, "\n") != 4 {
		m.t.Errorf("the settings and edits went from\n%s\nto\n%s", before, after)
	}
	m.sh("cp /tmp/config.toml /etc/containerd; cp /tmp/config.yaml /var/lib/kubelet")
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

func (m *machine) putsBackAKubeletThatWorks() {
	next := version.MustParseGeneric(m.lab.Version).WithPatch(99)
	expect.Must(m.t, m.mirror.AddKubelet("v"+next.String(), []byte("#!/bin/sh\necho 'E0101 this kubelet is broken'; exit 1\n")))
	upgrade := installed + " upgrade --kubelet-version=" + next.String()
	m.pipe("", upgrade, false, "plain HTTP with no pinned checksum")
	m.pipe("", upgrade+" --timeout=3 --checksums="+m.mirror.Checksums, false, m.lab.Version+" was put back", "this kubelet is broken")
	m.pipe("", installed+" upgrade", true, "stay as they are", "ClusterIPs work")
}

func (m *machine) writesASupportBundle() {
	listing := m.sh(installed + ` support-bundle -o /tmp/bundle.tar.gz; tar -tf /tmp/bundle.tar.gz`)
	content := m.sh("tar -xOf /tmp/bundle.tar.gz")
	for _, want := range []string{"journal-kubelet.txt", "preflight.txt", "mooring-kube-proxy", "mooring-agent", "Started kubelet", `"name": "boot-life"`} {
		if !strings.Contains(listing+content, want) {
			m.t.Errorf("the bundle lacks %q:\n%s", want, listing)
		}
	}
	if strings.Contains(content, "PRIVATE KEY") || strings.Contains(listing, "default_boot-life") {
		m.t.Errorf("the bundle holds a key, or a workload's log:\n%s", listing)
	}
}

// followsANewAddress does what a DHCP client would, there and back again.
func (m *machine) followsANewAddress() {
	const leased = "10.210.0.50"
	_, err := m.lab.Run(m.t.Context(), "sh", "-c", `ip route add "$1" $(ip -o route get "$0" | grep -o 'dev [^ ]*')`, m.IP.String(), leased)
	expect.Must(m.t, err)
	for _, move := range [][]string{{m.IP.String(), leased}, {leased, m.IP.String()}} {
		m.sh(`ip address add "$2/32" dev eth0; ip address del "$1/32" dev eth0`, move...)
		m.awaitNode(move[1]+" in boot-life", func(node *corev1.Node) string {
			return node.Status.Addresses[0].Address + " in " + node.Labels[api.LabelSite]
		})
	}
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
	m.pipe("", "bash /root/join.sh reset", false, "[drained]")
	// With no cluster to ask, it goes on.
	defer m.cutAPI()()
	m.pipe("", installed+" reset", false, volume+" is busy")
	expect.Must(m.t, held.Close())

	expect.Must(m.t, m.RemoveCNI())
	m.pipe("", installed+" reset", true, "kubectl delete node boot-life")
	if got := m.sh("cat /root/data/file; ip -o link | wc -l"); got != "precious\n2" {
		m.t.Errorf("want the volume's data, and only the links lo and eth0; got %q", got)
	}
	expect.Eventually(m.t, "every program of the node to end", func(ctx context.Context) error {
		names, err := m.Run(ctx, "sh", "-c", "cat /proc/[0-9]*/comm")
		if left := regexp.MustCompile(`kube\S*|containerd\S*|agent|probe|echo|mooring\S*`).FindAllString(names, -1); len(left) > 0 {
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
	const boot = "install -m 700 /dev/stdin /usr/local/sbin/mooring-bootstrap && env -i /usr/local/sbin/mooring-bootstrap"
	m.pipe(string(script), boot, false, "[node-name]", "kubectl delete node boot-life")
	_, err = m.lab.Kubectl(t.Context(), "delete", "node", m.Name)
	expect.Must(t, err)
	m.pipe(string(script), boot, true, "ClusterIPs work")
	if node, err := m.Object(t.Context()); err != nil || node.Labels["line"] != "8" {
		t.Errorf("the Node lacks the new label: %v", err)
	}
}

// resetKeepsWhatOthersUse gives containerd an image in Docker's namespace, and edits one of our files.
func (m *machine) resetKeepsWhatOthersUse() {
	archives, err := m.lab.ImageArchives()
	expect.Must(m.t, err)
	m.sh(`ctr -n moby images import --no-unpack "$1"; echo 'vm.swappiness = 0' >>/etc/sysctl.d/90-mooring.conf`, archives[len(archives)-1])
	m.pipe("", installed+" reset --skip drained", true, "its namespaces moby", "90-mooring.conf: it has been changed")
	m.sh(`ctr -n moby images list --quiet | grep .; systemctl is-enabled containerd; command -v runc; grep swappiness /etc/sysctl.d/90-mooring.conf
		test ! -e /opt/mooring -a ! -e /var/lib/kubelet -a ! -e /usr/local/sbin/mooring-bootstrap`)
}
