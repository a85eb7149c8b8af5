package plan

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// CalmTime is how long after an outage, or a change of leader, no Node is pruned. Kubelets need it to reconnect.
	CalmTime = 5 * time.Minute
	// maxWatchStep is the longest gap between two looks that is not taken for an outage of the coordinator.
	maxWatchStep = 15 * time.Second
)

// OfflineTime is how long a node has been seen offline while it could have reported.
type OfflineTime struct {
	// Since is when the node went offline. A count of an earlier absence is worth nothing.
	Since   time.Time
	Counted time.Duration
}

// String returns the value of api.AnnotationOfflineTime, which is empty while nothing has been counted.
func (t OfflineTime) String() string {
	return when(t.Counted > 0, t.Since.UTC().Format(time.RFC3339)+"/"+t.Counted.Truncate(time.Second).String())
}

// storedOfflineTime returns the count that the Node holds for its present absence.
func (n *Node) storedOfflineTime() OfflineTime {
	t := OfflineTime{Since: n.OfflineSince}
	if since, counted, _ := strings.Cut(n.OfflineTime, "/"); n.Offline && since == n.OfflineSince.UTC().Format(time.RFC3339) {
		t.Counted, _ = time.ParseDuration(counted) // a damaged count starts again
	}
	return t
}

// OfflineWatch is the leader's count of the time that nodes have been offline. A Node's own timestamps would include
// outages of the control plane. A new leader starts with the zero value, and goes on from the counts on the Nodes.
type OfflineWatch struct {
	last, calmSince time.Time
	counts          map[types.UID]OfflineTime
}

// Watch adds the time since the last look, unless that was an outage. connected says that the caches are current.
func (snap *Snapshot) Watch(w OfflineWatch, nodes []*Node, connected bool, now time.Time) OfflineWatch {
	next := OfflineWatch{last: now, calmSince: w.calmSince, counts: map[types.UID]OfflineTime{}}
	step := now.Sub(w.last)
	if !connected || step < 0 || step > maxWatchStep || !snap.nodesCanReport(nodes) {
		step, next.calmSince = 0, now
	}
	for _, node := range nodes {
		if !node.Offline || snap.pruneAfter(node) == 0 {
			continue
		}
		count, known := w.counts[node.UID]
		if known && count.Since.Equal(node.OfflineSince) {
			count.Counted += step
		} else {
			count = node.storedOfflineTime()
		}
		next.counts[node.UID] = count
	}
	return next
}

// CalmFor returns how long there has been no outage.
func (w OfflineWatch) CalmFor() time.Duration { return w.last.Sub(w.calmSince) }

// nodesCanReport looks for a sign that the API server is within the outside nodes' reach. If none of them is online,
// only a node that is not meant to vanish tells an outage from a pool that has scaled to zero.
func (snap *Snapshot) nodesCanReport(nodes []*Node) bool {
	if slices.ContainsFunc(nodes, func(n *Node) bool { return n.Outside() && !n.Offline }) {
		return true
	}
	return slices.ContainsFunc(nodes, func(n *Node) bool { return !n.Offline }) &&
		!slices.ContainsFunc(nodes, func(n *Node) bool { return n.Outside() && snap.pruneAfter(n) == 0 })
}
