// Package firewall finds what in a machine's firewall would stop a node's traffic, and removes Kubernetes' own
// rules from a machine that leaves. It reads the rules and evaluates them, and sends no packet.
package firewall

import "net/netip"

// Traffic describes the node that the machine is, or is about to be.
type Traffic struct {
	NodeAddress, APIServer netip.Addr
	// PodRanges may be empty. Pods then count as blocked only if they are blocked whatever their addresses.
	PodRanges  []netip.Prefix
	ClusterDNS []netip.Addr
}

// Block is one firewall's hold on one kind of traffic. Both fields are sentences.
type Block struct{ Problem, Remedy string }
