package warren_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

func TestCancelOneOfThree(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", nil)
		for _, id := range []string{"A", "B", "C"} {
			r.send("q", id, warren.ID(id), warren.Delay(30*time.Minute))
		}
		r.holds("q", "A", "B", "C")
		for _, m := range r.peek("q") {
			assert.WithinDuration(r, r.start.Add(30*time.Minute), m.Due(), 0)
		}
		assert.True(r, r.cancel("q", "B"))
		assert.False(r, r.cancel("q", "B"))
		r.pass(time.Hour)
		r.saw("A@30m0s", "C@30m0s")
		r.send("q", "D", warren.ID("D"), warren.Delay(30*time.Minute))
		r.purge("q")
		assert.False(r, r.cancel("q", "D"))
		r.pass(time.Hour)
		r.saw()
		r.fails(errOf(r.Cancel(r.ctx, "q", "")), warren.ErrInvalid, "ID")
	})
}

// waitInEveryWay gives "q" a message with the ID "id" in each state, and
// returns the one in flight.
func (r *rig) waitInEveryWay() warren.Delivery[string] {
	r.declare(warren.Queue{Name: "q"})
	c := r.consume("q", returning(errBoom))
	r.send("q", "retrying", warren.ID("id"))
	synctest.Wait()
	r.ok(c.Stop(r.ctx))
	r.send("q", "in flight", warren.ID("id"), warren.Group("g"))
	r.send("q", "behind", warren.ID("id"), warren.Group("g"))
	r.send("q", "ready", warren.ID("id"))
	r.send("q", "other", warren.ID("other"))
	d := r.get("q", "in flight")
	r.send("q", "delayed", warren.ID("id"), warren.Delay(time.Minute))
	return d
}

func TestCancelTakesAllThatWait(t *testing.T) {
	onBoth(t, func(r *rig) {
		d := r.waitInEveryWay()
		assert.True(r, r.cancel("q", "id"))
		assert.False(r, r.cancel("q", "id"))
		assert.Equal(r, warren.QueueStats{Enqueued: 6, Ready: 1, InFlight: 1, Removed: 4, Retried: 1}, r.stats("q"))
		r.ok(d.Requeue())
		assert.True(r, r.cancel("q", "id"))
		r.pass(time.Hour)
		r.yields("q", "other")
	})
}

func TestReplaceTakesAllThatWait(t *testing.T) {
	onBoth(t, func(r *rig) {
		d := r.waitInEveryWay()
		r.send("q", "new", warren.ID("id"), warren.Replace())
		r.ok(d.Ack())
		r.pass(time.Hour)
		r.yields("q", "other", "new")
		assert.EqualValues(r, 4, r.stats("q").Removed)
	})
}

func TestReschedule(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", nil)
		r.send("q", "order-7", warren.ID("order-7"), warren.Delay(10*time.Minute))
		r.send("q", "order-7", warren.ID("order-7"), warren.Delay(2*time.Minute), warren.Replace())
		r.pass(time.Hour)
		r.saw("order-7@2m0s")
	})
}

func TestReplaceFreesItsRoomFirst(t *testing.T) {
	for _, overflow := range []warren.Overflow{warren.Refuse, warren.Block, warren.Evict} {
		onBoth(t, func(r *rig) {
			r.declare(warren.Queue{Name: "q", MaxLength: 2, Overflow: overflow})
			r.send("q", "other")
			r.send("q", "old", warren.ID("id"))
			r.send("q", "new", warren.ID("id"), warren.Replace())
			r.yields("q", "other", "new")
		}, warren.WithLimits(warren.Limits{QueueLength: 2}))
	}
}

func TestRefusedReplaceKeepsTheOld(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxBytes: 10})
		r.ok(warren.Publish(r.ctx, r, "", "q", []byte(`"old"`), warren.ID("id")))
		r.fails(warren.Publish(r.ctx, r, "", "q", make([]byte, 11), warren.ID("id"), warren.Replace()), warren.ErrFull)
		r.yields("q", "old")
	})
}

func TestKeepFirstHoldsUntilTheMessageIsGone(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		again := func() error { return r.try("q", "again", warren.ID("id"), warren.KeepFirst()) }
		r.send("q", "first", warren.ID("id"))
		d := r.get("q", "first")
		r.fails(again(), warren.ErrDuplicate, `"q"`, `"id"`)
		r.ok(d.Requeue())
		r.fails(again(), warren.ErrDuplicate)
		r.consume("q", func(_ context.Context, m warren.Message[string]) error {
			time.Sleep(time.Second)
			return map[int]error{2: errBoom}[m.Attempt()]
		})
		for range 2 { // while it runs, and while it waits for a retry
			r.fails(again(), warren.ErrDuplicate)
			r.pass(2 * time.Second)
		}
		r.pass(time.Minute)
		r.ok(again())
	})
}

func TestKeepFirstAdmitsOneOfMany(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		var publishers sync.WaitGroup
		for range 50 {
			publishers.Go(func() { _ = r.try("q", "a", warren.ID("id"), warren.KeepFirst()) })
		}
		publishers.Wait()
		r.yields("q", "a")
	})
}

func TestCancelOrDeliveryWinsNeverBoth(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", nil, warren.Concurrency(2))
		var want []string
		for _, id := range numbered(200) {
			r.send("q", id, warren.ID(id), warren.Delay(time.Millisecond))
		}
		time.Sleep(time.Millisecond)
		for _, id := range slices.Backward(numbered(200)) {
			if !r.cancel("q", id) {
				want = append(want, id+"@1ms")
			}
		}
		r.sawInAnyOrder(want...)
	})
}

func TestDelayedReplacementKeepsToMaxBytes(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxBytes: 10, Overflow: warren.Evict})
		r.ok(warren.Publish(r.ctx, r, "", "q", make([]byte, 4), warren.Delay(time.Hour)))
		r.ok(warren.Publish(r.ctx, r, "", "q", make([]byte, 5), warren.ID("id")))
		r.fails(warren.Publish(r.ctx, r, "", "q", make([]byte, 8), warren.ID("id"), warren.Replace(), warren.Delay(time.Hour)), warren.ErrFull)
		r.ok(warren.Publish(r.ctx, r, "", "q", make([]byte, 6), warren.ID("id"), warren.Replace(), warren.Delay(time.Hour)))
		r.ok(warren.Publish(r.ctx, r, "", "q", make([]byte, 6), warren.ID("id"), warren.Replace(), warren.Delay(time.Minute)))
	})
}

func TestReplacedMessageDoesNotComeBackOverItsSuccessor(t *testing.T) {
	for name, result := range map[string]error{"a failure": errBoom, "a snooze": warren.Snooze(time.Second)} {
		for _, waits := range [][]time.Duration{{time.Second}, {0}, {}} {
			t.Run(name, func(t *testing.T) {
				onBoth(t, func(r *rig) {
					r.withDLQ(warren.Queue{Name: "q"})
					r.consume("q", func(_ context.Context, m warren.Message[string]) error {
						time.Sleep(2 * time.Second)
						if m.Body == "draft" {
							return result
						}
						return nil
					}, warren.Retry(waits...))
					r.send("q", "draft", warren.ID("id"), warren.Group("g"))
					r.pass(time.Second)
					r.send("q", "corrected", warren.ID("id"), warren.Group("g"), warren.Replace())
					r.pass(time.Hour)
					r.saw("draft@0s", "corrected@2s")
					assert.Equal(r, warren.QueueStats{Consumers: 1, Enqueued: 2, Acked: 1, Removed: 1}, r.stats("q"))
				})
			})
		}
	}
}

func TestReplacedDeliveryIsNotRequeuedButMayBeRejected(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "dlq"}})
		r.send("q", "requeued", warren.ID("id"))
		r.send("q", "rejected", warren.ID("id"))
		requeued, rejected := r.get("q", "requeued"), r.get("q", "rejected")
		r.send("q", "new", warren.ID("id"), warren.Replace())
		r.ok(requeued.Requeue())
		r.ok(rejected.Reject())
		if r.stored() {
			r.ok(r.Shutdown(r.ctx))
			r.open()
		}
		r.declare(warren.Queue{Name: "dlq"})
		r.yields("q", "new")
		r.yields("dlq", "rejected")
	})
}

func TestReplacedMessageDoesNotComeBackAfterARestart(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.send("q", "draft", warren.ID("id"))
		r.get("q", "draft")
		r.send("q", "corrected", warren.ID("id"), warren.Replace())
		r.restart(0)
		r.yields("q", "corrected")
	})
}

func TestJobSchedulesItsNextRunWithKeepFirst(t *testing.T) {
	for name, next := range map[string]func() warren.PublishOption{
		"Delay": func() warren.PublishOption { return warren.Delay(day) },
		"At":    func() warren.PublishOption { return warren.At(time.Now().Add(day)) },
		"a time that passed during the run": func() warren.PublishOption {
			defer time.Sleep(day)
			return warren.At(time.Now().Add(time.Hour))
		},
		"a delay that is used up": func() warren.PublishOption {
			time.Sleep(day)
			return warren.Delay(-time.Hour)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.declare(warren.Queue{Name: "q"})
				r.send("q", "run", warren.ID("nightly"))
				r.consume("q", func(ctx context.Context, _ warren.Message[string]) error {
					when := next()
					err := warren.Publish(ctx, r, "", "q", "run", warren.ID("nightly"), warren.KeepFirst(), when)
					if err == nil {
						assert.ErrorIs(r, r.try("q", "again", warren.ID("nightly"), warren.KeepFirst(), when), warren.ErrDuplicate)
					}
					return err
				})
				r.pass(9*day + time.Hour)
				assert.Len(r, r.seen(), 10)
			})
		})
	}
}

func TestKeepFirstIgnoresWhatWillNeverRun(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "missing"}})
		r.send("q", "dies", warren.ID("id"))
		r.ok(r.get("q", "dies").Reject())
		r.send("q", "replaced", warren.ID("id"), warren.KeepFirst())
		replaced := r.get("q", "replaced")
		r.send("q", "cancelled", warren.ID("id"), warren.Replace())
		r.cancel("q", "id")
		r.send("q", "runs", warren.ID("id"), warren.KeepFirst())
		r.ok(replaced.Requeue())
		r.yields("q", "runs")
	})
}

func TestWhatNeedsNoRoomDoesNotWaitBehindBlockedPublishers(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxLength: 1, Overflow: warren.Block})
		r.send("q", "old", warren.ID("id"))
		blocked := r.background(func() error { return r.try("q", "blocked") })
		r.ok(warren.Publish(r.within(time.Second), r, "", "q", "new", warren.ID("id"), warren.Replace()))
		r.fails(warren.Publish(r.within(time.Second), r, "", "q", "again", warren.ID("id"), warren.KeepFirst()), warren.ErrDuplicate)
		r.yields("q", "new", "blocked")
		r.ok(<-blocked)
	})
}
