package coordinator

import (
	"cmp"
	"sync"
	"time"
)

const (
	// A new leader's caches are often a moment behind. If that lasts it is not ready, and
	// in the end it fails its liveness probe, so that the restart hands the Lease to the standby.
	catchUpWarning = 2 * time.Second
	catchUpLimit   = 30 * time.Second
)

// health holds the reasons why a replica that can read the cluster still cannot work.
type health struct {
	install, catchUp, stateRefused trouble
}

func (h *health) ready(now time.Time) error {
	return cmp.Or(h.install.after(0, now), h.catchUp.after(catchUpWarning, now), h.stateRefused.after(0, now))
}

func (h *health) live(now time.Time) error { return h.catchUp.after(catchUpLimit, now) }

// trouble is the latest error of something that keeps failing.
type trouble struct {
	mu    sync.Mutex
	err   error
	since time.Time
}

// set records a failure, or with nil a success. It reports whether this failure is the first of a series.
func (t *trouble) set(err error) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := t.err == nil && err != nil
	if t.err = err; first {
		t.since = time.Now()
	}
	return first
}

// after returns the error if the failures have lasted so long.
func (t *trouble) after(period time.Duration, now time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.since) < period {
		return nil
	}
	return t.err
}
