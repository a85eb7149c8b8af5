package plan

import (
	"fmt"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
)

func TestNodesShareFactsAndLoseNone(t *testing.T) {
	var kept []*facts.Facts
	for i, hostLabels := range []map[string]string{nil, {}, {"rack": "r7"}} {
		reported := &facts.Facts{
			Version: facts.Version, BootID: fmt.Sprint("boot-", i), ManagedNodeUID: fmt.Sprint("uid-", i), Labels: hostLabels,
			Proxies: []facts.Proxy{{Name: facts.KubeProxy, State: facts.Live}},
		}
		node := NodeFrom(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{api.AnnotationFacts: reported.Encode()}}})
		if got := node.Facts(); !reflect.DeepEqual(got, reported) {
			t.Errorf("%s became %s", reported.Encode(), got.Encode())
		}
		kept = append(kept, node.facts)
	}
	if kept[0] != kept[1] || kept[1] != kept[2] {
		t.Error("each node has a copy of its own")
	}
}
