package reach

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

// A check that passes ends at once, and one that fails takes seconds. The gate must not be lifted in between.
func TestFirstChecksFromAPodAppearTogether(t *testing.T) {
	state := func(service string, from facts.Origin) *targetState {
		return &targetState{Target: Target{Service: service, from: from, address: netip.MustParseAddrPort("10.96.0.1:443")}}
	}
	targets := []*targetState{state(facts.APIService, facts.FromHost), state(facts.APIService, facts.FromPod), state("a/b", facts.FromPod), state("a/c", facts.FromPod)}
	var checks []facts.Check
	for i, step := range []struct {
		cause api.Cause
		want  string
	}{
		{api.CauseReachable, "[Reachable NotChecked]"},
		{api.CauseReachable, "[Reachable NotChecked]"},
		{api.CauseNoEndpoints, "[Reachable NotChecked]"},
		{api.CausePathMTU, "[Reachable Reachable NoEndpoints PathMTU]"},
	} {
		targets[i].published = targets[i].check(finding{cause: step.cause})
		checks = report(targets, checks)
		var got []api.Cause
		for _, c := range checks {
			got = append(got, c.Cause)
		}
		if fmt.Sprint(got) != step.want {
			t.Errorf("after %d verdicts: got %v, want %s", i+1, got, step.want)
		}
	}
	if got := report(append(targets, state("a/new", facts.FromPod)), checks); len(got) != len(checks) {
		t.Errorf("a Service that is added later shows before it is checked: %v", got)
	}
}
