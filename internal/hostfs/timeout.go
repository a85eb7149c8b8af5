package hostfs

import (
	"fmt"
	"time"
)

// Timeout is how long a few local files may take before they count as unreadable.
const Timeout = 2 * time.Second

// WithTimeout wraps a read that may hang in the kernel, where it cannot be cancelled. The returned function
// stops waiting after the timeout, and starts no second read while the first is stuck. It is not safe for
// concurrent use.
func WithTimeout[T any](timeout time.Duration, read func() (T, error)) func() (T, error) {
	type result struct {
		value T
		err   error
	}
	var pending chan result
	return func() (T, error) {
		if pending == nil {
			pending = make(chan result, 1)
			go func(done chan<- result) {
				value, err := read()
				done <- result{value, err}
			}(pending)
		}
		timer := time.NewTimer(timeout)
		defer timer.Stop()
		select {
		case r := <-pending:
			pending = nil
			return r.value, r.err
		case <-timer.C:
			var zero T
			return zero, fmt.Errorf("no answer within %s", timeout)
		}
	}
}
