package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/api/podnet"
)

const (
	// handoverLimit is how long a successor may take to sync before the Site reports it.
	handoverLimit = 5 * time.Minute
	// startLimit is how long a foreign proxy's pod may be pending before the Site reports it.
	startLimit = 2 * time.Minute
)

// NodeSummary is what a Site's plan needs to know about a node. It is comparable,
// so a change to the Node that leaves it equal does not plan the Site again.
type NodeSummary struct {
	Node string
	// Site is the Site that the node counts in: the one whose proxy it runs, or else Winner.
	Site string
	// Winner is the best Site that matches the node, and RunnerUp is the second best.
	Winner, RunnerUp string
	// Labelled is the stored value of the node's site label.
	Labelled string

	Reason     api.Reason
	Disruption Disruption
	Permission Permission
	// MoveRefused is set while the write of a DisruptionMove backs off. The node then gives up its turn.
	MoveRefused bool
	// LeavingSince is when the Disruption became one that the brake decides.
	LeavingSince time.Time

	Arch    string
	Offline bool
	// PrunedSoon is set if the node is due to be pruned, or will be within the brake's window.
	PrunedSoon bool
	// ServiceOverlap names a network of the node that overlaps the Service range, if there is one.
	ServiceOverlap string

	// Managed is set if the node is labelled for the proxy of Site.
	Managed bool
	// Pod is that proxy's pod. It is nil if there is none, or if it is being deleted.
	Pod *Pod
	// Synced is set if that proxy has programmed Services. Revision is then the template that it runs, if that is known.
	Synced   bool
	Revision string
	// Serving is set if the proxy has synced, and nothing shows that it is about to stop.
	Serving bool
	// ProxySince is when the pod, Revision or Serving last changed.
	ProxySince time.Time

	// Unserved is set on an online node of a Site that should have a proxy, and has none that is seen working.
	Unserved bool
	// Doubled is set if two proxies run.
	Doubled      bool
	Reachability corev1.ConditionStatus
	Cause        api.Cause
	// HasChecks is set if the agent has reported a check, however long ago.
	HasChecks bool
	// HandoverStalled is set once the node has been HandingOver for handoverLimit.
	HandoverStalled bool
	// ProviderFailure says why the foreign pod that should serve the node does not.
	ProviderFailure string

	// NetworkSide is the stored side of the pod network that the node is on, and Network says how that is.
	NetworkSide podnet.Side
	Network     podnet.Problem

	// facts are the current facts of a managed node, or nil.
	facts *facts.Facts
	// faultyServices are the current facts of any node whose agent reports a fault of a Service, or nil.
	faultyServices *facts.Facts
}

// proxyState is the part of a NodeSummary whose changes restart ProxySince.
type proxyState struct {
	pod              types.UID
	revision         string
	managed, serving bool
}

// syncedWith reports whether the node's proxy has synced, and is of this revision as far as the agent can tell.
func (n *NodeSummary) syncedWith(revision string) bool {
	return n.Synced && (n.Revision == revision || n.Revision == "")
}

// proxyWorks reports whether restarting the proxy would lose anything. An open
// readiness gate shows that a pod has synced, even if its agent has since gone silent.
func (n *NodeSummary) proxyWorks() bool {
	return n.Synced || n.Pod != nil && n.Pod.Running && n.Pod.Synced
}

// isObserved reports whether the node's facts are being kept up to date.
func (n *NodeSummary) isObserved() bool { return !n.Offline && n.Cause != api.CauseAgentNotRunning }

func (n *NodeSummary) checks() []facts.Check {
	if n.facts == nil {
		return nil
	}
	return n.facts.Checks
}

// ServiceFaults returns the checks that fail through a fault of their Service.
func (n *NodeSummary) ServiceFaults() []facts.Check {
	if n.faultyServices == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(n.faultyServices.Checks), func(c facts.Check) bool { return !isServiceFault(c) })
}

func isServiceFault(c facts.Check) bool { return c.Cause.Outcome() == api.OutcomeServiceFault }

// Sites returns the Sites whose plans depend on this node.
func (n *NodeSummary) Sites() []string {
	names := n.namedSites()
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// namedSites is Sites with its repeats and blanks, which costs no allocation.
func (n *NodeSummary) namedSites() []string {
	return []string{n.Site, n.Winner, n.RunnerUp, n.Labelled}
}

// DecidingSite returns the Site that decides the node's Disruption, or "" if there is none.
func (n *NodeSummary) DecidingSite() string {
	switch n.Disruption {
	case DisruptionRemove, DisruptionEvict, DisruptionDisconnect:
		return n.Site
	case DisruptionMove:
		return n.Winner
	case DisruptionPrune:
		return n.Labelled
	}
	return ""
}

// MayBePruned reports whether the node's Site has granted its deletion.
func (n *NodeSummary) MayBePruned() bool {
	return n.Disruption == DisruptionPrune && n.Permission == PermissionGranted
}

func (p *NodePlan) summarize(s *situation, place placement, matched []*site, permission Permission) {
	node, current := s.node, s.node.currentFacts()
	summary := NodeSummary{
		Node: node.Name, Labelled: node.Labels.Get(api.LabelSite), Reason: place.reason, Disruption: place.disruption, Permission: permission,
		Arch: node.Arch, Offline: node.Offline, Reachability: p.Reachability.Status, Cause: p.Reachability.Cause,
		ServiceOverlap: node.ServiceOverlap(), HasChecks: node.facts != nil && len(node.facts.Checks) > 0,
		NetworkSide: node.NetworkSide(), Network: p.Network.Problem,
	}
	if node.Virtual() {
		summary.Reachability, summary.Cause = "", "" // an earlier release may have left a condition
	}
	if current != nil && summary.isObserved() && slices.ContainsFunc(current.Checks, isServiceFault) {
		summary.faultyServices = current
	}
	if len(matched) > 0 {
		summary.Winner = matched[0].Name
	}
	if len(matched) > 1 {
		summary.RunnerUp = matched[1].Name
	}
	if summary.Site = summary.Winner; place.disruption == DisruptionDisconnect {
		summary.Site = summary.Labelled
	}
	if summary.Managed = node.Managed() && summary.Labelled != ""; summary.Managed {
		summary.Site = summary.Labelled
		summary.readProxy(current, s.pods, s.snapshot.ours[summary.Site])
	}
	proxy := proxyState{revision: summary.Revision, managed: summary.Managed, serving: summary.Serving}
	if summary.Pod != nil {
		proxy.pod = summary.Pod.UID
	}
	if proxy != p.Timers.proxy {
		p.Timers.proxy, p.Timers.proxySince = proxy, s.now
	}
	summary.ProxySince = p.Timers.proxySince
	summary.LeavingSince = since(&p.Timers.leaving, place.disruption.isBraked(), s.now)
	summary.HandoverStalled = p.lasted(&p.Timers.handingOver, place.reason == api.ReasonHandingOver, handoverLimit, s.now)

	works := s.proxyWorks(place)
	excused := place.reason == api.ReasonNotLinux || place.reason == api.ReasonExcluded || place.reason == api.ReasonDisabled || node.Virtual()
	// This decides whether the Site is Ready, so for a node that flaps it changes no faster than the node's own reports.
	if unserved := summary.Site != "" && !node.Offline && !excused && !works; unserved != p.Timers.unserved && p.recheck(p.Timers.nextReport(), s.now) {
		p.Timers.unserved = unserved
	}
	summary.Unserved = p.Timers.unserved
	summary.Doubled = current != nil && len(runningProxies(s.competing.facts)) > 1
	if _, live := current.Foreign(facts.Live); !live && !node.Offline {
		summary.ProviderFailure = p.providerFailure(s)
	}
	p.Summary = summary
}

// readProxy fills in the state of the managed proxy. daemonSet is the Site's, or nil.
func (n *NodeSummary) readProxy(current *facts.Facts, pods []*Pod, daemonSet *DaemonSet) {
	n.facts = current
	hasPod := false
	for _, pod := range pods {
		if pod.Kind != PodManagedProxy {
			continue
		}
		hasPod = true
		if pod.Site == n.Site && !pod.Deleting {
			n.Pod = pod
		}
	}
	running := n.Pod != nil && n.Pod.Running

	switch ours, live := current.Ours(facts.Live); {
	case !live:
	case ours.Revision != "":
		// Just after a move, the facts still show the last Site's proxy.
		n.Synced, n.Revision = strings.HasPrefix(ours.Revision, n.Site+"."), ours.Revision
	case running:
		n.Synced, n.Revision = true, n.Pod.Revision
	default:
		n.Synced = !hasPod
	}
	// The garbage collector is about to delete a pod whose DaemonSet has been deleted.
	orphaned := running && n.Pod.DaemonSet != "" && (daemonSet == nil || daemonSet.UID != n.Pod.DaemonSet)
	n.Serving = n.Synced && (running || !hasPod) && !orphaned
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
