package api

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// SiteOwnership lists the labels and taints that a Node has because its Site asked for them, and that the coordinator
// may therefore remove. It is not part of Ownership, because a release that knew only that record would drop it.
type SiteOwnership struct {
	Version int      `json:"version"`
	Labels  []string `json:"labels,omitempty"`
	// Taints holds the TaintID of each.
	Taints []string `json:"taints,omitempty"`
}

// ParseSiteOwnership reads AnnotationSiteOwned. An empty annotation gives a record with no keys.
func ParseSiteOwnership(annotation string) (SiteOwnership, error) {
	var o SiteOwnership
	if annotation == "" {
		return o, nil
	}
	err := json.Unmarshal([]byte(annotation), &o)
	switch {
	case o.Version > OwnershipVersion:
		return SiteOwnership{}, ErrNewerOwnership
	case err != nil:
		return SiteOwnership{}, fmt.Errorf("unreadable ownership record: %w", err)
	case o.Version != OwnershipVersion:
		return SiteOwnership{}, errors.New("the ownership record has no version")
	}
	return o, nil
}

// Encode returns the annotation's value.
func (o SiteOwnership) Encode() string {
	sorted := func(keys []string) []string { return slices.Sorted(slices.Values(keys)) }
	data, _ := json.Marshal(SiteOwnership{OwnershipVersion, sorted(o.Labels), sorted(o.Taints)}) // strings always encode
	return string(data)
}

// TaintID returns KEY:EFFECT. A Node has at most one taint of each.
func TaintID(t corev1.Taint) string { return t.Key + ":" + string(t.Effect) }

// LabelReceipt returns the label by which a kubelet says that it has this label from its Site.
func LabelReceipt(key, value string) string { return receipt("label " + key + "=" + value) }

// TaintReceipt returns the label by which a kubelet says that it has this taint from its Site.
func TaintReceipt(t corev1.Taint) string { return receipt("taint " + t.ToString()) }

func receipt(what string) string {
	sum := sha256.Sum256([]byte(what))
	return fmt.Sprintf("%s%x", ReceiptPrefix, sum[:6])
}
