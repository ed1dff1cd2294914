package warren_test

import (
	"context"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
)

// listAll goes through a place a few messages at a time.
func (r *rig) listAll(queue string, in bridge.Place) (all []bridge.Waiting) {
	r.Helper()
	r.pass(0)
	for at, more := (bridge.Position{Place: in}), true; more; {
		var err error
		at, more, err = bridge.Root.Inspector(r.Broker).List(queue, at, 7, func(w *bridge.Waiting) { all = append(all, *w) })
		r.ok(err)
	}
	return all
}

func listedIDs(all []bridge.Waiting) (ids []string) {
	for _, w := range all {
		ids = append(ids, w.Envelope.ID)
	}
	return ids
}

func TestListIsInPeeksOrder(t *testing.T) {
	for _, newestFirst := range []bool{false, true} {
		onBoth(t, func(r *rig) {
			r.declare(warren.Queue{Name: "q", MaxPriority: 1, NewestFirst: newestFirst})
			r.ok(warren.Batch(r.ctx, r.Broker, func(batch warren.Bus) error {
				for i := range 1200 {
					delay := time.Duration(i%5/4*(1+i%7)) * time.Hour
					r.ok(warren.Publish(r.ctx, batch, "", "q", "m", warren.ID(strconv.Itoa(i)), warren.Priority(uint8(i%3)), warren.Delay(delay)))
				}
				return nil
			}))
			r.pass(0)
			peeked, err := r.Peek("q", 2000)
			r.ok(err)
			var want []string
			for _, m := range peeked {
				want = append(want, m.Properties().ID)
			}
			assert.Len(r, want, 1200)
			assert.Equal(r, want, listedIDs(slices.Concat(r.listAll("q", bridge.Ready), r.listAll("q", bridge.Held))))

			for place := range bridge.Staged + 1 {
				for _, at := range []bridge.Position{{Rank: 1}, {Rank: math.MaxInt64, Time: 1 << 62}, {Rank: 1<<61 + 77777, Time: 1}} {
					at.Place = place
					_, _, err := bridge.Root.Inspector(r.Broker).List("q", at, 1, func(*bridge.Waiting) {})
					r.ok(err)
					r.ok(bridge.Root.Inspector(r.Broker).Look("q", at, func(*bridge.Waiting) { r.Error("nothing is there") }))
				}
			}
		})
	}
}

func TestInFlightIsListedLongestFirst(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		for _, id := range []string{"taken", "quick", "stuck"} {
			r.send("q", id, warren.ID(id))
		}
		taken := r.get("q", "taken")
		r.pass(time.Minute)
		_, err := warren.Consume(r.ctx, r, "q", func(_ context.Context, m warren.Message[string]) error {
			time.Sleep(map[string]time.Duration{"quick": time.Minute, "stuck": time.Hour}[m.Body])
			return nil
		})
		r.ok(err)
		r.pass(10 * time.Minute)
		all := r.listAll("q", bridge.InFlight)
		assert.Equal(r, []string{"taken", "stuck"}, listedIDs(all))
		assert.Equal(r, r.start.UnixNano(), all[0].Position.Time)
		assert.InDelta(r, r.start.Add(2*time.Minute).UnixNano(), all[1].Position.Time, float64(time.Second))
		r.ok(taken.Ack())
		r.pass(time.Hour)
		assert.Empty(r, r.listAll("q", bridge.InFlight))
	})
}

func TestOnlyChosenLettersGo(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		for _, id := range []string{"a", "b", "c", "c"} {
			r.send("q", id, warren.ID(id), warren.TTL(time.Second))
		}
		r.send("dlq", "alive", warren.ID("b"))
		r.pass(time.Minute)
		in := bridge.Root.Inspector(r.Broker)
		is := func(id string) func(*bridge.Waiting) bool {
			return func(w *bridge.Waiting) bool { return w.Envelope.ID == id }
		}
		counted := func(n int, err error) int {
			r.ok(err)
			return n
		}
		assert.Equal(r, 1, counted(in.RedriveChosen(r.ctx, "dlq", is("a"))))
		assert.Equal(r, 1, counted(in.DiscardChosen(r.ctx, "dlq", is("b"))))
		assert.Equal(r, 2, counted(in.CancelAll(r.ctx, "dlq", "c")))
		if r.stored() {
			r.restart(0)
		}
		assert.Equal(r, []string{"a"}, r.drain("q"))
		assert.Equal(r, []string{"alive"}, r.drain("dlq"))
	})
}

func TestInjectNamesWhoTookACopy(t *testing.T) {
	passOn := warren.Hooks{Publish: func(ctx context.Context, _ warren.Route, _ *warren.Properties, next func(context.Context) error) error {
		return next(ctx)
	}}
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "a"}, warren.Queue{Name: "b"}, warren.Queue{Name: "full", MaxLength: 1, Overflow: warren.Block})
		r.send("full", "first")
		env := &message.Envelope{Key: "b", Details: &message.Details{CC: []string{"full"}, BCC: []string{"a"}}}
		took, err := bridge.Root.Inspector(r.Broker).Inject(r.within(time.Second), &message.Publishing{Body: []byte("m"), Envelope: env})
		r.fails(err, warren.ErrFull, `"full"`)
		assert.Equal(r, []string{"a", "b"}, took)
		assert.Equal(r, 1, r.Stats().Queues["a"].Ready)
	}, warren.WithHooks(passOn))
}
