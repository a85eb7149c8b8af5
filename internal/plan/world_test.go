package plan_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/config"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/internal/plan"
	"github.com/mooring-dev/mooring/internal/plan/tracker"
)

const namespace = api.DefaultNamespace

type set = map[string]string

// world applies plans to objects in memory, on a clock of its own. Like the
// coordinator, it acts only on what the tracker asks for. Tests change the objects in place.
type world struct {
	t *testing.T
	plan.Cluster
	now time.Time

	nodes      map[string]*corev1.Node
	pods       []*plan.Pod
	nodePlans  map[string]plan.NodePlan
	sitePlans  map[string]plan.SitePlan
	events     []plan.Event
	pullChecks []*plan.Pod
	pullImages map[*plan.Pod]string
	// mutateDaemonSet, if set, is an admission webhook.
	mutateDaemonSet func(*appsv1.DaemonSet)
	// admitNode, if set, is one for Nodes. It may change the node, or return a refusal.
	admitNode func(old, node *corev1.Node) (refusal string)
	lastID    int
	// passes counts the passes that had work to do.
	passes int

	leader
}

// leader is what a failover forgets.
type leader struct {
	tracker *tracker.Tracker
	// The seen fields hold each input as the tracker last heard of it.
	seenCluster string
	seenNodes   map[string]*corev1.Node
	seenPods    map[*plan.Pod]*plan.Pod
	// dueNodes and dueSites hold when each next needs work.
	dueNodes, dueSites map[string]time.Time
}

func newWorld(t *testing.T) *world {
	w := &world{
		t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		nodes: map[string]*corev1.Node{}, pullImages: map[*plan.Pod]string{},
		nodePlans: map[string]plan.NodePlan{}, sitePlans: map[string]plan.SitePlan{},
		Cluster: plan.Cluster{
			WriteErrors: map[plan.SiteWrite]string{},
			Namespace:   namespace, ServerVersion: version.MustParseGeneric("v1.34.3-eks-1234"),
			Addresses: plan.Addresses{Own: "https://api.example:443", ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.1")}},
		},
	}
	w.configure("")
	w.newLeader()
	return w
}

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

func (w *world) configure(text string) {
	w.t.Helper()
	if w.Config = plan.ConfigFrom(&corev1.ConfigMap{Data: set{config.Key: text}}, nil, w.Settings); w.Config.Error != "" {
		w.t.Fatal(w.Config.Error)
	}
}

// site sets a Site's spec, and creates the Site if need be.
func (w *world) site(name, spec string) *plan.Site {
	w.t.Helper()
	i := slices.IndexFunc(w.Sites, func(s *plan.Site) bool { return s.Name == name })
	if i < 0 {
		i = len(w.Sites)
		w.Sites = append(w.Sites, &plan.Site{Site: v1alpha1.Site{ObjectMeta: metav1.ObjectMeta{
			Name: name, UID: types.UID(name), Annotations: set{}, CreationTimestamp: metav1.NewTime(w.now),
		}}})
	}
	w.Sites[i].Spec = parse[v1alpha1.SiteSpec](w.t, spec)
	w.Sites[i].Generation++
	return w.Sites[i]
}

// findSite returns the Site of this name, or nil.
func (w *world) findSite(name string) *plan.Site {
	if i := slices.IndexFunc(w.Sites, func(s *plan.Site) bool { return s.Name == name }); i >= 0 {
		return w.Sites[i]
	}
	return nil
}

// node adds a Linux node at 10.20.0.5 whose agent has found no proxy.
func (w *world) node(name string, labels set) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: set{}, Annotations: set{}}}
	maps.Copy(n.Labels, labels)
	n.Status.NodeInfo = corev1.NodeSystemInfo{BootID: "boot", OperatingSystem: "linux", Architecture: "amd64"}
	n.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.20.0.5"}}
	w.nodes[name] = n
	report(n, facts.Facts{Proxies: []facts.Proxy{}})
	return n
}

func report(n *corev1.Node, f facts.Facts) {
	f.Version, f.BootID = facts.Version, cmp.Or(f.BootID, n.Status.NodeInfo.BootID)
	n.Annotations[api.AnnotationFacts] = f.Encode()
}

func theirs(state facts.State) facts.Facts {
	return facts.Facts{Proxies: []facts.Proxy{{Name: facts.KubeProxy, Mode: facts.ModeIPTables, State: state}}}
}

func goOffline(n *corev1.Node) {
	n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown})
}

// sync has the node run its Site's current proxy.
func (w *world) sync(n *corev1.Node) {
	site := n.Labels[api.LabelSite]
	revision := w.daemonSet(site).Spec.Template.Annotations["mooring.dev/revision"]
	report(n, facts.Facts{Proxies: []facts.Proxy{{Name: facts.KubeProxy, State: facts.Live, Managed: true, Revision: revision}}})
	w.pods = append(w.pods, &plan.Pod{Node: n.Name, Kind: plan.PodManagedProxy, Site: site, Revision: revision, Running: true})
}

// foreign adds a DaemonSet with this pod spec, on the host's network.
func (w *world) foreign(name, podSpec string) {
	w.t.Helper()
	ds := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name, UID: types.UID(w.nextID())}}
	ds.Spec.Template.Spec = parse[corev1.PodSpec](w.t, podSpec)
	ds.Spec.Template.Spec.HostNetwork = true
	if trimmed := plan.DaemonSetFrom(ds, namespace); trimmed != nil {
		w.DaemonSets = append(w.DaemonSets, trimmed)
	}
}

func (w *world) daemonSet(site string) *appsv1.DaemonSet {
	for _, ds := range w.DaemonSets {
		if ds.Site == site {
			return ds.Stored()
		}
	}
	return nil
}

func (w *world) wait(d time.Duration) int {
	w.t.Helper()
	w.now = w.now.Add(d)
	return w.settle()
}

// failOver forgets what only the leader knew, and returns how many writes the new one makes.
func (w *world) failOver() int {
	w.t.Helper()
	w.newLeader()
	return w.settle()
}

// settle plans and applies until nothing changes, and returns the number of writes.
func (w *world) settle() (writes int) {
	w.t.Helper()
	for range 30 {
		wrote, worked := w.pass()
		if !worked {
			return writes
		}
		writes += wrote
		w.passes++
	}
	w.t.Fatal("the plan does not converge")
	return 0
}

func (w *world) newLeader() {
	w.leader = leader{
		tracker: tracker.New(w), seenNodes: map[string]*corev1.Node{}, seenPods: map[*plan.Pod]*plan.Pod{},
		dueNodes: map[string]time.Time{}, dueSites: map[string]time.Time{},
	}
}

func (w *world) Now() time.Time                  { return w.now }
func (w *world) Since(t time.Time) time.Duration { return w.now.Sub(t) }

func (w *world) NodePlanned(node *plan.Node, _ *plan.NodePlan) { w.dueNodes[node.Name] = w.now }
func (w *world) SiteChanged(name string)                       { w.dueSites[name] = w.now }

// inform tells the tracker what has changed, as the informers would.
func (w *world) inform() {
	for name, seen := range w.seenNodes {
		if w.nodes[name] == nil {
			w.tracker.SetNode(plan.NodeFrom(seen), nil)
			delete(w.seenNodes, name)
		}
	}
	for name, node := range w.nodes {
		if !reflect.DeepEqual(w.seenNodes[name], node) {
			w.tracker.SetNode(nil, plan.NodeFrom(node))
			w.seenNodes[name] = node.DeepCopy()
		}
	}
	pods := slices.Concat(w.pods, w.pullChecks)
	for pod, seen := range w.seenPods {
		if !slices.Contains(pods, pod) {
			w.tracker.SetPod(seen, nil)
			delete(w.seenPods, pod)
		}
	}
	for _, pod := range pods {
		if seen := w.seenPods[pod]; seen == nil || *seen != *pod {
			w.seenPods[pod] = new(*pod)
			w.tracker.SetPod(seen, w.seenPods[pod])
		}
	}

	cluster := fmt.Sprintf("%v %v %v %v %v %v %p", w.Settings, w.ServerVersion == nil, w.Config.Paused, w.Addresses, w.Cilium, w.WriteErrors, w.Config.Data) + w.Published.Encode()
	if w.Members != nil {
		cluster += w.Members.Encode()
	}
	for _, ds := range w.DaemonSets {
		cluster += fmt.Sprint(" ", ds, ds.UID, ds.Image)
		if ds.Site != "" {
			cluster += fmt.Sprint(ds.Stored().Generation)
		}
	}
	for _, site := range w.Sites {
		cluster += fmt.Sprint(site.UID, site.Generation, site.DeletionTimestamp, site.Annotations, site.Status.Rollout.Failed == nil, site.Status.APIServer)
		if good := site.Status.Rollout.LastGood; good != nil {
			cluster += good.Revision
		}
		if move := site.Status.Rollout.Move; move != nil {
			cluster += fmt.Sprint(move.From, move.Step.Node, move.Failed == nil)
		}
	}
	if first := w.seenCluster == ""; cluster != w.seenCluster {
		w.seenCluster = cluster
		snapshot := w.resolveCopy()
		w.checkDiff(w.tracker.Snapshot(), snapshot)
		w.tracker.SetSnapshot(snapshot)
		if first {
			w.tracker.Start(w)
		}
	}
}

// resolveCopy returns a Snapshot that later edits in place do not reach, as is true of the informers' objects.
func (w *world) resolveCopy() *plan.Snapshot {
	cluster := w.Cluster
	cluster.Sites, cluster.Cilium, cluster.WriteErrors = nil, slices.Clone(w.Cilium), maps.Clone(w.WriteErrors)
	for _, site := range w.Sites {
		cluster.Sites = append(cluster.Sites, &plan.Site{Site: *site.DeepCopy(), Unreadable: site.Unreadable})
	}
	if w.Members != nil {
		cluster.Members, _ = podnet.ParseList(w.Members.Encode())
	}
	return plan.Resolve(cluster)
}

// takeDue removes and returns the names whose time has come.
func (w *world) takeDue(queue map[string]time.Time) []string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(queue)), func(name string) bool { return queue[name].After(w.now) })
	for _, name := range names {
		delete(queue, name)
	}
	return names
}

// pass works off the nodes and Sites that are due, and reports whether there were any.
func (w *world) pass() (writes int, worked bool) {
	w.inform()
	for _, name := range w.takeDue(w.dueNodes) {
		worked = true
		node, p := w.tracker.Plan(name)
		if node == nil {
			continue
		}
		if w.nodePlans[name] = p; !p.RecheckAt.IsZero() {
			w.dueNodes[name] = p.RecheckAt
		}
		if !p.Patch.Empty() {
			w.applyPatch(w.nodes[name], p)
			writes++
		}
	}
	for _, name := range w.takeDue(w.dueSites) {
		worked = true
		w.inform()
		snapshot, in := w.tracker.SiteInput(name)
		in.Current = w.findSite(name)
		p := snapshot.PlanSite(in)
		if w.sitePlans[name] = p; !p.RecheckAt.IsZero() {
			w.dueSites[name] = p.RecheckAt
		}
		if wrote := w.applySite(in, p); wrote > 0 {
			writes += wrote
			w.SiteChanged(name)
		}
		w.tracker.Permit(snapshot, in, p.Permissions)
	}
	return writes, worked
}

func (w *world) applyPatch(node *corev1.Node, p plan.NodePlan) {
	old := node.DeepCopy()
	before, _ := json.Marshal(node)
	after, err := strategicpatch.StrategicMergePatch(before, p.Patch.JSON(plan.NodeFrom(node)), node)
	if err != nil {
		w.t.Fatal(err)
	}
	*node = corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: set{}, Annotations: set{}}}
	if err := json.Unmarshal(after, node); err != nil {
		w.t.Fatal(err)
	}
	if w.admitNode == nil {
		w.events = append(w.events, p.Events...)
		return
	}
	result := plan.WriteResult{Write: plan.WritePatch, Refusal: w.admitNode(old, node)}
	if result.Refusal == "" {
		result.Node = plan.NodeFrom(node)
	} else {
		*node = *old
	}
	w.events = append(w.events, w.tracker.Wrote(plan.NodeFrom(old), &p, result)...)
}

// applySite makes the writes of a Site's plan, in the coordinator's order.
func (w *world) applySite(in plan.SiteInput, p plan.SitePlan) (writes int) {
	refused := func(object plan.Object) bool {
		return w.WriteErrors[plan.SiteWrite{Site: in.Name, Object: object}] != ""
	}
	switch site := in.Current; {
	case p.RemoveFinalizer:
		w.Sites = slices.DeleteFunc(w.Sites, func(s *plan.Site) bool { return s == site })
		writes++
	case p.AddFinalizer:
		site.Finalizers = append(site.Finalizers, api.FinalizerBrake)
		writes++
	case p.Status != nil && !equalJSON(site.Status, *p.Status) && !refused(plan.ObjectStatus):
		site.Status, site.ResourceVersion = *p.Status, w.nextID()
		w.events = append(w.events, p.Events...)
		writes++
	}

	if p.DeleteDaemonSet != nil {
		w.deleteDaemonSet(in.Name)
		writes++
	}
	if p.DaemonSet != nil && !refused(plan.ObjectDaemonSet) && w.applyDaemonSet(in.Name, p.DaemonSet) {
		writes++
	}
	w.pullChecks = slices.DeleteFunc(slices.Clone(w.pullChecks), func(pod *plan.Pod) bool { return slices.Contains(p.DeletePullChecks, w.seenPods[pod]) })
	if p.CreatePullCheck != nil && !refused(plan.ObjectPullCheck) {
		pod := plan.PodFrom(p.CreatePullCheck, namespace)
		pod.Created = w.now
		w.pullChecks, w.pullImages[pod] = append(w.pullChecks, pod), p.CreatePullCheck.Spec.Containers[0].Image
		writes++
	}
	for _, pod := range w.pods {
		if slices.Contains(p.RestartProxies, w.seenPods[pod]) && !refused(plan.ObjectProxyPod) {
			pod.Deleting, pod.Running = true, false
			writes++
		}
	}
	return writes
}

func (w *world) applyDaemonSet(site string, want *appsv1.DaemonSet) (wrote bool) {
	next := want.DeepCopy()
	next.UID = types.UID(w.nextID())
	if stored := w.daemonSet(site); stored != nil {
		if next = plan.Converge(stored, want); !plan.Differs(stored, next) {
			return false
		}
	}
	next.Generation++
	plan.MarkApplied(next, want, next.Generation)
	if w.mutateDaemonSet != nil {
		w.mutateDaemonSet(next)
	}
	w.storeDaemonSet(site, next)
	return true
}

func (w *world) storeDaemonSet(site string, ds *appsv1.DaemonSet) {
	w.deleteDaemonSet(site)
	w.DaemonSets = append(w.DaemonSets, plan.DaemonSetFrom(ds, namespace))
}

func (w *world) deleteDaemonSet(site string) {
	w.DaemonSets = slices.DeleteFunc(slices.Clone(w.DaemonSets), func(ds *plan.DaemonSet) bool { return ds.Site == site })
}

// refuse makes one of a Site's writes fail with this message, or with "" succeed again.
func (w *world) refuse(site string, object plan.Object, message string) {
	w.WriteErrors = maps.Clone(w.WriteErrors)
	w.WriteErrors[plan.SiteWrite{Site: site, Object: object}] = message
}

func (w *world) nextID() string {
	w.lastID++
	return strconv.Itoa(w.lastID)
}

func equalJSON[T any](a, b T) bool {
	first, _ := json.Marshal(a)
	second, _ := json.Marshal(b)
	return string(first) == string(second)
}

// expect checks where a node has ended up.
func (w *world) expect(name, site string, reason api.Reason, managed bool) {
	w.t.Helper()
	n := plan.NodeFrom(w.nodes[name])
	if n.Labels.Get(api.LabelSite) != site || n.Reason != reason || n.Managed() != managed {
		w.t.Errorf("%s is in Site %q, %q, managed=%t (%s); want %q, %q, managed=%t",
			name, n.Labels.Get(api.LabelSite), n.Reason, n.Managed(), w.nodePlans[name].Evidence, site, reason, managed)
	}
}

// expectCondition checks the reason of a Site's condition; "" means that it is absent.
func (w *world) expectCondition(site *plan.Site, kind v1alpha1.ConditionType, want v1alpha1.ConditionReason) {
	w.t.Helper()
	var got metav1.Condition
	for _, c := range site.Status.Conditions {
		if c.Type == string(kind) {
			got = c
		}
	}
	if got.Reason != string(want) {
		w.t.Errorf("%s of Site %s is %q (%s); want %q", kind, site.Name, got.Reason, got.Message, want)
	}
}

func (w *world) eventCount(reason api.WarningReason) (count int) {
	for _, e := range w.events {
		if e.Reason == string(reason) && e.Warning {
			count++
		}
	}
	return count
}

func mustAddress(t *testing.T, url string, source state.Source) state.APIServer {
	t.Helper()
	server, err := state.NewAPIServer(url, source)
	if err != nil {
		t.Fatal(err)
	}
	return server
}
