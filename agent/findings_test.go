package agent

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

func TestTheDocumentAlwaysFits(t *testing.T) {
	found := findings{bootID: "b"}
	found.labels.Labels = map[string]string{"a": strings.Repeat("x", facts.MaxLabelBytes)}
	for i := range 200 {
		found.labels.Warnings = append(found.labels.Warnings, strings.Repeat("<", 1000)) // six bytes each in JSON
		found.checks = append(found.checks, facts.Check{Service: fmt.Sprint(i, strings.Repeat("s", 120)), Cause: api.CauseReachable})
	}
	found.checks[198].Service, found.checks[198].From = "a/"+api.NeighbourName, facts.FromPod
	found.checks[199].Cause = api.CauseNoEndpoints

	doc, err := facts.Parse(found.document().Encode())
	if err != nil {
		t.Fatal(err)
	}
	if doc.Labels == nil || doc.Checks[0] != found.checks[0] || !slices.Equal(doc.Checks[len(doc.Checks)-2:], found.checks[198:]) {
		t.Errorf("lost the labels, the first check, the neighbour's or the failing one; the checks are %v", doc.Checks)
	}
}

func TestWhatARebootLeavesOfMemory(t *testing.T) {
	ours := []facts.Dataplane{{Mode: facts.ModeNFTables}}
	for _, tc := range []struct {
		previous facts.Facts
		want     bool
	}{
		{facts.Facts{Proxies: []facts.Proxy{{State: facts.Starting}}}, true},
		{facts.Facts{ForeignBeforeBoot: true}, true},
		{facts.Facts{Proxies: []facts.Proxy{{State: facts.Stale}, {State: facts.Live, Managed: true}}, ManagedDataplanes: ours}, false},
	} {
		if got := restoreProxies(&tc.previous, "new"); got.foreignBeforeBoot != tc.want || got.Managed != nil {
			t.Errorf("from %s, recalled %+v", tc.previous.Encode(), got)
		}
	}
}
