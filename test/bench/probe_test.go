package bench

import (
	"slices"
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
		for unit, value := range lab.ProbeMemory(b, node.Host) {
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
