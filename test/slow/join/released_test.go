package join_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/programs"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/lab/mirror"
)

const (
	providerID = "rack://r7/u12"

	// handEdits are what the docs of a GPU runtime, or of the kubelet, tell an operator to do.
	handEdits = `echo 'maxPods: 57' >>/var/lib/kubelet/config.yaml
cat >>/etc/containerd/config.toml <<'END'
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.gpu]
  runtime_type = "io.containerd.runc.v2"
  options = {SystemdCgroup = true}
END
systemctl restart containerd kubelet`
)

var taint = corev1.Taint{Key: "dedicated", Value: "press", Effect: corev1.TaintEffectPreferNoSchedule}

// releasedDownloads has the paths that the last release asks a mirror for, with ARCH for the architecture.
var releasedDownloads = map[join.Component]string{
	join.Containerd: "github.com/containerd/containerd/releases/download/v2.2.1/containerd-static-2.2.1-linux-ARCH.tar.gz",
	join.Runc:       "github.com/opencontainers/runc/releases/download/v1.3.4/runc.ARCH",
	join.CNIPlugins: "github.com/containernetworking/plugins/releases/download/v1.8.0/cni-plugins-linux-ARCH-v1.8.0.tgz",
}

func TestAMachineOfTheLastRelease(t *testing.T) {
	l, ctx := lab.Shared(t), t.Context()
	image := installRelease(t, l)
	s := newServer(t, l, "veteran", "10.63.0.0/24")
	plain := s.files()

	older := "v" + pinned.Older().Version
	s.fillMirrorForRelease(older)
	s.succeeds(lab.ShellQuote(slices.Concat([]string{release.Plugin, "bootstrap", "--site=veteran"}, s.mirror.Flags, []string{
		"--image-archive=" + image, "--kubelet-version=" + older,
		"--label=line=7", "--host-label=example.com/rack=r7", "--taint=" + taint.ToString(), "--provider-id=" + providerID,
	})...) + " | ssh veteran sudo bash -s")
	s.sh(handEdits)
	pod := s.runPod("veteran")
	s.awaitSettings(older)

	const daemons = "systemctl show --property=MainPID kubelet containerd"
	before := s.sh(daemons)
	withMooring(t)
	s.awaitServices(pod)
	s.awaitSettings(older)
	if after := s.sh(daemons); after != before {
		t.Errorf("the new Mooring restarted the kubelet or containerd: %q became %q", before, after)
	}

	expect.Must(t, s.mirror.AddRuntime(pinned.RuntimeDir()))
	upgrade := s.bootstrap() + " --no-token | ssh veteran sudo bash -s"
	s.fails(upgrade, "[drained]")
	t.Log(s.succeeds("kubectl cordon veteran && " + upgrade + " && kubectl uncordon veteran"))
	s.awaitServices(pod)
	s.awaitLogs(pod)

	// A kubelet applies labels, taints and the provider ID only when it registers, so only a new Node shows what it still has.
	s.sh("systemctl stop kubelet")
	expect.Must(t, l.Client.CoreV1().Nodes().Delete(ctx, s.Name, metav1.DeleteOptions{}))
	s.sh("systemctl start kubelet")
	if got, want := s.awaitSettings(l.Version).Status.NodeInfo.ContainerRuntimeVersion, "containerd://"+programs.ContainerdVersion; got != want {
		t.Errorf("the runtime is %s, want %s", got, want)
	}
	s.runPod("veteran-upgraded")

	said := s.succeeds("kubectl cordon veteran && ssh veteran sudo /opt/mooring/bin/mooring-node reset")
	t.Log(said)
	for _, edited := range []string{"/var/lib/kubelet/config.yaml", "/etc/containerd/config.toml"} {
		if !strings.Contains(said, edited) {
			t.Errorf("reset did not say that %s stays", edited)
		}
		s.sh("rm " + edited + "; rmdir " + filepath.Dir(edited))
	}
	if diff := cmp.Diff(plain, s.files()); diff != "" {
		t.Errorf("reset did not restore the server:\n%s", diff)
	}
	expect.Within(t, "every program of the node to end", 10*time.Second, func(context.Context) error {
		if left := s.sh("ps -e -o comm=,stat=,args= | grep -E '^(kube|containerd|mooring|agent|probe|echo)' || true"); left != "" {
			return fmt.Errorf("these still run: %s", left)
		}
		return nil
	})
}

// installRelease installs the last release in the cluster, and returns the path at which hosts see its image.
func installRelease(t *testing.T, l *lab.Lab) string {
	t.Helper()
	image := filepath.Join(l.Dir, "released.tar")
	_, err := l.Run(t.Context(), "cp", release.Image, image)
	expect.Must(t, err)
	expect.Must(t, provider.ImportImage(t.Context(), image))
	text, err := os.ReadFile(release.Manifest)
	expect.Must(t, err)
	manifest, tagged := filepath.Join(t.TempDir(), "install.yaml"), strings.TrimSuffix(lab.MooringImage, "dev")+release.Version
	expect.Must(t, os.WriteFile(manifest, []byte(strings.ReplaceAll(string(text), lab.MooringImage, tagged)), 0o600))
	_, err = l.Kubectl(t.Context(), "apply", "--filename", manifest)
	expect.Must(t, err)
	expect.Must(t, l.AwaitVersion(t.Context(), provider.Host, release.Version))
	return image
}

// fillMirrorForRelease copies this machine's runtime to where the last release looks for its own, and adds the older kubelet.
func (s *server) fillMirrorForRelease(older string) {
	s.t.Helper()
	kubelet, err := os.ReadFile(pinned.Older().Path("kubelet"))
	expect.Must(s.t, err)
	expect.Must(s.t, s.mirror.AddKubelet(older, kubelet))
	for component, path := range releasedDownloads {
		content, err := os.ReadFile(filepath.Join(s.mirror.Dir, mirror.Path(component, "")))
		expect.Must(s.t, err)
		expect.Must(s.t, s.mirror.Add(strings.ReplaceAll(path, "ARCH", runtime.GOARCH), content))
	}
}

// awaitSettings waits until the Node shows this kubelet, every flag of the first join, and both edits.
func (s *server) awaitSettings(kubelet string) (node *corev1.Node) {
	s.t.Helper()
	type settings struct {
		Kubelet, ProviderID, Label, Site, MaxPods string
		Tainted, HostLabel                        bool
	}
	want := settings{kubelet, providerID, "7", s.Name, "57", true, true}
	expect.Eventually(s.t, "the Node to have its settings", func(ctx context.Context) (err error) {
		if node, err = s.Object(ctx); err != nil {
			return err
		}
		got := settings{
			node.Status.NodeInfo.KubeletVersion, node.Spec.ProviderID, node.Labels["line"], node.Labels[api.LabelSite], node.Status.Capacity.Pods().String(),
			slices.Contains(node.Spec.Taints, taint), strings.Contains(node.Annotations[api.AnnotationFacts], `"example.com/rack":"r7"`),
		}
		if got != want {
			return fmt.Errorf("it has %+v, want %+v", got, want)
		}
		return nil
	})
	s.sh("containerd config dump | grep -F runtimes.gpu")
	return node
}
