package expect

import (
	"context"
	"fmt"
	"time"
)

const (
	// waitTimeout is generous because it only costs time when a test fails, and CI machines are slow.
	waitTimeout = 5 * time.Minute

	firstPoll   = 10 * time.Millisecond
	slowestPoll = 250 * time.Millisecond
)

// Wait calls check until it returns nil. It gives up when ctx ends, or after five minutes if ctx has no deadline,
// with an error that names what was awaited and the last reason that check gave.
func Wait(ctx context.Context, what string, check func(context.Context) error) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, waitTimeout)
		defer cancel()
	}
	var last error
	for pause := firstPoll; ; pause = min(2*pause, slowestPoll) {
		start := time.Now()
		err := check(ctx)
		if err == nil {
			return nil
		}
		// A check that the deadline interrupted returns only the context's error, so keep the error before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w; last seen: %w", what, context.Cause(ctx), last)
		case <-time.After(max(pause, min(time.Since(start), time.Second))): // after a slow check wait longer, as the machine may be busy
		}
	}
}
