package podnet

// Reason is the state of a node's pod network, and the value of api.AnnotationNetworkReason.
type Reason string

// These reasons are no faults.
const (
	Connected  Reason = "Connected"
	Connecting Reason = "Connecting"
	Leaving    Reason = "Leaving"
	// Left is reported by a daemon that has removed all that it made.
	Left Reason = "Left"
)

// The coordinator finds these faults.
const (
	NoProviderCIDRs  Reason = "NoProviderCIDRs"
	PoolFull         Reason = "PoolFull"
	NoHub            Reason = "NoHub"
	NoHubAddress     Reason = "NoHubAddress"
	DuplicateKey     Reason = "DuplicateKey"
	DaemonNotRunning Reason = "DaemonNotRunning"
)

// A daemon finds these faults. The coordinator finds RangeOverlap too.
const (
	RangeOverlap   Reason = "RangeOverlap"
	HubUnreachable Reason = "HubUnreachable"
	NoDevice       Reason = "NoDevice"
	ForeignCNI     Reason = "ForeignCNI"
)

// Problem is a Reason, with what was seen.
type Problem struct {
	Reason  Reason `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

var remedies = map[Reason]string{
	Connected:        "Nothing to do.",
	Connecting:       "Wait for the node's daemon to reach the hub. If that lasts, see what its pod says: kubectl mooring explain NODE.",
	Leaving:          "Wait for the node's daemon to remove the network. If the machine is gone for good: kubectl mooring retire NODE.",
	NoProviderCIDRs:  "Set podNetwork.providerCIDRs in mooring-config to the range of the provider's pods.",
	PoolFull:         "Delete the Nodes of machines that are gone. The pool can be changed only while it has no members.",
	NoHub:            "See why no pod of the Deployment mooring-hub is Ready. It needs a node that may run the coordinator. Deleting it makes a new one, with a new key.",
	NoHubAddress:     "Wait for the provider to give the Service mooring-hub an address, or set podNetwork.hubAddress in mooring-config.",
	DuplicateKey:     "Wait for the daemon to make a new key. If this returns, the two machines share /run/mooring, or one is copying the other.",
	DaemonNotRunning: "See why the pod mooring-network does not run on this node: kubectl mooring explain NODE.",
	RangeOverlap:     "Choose a podNetwork.cidr or podNetwork.providerCIDRs in mooring-config that leaves out the network named, or renumber that network.",
	HubUnreachable:   "Let the node send UDP to the address named, and let the answers back in. It needs no inbound port.",
	NoDevice:         "Give the node a kernel with nftables, and with WireGuard or /dev/net/tun.",
	ForeignCNI:       "Keep the other CNI's DaemonSet off this node and delete the file named, or take the node out of this Site.",
}

// Remedy says what an operator can do next. It is empty for a reason that no Node is given.
func (r Reason) Remedy() string { return remedies[r] }

// IsFault reports whether the reason needs somebody's attention.
func (r Reason) IsFault() bool {
	return r.Remedy() != "" && r != Connected && r != Connecting && r != Leaving
}
