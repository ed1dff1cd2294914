package warren_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestBackoffDoublesAndSpreadsItsWaits(t *testing.T) {
	inMemory(t, func(r *rig) {
		const messages = 200
		r.declare(warren.Queue{Name: "q"})
		attempts := make(map[string][]time.Duration)
		c := r.consume("q", func(_ context.Context, m warren.Message[string]) error {
			attempts[m.Body] = append(attempts[m.Body], r.elapsed())
			return errBoom
		}, warren.Backoff(5, 10*time.Second, 50*time.Second))
		r.sendAll("q", numbered(messages)...)
		r.pass(200 * time.Second)
		r.ok(c.Stop(r.ctx))

		for n, most := range []time.Duration{10, 20, 40, 50, 50} { // with no route, the last repeats
			most *= time.Second
			var waits []time.Duration
			for _, at := range attempts {
				waits = append(waits, at[n+1]-at[n])
			}
			require.Len(r, waits, messages)
			assert.InDelta(r, most*9/16, slices.Min(waits), float64(most/16), "the shortest of wait %d", n+1)
			assert.InDelta(r, most*15/16, slices.Max(waits), float64(most/16), "the longest of wait %d", n+1)
		}
	})
}

func TestBackoffDoesNotOverflow(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", func(_ context.Context, m warren.Message[string]) error {
			if m.Attempt() < 70 {
				return warren.RetryAfter(0, errBoom)
			}
			return errBoom
		}, warren.Backoff(math.MaxInt, time.Second, math.MaxInt64))
		r.send("q", "m")
		r.pass(100 * 365 * 24 * time.Hour)
		assert.Len(r, r.seen(), 70)
	})
}

func TestTheLaterOfBackoffAndRetryWins(t *testing.T) {
	onBoth(t, func(r *rig) {
		retry, backoff := warren.Retry(time.Second), warren.Backoff(4, time.Second, time.Second)
		r.withDLQ(warren.Queue{Name: "q"})
		for attempts, opts := range map[int][]warren.ConsumeOption{
			1: {retry, warren.Backoff(1, time.Second, time.Second)}, 2: {backoff, retry}, 4: {retry, backoff},
		} {
			c := r.consume("q", returning(errBoom), opts...)
			r.send("q", "m")
			r.pass(time.Minute)
			assert.Len(r, r.seen(), attempts)
			r.yields("dlq", "m")
			r.ok(c.Stop(r.ctx))
		}
	})
}

func TestBackoffNamesABadArgument(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		for name, bad := range map[string]warren.ConsumeOption{
			"attempts": warren.Backoff(0, 1, 1), "first": warren.Backoff(1, 0, 1), "longest": warren.Backoff(1, 2, 1),
		} {
			r.fails(errOf(warren.Consume(r.ctx, r, "q", returning(nil), bad)), warren.ErrInvalid, "Backoff "+name)
		}
	})
}

func TestRetryAfterIsAFailureWithItsOwnWait(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		results := []error{
			fmt.Errorf("posting: %w", warren.RetryAfter(time.Minute, errBoom)),
			warren.RetryAfter(-time.Minute, nil),
			errBoom,
			warren.RetryAfter(time.Hour, errBoom), // the attempts are used up, and there is no route
			nil,
		}
		r.consume("q", func(_ context.Context, m warren.Message[string]) error { return results[m.Attempt()-1] }, warren.Retry(0, time.Hour, time.Second))
		r.send("q", "m")
		r.pass(2 * time.Hour)
		r.saw("m@0s", "m@1m0s", "m@1m0s", "m@1m1s", "m@1h1m1s")
		assert.Equal(r, 4, r.logged("handler failed"))
		assert.ErrorIs(r, results[0], errBoom)
	})
}

func TestBackoffOfOneAttemptKeepsToItsOwnWait(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", failingOnce("m"), warren.Backoff(1, time.Second, time.Minute))
		r.send("q", "m")
		r.pass(time.Second)
		assert.Len(r, r.seen(), 2)
	})
}
