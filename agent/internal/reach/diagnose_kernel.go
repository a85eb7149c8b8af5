package reach

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/mooring-dev/mooring/agent/internal/trace"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/probe"
)

// rootQuery asks for the NS records of the root zone, without recursion. Any answer shows that the path works.
const rootQuery = "\x00\x01\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00" + "\x00\x00\x02\x00\x01"

// askKernel traces a failure that the check does not explain by itself. It does nothing on a healthy node.
func (e evidence) askKernel(ctx context.Context, tracer *trace.Tracer) trace.Finding {
	if flow, needed := e.failedFlow(); needed {
		return tracer.Explain(ctx, flow)
	}
	return trace.Finding{}
}

func (e evidence) failedFlow() (flow trace.Flow, needed bool) {
	flow = trace.Flow{Pod: e.source, Control: e.dialer.Control, To: e.address, OnThisNode: e.placement.onThisNode, ToPods: e.placement.pods}
	if e.protocol == dnsUDP {
		flow.Datagram = []byte(rootQuery)
	}
	failed := slices.IndexFunc(e.direct, probe.Outcome.Failed)
	switch {
	case e.works(), e.lostProbe(), e.largestPacket > 0, e.address.Addr().IsLoopback(),
		e.symptom().DNSError() && !slices.Contains(e.direct, probe.Answered):
		return flow, false
	case e.noRoute(), e.Service == facts.Resolver:
	case !e.proxies.mayServe(), e.emptyAsExpected():
		return flow, false
	case failed >= 0 && (slices.Contains(e.direct, probe.Answered) || !e.proxies.translateInNetfilter()):
		// Through the ClusterIP, chance or an unknown mechanism would choose the endpoint.
		flow.To = e.endpoints[failed]
	case e.proxies.translateInNetfilter():
		flow.Endpoints = e.endpoints
	case e.proxies.translatesSockets():
		return flow, false // no packet carries the ClusterIP
	}
	return flow, true
}

// translateInNetfilter reports whether ClusterIPs become endpoints by the DNAT rules of a kube-proxy.
func (p Proxies) translateInNetfilter() bool {
	return slices.ContainsFunc(p.All, func(p facts.Proxy) bool {
		return p.Name == facts.KubeProxy && p.Mode != facts.ModeIPVS && (p.State == facts.Live || p.State == facts.Starting)
	})
}

// placement says what a Service's endpoints are.
type placement struct {
	pods       bool
	onThisNode []netip.Addr
}

func placementOf(endpointSlices []*discoveryv1.EndpointSlice, node string) (p placement) {
	for _, slice := range endpointSlices {
		for _, e := range slice.Endpoints {
			p.pods = p.pods || e.TargetRef != nil && e.TargetRef.Kind == "Pod"
			if ip, err := netip.ParseAddr(cmp.Or(e.Addresses...)); err == nil && ptr.Deref(e.NodeName, "") == node {
				p.onThisNode = append(p.onThisNode, ip)
			}
		}
	}
	return p
}
