// Package podnet defines the documents of the pod network: the member list that the coordinator publishes,
// and the facts that each node's daemon reports. See docs/pod-network.md.
package podnet

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

const (
	// MembersKey is the key of the ConfigMap api.NetworkName that holds the List.
	MembersKey = "members.json"
	// Version is that of the List and of the Facts.
	Version = 1

	// BlockBits is the length of each member's part of the pool.
	BlockBits = 24
	// HubPort is the hub's UDP port, and LANPort the one at which the nodes of a Site reach each other.
	HubPort, LANPort = 51820, 10351
)

// Side is the value of api.LabelNetwork.
type Side string

const (
	// Inside nodes have the provider's pod network, and get a way into the pool.
	Inside Side = "inside"
	// Outside nodes have their pods in the pool.
	Outside Side = "outside"
)

// List is all that the hubs and the daemons follow. It is one object, so that no block is ever given out twice.
type List struct {
	Version int `json:"version"`
	// Pool and ProviderCIDRs are the last ranges that had no Problem. They are zero if there have been none.
	Pool          netip.Prefix   `json:"pool,omitzero"`
	ProviderCIDRs []netip.Prefix `json:"providerCIDRs,omitempty"`
	// Problem is what is wrong with the network as a whole.
	Problem Problem `json:"problem,omitzero"`
	Hub     Hub     `json:"hub,omitzero"`
	// Members are sorted by name.
	Members []Member `json:"members,omitempty"`
	// Reserved are the blocks of former members, oldest first. A name that returns gets its block back.
	Reserved []Reservation `json:"reserved,omitempty"`
}

// Hub says how to reach the active hub.
type Hub struct {
	PublicKey Key `json:"publicKey,omitzero"`
	// Address is the HOST:PORT that outside nodes dial.
	Address string `json:"address,omitempty"`
	// PodIP is what inside nodes dial.
	PodIP netip.Addr `json:"podIP,omitzero"`
	// Instance changes whenever another process is the active hub. That process knows no session, so every node dials again.
	Instance string `json:"instance,omitempty"`
}

// Member is a node of the network.
type Member struct {
	Name string `json:"name"`
	Side Side   `json:"side"`
	// Site is set on an outside node.
	Site  string       `json:"site,omitempty"`
	Block netip.Prefix `json:"block"`
	// PublicKey is zero until the node has reported one that no other member has, and again once it is leaving.
	PublicKey Key `json:"publicKey,omitzero"`
	// InternalIP is set on an outside node. Kubelet is set if it leads to this node alone, so that inside nodes may redirect it.
	InternalIP netip.Addr `json:"internalIP,omitzero"`
	Kubelet    bool       `json:"kubelet,omitempty"`
	// Leaving tells the daemon to remove all that it has made.
	Leaving bool `json:"leaving,omitempty"`
}

// Reservation is the block of a former member.
type Reservation struct {
	Name  string       `json:"name"`
	Block netip.Prefix `json:"block"`
}

// Address returns the member's own address in its block.
func (m Member) Address() netip.Addr { return m.Block.Addr().Next() }

// HubAddress returns the hub's own address. The pool's first block is the hub's.
func (l *List) HubAddress() netip.Addr { return l.Pool.Addr().Next() }

// Ranges returns the pool and the provider's ranges.
func (l *List) Ranges() []netip.Prefix { return append([]netip.Prefix{l.Pool}, l.ProviderCIDRs...) }

// Member returns the member of this name, or nil. The List may be nil.
func (l *List) Member(name string) *Member {
	if l == nil {
		return nil
	}
	if i, found := slices.BinarySearchFunc(l.Members, name, func(m Member, name string) int { return strings.Compare(m.Name, name) }); found {
		return &l.Members[i]
	}
	return nil
}

// KeyIsTaken reports whether the key is the hub's, or that of a member with another name.
func (l *List) KeyIsTaken(key Key, name string) bool {
	return key != Key{} && (key == l.Hub.PublicKey || slices.ContainsFunc(l.Members, func(m Member) bool { return m.PublicKey == key && m.Name != name }))
}

// Encode returns the List as JSON.
func (l *List) Encode() string {
	data, _ := json.Marshal(l) // nothing in it can fail to encode
	return string(data)
}

// ErrNewer marks a document that a later release wrote.
var ErrNewer = errors.New("a later release of Mooring wrote it")

// ParseList reads a List.
func ParseList(text string) (*List, error) {
	l := &List{}
	err := json.Unmarshal([]byte(text), l)
	switch {
	case l.Version > Version:
		err = ErrNewer
	case err != nil:
	case l.Version != Version:
		err = errors.New("it has no version")
	case slices.ContainsFunc(l.Members, func(m Member) bool { return !IsBlockOf(l.Pool, m.Block) }):
		err = errors.New("a member's block is not in the pool")
	}
	if err != nil {
		return nil, fmt.Errorf("the member list: %w", err)
	}
	return l, nil
}

// IsBlockOf reports whether a member may have this block of the pool.
func IsBlockOf(pool, block netip.Prefix) bool {
	return block.Bits() == BlockBits && block == block.Masked() && pool.Contains(block.Addr()) && block.Addr() != pool.Addr()
}

// Key is a WireGuard key.
type Key [32]byte

func (k Key) String() string { return base64.StdEncoding.EncodeToString(k[:]) }

// MarshalText gives the form that wg prints.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads the form that wg prints.
func (k *Key) UnmarshalText(text []byte) error {
	decoded, err := base64.StdEncoding.DecodeString(string(text))
	if err != nil || len(decoded) != len(k) {
		return errors.New("a key is 32 bytes in base64")
	}
	*k = Key(decoded)
	return nil
}
