package check

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/simulate"
)

// WithAgent adds the verdict of the node's agent. The new Service proves that the proxy is current, but its
// traffic stays on the node. The agent's checks are what cover pods, DNS, other nodes, TLS and large packets.
func (r Result) WithAgent(n *simulate.Node) Result {
	reach := n.Reach
	switch {
	case r.Verdict == Passed && reach.Status == "":
		r.Detail += "; nothing else was checked, because the node has no agent"
	case r.Verdict == Passed && reach.Status == metav1.ConditionTrue:
		r.Detail += "; the agent's checks pass from the host"
		if n.CurrentFacts != nil && slices.ContainsFunc(n.CurrentFacts.Checks, func(c facts.Check) bool { return c.From == facts.FromPod }) {
			r.Detail += " and from a pod"
		}
	case r.Verdict == Passed && reach.Status != metav1.ConditionFalse:
		r.Verdict, r.Cause, r.Detail = Unchecked, reach.Cause, r.Detail+"; but: "+reach.Message
	case reach.Status == metav1.ConditionFalse:
		if r.Verdict != Failed || r.Cause == api.CauseUnknown {
			r.Cause = reach.Cause
		}
		r.Verdict, r.Detail = Failed, r.Detail+"; the agent reports: "+reach.Message
	}
	return r
}
