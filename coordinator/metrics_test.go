package coordinator_test

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/expect"
)

// TestMetricsOfWhatIsUnknown covers the series that the alerts on unchecked nodes, offline Sites and Services read.
func TestMetricsOfWhatIsUnknown(t *testing.T) {
	c := newCluster(t)
	c.configure("checks: {services: [{namespace: shop, name: cart}]}")
	c.site("a")
	c.site("dark")
	reported := proxies(facts.Proxy{Name: facts.KubeProxy, State: facts.Live})
	reported.Checks = []facts.Check{
		{Service: facts.APIService, Cause: api.CauseReachable},
		{Service: facts.APIService, Cause: api.CauseReachable, From: facts.FromPod},
		{Service: "shop/cart", Cause: api.CauseNoEndpoints},
		{Service: "shop/cart", Cause: api.CauseNoEndpoints, From: facts.FromPod},
		{Service: "of-its/choosing", Cause: api.CauseNoSuchService},
	}
	for name, where := range map[string]string{"in-site": "a", "outside": "", "off": "dark"} {
		c.addNodeWith(name, "where="+where, document(reported))
		c.runPod("agent-"+name, "labels: {"+api.LabelAppName+": "+api.AgentName+"}", name)
	}
	c.addNodeWith("silent", "where=a", "")
	_, err := c.Client.CoreV1().Nodes().Patch(t.Context(), "off", types.MergePatchType,
		[]byte(`{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`), metav1.PatchOptions{}, "status")
	expect.Must(t, err)

	r := c.lead()
	r.awaitMetric(`mooring_service_fault_nodes{cause="NoEndpoints",service="shop/cart"} 2`)
	r.awaitMetric(`mooring_service_fault_nodes{cause="NoSuchService",service="_other"} 2`)
	r.awaitMetric(`mooring_site_condition{reason="NodesOffline",site="dark",type="Ready"} 0`)
	if metrics := r.awaitMetric(`mooring_nodes_unchecked{cause="AgentNotRunning",site="a"} 1`); strings.Count(metrics, "mooring_nodes_unchecked{") != 1 {
		t.Errorf("an offline or healthy node counts as unchecked:\n%s", metrics)
	}
}
