package faults

import (
	"slices"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/lab"
)

// Quick holds the faults that are named within 45 s, and that stay on their own node.
var Quick = slices.Concat(kernelFaults, firewallFaults, routeFaults, pathFaults, dnsFaults, proxyFaults)

// Slow holds the faults that take minutes to be named or staged, and those that need the cluster to themselves.
var Slow = slices.Concat(stalledProxyFaults, clusterFaults)

var kernelFaults = []Fault{
	{ // openshift/origin#9931
		name: "ForwardingOff", layout: Routed, inject: sysctlOff("ipv4/ip_forward"), request: toOtherNode,
		cause: api.CauseForwardingOff, evidence: `ip_forward`,
	},
	{
		name: "ForwardingOffOnTheUplink", layout: Routed, inject: sysctlOff("ipv4/conf/eth0/forwarding"), request: toOtherNode,
		cause: api.CauseForwardingOff, evidence: `eth0.forwarding`,
	},
	{
		name: "ForwardingOffForIPv6", layout: DualStack, inject: sysctlOff("ipv6/conf/all/forwarding"), request: overIPv6,
		cause: api.CauseForwardingOff, evidence: `ipv6.conf.all.forwarding`,
	},
	{ // kelseyhightower/kubernetes-the-hard-way#561
		name: "BridgeSkipsNetfilter", layout: Bridged, inject: startsNeighbour(sysctlOff("bridge/bridge-nf-call-iptables")), request: toSameNode,
		cause: api.CauseBridgeSkipsNetfilter, evidence: `bridge-nf-call-iptables`,
	},
	{ // No second probe pod runs here, so the hairpin has to fail. The agent does not read this setting, and must not guess.
		name: "BridgePortsIsolated", layout: Bridged, inject: bridgePorts("isolated on", "isolated off"), request: toSameNode,
		cause: api.CauseUnknown, evidence: `no fault was found`,
	},
	{
		name: "HairpinOff", layout: Bridged, inject: bridgePorts("hairpin off", "hairpin on"), request: toItself,
		cause: api.CauseHairpinOff, evidence: `(?i)hairpin`,
	},
	{
		name: "BridgeDown", layout: Bridged, request: toOtherNode,
		inject: scripts("ip link set "+lab.BridgeName+" down", "ip link set "+lab.BridgeName+" up"),
		cause:  api.CauseInterfaceDown, evidence: lab.BridgeName,
	},
	{
		name: "StrictReversePathFilter", layout: Routed, inject: strictOnAsymmetricPath, request: toOtherNode,
		cause: api.CauseReversePathFilter, evidence: `rp_filter`,
	},
}

var firewallFaults = []Fault{
	{ // Docker sets this policy. kubernetes/kubernetes#39823
		name: "ForwardPolicyDrop", layout: Routed, inject: dropPolicy("iptables"), request: toOtherNode,
		cause: api.CauseLocalFirewall, evidence: `FORWARD`,
	},
	{
		name: "ForwardPolicyDropInLegacy", layout: DualStack, inject: dropPolicy("iptables-legacy"), request: toOtherNode,
		cause: api.CauseLocalFirewall, evidence: `legacy.*FORWARD|FORWARD.*legacy`,
	},
	{
		name: "ForwardPolicyDropForIPv6", layout: DualStack, inject: dropPolicy("ip6tables"), request: overIPv6,
		cause: api.CauseLocalFirewall, evidence: `FORWARD`,
	},
	{
		name: "ForwardPolicyDropOnABridge", layout: Bridged, inject: dropPolicy("iptables"), request: toSameNode,
		cause: api.CauseLocalFirewall, evidence: `FORWARD`,
	},
	{
		name: "ForwardRejects", layout: Routed, request: toOtherNode,
		inject: rule("iptables -A FORWARD -j REJECT --reject-with icmp-host-prohibited"),
		cause:  api.CauseLocalFirewall, evidence: `(?i)FORWARD.*reject|reject.*FORWARD`,
	},
	{
		name: "NFTablesPolicyDrop", layout: DualStack, request: toOtherNode,
		inject: nftTable("inet hardened", "chain passing { type filter hook forward priority 0; policy drop; ct state established accept; }"),
		cause:  api.CauseLocalFirewall, evidence: `passing`,
	},
	{
		name: "NFTablesZoneRejects", layout: DualStack, request: toOtherNode,
		inject: nftTable("inet firewalld", `chain public { tcp dport 22 accept; reject with icmpx admin-prohibited; }
			chain filter_FORWARD { type filter hook forward priority 10; ct state established accept; jump public; }`),
		cause: api.CauseLocalFirewall, evidence: `public`,
	},
	{
		name: "RawDropsTheServiceRange", layout: Routed, request: toAPI,
		inject: rule("iptables -t raw -A PREROUTING -d " + lab.ServiceCIDR + " -j DROP"),
		cause:  api.CauseLocalFirewall, evidence: `PREROUTING`,
	},
	{
		name: "OutputDropsTheServiceRange", layout: Routed, request: toAPIFromHost,
		inject: rule("iptables -t raw -A OUTPUT -d " + lab.ServiceCIDR + " -j DROP"),
		cause:  api.CauseLocalFirewall, evidence: `OUTPUT`,
	},
	{ // A VPN client drops all that comes from its range by another interface. tailscale/tailscale#1381
		name: "VPNDropsTheAnswers", layout: Routed, request: byName,
		inject: scripts(`iptables -N vpn-input; iptables -A vpn-input ! -i vpn0 -s $FAR -j DROP; iptables -I INPUT -j vpn-input; iptables -I FORWARD -j vpn-input`,
			`iptables -D INPUT -j vpn-input; iptables -D FORWARD -j vpn-input; iptables -F vpn-input; iptables -X vpn-input`),
		cause: api.CauseLocalFirewall, evidence: `vpn-input`,
	},
	{
		name: "FirewallDropsOnlyDNS", layout: Bridged, inject: rule("iptables -I FORWARD -p udp --dport 53 -j DROP"), request: byName,
		cause: api.CauseLocalFirewall, evidence: `FORWARD`,
	},
	{
		name: "PodTrafficNotTracked", layout: DualStack, inject: rule("iptables -t raw -A PREROUTING -s $PODS -j NOTRACK"), request: toOtherNode,
		cause: api.CauseNotTracked, evidence: `PREROUTING`,
	},
	{
		name: "NATRuleRedirectsToADeadProxy", layout: Routed, request: toOtherNode,
		inject: rule("iptables -t nat -I PREROUTING -p tcp --dport 80 -j REDIRECT --to-ports 3128"),
		cause:  api.CauseForeignNAT, evidence: `PREROUTING`,
	},
	{
		name: "NATRuleLeadsToAnImpostor", layout: DualStack, inject: impostor, request: toAPI,
		cause: api.CauseWrongServer, evidence: `certificate`,
	},
}

var routeFaults = []Fault{
	{
		name: "NoRouteToTheServiceRange", layout: Routed, inject: route("unreachable " + lab.ServiceCIDR), request: toAPIFromHost,
		cause: api.CauseNoRoute, evidence: `10\.96\.`,
	},
	{ // A connection to a ClusterIP gets a source address that the cluster cannot answer. kubernetes/kubernetes#41549
		name: "DefaultRouteOnAnotherInterface", layout: Routed, request: toAPIFromHost,
		inject: scripts(`ip link add uplink type veth peer name modem; ip link set uplink up; ip link set modem up; ip address add 192.0.2.15/24 dev uplink
			for range in 10.99.0.0/24 `+lab.PodCIDR+`; do ip route replace $range via `+lab.RouterIP+` dev eth0 onlink; done
			ip route replace default via 192.0.2.2 dev uplink`,
			`ip route replace default via `+lab.RouterIP+` dev eth0 onlink; ip link delete uplink; ip route del 10.99.0.0/24; ip route del `+lab.PodCIDR),
		cause: api.CauseWrongRoute, evidence: `192\.0\.2\.15`,
	},
	{
		name: "BlackholeRouteToAnotherNode", layout: Routed, inject: route("blackhole $FAR"), request: toOtherNode,
		cause: api.CauseWrongRoute, evidence: `blackhole 10\.244\.`,
	},
}

// Nothing on the node shows these faults, so no firewall may be blamed.
var pathFaults = []Fault{
	{
		name: "OtherNodesCutOff", layout: Bridged, inject: cutPeers, request: toOtherNode,
		cause: api.CauseEndpointsUnreachable, evidence: `10\.244\.`,
	},
	{ // A cloud's source check passes the node's address, and not its pods'.
		name: "NetworkDropsPodAddresses", layout: Routed, inject: onRouter("ip saddr $PODS ip daddr $FAR"), request: toOtherNode,
		cause: api.CauseEndpointsUnreachable, evidence: `10\.244\.`,
	},
	{
		name: "APIServerCannotAnswerPods", layout: DualStack, inject: onRouter("ip saddr $PODS ip daddr " + lab.RouterIP), request: toAPI,
		cause: api.CauseNotMasqueraded, evidence: `answers the node's address 10\.180\.`,
	},
	{
		name: "OneDNSPodCutOff", layout: DualStack, inject: cutOneDNSPod, request: repeatedly(byName),
		cause: api.CauseSomeEndpointsUnreachable, evidence: `10\.244\.\d+\.\d+:53`,
	},
	{ // Connections open, and the TLS handshake stalls. flannel-io/flannel#1614
		name: "MTUStallsTheHandshake", layout: branch, inject: narrow(lab.RouterIP, 1300, 1300), request: toAPI,
		cause: api.CausePathMTU, evidence: `\b1(2\d\d|300)\b`, check: "default/kubernetes",
	},
	{
		name: "MTUHoleOnTheWayOut", layout: Routed, inject: narrow("$FAR", 1400, 1500), request: largeBothWays,
		cause: api.CausePathMTU, evidence: `\b1(3\d\d|400)\b`,
	},
	{
		name: "MTUHoleOnTheWayBack", layout: DualStack, inject: narrow("$FAR", 1500, 1400), request: largeBothWays,
		cause: api.CausePathMTU, evidence: `\b1(3\d\d|400)\b`,
	},
}

// The pods' resolver is a cache on the node, and cluster DNS itself stays healthy.
var dnsFaults = []Fault{
	{name: "DNSAnswersSERVFAIL", layout: branch, inject: cacheAnswers("SERVFAIL"), request: byName, cause: api.CauseDNSFails, evidence: `SERVFAIL`},
	{name: "DNSAnswersREFUSED", layout: branch, inject: cacheAnswers("REFUSED"), request: byName, cause: api.CauseDNSFails, evidence: `REFUSED`},
	{name: "DNSKnowsNoServices", layout: branch, inject: cacheAnswers("NXDOMAIN"), request: byName, cause: api.CauseDNSFails, evidence: `NXDOMAIN`},
	{name: "DNSCacheIsDead", layout: branch, inject: killCache, request: byName, cause: api.CauseDNSFails, evidence: `169\.254\.20\.10`},
}

var proxyFaults = []Fault{
	{ // A firewall service reloads. rancher/rke2#10469
		name: "RulesetFlushed", layout: DualStack, inject: flush("nft flush ruleset"), request: toAPI,
		cause: api.CauseRulesMissing, evidence: `kube-proxy`, repaired: true,
	},
	{
		name: "NATTableFlushed", layout: Routed, inject: flush("iptables -t nat -F"), request: toAPI,
		cause: api.CauseRulesMissing, evidence: `KUBE-SERVICES`, repaired: true,
	},
	{ // kube-proxy logs this for ever, and serves. kubernetes/kubernetes#85483
		name: "MetricsPortTaken", layout: Routed, inject: takeMetricsPort, request: toAPI,
		cause: api.CausePortTaken, evidence: `10368`,
	},
	{
		name: "ForeignRulesetFlushed", layout: foreign, prepare: proxyIn(lab.NFTables), inject: flushForeign("nft flush ruleset"), request: toUnchecked,
		cause: api.CauseRulesMissing, evidence: `kube-proxy`,
	},
	{
		name: "ForeignProxyGone", layout: foreign, prepare: proxyIn(lab.NFTables), inject: removeProxy, request: toUnchecked,
		cause: api.CauseNoProxy, evidence: `proxy`,
	},
	{
		name: "ForeignProxyDead", layout: foreign, prepare: proxyIn(lab.IPTables), inject: thenMove(killProxy), request: toUnchecked,
		cause: api.CauseStaleRules, evidence: `iptables mode`,
	},
	{
		name: "ForeignProxyForbidden", layout: foreign, prepare: proxyIn(lab.IPTables), inject: thenMove(forbidProxy), request: toUnchecked,
		cause: api.CauseProxyNotSynced, evidence: `kube-proxy`,
	},
	{ // A dead proxy's rules see the packets first, and break only a Service that is not checked. kubernetes/kubernetes#109811
		name: "LegacyRulesShadow", layout: foreign, prepare: proxyIn(lab.IPTables), request: toUnchecked,
		inject: thenMove(scripts("iptables-nft-save -t nat | iptables-legacy-restore", "iptables-legacy -t nat -F; iptables-legacy -t nat -X")),
		cause:  api.CauseShadowed, evidence: `legacy`,
	},
	{
		name: "NFTablesRulesShadow", layout: foreign, prepare: saveNFTablesRules, request: toUnchecked,
		inject: scripts("nft -f /run/dead.nft", "nft delete table ip kube-proxy"),
		cause:  api.CauseShadowed, evidence: `nftables`,
	},
}

var otherPorts = []string{"--metrics-bind-address=127.0.0.1:19249", "--healthz-bind-address=0.0.0.0:19256"}

// balancerAddress matches the address that a proxy dials.
const balancerAddress = `10\.224\.0\.2:\d+`

var stalledProxyFaults = []Fault{
	{ // The address that a Site pins for the API server is retired. cilium/cilium#22039
		name: "PinnedAddressRetired", layout: branch, inject: thenMove(retireBalancer), request: toUnchecked,
		cause: api.CauseProxyStalled, evidence: balancerAddress, limit: stalledLimit,
	},
	{
		name: "PinnedAddressSilent", layout: branch, inject: thenMove(silenceBalancer), request: toUnchecked,
		cause: api.CauseProxyStalled, evidence: balancerAddress, limit: stalledLimit,
	},
	{
		name: "ForeignAddressRetired", layout: foreign, prepare: proxyIn(lab.NFTables), inject: thenMove(retireBalancer), request: toUnchecked,
		cause: api.CauseProxyStalled, evidence: balancerAddress, limit: stalledLimit,
	},
	{
		name: "ForeignAddressRetiredOnOtherPorts", layout: foreign, prepare: proxyIn(lab.IPTables, otherPorts...), inject: thenMove(retireBalancer), request: toUnchecked,
		cause: api.CauseProxyStalled, evidence: balancerAddress, limit: stalledLimit,
	},
	{
		name: "ForeignProxyFrozen", layout: foreign, prepare: proxyIn(lab.IPTables), inject: thenMove(freezeProxy), request: toUnchecked,
		cause: api.CauseProxyStalled, evidence: `kube-proxy`, limit: stalledLimit,
	},
	{
		name: "ForeignProxyNeverOpensItsPorts", layout: foreign, prepare: proxyIn(lab.IPTables), inject: thenMove(retireBalancerAndRestart), request: toUnchecked,
		cause: api.CauseProxyNotSynced, evidence: `kube-proxy`, limit: stalledLimit,
	},
}

const scaleDNS = "scale --namespace=kube-system deployment/" + lab.DNSDeployment + " --replicas="

var clusterFaults = []Fault{
	{
		name: "NoPodNetwork", layout: Routed, inject: removePodNetwork, request: toOtherNode,
		cause: api.CauseNoPodNetwork, evidence: `(?i)CNI|network`,
	},
	{
		name: "KubeletNamesTheWrongResolver", layout: Routed, inject: wrongClusterDNS, request: byName,
		cause: api.CauseWrongResolver, evidence: `10\.96\.0\.53`,
	},
	{
		name: "CoreDNSScaledToZero", layout: Routed, inject: kubectl(scaleDNS+"0", scaleDNS+"2"), request: byName,
		cause: api.CauseNoEndpoints, evidence: `endpoint`, alone: true,
	},
	{
		name: "WrongTargetPort", layout: Routed, inject: wrongTargetPort, request: toOtherNode,
		cause: api.CauseEndpointsRefuse, evidence: `8081`, alone: true,
	},
	{
		name: "CheckedServiceDeleted", layout: Routed, inject: deleteService, request: toOtherNode,
		cause: api.CauseNoSuchService, evidence: `Service`, alone: true,
	},
}
