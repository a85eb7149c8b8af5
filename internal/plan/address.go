package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// Addresses is what the cluster says about where its API server is. Any of it may be zero.
type Addresses struct {
	// KubeProxy and ClusterInfo come from the ConfigMaps of those names; see AddressFrom.
	KubeProxy, ClusterInfo state.APIServer
	// KubeProxyIsStale is set when that address is dead while ClusterInfo answers.
	KubeProxyIsStale bool
	// Own is the URL that the coordinator was configured with.
	Own string
	// Endpoints are the URLs in EndpointSlice default/kubernetes.
	Endpoints []string
	// ClusterIPs are those of Service default/kubernetes. A node with no proxy cannot use them.
	ClusterIPs []netip.Addr
}

// AddressConflict holds the addresses in kube-proxy's ConfigMap and in cluster-info when they differ.
// The first is the better source, but nothing updates it when the address changes.
type AddressConflict struct{ KubeProxy, ClusterInfo state.APIServer }

// Conflict returns the zero value if the two ConfigMaps agree, or if either is unusable.
func (a Addresses) Conflict() AddressConflict {
	if !a.usable(a.KubeProxy) || !a.usable(a.ClusterInfo) || a.KubeProxy.URL == a.ClusterInfo.URL {
		return AddressConflict{}
	}
	return AddressConflict{a.KubeProxy, a.ClusterInfo}
}

// AddressFrom reads the kubeconfig in a ConfigMap, which may be nil. It returns
// the zero value if that names no address.
func AddressFrom(cm *corev1.ConfigMap, source state.Source) state.APIServer {
	if cm == nil {
		return state.APIServer{}
	}
	kubeconfig, err := clientcmd.Load([]byte(cmp.Or(cm.Data["kubeconfig.conf"], cm.Data["kubeconfig"])))
	if err != nil || len(kubeconfig.Clusters) == 0 {
		return state.APIServer{}
	}
	cluster := kubeconfig.Clusters[slices.Min(slices.Collect(maps.Keys(kubeconfig.Clusters)))]
	if current := kubeconfig.Contexts[kubeconfig.CurrentContext]; current != nil {
		cluster = cmp.Or(kubeconfig.Clusters[current.Cluster], cluster)
	}
	server, err := state.NewAPIServer(cluster.Server, source)
	if err != nil {
		return state.APIServer{}
	}
	server.TLSServerName = cmp.Or(cluster.TLSServerName, server.TLSServerName)
	return server
}

// findAPIServers returns the addresses that need no ClusterIP, best first.
func (snap *Snapshot) findAPIServers() []state.APIServer {
	var found []state.APIServer
	add := func(server state.APIServer) {
		if snap.Addresses.usable(server) && !slices.ContainsFunc(found, func(s state.APIServer) bool { return s.URL == server.URL }) {
			found = append(found, server)
		}
	}
	addURL := func(url string, source state.Source) {
		server, _ := state.NewAPIServer(url, source) // zero if invalid
		add(server)
	}

	addURL(snap.Settings.APIServer, state.SourceFlag)
	addURL(snap.Config.APIServer, state.SourceConfig)
	if !snap.Addresses.KubeProxyIsStale {
		add(snap.Addresses.KubeProxy)
	}
	add(snap.Addresses.ClusterInfo)
	addURL(snap.Addresses.Own, state.SourceCoordinator)
	// Published endpoints keep their place, so that adding an endpoint does not restart the proxies.
	for _, known := range snap.Published.APIServers {
		if known.Source == state.SourceEndpointSlice && slices.Contains(snap.Addresses.Endpoints, known.URL) {
			add(known)
		}
	}
	for _, url := range slices.Sorted(slices.Values(snap.Addresses.Endpoints)) {
		addURL(url, state.SourceEndpointSlice)
	}
	if len(found) == 0 {
		// A restarting API server takes itself out of the EndpointSlice.
		return slices.DeleteFunc(slices.Clone(snap.Published.APIServers), func(s state.APIServer) bool {
			return s.Source == state.SourceFlag || s.Source == state.SourceConfig
		})
	}
	return found
}

func (snap *Snapshot) apiServerFor(site *v1alpha1.Site) (state.APIServer, *problem) {
	if site.Spec.APIServer == "" {
		if len(snap.apiServers) == 0 {
			return state.APIServer{}, &problem{v1alpha1.ReasonNoAPIServer,
				"the cluster names no API address but loopback and its ClusterIP: set apiServer in the Site or the config"}
		}
		return snap.apiServers[0], nil
	}
	server, err := state.NewAPIServer(site.Spec.APIServer, state.SourceSite)
	if err != nil {
		return state.APIServer{}, &problem{v1alpha1.ReasonInvalidSpec, "spec.apiServer: " + err.Error()}
	}
	if snap.Addresses.inCluster(server) {
		return state.APIServer{}, &problem{v1alpha1.ReasonInvalidSpec,
			"spec.apiServer: this is the ClusterIP, which works only once a proxy runs: name the API server's own address"}
	}
	return server, nil
}

// usable reports whether a node with no proxy could use the address. A loopback address in the
// config means a load balancer on each node. From any other source it is valid only on the machine that wrote it.
func (a Addresses) usable(server state.APIServer) bool {
	return server.URL != "" && !a.inCluster(server) && (server.Source == state.SourceConfig || !isLoopback(server))
}

func (a Addresses) inCluster(server state.APIServer) bool {
	if ip, isIP := server.IP(); isIP {
		return slices.Contains(a.ClusterIPs, ip)
	}
	host := strings.ToLower(server.Host()) + "."
	return host == "kubernetes." || host == "kubernetes.default." || strings.HasPrefix(host, "kubernetes.default.svc.")
}

func isLoopback(server state.APIServer) bool {
	if ip, isIP := server.IP(); isIP {
		return ip.IsLoopback() || ip.IsUnspecified()
	}
	return strings.HasSuffix("."+strings.TrimSuffix(strings.ToLower(server.Host()), "."), ".localhost")
}
