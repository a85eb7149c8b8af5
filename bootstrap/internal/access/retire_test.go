package access_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/retire"
	"github.com/mooring-dev/mooring/test/expect"
)

// kubeletWrites tries, as dry runs, what a kubelet does with a Node that has a Lease and a pod of its name.
func kubeletWrites(ctx context.Context, kubelet *rest.Config, name string, request certificatesv1.CertificateSigningRequestSpec) map[string]error {
	client, dry := kubernetes.NewForConfigOrDie(kubelet), []string{metav1.DryRunAll}
	core, create, patch := client.CoreV1(), metav1.CreateOptions{DryRun: dry}, metav1.PatchOptions{DryRun: dry}
	meta, results := metav1.ObjectMeta{Name: name}, map[string]error{}
	_, results["report"] = core.Nodes().Patch(ctx, name, types.MergePatchType, []byte(`{"status":{"phase":"Running"}}`), patch, "status")
	_, results["label"] = core.Nodes().Patch(ctx, name, types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), patch)
	_, results["heartbeat"] = client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Patch(ctx, name, types.MergePatchType, []byte(`{"spec":{"holderIdentity":"x"}}`), patch)
	_, results["report a pod"] = core.Pods("default").Patch(ctx, name, types.MergePatchType, []byte(`{"status":{"message":"x"}}`), patch, "status")
	results["delete a pod"] = core.Pods("default").Delete(ctx, name, metav1.DeleteOptions{DryRun: dry})
	_, results["send an Event"] = core.Events("default").Create(ctx, &corev1.Event{ObjectMeta: meta}, create)
	_, results["create a CSINode"] = client.StorageV1().CSINodes().Create(ctx, &storagev1.CSINode{ObjectMeta: meta}, create)
	_, results["renew"] = client.CertificatesV1().CertificateSigningRequests().Create(ctx, &certificatesv1.CertificateSigningRequest{ObjectMeta: meta, Spec: request}, create)
	pod, err := core.Pods("default").Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		_, err = core.ServiceAccounts("default").CreateToken(ctx, name, &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: name, UID: pod.UID},
		}}, create)
	}
	results["get a pod's token"] = err
	return results
}

func (c cluster) testRetiring(t *testing.T) {
	const name = "lost"
	ctx, joined := t.Context(), set{api.LabelJoined: "true"}
	c.token(t, "shop", false) // with a token comes the binding under which the cluster approves every renewal
	// The machine has joined as with the last release: it has no record, and no coordinator has seen its certificates.
	first, err := c.KubeletConfig(name)
	expect.Must(t, err)
	expect.Must(t, register(t, first, name, set{api.LabelJoined: "true", "cloud.google.com/gke-nodepool": "a-disguise"}))
	renewal := c.RequestCertificate(t, first, name)
	second := renewal.Issued(t)
	csr, err := c.Client.CertificatesV1().CertificateSigningRequests().Get(ctx, renewal.Name, metav1.GetOptions{})
	expect.Must(t, err)
	_, err = c.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	expect.Must(t, err)
	expect.Must(t, c.Apply(ctx, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: lost, namespace: default}}
---
{apiVersion: v1, kind: Pod, metadata: {name: lost, namespace: default}, spec: {nodeName: lost, serviceAccountName: lost, containers: [{name: c, image: none}],
  volumes: [{name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: pool-0, labels: {kubernetes.azure.com/cluster: aks, mooring.dev/outside: shop}}}
---
{apiVersion: v1, kind: Node, metadata: {name: unmarked}}`))

	awaitAccepted := func(kubelet *rest.Config) {
		t.Helper()
		expect.Eventually(t, "the kubelet's writes to be accepted", func(ctx context.Context) (all error) {
			for what, err := range kubeletWrites(ctx, kubelet, name, csr.Spec) {
				if err != nil {
					all = errors.Join(all, fmt.Errorf("%s: %w", what, err))
				}
			}
			return all
		})
	}
	expectRefused := func(kubelets ...*rest.Config) {
		t.Helper()
		for _, kubelet := range kubelets {
			for what, err := range kubeletWrites(ctx, kubelet, name, csr.Spec) {
				if err == nil || !strings.Contains(err.Error(), "was retired") {
					t.Errorf("a retired certificate tried to %s, and got %v", what, err)
				}
			}
		}
	}
	awaitAccepted(second)

	for _, node := range []string{"pool-0", "unmarked"} {
		if err := retire.Retire(ctx, c.Client, api.DefaultNamespace, node); !errors.Is(err, retire.ErrNotOutside) {
			t.Errorf("retiring %s: %v", node, err)
		}
	}
	if err := retire.Retire(ctx, c.Client, "default", name); err == nil || !strings.Contains(err.Error(), "-n") {
		t.Errorf("retiring in the wrong namespace: %v", err)
	}
	expect.Must(t, retire.Retire(ctx, c.Client, api.DefaultNamespace, name))
	expectRefused(first, second)
	expect.Must(t, c.Client.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}))
	expectForbidden(t, register(t, second, name, joined), "was retired")

	stop := c.lead(t)
	_, token := c.token(t, "shop", true)
	request := c.RequestCertificate(t, token, name)
	if version.MustParseGeneric(c.Version).LessThan(version.MajorMinor(1, 32)) {
		expectRefusal(t, request, api.NameRetired, true, "another name")
		return
	}
	successor := request.Issued(t)
	expect.Eventually(t, "the new machine to register", func(context.Context) error { return register(t, successor, name, joined) })
	expectRefused(first, second)

	// A renewal waits for a coordinator, which would otherwise never learn of it. Another kubelet's does not.
	stop()
	request = c.RequestCertificate(t, successor, name)
	other, err := c.KubeletConfig("unmarked")
	expect.Must(t, err)
	c.RequestCertificate(t, other, "unmarked").Issued(t)
	c.lead(t)
	renewed := request.Issued(t)
	if got := request.Conditions(t)[0].Reason; got != string(api.RenewalApproved) {
		t.Errorf("the renewal was approved as %s", got)
	}
	awaitAccepted(renewed)
	awaitAccepted(successor)
	expectRefused(first, second)

	// The successor is retired in turn, with its Node already gone and its requests still there.
	expect.Must(t, c.Client.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}))
	expect.Must(t, retire.Retire(ctx, c.Client, api.DefaultNamespace, name))
	expectForbidden(t, register(t, successor, name, joined), "was retired")
	expectForbidden(t, register(t, renewed, name, joined), "was retired")

	c.kubectl(t, "-n", api.DefaultNamespace, "patch", "configmap", api.RetiredName, "--type=merge", "-p", `{"data":{"lost":null}}`)
	expect.Eventually(t, "the retirement to be lifted", func(context.Context) error { return register(t, first, name, joined) })

	// The plugin and the coordinator race to create the policy.
	for round := range 3 {
		c.kubectl(t, "delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", api.RetiredName)
		var racers errgroup.Group
		for i := range 4 {
			racers.Go(func() error {
				return retire.Retire(ctx, c.Client, api.DefaultNamespace, fmt.Sprint("racer-", round, "-", i))
			})
		}
		expect.Must(t, racers.Wait())
	}
}
