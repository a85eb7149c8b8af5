package lab

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/test/expect"
)

// Runner is a [Host] or a [VM].
type Runner interface {
	Run(ctx context.Context, name string, args ...string) (string, error)
}

// ProbeMemory measures a node's probe pod, of which there must be one, and apart from it the sandbox and the shim
// that the runtime adds to any pod. The entry node-MiB is what the pod costs the node.
func ProbeMemory(t testing.TB, host Runner) map[string]float64 {
	t.Helper()
	out, err := host.Run(t.Context(), "bash", "-ec", `
		sizes() { awk -v part="$1" '/^Rss:/ { rss = $2 } /^Anonymous:/ { print part, rss, $2 }' "/proc/$2/smaps_rollup"; }
		for name in $(grep -slx probe /proc/[0-9]*/comm); do
			shim=$(awk '/^PPid:/ { print $2 }' "${name%comm}status")
			sizes shim "$shim"
			for child in $(grep -slx "PPid:.$shim" /proc/[0-9]*/status | cut -d/ -f3); do
				if grep -qx probe "/proc/$child/comm"; then sizes probe "$child"; else sizes sandbox "$child"; fi
			done
		done`)
	expect.Must(t, err)
	if strings.Count(out, "probe") != 1 || strings.Count(out, "sandbox") != 1 {
		t.Fatalf("want one probe and its sandbox, and found:\n%s", out)
	}
	sums := map[string]float64{}
	for line := range strings.Lines(out) {
		var (
			part                string
			resident, anonymous float64
		)
		_, err := fmt.Sscan(line, &part, &resident, &anonymous)
		expect.Must(t, err)
		sums[part+"-MiB-RSS"] += resident / 1024
		sums[part+"-MiB-anon"] += anonymous / 1024
	}
	// The node has the runtime's files already.
	sums["node-MiB"] = sums["probe-MiB-RSS"] + sums["sandbox-MiB-anon"] + sums["shim-MiB-anon"]
	return sums
}
