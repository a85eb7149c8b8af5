// Package facts defines the document that the agent keeps on its Node.
//
// An absent field is unknown, while an empty one means that the agent found nothing. So a nil Cloud, Proxies
// or Labels never justifies removing anything. The document has no timestamps or counters, so it changes only
// when the host does.
package facts

import (
	"net/netip"
	"path"
	"slices"

	"github.com/mooring-dev/mooring/api"
)

// Version is increased only for a change that an older reader would misread.
const Version = 1

// Facts is what the agent saw on its host.
type Facts struct {
	Version int `json:"version"`
	// BootID is the kernel's boot ID. The proxies in facts from an earlier boot are out of date.
	BootID string `json:"bootID"`
	// AgentVersion is the release of the agent that wrote the facts.
	AgentVersion string `json:"agentVersion,omitempty"`

	Cloud    *Cloud            `json:"cloud,omitzero"`
	Proxies  []Proxy           `json:"proxies,omitzero"`
	Labels   map[string]string `json:"labels,omitzero"`
	Checks   []Check           `json:"checks,omitempty"`
	Warnings []Warning         `json:"warnings,omitempty"`

	// ServiceOverlap is absent if the agent has found none. It keeps its last value while the agent cannot look.
	ServiceOverlap Overlap `json:"serviceOverlap,omitzero"`
	// LostAddress is an InternalIP of the Node that the host does not have, as after a new DHCP lease.
	LostAddress netip.Addr `json:"lostAddress,omitzero"`

	// ManagedDataplanes lists where the managed proxy has written rules during this boot. The agent records this
	// because the kernel does not say who wrote a rule.
	ManagedDataplanes []Dataplane `json:"managedDataplanes,omitempty"`
	// ManagedNodeUID is the UID of the Node that had the managed label when those rules were written. It
	// distinguishes a Node whose label was removed from one that was re-created without it.
	ManagedNodeUID string `json:"managedNodeUID,omitempty"`
	// ForeignBeforeBoot is set if a foreign proxy ran before the last reboot, and so may still be about to start.
	ForeignBeforeBoot bool `json:"foreignBeforeBoot,omitempty"`
}

// Proxy is one Service proxy, or the rules that one has left behind.
type Proxy struct {
	Name    ProxyName `json:"name"`
	Mode    Mode      `json:"mode,omitempty"`
	Backend Backend   `json:"backend,omitempty"`
	State   State     `json:"state"`
	Managed bool      `json:"managed"`
	// Revision identifies the pod template of a running managed proxy; see api.RevisionDir. It is empty if the
	// proxy does not report one.
	Revision string `json:"revision,omitempty"`
	// Problem is set if the proxy runs and is seen not to do its job. Detail is what was seen.
	Problem api.Cause `json:"problem,omitempty"`
	Detail  string    `json:"detail,omitempty"`
}

// Description names the proxy in a sentence, as in "the managed kube-proxy in iptables mode (nft)".
func (p Proxy) Description() string {
	text := string(p.Name)
	if p.Managed {
		text = "the managed " + text
	}
	if p.Mode != "" {
		text += " in " + string(p.Mode) + " mode"
	}
	if p.Backend != "" {
		text += " (" + string(p.Backend) + ")"
	}
	return text
}

// Dataplane is a place in the kernel where a proxy keeps its rules.
type Dataplane struct {
	Mode    Mode    `json:"mode"`
	Backend Backend `json:"backend,omitempty"`
}

// Overlap is a network of the host that shares addresses with a Service range. kube-proxy's nftables mode drops
// new connections to every address in that range that is not a ClusterIP.
type Overlap struct {
	Network netip.Prefix `json:"network"`
	// Link is the interface that leads to the network. It is empty for a route that names none.
	Link         string       `json:"link,omitempty"`
	ServiceRange netip.Prefix `json:"serviceRange"`
}

// String describes the overlap, and returns "" for the zero value.
func (o Overlap) String() string {
	if o == (Overlap{}) {
		return ""
	}
	network := o.Network.String()
	if o.Link != "" {
		network += " on " + o.Link
	}
	return network + " overlaps the Service range " + o.ServiceRange.String()
}

// ProxyName names a program that can proxy Services.
type ProxyName string

// The proxies that the agent knows.
const (
	KubeProxy  ProxyName = "kube-proxy"
	Cilium     ProxyName = "cilium"
	Calico     ProxyName = "calico"
	KubeRouter ProxyName = "kube-router"
	Antrea     ProxyName = "antrea"
	OVN        ProxyName = "ovn"
)

// Mode is the kernel feature with which a proxy forwards.
type Mode string

// The modes.
const (
	ModeIPTables Mode = "iptables"
	ModeNFTables Mode = "nftables"
	ModeIPVS     Mode = "ipvs"
	ModeEBPF     Mode = "ebpf"
)

// Backend is one of the two implementations of iptables. The rules of both apply at the same time.
type Backend string

// The iptables back ends.
const (
	BackendLegacy Backend = "legacy"
	BackendNFT    Backend = "nft"
)

// State says whether a proxy is running and serving.
type State string

const (
	// Live means that the proxy runs and has programmed Services.
	Live State = "live"
	// Starting means that the proxy runs, but has not synced, cannot be shown to have, or has lost its rules.
	Starting State = "starting"
	// Stale means that the proxy's rules are in the kernel, but it is not running.
	Stale State = "stale"
	// Installed means that a network plugin is present, but is not known to proxy Services.
	Installed State = "installed"
)

// Family is an IP family, spelled as in a Service.
type Family string

// The IP families.
const (
	IPv4 Family = "IPv4"
	IPv6 Family = "IPv6"
)

// FamilyOf returns the family of an address.
func FamilyOf(ip netip.Addr) Family {
	if ip.Unmap().Is4() {
		return IPv4
	}
	return IPv6
}

// APIService is the Check.Service of the API server's own ClusterIP.
const APIService = "default/kubernetes"

// Resolver is the Check.Service of the pods' DNS server, where that is not a Service.
const Resolver = "resolver"

// Origin is the network namespace that a check's packets start from.
type Origin string

// The origins.
const (
	FromHost Origin = ""
	FromPod  Origin = "pod"
)

// Check is the verdict on one Service in one IP family, from one origin.
type Check struct {
	// Service is NAMESPACE/NAME, or Resolver.
	Service string `json:"service"`
	Family  Family `json:"family"`
	From    Origin `json:"from,omitempty"`
	// Address is the ClusterIP and port.
	Address string    `json:"address"`
	Cause   api.Cause `json:"cause"`
	// Detail is the evidence for the Cause. It holds no counter or time, so it stays the same while the fault does.
	Detail string `json:"detail,omitempty"`
}

// NeedsNeighbour reports whether the check leads to a second probe pod, which the node gets only while it has such a check.
func (c Check) NeedsNeighbour() bool {
	return c.From == FromPod && path.Base(c.Service) == api.NeighbourName
}

// Source names the part of the facts that a Warning is about.
type Source string

// The sources.
const (
	SourceBootID  Source = "bootID"
	SourceCloud   Source = "cloud"
	SourceProxies Source = "proxies"
	SourceLabels  Source = "labels"
	SourceChecks  Source = "checks"
	SourceOverlap Source = "serviceOverlap"
)

// Warning says why something is unknown or was skipped.
type Warning struct {
	Source  Source `json:"source"`
	Message string `json:"message"`
}

// Foreign returns the first proxy that Mooring does not manage and that is in one of the states.
func (f *Facts) Foreign(states ...State) (Proxy, bool) { return f.find(false, states) }

// Ours returns the first managed proxy that is in one of the states.
func (f *Facts) Ours(states ...State) (Proxy, bool) { return f.find(true, states) }

func (f *Facts) find(managed bool, states []State) (Proxy, bool) {
	if f != nil {
		for _, p := range f.Proxies {
			if p.Managed == managed && slices.Contains(states, p.State) {
				return p, true
			}
		}
	}
	return Proxy{}, false
}
