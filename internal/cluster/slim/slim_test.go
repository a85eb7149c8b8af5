package slim

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

func largeNode() *corev1.Node {
	cpu := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("8")}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"rack": "r7"}, Annotations: map[string]string{"note": "kept"}},
		Spec:       corev1.NodeSpec{PodCIDRs: []string{"10.244.1.0/24"}, Taints: []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}},
		Status: corev1.NodeStatus{
			Capacity: cpu, Allocatable: cpu,
			Conditions:   []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			Addresses:    []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.20.0.1"}},
			NodeInfo:     corev1.NodeSystemInfo{BootID: "boot"},
			VolumesInUse: []corev1.UniqueVolumeName{"encoded after the images"},
		},
	}
	for i := range 50 {
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprint("registry.example/app-", i)}})
	}
	return node
}

func slimmed(node *corev1.Node) *corev1.Node {
	node = node.DeepCopy()
	node.ManagedFields, node.Status.Images, node.Status.Capacity, node.Status.Allocatable = nil, nil, nil, nil
	return node
}

func TestAnAPIServersNodesLoseOnlyTheirBulk(t *testing.T) {
	server := apiserver.New(t, apiserver.Options{NoAudit: true})
	whole, err := server.Client.CoreV1().Nodes().Create(t.Context(), largeNode(), metav1.CreateOptions{})
	expect.Must(t, err)
	if len(whole.ManagedFields) == 0 || len(whole.Status.Images) == 0 {
		t.Fatalf("there is nothing to cut from %v", whole)
	}

	for contentType, want := range map[string]*corev1.Node{runtime.ContentTypeProtobuf: slimmed(whole), runtime.ContentTypeJSON: whole} {
		t.Run(contentType, func(t *testing.T) {
			config := rest.CopyConfig(server.Config)
			config.ContentType, config.AcceptContentTypes = contentType, contentType
			httpClient, err := rest.HTTPClientFor(config)
			expect.Must(t, err)
			nodes, err := Nodes(config, httpClient)
			expect.Must(t, err)

			list, err := nodes.List(t.Context(), metav1.ListOptions{})
			expect.Must(t, err)
			if diff := cmp.Diff([]corev1.Node{*want}, list.Items); diff != "" || list.ResourceVersion == "" {
				t.Errorf("the list at version %q (-want +got):\n%s", list.ResourceVersion, diff)
			}

			watch, err := nodes.Watch(t.Context(), metav1.ListOptions{})
			expect.Must(t, err)
			defer watch.Stop()
			if diff := cmp.Diff(want, (<-watch.ResultChan()).Object); diff != "" {
				t.Errorf("the watch (-want +got):\n%s", diff)
			}

			if _, err := nodes.List(t.Context(), metav1.ListOptions{FieldSelector: "no.such=field"}); !apierrors.IsBadRequest(err) {
				t.Errorf("a refusal came as %v", err)
			}
		})
	}
}

// FuzzCut takes client-go's own decoder as the truth.
func FuzzCut(f *testing.F) {
	encoded, err := largeNode().Marshal()
	expect.Must(f, err)
	f.Add(encoded)
	f.Add(encoded[:len(encoded)/2])
	f.Add([]byte{})

	whole := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	f.Fuzz(func(t *testing.T, node []byte) {
		data := protowire.AppendBytes(protowire.AppendTag(headerOf("Node"), envelopeObject, protowire.BytesType), node)
		sent := slices.Clone(data)
		got, err := runtime.Decode(decoder{whole}, data)
		if !bytes.Equal(data, sent) {
			t.Fatal("the caller's bytes were changed")
		}
		want, refused := runtime.Decode(whole, data)
		if refused != nil {
			return // the damage may have been in what was cut
		}
		expect.Must(t, err)
		if diff := cmp.Diff(slimmed(want.(*corev1.Node)), slimmed(got.(*corev1.Node))); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
}
