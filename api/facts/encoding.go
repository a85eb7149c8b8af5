package facts

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

const (
	// MaxBytes bounds the encoded document, which comes from a node and so is not trusted.
	MaxBytes = 32 << 10
	// MaxLabelBytes bounds the encoded Labels, so that the other fields always fit.
	MaxLabelBytes = 16 << 10
)

// Parse reads a facts document, and ignores unknown fields. If a proxy has a state that this release does not
// know, Proxies becomes nil (unknown), because that proxy may be serving.
func Parse(document string) (*Facts, error) {
	if len(document) > MaxBytes {
		return nil, fmt.Errorf("the facts are %d bytes, over the limit of %d", len(document), MaxBytes)
	}
	var f Facts
	err := json.Unmarshal([]byte(document), &f)
	switch {
	case f.Version > Version:
		return nil, fmt.Errorf("the facts are of version %d, and this release reads %d: upgrade it", f.Version, Version)
	case err != nil:
		return nil, fmt.Errorf("the facts are malformed: %w", err)
	case f.Version != Version:
		return nil, errors.New("the facts have no version")
	case f.BootID == "":
		return nil, errors.New("the facts have no bootID")
	}
	if slices.ContainsFunc(f.Proxies, func(p Proxy) bool { return !p.State.known() }) {
		f.Proxies = nil
	}
	return &f, nil
}

// Encode returns the value of the annotation.
func (f *Facts) Encode() string {
	data, _ := json.Marshal(f) // nothing in Facts can fail to encode
	return string(data)
}

func (s State) known() bool {
	return s == Live || s == Starting || s == Stale || s == Installed
}
