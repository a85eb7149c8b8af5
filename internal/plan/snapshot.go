// Package plan decides what the cluster should look like. It does no I/O and
// has no clock: every input, including the time, is an argument.
//
// It works in three steps, so that one Node's change costs one Node's work:
// Resolve turns what concerns all nodes into a Snapshot, Snapshot.PlanNode decides one
// Node, and Snapshot.PlanSite decides one Site from the NodeSummary of its nodes.
package plan

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// Cluster is everything but the Nodes and Pods.
type Cluster struct {
	// Namespace is Mooring's own.
	Namespace string
	Settings  state.Settings
	Config    Config
	// Published is the state that the coordinator last wrote.
	Published state.State
	// Members is the member list of the pod network, or nil.
	Members *podnet.List

	Sites      []*Site
	DaemonSets []*DaemonSet
	Cilium     []Cilium
	Addresses  Addresses
	// ServerVersion is the API server's, or nil if it is unknown.
	ServerVersion *version.Version
	// WriteErrors says why the writes for a Site that keep failing do so.
	WriteErrors map[SiteWrite]string
}

// SiteWrite names one of the things that the coordinator writes for a Site.
type SiteWrite struct {
	Site   string
	Object Object
}

// Object is the target of a SiteWrite.
type Object int8

// The objects.
const (
	ObjectDaemonSet Object = iota + 1
	ObjectPullCheck
	ObjectProxyPod
	ObjectFinalizer
	ObjectStatus
)

// Snapshot is a Cluster with its rules compiled and its Sites resolved. It is immutable, so goroutines can share it.
type Snapshot struct {
	Cluster

	sites      map[string]*site
	ranked     []*site // in the order in which they win a node
	index      siteIndex
	ours       map[string]*DaemonSet // by Site
	others     []*DaemonSet          // those that are not ours
	foreign    []*DaemonSet          // the kube-proxy DaemonSets among the others
	apiServers []state.APIServer
	// kubeconfigs holds one for each address, because encoding YAML costs more than the rest of a Site's plan.
	kubeconfigs map[state.APIServer]string
	roles       roleRules
	sync        syncRules
	// selectorKeys is the value of api.AnnotationSelectorKeys.
	selectorKeys string
	networkInUse bool
}

// site is a Site, with its settings worked out.
type site struct {
	*v1alpha1.Site
	matcher *v1alpha1.Matcher // nil if the spec is invalid

	enabled    bool
	mode       v1alpha1.ProxyMode
	image      image
	apiServer  state.APIServer
	kubeconfig string
	podCIDRs   []v1alpha1.CIDR
	// problem says why no pod template can be rendered for the Site, or is nil.
	problem *problem
}

// problem is something that a Site's condition reports.
type problem struct {
	reason  v1alpha1.ConditionReason
	message string
}

// Resolve works out all that does not depend on any one Node. The Snapshot shares the Cluster's objects, so they must not change afterwards.
func Resolve(c Cluster) *Snapshot {
	snap := &Snapshot{
		Cluster:      c,
		sites:        make(map[string]*site, len(c.Sites)),
		ours:         map[string]*DaemonSet{},
		kubeconfigs:  map[state.APIServer]string{},
		roles:        compileRoles(c.Config),
		sync:         compileSync(c.Config),
		selectorKeys: selectorKeysOf(c.Sites),
	}
	snap.DaemonSets = slices.SortedFunc(slices.Values(c.DaemonSets), func(a, b *DaemonSet) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for _, ds := range snap.DaemonSets {
		if ds.Site != "" {
			snap.ours[ds.Site] = ds
			continue
		}
		if snap.others = append(snap.others, ds); ds.Runs == ProgramKubeProxy {
			snap.foreign = append(snap.foreign, ds)
		}
	}
	snap.apiServers = c.findAPIServers()
	for _, s := range c.Sites {
		resolved := snap.resolveSite(s)
		snap.sites[s.Name] = resolved
		snap.ranked = append(snap.ranked, resolved)
	}
	slices.SortFunc(snap.ranked, func(a, b *site) int { return v1alpha1.CompareRank(a.Site, b.Site) })
	snap.index = indexSites(snap.ranked)
	snap.networkInUse = snap.isNetworkInUse()
	return snap
}

func (snap *Snapshot) resolveSite(in *Site) *site {
	proxy := in.Spec.KubeProxy
	s := &site{
		Site:    &in.Site,
		enabled: (proxy.Enabled == nil || *proxy.Enabled) && !snap.Settings.KubeProxyDisabled && snap.Config.KubeProxy.Enabled,
		mode:    snap.modeFor(&in.Site),
	}
	if s.podCIDRs = in.Spec.PodCIDRs; s.hasNetwork() {
		s.podCIDRs = []v1alpha1.CIDR{v1alpha1.CIDR(snap.pool().String())}
	}
	err := cmp.Or(in.Unreadable, checkSiteName(in.Name))
	if err == nil {
		err = in.Spec.CheckNodeSettings()
	}
	if err == nil {
		s.matcher, err = in.Spec.Matcher()
	}
	if err == nil {
		err = checkProxySpec(&in.Site)
	}
	var invalid, noAddress, noImage *problem
	if err != nil {
		invalid = &problem{v1alpha1.ReasonInvalidSpec, err.Error()}
	}
	s.apiServer, noAddress = snap.apiServerFor(&in.Site)
	if snap.kubeconfigs[s.apiServer] == "" {
		snap.kubeconfigs[s.apiServer] = kubeconfig(s.apiServer)
	}
	s.kubeconfig = snap.kubeconfigs[s.apiServer]
	s.image, noImage = snap.imageFor(&in.Site)
	if kept, found := snap.imageOfLostConfig(&in.Site, s.image); found {
		s.image = kept
	}
	s.problem = cmp.Or(invalid, noAddress, noImage, snap.nameTaken(in.Name))
	return s
}

func (snap *Snapshot) nameTaken(site string) *problem {
	for _, ds := range snap.others {
		if ds.Namespace == snap.Namespace && ds.Name == api.DaemonSetName(site) {
			return &problem{v1alpha1.ReasonNameTaken,
				fmt.Sprintf("DaemonSet %s is not Mooring's, and is never adopted: delete it, or rename the Site", ds)}
		}
	}
	return nil
}

// notReady returns why the Site can take no new node, or nil. A DaemonSet
// that exists goes on serving new nodes, even if a change to it is refused.
func (snap *Snapshot) notReady(s *site) *problem {
	if s.problem != nil || snap.ours[s.Name] != nil {
		return s.problem
	}
	return snap.daemonSetRefused(s.Name)
}

// AwaitedDaemonSets returns the number of Sites whose DaemonSet is about to be created.
func (snap *Snapshot) AwaitedDaemonSets() (count int) {
	for name, s := range snap.sites {
		if snap.ours[name] == nil && s.enabled && s.DeletionTimestamp == nil && !snap.paused(name) && snap.notReady(s) == nil {
			count++
		}
	}
	return count
}

const daemonSetRefusedPrefix = "the Site's DaemonSet cannot be written: "

func (snap *Snapshot) daemonSetRefused(site string) *problem {
	if refusal := snap.WriteErrors[SiteWrite{site, ObjectDaemonSet}]; refusal != "" {
		return &problem{v1alpha1.ReasonDaemonSetRefused, daemonSetRefusedPrefix + refusal}
	}
	return nil
}

func (snap *Snapshot) paused(site string) bool {
	s := snap.sites[site]
	return snap.Config.Paused || s != nil && isPaused(s.Annotations)
}

// HasSite reports whether a Site of this name exists.
func (snap *Snapshot) HasSite(name string) bool { return snap.sites[name] != nil }

// SiteNames returns the Sites, including deleted ones whose DaemonSet remains.
func (snap *Snapshot) SiteNames() []string {
	names := make([]string, 0, len(snap.sites))
	for name := range snap.sites {
		names = append(names, name)
	}
	for name := range snap.ours {
		if !snap.HasSite(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// ForeignProxies returns the kube-proxy DaemonSets that are not Mooring's.
func (snap *Snapshot) ForeignProxies() []*DaemonSet { return snap.foreign }

// Holds reports whether the Snapshot was resolved from this Site, which is nil if there is none.
func (snap *Snapshot) Holds(name string, current *Site) bool {
	s := snap.sites[name]
	if s == nil || current == nil {
		return s == nil && current == nil
	}
	return sameIntent(&current.Site, s.Site)
}

// DaemonSet returns Mooring's DaemonSet for a Site, or nil.
func (snap *Snapshot) DaemonSet(site string) *DaemonSet { return snap.ours[site] }
