// Package expect has the waits and assertions that all of the tests share.
package expect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"
)

// ErrUnavailable marks an error that means "this machine cannot run it", as opposed to "it is broken".
var ErrUnavailable = errors.New("not available on this machine")

// Skip skips a test because something is missing, and records that for the summary of `make test`.
// With CI=true it fails the test instead.
func Skip(t testing.TB, missing string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI=true allows no skips: %s", missing)
	}
	if path := os.Getenv("MOORING_SKIP_LOG"); path != "" {
		log, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		Must(t, err)
		defer log.Close()
		fmt.Fprintln(log, missing)
	}
	t.Skip(missing)
}

// Must ends the test if err is not nil: with [Skip] for [ErrUnavailable], and as a failure otherwise.
func Must(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrUnavailable) {
		Skip(t, err.Error())
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually is [Wait] for tests.
func Eventually(t testing.TB, what string, check func(context.Context) error) {
	t.Helper()
	Must(t, Wait(t.Context(), what, check))
}

// Within is [Eventually] with a time limit, for a delay that the product promises to keep short.
func Within(t testing.TB, what string, limit time.Duration, check func(context.Context) error) {
	t.Helper()
	start := time.Now()
	ctx, cancel := context.WithTimeoutCause(t.Context(), limit, fmt.Errorf("the limit of %v has passed", limit))
	defer cancel()
	Must(t, Wait(ctx, what, check))
	t.Logf("waited %v of the allowed %v for %s", time.Since(start).Round(100*time.Millisecond), limit, what)
}

// Consistently fails the test if check returns an error at any time in the period.
func Consistently(t testing.TB, what string, period time.Duration, check func(context.Context) error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(slowestPoll) {
		elapsed := time.Since(start)
		if err := check(t.Context()); err != nil {
			t.Fatalf("%s held for only %s: %v", what, elapsed.Round(time.Millisecond), err)
		}
		if elapsed >= period {
			return
		}
	}
}
