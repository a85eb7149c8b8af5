package podnet

import (
	"encoding/json"
	"fmt"
)

// maxFactsSize bounds what one node can make the coordinator hold.
const maxFactsSize = 2 << 10

// Facts is the content of api.AnnotationNetworkFacts.
type Facts struct {
	Version   int `json:"version"`
	PublicKey Key `json:"publicKey,omitzero"`
	// WireGuard is empty until the node has a device.
	WireGuard Implementation `json:"wireGuard,omitempty"`
	Problem
}

// Implementation says which WireGuard a node uses.
type Implementation string

// The implementations.
const (
	Kernel    Implementation = "kernel"
	Userspace Implementation = "wireguard-go"
)

// Encode returns the Facts as JSON.
func (f Facts) Encode() string {
	f.Version, f.Message = Version, fmt.Sprintf("%.300s", f.Message)
	data, _ := json.Marshal(f) // nothing in it can fail to encode
	return string(data)
}

// ParseFacts returns zero Facts for a text that this release cannot read.
func ParseFacts(text string) Facts {
	var f Facts
	if len(text) > maxFactsSize || json.Unmarshal([]byte(text), &f) != nil || f.Version != Version {
		return Facts{}
	}
	return f
}
