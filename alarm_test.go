package warren_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/clock"
)

const day = 24 * time.Hour

func TestWhatIsStoredAfterAStepIsRightByTheWallClock(t *testing.T) {
	for _, by := range []time.Duration{8 * time.Hour, -8 * time.Hour} {
		step := fakeWallClock(t)
		onDisk(t, func(r *rig) {
			r.declare(warren.Queue{Name: "q"}, warren.Queue{Name: "ttl"}, warren.Queue{Name: "retry"})
			step(by)
			wall := time.Now().Add(by)
			r.send("q", "delay", warren.Delay(30*time.Minute))
			r.send("q", "at", warren.At(wall.Add(31*time.Minute)))
			r.send("ttl", "a", warren.TTL(time.Hour))
			r.consume("retry", returning(errBoom), warren.Retry(time.Hour))
			r.send("retry", "a", warren.TTL(2*time.Hour))
			assert.WithinDuration(r, wall.Add(30*time.Minute), r.peek("q")[0].Due(), 0)
			assert.WithinDuration(r, wall.Add(time.Hour), r.peek("retry")[0].Due(), 0)

			r.restart(29 * time.Minute)
			r.yields("q")
			r.yields("retry")
			r.pass(2 * time.Minute)
			r.yields("q", "delay", "at")
			r.holds("ttl", "a")
			r.pass(29 * time.Minute)
			r.holds("ttl")
			assert.Equal(r, 1, r.stats("retry").Ready)
			r.pass(time.Hour)
			r.holds("retry")
		})
	}
}

func TestAtFollowsTheWallClockAndDelayDoesNot(t *testing.T) {
	for _, run := range []func(*testing.T, func(*rig), ...warren.Option){inMemory, onDisk} {
		step := fakeWallClock(t)
		run(t, func(r *rig) {
			r.declare(warren.Queue{Name: "q"}, warren.Queue{Name: "ttl", MessageTTL: time.Hour})
			r.send("q", "first", warren.Delay(time.Minute))
			r.send("q", "delay", warren.Delay(time.Hour))
			r.send("q", "at", warren.At(r.start.Add(7*day)), warren.TTL(time.Hour))
			r.send("ttl", "a")
			step(8 * day)
			r.send("q", "after the step", warren.Delay(30*time.Minute))
			r.pass(time.Minute)
			assert.WithinDuration(r, r.start.Add(7*day), r.peek("q")[0].Due(), 0)
			r.yields("q", "at", "first")
			r.holds("ttl", "a")
			r.pass(29 * time.Minute)
			r.yields("q", "after the step")
			r.pass(30 * time.Minute)
			r.holds("ttl")
			d := r.get("q", "delay")
			assert.WithinDuration(r, r.start.Add(time.Hour), d.Due(), 0)
		})
	}
}

func TestAtIsNotEarlyWhenTheClockIsSetBack(t *testing.T) {
	step := fakeWallClock(t)
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", nil)
		r.send("q", "at", warren.At(r.start.Add(10*time.Second)))
		step(-time.Hour)
		r.pass(2 * time.Hour)
		r.saw("at@1h0m10s")
	})
}

func TestDeadlinesFromDiskFollowTheWallClock(t *testing.T) {
	step := fakeWallClock(t)
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"}, warren.Queue{Name: "ttl"}, warren.Queue{Name: "held"})
		r.send("q", "delay", warren.Delay(day))
		r.send("ttl", "short", warren.TTL(day))
		r.send("ttl", "long", warren.TTL(3*day))
		r.send("held", "a", warren.TTL(day))
		r.restart(0)
		inFlight := r.get("held", "a")

		step(2 * day)
		r.pass(time.Minute)
		r.yields("q", "delay")
		assert.Equal(r, warren.QueueStats{Enqueued: 2, Ready: 1, Dropped: 1}, r.stats("ttl"))
		r.ok(inFlight.Requeue())
		r.yields("held")

		step(-5 * day)
		r.pass(5 * day)
		r.holds("ttl", "long")
		r.pass(day)
		r.holds("ttl")
	})
}

func TestDeathIsTimedByTheWallClock(t *testing.T) {
	step := fakeWallClock(t)
	inMemory(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		step(day)
		r.send("q", "a")
		r.ok(r.get("q", "a").Reject())
		assert.WithinDuration(r, r.start.Add(day), r.get("dlq", "a").Deaths()[0].Time, 0)
	})
}

// fakeWallClock returns a function that steps the wall clock of the brokers made after it.
func fakeWallClock(t *testing.T) func(time.Duration) {
	step, undo := clock.FakeWall()
	t.Cleanup(undo)
	return step
}

func TestRequeueAfterAStepStoresTheRightExpiry(t *testing.T) {
	step := fakeWallClock(t)
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		step(8 * time.Hour)
		r.send("q", "a", warren.TTL(time.Hour))
		r.ok(r.get("q", "a").Requeue())
		r.restart(59 * time.Minute)
		r.holds("q", "a")
		r.pass(time.Minute)
		r.holds("q")
	})
}

func TestAtBehindAnEarlierDelayFollowsTheWallClock(t *testing.T) {
	step := fakeWallClock(t)
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", nil)
		r.send("q", "delay", warren.Delay(10*time.Hour))
		r.send("q", "at", warren.At(r.start.Add(11*time.Hour)))
		step(12 * time.Hour)
		r.pass(time.Minute)
		r.saw("at@30s")
	})
}

func TestDelayThatWaitsForRoomKeepsToElapsedTime(t *testing.T) {
	step := fakeWallClock(t)
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxLength: 1, Overflow: warren.Block}, warren.Queue{Name: "other"})
		r.send("q", "filler")
		published := r.background(func() error { return r.try("q", "a", warren.Delay(time.Hour)) })
		step(2 * time.Hour)
		r.send("other", "reads the clock", warren.Delay(time.Second))
		r.consume("q", nil)
		r.ok(<-published)
		r.pass(day)
		r.saw("filler@0s", "a@1h0m0s")
	})
}
