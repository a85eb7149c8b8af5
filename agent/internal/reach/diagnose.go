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
	failed := e.failedEndpoints()
	direct := "tried directly, " + list(failed)
	switch {
	case e.noRoute() && e.kernel.Cause == api.CauseInterfaceDown:
		return e.kernel.Cause, e.kernel.Detail
	case e.noRoute() && e.kernel.Cause != "":
		return api.CauseNoRoute, e.kernel.Detail
	case e.noRoute():
		return api.CauseNoRoute, "the routing table has no route to " + e.address.Addr().String()
	case e.Service == facts.Resolver:
		return e.diagnoseResolver()

	// These come before Reachable, because old rules keep existing Services working while new ones fail.
	case e.proxies.Problem != "":
		return e.proxies.Problem, e.proxies.Detail
	case !e.proxies.mayServe() && isStarting:
		return api.CauseProxyNotSynced, starting.Description() + " runs, and has not synced"
	case !e.proxies.mayServe() && isStale:
		return api.CauseStaleRules, stale.Description() + " has left rules, and does not run"

	case e.works():
		return api.CauseReachable, ""
	case !e.proxies.mayServe():
		return api.CauseNoProxy, "nothing on this node is known to proxy Services"
	case e.emptyAsExpected():
		return api.CauseNoEndpoints, "the Service has no ready endpoint for this node"

	case e.largestPacket > 0:
		return api.CausePathMTU, fmt.Sprintf("the connection opens, and then stalls; the largest packet that passes has %d bytes", e.largestPacket)
	case e.kernel.Cause == api.CauseForeignNAT && e.wrongServer():
		return api.CauseWrongServer, e.withKernel(e.describeSymptom())
	case e.kernel.Cause != "" && (live || e.kernel.Cause != api.CauseRulesMissing):
		return e.kernel.Cause, e.kernel.Detail
	case slices.ContainsFunc(e.direct, probe.Outcome.DNSError):
		return api.CauseDNSFails, direct
	case e.symptom().DNSError():
		return api.CauseDNSFails, e.describeSymptom()

	case slices.ContainsFunc(e.direct, probe.Outcome.WrongAnswer):
		return api.CauseUnknown, direct
	case e.endpointsRefuse():
		return api.CauseEndpointsRefuse, direct
	case len(failed) > 0 && len(failed) == len(e.direct):
		return api.CauseEndpointsUnreachable, e.withKernel(direct)
	case len(failed) > 0:
		return api.CauseSomeEndpointsUnreachable, e.withKernel(direct)

	// The remaining causes are not the fault of the endpoints.
	case live && isStale:
		return api.CauseShadowed, stale.Description() + " has left rules beside the live proxy's"
	case e.wrongServer():
		return api.CauseWrongServer, e.describeSymptom()
	case slices.Contains(e.tries, probe.Answered):
		return api.CauseUnknown, "every endpoint answers, and the ClusterIP only some of the time"
	case !live && isStarting:
		return api.CauseProxyNotSynced, starting.Description() + " runs, and cannot be shown to have synced"
	case e.proxies.All == nil:
		return api.CauseUnknown, e.withKernel("the proxies are unknown; every endpoint answers, and " + e.describeSymptom())
	}
	return api.CauseUnknown, e.withKernel("every endpoint answers, and " + e.describeSymptom())
}

// diagnoseResolver is for a DNS server that is not a Service, and so needs neither a proxy nor endpoints.
func (e evidence) diagnoseResolver() (api.Cause, string) {
	symptom := fmt.Sprintf("the pods' resolver %s %s", e.address.Addr(), e.symptom())
	switch {
	case e.passed():
		return api.CauseReachable, ""
	case e.kernel.Cause != "":
		return e.kernel.Cause, e.kernel.Detail
	case e.symptom().DNSError(), e.symptom() == probe.Refused:
		return api.CauseDNSFails, symptom
	}
	return api.CauseUnknown, e.withKernel(symptom)
}

// works ignores the endpoints if all of them fail when tried directly, because the ClusterIP has just reached one.
func (e evidence) works() bool {
	failed := len(e.failedEndpoints())
	return e.passed() && !e.unexpectedAnswer() && (failed == 0 || failed == len(e.direct))
}

// unexpectedAnswer reports whether a Service with no endpoints answers. Plain TCP cannot identify the server otherwise.
func (e evidence) unexpectedAnswer() bool {
	return e.protocol == plainTCP && len(e.endpoints) == 0 && slices.Contains(e.tries, probe.Answered)
}

func (e evidence) wrongServer() bool { return e.unexpectedAnswer() || e.symptom().WrongAnswer() }

func (e evidence) emptyAsExpected() bool {
	return e.Service != facts.Resolver && len(e.endpoints) == 0 && !e.wrongServer()
}

// endpointsRefuse reports whether the Service is at fault, which leaves the node green and so needs the kernel's word
// that no firewall refused. The API server is known to listen, since the agent talks to it.
func (e evidence) endpointsRefuse() bool {
	otherFailure := func(o probe.Outcome) bool { return o.Failed() && o != probe.Refused }
	onlyFromPod := e.fromHost == probe.Answered && !slices.Contains(e.direct, probe.Answered)
	return e.kernel.Closed && e.protocol != apiTLS && !onlyFromPod && slices.Contains(e.direct, probe.Refused) &&
		!slices.ContainsFunc(e.direct, otherFailure) && !slices.ContainsFunc(e.tries, otherFailure)
}

// symptom returns the most informative outcome at the ClusterIP: a wrong answer, or else any failure. The order of
// the tries does not matter, since it is chance.
func (e evidence) symptom() probe.Outcome {
	sorted := slices.Sorted(slices.Values(e.tries))
	for _, matches := range []func(probe.Outcome) bool{probe.Outcome.WrongAnswer, probe.Outcome.Failed} {
		if i := slices.IndexFunc(sorted, matches); i >= 0 {
			return sorted[i]
		}
	}
	return probe.Answered
}

func (e evidence) describeSymptom() string {
	switch {
	case e.unexpectedAnswer():
		return "the ClusterIP answers, though the Service has no endpoint"
	case e.fromHost == probe.Answered && len(e.endpoints) == 1:
		return "the ClusterIP " + string(e.symptom()) + ", though it answers the host"
	}
	return "the ClusterIP " + string(e.symptom())
}

func (e evidence) withKernel(detail string) string {
	if e.kernel.Detail == "" {
		return detail
	}
	return detail + "; " + e.kernel.Detail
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
