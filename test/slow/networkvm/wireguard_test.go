package networkvm_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/sitetest"
)

const (
	maxDaemonKiB = 25 << 10
	maxProbesMiB = 12
)

func TestTheKernelsWireGuard(t *testing.T) {
	l, ctx := lab.Shared(t), t.Context()
	sitetest.Create(t, l.APIServer, "closet", "{podNetwork: {enabled: true}}")
	cloud, err := provider.RunPod(ctx, "cloud")
	expect.Must(t, err)
	vm := joinVM(t, l, lab.VMOptions{Name: "debian", Subnet: "10.60.0.0/24", PodsVia: provider.Host}, "closet")
	sh := func(script string) string {
		t.Helper()
		output, err := vm.Run(ctx, "bash", "-ec", script)
		expect.Must(t, err)
		return strings.TrimSpace(output)
	}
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

	expectSmallProbe(t, vm)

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
