package warren

import (
	"testing"
	"time"
)

// FakeWallClock returns a function that sets the wall clock, as brokers see it,
// ahead or back while elapsed time goes on. Call it before the broker is made.
func FakeWallClock(t *testing.T) (step func(time.Duration)) {
	wallStep.Store(new(time.Duration))
	t.Cleanup(func() { wallStep.Store(nil) })
	return func(d time.Duration) {
		total := *wallStep.Load() + d
		wallStep.Store(&total)
	}
}
