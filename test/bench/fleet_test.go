package bench

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/sitetest"
)

var fleetSize = flag.Int("nodes", 5000, "how many Nodes the coordinator is measured on")

const (
	fleetSites = 50
	// atOnce is the floor's concurrency, and the coordinator's default.
	atOnce = 16

	fleetConfig = `
apiVersion: v1
kind: ConfigMap
metadata: {name: mooring-config, namespace: mooring-system}
data:
  config.yaml: |
    apiServer: https://api.invalid
    roles:
      - fromLabel: pool
      - name: edge
        selector: {matchLabels: {mooring.dev/cloud: none}}
    syncLabels: [{regexp: '^example\.com/'}]
`
)

func nodeName(i int) string { return fmt.Sprintf("node-%05d", i) }

// forEach calls f for 0 to n-1, atOnce at a time.
func forEach(b *testing.B, n int, f func(ctx context.Context, i int) error) {
	b.Helper()
	group, ctx := errgroup.WithContext(b.Context())
	group.SetLimit(atOnce)
	for i := range n {
		group.Go(func() error { return f(ctx, i) })
	}
	expect.Must(b, group.Wait())
}

// fleet is an API server with Mooring's objects, and many Nodes.
type fleet struct {
	*apiserver.Server
	b *testing.B
	// A floor's requests pass the same authentication and admission as the coordinator's.
	asCoordinator kubernetes.Interface
	kubeconfig    string
}

// newFleet's Nodes have yet to be labelled. Each has an agent's pod and a proxy's, for the caches to hold.
func newFleet(b *testing.B, nodes int) *fleet {
	server := apiserver.New(b, apiserver.Options{NoAudit: true})
	expect.Must(b, server.ApplyFile(b.Context(), "manifests/install.yaml"))
	expect.Must(b, server.Apply(b.Context(), fleetConfig))
	for i := range fleetSites {
		expect.Must(b, server.Apply(b.Context(), sitetest.Manifest(fmt.Sprint("site-", i), fmt.Sprintf("{nodeCIDRs: [10.%d.0.0/16]}", 100+i))))
	}
	pods := server.Client.CoreV1().Pods(api.DefaultNamespace)
	forEach(b, nodes, func(ctx context.Context, i int) error {
		node, err := server.Client.CoreV1().Nodes().Create(ctx, realisticNode(i), metav1.CreateOptions{})
		for _, program := range []string{api.AgentName, api.KubeProxyName} {
			if err != nil {
				return err
			}
			pod := &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{
					Name: program + "-" + node.Name, Labels: map[string]string{api.LabelAppName: program, api.LabelSite: fmt.Sprint("site-", i%fleetSites)},
					Annotations: map[string]string{"mooring.dev/revision": "any"},
				},
				Spec: corev1.PodSpec{NodeName: node.Name, Containers: []corev1.Container{{Name: "c", Image: "any/image"}}},
			}
			if _, err = pods.Create(ctx, pod, metav1.CreateOptions{}); err == nil && program == api.AgentName {
				_, err = pods.Patch(ctx, pod.Name, types.MergePatchType, []byte(`{"status":{"phase":"Running"}}`), metav1.PatchOptions{}, "status")
			}
		}
		return err
	})

	f := &fleet{Server: server, b: b}
	config, err := server.ServiceAccountConfig(b.Context(), api.DefaultNamespace, api.CoordinatorName)
	expect.Must(b, err)
	config.QPS = -1
	f.asCoordinator, err = kubernetes.NewForConfig(config)
	expect.Must(b, err)
	f.kubeconfig, err = server.WriteKubeconfig(config)
	expect.Must(b, err)
	return f
}

// patch is the bare request that floors are made of.
func (f *fleet) patch(ctx context.Context, node int, body string, subresource ...string) error {
	return f.asCoordinator.CoreV1().RESTClient().Patch(types.MergePatchType).Resource("nodes").Name(nodeName(node)).
		SubResource(subresource...).SetHeader("Accept", runtime.ContentTypeProtobuf).Body([]byte(body)).Do(ctx).Error()
}

// requireLabelled fails unless every Node has all of its labels, and returns the resource version at which they did.
func (f *fleet) requireLabelled() (version string) {
	for _, label := range []string{api.LabelSite, api.LabelCloud, api.LabelKubeProxy, api.RolePrefix + "edge", "example.com/rack"} {
		lacking, err := f.Client.CoreV1().Nodes().List(f.b.Context(), metav1.ListOptions{LabelSelector: "!" + label})
		if expect.Must(f.b, err); len(lacking.Items) > 0 {
			f.b.Fatalf("%d Nodes lack the label %s", len(lacking.Items), label)
		}
		version = lacking.ResourceVersion
	}
	return version
}

// realisticNode is about 11 KB, most of it the list of images.
func realisticNode(i int) *corev1.Node {
	name, bootID := nodeName(i), string(uuid.NewUUID())
	reported := facts.Facts{
		Version: facts.Version, BootID: bootID, Cloud: &facts.Cloud{Provider: facts.None}, Proxies: []facts.Proxy{},
		Labels: map[string]string{"example.com/rack": fmt.Sprint("r", i%40), "example.com/serial": name},
		Checks: []facts.Check{
			{Service: facts.APIService, Family: facts.IPv4, Address: "10.96.0.1:443", Cause: api.CauseReachable},
			{Service: "kube-system/kube-dns", Family: facts.IPv4, Address: "10.96.0.10:53", Cause: api.CauseReachable},
		},
	}
	capacity := corev1.ResourceList{"cpu": resource.MustParse("8"), "memory": resource.MustParse("32Gi"), "pods": resource.MustParse("110")}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name,
			Labels: map[string]string{
				corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
				"beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "amd64", corev1.LabelInstanceTypeStable: "metal",
				corev1.LabelTopologyRegion: "west", corev1.LabelTopologyZone: fmt.Sprint("west-", i%3), "pool": fmt.Sprint("pool-", i%10),
			},
			Annotations: map[string]string{api.AnnotationFacts: reported.Encode(), "volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		Status: corev1.NodeStatus{
			Capacity: capacity, Allocatable: capacity,
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: fmt.Sprintf("10.%d.%d.%d", 100+i%fleetSites, i/fleetSites/250, 1+i/fleetSites%250)},
				{Type: corev1.NodeHostName, Address: name},
			},
			NodeInfo: corev1.NodeSystemInfo{BootID: bootID, OperatingSystem: "linux", Architecture: "amd64", KubeletVersion: "v1.34.3"},
		},
	}
	for _, kind := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeReady} {
		status := corev1.ConditionFalse
		if kind == corev1.NodeReady {
			status = corev1.ConditionTrue
		}
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
			Type: kind, Status: status, Reason: "Kubelet" + string(kind), LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
		})
	}
	for image := range 50 {
		repository := fmt.Sprintf("registry.example/team/app-%02d", image)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{repository + "@sha256:" + strings.Repeat("0f", 32), repository + ":v1.2.3"}, SizeBytes: 123456789,
		})
	}
	return node
}
