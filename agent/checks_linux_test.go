package agent_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/kernel"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

func (f *fixture) publishState(services ...state.Service) {
	f.t.Helper()
	f.publish(state.State{CheckServices: services})
}

func (f *fixture) publish(s state.State) {
	f.t.Helper()
	s.CheckIntervalSeconds = 1
	expect.Must(f.t, f.Apply(f.t.Context(), fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, namespace: %s}\ndata: {%s: %q}",
		api.StateName, api.DefaultNamespace, state.Key, s.Encode())))
}

func (f *fixture) awaitCause(service string, want api.Cause) *facts.Facts {
	f.t.Helper()
	return f.await(service+" to be "+string(want), func(got *facts.Facts) bool {
		return slices.ContainsFunc(got.Checks, func(c facts.Check) bool { return c.Service == service && c.Cause == want })
	})
}

func TestClusterDNSIsChecked(t *testing.T) {
	hosttest.InNamespace(t, func(t *testing.T) {
		f := newFixture(t)
		hosttest.Shell(t, `ip link add eth0 type veth peer name peer; ip link set eth0 up; ip link set peer up
			ip address add 192.0.2.1/24 dev eth0; ip route add default dev eth0`)
		dns, err := net.ListenPacket("udp", "192.0.2.1:5353")
		expect.Must(t, err)
		defer dns.Close()
		var garbled atomic.Bool
		go func() {
			query := make([]byte, 512)
			for n, from, err := dns.ReadFrom(query); err == nil; n, from, err = dns.ReadFrom(query) {
				if !garbled.Load() {
					query[2] |= 0x80 // makes it a response, with no records
				}
				_, _ = dns.WriteTo(query[:n], from)
			}
		}()
		hosttest.KubeProxy{Dataplane: kernel.IPTablesNFT}.Start(t, f.Server)
		f.publishState(state.Service{Namespace: "default", Name: "absent"})
		stop := f.startAgent()
		expect.Must(t, f.Apply(t.Context(), `
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec: {ports: [{name: tcp, port: 53}, {name: udp, port: 53, protocol: UDP}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: kube-dns, namespace: kube-system, labels: {kubernetes.io/service-name: kube-dns}}
addressType: IPv4
ports: [{name: udp, port: 5353, protocol: UDP}]
endpoints: [{addresses: [192.0.2.1]}]`))

		f.awaitCause("kube-system/kube-dns", api.CauseReachable)
		f.awaitCause("default/absent", api.CauseNoSuchService)
		resp, err := http.Get("http://" + listen + "/metrics")
		expect.Must(t, err)
		defer resp.Body.Close()
		metrics, err := io.ReadAll(resp.Body)
		expect.Must(t, err)
		for _, series := range []string{
			`mooring_agent_service_reachable{cause="Reachable",family="IPv4",from="host",service="kube-system/kube-dns"} 1`,
			`mooring_agent_check_duration_seconds_count{family="IPv4",from="host",service="kube-system/kube-dns"}`,
			`mooring_agent_proxy{backend="nft",managed="false",mode="iptables",name="kube-proxy",state="live"} 1`,
		} {
			if !strings.Contains(string(metrics), series) {
				t.Errorf("the metrics lack %s", series)
			}
		}

		garbled.Store(true)
		f.awaitCause("kube-system/kube-dns", api.CauseUnknown)

		t.Log("A restart carries the verdicts over.")
		f.await("every verdict", func(got *facts.Facts) bool { return len(got.Checks) == 3 })
		stop()
		mark := f.Mark()
		f.startAgent()
		f.awaitReady()
		f.wantNoWrites(mark)
	})
}
