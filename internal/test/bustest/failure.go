package bustest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

var errBoom = errors.New("boom")

func fail(context.Context, warren.Message[string]) error { return errBoom }

var failureTests = suite{
	"retries count, wait, and end in a death with the error": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{})
		sibling := r.Queue("sibling")
		x := r.Exchange(warren.Topic, "a.*", q, sibling)
		seen, _ := r.Consume(q, func(_ context.Context, m warren.Message[string]) error {
			return fmt.Errorf("attempt %d", m.Attempt())
		}, warren.Retry(0, Moment))
		start := time.Now()
		r.Send(x, "a.b", "m", warren.ID("id"))
		for attempt := 1; attempt <= 3; attempt++ {
			m := Await(r, seen)
			assert.Equal(r, []any{attempt, x, "a.b", "id"}, []any{m.Attempt(), m.Exchange(), m.Key(), m.ID()})
			assert.Empty(r, m.Deaths())
		}
		assert.GreaterOrEqual(r, time.Since(start), Moment)

		m := r.Receive(dead)
		assert.Equal(r, []any{1, "", dead, true}, []any{m.Attempt(), m.Exchange(), m.Key(), m.Due().IsZero()})
		assertDeaths(r, m, warren.Death{Queue: q, Exchange: x, Key: "a.b", Reason: warren.DeliveryLimit, Error: "attempt 3", Count: 1})
		r.Receive(sibling)
		r.Empty(sibling)
		assert.Empty(r, seen)
	},

	"Backoff waits, and ends in a death": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{})
		seen, _ := r.Consume(q, fail, warren.Backoff(3, Moment, time.Hour))
		start := time.Now()
		r.Send("", q, "m")
		assertDeaths(r, r.Receive(dead), warren.Death{Queue: q, Key: q, Reason: warren.DeliveryLimit, Error: "boom", Count: 1})
		assert.GreaterOrEqual(r, time.Since(start), Moment/2+Moment)
		assert.Len(r, seen, 3)
	},

	"RetryAfter sets the wait, and uses an attempt": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{})
		seen, _ := r.Consume(q, func(context.Context, warren.Message[string]) error { return warren.RetryAfter(Moment, errBoom) }, warren.Retry(time.Hour))
		start := time.Now()
		r.Send("", q, "m")
		assertDeaths(r, r.Receive(dead), warren.Death{Queue: q, Key: q, Reason: warren.DeliveryLimit, Error: "boom", Count: 1})
		assert.GreaterOrEqual(r, time.Since(start), Moment)
		assert.Len(r, seen, 2)
	},

	"others pass a message that waits to retry": func(r *Rig) {
		q := r.Queue("q")
		seen, _ := r.Consume(q, fail, warren.Retry(5*time.Minute))
		r.Send("", q, "first")
		r.Send("", q, "second")
		assert.Equal(r, []string{"first", "second"}, []string{Await(r, seen).Body, Await(r, seen).Body})
	},

	"with no route a message outlasts its retries": func(r *Rig) {
		q := r.Queue("q")
		seen, _ := r.Consume(q, func(context.Context, warren.Message[string]) error { panic("boom") }, warren.Retry(time.Millisecond))
		r.Send("", q, "m")
		for attempt := 1; attempt <= 4; attempt++ {
			assert.Equal(r, attempt, Await(r, seen).Attempt())
		}
	},

	"a snooze uses no attempt": func(r *Rig) {
		q := r.Queue("q")
		results := []error{errBoom, warren.Snooze(Moment), warren.Snooze(0), errBoom, nil}
		var calls atomic.Int32
		seen, _ := r.Consume(q, func(context.Context, warren.Message[string]) error { return results[calls.Add(1)-1] }, warren.Retry(0, 0))
		start := time.Now()
		r.Send("", q, "m")
		for _, attempt := range []int{1, 2, 2, 2, 3} {
			assert.Equal(r, attempt, Await(r, seen).Attempt())
		}
		assert.GreaterOrEqual(r, time.Since(start), Moment)
	},

	"a rejection skips the retries": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{})
		routeless := r.Queue("routeless")
		reject := func(context.Context, warren.Message[string]) error { return warren.Reject(errBoom) }
		r.Consume(q, reject)
		r.Send("", q, "m")
		assertDeaths(r, r.Receive(dead), warren.Death{Queue: q, Key: q, Reason: warren.Rejected, Error: "boom", Count: 1})

		seen, c := r.Consume(routeless, reject)
		r.Send("", routeless, "m")
		Await(r, seen)
		require.NoError(r, c.Stop(r.Ctx))
		r.Empty(routeless)
	},

	"another type is dead-lettered": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{})
		require.NoError(r, warren.Publish(r.Ctx, r.Bus, "", q, refund{1}))
		_, err := warren.Get[invoice](r.Ctx, r.Bus, q)
		require.ErrorIs(r, err, warren.ErrType)
		for d, err := range warren.Deliveries[refund](r.Ctx, r.Bus, dead) {
			require.NoError(r, err)
			assert.Equal(r, refund{1}, d.Body)
			assert.Contains(r, d.Deaths()[0].Error, "refund")
			return
		}
		r.Error("no dead letter came")
	},

	"a subscriber drops an event of another type": func(r *Rig) {
		x, seen := r.Exchange(warren.Fanout, ""), make(chan invoice, 1)
		_, err := warren.Subscribe(r.Ctx, r.Bus, x, "", func(_ context.Context, m warren.Message[invoice]) error {
			seen <- m.Body
			return nil
		})
		require.NoError(r, err)
		require.NoError(r, warren.Publish(r.Ctx, r.Bus, x, "", refund{1}))
		require.NoError(r, warren.Publish(r.Ctx, r.Bus, x, "", invoice{Number: 2}))
		assert.Equal(r, 2, Await(r, seen).Number)
		assert.NoError(r, r.Bus.Shutdown(r.Ctx), "it would report a message that it kept as lost")
	},

	"repeated failures are logged in full only at first": func(r *Rig) {
		const n = 100
		var lines atomic.Int32
		r.Bus = r.Another(OnLog(func(string) { lines.Add(1) }))
		q := r.Name("q")
		r.Declare(warren.Queue{Name: q, DeadLetter: warren.Route{Key: r.Name("missing")}})
		seen, c := r.Consume(q, fail, warren.Retry(), warren.Concurrency(8))
		for range n {
			r.Send("", q, "")
		}
		for range n {
			Await(r, seen)
		}
		require.NoError(r, c.Stop(r.Ctx))
		assert.Positive(r, lines.Load())
		assert.Less(r, int(lines.Load()), n/2)
	},

	"expiry and overflow are deaths": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{MaxLength: 1})
		r.Send("", q, "short-lived", warren.TTL(time.Millisecond))
		assertDeaths(r, r.Receive(dead), warren.Death{Queue: q, Key: q, Reason: warren.Expired, Count: 1})
		r.Send("", q, "old")
		r.Send("", q, "new")
		m := r.Receive(dead)
		assert.Equal(r, "old", m.Body)
		assertDeaths(r, m, warren.Death{Queue: q, Key: q, Reason: warren.MaxLen, Count: 1})
	},

	"a message that expires after a delay remembers its exchange": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{MessageTTL: time.Millisecond})
		x := r.Exchange(warren.Direct, "k", q)
		r.Send(x, "k", "m", warren.Delay(Moment))
		m := r.Receive(dead)
		assertDeaths(r, m, warren.Death{Queue: q, Exchange: x, Key: "k", Reason: warren.Expired, Count: 1})
		assert.True(r, m.Due().IsZero())
	},

	"history adds up round a cycle": func(r *Rig) {
		work, rest := r.Name("work"), r.Name("rest")
		r.Declare(
			warren.Queue{Name: work, DeadLetter: warren.Route{Key: rest}},
			warren.Queue{Name: rest, DeadLetter: warren.Route{Key: work}, MessageTTL: time.Millisecond},
		)
		seen, _ := r.Consume(work, func(_ context.Context, m warren.Message[string]) error {
			if deaths := m.Deaths(); len(deaths) > 0 && deaths[0].Count == 2 && m.Attempt() == 2 {
				return nil
			}
			return errBoom
		}, warren.Retry(time.Millisecond))
		r.Send("", work, "m")
		var m warren.Message[string]
		for _, attempt := range []int{1, 2, 1, 2, 1, 2} {
			m = Await(r, seen)
			require.Equal(r, attempt, m.Attempt())
		}
		assertDeaths(r, m,
			warren.Death{Queue: rest, Key: rest, Reason: warren.Expired, Count: 2},
			warren.Death{Queue: work, Key: work, Reason: warren.DeliveryLimit, Error: "boom", Count: 2},
		)
	},

	"a dead letter waits for its target": func(r *Rig) {
		q, x, dead := r.Name("q"), r.Name("dlx"), r.Queue("dead")
		r.Declare(warren.Queue{Name: q, DeadLetter: warren.Route{Exchange: x}})
		seen, _ := r.Consume(q, fail, warren.Retry())
		r.Send("", q, "m")
		Await(r, seen)
		time.Sleep(Moment)
		r.Declare(warren.Exchange{Name: x, Internal: true}, warren.Binding{Exchange: x, Key: q, Queue: dead})
		m := r.Receive(dead)
		assert.Equal(r, []any{x, q, 1}, []any{m.Exchange(), m.Key(), m.Attempt()})
		assertDeaths(r, m, warren.Death{Queue: q, Key: q, Reason: warren.DeliveryLimit, Error: "boom", Count: 1})
		assert.Empty(r, seen)
	},
}

func assertDeaths(r *Rig, m warren.Message[string], want ...warren.Death) {
	r.Helper()
	deaths := m.Deaths()
	for i := range deaths {
		assert.WithinDuration(r, time.Now(), deaths[i].Time, 2*Patience)
		deaths[i].Time = time.Time{}
	}
	assert.Equal(r, want, deaths)
}
