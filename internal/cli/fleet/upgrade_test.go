package fleet

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api/join"
)

func TestPlanUpgrade(t *testing.T) {
	f := Fleet{Agent: &corev1.PodSpec{Containers: []corev1.Container{{Image: "mooring:2"}}}}
	for _, tc := range []struct {
		kubelet, upgradedBy, underWay string
		want                          Upgrade
		needed                        bool
	}{
		{"v1.33.9", "mooring:2", "", Upgrade{To: "v1.34.3", Drain: true}, true},
		{"v1.34.1", "mooring:2", "", Upgrade{To: "v1.34.3"}, true},
		{"v1.34.3", "mooring:2", "", Upgrade{To: "v1.34.3"}, false},
		{"v1.34.3", "mooring:1", "", Upgrade{To: "v1.34.3"}, true},
		{"v1.34.10", "", "", Upgrade{To: "v1.34.10"}, true},
		{"v1.34.3", "mooring:2", `{"cordoned":true}`, Upgrade{To: "v1.34.3", Resumed: true}, true},
		{"$(reboot)", "", "", Upgrade{To: "v1.34.3", Drain: true}, true},
	} {
		node := &corev1.Node{}
		node.Status.NodeInfo.KubeletVersion, tc.want.From = tc.kubelet, tc.kubelet
		node.Annotations = map[string]string{join.AnnotationUpgradedBy: tc.upgradedBy, join.AnnotationUpgrading: tc.underWay}
		if got, needed := f.PlanUpgrade(node, "v1.34.3"); got != tc.want || needed != tc.needed {
			t.Errorf("%+v: got %+v, %t", tc, got, needed)
		}
	}
}
