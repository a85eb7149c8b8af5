package bench

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

const (
	agentURL    = "http://127.0.0.1:10359"
	agentSubnet = "10.161.0.0/24"
	lookMetric  = "mooring_agent_inspection_duration_seconds"
)

// BenchmarkAgentAtRest watches the agent on a served node for two minutes, while
// it is probed as the kubelet does and scraped as Prometheus does.
func BenchmarkAgentAtRest(b *testing.B) {
	const length, probePeriod, scrapePeriod = 2 * time.Minute, 5 * time.Second, 30 * time.Second
	l := lab.Shared(b)
	host := l.NewHost(b, lab.HostOptions{Name: "agent-at-rest", Subnet: agentSubnet, Files: map[string]string{"/etc/mooring/labels.d/rack": "rack=r7\n"}})
	_, err := host.StartProxy(b.Context(), lab.IPTables)
	expect.Must(b, err)
	startAgent(b, l, host, l.Kubeconfig)
	awaitAgentFacts(b, l.APIServer, host, func(f *facts.Facts) bool { return len(f.Checks) > 0 && f.Checks[0].Cause == api.CauseReachable })

	mark, before, start := l.Mark(), scrapeAgent(b, host), time.Now()
	after, peak := before, 0.0
	for elapsed := probePeriod; elapsed <= length; elapsed += probePeriod {
		time.Sleep(time.Until(start.Add(elapsed)))
		_, err := host.Fetch(b.Context(), agentURL+"/readyz")
		expect.Must(b, err)
		if elapsed%scrapePeriod == 0 {
			after = scrapeAgent(b, host)
			peak = max(peak, after["process_resident_memory_bytes"])
		}
	}
	requests, err := l.RequestsSince(b.Context(), mark)
	expect.Must(b, err)
	requests = requests.Where(func(r apiserver.Request) bool {
		return r.User == apiserver.AdminUser && strings.HasPrefix(r.UserAgent, api.AgentName) && r.Verb != "watch"
	})

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(peak/(1<<20), "MiB-RSS")
	b.ReportMetric(1000*(after["process_cpu_seconds_total"]-before["process_cpu_seconds_total"])/length.Seconds(), "millicores")
	b.ReportMetric(float64(len(requests)), "requests")
}

// BenchmarkAgentInspection times the running agent's looks at a real kube-proxy
// with 10 Services, and with 10,000. The rule set is changed before every look,
// so that nothing is answered from memory that a busy node would have to read.
func BenchmarkAgentInspection(b *testing.B) {
	l := lab.Shared(b)
	// A server of its own keeps these Services from the other benchmarks.
	server := apiserver.New(b, apiserver.Options{NoAudit: true})
	floors, created := map[facts.Dataplane]float64{}, 0
	for _, services := range []int{10, 10_000} {
		for _, d := range []facts.Dataplane{
			{Mode: facts.ModeIPTables, Backend: facts.BackendNFT},
			{Mode: facts.ModeIPTables, Backend: facts.BackendLegacy},
			{Mode: facts.ModeNFTables},
		} {
			name := strings.TrimSuffix(fmt.Sprintf("%s-%s", d.Mode, d.Backend), "-")
			b.Run(fmt.Sprintf("%s/services=%d", name, services), func(b *testing.B) {
				createServices(b, server, created, services)
				created = services
				host := l.NewHost(b, lab.HostOptions{Name: fmt.Sprint("inspect-", name, "-", services), Subnet: agentSubnet})
				ms := timeInspection(b, l, server, host, d)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(ms, "ms/look")
				if floor, ok := floors[d]; ok {
					b.ReportMetric(ms/floor, "x-floor")
				} else {
					floors[d] = ms
				}
			})
		}
	}
}

func timeInspection(b *testing.B, l *lab.Lab, server *apiserver.Server, host *lab.Host, d facts.Dataplane) (ms float64) {
	const looks = 30
	forward(b, host, strings.TrimPrefix(server.URL, "https://"))
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: host.Name}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: host.IP.String()}}
	_, err := server.Client.CoreV1().Nodes().Create(b.Context(), node, metav1.CreateOptions{})
	expect.Must(b, err)

	programs, change := b.TempDir(), "nft add table ip bench-$0"
	if d.Backend == facts.BackendLegacy {
		change = "iptables-legacy -w -t nat -N BENCH-$0"
		for _, name := range []string{"iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore"} {
			target, err := exec.LookPath("xtables-legacy-multi")
			expect.Must(b, err)
			expect.Must(b, os.Symlink(target, filepath.Join(programs, name)))
		}
	}
	command := []string{"env", "PATH=" + programs + ":/usr/sbin:/usr/bin", l.Program("kube-proxy"), "--kubeconfig=" + server.Kubeconfig}
	_, err = host.StartComponent(b.Context(), "kube-proxy", append(command, server.ProxyFlags(lab.ProxyMode(d.Mode))...)...)
	expect.Must(b, err)
	startAgent(b, l, host, server.Kubeconfig)
	awaitAgentFacts(b, server, host, func(f *facts.Facts) bool {
		return len(f.Proxies) == 1 && f.Proxies[0] == facts.Proxy{Name: facts.KubeProxy, Mode: d.Mode, Backend: d.Backend, State: facts.Live}
	})
	// The IPv6 half, which has no Services, reports its sync first.
	awaitSlowly(b, "the IPv4 rules", func(ctx context.Context) error {
		_, err := host.Run(ctx, "sh", "-c", `nft list chain ip kube-proxy services || nft list chain ip nat KUBE-MARK-MASQ ||
			{ grep -q nat /proc/net/ip_tables_names && iptables-legacy -w -t nat -S KUBE-MARK-MASQ; }`)
		return err
	})

	nextLook := func(after map[string]float64) (now map[string]float64) {
		for now = after; now[lookMetric+"_count"] == after[lookMetric+"_count"]; now = scrapeAgent(b, host) {
			time.Sleep(300 * time.Millisecond)
		}
		return now
	}
	first := nextLook(nextLook(scrapeAgent(b, host)))
	last := first
	for i := range looks {
		_, err := host.Run(b.Context(), "sh", "-c", change, strconv.Itoa(i))
		expect.Must(b, err)
		last = nextLook(scrapeAgent(b, host))
	}
	return 1000 * (last[lookMetric+"_sum"] - first[lookMetric+"_sum"]) / (last[lookMetric+"_count"] - first[lookMetric+"_count"])
}

func startAgent(b *testing.B, l *lab.Lab, host *lab.Host, kubeconfig string) {
	_, err := host.StartComponent(b.Context(), "agent", l.Checkout("bin/agent"), "run", "--node-name="+host.Name, "--kubeconfig="+kubeconfig)
	expect.Must(b, err)
}

// awaitSlowly allows for the minutes that kube-proxy can take over 10,000 Services.
func awaitSlowly(b *testing.B, what string, check func(context.Context) error) {
	ctx, cancel := context.WithTimeout(b.Context(), 15*time.Minute)
	defer cancel()
	expect.Must(b, expect.Wait(ctx, what, check))
}

func awaitAgentFacts(b *testing.B, server *apiserver.Server, host *lab.Host, hold func(*facts.Facts) bool) {
	awaitSlowly(b, "the agent's facts", func(ctx context.Context) error {
		node, err := server.Client.CoreV1().Nodes().Get(ctx, host.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		found, err := facts.Parse(node.Annotations[api.AnnotationFacts])
		if err == nil && !hold(found) {
			err = fmt.Errorf("they are %s", found.Encode())
		}
		return err
	})
}

func scrapeAgent(b *testing.B, host *lab.Host) map[string]float64 {
	var text string
	expect.Eventually(b, "the agent's metrics", func(ctx context.Context) (err error) {
		text, err = host.Fetch(ctx, agentURL+"/metrics")
		return err
	})
	return parseMetrics(text)
}

// forward makes a loopback address of this process answer on the host too.
func forward(b *testing.B, host *lab.Host, address string) {
	listener, err := host.Listen("tcp", address)
	expect.Must(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for in, err := listener.Accept(); err == nil; in, err = listener.Accept() {
			if out, err := net.Dial("tcp", address); err == nil {
				go pipe(in, out)
				go pipe(out, in)
			}
		}
	}()
}

// createServices adds those numbered from up to to, with one endpoint each.
func createServices(b *testing.B, server *apiserver.Server, from, to int) {
	group, ctx := errgroup.WithContext(b.Context())
	group.SetLimit(16)
	for i := from; i < to; i++ {
		group.Go(func() error {
			meta := metav1.ObjectMeta{Name: fmt.Sprint("s", i)}
			_, err := server.Client.CoreV1().Services(metav1.NamespaceDefault).Create(ctx, &corev1.Service{
				ObjectMeta: meta,
				Spec:       corev1.ServiceSpec{ClusterIP: fmt.Sprintf("10.96.%d.%d", 1+i/250, 1+i%250), Ports: []corev1.ServicePort{{Port: 80}}},
			}, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			meta.Labels = map[string]string{discoveryv1.LabelServiceName: meta.Name}
			_, err = server.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Create(ctx, &discoveryv1.EndpointSlice{
				ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4,
				Ports:     []discoveryv1.EndpointPort{{Name: new(""), Port: new(int32(8080))}},
				Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"192.0.2.1"}}},
			}, metav1.CreateOptions{})
			return err
		})
	}
	expect.Must(b, group.Wait())
}
