//go:build !linux

package trace

import (
	"context"
	"net/netip"
)

// Tracer is a stub that lets the package compile on systems other than Linux.
type Tracer struct{}

// Explain finds nothing.
func (*Tracer) Explain(context.Context, Flow) Finding { return Finding{} }

// UnfilteredLink finds none.
func UnfilteredLink(netip.Addr) string { return "" }
