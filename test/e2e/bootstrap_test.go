package e2e

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/pki"
	"github.com/mooring-dev/mooring/test/lab"
)

func TestBootstrapKeepsAnExistingContainerd(t *testing.T) {
	lab.Parallel(t)
	const gpuRuntime = `[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
  runtime_type = "io.containerd.runc.v2"
  options = {BinaryName = "nvidia-container-runtime", SystemdCgroup = true}
`
	m := newMachine(t, lab.HostOptions{Name: "boot-gpu", Subnet: "10.211.0.0/24", Files: map[string]string{
		"/etc/containerd/config.toml":            lab.ContainerdConfig + gpuRuntime,
		"/etc/systemd/system/containerd.service": "[Service]\nType=notify\nExecStart=/usr/bin/env containerd\nKillMode=process\nDelegate=yes\n[Install]\nWantedBy=multi-user.target\n",
	}}, "boot-gpu", "nodeCIDRs: [10.211.0.0/24]")
	m.sh("systemctl daemon-reload; systemctl enable --quiet --now containerd")
	const theirs = "cat /etc/containerd/config.toml; systemctl is-active containerd; systemctl is-enabled containerd; command -v containerd runc"
	before := m.sh(theirs)

	m.pipe(m.generate("--pause-image=other.invalid/pause:2"), "bash -s", false, "pause image is not", "looks for CNI plugins in /lab/cni")

	// The lab's plugins are where its config says, and Debian's containerd may be older than its project supports.
	script := m.generate("--skip=runtime,runtime-version")
	if said := m.pipe(script, "bash -s", true, "ClusterIPs work"); strings.Contains(said, "github.com") {
		t.Errorf("it downloaded what was there:\n%s", said)
	}
	m.sh("grep -x 'cgroupDriver: cgroupfs' /var/lib/kubelet/config.yaml")
	// A timeout is no sign that the machine has not joined, so it keeps its certificate though the script has a token.
	const certificate = "cksum /var/lib/kubelet/pki/kubelet-client-current.pem"
	had, restore := m.sh(certificate), m.cutAPI()
	m.pipe(m.generateOnly(), "bash -s -- --skip api-address --timeout 1", false, "gave up after")
	if restore(); m.sh(certificate) != had {
		t.Error("the certificate was replaced")
	}
	m.setDrained(true)
	m.pipe(script, "bash -s reset", true, "containerd and its images: it was there before")
	if diff := cmp.Diff(before, m.sh(theirs)); diff != "" {
		t.Errorf("containerd is not as it was:\n%s", diff)
	}
	if left := m.sh("ctr -n k8s.io containers list --quiet"); left != "" {
		t.Errorf("reset left containers: %s", left)
	}
}

func TestBootstrapPreflight(t *testing.T) {
	lab.Parallel(t)
	m := newMachine(t, lab.HostOptions{Name: "boot-check", Subnet: "10.212.0.0/24"}, "boot-check", "nodeCIDRs: [10.212.0.0/24], podCIDRs: [172.16.0.0/14]")
	ctx := t.Context()
	expect.Must(t, m.RemoveRuntime(ctx))
	findings := func(script, command string, want ...string) {
		t.Helper()
		said := m.pipe(script, command, len(want) == 0)
		var got []string
		for _, match := range regexp.MustCompile(`(?m)^\[(\S+)\] .*\n +Remedy: \S.*\n.* --skip (\S+)$`).FindAllStringSubmatch(said, -1) {
			got = append(got, match[1])
		}
		if !slices.Equal(slices.Compact(got), want) {
			t.Errorf("%s: want the findings %q:\n%s", command, want, said)
		}
	}
	const check = "bash -s -- --check"
	script, before := m.generate(), m.files()
	findings(script, check)
	findings(script, "setpriv --reuid=65534 "+check, "root")
	findings(script, "HTTPS_PROXY=http://127.0.0.1:9 "+check, "http-proxy")
	findings(script, "HTTPS_PROXY=http://127.0.0.1:9 NO_PROXY=localhost,10.96.0.0/14 "+check)
	findings(m.generate("--no-token"), check, "token")
	findings(m.generate("--api-server=https://"+lab.RouterIP+":9"), check, "api-address")
	findings(m.generate("--node-name="+providerNode.Name), check, "node-name")

	// The other end of a pipe fails too, whatever went wrong.
	for _, mistake := range []string{"--site=nowhere", "--lable=a=b"} {
		printed, _ := m.lab.Run(ctx, m.lab.Checkout("bin/kubectl-mooring"), "bootstrap", mistake)
		m.pipe(printed, "bash -s", false, "bootstrap failed")
	}

	otherCA, err := pki.New()
	expect.Must(t, err)
	findings(strings.Replace(script, strconv.Quote(string(m.lab.CA)), strconv.Quote(string(otherCA.Cert)), 1), "bash -s", "api-certificate")

	expect.Must(t, m.lab.Apply(ctx, "{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: boot-elsewhere}, spec: {nodeCIDRs: [10.214.0.0/24]}}"))
	findings(m.generate("--site=boot-elsewhere"), check, "node-address")

	// A token expires when the time in its Secret passes, so moving that time is as good as waiting.
	token := embeddedToken.FindStringSubmatch(script)[1]
	_, err = m.lab.Client.CoreV1().Secrets("kube-system").Patch(ctx, "bootstrap-token-"+token[:6], types.MergePatchType,
		fmt.Appendf(nil, `{"stringData":{"expiration":%q}}`, time.Now().UTC().Format(time.RFC3339)), metav1.PatchOptions{})
	expect.Must(t, err)
	expect.Eventually(t, "the token to expire", func(context.Context) error {
		if _, err := kubernetes.NewForConfigOrDie(m.lab.TokenConfig(token)).Discovery().ServerVersion(); !apierrors.IsUnauthorized(err) {
			return fmt.Errorf("it is not refused: %w", err)
		}
		return nil
	})
	findings(script, "bash -s", "token")
	if diff := cmp.Diff(before, m.files()); diff != "" {
		t.Errorf("preflight changed the machine:\n%s", diff)
	}

	// Swap is the whole machine's, so it is imitated.
	port, err := m.Listen("tcp", ":10250")
	expect.Must(t, err)
	defer port.Close()
	m.sh(`echo '/swap file 1 0 -2' >>/lab/swaps
		mount -t tmpfs -o noexec opt /opt
		mkdir -p /etc/sysctl.d /etc/systemd/system/containerd.service.d
		echo 'net.ipv4.ip_forward = 0' >/etc/sysctl.conf; ln -s ../sysctl.conf /etc/sysctl.d/99-sysctl.conf
		printf '[Service]\nEnvironment=HTTPS_PROXY=http://127.0.0.1:9 NO_PROXY=localhost\n' >/etc/systemd/system/containerd.service.d/proxy.conf
		ip link add docker0 type bridge; ip address add 172.17.0.1/16 dev docker0; ip link set docker0 up
		iptables-nft -P FORWARD DROP
		ip route add 10.96.5.0/24 dev eth0
		ip address add 10.213.0.9/32 dev eth0
		install -D /dev/null /etc/kubernetes/kubelet.conf`)
	all := []string{"disk", "sysctl", "token", "service-route", "pod-route", "ports", "firewall", "http-proxy", "other-cluster"}
	if m.sh("stat -fc %T /sys/fs/cgroup") != "cgroup2fs" {
		all = slices.Insert(all, 0, "swap")
	}
	findings(script, "bash -s", all...)
	findings(script, check+" --skip "+strings.Join(all, ","))
	m.sh("ip address del " + m.IP.String() + "/32 dev eth0")
	findings(script, check+" --skip api-address,"+strings.Join(all, ","), "node-address")
}
