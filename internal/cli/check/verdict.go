package check

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"

	"github.com/mooring-dev/mooring/internal/probe"
	"github.com/mooring-dev/mooring/internal/probe/checkpod"
	"github.com/mooring-dev/mooring/internal/simulate"
)

// permanentWaitReasons are the reasons for a waiting container that will not go away within podStartTimeout.
var permanentWaitReasons = []string{"ImagePullBackOff", "ErrImagePull", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"}

func unchecked(n *simulate.Node, why string) Result {
	return Result{Node: n.Name, Verdict: Unchecked, Detail: why}
}

// podResult returns a node's result, and whether it is final. pod is nil if it has been deleted.
func podResult(n *simulate.Node, pod *corev1.Pod, service *Service, overdue bool) (_ Result, final bool) {
	if pod == nil {
		return unchecked(n, "something deleted its pod"), true
	}
	var state corev1.ContainerState
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == containerName { // a webhook may have added others
			state = status.State
		}
	}
	switch waiting := state.Waiting; {
	case state.Terminated != nil:
		return reportResult(n, state.Terminated, service), true
	case pod.Status.Phase == corev1.PodFailed:
		return unchecked(n, "the kubelet refused its pod: "+cmp.Or(pod.Status.Message, pod.Status.Reason)), true
	case waiting != nil && (overdue || slices.Contains(permanentWaitReasons, waiting.Reason)):
		return unchecked(n, strings.TrimSuffix("its pod does not start: "+waiting.Reason+": "+waiting.Message, ": ")), true
	}
	return unchecked(n, "its kubelet did not report in time"), overdue
}

// reportResult turns the probe's report, which is in the termination message, into a result.
func reportResult(n *simulate.Node, ended *corev1.ContainerStateTerminated, service *Service) Result {
	var report checkpod.Report
	if json.Unmarshal([]byte(ended.Message), &report) != nil || len(report.NewService) == 0 || service != nil && len(report.Service) == 0 {
		return unchecked(n, fmt.Sprintf("its pod ended with code %d and no report: %.300s", ended.ExitCode, strings.TrimSpace(ended.Message)))
	}
	result := Result{Node: n.Name, Verdict: Failed}
	if i := slices.IndexFunc(report.NewService, checkpod.Attempt.Failed); i >= 0 {
		result.Cause, result.Detail = newServiceCause(n, report.NewService[i].Outcome), describe("the new Service", report.NewService[i])
		return result
	}
	if service == nil {
		return Result{Node: n.Name, Verdict: Passed, Detail: "the new Service answers over " + families(report.NewService)}
	}
	i := slices.IndexFunc(report.Service, checkpod.Attempt.Failed)
	if i < 0 {
		return Result{Node: n.Name, Verdict: Passed, Detail: "the new Service and " + service.name + " answer over " + families(report.Service)}
	}

	// The new Service answered, so the proxy works. The fault is in this Service's endpoints, or on the path to them.
	result.Detail = describe(service.name, report.Service[i])
	unreached := slices.DeleteFunc(slices.Clone(report.Endpoints), func(a checkpod.Attempt) bool { return !a.Failed() })
	switch {
	case !service.hasEndpointsFor(n.Name):
		result.Cause = api.CauseNoEndpoints
	case report.Service[i].Outcome == probe.Stalled: // only the agent measures the path
		result.Cause = api.CauseUnknown
	case len(unreached) > 0:
		switch {
		case len(unreached) < len(report.Endpoints):
			result.Cause = api.CauseSomeEndpointsUnreachable
		case slices.ContainsFunc(unreached, func(a checkpod.Attempt) bool { return a.Outcome != probe.Refused }):
			result.Cause = api.CauseEndpointsUnreachable
		default:
			result.Cause = api.CauseEndpointsRefuse
		}
		result.Detail += fmt.Sprintf("; tried directly, %d of %d endpoints fail: %s %s", len(unreached), len(report.Endpoints), unreached[0].Address, unreached[0].Outcome)
	case len(report.Endpoints) == 0 || len(service.endpoints) == maxEndpoints: // not all were tried
		result.Cause = api.CauseUnknown
	default:
		result.Cause = api.CauseUnknown
		result.Detail += ", though the proxy is current and every endpoint answers"
	}
	return result
}

// newServiceCause explains why a node did not reach itself through the new Service.
func newServiceCause(n *simulate.Node, outcome probe.Outcome) api.Cause {
	f := n.CurrentFacts
	has := func(state facts.State) bool {
		return f != nil && slices.ContainsFunc(f.Proxies, func(p facts.Proxy) bool { return p.State == state })
	}
	switch {
	case outcome == probe.NoRoute:
		return api.CauseNoRoute
	case outcome == probe.WrongServer:
		return api.CauseWrongServer
	case !n.AgentRuns || f == nil || f.Proxies == nil:
		return api.CauseUnknown
	case n.Reach.Status == metav1.ConditionFalse:
		return n.Reach.Cause
	case has(facts.Live):
		return api.CauseUnknown
	case has(facts.Starting):
		return api.CauseProxyNotSynced
	case has(facts.Stale):
		return api.CauseStaleRules
	}
	return api.CauseNoProxy
}

func describe(what string, a checkpod.Attempt) string {
	return fmt.Sprintf("%s at %s %.60s", what, a.Address, a.Outcome)
}

func families(attempts []checkpod.Attempt) string {
	var names []string
	for _, a := range attempts {
		names = append(names, string(facts.FamilyOf(a.Address.Addr())))
	}
	return strings.Join(slices.Compact(names), " and ")
}
