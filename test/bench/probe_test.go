package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/sitetest"
)

// BenchmarkProbesAtRest measures the real pods on a node of a Site, for two minutes in which every check passes.
func BenchmarkProbesAtRest(b *testing.B) {
	const length, period = 2 * time.Minute, 10 * time.Second
	l, ctx := lab.Shared(b), b.Context()
	expect.Must(b, l.InstallProvider(ctx))
	l.NewNode(b, lab.NodeOptions{Name: "probes-inside", Labels: map[string]string{lab.ProviderLabel: "MC_lab"}})
	expect.Must(b, l.InstallMooring(ctx))
	sitetest.Create(b, l.APIServer, "probes", `{nodeSelector: {matchLabels: {by: probes}}}`)
	node := l.NewNode(b, lab.NodeOptions{Name: "probes", Subnet: "10.163.0.0/24", Labels: map[string]string{"by": "probes"}})
	awaitAgentFacts(b, l.APIServer, node.Host, func(f *facts.Facts) bool {
		return slices.ContainsFunc(f.Checks, func(c facts.Check) bool { return c.From == facts.FromPod }) &&
			!slices.ContainsFunc(f.Checks, func(c facts.Check) bool { return c.Cause != api.CauseReachable })
	})

	before, peaks := scrapeAgent(b, node.Host), map[string]float64{}
	for range length / period {
		time.Sleep(period)
		for unit, value := range probeMemory(b, node.Host) {
			peaks[unit] = max(peaks[unit], value)
		}
	}
	after := scrapeAgent(b, node.Host)
	b.ReportMetric(0, "ns/op")
	for unit, value := range peaks {
		b.ReportMetric(value, unit)
	}
	b.ReportMetric(after["process_resident_memory_bytes"]/(1<<20), "agent-MiB-RSS")
	b.ReportMetric(1000*(after["process_cpu_seconds_total"]-before["process_cpu_seconds_total"])/length.Seconds(), "agent-millicores")
}

// probeMemory adds up the two probes, and apart from them the sandboxes and the shims that the runtime adds to any pod.
// The resident size counts a program's file once for each process, and the anonymous size leaves it out.
func probeMemory(b *testing.B, host *lab.Host) map[string]float64 {
	out, err := host.Run(b.Context(), "bash", "-ec", `
		sizes() { awk -v part="$1" '/^Rss:/ { rss = $2 } /^Anonymous:/ { print part, rss, $2 }' "/proc/$2/smaps_rollup"; }
		for name in $(grep -slx probe /proc/[0-9]*/comm); do
			shim=$(awk '/^PPid:/ { print $2 }' "${name%comm}status")
			sizes shims "$shim"
			for child in $(grep -slx "PPid:.$shim" /proc/[0-9]*/status | cut -d/ -f3); do
				if grep -qx probe "/proc/$child/comm"; then sizes probes "$child"; else sizes sandboxes "$child"; fi
			done
		done`)
	expect.Must(b, err)
	if strings.Count(out, "probes") != 2 || strings.Count(out, "sandboxes") != 2 {
		b.Fatalf("want two probes and two sandboxes, and found:\n%s", out)
	}
	sums := map[string]float64{}
	for line := range strings.Lines(out) {
		var (
			part                string
			resident, anonymous float64
		)
		_, err := fmt.Sscan(line, &part, &resident, &anonymous)
		expect.Must(b, err)
		sums[part+"-MiB-RSS"] += resident / 1024
		sums[part+"-MiB-anon"] += anonymous / 1024
	}
	// The node holds the probes' file once, and has the runtime's files already.
	file := (sums["probes-MiB-RSS"] - sums["probes-MiB-anon"]) / 2
	sums["node-MiB"] = file + sums["probes-MiB-anon"] + sums["sandboxes-MiB-anon"] + sums["shims-MiB-anon"]
	return sums
}
