package warren_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

func TestDeliveryIsSettledOnce(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.fails(errOf(warren.Get[string](r.ctx, r, "q")), warren.ErrEmpty, `"q"`)
		r.send("q", "a")
		first := r.get("q", "a")
		r.ok(first.Requeue())
		second := r.get("q", "a")
		assert.Equal(r, []int{1, 2}, []int{first.Attempt(), second.Attempt()})
		r.fails(first.Ack(), warren.ErrSettled)

		var won atomic.Int64
		var settlers sync.WaitGroup
		for _, settle := range []func() error{second.Ack, second.Ack, second.Reject, second.Reject} {
			settlers.Go(func() {
				if err := settle(); err == nil {
					won.Add(1)
				} else {
					assert.ErrorIs(r, err, warren.ErrSettled)
				}
			})
		}
		settlers.Wait()
		assert.EqualValues(r, 1, won.Load())
		assert.Equal(r, "a", second.Body)
	})
}

func TestLeavingDeliveriesRequeuesWhatIsUnsettled(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.sendAll("q", "a", "b", "c", "d")
		var batch []warren.Delivery[string]
		for d, err := range warren.Deliveries[string](r.ctx, r, "q") {
			r.ok(err)
			if batch = append(batch, d); len(batch) == 3 {
				r.ok(batch[1].Ack())
				break
			}
		}
		r.fails(batch[0].Ack(), warren.ErrSettled)
		assert.Zero(r, r.stats("q").Consumers)
		r.yields("q", "a", "c", "d")
	})
}

func TestPanicInDeliveriesRequeues(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.send("q", "a")
		assert.Panics(r, func() {
			for _, err := range warren.Deliveries[string](r.ctx, r, "q") {
				r.ok(err)
				panic("ouch")
			}
		})
		r.yields("q", "a")
	})
}

// loop notes and acknowledges what Deliveries yields, and returns its last error.
func (r *rig) loop(ctx context.Context, queue string) <-chan error {
	return r.background(func() (last error) {
		for d, err := range warren.Deliveries[string](ctx, r, queue) {
			if last = err; err == nil {
				r.note(d.Body)
				last = d.Ack()
			}
		}
		return last
	})
}

func TestWhatEndsDeliveries(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "timed"}, warren.Queue{Name: "deleted"}, warren.Queue{Name: "closed"})
		timed, deleted, closed := r.loop(r.within(time.Minute), "timed"), r.loop(r.ctx, "deleted"), r.loop(r.ctx, "closed")
		r.ok(warren.Publish(r.ctx, r, "", "timed", invoice{}, warren.TTL(time.Millisecond)))
		r.send("timed", "a", warren.Delay(time.Second))
		r.ok(<-timed)
		r.saw("a@1s")
		r.ok(r.Delete(r.ctx, warren.Queue{Name: "deleted"}))
		r.fails(<-deleted, warren.ErrNotFound)
		r.ok(r.Close())
		r.fails(<-closed, warren.ErrClosed)
	})
}

func TestDeliveriesRespectGroupsAndPause(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.send("q", "a1", warren.Group("a"))
		r.send("q", "a2", warren.Group("a"))
		r.send("q", "b1", warren.Group("b"))
		a1 := r.get("q", "a1")
		r.ok(r.Pause(r.ctx, "q"))
		r.loop(r.ctx, "q")
		r.pass(time.Second)
		r.ok(r.Resume(r.ctx, "q"))
		r.pass(time.Second)
		r.ok(a1.Ack())
		r.saw("b1@1s", "a2@2s")
	})
}

// The loop hears of its context's end a moment late, and may have taken one more.
func TestDeliveriesUsesNoAttemptOfWhatItNeverYielded(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		for range 20 {
			r.sendAll("q", "yielded", "next")
			ctx, cancel := context.WithCancel(r.ctx)
			for d, err := range warren.Deliveries[string](ctx, r, "q") {
				r.ok(err)
				r.ok(d.Ack())
				cancel()
			}
			cancel()
			next := r.get("q", "next")
			assert.Equal(r, 1, next.Attempt())
			r.ok(next.Ack())
		}
	})
}
