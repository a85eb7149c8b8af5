package kernel

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/hostfs"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

func TestALargeLegacyTableIsReadOnlyWhenItMayHaveLostAPart(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		hosttest.Shell(t, `(echo '*nat'; for c in SERVICES POSTROUTING MARK-MASQ; do echo ":KUBE-$c -"; echo "-A KUBE-$c -j RETURN"; done
			echo '-A OUTPUT -j KUBE-SERVICES'; echo '-A PREROUTING -j KUBE-SERVICES'; echo '-A POSTROUTING -j KUBE-POSTROUTING'
			yes -- '-A KUBE-SERVICES -j RETURN' | head -10000; echo COMMIT) | iptables-legacy-restore
			iptables-legacy -N KUBE-FORWARD; iptables-legacy -A KUBE-FORWARD -j RETURN; iptables-legacy -A FORWARD -j KUBE-FORWARD`)
		program, err := exec.LookPath("iptables-legacy-save")
		expect.Must(t, err)
		dir := t.TempDir()
		counter := hosttest.Write(t, hostfs.Root(dir), "iptables-legacy-save", fmt.Sprintf("#!/bin/sh\necho \"$@\" >>\"$0.log\"\nexec %s \"$@\"\n", program))
		expect.Must(t, os.Chmod(counter, 0o700))
		t.Setenv("PATH", dir+":"+os.Getenv("PATH"))

		var k Kernel
		defer k.Close()
		for _, step := range []struct {
			change, missing string
			reads           int
		}{
			{"-A KUBE-SERVICES -j RETURN", "", 1},
			{"-A KUBE-SERVICES -j RETURN", "", 1},
			{"-F PREROUTING", "PREROUTING", 2},
			{"-A KUBE-SERVICES -j RETURN", "PREROUTING", 2},
			{"-A PREROUTING -j KUBE-SERVICES", "", 3},
			{"-F KUBE-SERVICES", "KUBE-SERVICES", 4},
		} {
			hosttest.Shell(t, "iptables-legacy -t nat "+step.change)
			missing, err := k.Missing(t.Context(), IPTablesLegacy, facts.IPv4)
			expect.Must(t, err)
			log, err := os.ReadFile(counter + ".log")
			expect.Must(t, err)
			if reads := strings.Count(string(log), "nat"); reads != step.reads || (missing == "") != (step.missing == "") || !strings.Contains(missing, step.missing) {
				t.Errorf("after %s, got %q in %d reads, want %q in %d", step.change, missing, reads, step.missing, step.reads)
			}
		}
	})
}
