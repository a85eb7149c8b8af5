package plan

import (
	"slices"
	"time"

	"github.com/mooring-dev/mooring/api"
)

const (
	// offlineGrace is how long an offline node keeps its agent's pod, so that a short break restarts nothing.
	offlineGrace = 5 * time.Minute
	// checkpoints is how often a count is stored on the way to spec.pruneAfter. A change of leader loses at most one part.
	checkpoints = 10
)

// UpkeepInput holds what a node's upkeep depends on, besides the Snapshot.
type UpkeepInput struct {
	Node *Node
	// Pods are the node's. They matter only while it is offline.
	Pods  []*Pod
	Watch OfflineWatch
	// Certificate is the newest whose request is still in the cluster, or nil.
	Certificate *Certificate
	Now         time.Time
}

// Upkeep holds the writes that follow from the passing of time, and not from a node's Site and facts.
type Upkeep struct {
	// Labels and Annotations hold only what changes. A nil value removes the key.
	Labels, Annotations map[string]*string
	// StuckPod is an agent's pod to delete with no grace period, because no kubelet will confirm its end.
	StuckPod *Pod
}

// Patches reports whether the Node needs a patch.
func (u Upkeep) Patches() bool { return len(u.Labels)+len(u.Annotations) > 0 }

// PlanUpkeep takes an offline node out of the agents' DaemonSet, and stores its offline time and the life of its certificate.
//
// The DaemonSet controller counts an offline node against maxUnavailable for as long as it has a pod there, and Helm
// and kubectl wait for that pod. So a few shops that are switched off would stop every upgrade.
func (snap *Snapshot) PlanUpkeep(in UpkeepInput) (u Upkeep) {
	node := in.Node
	_, labelled := node.Labels.Lookup(api.LabelOffline)
	if labelled && !node.Offline { // during a pause too, or the node would have no agent
		u.Labels = map[string]*string{api.LabelOffline: nil}
	}
	if snap.paused(node.Labels.Get(api.LabelSite)) {
		return u
	}
	if i := slices.IndexFunc(in.Pods, func(p *Pod) bool { return p.Kind == PodAgent }); i >= 0 && node.Offline {
		switch agent := in.Pods[i]; {
		case labelled && agent.Deleting:
			u.StuckPod = agent
		case !labelled && (!agent.Running || in.Now.Sub(node.OfflineSince) >= offlineGrace):
			u.Labels = map[string]*string{api.LabelOffline: new("true")}
		}
	}
	u.annotate(api.AnnotationOfflineTime, node.OfflineTime, snap.offlineTimeToStore(node, in.Watch))
	if c := in.Certificate; c != nil && node.Outside() && c.Issued.After(node.Certificate.Issued) {
		u.annotate(api.AnnotationCertificate, "", Validity{c.Issued, c.Expires}.String())
	}
	return u
}

func (u *Upkeep) annotate(key, stored, want string) {
	if want == stored {
		return
	}
	if u.Annotations == nil {
		u.Annotations = map[string]*string{}
	}
	if u.Annotations[key] = nil; want != "" {
		u.Annotations[key] = &want
	}
}

// offlineTimeToStore keeps the stored count, unless the leader's is well ahead or has passed a point that the plan acts on.
func (snap *Snapshot) offlineTimeToStore(node *Node, w OfflineWatch) string {
	limit, stored, count := snap.pruneAfter(node), node.storedOfflineTime(), w.counts[node.UID]
	if limit == 0 {
		return ""
	}
	count.Counted = count.Counted.Truncate(time.Second)
	crossed := func(point time.Duration) bool { return stored.Counted < point && point <= count.Counted }
	if node.Offline && count.Since.Equal(stored.Since) && stored.Counted < limit &&
		(crossed(stored.Counted+limit/checkpoints) || crossed(limit-brakeWindow) || crossed(limit)) {
		return count.String()
	}
	return stored.String()
}
