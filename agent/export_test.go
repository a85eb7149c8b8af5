package agent

import "time"

// WithPatience shortens the waits that decide readiness.
func (o Options) WithPatience(patience time.Duration) Options {
	o.patience = patience
	return o
}
