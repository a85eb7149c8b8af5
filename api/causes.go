package api

// Cause is the result of a ClusterIP check. It is also the reason of the Node
// condition ClusterIPReachable.
type Cause string

// The causes that the agent reports, in the order in which it tests for them.
const (
	CauseReachable                Cause = "Reachable"
	CauseNoRoute                  Cause = "NoRoute"
	CauseNoProxy                  Cause = "NoProxy"
	CauseStaleRules               Cause = "StaleRules"
	CauseProxyNotSynced           Cause = "ProxyNotSynced"
	CauseShadowed                 Cause = "Shadowed"
	CauseNoEndpoints              Cause = "NoEndpoints"
	CauseEndpointsUnreachable     Cause = "EndpointsUnreachable"
	CauseSomeEndpointsUnreachable Cause = "SomeEndpointsUnreachable"
	CauseLocalFirewall            Cause = "LocalFirewall"
	CauseWrongServer              Cause = "WrongServer"
	CauseProxyStalled             Cause = "ProxyStalled"
	CauseRulesMissing             Cause = "RulesMissing"
	CausePortTaken                Cause = "PortTaken"
	CauseNoPodNetwork             Cause = "NoPodNetwork"
	CauseProbeNotRunning          Cause = "ProbeNotRunning"
	CauseNoSuchService            Cause = "NoSuchService"
	CauseEndpointsRefuse          Cause = "EndpointsRefuse"
	CauseDNSFails                 Cause = "DNSFails"
	CausePathMTU                  Cause = "PathMTU"
	CauseForwardingOff            Cause = "ForwardingOff"
	CauseBridgeSkipsNetfilter     Cause = "BridgeSkipsNetfilter"
	CauseHairpinOff               Cause = "HairpinOff"
	CauseWrongRoute               Cause = "WrongRoute"
	// CauseUnknown is a check that failed for none of the causes above.
	CauseUnknown Cause = "Unknown"
)

// The causes that the coordinator gives when it has no current result from the agent.
const (
	CauseAgentNotRunning Cause = "AgentNotRunning"
	CauseNotChecked      Cause = "NotChecked"
)

var causeRemedies = map[Cause]string{
	CauseReachable:                "Nothing to do.",
	CauseNoRoute:                  "Give the node a default route, or a route that covers the Service range.",
	CauseNoProxy:                  "Find out why nothing proxies this node: kubectl mooring explain NODE.",
	CauseStaleRules:               "The proxy that wrote these rules is gone: start it again, or let Mooring take over.",
	CauseProxyNotSynced:           "Read the proxy's log: it cannot reach the API server, or may not list Services.",
	CauseShadowed:                 "Delete the dead proxy's rules, and leave those of the live one.",
	CauseNoEndpoints:              "The node is not at fault: give the Service a ready endpoint.",
	CauseEndpointsUnreachable:     "Fix the network path from this node to the Service's endpoints.",
	CauseSomeEndpointsUnreachable: "Fix the network path to the endpoints named, or the endpoints themselves.",
	CauseLocalFirewall:            "Let the node's firewall pass traffic to the Service range.",
	CauseWrongServer:              "Something else answers on this address: look for a local network or NAT rule that overlaps the Service range.",
	CauseProxyStalled:             "Fix the address that the proxy dials, or the path to it: it works from old rules, and misses every change.",
	CauseRulesMissing:             "Mooring restarts its own proxy; delete the pod of any other. Then stop whatever flushes the node's rules.",
	CausePortTaken:                "Move the program named to another port.",
	CauseNoPodNetwork:             "Install a CNI that runs on this node.",
	CauseProbeNotRunning:          "Find out why the probe's pod does not run on this node: kubectl mooring explain NODE.",
	CauseNoSuchService:            "The node is not at fault: create the Service, or correct its name in checks.services.",
	CauseEndpointsRefuse:          "The node is not at fault: set the Service's targetPort to the port that its pods listen on.",
	CauseDNSFails:                 "The DNS server is reached, and answers with an error: read its log.",
	CausePathMTU:                  "Lower the MTU of the pod network to the size named, or let ICMP through on that path.",
	CauseForwardingOff:            "Set the sysctl named to 1, and find what switches it off.",
	CauseBridgeSkipsNetfilter:     "Load br_netfilter, and set the sysctl named to 1.",
	CauseHairpinOff:               "Set hairpinMode in the CNI's config.",
	CauseWrongRoute:               "Add a route for the Service range through the interface that leads to the cluster.",
	CauseUnknown:                  "Read the agent's log on this node.",
	CauseAgentNotRunning:          "Check that the node is online, and that the agent's pod runs on it.",
	CauseNotChecked:               "Wait for the agent's first check. If none comes, read its log.",
}

// Remedy says what an operator can do next. It is empty for an unknown cause.
func (c Cause) Remedy() string { return causeRemedies[c] }

// Outcome is what a Cause says about a node.
type Outcome int8

// The outcomes, from best to worst.
const (
	// OutcomeWorks means that packets went there and back.
	OutcomeWorks Outcome = iota
	// OutcomeServiceFault means that the Service fails on every node, which says nothing about this one.
	OutcomeServiceFault
	// OutcomeUnknown means that nothing was seen.
	OutcomeUnknown
	// OutcomeNodeFault means that the Service fails from this node.
	OutcomeNodeFault
)

// Outcome takes a Cause that this release does not know for a fault of the node.
func (c Cause) Outcome() Outcome {
	switch c {
	case CauseReachable:
		return OutcomeWorks
	case CauseNoEndpoints, CauseNoSuchService, CauseEndpointsRefuse:
		return OutcomeServiceFault
	case CauseProbeNotRunning, CauseAgentNotRunning, CauseNotChecked:
		return OutcomeUnknown
	default:
		return OutcomeNodeFault
	}
}
