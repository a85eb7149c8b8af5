package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// taintPlan is what a node's Site does to its taints.
type taintPlan struct {
	removals, additions []change
	// owned holds the api.TaintID of each taint that is ours once those changes are made, or that is on its way.
	owned []string
	// evicts is set if the node lacks one of the Site's NoExecute taints, and needs a Permission to get it.
	evicts bool
}

// planTaints works out the changes that give the node the taints of the named Site.
// permission is that for a NoExecute taint, and is zero while the node cannot even ask for one.
func (snap *Snapshot) planTaints(d *draft, site string, permission Permission, b *setbacks) taintPlan {
	node, spec := d.node, snap.specFor(site)
	// A node that may yet go back to its old Site would need an approval to get its old taints again.
	if spec == nil || d.siteReadOnly || snap.isTrying(node, site) {
		return taintPlan{owned: d.siteTaints}
	}
	var p taintPlan
	wanted := d.wantedTaints(spec, site)
	// The gate has kept workloads off a machine that has only just registered.
	isEmpty := d.joined && node.SiteOwned == "" && node.Gated()
	incomplete := false
	for _, t := range wanted {
		id := api.TaintID(t)
		current, present := node.taint(id)
		ours := slices.Contains(d.siteTaints, id)
		switch {
		case present && current.Value == t.Value:
		case present && !ours:
			d.warn(api.WarningTaintCollision, fmt.Sprintf(
				"the Node has the taint %s, and Site %s asks for %s: remove it from the Node, and it gets the Site's", current.ToString(), site, t.ToString()))
		case t.Effect == corev1.TaintEffectNoExecute && !isEmpty && permission != PermissionGranted:
			if incomplete = true; permission == 0 {
				break
			}
			p.evicts = true
			d.warn(api.WarningTaintHeld, fmt.Sprintf(
				"the taint %s would evict the pods that do not tolerate it, so the brake holds it. To release it: kubectl mooring approve %s", t.ToString(), site))
		default:
			p.evicts = p.evicts || t.Effect == corev1.TaintEffectNoExecute && !isEmpty
			p.additions = append(p.additions, change{field: taintField(id), value: new(t.Value)})
			ours, incomplete = true, true
		}
		if ours {
			p.owned = append(p.owned, id)
		}
	}
	for _, id := range d.siteTaints {
		if slices.ContainsFunc(wanted, func(t corev1.Taint) bool { return api.TaintID(t) == id }) {
			continue
		}
		// The old taints stay until the new ones are stored, or workloads would get in between the two.
		if !incomplete {
			p.removals = append(p.removals, change{field: taintField(id)})
		}
		if incomplete || b.isRejected(taintField(id)) {
			p.owned = append(p.owned, id)
		}
	}
	return p
}

// isTrying reports whether the node is the one on which a move to the Site is on trial.
func (snap *Snapshot) isTrying(node *Node, site string) bool {
	s := snap.sites[site]
	if s == nil {
		return false
	}
	move := stateOf(s.Status.Rollout.Move)
	return move.node == node.Name && snap.runsProxies(move.from)
}

// wantedTaints returns spec.taints. Without that field, a machine that has the default taint keeps it, under its
// Site's name. It does so in no Site too, where it is still outside and has no proxy. No other node gets that taint.
func (d *draft) wantedTaints(spec *v1alpha1.SiteSpec, site string) []corev1.Taint {
	kept := v1alpha1.DefaultTaint(site)
	if id := api.TaintID(kept); spec.Taints != nil || !d.joined || !slices.Contains(d.siteTaints, id) {
		return spec.NodeTaints()
	} else if site == "" {
		kept, _ = d.node.taint(id)
	}
	return []corev1.Taint{kept}
}

// taint returns the node's taint with this api.TaintID.
func (n *Node) taint(id string) (corev1.Taint, bool) {
	if i := slices.IndexFunc(n.Taints, func(t corev1.Taint) bool { return api.TaintID(t) == id }); i >= 0 {
		return n.Taints[i], true
	}
	return corev1.Taint{}, false
}

func hasTaint(taints []corev1.Taint, t corev1.Taint) bool {
	return slices.ContainsFunc(taints, func(other corev1.Taint) bool { return other.MatchTaint(&t) && other.Value == t.Value })
}

// permitEvictions holds every NoExecute taint that a node lacks until the operator approves it. The coordinator does
// not watch workloads, so it assumes that each node has pods to lose. A Site has one brake id, and removals go first.
func (sp *sitePlanner) permitEvictions() {
	nodes := nameSet(sp.filter(func(n *NodeSummary) bool { return n.Disruption == DisruptionEvict }))
	if nodes.Len() == 0 || sp.site == nil || sp.status.Brake.ID != "" {
		return
	}
	var taints []string
	for _, t := range sp.site.Spec.NodeTaints() {
		if t.Effect == corev1.TaintEffectNoExecute {
			taints = append(taints, t.ToString())
		}
	}
	slices.Sort(taints)
	cause := digest(append([]string{string(sp.site.UID)}, taints...)...)[:6] + "-"
	sp.permit(sp.hold(cause, sp.stillHeld(cause, nodes), nodes), PermissionGranted)
	sp.status.Brake.Taints = taints
}
