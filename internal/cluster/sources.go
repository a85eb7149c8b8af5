package cluster

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/informer"
	"github.com/mooring-dev/mooring/internal/plan"
)

const (
	kubeProxyConfigMap   = "kube-proxy"
	clusterInfoConfigMap = "cluster-info"
	ciliumConfigMap      = "cilium-config"
	apiService           = "kubernetes"
)

// Source is an informer of any type.
type Source interface {
	Run(context.Context)
	Load(context.Context) error
	Synced() bool
	Err() error
}

// Sources are the informers for the Nodes and for everything in a plan.Cluster.
type Sources struct {
	namespace string

	Nodes       *informer.Informer[plan.Node]
	Sites       *informer.Informer[plan.Site]
	DaemonSets  *informer.Informer[plan.DaemonSet]
	Config      *informer.Informer[corev1.ConfigMap]
	State       *informer.Informer[corev1.ConfigMap]
	Members     *informer.Informer[podnet.List]
	Cilium      *informer.Informer[plan.Cilium]
	KubeProxy   *informer.Informer[state.APIServer]
	ClusterInfo *informer.Informer[state.APIServer]
	ClusterIPs  *informer.Informer[[]netip.Addr]
	Endpoints   *informer.Informer[[]string]
}

// NewSources returns informers that have read nothing yet. The namespace is Mooring's own.
func NewSources(c Clients, namespace string) *Sources {
	core := c.CoreV1()
	named := func(kind, namespace, name string) informer.Source {
		return informer.Source{Name: kind + " " + cmp.Or(namespace, "*") + "/" + name, Fields: metav1.ObjectNameField + "=" + name}
	}
	own := func(name string) *informer.Informer[corev1.ConfigMap] {
		return informer.New(named("ConfigMap", namespace, name), core.ConfigMaps(namespace), func(cm *corev1.ConfigMap) *corev1.ConfigMap { return cm })
	}
	address := func(namespace, name string, source state.Source) *informer.Informer[state.APIServer] {
		return informer.New(named("ConfigMap", namespace, name), core.ConfigMaps(namespace), func(cm *corev1.ConfigMap) *state.APIServer {
			return new(plan.AddressFrom(cm, source))
		})
	}
	return &Sources{
		namespace: namespace,
		Nodes:     informer.New(informer.Source{Name: "Nodes"}, c.slimNodes, plan.NodeFrom),
		Sites:     informer.New(informer.Source{Name: "Sites (is the CRD installed?)"}, c.Sites, plan.SiteFrom),
		DaemonSets: informer.New(informer.Source{Name: "DaemonSets"}, c.AppsV1().DaemonSets(metav1.NamespaceAll), func(ds *appsv1.DaemonSet) *plan.DaemonSet {
			return plan.DaemonSetFrom(ds, namespace)
		}),
		Config: own(api.ConfigName),
		State:  own(api.StateName),
		Members: informer.New(named("ConfigMap", namespace, api.NetworkName), core.ConfigMaps(namespace), func(cm *corev1.ConfigMap) *podnet.List {
			list, _ := podnet.ParseList(cm.Data[podnet.MembersKey]) // one that does not parse is rebuilt, like one that is lost
			return list
		}),
		Cilium: informer.New(named("ConfigMap", metav1.NamespaceAll, ciliumConfigMap), core.ConfigMaps(metav1.NamespaceAll), func(cm *corev1.ConfigMap) *plan.Cilium {
			return &plan.Cilium{Namespace: cm.Namespace, Value: cm.Data[plan.CiliumSetting]}
		}),
		KubeProxy:   address(metav1.NamespaceSystem, kubeProxyConfigMap, state.SourceKubeProxyConfig),
		ClusterInfo: address(metav1.NamespacePublic, clusterInfoConfigMap, state.SourceClusterInfo),
		ClusterIPs:  informer.New(named("Service", metav1.NamespaceDefault, apiService), core.Services(metav1.NamespaceDefault), clusterIPsOf),
		Endpoints: informer.New(named("EndpointSlice", metav1.NamespaceDefault, apiService),
			c.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault), endpointURLs),
	}
}

// All returns every informer.
func (s *Sources) All() []Source {
	return []Source{s.Nodes, s.Sites, s.DaemonSets, s.Config, s.State, s.Members, s.Cilium, s.KubeProxy, s.ClusterInfo, s.ClusterIPs, s.Endpoints}
}

// Published returns the content of mooring-state, or the zero State if this release cannot read it.
func (s *Sources) Published() state.State {
	var published state.State
	if cm := s.State.Get(s.namespace, api.StateName); cm != nil {
		published, _ = state.Parse(cm.Data[state.Key])
	}
	return published
}

// Cluster returns what the informers hold. The caller adds the config, and the inputs that cannot be watched.
func (s *Sources) Cluster(settings state.Settings) plan.Cluster {
	cluster := plan.Cluster{
		Namespace: s.namespace, Settings: settings, Published: s.Published(), Members: s.Members.Get(s.namespace, api.NetworkName),
		Sites: s.Sites.List(), DaemonSets: s.DaemonSets.List(), Addresses: s.Addresses(),
	}
	for _, cilium := range s.Cilium.List() {
		cluster.Cilium = append(cluster.Cilium, *cilium)
	}
	return cluster
}

// Addresses returns what the cluster says about where its API server is.
func (s *Sources) Addresses() plan.Addresses {
	return plan.Addresses{KubeProxy: only(s.KubeProxy), ClusterInfo: only(s.ClusterInfo), ClusterIPs: only(s.ClusterIPs), Endpoints: only(s.Endpoints)}
}

// only returns the value of an informer of one named object, or zero.
func only[T any](m *informer.Informer[T]) (value T) {
	for _, item := range m.List() {
		value = *item
	}
	return value
}

func clusterIPsOf(service *corev1.Service) *[]netip.Addr {
	var ips []netip.Addr
	for _, text := range service.Spec.ClusterIPs {
		if ip, err := netip.ParseAddr(text); err == nil {
			ips = append(ips, ip)
		}
	}
	return &ips
}

func endpointURLs(slice *discoveryv1.EndpointSlice) *[]string {
	var urls []string
	i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return p.Port != nil })
	for _, endpoint := range slice.Endpoints {
		if ready := endpoint.Conditions.Ready; i >= 0 && len(endpoint.Addresses) > 0 && (ready == nil || *ready) {
			urls = append(urls, "https://"+net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[i].Port))))
		}
	}
	return &urls
}
