// Package networkvm_test holds the tests of the pod network that need the virtual machine's kernel.
package networkvm_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/programs"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/lab/mirror"
)

// recoveryLimit allows for software emulation, in which programs run some ten times slower.
const recoveryLimit = 5 * time.Minute

// These are set once the lab has started.
var (
	pinned   programs.Set
	provider *lab.Node
	// mirrorFlags point the plugin at the lab's mirror.
	mirrorFlags []string
)

func TestMain(m *testing.M) {
	os.Exit(lab.Main(m, lab.Options{Mooring: true, VerifyKubelets: true, Setup: setUp}))
}

func setUp(ctx context.Context, l *lab.Lab) (err error) {
	if pinned, err = programs.Locate(); err != nil {
		return err
	}
	if err := l.InstallProvider(ctx); err != nil {
		return err
	}
	if provider, err = l.AddProviderNode(ctx, "provider"); err != nil {
		return err
	}
	files, err := mirror.Start(l)
	if err != nil {
		return err
	}
	mirrorFlags, err = files.FlagsForVM()
	return errors.Join(err, files.AddRuntime(pinned.RuntimeDir()), l.InstallMooring(ctx))
}

// joinVM boots a virtual machine, and joins it to a Site with the plugin's script.
func joinVM(t *testing.T, l *lab.Lab, options lab.VMOptions, site string) *lab.VM {
	t.Helper()
	vm, ctx := l.NewVM(t, options), t.Context()
	script, err := l.Run(ctx, l.Checkout("bin/kubectl-mooring"), slices.Concat([]string{"bootstrap", "--site=" + site}, mirrorFlags)...)
	expect.Must(t, errors.Join(err, vm.WriteFile(ctx, "/root/join.sh", script)))
	_, err = vm.Run(ctx, "bash", "/root/join.sh")
	expect.Must(t, err)
	return vm
}

// expectSmallProbe runs here because only the virtual machines have the release of containerd that a join installs.
func expectSmallProbe(t *testing.T, vm lab.Runner) {
	t.Helper()
	probe := lab.ProbeMemory(t, vm)
	if t.Logf("the probe takes %v", probe); probe["node-MiB"] > maxProbesMiB {
		t.Errorf("want it to cost the node at most %d MiB", maxProbesMiB)
	}
}
