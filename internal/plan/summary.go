package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

const (
	// handoverLimit is how long a successor may take to sync before the Site reports it.
	handoverLimit = 5 * time.Minute
	// startLimit is how long a foreign proxy's pod may be pending before the Site reports it.
	startLimit = 2 * time.Minute
)

// NodeSummary is what Sites need to know of a node. It is comparable, so that a
// change to the Node that leaves it alone costs its Site nothing.
type NodeSummary struct {
	Node string
	// Site is the one that the node counts in: that of its proxy, or else Winner.
	Site string
	// Winner is the Site that wins it, and RunnerUp the next that matches.
	Winner, RunnerUp string
	// Labelled is the value of its site label as it stands.
	Labelled string

	Reason     api.Reason
	Disruption Disruption
	// PendingSince is when the node first asked to leave.
	PendingSince time.Time
	Permission   Permission

	Arch    string
	Offline bool
	// OwnPodCIDR is set if the Node has a pod range, within those of its Site.
	OwnPodCIDR bool
	// ServiceOverlap is the result of Node.ServiceOverlap.
	ServiceOverlap string

	// Managed is set if the node is labelled for the proxy of Site.
	Managed bool
	// ProxyRuns is set if that proxy's pod was running when last heard of.
	ProxyRuns bool
	// PodRevision is that pod's template, unless it is absent or being deleted.
	PodRevision string
	// Synced is set if it has programmed Services, and Revision then says which template's did, if that is known.
	Synced   bool
	Revision string
	// PullFails is set if that proxy's image cannot be pulled.
	PullFails bool

	// Unserved is set on an online node of a Site that should have a proxy, and has none that is seen working.
	Unserved bool
	// Doubled is set if two proxies run.
	Doubled      bool
	Reachability corev1.ConditionStatus
	Cause        api.Cause
	// HandoverStalled is set after handoverLimit of HandingOver.
	HandoverStalled bool
	// ProviderFailure says why the foreign pod that should serve the node does not.
	ProviderFailure string
}

// Sites returns the Sites whose plans depend on this node.
func (s NodeSummary) Sites() []string {
	names := []string{s.Site, s.Winner, s.RunnerUp, s.Labelled}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// DecidingSite returns the Site that rules on the node's Disruption, or "" if it makes none.
func (s NodeSummary) DecidingSite() string {
	switch s.Disruption {
	case DisruptionRemove:
		return s.Site
	case DisruptionMove:
		return s.Winner
	}
	return ""
}

func (p *NodePlan) summarize(s *situation, place placement, matched []*site, permission Permission) {
	node, current := s.node, s.node.currentFacts()
	st := NodeSummary{
		Node: node.Name, Labelled: node.Labels.Get(api.LabelSite), Reason: place.reason, Disruption: place.disruption, Permission: permission,
		Arch: node.Arch, Offline: node.Offline, Reachability: p.Reachability.Status, Cause: p.Reachability.Cause,
		ServiceOverlap: node.ServiceOverlap(),
	}
	if len(matched) > 0 {
		st.Winner = matched[0].Name
		st.OwnPodCIDR = within(node.PodCIDRs, matched[0].Spec.PodCIDRs)
	}
	if len(matched) > 1 {
		st.RunnerUp = matched[1].Name
	}
	st.Site = st.Winner
	if st.Managed = node.Managed() && st.Labelled != ""; st.Managed {
		st.Site = st.Labelled
		st.readProxy(current, s.pods)
	}
	st.PendingSince = since(&p.Timers.leaving, place.disruption == DisruptionRemove, s.now)
	st.HandoverStalled = p.lasted(&p.Timers.handingOver, place.reason == api.ReasonHandingOver, handoverLimit, s.now)

	works := s.proxyWorks(place)
	excused := place.reason == api.ReasonNotLinux || place.reason == api.ReasonExcluded || place.reason == api.ReasonDisabled
	st.Unserved = st.Site != "" && !node.Offline && !excused && !works
	st.Doubled = current != nil && len(runningProxies(current)) > 1
	if _, live := current.Foreign(facts.Live); !live && !node.Offline {
		st.ProviderFailure = p.providerFailure(s)
	}
	p.Summary = st
}

func (st *NodeSummary) readProxy(current *facts.Facts, pods []*Pod) {
	var running *Pod
	hasPod := false
	for _, pod := range pods {
		if pod.Kind != PodManagedProxy {
			continue
		}
		hasPod = true
		if pod.Site == st.Site && pod.Running {
			running = pod
		}
		if pod.Site == st.Site && !pod.Deleting {
			st.PodRevision = pod.Revision
		}
		st.PullFails = st.PullFails || pod.Site == st.Site && pod.Failure == FailurePull
	}
	st.ProxyRuns = running != nil

	// Just after a move, the facts still show the last Site's proxy.
	switch ours, live := current.Ours(facts.Live); {
	case !live:
	case ours.Revision != "":
		st.Synced, st.Revision = strings.HasPrefix(ours.Revision, st.Site+"."), ours.Revision
	case running != nil:
		st.Synced, st.Revision = true, running.Revision
	default:
		st.Synced = !hasPod
	}
}

func (p *NodePlan) providerFailure(s *situation) string {
	for _, pod := range s.pods {
		if pod.Kind != PodDaemonSetProxy && pod.Kind != PodStaticProxy {
			continue
		}
		failure := pod.Failure
		if failure == "" && pod.Phase == corev1.PodPending && p.recheck(pod.Created.Add(startLimit), s.now) {
			failure = FailureNoStart
		}
		if failure != "" {
			return fmt.Sprintf("%s on %s %s", pod, s.node.Name, failure)
		}
	}
	return ""
}

// runningProxies counts a proxy once, though it may have rules in several places.
func runningProxies(f *facts.Facts) map[facts.Proxy]bool {
	running := map[facts.Proxy]bool{}
	for _, p := range f.Proxies {
		if p.State == facts.Live || p.State == facts.Starting {
			running[facts.Proxy{Name: p.Name, Managed: p.Managed}] = true
		}
	}
	return running
}

func within(inner []netip.Prefix, outer []v1alpha1.CIDR) bool {
	if len(inner) == 0 {
		return false
	}
	ranges, _ := v1alpha1.ParseCIDRs(outer) // none if invalid
	return slices.ContainsFunc(ranges, inner[0].Overlaps)
}
