package cli_test

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/plan"
)

// testUpkeep runs with no coordinator, and leaves the cluster as it was.
func testUpkeep(c cluster) {
	now := time.Now()
	c.addNode("drawer", api.LabelJoined+"=true", nil, offline, func(n *corev1.Node) {
		n.Status.NodeInfo.KubeletVersion = "v1.27.1"
		n.Annotations = map[string]string{api.AnnotationCertificate: plan.Validity{Issued: now.AddDate(-1, 0, 0), Expires: now.Add(492 * time.Hour)}.String()}
	})
	defer c.kubectl("delete", "node", "drawer")
	agents := func(status string) {
		c.kubectl("patch", "daemonset", api.AgentName, "-n", api.DefaultNamespace, "--subresource=status", "--type=merge", "-p", `{"status":{`+status+`}}`)
	}
	agents(`"observedGeneration":1,"desiredNumberScheduled":6,"updatedNumberScheduled":2,"numberAvailable":4`)
	c.expect(c.run("status"), 1, "KubeletBehind on drawer", "kubectl mooring upgrade", "CertificateExpiring on drawer", "expires in 20d",
		"2 of 6 updated, 4 available; 2 offline nodes will follow")
	c.expect(c.run("nodes"), 1, "v1.27.1, ", " behind, certificate expires in 20d")
	agents(`"updatedNumberScheduled":6`)

	c.apply(`{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: pool}, spec: {pruneAfter: 1h}}`)
	for i := range 4 {
		c.addNode(fmt.Sprint("pool-", i), api.LabelJoined+"=true,"+api.LabelJoinedSite+"=pool,"+api.LabelSite+"=pool", nil, func(n *corev1.Node) {
			n.Annotations = map[string]string{api.AnnotationOfflineTime: plan.OfflineTime{Since: now, Counted: 2 * time.Hour}.String()}
			n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.NewTime(now)}}
		})
	}
	c.expect(c.run("plan", "-f", "testdata/sites.yaml"), 1, "the brake keeps pruneAfter from deleting 4 nodes")
	c.kubectl("delete", "nodes", "--selector="+api.LabelSite+"=pool")
	c.kubectl("delete", "site", "pool")

	c.apply(`{apiVersion: mooring.dev/v1alpha1, kind: Site, metadata: {name: closing, finalizers: [` + api.FinalizerBrake + `]}, spec: {nodeSelector: {matchLabels: {where: closing}}}}`)
	c.addNode("last", "where=closing,"+api.LabelSite+"=closing,"+api.LabelKubeProxy+"=managed", factsOf(api.CauseReachable, oursLive))
	c.addPod(api.AgentName, "last")
	c.kubectl("patch", "site", "closing", "--subresource=status", "--type=merge", "-p", `{"status":{"managed":1}}`)
	if _, err := c.Kubectl(c.t.Context(), "delete", "site", "closing", "--wait=false", "--warnings-as-errors"); err == nil || !strings.Contains(err.Error(), "kubectl mooring approve closing") {
		c.t.Errorf("kubectl does not say why the deletion will wait: %v", err)
	}
	defer c.kubectl("patch", "site", "closing", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	defer c.kubectl("delete", "--force", "-n", api.DefaultNamespace, "node/last", "pod/"+api.AgentName+"-last")
	for _, got := range []outcome{c.run("status", "--site=closing"), c.run("explain", "last")} {
		c.expect(got, 1, "being deleted", "approve closing")
		if strings.Contains(got.out, "Revert") || strings.Contains(got.out, "rolling out") {
			c.t.Errorf("it advises to revert a deletion, or shows a rollout that has ended:\n%s", got)
		}
	}
}
