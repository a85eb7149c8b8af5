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
	CauseUnknown:                  "Read the agent's log on this node.",
	CauseAgentNotRunning:          "Check that the node is online, and that the agent's pod runs on it.",
	CauseNotChecked:               "Wait for the agent's first check. If none comes, read its log.",
}

// Remedy says what an operator can do next. It is empty for an unknown cause.
func (c Cause) Remedy() string { return causeRemedies[c] }
