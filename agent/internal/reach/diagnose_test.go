package reach

import (
	"net/netip"
	"testing"

	"github.com/mooring-dev/mooring/agent/internal/trace"
	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/probe"
)

// The lab injects each plain fault for real. These are the cases in which two causes compete.
func TestDiagnose(t *testing.T) {
	in := func(states ...facts.State) Proxies {
		p := Proxies{All: []facts.Proxy{}}
		for _, state := range states {
			p.All = append(p.All, facts.Proxy{Name: facts.KubeProxy, State: state})
		}
		return p
	}
	unsynced := in(facts.Starting, facts.Stale)
	unsynced.Unsynced = true
	type outcomes = []probe.Outcome
	refused, closed, firewall := outcomes{probe.Refused, probe.Refused}, trace.Finding{Closed: true}, trace.Finding{Cause: api.CauseLocalFirewall}
	resolver := func(e *evidence) { e.Service = facts.Resolver }
	live, shadowed := in(facts.Live), in(facts.Live, facts.Stale)

	for name, tc := range map[string]struct {
		proxies       Proxies
		tries, direct outcomes
		noEndpoints   bool
		kernel        trace.Finding
		change        func(*evidence)
		want          api.Cause
	}{
		"old rules answer":                        {proxies: in(facts.Stale), tries: outcomes{probe.Answered}, want: api.CauseStaleRules},
		"old rules answer for a blind proxy":      {proxies: unsynced, tries: outcomes{probe.Answered}, want: api.CauseProxyNotSynced},
		"a proxy that cannot be asked works":      {proxies: in(facts.Starting), tries: outcomes{probe.Answered}, want: api.CauseReachable},
		"a proxy that cannot be asked does not":   {proxies: in(facts.Starting), tries: outcomes{probe.TimedOut}, direct: outcomes{probe.Answered}, want: api.CauseProxyNotSynced},
		"a proxy that we do not know works":       {proxies: in(facts.Installed), tries: outcomes{probe.Answered}, want: api.CauseReachable},
		"harmless leftovers":                      {proxies: shadowed, tries: outcomes{probe.Answered}, want: api.CauseReachable},
		"leftovers, and the link is down":         {proxies: shadowed, tries: outcomes{probe.TimedOut}, direct: outcomes{probe.TimedOut}, want: api.CauseEndpointsUnreachable},
		"leftovers, and no endpoints":             {proxies: shadowed, tries: outcomes{probe.Refused}, noEndpoints: true, want: api.CauseNoEndpoints},
		"leftovers answer for an emptied Service": {proxies: shadowed, tries: outcomes{probe.Answered}, noEndpoints: true, want: api.CauseShadowed},
		"another server answers for one":          {proxies: live, tries: outcomes{probe.Answered}, noEndpoints: true, want: api.CauseWrongServer},
		"luck hides a dead endpoint":              {proxies: live, tries: outcomes{probe.Answered}, direct: outcomes{probe.Answered, probe.TimedOut}, want: api.CauseSomeEndpointsUnreachable},
		"lost packets are no firewall":            {proxies: live, tries: outcomes{probe.Answered, probe.TimedOut}, direct: outcomes{probe.Answered, probe.Answered}, want: api.CauseUnknown},
		"a wrong clock is no impostor":            {proxies: live, tries: outcomes{probe.ExpiredCert}, direct: outcomes{probe.ExpiredCert}, want: api.CauseUnknown},
		"unknown proxies are not no proxy":        {tries: outcomes{probe.TimedOut}, direct: outcomes{probe.Answered}, want: api.CauseUnknown},
		"no firewall by elimination":              {proxies: live, tries: outcomes{probe.TimedOut}, direct: outcomes{probe.Answered}, want: api.CauseUnknown},
		"a firewall cuts off the endpoints too":   {proxies: live, tries: outcomes{probe.TimedOut}, direct: outcomes{probe.TimedOut}, kernel: firewall, want: api.CauseLocalFirewall},
		"a wrong targetPort":                      {proxies: live, tries: refused, direct: refused, kernel: closed, want: api.CauseEndpointsRefuse},
		"a local REJECT":                          {proxies: live, tries: refused, direct: refused, kernel: firewall, want: api.CauseLocalFirewall},
		"a distant REJECT":                        {proxies: live, tries: refused, direct: refused, want: api.CauseEndpointsUnreachable},
		"only pods are refused":                   {proxies: live, tries: refused, direct: refused, kernel: closed, change: func(e *evidence) { e.fromHost = probe.Answered }, want: api.CauseEndpointsUnreachable},
		"the API server refuses":                  {proxies: live, tries: refused, direct: refused, kernel: closed, change: func(e *evidence) { e.protocol = apiTLS }, want: api.CauseEndpointsUnreachable},
		"only the ClusterIP is let through":       {proxies: live, tries: outcomes{probe.Answered}, direct: outcomes{probe.TimedOut}, want: api.CauseReachable},
		"a NAT rule leads to an impostor":         {proxies: live, tries: outcomes{probe.WrongCert}, kernel: trace.Finding{Cause: api.CauseForeignNAT}, want: api.CauseWrongServer},
		"a new proxy has no rules yet":            {proxies: in(facts.Starting), tries: outcomes{probe.TimedOut}, kernel: trace.Finding{Cause: api.CauseRulesMissing}, want: api.CauseProxyNotSynced},
		"a DNS error is no dead link":             {proxies: live, tries: outcomes{probe.DNSRefused}, direct: outcomes{probe.DNSRefused}, want: api.CauseDNSFails},
		"an MTU hole is no dead link":             {proxies: live, tries: outcomes{probe.Stalled}, direct: outcomes{probe.Stalled}, change: func(e *evidence) { e.largestPacket = 1300 }, want: api.CausePathMTU},
		"a resolver needs no proxy":               {proxies: in(facts.Stale), tries: outcomes{probe.Answered}, noEndpoints: true, change: resolver, want: api.CauseReachable},
		"a dead resolver":                         {proxies: live, tries: refused, noEndpoints: true, change: resolver, want: api.CauseDNSFails},
		"unknown proxies hide no dead link":       {tries: outcomes{probe.TimedOut}, direct: outcomes{probe.TimedOut}, want: api.CauseEndpointsUnreachable},
	} {
		e := evidence{kernel: tc.kernel, proxies: tc.proxies, tries: tc.tries, direct: tc.direct}
		e.address = netip.MustParseAddrPort("10.96.0.9:80")
		if !tc.noEndpoints {
			e.endpoints = []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:80"), netip.MustParseAddrPort("192.0.2.2:80")}
		}
		if tc.change != nil {
			tc.change(&e)
		}
		if got := e.verdict(); got.Cause != tc.want {
			t.Errorf("%s: got %s (%s), want %s", name, got.Cause, got.Detail, tc.want)
		}
	}
}
