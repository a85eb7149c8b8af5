package trace

import (
	"context"
	"net/netip"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/kernel"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

// The other tests imitate kube-proxy's rules. This one checks that the real ones are never blamed, and hide nothing.
func TestBesideKubeProxy(t *testing.T) {
	for _, dataplane := range []facts.Dataplane{kernel.IPTablesNFT, kernel.NFTables} {
		t.Run(string(dataplane.Mode), func(t *testing.T) {
			hosttest.InNamespace(t, func(t *testing.T) {
				n, server := newNetwork(t, "nft"), hosttest.Cluster(t)
				expect.Must(t, server.Apply(t.Context(), `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
  metadata: {name: web, namespace: default, labels: {kubernetes.io/service-name: web}}, ports: [{name: http, port: 80}], endpoints: [{addresses: [10.244.9.2]}]}`))
				service, err := server.Client.CoreV1().Services("default").Get(t.Context(), "web", metav1.GetOptions{})
				expect.Must(t, err)
				n.sh("$IPT -t nat -F; $IPT -F FORWARD")
				hosttest.KubeProxy{Dataplane: dataplane}.Start(t, server)
				flow := n.flow("routed remote")
				flow.To = netip.AddrPortFrom(netip.MustParseAddr(service.Spec.ClusterIP), 80)
				expect.Eventually(t, "the Service to answer", func(ctx context.Context) error {
					attempts, err := flow.repeat(ctx, 1, answerTime)
					if err != nil {
						return err
					}
					return attempts[0].err
				})

				var tracer Tracer
				for _, f := range []fault{
					{script: silence, detail: "no fault was found in this node's routes, forwarding and netfilter rules"},
					{script: "$IPT -P FORWARD DROP", cause: api.CauseLocalFirewall, detail: "policy DROP of chain FORWARD"},
					{script: "$IPT -P FORWARD ACCEPT; nft 'table ip vpn { chain in { type nat hook prerouting priority -150; tcp dport 80 dnat to 10.244.9.3; }; }'", cause: api.CauseForeignNAT, detail: "table ip vpn"},
				} {
					n.sh(f.script)
					if got := tracer.Explain(t.Context(), flow); got.Cause != f.cause || !strings.Contains(got.Detail, f.detail) {
						t.Errorf("after %s: got %+v", f.script, got)
					}
				}
			})
		})
	}
}
