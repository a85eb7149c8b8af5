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

// judgeLeavers rules on the nodes that would lose their proxy with no successor.
func (t *tally) judgeLeavers(p *SitePlan) v1alpha1.Brake {
	leaving := t.filter(func(n *Standing) bool { return n.Request == RequestLeave })
	if len(leaving) == 0 {
		return v1alpha1.Brake{}
	}
	rule := func(ruling Ruling) {
		for _, n := range leaving {
			p.Rulings[n.Node] = ruling
		}
	}
	if t.site == nil && t.daemonSet == nil {
		rule(RulingGranted) // labels with nothing behind them
		return v1alpha1.Brake{}
	}

	managed := len(t.managed())
	tooMany := len(leaving) == managed || len(leaving) > brakeNodes && len(leaving)*100 > managed*brakePercent
	id, engaged := t.brakeID()
	if !tooMany && !engaged {
		var last time.Time
		for _, n := range leaving {
			if n.Requested.After(last) {
				last = n.Requested
			}
		}
		if p.RecheckAt = last.Add(settle); !p.RecheckAt.After(t.Now) {
			p.RecheckAt = time.Time{}
			rule(RulingGranted)
		}
		return v1alpha1.Brake{}
	}

	if engaged && t.Current.Annotations[api.AnnotationApprove] == id {
		rule(RulingGranted)
	} else {
		rule(RulingHeld)
	}
	return v1alpha1.Brake{ID: id, Nodes: int32(len(leaving))}
}

// brakeID returns the id for the present cause, and whether the status already
// holds it. An id is CAUSE-EPISODE: it survives a restart, and an approval that
// was left on the Site does not release the same mistake a second time.
func (t *tally) brakeID() (id string, engaged bool) {
	if t.site == nil {
		return "", false
	}
	spec := t.site.Spec
	membership, _ := json.Marshal(v1alpha1.SiteSpec{NodeCIDRs: spec.NodeCIDRs, NodeSelector: spec.NodeSelector}) // always encodes
	cause := digest(string(t.site.UID), string(membership), strconv.FormatBool(t.site.enabled), strconv.FormatBool(t.site.DeletionTimestamp != nil))[:6] + "-"
	if id := t.Current.Status.Brake.ID; strings.HasPrefix(id, cause) {
		return id, true
	}
	return cause + digest(t.Current.ResourceVersion)[:6], false
}

// judgeMovers lets nodes move in from other Sites: all of them once a proxy of
// this revision has synced, and until then one at a time. It returns who waits.
func (t *tally) judgeMovers(p *SitePlan, revision string) []*Standing {
	var proven, trying bool
	for _, n := range t.managed() {
		current := n.Synced && (n.Revision == revision || n.Revision == "")
		proven = proven || current && !n.Offline
		trying = trying || !current && !n.Offline && n.Request == 0
	}
	var waiting []*Standing
	for _, n := range t.Nodes {
		if n.Request == RequestMove && n.Winner == t.Name {
			waiting = append(waiting, n)
			trying = trying || n.Ruling == RulingGranted
		}
	}
	var still []*Standing
	for _, n := range waiting {
		switch {
		case proven || n.Ruling == RulingGranted:
		case !trying && !n.Offline: // an offline node would prove nothing
			trying = true
		default:
			still = append(still, n)
			continue
		}
		p.Rulings[n.Node] = RulingGranted
	}
	return still
}
