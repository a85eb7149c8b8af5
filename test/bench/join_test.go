package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/sitetest"
)

// BenchmarkJoin times new nodes from their registration to the first answer of
// a ClusterIP: in turn one that a DaemonSet selects already, and one that Mooring serves.
func BenchmarkJoin(b *testing.B) {
	const samples = 7
	l, ctx := lab.Shared(b), b.Context()
	expect.Must(b, l.InstallProvider(ctx))
	_, err := l.AddProviderNode(ctx, "provider")
	expect.Must(b, err)
	expect.Must(b, l.InstallMooring(ctx))
	expect.Must(b, l.AddProxy(ctx, lab.ProxyOptions{Name: "floor", NodeSelector: map[string]string{"by": "floor"}}))
	sitetest.Create(b, l.APIServer, "join", `{nodeSelector: {matchLabels: {by: mooring}}}`).AwaitCounts(sitetest.Counts{})
	service := l.NewEchoService(b, "join")

	times := map[string][]time.Duration{}
	for i := range samples {
		for _, by := range []string{"floor", "mooring"} {
			name := fmt.Sprint(by, "-", i)
			watch, err := l.Client.CoreV1().Nodes().Watch(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: name}))
			expect.Must(b, err)
			registered := make(chan time.Time, 1)
			go func() {
				defer watch.Stop()
				<-watch.ResultChan()
				registered <- time.Now()
			}()
			node, err := l.AddNode(ctx, lab.NodeOptions{Name: name, Subnet: "10.162.0.0/24", NoCNI: true, Labels: map[string]string{"by": by}})
			expect.Must(b, err)
			awaitAnswer(b, service, node)
			times[by] = append(times[by], time.Since(<-registered))
			expect.Must(b, node.Remove(ctx))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(quantile(times["floor"], .5), "floor-s")
	b.ReportMetric(quantile(times["mooring"], .5), "join-s")
	b.ReportMetric(quantile(times["mooring"], .5)/quantile(times["floor"], .5), "x-floor")
}

// awaitAnswer asks at a steady pace, which expect.Eventually does not.
func awaitAnswer(b *testing.B, service *lab.EchoService, node *lab.Node) {
	const pace = 50 * time.Millisecond
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); {
		attempt, cancel := context.WithTimeout(b.Context(), pace) // a packet that no rule catches is just lost
		err := service.Check(attempt, node)
		if err != nil {
			<-attempt.Done()
		}
		if cancel(); err == nil {
			return
		}
	}
	b.Fatalf("no ClusterIP answers on %s", node.Name)
}
