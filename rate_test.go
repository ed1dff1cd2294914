package warren_test

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

func TestRateSpacesStartsAndSavesNothingUp(t *testing.T) {
	for _, workers := range []int{1, 4} {
		onBoth(t, func(r *rig) {
			r.declare(warren.Queue{Name: "q"})
			r.sendAll("q", "a", "b", "c")
			r.consume("q", taking(100*time.Millisecond), warren.Rate(4, time.Second), warren.Concurrency(workers))
			r.pass(time.Minute)
			r.saw("a@0s", "b@250ms", "c@500ms")
			r.sendAll("q", "d", "e")
			r.pass(time.Second)
			r.saw("d@1m0s", "e@1m0.25s")
		})
	}
}

func TestRateUsesAsManyWorkersAsItNeedsAndCountsRetries(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.sendAll("q", "a", "b", "c")
		r.consume("q", func(ctx context.Context, m warren.Message[string]) error {
			return cmp.Or(failingOnce("a")(ctx, m), taking(time.Hour)(ctx, m))
		}, warren.Rate(1, time.Second), warren.Concurrency(3), warren.Retry(0))
		r.pass(2 * time.Hour)
		r.saw("a@0s", "b@1s", "c@2s", "a@1h0m0s")
	})
}

func TestWhatWaitsForARateStaysInItsQueue(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxPriority: 1})
		r.consume("q", nil, warren.Rate(1, time.Minute), warren.Concurrency(3))
		r.sendAll("q", "a", "b")
		r.send("q", "cancelled", warren.ID("c"))
		r.ok(r.Idle(r.ctx))
		r.send("q", "urgent", warren.Priority(1))
		assert.True(r, r.cancel("q", "c"))
		r.pass(90 * time.Second)
		r.saw("a@0s", "urgent@1m0s")
		r.consume("q", nil)
		r.send("q", "d")
		r.saw("b@1m30s", "d@1m30s")
	})
}

func TestHighRateIsReached(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.sendAll("q", numbered(6000)...)
		r.consume("q", nil, warren.Rate(5000, time.Second), warren.Concurrency(8))
		r.pass(time.Second - time.Nanosecond)
		assert.InDelta(r, 4990, r.stats("q").Acked, 10)
	})
}

func TestShutdownWaitsForARate(t *testing.T) {
	for _, rate := range []warren.ConsumeOption{warren.Rate(1, time.Second), warren.RatePerGroup(1, time.Second)} {
		inMemory(t, func(r *rig) {
			r.declare(warren.Queue{Name: "q"})
			r.consume("q", nil, rate)
			for _, body := range []string{"a", "b", "c"} {
				r.send("q", body, warren.Group("g"))
			}
			r.ok(r.Shutdown(r.ctx))
			r.saw("a@0s", "b@1s", "c@2s")
			assert.Equal(r, 2*time.Second, r.elapsed())
		})
	}
}

func TestRatePerGroupHoldsUpOnlyItsGroup(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		for _, body := range []string{"a1", "a2", "a3", "b1", "b2"} {
			r.send("q", body, warren.Group(body[:1]), warren.ID(body))
		}
		r.sendAll("q", "x", "y")
		r.consume("q", failingOnce("b1"), warren.RatePerGroup(2, 2*time.Second), warren.Retry(0))
		r.saw("a1@0s", "b1@0s", "x@0s", "y@0s")
		assert.True(r, r.cancel("q", "a2"))
		r.pass(1500 * time.Millisecond)
		assert.ElementsMatch(r, []string{"a3@1s", "b1@1s"}, r.seen())
		r.purge("q")
		r.send("q", "a4", warren.Group("a"))
		r.pass(time.Minute)
		r.send("q", "b3", warren.Group("b"))
		r.saw("a4@2s", "b3@1m1.5s")
	})
}

func TestRatePerGroupCountsEveryStartOfAWorkerThatNeverWaits(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.ok(r.Pause(r.ctx, "q"))
		r.consume("q", nil, warren.RatePerGroup(1, time.Second))
		r.send("q", "x")
		for _, body := range []string{"a1", "b1", "a2", "b2"} {
			r.send("q", body, warren.Group(body[:1]))
		}
		r.ok(r.Resume(r.ctx, "q"))
		r.pass(time.Minute)
		r.saw("x@0s", "a1@0s", "b1@0s", "a2@1s", "b2@1s")
	})
}

func TestBadRateIsInvalid(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		for name, option := range map[string]warren.ConsumeOption{"Rate": warren.Rate(0, time.Second), "RatePerGroup": warren.RatePerGroup(1, 0)} {
			r.fails(errOf(warren.Consume(r.ctx, r, "q", returning(nil), option)), warren.ErrInvalid, name)
		}
	})
}

func TestRatedBatchThatRunsLeavesTheOtherWorkersFree(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consumeBatch("q", 10, 5*time.Second, func(context.Context, string) error {
			time.Sleep(time.Hour)
			return nil
		}, warren.Rate(10, time.Second), warren.Concurrency(2))
		r.sendLetters("q", "abcd")
		r.pass(time.Minute)
		r.sendLetters("q", "ef")
		r.pass(time.Minute)
		r.saw("abcd@5s", "ef@1m5s")
	})
}

func TestRatePerGroupCountsFromTheCallOfABatch(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consumeBatch("q", 2, time.Minute, nil, warren.RatePerGroup(1, time.Minute))
		r.send("q", "a", warren.Group("g"))
		r.send("q", "b", warren.Group("g"))
		r.pass(time.Minute)
		r.send("q", "x")
		r.send("q", "y")
		r.pass(time.Hour)
		r.saw("a@1m0s", "xy@1m0s", "b@3m0s")
	})
}
