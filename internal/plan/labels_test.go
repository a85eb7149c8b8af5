package plan_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/config"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/plan"
)

// parseLabels reads a,b=c, with "role/" summary for the role prefix.
func parseLabels(text string) set {
	parsed := set{}
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		key, value, _ := strings.Cut(strings.Replace(pair, "role/", api.RolePrefix, 1), "=")
		parsed[key] = value
	}
	return parsed
}

func expectLabels(t *testing.T, n *corev1.Node, want string) {
	t.Helper()
	if !maps.Equal(n.Labels, parseLabels(want)) {
		t.Errorf("%s has the labels\n%v; want\n%v", n.Name, labels.Set(n.Labels), labels.Set(parseLabels(want)))
	}
}

func host(n *corev1.Node, text string) {
	report(n, facts.Facts{Proxies: []facts.Proxy{}, Labels: parseLabels(text)})
}

func TestRoleModes(t *testing.T) {
	const theirs = "role/theirs=true,role/control-plane"
	for mode, want := range map[config.RoleMode][3]string{
		config.RoleModeSync:    {theirs + ",role/a", theirs + ",role/b", theirs},
		config.RoleModeAdd:     {theirs + ",role/a", theirs + ",role/a,role/b", theirs + ",role/a,role/b"},
		config.RoleModeReplace: {"role/control-plane,role/a", "role/control-plane,role/b", "role/control-plane"},
	} {
		t.Run(string(mode), func(t *testing.T) {
			w := newWorld(t)
			w.configure(fmt.Sprintf(`{roles: [{fromLabel: pool}], roleMode: %s}`, mode))
			n, ruleless := w.node("n", parseLabels(theirs+",pool=a")), w.node("ruleless", parseLabels(theirs))
			w.settle()
			expectLabels(t, n, want[0]+",pool=a")
			n.Labels["pool"] = "b"
			w.settle()
			expectLabels(t, n, want[1]+",pool=b")
			delete(n.Labels, "pool")
			w.settle()
			expectLabels(t, n, want[2])
			expectLabels(t, ruleless, theirs)
		})
	}
}

func TestARoleThatWasThereStaysSomeoneElses(t *testing.T) {
	w := newWorld(t)
	w.configure(`roles: [{fromLabel: pool}]`)
	n := w.node("n", parseLabels("pool=gpu,role/gpu=true"))
	if writes := w.settle(); writes > 0 {
		t.Errorf("%d writes", writes)
	}
	w.configure("")
	w.settle()
	expectLabels(t, n, "pool=gpu,role/gpu=true")
}

func TestRolesThatAreRefusedWarnOnce(t *testing.T) {
	for value, want := range map[string]api.WarningReason{
		"pool=control-plane":              api.WarningProtectedRole,
		"pool=Master":                     api.WarningProtectedRole,
		"pool=":                           api.WarningInvalidRole,
		"limited=admin":                   api.WarningRoleNotAllowed,
		"pool=" + strings.Repeat("x", 64): api.WarningInvalidRole,
	} {
		w := newWorld(t)
		w.configure(`roles: [{fromLabel: pool}, {fromLabel: limited, allow: [gpu]}, {name: all, selector: {}}]`)
		n := w.node("n", parseLabels(value))
		w.settle()
		n.Labels["unrelated"] = ""
		w.failOver()
		expectLabels(t, n, value+",unrelated,role/all")
		if w.eventCount(want) != 1 || len(w.events) != 1 {
			t.Errorf("%s: the events are %v; want one %s", value, w.events, want)
		}
	}
}

func TestRolesFollowWhatIsDecidedInTheSamePatch(t *testing.T) {
	w := newWorld(t)
	w.configure(`{syncLabels: [{regexp: rack}], roles: [{fromLabel: rack}, {fromLabel: mooring.dev/site},
		{name: edge, selector: {matchLabels: {mooring.dev/cloud: none}}}]}`)
	w.site("a", `{nodeSelector: {matchLabels: {rack: r7, mooring.dev/cloud: none}}}`)
	w.settle()
	n := w.node("n", nil)
	report(n, facts.Facts{Cloud: &facts.Cloud{Provider: facts.None}, Proxies: []facts.Proxy{}, Labels: set{"rack": "r7"}})
	w.pass()
	expectLabels(t, n, "rack=r7,mooring.dev/cloud=none,mooring.dev/site=a,mooring.dev/outside=a,mooring.dev/kube-proxy=managed,role/r7,role/a,role/edge")
	const record = `{"version":1,"roles":["node-role.kubernetes.io/a","node-role.kubernetes.io/edge","node-role.kubernetes.io/r7"],"synced":["rack"]}`
	if got := n.Annotations[api.AnnotationOwnedLabels]; got != record {
		t.Errorf("the ownership record is %s", got)
	}
}

func TestLabelSync(t *testing.T) {
	w := newWorld(t)
	const rules = `{roles: [{fromLabel: pool}], syncLabels: [{regexp: '^[^/]*foo$'}, {regexp: %q}]}`
	w.configure(fmt.Sprintf(rules, "^same$"))
	n := w.node("n", parseLabels("same=1,their-foo=1"))
	step := func(hostLabels, want string) {
		t.Helper()
		host(n, hostLabels)
		w.settle()
		expectLabels(t, n, "same=1,their-foo=1,"+want)
	}

	step("foo=1,bar-foo=2,example.com/foo=3,same=1", "foo=1,bar-foo=2")
	step("foo=2", "foo=2")
	step("foo=not valid", "foo=2")

	n.Labels["pool"] = "a"
	step("new-foo=1,their-foo=2", "foo=2,pool=a,role/a")
	if w.eventCount(api.WarningLabelCollision) != 1 || !strings.Contains(w.events[len(w.events)-1].Message, "their-foo") {
		t.Errorf("the events are %v", w.events)
	}
	delete(n.Labels, "pool")
	step("new-foo=1", "new-foo=1")

	w.configure(fmt.Sprintf(rules, "("))
	step("foo=3", "foo=3,new-foo=1")
	w.configure(fmt.Sprintf(rules, "mended"))
	step("foo=3", "foo=3")
	w.configure("")
	step("foo=3", "")
}

const guarded = "mooring.dev/anything,sub.mooring.dev/x,role/control-plane,node-restriction.kubernetes.io/pci,k8s.io/x,kubernetes.io/role," +
	"kubernetes.azure.com/cluster,eks.amazonaws.com/compute-type,cloud.google.com/gke-nodepool,node.kubernetes.io/kube-proxy-ds-ready"

func TestAHostSetsNothingThatItsKubeletCouldNot(t *testing.T) {
	w := newWorld(t)
	w.configure(`syncLabels: [{regexp: '.*'}]`)
	n := w.node("n", nil)
	host(n, guarded+",role/gpu,mooring.dev/site=a,mooring.dev/kube-proxy=managed,topology.kubernetes.io/zone=z,notkubernetes.io/x")
	w.settle()
	expectLabels(t, n, "topology.kubernetes.io/zone=z,notkubernetes.io/x")
	if got := w.eventCount(api.WarningLabelRefused); got != 10 {
		t.Errorf("%d warnings; want the bound of 10", got)
	}
}

func TestAForgedRecordDeletesNothingGuarded(t *testing.T) {
	w := newWorld(t)
	n := w.node("n", parseLabels(guarded))
	host(n, "")
	var keys []string
	for key := range n.Labels {
		keys = append(keys, key)
	}
	n.Annotations[api.AnnotationOwnedLabels] = api.Ownership{Roles: keys, Synced: keys}.Encode()
	w.settle()
	expectLabels(t, n, guarded)
}

func TestALaterReleasesRecordIsLeftAlone(t *testing.T) {
	w := newWorld(t)
	w.configure(`{roles: [{name: a, selector: {}}], roleMode: replace}`)
	w.node("n", parseLabels("role/b")).Annotations[api.AnnotationOwnedLabels] = `{"version":2,"roles":{}}`
	if writes := w.settle(); writes > 0 {
		t.Errorf("%d writes", writes)
	}
}

func FuzzOwnership(f *testing.F) {
	f.Add(`{"version":1,"roles":["node-role.kubernetes.io/control-plane"],"synced":["k8s.io/x"]}`)
	f.Fuzz(func(t *testing.T, record string) {
		w := newWorld(t)
		n := w.node("n", parseLabels(guarded))
		host(n, "")
		n.Annotations[api.AnnotationOwnedLabels], n.Annotations[api.AnnotationLabelWarnings] = record, record
		w.settle()
		expectLabels(t, n, guarded)
	})
}

func TestALostConfigRemovesNothing(t *testing.T) {
	w := newWorld(t)
	w.configure(`{roles: [{fromLabel: rack}], syncLabels: [{regexp: rack}]}`)
	n := w.node("n", nil)
	host(n, "rack=r7")
	w.settle()
	w.Config = plan.ConfigFrom(nil, nil, w.Settings) // mooring-state is gone too
	w.settle()
	expectLabels(t, n, "rack=r7,role/r7")
}

func TestExamples(t *testing.T) {
	for file, tc := range map[string]struct{ labels, role string }{
		"roles-aks.yaml":       {"kubernetes.azure.com/agentpool=gpu", "gpu"},
		"roles-eks.yaml":       {"eks.amazonaws.com/nodegroup=batch", "batch"},
		"roles-gke.yaml":       {"cloud.google.com/gke-nodepool=default-pool", "default-pool"},
		"roles-karpenter.yaml": {"karpenter.sh/nodepool=spot", "spot"},
		"roles-cloud.yaml":     {"mooring.dev/cloud=none", "on-premises"},
	} {
		text, err := os.ReadFile(filepath.Join("..", "..", "manifests", "examples", file))
		if err != nil {
			t.Fatal(err)
		}
		w := newWorld(t)
		w.configure(parse[corev1.ConfigMap](t, string(text)).Data[config.Key])
		n := w.node(file, parseLabels(tc.labels))
		w.settle()
		expectLabels(t, n, tc.labels+",role/"+tc.role)
	}
}

// Collisions, broken rules and unknown facts hold labels in place on purpose, so
// they come up along the way, and not in the last state.
func TestAnyHistoryEndsWhereAFreshInstallDoes(t *testing.T) {
	const foreign = "role/theirs=true,role/a=true,rack=theirs,team=x"
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		some := func(options ...string) string {
			random.Shuffle(len(options), func(i, j int) { options[i], options[j] = options[j], options[i] })
			return strings.Join(options[:random.IntN(len(options)+1)], ",")
		}
		one := func(options ...string) string { return options[random.IntN(len(options))] }
		var configText, pool string
		var hostFacts facts.Facts
		draw := func(last bool) {
			mode, extraRule, extraLabel := "sync", "{regexp: ^x$}", "rack=theirs"
			if !last {
				mode, extraRule, extraLabel = one("sync", "add"), one(extraRule, "{regexp: '('}"), one(extraLabel, "rack=mine")
			}
			configText = fmt.Sprintf("{roleMode: %s, roles: [%s], syncLabels: [%s]}", mode,
				some("{fromLabel: pool}", "{fromLabel: pool, allow: [b]}", "{fromLabel: duty}", "{fromLabel: mooring.dev/cloud}", "{fromLabel: mooring.dev/site}",
					"{name: c, selector: {matchLabels: {zone: '1'}}}", "{name: d, selector: {matchExpressions: [{key: "+api.RolePrefix+"c, operator: DoesNotExist}]}}"),
				some("{regexp: ^duty$}", "{regexp: ^z}", "{regexp: '.*'}", extraRule))
			pool = one("a", "b", "c", "master", "")
			hostFacts = facts.Facts{
				Cloud: &facts.Cloud{Provider: facts.Provider(one("aws", "none"))}, Proxies: theirs(facts.Live).Proxies,
				Labels: parseLabels(some("duty="+one("a", "b", "etcd"), "zone="+one("1", "2"), "k8s.io/x", extraLabel)),
			}
			if !last && random.IntN(5) == 0 {
				hostFacts = facts.Facts{}
			}
		}
		install := func() (*world, *corev1.Node) {
			w := newWorld(t)
			w.site("s", `{nodeSelector: {matchLabels: {zone: "2"}}}`)
			return w, w.node("n", parseLabels(foreign))
		}
		apply := func(w *world, n *corev1.Node) {
			w.configure(configText)
			n.Labels["pool"] = pool
			report(n, hostFacts)
			w.settle()
			for key, value := range parseLabels(foreign) {
				if got, present := n.Labels[key]; !present || got != value {
					t.Fatalf("seed %d: the foreign label %s was touched under %s", seed, key, configText)
				}
			}
		}

		aged, old := install()
		for steps := 8; steps >= 0; steps-- {
			draw(steps == 0)
			apply(aged, old)
		}
		fresh, young := install()
		apply(fresh, young)
		if _, inSite := young.Labels[api.LabelSite]; !inSite { // the marks of a node that was once in a Site are meant to last
			delete(old.Labels, api.LabelOutside)
			delete(old.Annotations, api.AnnotationClaims)
			delete(old.Annotations, api.AnnotationSelectorKeys)
		}
		if !maps.Equal(old.Labels, young.Labels) || !maps.Equal(old.Annotations, young.Annotations) {
			t.Fatalf("seed %d, under %s:\nhistory gives %v %v\nfresh gives   %v %v", seed, configText, old.Labels, old.Annotations, young.Labels, young.Annotations)
		}
	}
}
