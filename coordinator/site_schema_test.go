package coordinator_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/cli/proposal"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/sitetest"
)

// The plugin checks a Site before the CRD is installed, so it repeats the CRD's rules.
func TestTheSchemaAndThePluginAgreeOnNodeSettings(t *testing.T) {
	c := newCluster(t)
	specs := map[string]bool{
		`{}`: true, `{nodeCIDRs: []}`: true,
		`{labels: {a: "-"}}`: false, `{labels: {a: ""}}`: true, `{labels: {a: 1}}`: false,
		`{taints: [{key: a}]}`: false, `{taints: [{key: a, effect: Never}]}`: false, `{taints: [{key: a, value: "b c", effect: NoExecute}]}`: false,
		`{taints: [{key: a, effect: NoExecute}, {key: a, effect: NoSchedule}]}`:          true,
		`{taints: [{key: a, effect: NoExecute}, {key: a, value: b, effect: NoExecute}]}`: false,
		`{pruneAfter: 10m}`: true, `{pruneAfter: 1.5h}`: true, `{pruneAfter: 9m59s}`: false, `{pruneAfter: 7d}`: false,
		`{pruneAfter: -1h}`: false, `{pruneAfter: 600}`: false, `{pruneAfter: 99999999999h}`: false,
	}
	type allowed struct{ label, taint bool }
	for key, is := range map[string]allowed{
		"tier": {true, true}, "example.com/tier": {true, true}, "notmooring.dev/a": {true, true}, "mooring.dev": {true, true},
		"topology.kubernetes.io/zone": {true, true}, "node-role.kubernetes.io/shop": {true, true},
		"a b": {}, "a/b/c": {}, "": {}, strings.Repeat("a", 64): {},
		"mooring.dev/site": {}, "bootstrap.mooring.dev/joined": {}, "mooring.dev/services-not-ready": {}, "mooring.dev/outside": {taint: true},
		"node-role.kubernetes.io/Control-Plane": {}, "node-role.kubernetes.io/etcd": {},
		"node-restriction.kubernetes.io/mooring-coordinator": {taint: true},
		"kubernetes.azure.com/managed":                       {taint: true}, "eks.amazonaws.com/compute-type": {taint: true}, "cloud.google.com/gke-nodepool": {taint: true},
		"kubernetes.io/hostname": {taint: true}, "beta.kubernetes.io/os": {taint: true},
		"node.kubernetes.io/kube-proxy-ds-ready": {}, "node.kubernetes.io/unreachable": {label: true}, "node.cloudprovider.kubernetes.io/shutdown": {label: true},
	} {
		specs[fmt.Sprintf(`{labels: {%q: x}}`, key)] = is.label
		specs[fmt.Sprintf(`{taints: [{key: %q, effect: NoSchedule}]}`, key)] = is.taint
	}
	for spec, valid := range specs {
		manifest := sitetest.Manifest("a", spec)
		_, _, local := proposal.Read([]string{"-"}, strings.NewReader(manifest))
		if remote := c.Apply(t.Context(), manifest); (remote == nil) != valid || (local == nil) != valid {
			t.Errorf("%s: want valid: %t; the API server says %v; the plugin says %v", spec, valid, remote, local)
		}
	}

	for spec, want := range map[string][]corev1.Taint{
		`{}`:           {v1alpha1.DefaultTaint("a")},
		`{taints: []}`: nil,
		`{taints: [{key: k, value: v, effect: NoExecute}]}`: {{Key: "k", Value: "v", Effect: corev1.TaintEffectNoExecute}},
	} {
		stored, err := sitetest.Create(t, c.Server, "a", spec).Get(t.Context())
		expect.Must(t, err)
		read, _, err := proposal.Read([]string{"-"}, strings.NewReader(sitetest.Manifest("a", spec)))
		expect.Must(t, err)
		for _, site := range []*v1alpha1.Site{stored, &read.Sites[0]} {
			if got := site.Spec.JoinTaints("a"); !reflect.DeepEqual(got, want) {
				t.Errorf("%s: a machine joins with %v; want %v", spec, got, want)
			}
		}
	}
}
