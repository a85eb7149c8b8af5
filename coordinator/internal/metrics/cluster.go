package metrics

import (
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/plan"
)

// Cluster is read at each scrape, so that a gauge disappears with its Site or node.
type Cluster interface {
	// Snapshot is nil until the caches are full.
	Snapshot() *plan.Snapshot
	// Summaries, Nodes and Sites are empty on a standby, so that sums over replicas are right.
	Summaries() []*plan.NodeSummary
	Nodes() []*plan.Node
	Sites() []*plan.Site
}

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	nodes          = gauge("mooring_nodes", "Nodes, by Site and by why they do or do not get the managed proxy.", "site", "reason")
	unserved       = gauge("mooring_nodes_unserved", "Online nodes of a Site on which no proxy is seen working.", "site")
	doublyServed   = gauge("mooring_nodes_doubly_served", "Nodes on which two proxies run.", "site")
	reachability   = gauge("mooring_nodes_reachability", "Nodes, by the status and cause of their ClusterIPReachable condition.", "site", "status", "cause")
	unchecked      = gauge("mooring_nodes_unchecked", "Online nodes whose ClusterIPReachable condition is Unknown.", "site", "cause")
	serviceFaults  = gauge("mooring_service_fault_nodes", "Nodes that report a fault of a checked Service itself.", "service", "cause")
	kubeletSkew    = gauge("mooring_nodes_kubelet_skew", "Outside nodes, by how many minor versions their kubelet is behind the API server. 4 stands for more too.", "site", "minors")
	certificates   = gauge("mooring_nodes_certificate", "Outside nodes, by the state of their kubelet's client certificate.", "site", "state")
	podNetwork     = gauge("mooring_nodes_pod_network", "Online members of the pod network, by side and by the state of their network.", "site", "side", "reason")
	brakeNodes     = gauge("mooring_site_brake_nodes", "Nodes that the Site's brake holds.", "site")
	siteCondition  = gauge("mooring_site_condition", "1 if the Site's condition is True, and 0 if it is False or Unknown.", "site", "type", "reason")
	configValid    = gauge("mooring_config_valid", "0 while mooring-config is refused or missing, and the last good one is in effect.")
	configWarnings = gauge("mooring_config_warnings", "Rules of the config in effect that do nothing.")
	paused         = gauge("mooring_paused", "1 while the config's pause annotation stops all writes.")
)

type collector struct{ cluster Cluster }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{nodes, unserved, doublyServed, reachability, unchecked, serviceFaults, kubeletSkew, certificates, podNetwork, brakeNodes, siteCondition, configValid, configWarnings, paused} {
		out <- desc
	}
}

// series is a gauge with its label values.
type series struct {
	desc   *prometheus.Desc
	values [3]string
	count  int
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	snapshot := c.cluster.Snapshot()
	if snapshot == nil {
		return
	}
	sums := map[series]int{}
	add := func(desc *prometheus.Desc, amount int, values ...string) {
		s := series{desc: desc, count: len(values)}
		copy(s.values[:], values)
		sums[s] += amount
	}

	add(configValid, one(snapshot.Config.Error == ""))
	add(configWarnings, len(snapshot.Config.Warnings))
	add(paused, one(snapshot.Config.Paused))
	for _, site := range c.cluster.Sites() {
		add(unserved, 0, site.Name)
		add(doublyServed, 0, site.Name)
		add(brakeNodes, int(site.Status.Brake.Nodes), site.Name)
		for _, condition := range site.Status.Conditions {
			add(siteCondition, one(condition.Status == metav1.ConditionTrue), site.Name, condition.Type, condition.Reason)
		}
	}
	for _, n := range c.cluster.Summaries() {
		site := ""
		if snapshot.HasSite(n.Site) { // a kubelet can write any site label
			site = n.Site
		}
		add(nodes, 1, site, string(n.Reason))
		add(unserved, one(n.Unserved), site)
		add(doublyServed, one(n.Doubled), site)
		if n.Network.Reason.Remedy() != "" && n.NetworkSide != "" && !n.Offline {
			add(podNetwork, 1, site, string(n.NetworkSide), string(n.Network.Reason))
		}
		if status := metav1.ConditionStatus(n.Reachability); status != "" {
			cause := n.Cause
			// A kubelet can also write any condition, which is kept while its agent restarts.
			if cause.Remedy() == "" || status != metav1.ConditionTrue && status != metav1.ConditionFalse && status != metav1.ConditionUnknown {
				status, cause = metav1.ConditionUnknown, api.CauseUnknown
			}
			add(reachability, 1, site, string(status), string(cause))
			if status == metav1.ConditionUnknown && !n.Offline {
				add(unchecked, 1, site, string(cause))
			}
		}
		for fault := range faultsOf(n, snapshot.Config.Checks.Services) {
			add(serviceFaults, 1, fault.service, string(fault.cause))
		}
	}
	now := time.Now()
	for _, node := range c.cluster.Nodes() {
		if kubelet, isOutside := snapshot.Kubelet(node, now); isOutside {
			site := node.Labels.Get(api.LabelSite)
			if !snapshot.HasSite(site) {
				site = ""
			}
			add(kubeletSkew, 1, site, strconv.Itoa(min(kubelet.MinorsBehind, plan.MaxKubeletSkew+1)))
			add(certificates, 1, site, string(kubelet.Certificate))
		}
	}
	for s, sum := range sums {
		out <- prometheus.MustNewConstMetric(s.desc, prometheus.GaugeValue, float64(sum), s.values[:s.count]...)
	}
}

type serviceFault struct {
	service string
	cause   api.Cause
}

// faultsOf returns a set, because a node checks a Service from two origins and in two IP families. A node can
// report any name, so only those of the config and of cluster DNS become labels.
func faultsOf(n *plan.NodeSummary, configured []state.Service) map[serviceFault]bool {
	faults := map[serviceFault]bool{}
	for _, check := range n.ServiceFaults() {
		isNamed := func(s state.Service) bool { return s.Namespace+"/"+s.Name == check.Service }
		if check.Service != facts.Resolver && check.Service != "kube-system/kube-dns" && !slices.ContainsFunc(configured, isNamed) {
			check.Service = "_other"
		}
		faults[serviceFault{check.Service, check.Cause}] = true
	}
	return faults
}

func one(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
