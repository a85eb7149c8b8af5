package coordinator_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

// kubelet adds a node with these InternalIPs, which its kubelet writes, and returns that kubelet's credentials.
func (c *cluster) kubelet(name, nodeLabels string, ips ...string) *rest.Config {
	c.t.Helper()
	c.addNode(name, nodeLabels)
	config, err := c.KubeletConfig(name)
	expect.Must(c.t, err)
	c.claimAddresses(config, name, ips...)
	return config
}

func (c *cluster) claimAddresses(kubelet *rest.Config, name string, ips ...string) {
	c.t.Helper()
	addresses := []string{fmt.Sprintf(`{"type":"Hostname","address":%q}`, name)}
	for _, ip := range ips {
		addresses = append(addresses, fmt.Sprintf(`{"type":"InternalIP","address":%q}`, ip))
	}
	_, err := kubernetes.NewForConfigOrDie(kubelet).CoreV1().Nodes().Patch(c.t.Context(), name, types.MergePatchType,
		[]byte(`{"status":{"addresses":[`+strings.Join(addresses, ",")+`]}}`), metav1.PatchOptions{}, "status")
	expect.Must(c.t, err)
}

func TestServingCertificates(t *testing.T) {
	c := newCluster(t)
	c.RunControllers(t, "csrsigning")
	c.site("a")
	c.apply(`{apiVersion: v1, kind: Service, metadata: {name: db, namespace: default}, spec: {clusterIP: 10.96.7.7, externalIPs: [203.0.113.7], ports: [{port: 5432}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: inside}, status: {addresses: [
	{type: InternalIP, address: 10.224.0.4}, {type: ExternalIP, address: 203.0.113.4}, {type: InternalDNS, address: inside.corp.example}]}}`)
	t.Cleanup(func() {
		expect.Must(t, c.Client.CoreV1().Services("default").Delete(context.WithoutCancel(t.Context()), "db", metav1.DeleteOptions{}))
	})
	const joined = api.LabelJoined + "=true"
	untouched := []*apiserver.CertificateRequest{
		c.RequestCertificate(t, c.kubelet("provider", "", "10.224.0.5"), "provider", "provider", "10.224.0.5"),
		c.RequestCertificate(t, c.kubelet("covered", "where=a,kubernetes.azure.com/cluster=aks", "10.224.0.6"), "covered", "covered", "10.224.0.6"),
	}
	r := c.lead()

	issued := func(request *apiserver.CertificateRequest, host string) {
		t.Helper()
		config := request.Issued(t)
		pair, err := tls.X509KeyPair(config.CertData, config.KeyData)
		expect.Must(t, err)
		expect.Must(t, pair.Leaf.VerifyHostname(host))
	}
	own := c.kubelet("own", joined, "10.20.0.5", "fd00:20::5")
	issued(c.RequestCertificate(t, own, "own", "own", "10.20.0.5", "fd00:20::5"), "fd00:20::5")
	issued(c.RequestCertificate(t, c.kubelet("member", "where=a", "10.20.0.6"), "member", "member", "10.20.0.6"), "member")

	// A client certificate is recorded whoever approves it.
	r.awaitMetric(`mooring_nodes_certificate{site="",state="Unknown"} 1`)
	renewal := c.RequestCertificate(t, own, "own")
	_, err := c.Kubectl(t.Context(), "certificate", "approve", renewal.Name)
	expect.Must(t, err)
	renewed := renewal.Issued(t)
	pair, err := tls.X509KeyPair(renewed.CertData, renewed.KeyData)
	expect.Must(t, err)
	c.awaitNode("own", "the end of its certificate", func(n *corev1.Node) bool {
		return strings.HasSuffix(n.Annotations[api.AnnotationCertificate], "/"+pair.Leaf.NotAfter.Format(time.RFC3339))
	})
	r.awaitMetric(`mooring_nodes_certificate{site="",state="Valid"} 1`)
	_, err = c.Kubectl(t.Context(), "patch", "node/own", "--subresource=status", "-p", `{"status":{"nodeInfo":{"kubeletVersion":"v1.20.0"}}}`)
	expect.Must(t, err)
	r.awaitMetric(`mooring_nodes_kubelet_skew{minors="4",site=""} 1`)

	// After DHCP has moved it, the request may come before the Node's status.
	moved := c.RequestCertificate(t, own, "own", "own", "10.21.0.5")
	moved.Refused(t)
	c.claimAddresses(own, "own", "10.21.0.5")
	issued(moved, "10.21.0.5")

	refused := func(request *apiserver.CertificateRequest, want api.CertificateReason, cause string) {
		t.Helper()
		if reason, message, _ := request.Refused(t); reason != string(want) || !strings.Contains(message, cause) {
			t.Errorf("got %s: %s\nwant %s, with %q", reason, message, want, cause)
		}
	}
	addresses := set{
		"10.224.0.4": "of Node inside", "203.0.113.4": "of Node inside", "10.96.7.7": "of Service default/db", "203.0.113.7": "of Service default/db",
		apiserver.KubernetesIP: "of the API server", "127.0.0.2": "not a routable address",
	}
	if _, err := c.Client.NetworkingV1().ServiceCIDRs().List(t.Context(), metav1.ListOptions{}); err == nil {
		addresses["10.96.9.9"] = "of the Service range"
	}
	count := 0
	for ip, cause := range addresses {
		count++
		name := fmt.Sprint("liar-", count)
		refused(c.RequestCertificate(t, c.kubelet(name, joined, ip), name, name, ip), api.AddressNotOwn, cause)
	}
	for name, cause := range (set{
		"kubernetes": "the API server", "kubernetes.default.svc": "the API server", "api.invalid": "the API server", "localhost": "the API server",
		"db.default": "Service default/db", "later.team.svc.cluster.local": "a Service", "inside.corp.example": "Node inside",
	}) {
		refused(c.RequestCertificate(t, c.kubelet(name, joined), name, name), api.NameNotOwn, "also a name of "+cause)
	}
	refused(c.RequestCertificate(t, c.kubelet("greedy", joined), "greedy", "greedy", "bank.example"), api.NameNotOwn, "not the node's name")

	c.awaitProxy("covered", "a", api.ReasonProviderManaged, false)
	c.settle()
	for _, request := range untouched {
		if conditions := request.Conditions(t); len(conditions) > 0 {
			t.Errorf("a provider's node got %v", conditions)
		}
	}
}
