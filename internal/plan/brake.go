package plan

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

const (
	// The brake holds a change that takes the proxy from all of a Site's managed
	// nodes, or from more than brakeNodes that are also more than brakePercent.
	brakeNodes   = 3
	brakePercent = 20

	// settle is how long no further node must have asked to leave before any may.
	// Otherwise a script that relabels nodes one by one would slip under the brake.
	settle = 3 * time.Second
)

// permitRemovals rules on the nodes that would lose their proxy with no successor.
func (sp *sitePlanner) permitRemovals(p *SitePlan) v1alpha1.Brake {
	leaving := sp.filter(func(n *NodeSummary) bool { return n.Disruption == DisruptionRemove })
	if len(leaving) == 0 {
		return v1alpha1.Brake{}
	}
	rule := func(permission Permission) {
		for _, n := range leaving {
			p.Permissions[n.Node] = permission
		}
	}
	if sp.site == nil && sp.daemonSet == nil {
		rule(PermissionGranted) // labels with nothing behind them
		return v1alpha1.Brake{}
	}

	managed := len(sp.managed())
	tooMany := len(leaving) == managed || len(leaving) > brakeNodes && len(leaving)*100 > managed*brakePercent
	id, engaged := sp.brakeID()
	if !tooMany && !engaged {
		var last time.Time
		for _, n := range leaving {
			if n.PendingSince.After(last) {
				last = n.PendingSince
			}
		}
		if p.RecheckAt = last.Add(settle); !p.RecheckAt.After(sp.Now) {
			p.RecheckAt = time.Time{}
			rule(PermissionGranted)
		}
		return v1alpha1.Brake{}
	}

	if engaged && sp.Current.Annotations[api.AnnotationApprove] == id {
		rule(PermissionGranted)
	} else {
		rule(PermissionHeld)
	}
	return v1alpha1.Brake{ID: id, Nodes: int32(len(leaving))}
}

// brakeID returns the id for the present cause, and whether the status already
// holds it. An id is CAUSE-EPISODE: it survives a restart, and an approval that
// was left on the Site does not release the same mistake a second time.
func (sp *sitePlanner) brakeID() (id string, engaged bool) {
	if sp.site == nil {
		return "", false
	}
	spec := sp.site.Spec
	membership, _ := json.Marshal(v1alpha1.SiteSpec{NodeCIDRs: spec.NodeCIDRs, NodeSelector: spec.NodeSelector}) // always encodes
	cause := digest(string(sp.site.UID), string(membership), strconv.FormatBool(sp.site.enabled), strconv.FormatBool(sp.site.DeletionTimestamp != nil))[:6] + "-"
	if id := sp.Current.Status.Brake.ID; strings.HasPrefix(id, cause) {
		return id, true
	}
	return cause + digest(sp.Current.ResourceVersion)[:6], false
}

// permitMoves lets nodes move in from other Sites: all of them once a proxy of
// this revision has synced, and until then one at a time. It returns who waits.
func (sp *sitePlanner) permitMoves(p *SitePlan, revision string) []*NodeSummary {
	var proven, trying bool
	for _, n := range sp.managed() {
		current := n.Synced && (n.Revision == revision || n.Revision == "")
		proven = proven || current && !n.Offline
		trying = trying || !current && !n.Offline && n.Disruption == 0
	}
	var waiting []*NodeSummary
	for _, n := range sp.Nodes {
		if n.Disruption == DisruptionMove && n.Winner == sp.Name {
			waiting = append(waiting, n)
			trying = trying || n.Permission == PermissionGranted
		}
	}
	var still []*NodeSummary
	for _, n := range waiting {
		switch {
		case proven || n.Permission == PermissionGranted:
		case !trying && !n.Offline: // an offline node would prove nothing
			trying = true
		default:
			still = append(still, n)
			continue
		}
		p.Permissions[n.Node] = PermissionGranted
	}
	return still
}
