package reach

import (
	"net/netip"
	"testing"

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
	live, shadowed := in(facts.Live), in(facts.Live, facts.Stale)

	for name, tc := range map[string]struct {
		proxies       Proxies
		tries, direct outcomes
		noEndpoints   bool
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
		"unknown proxies hide no dead link":       {tries: outcomes{probe.TimedOut}, direct: outcomes{probe.TimedOut}, want: api.CauseEndpointsUnreachable},
	} {
		e := evidence{proxies: tc.proxies, tries: tc.tries, direct: tc.direct}
		e.address = netip.MustParseAddrPort("10.96.0.9:80")
		if !tc.noEndpoints {
			e.endpoints = []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:80"), netip.MustParseAddrPort("192.0.2.2:80")}
		}
		if got := e.verdict(); got.Cause != tc.want {
			t.Errorf("%s: got %s (%s), want %s", name, got.Cause, got.Detail, tc.want)
		}
	}
}
