package warren_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestRedriveSendsEachHomeAtAttemptOne(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "p"})
		r.withDLQ(warren.Queue{Name: "q"})
		r.declare(warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "q"})
		r.publish("amq.fanout", "key", "a", warren.ID("a"))
		r.ok(r.get("q", "a").Requeue())
		r.ok(r.get("q", "a").Reject())
		r.park("p", "b", "c")
		r.send("dlq", "not dead")
		r.bind("amq.fanout", "", "bystander")

		r.ok(r.redrives(1, "c", "unknown"))
		r.ok(r.redrives(2))
		r.yields("p", "c", "b")
		d := r.get("q", "a")
		assert.Equal(r, []any{1, "amq.fanout", "key"}, []any{d.Attempt(), d.Exchange(), d.Key()})
		r.yields("bystander")
		assert.Equal(r, warren.QueueStats{Enqueued: 4, Ready: 1, Removed: 3}, r.stats("dlq"))
	})
}

// redrives requires that Redrive moves that many from "dlq", and returns its error.
func (r *rig) redrives(want int, ids ...string) error {
	r.Helper()
	synctest.Wait()
	n, err := r.Redrive(r.ctx, "dlq", ids...)
	require.Equal(r, want, n, "error: %v", err)
	return err
}

func TestWhatCannotGoBackStays(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "small", MaxLength: 1})
		r.withDLQ(warren.Queue{Name: "gone"})
		r.park("small", "a", "b")
		r.park("gone", "c")
		r.ok(r.Delete(r.ctx, warren.Queue{Name: "gone"}))
		r.fails(r.redrives(1), warren.ErrFull, `"small"`)
		r.holds("dlq", "b", "c")
		r.yields("small", "a")
		r.fails(r.redrives(1), warren.ErrNotFound, `"gone"`)
		r.holds("dlq", "c")
	})
}

func TestRedriveKeepsAGroupsOrder(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "dlq"}}, warren.Queue{Name: "dlq", NewestFirst: true, MaxPriority: 9})
		for i, body := range numbered(4) {
			r.send("q", body, warren.Group("g"), warren.Priority(uint8(i)), warren.TTL(time.Second))
		}
		r.pass(time.Second)
		r.ok(r.redrives(4))
		r.pass(time.Hour)
		r.yields("q", numbered(4)...)
	})
}

func TestRedriveEndsThoughTheLettersDieAgain(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.consume("q", returning(warren.Reject(nil)))
		r.sendAll("q", "a", "b")
		r.ok(r.redrives(2))
		assert.Equal(r, []string{"q rejected 2"}, history(r.get("dlq", "a").Deaths()))
	})
}

func TestRedriveKeepsTheOrderOfARetryingLetter(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.send("q", "first", warren.Group("g"), warren.TTL(0))
		r.send("q", "second", warren.Group("g"), warren.TTL(0))
		c := r.consume("dlq", returning(errBoom))
		r.saw("first@0s")
		r.ok(c.Stop(r.ctx))
		r.ok(r.redrives(2))
		r.yields("q", "first", "second")
	})
}

func TestRedriveKeepsOrderWhenTheTargetFills(t *testing.T) {
	const n = 20_000
	inMemory(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q", MaxLength: 100, Overflow: warren.Block})
		var handled []string
		r.consume("q", func(_ context.Context, m warren.Message[string]) error {
			if len(m.Deaths()) == 0 {
				return warren.Reject(nil)
			}
			handled = append(handled, m.Body)
			return nil
		})
		r.sendAll("q", numbered(n)...)
		r.ok(r.Idle(r.ctx))
		for _, err := r.Redrive(r.ctx, "dlq"); err != nil; _, err = r.Redrive(r.ctx, "dlq") {
			r.fails(err, warren.ErrFull)
			r.ok(r.Idle(r.ctx))
		}
		r.ok(r.Idle(r.ctx))
		assert.True(r, slices.Equal(numbered(n), handled))
	})
}

func TestSmallLetterDoesNotOvertakeInARedrive(t *testing.T) {
	onBoth(t, func(r *rig) {
		q := warren.Queue{Name: "q", Overflow: warren.Refuse, DeadLetter: warren.Route{Key: "dlq"}}
		r.withDLQ(q)
		for _, size := range []int{20, 6, 6, 1} {
			r.ok(warren.Publish(r.ctx, r, "", "q", make([]byte, size)))
			d, err := warren.Get[[]byte](r.ctx, r, "q")
			r.ok(errors.Join(err, d.Reject(), r.Idle(r.ctx)))
		}
		q.MaxBytes = 10
		r.ok(r.Update(r.ctx, q))
		moved, err := r.Redrive(r.ctx, "dlq")
		r.fails(err, warren.ErrFull, "3 of the dead letters stay")
		assert.Equal(r, 1, moved, "only a letter that can never fit is passed")
	})
}

func TestRedriveKeepsToTheQueueLengthLimit(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.send("q", "dead")
		r.ok(r.get("q", "dead").Reject())
		r.sendAll("q", "a", "b")
		r.fails(errOf(r.Redrive(r.ctx, "dlq")), warren.ErrFull)
		r.holds("dlq", "dead")
	}, warren.WithLimits(warren.Limits{QueueLength: 2}))
}

func TestRedriveKeepsTheAgeOfARetriedLetterAcrossARestart(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.send("q", "older", warren.TTL(0))
		r.send("q", "younger", warren.TTL(0))
		synctest.Wait()
		r.fails(errOf(warren.Get[int](r.ctx, r, "dlq")), warren.ErrType)
		r.pass(time.Minute)
		r.holds("dlq", "younger", "older")
		r.restart(0)
		r.ok(errOf(r.Redrive(r.ctx, "dlq")))
		r.holds("q", "older", "younger")
	})
}
