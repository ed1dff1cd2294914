package bustest

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// consumeBatch attaches h, which may be nil, and returns the bodies of each of its calls.
func (r *Rig) consumeBatch(queue string, size int, wait time.Duration, h func([]string) error, opts ...warren.ConsumeOption) (<-chan []string, *warren.Consumer) {
	r.Helper()
	seen := make(chan []string, 4096)
	c, err := warren.ConsumeBatch(r.Ctx, r.Bus, queue, size, wait, func(_ context.Context, batch []warren.Message[string]) error {
		var bodies []string
		for _, m := range batch {
			bodies = append(bodies, m.Body)
		}
		if seen <- bodies; h == nil {
			return nil
		}
		return h(bodies)
	}, opts...)
	require.NoError(r, err)
	return seen, c
}

func (r *Rig) sendAll(queue string, bodies ...string) {
	r.Helper()
	require.NoError(r, warren.Batch(r.Ctx, r.Bus, func(batch warren.Bus) error {
		for _, body := range bodies {
			require.NoError(r, warren.Publish(r.Ctx, batch, "", queue, body))
		}
		return nil
	}))
}

func numbered(n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, strconv.Itoa(i))
	}
	return bodies
}

var consumeBatchTests = suite{
	"ConsumeBatch gives full batches in order, and acknowledges them": func(r *Rig) {
		q, bodies := r.Queue("q"), numbered(1400)
		seen, c := r.consumeBatch(q, 700, time.Hour, nil)
		r.sendAll(q, bodies...)
		assert.Equal(r, bodies[:700], Await(r, seen))
		assert.Equal(r, bodies[700:], Await(r, seen))
		require.NoError(r, c.Stop(r.Ctx))
		r.Empty(q)
	},

	"ConsumeBatch gives fewer after its wait": func(r *Rig) {
		q := r.Queue("q")
		seen, _ := r.consumeBatch(q, 10, Moment, nil, warren.Concurrency(3))
		for range 2 {
			start := time.Now()
			r.Send("", q, "m")
			assert.Equal(r, []string{"m"}, Await(r, seen))
			assert.GreaterOrEqual(r, time.Since(start), Moment)
		}
	},

	"ConsumeBatch fills one batch at a time, and runs several": func(r *Rig) {
		q, release := r.Queue("q"), make(chan struct{})
		defer close(release)
		seen, _ := r.consumeBatch(q, 5, time.Hour, func([]string) error { <-release; return nil }, warren.Concurrency(3))
		for _, body := range numbered(15) {
			r.Send("", q, body)
		}
		assert.ElementsMatch(r, numbered(15), slices.Concat(Await(r, seen), Await(r, seen), Await(r, seen)))
	},

	"ConsumeBatch finds the message that fails": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{})
		seen, c := r.consumeBatch(q, 4, time.Hour, func(bodies []string) error {
			if slices.Contains(bodies, "bad") {
				return errBoom
			}
			return nil
		}, warren.Retry())
		r.sendAll(q, "a", "b", "bad", "c")
		for _, want := range [][]string{{"a", "b", "bad", "c"}, {"a", "b"}, {"bad", "c"}, {"bad"}, {"c"}} {
			assert.Equal(r, want, Await(r, seen))
		}
		m := r.Receive(dead)
		assert.Equal(r, "bad", m.Body)
		assertDeaths(r, m, warren.Death{Queue: q, Key: q, Reason: warren.DeliveryLimit, Error: "boom", Count: 1})
		require.NoError(r, c.Stop(r.Ctx))
		r.Empty(q)
		r.Empty(dead)
	},

	"ConsumeBatch leaves out another type": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{})
		seen, _ := r.consumeBatch(q, 3, time.Hour, nil)
		r.Send("", q, "a")
		require.NoError(r, warren.Publish(r.Ctx, r.Bus, "", q, refund{1}))
		r.Send("", q, "b")
		assert.Equal(r, []string{"a", "b"}, Await(r, seen))
		for d, err := range warren.Deliveries[refund](r.Ctx, r.Bus, dead) {
			require.NoError(r, err)
			assert.Equal(r, refund{1}, d.Body)
			break
		}
	},

	"ConsumeBatch gives back at Stop what it has not started": func(r *Rig) {
		q := r.Queue("q")
		seen, c := r.consumeBatch(q, 10, time.Hour, nil)
		r.sendAll(q, "a", "b")
		time.Sleep(Moment)
		require.NoError(r, c.Stop(r.Ctx))
		assert.Empty(r, seen)
		a, b := r.Receive(q), r.Receive(q)
		assert.ElementsMatch(r, []string{"a", "b"}, []string{a.Body, b.Body})
		assert.Equal(r, []int{1, 1}, []int{a.Attempt(), b.Attempt()})
	},

	"ConsumeBatch hands over at Shutdown what it holds": func(r *Rig) {
		for _, q := range []warren.Queue{{Name: r.Name("lasting")}, {Name: r.Name("passing"), AutoDelete: true}} {
			r.Bus = r.Another()
			r.Declare(q)
			seen, _ := r.consumeBatch(q.Name, 3, time.Hour, func([]string) error { time.Sleep(Moment); return nil }, warren.Concurrency(2))
			r.sendAll(q.Name, numbered(5)...)
			first := Await(r, seen)
			time.Sleep(5 * Moment) // for the others to be gathered
			require.NoError(r, r.Bus.Shutdown(r.Ctx))
			require.Len(r, seen, 1)
			assert.ElementsMatch(r, numbered(5), append(first, <-seen...))
		}
	},

	"ConsumeBatch ends with its queue": func(r *Rig) {
		q := r.Queue("q")
		seen, c := r.consumeBatch(q, 10, time.Hour, nil)
		r.Send("", q, "m")
		require.NoError(r, r.Bus.Delete(r.Ctx, warren.Queue{Name: q}))
		Await(r, c.Done())
		assert.ErrorIs(r, c.Err(), warren.ErrNotFound)
		assert.Empty(r, seen)
	},
}
