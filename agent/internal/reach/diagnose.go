package reach

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/probe"
)

// maxListed bounds the number of endpoints that a verdict names.
const maxListed = 3

func (e evidence) verdict() facts.Check {
	cause, detail := e.diagnose()
	return facts.Check{Service: e.Service, Family: facts.FamilyOf(e.address.Addr()), From: e.from, Address: e.address.String(), Cause: cause, Detail: detail}
}

// diagnose returns the first cause that the evidence supports, and a detail for the operator.
func (e evidence) diagnose() (api.Cause, string) {
	_, live := e.proxies.first(facts.Live)
	starting, isStarting := e.proxies.first(facts.Starting)
	stale, isStale := e.proxies.first(facts.Stale)
	var (
		// A plain TCP connection cannot identify the server, but a Service with no endpoints should not answer at all.
		unexpectedAnswer = e.protocol == plainTCP && len(e.endpoints) == 0 && slices.Contains(e.tries, probe.Answered)
		failedEndpoints  = e.failedEndpoints()
		symptom          = "the ClusterIP " + string(e.symptom())
	)
	switch {
	case e.noRoute():
		return api.CauseNoRoute, "the routing table has no route to " + e.address.Addr().String()

	// These two come before Reachable, because old rules keep existing Services working while new ones fail.
	case !e.proxies.mayServe() && isStarting:
		return api.CauseProxyNotSynced, describe(starting) + " runs, and has not synced"
	case !e.proxies.mayServe() && isStale:
		return api.CauseStaleRules, describe(stale) + " has left rules, and does not run"

	case e.passed() && !unexpectedAnswer && len(failedEndpoints) == 0:
		return api.CauseReachable, ""
	case !e.proxies.mayServe():
		return api.CauseNoProxy, "nothing on this node is known to proxy Services"

	case len(e.endpoints) == 0 && !unexpectedAnswer && !e.symptom().WrongAnswer():
		return api.CauseNoEndpoints, "the Service has no ready endpoint for this node"
	case len(failedEndpoints) > 0 && slices.ContainsFunc(e.direct, probe.Outcome.WrongAnswer):
		return api.CauseUnknown, "tried directly, " + list(failedEndpoints)
	case len(failedEndpoints) > 0 && len(failedEndpoints) == len(e.direct):
		return api.CauseEndpointsUnreachable, "tried directly, " + list(failedEndpoints)
	case len(failedEndpoints) > 0:
		return api.CauseSomeEndpointsUnreachable, "tried directly, " + list(failedEndpoints)

	// The remaining causes are not the fault of the endpoints.
	case live && isStale:
		return api.CauseShadowed, describe(stale) + " has left rules beside the live proxy's"
	case unexpectedAnswer:
		return api.CauseWrongServer, "the ClusterIP answers, though the Service has no endpoint"
	case e.symptom().WrongAnswer():
		return api.CauseWrongServer, symptom
	case slices.Contains(e.tries, probe.Answered):
		return api.CauseUnknown, "every endpoint answers, and the ClusterIP only some of the time"
	case live:
		return api.CauseLocalFirewall, "every endpoint answers, and " + symptom
	case isStarting:
		return api.CauseProxyNotSynced, describe(starting) + " runs, and cannot be shown to have synced"
	}
	return api.CauseUnknown, "the proxies are unknown; every endpoint answers, and " + symptom
}

// symptom returns the most informative outcome at the ClusterIP: a wrong answer, or else any failure.
func (e evidence) symptom() probe.Outcome {
	for _, matches := range []func(probe.Outcome) bool{probe.Outcome.WrongAnswer, probe.Outcome.Failed} {
		if i := slices.IndexFunc(e.tries, matches); i >= 0 {
			return e.tries[i]
		}
	}
	return probe.Answered
}

func (e evidence) failedEndpoints() (failures []string) {
	for i, o := range e.direct {
		if o.Failed() {
			failures = append(failures, e.endpoints[i].String()+" "+string(o))
		}
	}
	return failures
}

func list(items []string) string {
	if len(items) > maxListed {
		return fmt.Sprintf("%s, and %d more fail", strings.Join(items[:maxListed], ", "), len(items)-maxListed)
	}
	return strings.Join(items, ", ")
}

func describe(p facts.Proxy) string {
	text := string(p.Name)
	if p.Managed {
		text = "the managed " + text
	}
	if p.Mode != "" {
		text += " in " + string(p.Mode) + " mode"
	}
	if p.Backend != "" {
		text += " (" + string(p.Backend) + ")"
	}
	return text
}
