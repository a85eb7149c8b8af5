package check

import (
	"encoding/json"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"

	"github.com/mooring-dev/mooring/internal/probe"
	"github.com/mooring-dev/mooring/internal/probe/checkpod"
	"github.com/mooring-dev/mooring/internal/simulate"
)

func TestCauses(t *testing.T) {
	address := netip.MustParseAddrPort("10.96.0.9:80")
	attempts := func(outcomes ...probe.Outcome) (all []checkpod.Attempt) {
		for _, outcome := range outcomes {
			all = append(all, checkpod.Attempt{Address: address, Outcome: outcome})
		}
		return all
	}
	fresh := func(outcomes ...probe.Outcome) checkpod.Report {
		return checkpod.Report{NewService: attempts(outcomes...)}
	}
	failing := func(endpoints ...probe.Outcome) checkpod.Report {
		return checkpod.Report{NewService: attempts(probe.Answered), Service: attempts(probe.TimedOut), Endpoints: attempts(endpoints...)}
	}
	live, stale := facts.Proxy{State: facts.Live}, facts.Proxy{State: facts.Stale}
	backed := &Service{endpoints: []netip.AddrPort{address, address}}

	for name, tc := range map[string]struct {
		proxies []facts.Proxy
		agent   api.Cause
		service *Service
		report  checkpod.Report
		verdict Verdict
		cause   api.Cause
	}{
		"an empty report":           {verdict: Unchecked},
		"a report that skips half":  {service: backed, report: fresh(probe.Answered), verdict: Unchecked},
		"one family of two":         {proxies: []facts.Proxy{}, report: fresh(probe.Answered, probe.NoRoute), verdict: Failed, cause: api.CauseNoRoute},
		"a stranger":                {report: fresh(probe.WrongServer), verdict: Failed, cause: api.CauseWrongServer},
		"unknown proxies":           {report: fresh(probe.TimedOut), verdict: Failed, cause: api.CauseUnknown},
		"a proxy that is starting":  {proxies: []facts.Proxy{stale, {State: facts.Starting}}, report: fresh(probe.TimedOut), verdict: Failed, cause: api.CauseProxyNotSynced},
		"a live proxy that lags":    {proxies: []facts.Proxy{live}, agent: api.CauseReachable, report: fresh(probe.TimedOut), verdict: Failed, cause: api.CauseUnknown},
		"the agent knows more":      {proxies: []facts.Proxy{live}, agent: api.CauseLocalFirewall, report: fresh(probe.TimedOut), verdict: Failed, cause: api.CauseLocalFirewall},
		"no endpoints":              {service: &Service{}, report: failing(), verdict: Failed, cause: api.CauseNoEndpoints},
		"no local endpoints":        {service: &Service{endpoints: backed.endpoints, local: true}, report: failing(probe.Answered), verdict: Failed, cause: api.CauseNoEndpoints},
		"all endpoints cut off":     {service: backed, report: failing(probe.TimedOut, probe.Refused), verdict: Failed, cause: api.CauseEndpointsUnreachable},
		"one endpoint cut off":      {service: backed, report: failing(probe.Answered, probe.TimedOut), verdict: Failed, cause: api.CauseSomeEndpointsUnreachable},
		"stale rules prove nothing": {proxies: []facts.Proxy{live, stale}, service: backed, report: failing(probe.Answered), verdict: Failed, cause: api.CauseUnknown},
		"a wrong targetPort":        {service: backed, report: failing(probe.Refused, probe.Refused), verdict: Failed, cause: api.CauseEndpointsRefuse},
		"the agent sees the rule":   {proxies: []facts.Proxy{live}, agent: api.CauseLocalFirewall, service: backed, report: failing(probe.Answered), verdict: Failed, cause: api.CauseLocalFirewall},
		"only the ClusterIP fails":  {proxies: []facts.Proxy{live}, service: backed, report: failing(probe.Answered), verdict: Failed, cause: api.CauseUnknown},
	} {
		message, _ := json.Marshal(tc.report)
		node := &simulate.Node{AgentRuns: true, CurrentFacts: &facts.Facts{Proxies: tc.proxies}, Reach: simulate.Reach{Cause: tc.agent}}
		if tc.agent != "" && tc.agent != api.CauseReachable {
			node.Reach.Status = metav1.ConditionFalse
		}
		if got := reportResult(node, &corev1.ContainerStateTerminated{Message: string(message)}, tc.service).WithAgent(node); got.Verdict != tc.verdict || got.Cause != tc.cause {
			t.Errorf("%s: got %+v, want %s %s", name, got, tc.verdict, tc.cause)
		}
	}
}

func TestAPodThatNeverReportsIsUnchecked(t *testing.T) {
	creating := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
		Name: containerName, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}},
	}}}}
	if got, final := podResult(&simulate.Node{}, creating, nil, false); final {
		t.Errorf("a pod that is starting was given up: %+v", got)
	}
	for want, pod := range map[string]*corev1.Pod{
		"something deleted its pod":                 nil,
		"its kubelet did not report in time":        {},
		"its pod does not start: ContainerCreating": creating,
		"the kubelet refused its pod: OutOfpods":    {Status: corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfpods"}},
	} {
		if got, final := podResult(&simulate.Node{}, pod, nil, true); !final || got.Verdict != Unchecked || got.Detail != want {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
}

// A node writes the message.
func FuzzMessage(f *testing.F) {
	seed := []checkpod.Attempt{{Address: netip.MustParseAddrPort("10.96.0.9:80"), Outcome: probe.Answered}}
	message, _ := json.Marshal(checkpod.Report{NewService: seed, Service: seed, Endpoints: seed})
	f.Add(string(message))
	f.Fuzz(func(t *testing.T, message string) {
		for _, service := range []*Service{nil, {endpoints: []netip.AddrPort{seed[0].Address}}} {
			result := reportResult(&simulate.Node{}, &corev1.ContainerStateTerminated{Message: message}, service)
			if (result.Verdict == Failed) != (result.Cause.Remedy() != "") {
				t.Errorf("got %+v", result)
			}
		}
	})
}
