package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/coordinator"
	"github.com/mooring-dev/mooring/test/expect"
)

func TestPruning(t *testing.T) {
	c := newCluster(t)
	c.site("a").Patch(`spec: {pruneAfter: 1h}`)
	since := time.Now().AddDate(0, 0, -30).UTC().Format(time.RFC3339)
	// Each node has been offline for a month, of which earlier leaders have counted so much.
	addOffline := func(name, nodeLabels, counted string) {
		c.addNode(name, nodeLabels)
		_, err := c.Client.CoreV1().Nodes().Patch(t.Context(), name, types.MergePatchType, fmt.Appendf(nil,
			`{"metadata":{"annotations":{%q:%q}},"status":{"conditions":[{"type":"Ready","status":"Unknown","lastTransitionTime":%q}]}}`,
			api.AnnotationOfflineTime, since+"/"+counted, since), metav1.PatchOptions{}, "status")
		expect.Must(t, err)
	}
	const joined = "where=a," + api.LabelJoined + "=true"
	providers := []string{
		"kubernetes.azure.com/cluster=aks", "kubernetes.azure.com/managedby=aks", "eks.amazonaws.com/nodegroup=g",
		"eks.amazonaws.com/compute-type=auto", "cloud.google.com/gke-nodepool=p",
	}
	kept := []string{"live", "inside"}
	c.addNode("live", joined)
	addOffline("inside", "", "2h")
	for i, label := range providers {
		kept = append(kept, fmt.Sprint("provider-", i))
		addOffline(fmt.Sprint("provider-", i), joined+","+api.LabelSite+"=a,"+label, "2h")
	}
	config, err := c.ServiceAccountConfig(t.Context(), namespace, api.CoordinatorName)
	expect.Must(t, err)
	for _, name := range kept {
		expect.Eventually(t, "admission to keep "+name, func(ctx context.Context) error {
			err := kubernetes.NewForConfigOrDie(config).CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
			if err == nil || !strings.Contains(err.Error(), "the coordinator may delete only") {
				return fmt.Errorf("the answer is %w", err)
			}
			return nil
		})
	}
	addOffline("gone", joined+","+api.LabelSite+"=a", "59m59s")
	addOffline("uncounted", joined+","+api.LabelSite+"=a", "1m")

	const calm = 5 * time.Second
	start := time.Now()
	c.start(coordinator.Options{CalmTime: calm})
	expect.Eventually(t, "the Node to be pruned", func(ctx context.Context) error {
		if _, err := c.Client.CoreV1().Nodes().Get(ctx, "gone", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it is there"), err)
		}
		return nil
	})
	if took := time.Since(start); took < calm {
		t.Errorf("it was pruned %s after the coordinator started", took)
	}
	if event := awaitEvent(c, "gone", api.NodePruned); !strings.Contains(event.Message, since) {
		t.Errorf("the Event says: %s", event.Message)
	}
	for _, name := range append(kept, "uncounted") {
		_, err := c.Client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
		expect.Must(t, err)
	}

	kubelet, err := c.KubeletConfig("gone")
	expect.Must(t, err)
	_, err = kubernetes.NewForConfigOrDie(kubelet).CoreV1().Nodes().Create(t.Context(),
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "gone", Labels: parseLabels(joined)}}, metav1.CreateOptions{})
	expect.Must(t, err)
}
