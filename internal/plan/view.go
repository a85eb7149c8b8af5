// Package plan decides what the cluster should look like. It does no I/O and
// has no clock: what it knows, the time included, comes in as arguments.
//
// It works in three steps, so that one Node's change costs one Node's work:
// Resolve turns what concerns all nodes into a View, View.PlanNode decides one
// Node, and View.PlanSite decides one Site from the Standing of its nodes.
package plan

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/mooring-dev/mooring/api"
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

	Sites      []*Site
	DaemonSets []*DaemonSet
	Cilium     []Cilium
	Addresses  Addresses
	// ServerVersion is the API server's, or nil if it is unknown.
	ServerVersion *version.Version
	// Refusals holds, by Site, why the API server would not take its DaemonSet.
	Refusals map[string]string
}

// View is a Cluster, resolved. It never changes, so it is safe to share.
type View struct {
	Cluster

	sites      map[string]*site
	ranked     []*site               // the winner of an overlap first
	ours       map[string]*DaemonSet // by Site
	foreign    []*DaemonSet          // others' kube-proxy DaemonSets
	apiServers []state.APIServer
	roles      roleRules
	sync       syncRules
}

// site is a Site, with its settings worked out.
type site struct {
	*v1alpha1.Site
	matcher *v1alpha1.Matcher // nil if the spec is invalid

	enabled   bool
	mode      v1alpha1.ProxyMode
	image     image
	apiServer state.APIServer
	// problem is why no DaemonSet can be written down for it, if that is so.
	problem *problem
}

// problem is something that a Site's condition reports.
type problem struct {
	reason  v1alpha1.ConditionReason
	message string
}

// Resolve works out all that does not depend on any one Node.
func Resolve(c Cluster) *View {
	v := &View{
		Cluster: c,
		sites:   make(map[string]*site, len(c.Sites)),
		ours:    map[string]*DaemonSet{},
		roles:   compileRoles(c.Config),
		sync:    compileSync(c.Config),
	}
	v.DaemonSets = slices.SortedFunc(slices.Values(c.DaemonSets), func(a, b *DaemonSet) int {
		return cmp.Compare(a.String(), b.String())
	})
	for _, ds := range v.DaemonSets {
		switch {
		case ds.Site != "":
			v.ours[ds.Site] = ds
		case ds.Runs == ProgramKubeProxy:
			v.foreign = append(v.foreign, ds)
		}
	}
	v.apiServers = v.findAPIServers()
	for _, s := range c.Sites {
		resolved := v.resolveSite(s)
		v.sites[s.Name] = resolved
		v.ranked = append(v.ranked, resolved)
	}
	slices.SortFunc(v.ranked, func(a, b *site) int { return v1alpha1.CompareRank(a.Site, b.Site) })
	return v
}

func (v *View) resolveSite(in *Site) *site {
	proxy := in.Spec.KubeProxy
	s := &site{
		Site:    &in.Site,
		enabled: (proxy.Enabled == nil || *proxy.Enabled) && !v.Settings.KubeProxyDisabled && v.Config.KubeProxy.Enabled,
		mode:    cmp.Or(proxy.Mode, v.Config.KubeProxy.Mode),
	}
	err := cmp.Or(in.Unreadable, checkName(in.Name))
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
	s.apiServer, noAddress = v.apiServerFor(&in.Site)
	s.image, noImage = v.imageFor(&in.Site)
	s.problem = cmp.Or(invalid, noAddress, noImage, v.nameTaken(in.Name))
	return s
}

func (v *View) nameTaken(site string) *problem {
	for _, ds := range v.DaemonSets {
		if ds.Site == "" && ds.Namespace == v.Namespace && ds.Name == api.DaemonSetName(site) {
			return &problem{v1alpha1.ReasonNameTaken,
				fmt.Sprintf("DaemonSet %s is not Mooring's, and is never adopted: delete it, or rename the Site", ds)}
		}
	}
	return nil
}

// notReady returns why the Site's DaemonSet cannot be made, or nil.
func (v *View) notReady(s *site) *problem {
	if refusal, refused := v.Refusals[s.Name]; refused && s.problem == nil {
		return &problem{v1alpha1.ReasonDaemonSetRefused, refusal}
	}
	return s.problem
}

// match returns the Sites that ask for a node, the winner first.
func (v *View) match(node *Node, seen labels.Labels) []*site {
	var matched []*site
	for _, s := range v.ranked {
		if s.DeletionTimestamp == nil && s.matches(node, seen) {
			matched = append(matched, s)
		}
	}
	return matched
}

func (s *site) matches(node *Node, seen labels.Labels) bool {
	if s.matcher == nil || len(s.Spec.NodeCIDRs) > 0 && len(node.InternalIPs) == 0 {
		// There is no telling, so a node stays where it is.
		return node.Labels.Get(api.LabelSite) == s.Name
	}
	return s.matcher.Matches(seen, node.InternalIPs)
}

func (v *View) paused(site string) bool {
	s := v.sites[site]
	return v.Config.Paused || s != nil && isPaused(s.Annotations)
}

// HasSite reports whether a Site of this name exists.
func (v *View) HasSite(name string) bool { return v.sites[name] != nil }

// SiteNames returns the Sites, and those that are gone but left a DaemonSet.
func (v *View) SiteNames() []string {
	names := make([]string, 0, len(v.sites))
	for name := range v.sites {
		names = append(names, name)
	}
	for name := range v.ours {
		if !v.HasSite(name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// ForeignProxies returns the kube-proxy DaemonSets that are not Mooring's.
func (v *View) ForeignProxies() []*DaemonSet { return v.foreign }

// Holds reports whether the View was resolved from this Site, which is nil if there is none.
func (v *View) Holds(name string, current *Site) bool {
	s := v.sites[name]
	if s == nil || current == nil {
		return s == nil && current == nil
	}
	return current.SameIntent(&Site{Site: *s.Site})
}

// DaemonSet returns Mooring's DaemonSet for a Site, or nil.
func (v *View) DaemonSet(site string) *DaemonSet { return v.ours[site] }
