package plan

import (
	"fmt"
	"reflect"
	"strings"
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
		if got := node.wholeFacts(); !reflect.DeepEqual(got, reported) {
			t.Errorf("%s became %s", reported.Encode(), got.Encode())
		}
		kept = append(kept, node.facts)
	}
	// The pool may have started afresh once.
	if kept[0] != kept[1] && kept[1] != kept[2] {
		t.Error("each node has a copy of its own")
	}
}

func TestAPoolStaysSmallWhateverNodesSay(t *testing.T) {
	var p pool[string, string]
	for i := range 1000 {
		text := fmt.Sprint(i, strings.Repeat("x", 32<<10))
		p.share(text, len(text), func() string { return text })
		if len(p.values)*len(text) > poolBytes {
			t.Fatalf("it holds %d values of %d bytes", len(p.values), len(text))
		}
	}
}
