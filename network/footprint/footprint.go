// Package footprint names all that the pod network's daemon leaves on a host, and removes it.
// The daemon does that when its node leaves, and mooring-node when it resets a machine.
package footprint

const (
	// HubLink leads to the hub, and LANLink to the other nodes of a Site.
	HubLink, LANLink = "mooring-hub", "mooring-lan"
	// Table is the nftables table, in the family ip.
	Table = "mooring-network"

	// RunDir holds the private key, the last member list, and the record of the pods' addresses. A boot empties it.
	RunDir = "/run/mooring"
	// ConfigDir and PluginDir are where container runtimes look for a CNI by default.
	ConfigDir, PluginDir = "/etc/cni/net.d", "/opt/cni/bin"
	// ConfigFile makes the node Ready.
	ConfigFile = ConfigDir + "/10-mooring.conflist"
	// PluginPrefix keeps our copies of the upstream plugins apart from anybody else's.
	PluginPrefix = "mooring-"

	// RouteProtocol marks our routes. The kernel and the common routing daemons leave this number free.
	RouteProtocol = 77
)

// Plugins are the upstream CNI plugins that an outside node gets.
var Plugins = []string{"ptp", "host-local", "portmap"}
