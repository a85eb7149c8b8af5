package lab

import (
	"context"
	"fmt"
	"testing"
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
	// Longest is the longest outage: from the start of a failed attempt until the next answer, or until Stop.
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

// KeepConnecting fetches a URL from a host twenty times a second, until Stop or the end of ctx.
// It judges each connection as [Host.Patiently] does, so one dropped SYN is a failure and a slow answer is not.
func KeepConnecting(ctx context.Context, from *Host, url string) *Traffic {
	running, stop := context.WithCancel(ctx)
	traffic := &Traffic{stop: stop, done: make(chan struct{})}
	go func() {
		defer close(traffic.done)
		seen := &traffic.result
		var downSince time.Time
		for ; running.Err() == nil; time.Sleep(trafficInterval) {
			started := time.Now()
			_, err := from.Patiently().Fetch(ctx, url) // Stop lets an attempt finish, so that it is not taken for a failure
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

// Stop ends the traffic and returns what it saw. It may be called again.
func (t *Traffic) Stop() Outages {
	t.stop()
	<-t.done
	return t.result
}

// ExpectNoFailure stops the traffic, and fails the test unless every connection was answered.
func (t *Traffic) ExpectNoFailure(test testing.TB, during string) {
	test.Helper()
	if seen := t.Stop(); seen.Failures > 0 || seen.Attempts == 0 {
		test.Errorf("%s: want no connection to fail, but %v", during, seen)
	}
}

// ExpectOutageUnder stops the traffic, and fails the test if connections failed for longer than limit at a stretch.
func (t *Traffic) ExpectOutageUnder(test testing.TB, during string, limit time.Duration) {
	test.Helper()
	seen := t.Stop()
	report := test.Logf // with -v, this shows how much of the limit was used
	if seen.Longest > limit || seen.Attempts == seen.Failures {
		report = test.Errorf
	}
	report("%s: the limit on an outage is %v, and %v", during, limit, seen)
}
