package expect_test

import (
	"context"
	"errors"
	"testing"

	"github.com/mooring-dev/mooring/test/expect"
)

func TestWaitReportsTheLastRealReason(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	reason, calls := errors.New("the tide is out"), 0
	err := expect.Wait(ctx, "the tide", func(ctx context.Context) error {
		if calls++; calls == 1 {
			return reason
		}
		cancel()
		return ctx.Err()
	})
	if !errors.Is(err, reason) || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
