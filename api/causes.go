package api

// Cause is the result of a ClusterIP check. It is also the reason of the Node
// condition ClusterIPReachable.
type Cause string

// The causes that the agent reports.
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
	CauseInterfaceDown            Cause = "InterfaceDown"
	CauseReversePathFilter        Cause = "ReversePathFilter"
	CauseConntrackFull            Cause = "ConntrackFull"
	CauseNotTracked               Cause = "NotTracked"
	CauseForeignNAT               Cause = "ForeignNAT"
	CauseNotMasqueraded           Cause = "NotMasqueraded"
	CauseWrongResolver            Cause = "WrongResolver"
	// CauseUnknown is a check that failed for none of the causes above.
	CauseUnknown Cause = "Unknown"
)

// The causes that the coordinator gives when it has no current result from the agent.
const (
	CauseAgentNotRunning Cause = "AgentNotRunning"
	CauseNotChecked      Cause = "NotChecked"
)

// fromDebugPod ends a remedy that changes the host. The pod needs no SSH and no pod network, and without -it
// no connection from the API server to the node either.
const fromDebugPod = " from a debug pod: kubectl debug node/NODE --profile=sysadmin --image=busybox -- chroot /host COMMAND"

var causeRemedies = map[Cause]string{
	CauseReachable:                "Nothing to do.",
	CauseNoRoute:                  "Add a default route, or one that covers the Service range," + fromDebugPod,
	CauseNoProxy:                  "Find out why nothing proxies this node: kubectl mooring explain NODE.",
	CauseStaleRules:               "The proxy that wrote these rules is gone: start it again, or let Mooring take over.",
	CauseProxyNotSynced:           "Give the proxy an API address that the node can reach (for the managed one, the Site's spec.apiServer), and the right to list Services.",
	CauseShadowed:                 "Delete the dead proxy's rules, and leave those of the live one," + fromDebugPod,
	CauseNoEndpoints:              "The node is not at fault: give the Service a ready endpoint.",
	CauseEndpointsUnreachable:     "Open the path from this node to the endpoints named, in the CNI, the VPN or the network between them.",
	CauseSomeEndpointsUnreachable: "Fix the network path to the endpoints named, or the endpoints themselves.",
	CauseLocalFirewall:            "Accept the pod and Service ranges, or the tunnel's port, ahead of the rule named" + fromDebugPod,
	CauseWrongServer:              "Something else answers on this address: remove the NAT rule or the local network that overlaps the Service range" + fromDebugPod,
	CauseProxyStalled:             "The proxy misses every change: correct the API address that it dials (for the managed one, the Site's spec.apiServer), or delete its pod.",
	CauseRulesMissing:             "Mooring restarts its own proxy; delete the pod of any other. Then stop whatever flushes the node's rules.",
	CausePortTaken:                "Stop the program named, or move it to another port: in its pod's spec, or" + fromDebugPod,
	CauseNoPodNetwork:             "Install a CNI that runs on this node, or set spec.podNetwork.enabled on its Site.",
	CauseProbeNotRunning:          "Find out why the probe's pod does not run on this node: kubectl mooring explain NODE.",
	CauseNoSuchService:            "The node is not at fault: create the Service, or correct its name in checks.services.",
	CauseEndpointsRefuse:          "The node is not at fault: set the Service's targetPort to the port that its pods listen on.",
	CauseDNSFails:                 "The path works, and the DNS server does not: restart its pods, or correct its config or its access to the API server.",
	CausePathMTU:                  "Lower the MTU of the pod network to the size named, or let ICMP through on that path.",
	CauseForwardingOff:            "Set the sysctl named to 1, also in /etc/sysctl.d," + fromDebugPod,
	CauseBridgeSkipsNetfilter:     "Load br_netfilter, and set the sysctl named to 1," + fromDebugPod,
	CauseHairpinOff:               "Set hairpinMode to true in the CNI's config, then recreate the node's pods.",
	CauseWrongRoute:               "Route the Service range and the endpoints through the interface that leads to the cluster" + fromDebugPod,
	CauseInterfaceDown:            "Delete the pod of the CNI or VPN that owns the interface named, or bring it up" + fromDebugPod,
	CauseReversePathFilter:        "Set the sysctl named to 2, or route both directions through one interface," + fromDebugPod,
	CauseConntrackFull:            "Find the pod that opens so many connections, or raise net.netfilter.nf_conntrack_max" + fromDebugPod,
	CauseNotTracked:               "Exempt the pod and Service ranges from the rule named" + fromDebugPod,
	CauseForeignNAT:               "Exempt the pod and Service ranges from the NAT rule named" + fromDebugPod,
	CauseNotMasqueraded:           "Switch on masquerading in the CNI's config, or give the endpoints' network a route back to this node's pods.",
	CauseWrongResolver:            "Run the node's DNS cache on this node too. Or give the kubelet's clusterDNS the address that answers, and recreate the node's pods, the probe included.",
	CauseUnknown:                  "Nothing on the node was seen to cause this. Compare with other nodes (kubectl mooring check), then look at NetworkPolicies and the network between them.",
	CauseAgentNotRunning:          "Check that the node is online, and that the agent's pod runs on it.",
	CauseNotChecked:               "Wait for the agent's first check. If none comes, set the Site's spec.apiServer to an address that the node can reach.",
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
