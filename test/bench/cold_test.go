package bench

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mooring-dev/mooring/test/expect"
)

var rounds = flag.Int("rounds", 5, "how many clusters BenchmarkColdStart takes the mean of")

// BenchmarkColdStart times the coordinator from its start until every Node is
// labelled. A virtual machine's speed can change between a floor and the start
// that follows it, so one round says little.
func BenchmarkColdStart(b *testing.B) {
	var floors, colds time.Duration
	report := func(b *testing.B, floor, cold time.Duration) {
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(floor.Seconds(), "floor-s")
		b.ReportMetric(cold.Seconds(), "cold-s")
		b.ReportMetric(cold.Seconds()/floor.Seconds(), "x-floor")
	}
	for round := range *rounds {
		if !b.Run(fmt.Sprint("round-", round+1), func(b *testing.B) {
			floor, cold := coldStart(b, *fleetSize)
			floors, colds = floors+floor, colds+cold
			report(b, floor, cold)
		}) {
			return
		}
	}
	b.Run("mean", func(b *testing.B) { report(b, floors/time.Duration(*rounds), colds/time.Duration(*rounds)) })
}

func coldStart(b *testing.B, nodes int) (floor, cold time.Duration) {
	f := newFleet(b, nodes)
	floor = timed(b, "floor", func() {
		forEach(b, nodes, func(ctx context.Context, i int) error { return f.patch(ctx, i, `{"metadata":{"labels":{"floor":""}}}`) })
	})
	var leader *coordinator
	cold = timed(b, "cold", func() {
		leader = f.startCoordinator()
		leader.await(`mooring_writes_total{outcome="success",resource="node"}`, nodes)
	})
	f.requireLabelled()
	b.ReportMetric(leader.peakMiB(), "peak-MiB")
	return floor, cold
}

// timed also reports how much of that time a hypervisor kept the cores for others.
func timed(b *testing.B, name string, work func()) time.Duration {
	start, before := time.Now(), stolen(b)
	work()
	took := time.Since(start)
	b.ReportMetric(100*float64(stolen(b)-before)/float64(took)/float64(runtime.NumCPU()), name+"-stolen-%")
	return took
}

func stolen(b *testing.B) time.Duration {
	const column, tick = 8, 10 * time.Millisecond
	stat, err := os.ReadFile("/proc/stat")
	expect.Must(b, err)
	ticks, err := strconv.Atoi(strings.Fields(string(stat))[column])
	expect.Must(b, err)
	return time.Duration(ticks) * tick
}
