package lab

import (
	"context"
	"fmt"
	"time"
)

const trafficInterval = 50 * time.Millisecond

// Traffic is a client that keeps making new connections.
type Traffic struct {
	stop   context.CancelFunc
	done   chan struct{}
	result Outages
}

// Outages is what a [Traffic] saw.
type Outages struct {
	Attempts, Failures int
	// Longest runs from the start of a failed attempt to the next answer, or to the end.
	Longest   time.Duration
	LastError error
}

func (o Outages) String() string {
	if o.Failures == 0 {
		return fmt.Sprintf("all %d connections were answered", o.Attempts)
	}
	return fmt.Sprintf("%d of %d connections failed, for %s at the longest; last: %v",
		o.Failures, o.Attempts, o.Longest.Round(time.Millisecond), o.LastError)
}

// KeepConnecting fetches a URL twenty times a second, until Stop or the end of ctx.
func KeepConnecting(ctx context.Context, from Fetcher, url string) *Traffic {
	running, stop := context.WithCancel(ctx)
	traffic := &Traffic{stop: stop, done: make(chan struct{})}
	go func() {
		defer close(traffic.done)
		seen := &traffic.result
		var downSince time.Time
		for ; running.Err() == nil; time.Sleep(trafficInterval) {
			started := time.Now()
			_, err := from.Fetch(ctx, url) // Stop lets an attempt finish, so that it is not taken for a failure
			seen.Attempts++
			if err != nil {
				seen.Failures++
				seen.LastError = err
				if downSince.IsZero() {
					downSince = started
				}
			}
			if !downSince.IsZero() {
				seen.Longest = max(seen.Longest, time.Since(downSince))
			}
			if err == nil {
				downSince = time.Time{}
			}
		}
	}()
	return traffic
}

// Stop ends the traffic and says how it went.
func (t *Traffic) Stop() Outages {
	t.stop()
	<-t.done
	return t.result
}
