package warren_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestPeekListsReadyAndThenDelayed(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxPriority: 1})
		r.send("q", "in an hour", warren.Delay(time.Hour), warren.Priority(1))
		r.send("q", "in a minute", warren.Delay(time.Minute))
		r.send("q", "plain")
		r.send("q", "urgent", warren.Priority(1))
		r.peeksInOrder("q", "urgent", "plain", "in a minute", "in an hour")
		assert.Equal(r, warren.QueueStats{Enqueued: 4, Ready: 2, Delayed: 2}, r.stats("q"))
		assert.Equal(r, 1, r.get("q", "urgent").Attempt())
		r.fails(errOf(r.Peek("q", -1)), warren.ErrInvalid)
	})
}

// peeksInOrder requires that for each n, Peek lists the first n of want.
func (r *rig) peeksInOrder(queue string, want ...string) {
	r.Helper()
	for n := range len(want) + 2 {
		messages, err := r.Peek(queue, n)
		r.ok(err)
		assert.Equal(r, strings.Join(want[:min(n, len(want))], ", "), strings.Join(bodiesOf(messages), ", "))
	}
}

func TestPeekOfAGroupIsInOrder(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxPriority: 9})
		for i, body := range numbered(5) {
			r.send("q", body, warren.Group("g"), warren.Priority(uint8(i)))
		}
		r.peeksInOrder("q", numbered(5)...)
	})
}

func TestPeekOfAnUnregisteredType(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.ok(warren.Publish(r.ctx, r, "", "q", refund{1}))
		r.ok(warren.Publish(r.ctx, r, "", "q", invoice{2}))
		messages := r.peek("q")
		if assert.Equal(r, refund{1}, messages[0].Body); r.stored() {
			assert.Equal(r, []byte(`{"Number":2}`), messages[1].Body)
		} else {
			assert.Equal(r, invoice{2}, messages[1].Body)
		}
	}, warren.WithType[refund]("refund"))
}

// The race detector is what would notice.
func TestPeekDoesNotReadBytesThatAHandlerOwns(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		for range 3000 {
			r.sendBytes("q", 64)
		}
		r.ok(errOf(warren.Consume(r.ctx, r, "q", func(_ context.Context, m warren.Message[[]byte]) error {
			m.Body[0]++
			runtime.Gosched()
			return nil
		})))
		for range 10 {
			waiting, err := r.Peek("q", 3000)
			r.ok(err)
			for _, m := range waiting {
				require.Equal(r, make([]byte, 64), m.Body)
			}
		}
	})
}

func TestOldestIsWhenTheLongestWaitingMessageBecameReady(t *testing.T) {
	for _, q := range []warren.Queue{{Name: "q"}, {Name: "q", MaxPriority: 5}, {Name: "q", NewestFirst: true}} {
		onBoth(t, func(r *rig) {
			oldestIs := func(want time.Duration) {
				r.Helper()
				assert.Equal(r, want, r.Stats().Queues["q"].Oldest.Sub(r.start))
			}
			r.declare(q)
			r.send("q", "delayed", warren.ID("delayed"), warren.Delay(time.Minute))
			assert.Zero(r, r.Stats().Queues["q"].Oldest)
			r.pass(1500 * time.Millisecond)
			r.send("q", "leader", warren.ID("leader"), warren.Group("g"))
			r.pass(time.Second)
			r.send("q", "follower", warren.ID("follower"), warren.Group("g"))
			r.pass(time.Hour)
			r.send("q", "urgent", warren.Priority(5))
			if r.stored() {
				r.restart(time.Hour)
			}
			oldestIs(time.Second)
			r.cancel("q", "leader")
			oldestIs(2 * time.Second)
			r.cancel("q", "follower")
			oldestIs(time.Minute)
			r.cancel("q", "delayed")
			r.ok(r.get("q", "urgent").Requeue())
			oldestIs(time.Hour + 2*time.Second)
		})
	}
}
