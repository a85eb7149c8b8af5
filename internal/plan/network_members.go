package plan

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
)

// planMembers fills in the members and the reservations of a list whose ranges and hub are set.
// untouchable are ranges whose traffic no inside node may redirect to a kubelet.
func planMembers(list, stored *podnet.List, nodes []*Node, untouchable []netip.Prefix) {
	// The older Node wins whatever two claim and the stored list does not settle.
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b *Node) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name)) })
	blocks := newAllocator(list.Pool, stored, nodes)
	holders := map[netip.Addr]int{}
	for _, node := range nodes {
		holders[node.internalIPv4()]++
	}
	keys := keysOf(list.Hub.PublicKey, stored, nodes)
	for _, node := range nodes {
		side := node.NetworkSide()
		if side == "" {
			continue
		}
		m := podnet.Member{Name: node.Name, Side: side, PublicKey: keys[node.Name], Leaving: node.network().Reason == podnet.Leaving}
		if m.Block = blocks.take(node.Name); !m.Block.IsValid() {
			continue
		}
		if side == podnet.Outside {
			m.Site, m.InternalIP = node.Labels.Get(api.LabelSite), node.internalIPv4()
			m.Kubelet = holders[m.InternalIP] == 1 && m.InternalIP.IsGlobalUnicast() &&
				!slices.ContainsFunc(untouchable, func(r netip.Prefix) bool { return r.Contains(m.InternalIP) })
		}
		list.Members = append(list.Members, m)
	}
	slices.SortFunc(list.Members, func(a, b podnet.Member) int { return cmp.Compare(a.Name, b.Name) })
	list.Reserved = blocks.reserved
}

// keysOf returns each node's public key. A recorded key stays with its holder, so copying it gains a node nothing.
func keysOf(hub podnet.Key, stored *podnet.List, nodes []*Node) map[string]podnet.Key {
	keys, taken := map[string]podnet.Key{}, map[podnet.Key]bool{{}: true, hub: true}
	for _, recordedOnly := range []bool{true, false} {
		for _, node := range nodes {
			state, recorded := node.network(), podnet.Key{}
			if m := stored.Member(node.Name); m != nil {
				recorded = m.PublicKey
			}
			key := state.Facts.PublicKey
			// Missing facts remove nothing. But a Node with no block is a new one, which may be another machine.
			if key == (podnet.Key{}) && state.Block.IsValid() {
				key = recorded
			}
			if !taken[key] && (key == recorded || !recordedOnly) && node.NetworkSide() != "" && state.Reason != podnet.Leaving {
				keys[node.Name], taken[key] = key, true
			}
		}
	}
	return keys
}

// allocator hands out the blocks of a pool.
type allocator struct {
	// reserved holds every block that has an owner and has not been taken, oldest first.
	reserved []podnet.Reservation
	used     map[netip.Prefix]bool
	exists   map[string]bool
	pool     netip.Prefix
	// unused is at or before the first block that has never had an owner.
	unused netip.Prefix
}

// newAllocator learns the owners from the stored list, and then from the Nodes' annotations, in case the list was lost.
func newAllocator(pool netip.Prefix, stored *podnet.List, nodes []*Node) *allocator {
	a := &allocator{pool: pool, used: map[netip.Prefix]bool{}, exists: map[string]bool{}, unused: nextBlock(pool)}
	owners := map[string]bool{}
	reserve := func(name string, block netip.Prefix) {
		if podnet.IsBlockOf(pool, block) && !a.used[block] && !owners[name] {
			a.used[block], owners[name] = true, true
			a.reserved = append(a.reserved, podnet.Reservation{Name: name, Block: block})
		}
	}
	for _, r := range stored.Reserved {
		reserve(r.Name, r.Block)
	}
	for _, m := range stored.Members {
		reserve(m.Name, m.Block)
	}
	for _, node := range nodes {
		a.exists[node.Name] = true
		reserve(node.Name, node.network().Block)
	}
	return a
}

// take returns the name's own block, or else one that was never used, or else that of the Node that has been
// gone for longest. It returns the zero value if the pool is full.
func (a *allocator) take(name string) netip.Prefix {
	i := slices.IndexFunc(a.reserved, func(r podnet.Reservation) bool { return r.Name == name })
	if i < 0 {
		for ; a.pool.Contains(a.unused.Addr()); a.unused = nextBlock(a.unused) {
			if !a.used[a.unused] {
				a.used[a.unused] = true
				return a.unused
			}
		}
		if i = slices.IndexFunc(a.reserved, func(r podnet.Reservation) bool { return !a.exists[r.Name] }); i < 0 {
			return netip.Prefix{}
		}
	}
	block := a.reserved[i].Block
	a.reserved = slices.Delete(a.reserved, i, i+1)
	return block
}

// nextBlock returns the block after the one that the range starts with.
func nextBlock(r netip.Prefix) netip.Prefix {
	var next [4]byte
	binary.BigEndian.PutUint32(next[:], binary.BigEndian.Uint32(r.Addr().AsSlice())+1<<(32-podnet.BlockBits))
	return netip.PrefixFrom(netip.AddrFrom4(next), podnet.BlockBits)
}
