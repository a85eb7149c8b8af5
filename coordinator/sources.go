package coordinator

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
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

// source is a mirror, whatever it holds.
type source interface {
	Run(context.Context)
	Load(context.Context) error
	Synced() bool
	Err() error
}

// sources mirror all that a plan.Cluster is made from, and the Nodes.
type sources struct {
	namespace string

	nodes       *informer.Informer[plan.Node]
	sites       *informer.Informer[plan.Site]
	daemonSets  *informer.Informer[plan.DaemonSet]
	config      *informer.Informer[corev1.ConfigMap]
	state       *informer.Informer[corev1.ConfigMap]
	cilium      *informer.Informer[plan.Cilium]
	kubeProxy   *informer.Informer[state.APIServer]
	clusterInfo *informer.Informer[state.APIServer]
	clusterIPs  *informer.Informer[[]netip.Addr]
	endpoints   *informer.Informer[[]string]
}

func newSources(c clients, namespace string) *sources {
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
	return &sources{
		namespace: namespace,
		nodes:     informer.New(informer.Source{Name: "Nodes"}, c.slimNodes, plan.NodeFrom),
		sites:     informer.New(informer.Source{Name: "Sites (is the CRD installed?)"}, c.sites, plan.SiteFrom),
		daemonSets: informer.New(informer.Source{Name: "DaemonSets"}, c.AppsV1().DaemonSets(metav1.NamespaceAll), func(ds *appsv1.DaemonSet) *plan.DaemonSet {
			return plan.DaemonSetFrom(ds, namespace)
		}),
		config: own(api.ConfigName),
		state:  own(api.StateName),
		cilium: informer.New(named("ConfigMap", metav1.NamespaceAll, ciliumConfigMap), core.ConfigMaps(metav1.NamespaceAll), func(cm *corev1.ConfigMap) *plan.Cilium {
			return &plan.Cilium{Namespace: cm.Namespace, Value: cm.Data[plan.CiliumSetting]}
		}),
		kubeProxy:   address(metav1.NamespaceSystem, kubeProxyConfigMap, state.SourceKubeProxyConfig),
		clusterInfo: address(metav1.NamespacePublic, clusterInfoConfigMap, state.SourceClusterInfo),
		clusterIPs:  informer.New(named("Service", metav1.NamespaceDefault, apiService), core.Services(metav1.NamespaceDefault), clusterIPsOf),
		endpoints: informer.New(named("EndpointSlice", metav1.NamespaceDefault, apiService),
			c.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault), endpointURLs),
	}
}

func (s *sources) all() []source {
	return []source{s.nodes, s.sites, s.daemonSets, s.config, s.state, s.cilium, s.kubeProxy, s.clusterInfo, s.clusterIPs, s.endpoints}
}

// published returns the zero State if there is none that this release can read.
func (s *sources) published() state.State {
	var published state.State
	if cm := s.state.Get(s.namespace, api.StateName); cm != nil {
		published, _ = state.Parse(cm.Data[state.Key])
	}
	return published
}

// cluster returns what the mirrors hold. The caller adds the config, and what has to be polled.
func (s *sources) cluster(settings state.Settings) plan.Cluster {
	cluster := plan.Cluster{
		Namespace: s.namespace, Settings: settings, Published: s.published(),
		Sites: s.sites.List(), DaemonSets: s.daemonSets.List(), Addresses: s.addresses(),
	}
	for _, cilium := range s.cilium.List() {
		cluster.Cilium = append(cluster.Cilium, *cilium)
	}
	return cluster
}

func (s *sources) addresses() plan.Addresses {
	return plan.Addresses{KubeProxy: only(s.kubeProxy), ClusterInfo: only(s.clusterInfo), ClusterIPs: only(s.clusterIPs), Endpoints: only(s.endpoints)}
}

// only returns the value of a mirror of one named object, or zero.
func only[T any](m *informer.Informer[T]) (value T) {
	for _, item := range m.List() {
		value = *item
	}
	return value
}

// onDifference calls changed unless all that changed was trimmed away.
func onDifference[T any](m *informer.Informer[T], changed func()) {
	m.OnChange = func(old, current *T) {
		if !reflect.DeepEqual(old, current) {
			changed()
		}
	}
	m.OnSynced = changed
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
