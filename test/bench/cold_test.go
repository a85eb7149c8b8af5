package bench

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/expect"
)

var rounds = flag.Int("rounds", 5, "how many clusters BenchmarkColdStart takes the mean of")

// BenchmarkColdStart times the coordinator from its start until every Node is
// labelled. A virtual machine's speed can change between a floor and the start
// that follows it, so one round says little.
func BenchmarkColdStart(b *testing.B) {
	var floors, colds time.Duration
	for round := range *rounds {
		if !b.Run(fmt.Sprint("round-", round+1), func(b *testing.B) {
			f := newFleet(b, *fleetSize, usualSites)
			floor := f.timed("floor", f.labelAll)
			cold, _ := f.coldStart()
			floors, colds = floors+floor, colds+cold
			reportTimes(b, floor, cold)
		}) {
			return
		}
	}
	b.Run("mean", func(b *testing.B) { reportTimes(b, floors/time.Duration(*rounds), colds/time.Duration(*rounds)) })
}

func reportTimes(b *testing.B, floor, mooring time.Duration) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(floor.Seconds(), "floor-s")
	b.ReportMetric(mooring.Seconds(), "mooring-s")
	b.ReportMetric(mooring.Seconds()/floor.Seconds(), "x-floor")
}

// coldStart times a new coordinator until it has labelled every Node.
func (f *fleet) coldStart() (cold time.Duration, leader *coordinator) {
	cold = f.timed("cold", func() {
		leader = f.startCoordinator()
		f.awaitLabelled()
	})
	f.b.ReportMetric(cpuTime(f.b, leader.process.Pid).Seconds(), "coordinator-cpu-s")
	leader.await(labelsWritten, f.nodes)
	f.b.ReportMetric(leader.labelWrites()/float64(f.nodes), "writes/node")
	f.b.ReportMetric(leader.peakMiB(), "peak-MiB")
	f.requireLabelled()
	return cold, leader
}

// awaitLabelled returns once no Node lacks the managed label. It asks the API server for one such Node, and then waits for that
// one, which costs next to nothing. A scrape of the coordinator would go through all the nodes, and be timed with it.
func (f *fleet) awaitLabelled() {
	nodes, unlabelled := f.Client.CoreV1().Nodes(), "!"+api.LabelKubeProxy
	for {
		lacking, err := nodes.List(f.b.Context(), metav1.ListOptions{LabelSelector: unlabelled, Limit: 1})
		if expect.Must(f.b, err); len(lacking.Items) == 0 {
			return
		}
		ctx, cancel := context.WithTimeout(f.b.Context(), 20*time.Minute)
		one := metav1.SingleObject(metav1.ObjectMeta{Name: lacking.Items[0].Name, ResourceVersion: lacking.ResourceVersion})
		one.LabelSelector = unlabelled
		changes, err := nodes.Watch(ctx, one)
		expect.Must(f.b, err)
		<-changes.ResultChan()
		expect.Must(f.b, ctx.Err())
		cancel()
	}
}

// timed also reports the CPU time of the API server and etcd, and how much of the time a hypervisor kept the cores for others.
func (f *fleet) timed(name string, work func()) time.Duration {
	b := f.b
	server := func() time.Duration { return cpuTime(b, f.PID()) + cpuTime(b, f.Etcd.PID()) }
	start, stolenBefore, serverBefore := time.Now(), stolen(b), server()
	work()
	took := time.Since(start)
	b.ReportMetric((server() - serverBefore).Seconds(), name+"-server-cpu-s")
	b.ReportMetric(100*float64(stolen(b)-stolenBefore)/float64(took)/float64(runtime.NumCPU()), name+"-stolen-%")
	return took
}
