// Package wake lets a loop sleep until it has work, its time is up, or its context ends.
package wake

import (
	"context"
	"time"
)

// Signal wakes one goroutine. Several raises before it wakes count as one.
type Signal chan struct{}

// NewSignal returns a Signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns when the signal is raised or the timeout passes. It reports false if ctx has ended.
func (s Signal) Wait(ctx context.Context, timeout time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-s:
	case <-time.After(timeout):
	}
	return ctx.Err() == nil
}

// Sleep waits for the duration. It reports false if ctx has ended.
func Sleep(ctx context.Context, d time.Duration) bool { return Signal(nil).Wait(ctx, d) }
