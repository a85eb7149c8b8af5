package reach

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/yaml"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/state"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestTargets(t *testing.T) {
	endpointSlices := decode[[]*discoveryv1.EndpointSlice](t, `
- addressType: IPv4
  ports: [{name: dns, port: 5353}, {name: web, port: 8080}]
  endpoints:
  - {addresses: [192.0.2.2], nodeName: other}
  - {addresses: [192.0.2.1], nodeName: here, conditions: {ready: false, serving: true, terminating: true}}
  - {addresses: [192.0.2.3], nodeName: here, conditions: {ready: false}}
- {addressType: IPv6, ports: [{name: web, port: 8080}], endpoints: [{addresses: ["2001:db8::1"]}]}`)
	const (
		ports     = `ports: [{name: dns, port: 53, protocol: UDP}, {name: web, port: 80, protocol: TCP}]`
		dualStack = `clusterIPs: [10.96.0.9, "fd00::9"], ` + ports
	)
	for _, tc := range []struct {
		spec, podCIDR string
		port          int32
		want          string
	}{
		{spec: dualStack, want: "10.96.0.9:80 [192.0.2.2:8080];"},
		{spec: dualStack, podCIDR: "fd00:1::/64", want: "10.96.0.9:80 [192.0.2.2:8080];[fd00::9]:80 [[2001:db8::1]:8080];"},
		{spec: `clusterIPs: ["fd00::9"], ` + ports, want: "[fd00::9]:80 [[2001:db8::1]:8080];"},
		{spec: dualStack, port: 53, want: "10.96.0.9:53 [192.0.2.2:5353];"},
		{spec: dualStack + ", internalTrafficPolicy: Local", want: "10.96.0.9:80 [192.0.2.1:8080];"},
		{spec: dualStack, port: 81, want: "it has no TCP port 81"},
		{spec: "clusterIPs: [None], " + ports, want: "it has no ClusterIP"},
	} {
		node := decode[*corev1.Node](t, fmt.Sprintf(
			`{metadata: {name: here}, spec: {podCIDRs: [%q]}, status: {addresses: [{address: 192.0.2.100}]}}`, tc.podCIDR))
		selection := Selection{Node: node, Lookup: func(state.Service) (*corev1.Service, []*discoveryv1.EndpointSlice) {
			return decode[*corev1.Service](t, "spec: {"+tc.spec+"}"), endpointSlices
		}}
		got := ""
		for _, target := range selection.fromHost(state.Service{Port: tc.port}) {
			got += cmp.Or(target.given.detail, fmt.Sprint(target.address, target.endpoints)+";")
		}
		if got != tc.want {
			t.Errorf("%s, port %d: got %q, want %q", tc.spec, tc.port, got, tc.want)
		}
	}
}

func TestReverseName(t *testing.T) {
	for ip, want := range map[string]string{
		"10.96.0.10": "10.0.96.10.in-addr.arpa.",
		"fd00::a1":   "1.a.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.d.f.ip6.arpa.",
	} {
		if got := reverseName(netip.MustParseAddr(ip)); got != want {
			t.Errorf("%s: got %s, want %s", ip, got, want)
		}
	}
}

func TestEndpointsFollowHints(t *testing.T) {
	const inA, inB, here = "forZones: [{name: a}]", "forZones: [{name: b}]", "forNodes: [{name: here}]"
	for name, tc := range map[string]struct {
		zone, first, second string
		local               bool
		want                int
	}{
		"the zone's":                     {zone: "a", first: inA, second: inB, want: 1},
		"the node's before the zone's":   {zone: "b", first: inA + ", " + here, second: inB + ", forNodes: [{name: other}]", want: 1},
		"the zone's if no node is known": {zone: "a", first: inA, second: inB + ", " + here, want: 1},
		"a node with no zone":            {first: inA, second: inB, want: 2},
		"a zone with no endpoint":        {zone: "c", first: inA, second: inB, want: 2},
		"an endpoint with no hint":       {zone: "a", first: inA, want: 2},
		"a local Service":                {zone: "a", first: inA, second: inB, local: true, want: 2},
	} {
		node := decode[*corev1.Node](t, fmt.Sprintf(`{metadata: {name: here, labels: {topology.kubernetes.io/zone: %q}}}`, tc.zone))
		got := endpoints(decode[[]*discoveryv1.EndpointSlice](t, fmt.Sprintf(`[{addressType: IPv4, ports: [{port: 80}], endpoints: [
  {addresses: [192.0.2.1], nodeName: here, hints: {%s}}, {addresses: [192.0.2.2], nodeName: here, hints: {%s}},
  {addresses: [192.0.2.3], conditions: {ready: false}}]}]`, tc.first, tc.second)), facts.IPv4, "", node, tc.local)
		if len(got) != tc.want || got[0].String() != "192.0.2.1:80" {
			t.Errorf("%s: got %v, want the first %d", name, got, tc.want)
		}
	}
}

func TestParseResolvConf(t *testing.T) {
	for text, want := range map[string]string{
		"search ns.svc.corp.example svc.corp.example corp.example\nnameserver 10.0.0.10\noptions ndots:5": "[10.0.0.10] corp.example",
		"search ns.svc.corp. svc.corp. corp.\nnameserver fe80::1%\x1b[2J":                                 "[fe80::1] corp",
		"search lan svc.example\n# nameserver 10.0.0.1\nnameserver nonsense":                              "[127.0.0.1] cluster.local",
		"search ns.svc.\x1b svc.\x1b\n" + strings.Repeat("nameserver ::1\n", 9):                           "[::1 ::1 ::1] cluster.local",
	} {
		if resolvers, domain := parseResolvConf(text); fmt.Sprint(resolvers, " ", domain) != want {
			t.Errorf("%q: got %v and %q, want %s", text, resolvers, domain, want)
		}
	}
}
