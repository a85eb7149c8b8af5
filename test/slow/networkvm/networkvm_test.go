// Package networkvm_test runs the pod network on the kernel's WireGuard, which only the virtual machine has.
package networkvm_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/programs"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/lab/mirror"
	"github.com/mooring-dev/mooring/test/sitetest"
)

const (
	// recoveryLimit allows for software emulation, in which programs run some ten times slower.
	recoveryLimit = 5 * time.Minute
	maxDaemonKiB  = 25 << 10
)

func TestMain(m *testing.M) {
	os.Exit(lab.Main(m, lab.Options{Mooring: true, Hostile: true, VerifyKubelets: true}))
}

func TestTheKernelsWireGuard(t *testing.T) {
	l, ctx := lab.Shared(t), t.Context()
	expect.Must(t, l.InstallProvider(ctx))
	provider, err := l.AddProviderNode(ctx, "provider")
	expect.Must(t, err)
	expect.Must(t, l.InstallMooring(ctx))
	sitetest.Create(t, l.APIServer, "closet", "{podNetwork: {enabled: true}}")
	cloud, err := provider.RunPod(ctx, "cloud")
	expect.Must(t, err)
	set, err := programs.Locate()
	expect.Must(t, err)
	files, err := mirror.Start(l)
	expect.Must(t, err)
	flags, err := files.FlagsForVM()
	expect.Must(t, errors.Join(err, files.AddRuntime(set.RuntimeDir())))

	vm := l.NewVM(t, lab.VMOptions{Name: "debian", Subnet: "10.60.0.0/24", PodsVia: provider.Host})
	sh := func(script string) string {
		t.Helper()
		output, err := vm.Run(ctx, "bash", "-ec", script)
		expect.Must(t, err)
		return strings.TrimSpace(output)
	}
	script, err := l.Run(ctx, l.Checkout("bin/kubectl-mooring"), slices.Concat([]string{"bootstrap", "--site=closet"}, flags)...)
	expect.Must(t, errors.Join(err, vm.WriteFile(ctx, "/root/join.sh", script)))
	sh("bash /root/join.sh")
	expect.Within(t, "the node to be Ready", recoveryLimit, vm.Ready)
	till, err := vm.RunPod(ctx, "till")
	expect.Must(t, err)
	for _, pod := range []*lab.Pod{cloud, till} {
		_, err := l.Kubectl(ctx, "expose", "pod", pod.Name, "--port=80", fmt.Sprint("--target-port=", lab.EchoPort))
		expect.Must(t, err)
	}

	awaitWorking := func() (facts podnet.Facts) {
		t.Helper()
		boot, err := vm.BootID(ctx)
		expect.Must(t, err)
		expect.Within(t, "the pods to call each other", recoveryLimit, func(ctx context.Context) error {
			node, err := vm.Object(ctx)
			if err != nil {
				return err
			}
			facts = podnet.ParseFacts(node.Annotations[api.AnnotationNetworkFacts])
			if node.Status.NodeInfo.BootID != boot || facts.Reason != podnet.Connected || facts.WireGuard != podnet.Kernel {
				return fmt.Errorf("in the boot %s, the facts are %+v", node.Status.NodeInfo.BootID, facts)
			}
			refreshErr := till.Refresh(ctx)
			_, outErr := till.Fetch(ctx, "http://cloud")
			_, inErr := cloud.Fetch(ctx, "http://till")
			_, logErr := l.Kubectl(ctx, "logs", "--request-timeout=20s", till.Name)
			return errors.Join(refreshErr, outErr, inErr, logErr)
		})
		return facts
	}
	before := awaitWorking()

	const daemon = `"$(grep -slx network /proc/[0-9]*/comm | cut -d/ -f3)"`
	resident, err := strconv.Atoi(sh(`awk '/^VmRSS/ { print $2 }' /proc/` + daemon + `/status`))
	if t.Logf("the daemon is resident with %d KiB", resident); err != nil || resident > maxDaemonKiB {
		t.Errorf("want at most %d KiB (%v)", maxDaemonKiB, err)
	}

	// The kernel goes on forwarding with no daemon, and the next one leaves its session alone.
	traffic := lab.KeepConnecting(ctx, provider.Host, till.URL())
	sh("kill -9 " + daemon)
	expect.Within(t, "the next daemon", recoveryLimit, func(ctx context.Context) error {
		_, err := vm.Run(ctx, "bash", "-c", `exec 3<>/dev/tcp/127.0.0.1/10360; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; grep -x 'mooring_network_connected 1' <&3`)
		return err
	})
	traffic.ExpectNoFailure(t, "the daemon is killed")

	expect.Must(t, vm.Reboot(ctx))
	if after := awaitWorking(); after.PublicKey == before.PublicKey {
		t.Error("the private key has outlasted a boot, and so was on the disk")
	}
}
