package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// A Site's proxy brings that Site's secrets to a node, so a node must not choose its Site. A Site selects on
// three things that a node controls. Admission keeps its kubelet from changing the labels that Sites select
// on. The other two, its addresses and the labels that come from its facts, are its claims.

// claims is the content of api.AnnotationClaims.
type claims struct {
	// Site is the value that the coordinator last gave to api.LabelOutside. Any other value is the operator's.
	Site      string            `json:"site"`
	Addresses []netip.Addr      `json:"addresses,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	// Held are the Sites that the node matches, and may not enter, because that is its own doing.
	Held []string `json:"held,omitempty"`
	// Stays is set while the node no longer matches Site, and stays because that is its own doing.
	Stays bool `json:"stays,omitempty"`
	// Tied is set while other Sites of Site's priority match a joined machine too. It does not name
	// them, because with many shops on one range each new shop would then change every Node.
	Tied bool `json:"tied,omitempty"`
}

// membership says which Sites a node may be in.
type membership struct {
	// matched are those Sites, the winner first.
	matched []*site
	// heldMove is the Site that would win if the node's word counted, or "".
	heldMove string
	claims   claims
}

// homeSite returns the Site that the node may be in, or "" if it has yet to enter one. join may be nil.
func (snap *Snapshot) homeSite(n *Node, join *Join) string {
	labelled, recorded := n.Labels.Get(api.LabelSite), n.Labels.Get(api.LabelJoinedSite)
	if join != nil {
		recorded = join.Site
	}
	return cmp.Or(n.Labels.Get(api.LabelOutside), when(snap.runsProxies(labelled), labelled), recorded)
}

// membershipOf matches a node against the Sites. The draft holds the labels that come from its facts.
func (snap *Snapshot) membershipOf(node *Node, d *draft, join *Join) membership {
	now := claims{Site: snap.homeSite(node, join), Addresses: node.InternalIPs, Labels: d.claimedLabels()}
	var last claims
	known := node.Claims != "" && json.Unmarshal([]byte(node.Claims), &last) == nil
	if known && last.Site != "" && !snap.HasSite(now.Site) {
		now.Site = last.Site // a mistyped approval must not take the node out of its Site
	}
	home := snap.sites[now.Site]
	if home != nil && home.DeletionTimestamp != nil {
		home = nil
	}
	var joinedTo *site
	if d.joined {
		joinedTo = home
	}
	var matched []*site
	matched, now.Tied = preferJoined(snap.match(node, visible{d: d}, node.InternalIPs), joinedTo)
	// holdAllBut keeps the node where it was, which is nil for no Site.
	holdAllBut := func(was *site) {
		now.Held, now.Stays = nil, false
		for _, s := range matched {
			if s != was {
				now.Held = append(now.Held, s.Name)
			}
		}
		// A node that has not joined and matches no Site leaves, as it does when the operator says so.
		now.Stays = was != nil && (d.joined || len(matched) > 0)
	}

	switch known = known && last.Site == now.Site; {
	case now.Site == "":
		// Nothing but its own word can bring a node into its first Site.
	case !known && first(matched) == home:
	case !known:
		// The node has just joined, or the operator has just named its Site.
		holdAllBut(home)
	default:
		earlier := matched
		changed := !slices.Equal(last.Addresses, now.Addresses) || !maps.Equal(last.Labels, now.Labels)
		if changed {
			earlier, _ = preferJoined(snap.match(node, visible{d: d.withClaims(last.Labels)}, last.Addresses), joinedTo)
		}
		if last.Tied && !slices.Contains(earlier, home) {
			// When one of many shops on a range closes, its machines do not fall to the next.
			last.Held = nil
			for _, s := range earlier {
				last.Held = append(last.Held, s.Name)
			}
		}
		now.Held, now.Stays = last.Held, last.Stays
		if changed {
			before := last.allow(earlier, home)
			if was, is := first(before), first(matched); was != is && (was != nil || is != home) {
				holdAllBut(was)
				if was != nil {
					home, now.Site = was, was.Name
				}
			} else if is == home {
				now.Held = nil
			}
		}
	}

	now.Held = slices.DeleteFunc(slices.Clone(now.Held), func(name string) bool {
		return name == now.Site || !slices.Contains(matched, snap.sites[name])
	})
	m := membership{matched: now.allow(matched, home)}
	winner := first(m.matched)
	if best := first(matched); best != nil && best != winner {
		m.heldMove = best.Name
	}
	if now.Stays = now.Stays && winner != nil && !slices.Contains(matched, winner); winner != nil {
		now.Site = winner.Name
	}
	m.claims = now
	return m
}

// preferJoined lets a machine's token decide between Sites of one priority, and reports whether it had to. home is the
// Site of a joined machine, or nil. A Site that has neither ranges nor a selector matches just the machines whose home it is.
func preferJoined(matched []*site, home *site) (_ []*site, tied bool) {
	if home != nil && home.matcher != nil && home.Spec.TokenOnly() {
		matched = append(matched, home)
		slices.SortFunc(matched, func(a, b *site) int { return v1alpha1.CompareRank(a.Site, b.Site) })
	}
	if !slices.Contains(matched, home) {
		return matched, false
	}
	all := len(matched)
	matched = slices.DeleteFunc(matched, func(s *site) bool { return s != home && s.Spec.Priority == home.Spec.Priority })
	return matched, len(matched) < all
}

// allow returns the matched Sites that are not held. A node that stays has its home as the last resort.
func (c claims) allow(matched []*site, home *site) []*site {
	allowed := slices.DeleteFunc(slices.Clone(matched), func(s *site) bool { return slices.Contains(c.Held, s.Name) })
	if len(allowed) == 0 && c.Stays && home != nil {
		return []*site{home}
	}
	return allowed
}

func first(sites []*site) *site {
	if len(sites) == 0 {
		return nil
	}
	return sites[0]
}

// claimedLabels returns the labels that come from the node's facts.
func (d *draft) claimedLabels() map[string]string {
	claimed := map[string]string{}
	for key, value := range d.labels {
		if key == api.LabelCloud || d.synced[key] != "" {
			claimed[key] = value
		}
	}
	return claimed
}

// withClaims returns a copy in which these labels replace those that come from the node's facts.
func (d *draft) withClaims(claimed map[string]string) *draft {
	next := *d
	next.labels = maps.Clone(d.labels)
	for key := range d.claimedLabels() {
		delete(next.labels, key)
	}
	maps.Copy(next.labels, claimed)
	return &next
}

// markOutside gives the draft the lasting marks of a node that has joined, was in a Site, or is placed in this one.
func (snap *Snapshot) markOutside(d *draft, m membership, site string, joined bool) {
	inSite := snap.runsProxies(site) || snap.runsProxies(d.node.Labels.Get(api.LabelSite))
	if !joined && !inSite && !d.labels.Has(api.LabelOutside) {
		return
	}
	encoded, _ := json.Marshal(m.claims) // nothing in it can fail to encode
	d.labels[api.LabelOutside], d.claims, d.selectorKeys = m.claims.Site, string(encoded), snap.selectorKeys
	if _, labelled := d.labels[api.LabelJoined]; joined && !labelled {
		d.labels[api.LabelJoined] = "true"
	}
	if m.heldMove != "" {
		d.warn(api.WarningMoveHeld, fmt.Sprintf(
			"the node matches Site %s only by what it says of itself, so it does not move there. To approve the move: kubectl label node %s --overwrite %s=%[1]s",
			m.heldMove, d.node.Name, api.LabelOutside))
	}
}

// selectorKeysOf returns the value of api.AnnotationSelectorKeys.
func selectorKeysOf(sites []*Site) string {
	keys := sets.New[string]()
	for _, s := range sites {
		keys.Insert(s.Spec.NodeSelector.Keys()...)
	}
	return strings.Join(sets.List(keys), ",")
}
