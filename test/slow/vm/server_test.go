package vm_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/programs"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/lab/mirror"
	"github.com/mooring-dev/mooring/test/sitetest"
)

const (
	siteName = "closet"
	subnet   = "10.60.0.0/24"
)

// server is the VM, with all that the steps share.
type server struct {
	*lab.VM
	lab    *lab.Lab
	mirror *mirror.Mirror
	// flags point the plugin at the mirror.
	flags        []string
	olderVersion string

	service *lab.EchoService
	pod     *lab.Pod
	plain   inventory
}

func newServer(t *testing.T) *server {
	t.Helper()
	l := lab.Shared(t)
	s := &server{lab: l, VM: l.NewVM(t, lab.VMOptions{Name: "debian", Subnet: subnet}), service: l.NewEchoService(t, "echo")}
	sitetest.Create(t, l.APIServer, siteName, fmt.Sprintf("{nodeCIDRs: [%s]}", subnet))

	set, err := programs.Locate()
	expect.Must(t, err)
	older, err := os.ReadFile(set.Older().Path("kubelet"))
	expect.Must(t, err)
	s.olderVersion = "v" + set.Older().Version
	s.mirror, err = mirror.Start(l)
	expect.Must(t, err)
	expect.Must(t, errors.Join(s.mirror.AddRuntime(set.RuntimeDir()), s.mirror.AddKubelet(s.olderVersion, older)))
	s.flags, err = s.mirror.FlagsForVM()
	expect.Must(t, err)
	return s
}

// bootstrap returns what the plugin prints for the server's Site.
func (s *server) bootstrap(t *testing.T, flags ...string) string {
	t.Helper()
	output, err := s.lab.Run(t.Context(), s.lab.Checkout("bin/kubectl-mooring"), slices.Concat([]string{"bootstrap", "--site=" + siteName}, s.flags, flags)...)
	expect.Must(t, err)
	return output
}

func (s *server) kubectl(t *testing.T, args ...string) {
	t.Helper()
	_, err := s.lab.Kubectl(t.Context(), args...)
	expect.Must(t, err)
}

// sh runs shell commands on the VM, and returns their output.
func (s *server) sh(t *testing.T, commands string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), commandLimit)
	defer cancel()
	output, err := s.Run(ctx, "bash", append([]string{"-eo", "pipefail", "-c", commands, "bash"}, args...)...)
	expect.Must(t, err)
	return strings.TrimSpace(output)
}

// awaitCloudInit waits until the boot is over, and fails the test if the user data or any unit has failed.
func (s *server) awaitCloudInit(t *testing.T, limit time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	const script = `systemctl is-system-running --wait || { systemctl --failed; tail -n 40 /var/log/cloud-init-output.log; exit 1; }
grep -F '"errors": []' /run/cloud-init/result.json`
	_, err := s.Run(ctx, "sh", "-c", script)
	expect.Must(t, err)
}

// awaitWorking waits until the node does all of its job in the current boot, and returns which of the versions its kubelet has.
func (s *server) awaitWorking(t *testing.T, versions ...string) (version string) {
	t.Helper()
	boot, err := s.BootID(t.Context())
	expect.Must(t, err)
	// Only a live proxy can lead to an endpoint that is this new, and only a live agent can report this label.
	expect.Must(t, s.service.Move(t.Context()))
	const labelFile = "/etc/mooring/labels.d/lab"
	mark := rand.Text()
	expect.Must(t, s.WriteFile(t.Context(), labelFile, "example.com/mark="+mark+"\n"))
	expect.Within(t, "the node to work", recoveryLimit, func(ctx context.Context) error {
		node, err := s.Object(ctx)
		if err != nil {
			return err
		}
		if node.Status.NodeInfo.BootID != boot {
			return errors.New("the kubelet has not reported since the boot")
		}
		if version = node.Status.NodeInfo.KubeletVersion; !slices.Contains(versions, version) {
			return fmt.Errorf("the kubelet is %s, want one of %v", version, versions)
		}
		want := []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: s.IP.String()}, {Type: corev1.NodeHostName, Address: s.Name}}
		if !slices.Equal(node.Status.Addresses, want) {
			return fmt.Errorf("the Node has the addresses %v, want %v", node.Status.Addresses, want)
		}
		if err := errors.Join(s.Ready(ctx), checkMooringAgrees(node, mark), s.checkPodsReady(ctx), s.pod.Refresh(ctx)); err != nil {
			return err
		}
		if err := errors.Join(s.service.Check(ctx, s.pod), s.service.CheckByName(ctx, s.pod)); err != nil {
			return err
		}
		// The API server verifies kubelets, so this also needs a serving certificate for the current address.
		logs, err := s.lab.Kubectl(ctx, "logs", "--request-timeout=20s", s.pod.Name)
		if err == nil && !strings.Contains(logs, "serving as "+s.pod.Name) {
			return fmt.Errorf("the pod's log is %q", logs)
		}
		return err
	})
	s.sh(t, "rm "+labelFile)
	return version
}

func (s *server) checkPodsReady(ctx context.Context) error {
	pods, err := s.Pods(ctx, "")
	for _, pod := range pods {
		if !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }) {
			err = errors.Join(err, fmt.Errorf("pod %s is not Ready", pod.Name))
		}
	}
	return err
}

func checkMooringAgrees(node *corev1.Node, mark string) error {
	if facts := node.Annotations[api.AnnotationFacts]; !strings.Contains(facts, mark) {
		return fmt.Errorf("the facts are old: %s", facts)
	}
	if slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == api.TaintServicesNotReady }) {
		return errors.New("the gate is closed")
	}
	if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == api.ConditionClusterIPReachable && c.Status == corev1.ConditionTrue
	}) {
		return fmt.Errorf("%s is not True, and the facts are %s", api.ConditionClusterIPReachable, node.Annotations[api.AnnotationFacts])
	}
	return nil
}
