package plan_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/config"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/plan"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the model test's first history")
	histories = flag.Uint64("histories", 30, "how many histories the model test runs")
)

const (
	stepsPerHistory = 25

	// vault is a Site that the operator never gives a node.
	vault, vaultSpec, vaultAddress = "vault", `{nodeCIDRs: [172.16.0.0/24], priority: 9}`, "172.16.0.5"
)

// model takes a fleet through a random history. After every tick, its referee checks the promises.
type model struct {
	*fleet
	*rand.Rand
	referee *referee
	// shown holds, by Site, a brake id that the operator has seen and may approve at any later time.
	shown map[string]approval
}

type approval struct {
	id    string
	nodes []string
	// evicts is set if it was shown for a taint.
	evicts bool
}

func TestModel(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*histories; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			m := newModel(t, seed)
			for range stepsPerHistory {
				m.step()
				m.run(pick(m, tick, tick, 3*tick, 40*time.Second, 3*time.Minute))
			}
			m.repair()
			m.run(25 * time.Minute)
			m.expectWithoutServices()
			m.rest()
		})
	}
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{Rand: rand.New(rand.NewPCG(seed, 0)), shown: map[string]approval{}}
	m.fleet, _ = newFleet(t, pick(m, 1, 4, 10, 10))
	m.site("b", where("b"))
	m.site(vault, vaultSpec)
	for i := range m.IntN(3) {
		m.join(fmt.Sprint("m", i), "b").onLAN = true
	}
	for _, name := range slices.Sorted(maps.Keys(m.nodes)) {
		m.nodes[name].Labels[corev1.LabelArchStable] = pick(m, "amd64", "arm64")
		m.nodes[name].Labels[foreignRole] = ""
		m.nodes[name].Spec.Taints = append(m.nodes[name].Spec.Taints, foreignTaint)
		if labels := m.nodes[name].Labels; m.IntN(2) == 0 {
			labels[api.LabelJoined], labels[api.LabelJoinedSite] = "true", labels["where"]
		}
	}
	m.configure(siteRoles)
	m.run(time.Minute)
	m.referee = newReferee(m.fleet)
	m.afterTick = m.referee.check
	return m
}

const siteRoles = "roles: [{fromLabel: mooring.dev/site}]\n"

func pick[T any](m *model, choices ...T) T { return choices[m.IntN(len(choices))] }

func (m *model) anyNode() string { return pick(m, slices.Sorted(maps.Keys(m.nodes))...) }
func (m *model) anySite() string { return pick(m, "a", "a", "b") }

func (m *model) note(format string, args ...any) {
	m.t.Helper()
	m.t.Logf(m.now.Format(time.TimeOnly)+" "+format, args...)
}

func (m *model) step() {
	pick(m,
		m.editProxy, m.editProxy, m.editProxy, m.editSelector, m.deleteSite, m.editConfig, m.editProviderDaemonSet, m.deleteOurDaemonSet,
		m.relabel, m.relabel, m.toggleLinks, m.toggleLinks, m.toggleForeignProxy, m.toggleRefusal, m.toggleWebhook, m.toggleNodeWebhook,
		m.useBrake, m.useBrake, m.useBrake, m.retry, m.restart, m.restart, m.loseInput, m.rest, m.claimAnotherSite, m.editNodeSettings, m.editNodeSettings,
	)()
}

func (m *model) editProxy() {
	site := m.anySite()
	settings := pick(m, "priority: 0", goodChange, newImage, wrongAddress, lanAddress, crashes, wrongMode, missingImage,
		`podCIDRs: [10.244.0.0/16, 10.250.0.0/16]`, `kubeProxy: {enabled: false}`, `apiServer: "https://10.96.0.1"`,
		`kubeProxy: {image: "registry.example/kube-proxy-arm64:v1.34.3"}`)
	m.note("Site %s gets %s", site, settings)
	m.change(site, settings)
}

func (m *model) editNodeSettings() {
	if site := m.findSite(m.anySite()); site != nil {
		settings := pick(m, "{taints: []}", "{labels: {where: b, tier: "+site.Name+"}, "+shopTaint+"}", "{"+evictTaint+"}", "{labels: {tier: all}, "+evictTaint+"}")
		m.note("Site %s gives its nodes %s", site.Name, settings)
		spec := parse[v1alpha1.SiteSpec](m.t, settings)
		site.Spec.Labels, site.Spec.Taints = spec.Labels, spec.Taints
		site.Generation++
	}
}

func (m *model) editSelector() {
	name := m.anySite()
	if site := m.findSite(name); site != nil {
		spec := pick(m, where("typo"), where(name), `{nodeCIDRs: [10.0.0.0/8], priority: 1}`)
		m.note("Site %s selects %s", name, spec)
		old := site.Spec
		m.site(name, spec)
		site.Spec.APIServer, site.Spec.KubeProxy, site.Spec.PodCIDRs = old.APIServer, old.KubeProxy, old.PodCIDRs
	}
}

func (m *model) deleteSite() {
	if site := m.findSite(m.anySite()); site != nil && site.DeletionTimestamp == nil {
		m.note("Site %s is deleted", site.Name)
		site.DeletionTimestamp = new(metav1.NewTime(m.now))
	}
}

func (m *model) editConfig() {
	text := pick(m, "", "kubeProxy: {enabled: false}", "kubeProxy: {mode: nftables}", "apiServer: https://wrong.example", "kubeProxy: {image: example/missing}")
	m.note("the config gets %q", text)
	m.configure(siteRoles + text)
}

func (m *model) editProviderDaemonSet() {
	selector, tag := pick(m, "", ", kubernetes.io/arch: amd64"), pick(m, "v1.34.3", "v1.34.3", "v1.34.5")
	m.note("the provider's DaemonSet runs %s and selects pool: theirs%s", tag, selector)
	m.DaemonSets = slices.DeleteFunc(slices.Clone(m.DaemonSets), func(ds *plan.DaemonSet) bool { return ds.Site == "" })
	m.foreign("kube-proxy", `{nodeSelector: {pool: theirs`+selector+`}, containers: [{command: [kube-proxy], image: "registry.k8s.io/kube-proxy:`+tag+`"}]}`)
}

func (m *model) deleteOurDaemonSet() {
	site := m.anySite()
	m.note("the DaemonSet of Site %s is deleted", site)
	m.settle()
	m.referee.excuseSite(site)
	m.deleteDaemonSet(site)
	m.settle()
	if stored, ds := m.findSite(site), m.daemonSet(site); stored != nil && ds != nil && m.managedIn(site) > 0 && len(m.WriteErrors) == 0 {
		if good := stored.Status.Rollout.LastGood; good != nil && plan.Revision(ds) != good.Revision {
			m.t.Fatalf("promise 1: the DaemonSet of Site %s returned with a template that has not worked", site)
		}
	}
}

func (m *model) relabel() {
	names := slices.Sorted(maps.Keys(m.nodes))
	m.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	names, to, gap := names[:1+m.IntN(len(names))], pick(m, "a", "b", "nowhere", "nowhere"), pick(m, 0, tick, 2*tick, time.Minute)
	m.note("%v are relabelled to %s, %s apart", names, to, gap)
	for _, name := range names {
		m.nodes[name].Labels["where"] = to
		if m.run(gap); m.IntN(3) == 0 {
			m.lookAtBrakes()
		}
	}
}

// claimAnotherSite has a node say that it is on the network of a Site that outranks all others. The referee sees that it never gets in.
func (m *model) claimAnotherSite() {
	name, ips := m.anyNode(), pick(m, []string{vaultAddress}, []string{"10.20.0.5", vaultAddress}, []string{"10.20.0.6"})
	m.note("%s says that it is at %v", name, ips)
	readdress(m.nodes[name], ips...)
}

func (m *model) toggleLinks() {
	names := pick(m, []string{m.anyNode()}, []string{"n0"}, slices.Sorted(maps.Keys(m.nodes)))
	toggle, what := m.cutLink, "lose"
	if down := m.machinesWhere(func(m *machine) bool { return !m.linkDownSince.IsZero() }); len(down) > 0 && m.IntN(3) > 0 {
		names, toggle, what = down, m.restoreLink, "regain"
	}
	m.note("%v %s the link", names, what)
	for _, name := range names {
		toggle(name)
	}
}

func (m *model) toggleForeignProxy() {
	name := m.anyNode()
	machine := m.machines[name]
	machine.foreignProxy = !machine.foreignProxy
	m.note("a foreign proxy on %s runs: %t", name, machine.foreignProxy)
	m.referee.excuse(name)
}

func (m *model) toggleRefusal() {
	if len(m.WriteErrors) > 0 {
		m.note("no write is refused")
		m.WriteErrors = map[plan.SiteWrite]string{}
		return
	}
	site, object := m.anySite(), pick(m, plan.ObjectDaemonSet, plan.ObjectPullCheck, plan.ObjectProxyPod, plan.ObjectStatus)
	m.note("writes of kind %d are refused for Site %s", object, site)
	m.refuse(site, object, "denied")
}

func (m *model) toggleWebhook() {
	m.note("a webhook stamps DaemonSets: %t", m.mutateDaemonSet == nil)
	if m.mutateDaemonSet != nil {
		m.mutateDaemonSet = nil
		return
	}
	m.mutateDaemonSet = func(ds *appsv1.DaemonSet) { ds.Spec.Template.Annotations["stamp"] = m.nextID() }
}

// toggleNodeWebhook has admission refuse, or silently undo, each change to one label.
func (m *model) toggleNodeWebhook() {
	if m.admitNode != nil {
		m.endNodeWebhook()
		return
	}
	key, only, refuses := pick(m, api.LabelSite, api.LabelKubeProxy, api.RolePrefix+"b"), pick(m, "", "n0"), m.IntN(2) == 0
	m.note("a webhook guards %s on the nodes %q, by refusing: %t", key, only+"*", refuses)
	m.referee.reasonsMayLag = true
	m.admitNode = func(old, node *corev1.Node) string {
		was, had := old.Labels[key]
		switch is, has := node.Labels[key]; {
		case was == is && had == has || !strings.HasPrefix(node.Name, only):
		case refuses:
			return "denied"
		case had:
			node.Labels[key] = was
		default:
			delete(node.Labels, key)
		}
		return ""
	}
}

func (m *model) endNodeWebhook() {
	if m.admitNode != nil {
		m.note("the webhook for Nodes is removed")
		m.admitNode = func(_, _ *corev1.Node) string { return "" }
		m.run(2 * time.Minute)
		m.admitNode, m.referee.reasonsMayLag = nil, false
	}
}

// lookAtBrakes notes each brake's id, with the nodes that kubectl shows as Held at that moment.
func (m *model) lookAtBrakes() {
	m.settle()
	for _, site := range m.Sites {
		if _, known := m.shown[site.Name]; known || site.Status.Brake.ID == "" {
			continue
		}
		evicts := len(site.Status.Brake.Taints) > 0
		held := slices.DeleteFunc(slices.Sorted(maps.Keys(m.nodes)), func(name string) bool {
			if evicts {
				return !slices.ContainsFunc(site.Status.Removals.Held, func(group v1alpha1.HeldNodes) bool { return slices.Contains(group.Nodes, name) })
			}
			return m.nodes[name].Labels[api.LabelSite] != site.Name || m.nodes[name].Annotations[api.AnnotationReason] != string(api.ReasonHeld)
		})
		m.shown[site.Name] = approval{site.Status.Brake.ID, held, evicts}
	}
}

func (m *model) useBrake() {
	m.lookAtBrakes()
	name := m.anySite()
	if shown, found := m.shown[name]; found && m.findSite(name) != nil {
		m.note("the operator approves %s of Site %s, which was shown with %v", shown.id, name, shown.nodes)
		m.findSite(name).Annotations[api.AnnotationApprove] = shown.id
		m.referee.approve(shown)
	}
	delete(m.shown, name)
}

func (m *model) retry() {
	if site := m.findSite(m.anySite()); site != nil {
		m.note("the operator retries Site %s", site.Name)
		site.Annotations[api.AnnotationRetry] = m.nextID()
	}
}

func (m *model) restart() {
	m.note("another coordinator takes over")
	m.failOver()
}

// rest leaves the cluster alone until it is quiet. Then it checks what must hold of a quiet cluster.
func (m *model) rest() {
	m.endNodeWebhook() // retries of a refused write are an exception to the fifth promise
	m.note("nothing happens for a while")
	for range 10 {
		if m.run(12*time.Minute) == 0 {
			m.referee.checkAtRest()
			if writes := m.failOver() + m.run(3*time.Minute); writes > 0 {
				m.t.Fatalf("promise 5: a new leader made %d writes in a quiet cluster", writes)
			}
			return
		}
	}
	m.t.Fatal("promise 5: the writes never end")
}

// loseInput takes one input away from a quiet cluster, and checks that no label goes and no proxy restarts.
func (m *model) loseInput() {
	m.rest()
	before, cluster := m.referee.served(), m.Cluster
	switch lost := pick(m, "facts", "config", "readable config", "address", "version"); lost {
	case "facts":
		m.garbleFacts = true
	case "config":
		m.Config = plan.ConfigFrom(nil, m.Config.Data, m.Settings)
	case "readable config":
		m.Config = plan.ConfigFrom(&corev1.ConfigMap{Data: set{config.Key: "roles: ["}}, m.Config.Data, m.Settings)
	case "address":
		m.Published = plan.Resolve(m.Cluster).PlanState(len(m.nodes))
		m.Addresses.Own, m.Addresses.Endpoints = "", []string{"https://wrong.example:443"}
	case "version":
		m.ServerVersion = nil
	}
	m.note("an input is lost")
	m.failOver()
	m.run(3 * time.Minute)
	for name, was := range before {
		if now := m.referee.served()[name]; now != was {
			m.t.Fatalf("promise 2: %s had %s, and now has %s", name, was, now)
		}
	}
	m.garbleFacts, m.Config, m.Addresses, m.ServerVersion, m.Published = false, cluster.Config, cluster.Addresses, cluster.ServerVersion, state.State{}
}

// repair ends every fault, and puts every node in a Site whose proxy works for it.
func (m *model) repair() {
	m.note("everything is repaired")
	m.endNodeWebhook()
	m.WriteErrors, m.mutateDaemonSet = map[plan.SiteWrite]string{}, nil
	m.configure(siteRoles)
	m.DaemonSets = slices.DeleteFunc(slices.Clone(m.DaemonSets), func(ds *plan.DaemonSet) bool { return ds.Site == "" })
	for _, site := range m.Sites {
		m.site(site.Name, where(site.Name))
	}
	m.site("c", where("c"))
	for name, node := range m.nodes {
		m.restoreLink(name)
		readdress(node, "10.20.0.5")
		if site := m.findSite(node.Labels["where"]); site == nil || site.DeletionTimestamp != nil {
			node.Labels["where"] = "c"
		}
		node.Labels[api.LabelOutside] = node.Labels["where"] // the approval of any move that is held
	}
	m.run(6 * time.Minute)
	for _, site := range m.Sites {
		// A link that dropped may have failed the very template that the Site now asks for.
		if failed := site.Status.Rollout.Failed; failed != nil && !strings.Contains(failed.Message, "wrong.example") || site.Status.Rollout.Move != nil {
			site.Annotations[api.AnnotationRetry] = m.nextID()
		}
	}
}
