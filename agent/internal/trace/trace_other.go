//go:build !linux

package trace

import "context"

// Tracer is a stub that lets the package compile on systems other than Linux.
type Tracer struct{}

// Explain finds nothing.
func (*Tracer) Explain(context.Context, Flow) Finding { return Finding{} }
