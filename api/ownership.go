package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// OwnershipVersion is the format of the Ownership record that this release reads and writes.
const OwnershipVersion = 1

// ErrNewerOwnership marks a record that a later release wrote.
var ErrNewerOwnership = errors.New("the ownership record is from a newer release")

// Ownership lists the label keys that the coordinator added to a Node, and so
// may remove. A kubelet may be able to forge the record, so a protected label
// is never removed, even if it is listed here.
type Ownership struct {
	Version int      `json:"version"`
	Roles   []string `json:"roles"`
	Synced  []string `json:"synced"`
}

// ParseOwnership reads AnnotationOwnedLabels. An empty annotation gives a record with no keys.
func ParseOwnership(annotation string) (Ownership, error) {
	var o Ownership
	if annotation == "" {
		return o, nil
	}
	err := json.Unmarshal([]byte(annotation), &o)
	switch {
	case o.Version > OwnershipVersion:
		return Ownership{}, ErrNewerOwnership
	case err != nil:
		return Ownership{}, fmt.Errorf("unreadable ownership record: %w", err)
	case o.Version != OwnershipVersion:
		return Ownership{}, errors.New("the ownership record has no version")
	}
	return o, nil
}

// Encode returns the annotation's value, which is empty when nothing is owned.
func (o Ownership) Encode() string {
	if len(o.Roles)+len(o.Synced) == 0 {
		return ""
	}
	sorted := func(keys []string) []string {
		keys = append([]string{}, keys...) // a non-nil copy, so that an empty list encodes as [] and not as null
		slices.Sort(keys)
		return keys
	}
	data, _ := json.Marshal(Ownership{OwnershipVersion, sorted(o.Roles), sorted(o.Synced)}) // strings always encode
	return string(data)
}
