// Package model_test checks the plan's model test, by taking one safeguard after another out of the plan.
package model_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/test/expect"
)

const planFolder = "../../../internal/plan"

func TestTheModelFindsEachFault(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles the plan once for each fault")
	}
	for fault, tc := range map[string]struct{ file, safeguard, without, finding string }{
		"a slow drip passes the brake": {
			"brake.go", "lost.Insert(released.Nodes...)", "_ = released", "promise 1: .* lost their proxy",
		},
		"an approval releases nodes that nobody saw": {
			"brake.go", "sp.permit(leaving.Difference(approved), PermissionHeld)",
			"if approved.Len() > 0 { approved = leaving }; sp.permit(leaving.Difference(approved), PermissionHeld)", "promise 1: .* lost their proxy",
		},
		"an image for one architecture narrows the DaemonSet": {
			"pullcheck.go", "return !wanted.runsOn(n.Arch)", "return false", "promise 1: ",
		},
		"a deleted DaemonSet returns with a bad change": {
			"rollout.go", "case good == nil || len(sp.managed) == 0:", "case good == nil || len(sp.managed) == 0 || sp.daemonSet == nil:", "promise 1: .* returned with",
		},
		"a rolling update replaces the pods of a Site whose link drops": {
			"rollout.go", "sp.onTrial || outdated)", "false && outdated)", "promise 1: .* did not come back",
		},
		"a lost source replaces a working address": {
			"address.go", "fromSource(inUse, state.SourceCoordinator),", "", "promise 2: ",
		},
		"a webhook's stamp causes a loop": {
			"converge.go", "!= appliedStamp(want, stored.Generation) {", `!= "" {`, "does not converge",
		},
	} {
		t.Run(fault, func(t *testing.T) {
			path, err := filepath.Abs(filepath.Join(planFolder, tc.file))
			expect.Must(t, err)
			source, err := os.ReadFile(path)
			expect.Must(t, err)
			if strings.Count(string(source), tc.safeguard) != 1 {
				t.Fatalf("%s no longer holds %q just once: update this table", tc.file, tc.safeguard)
			}
			broken, overlay := filepath.Join(t.TempDir(), tc.file), filepath.Join(t.TempDir(), "overlay.json")
			replace, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{path: broken}})
			expect.Must(t, err)
			expect.Must(t, os.WriteFile(overlay, replace, 0o600))
			expect.Must(t, os.WriteFile(broken, []byte(strings.Replace(string(source), tc.safeguard, tc.without, 1)), 0o600))

			// Each new kind of step reshuffles the histories, so a rare fault gets more of them than make test runs.
			output, _ := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-failfast", "-overlay", overlay, "-run", "^TestModel$", planFolder, "-histories=300").CombinedOutput()
			if !regexp.MustCompile(tc.finding).Match(output) {
				t.Errorf("the model test did not report %q:\n%.2000s", tc.finding, output)
			}
		})
	}
}
