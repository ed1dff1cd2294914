package bustest

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

var consumeTests = suite{
	"one worker gets every message once and in order": func(r *Rig) {
		const n = 600
		q := r.Queue("q")
		for i := range n {
			r.Send("", q, strconv.Itoa(i))
		}
		seen, c := r.Consume(q, nil)
		for i := range n {
			require.Equal(r, strconv.Itoa(i), Await(r, seen).Body)
		}
		require.NoError(r, c.Stop(r.Ctx))
		assert.NoError(r, c.Err())
		assert.Empty(r, seen)
		r.Empty(q)
	},

	"many workers get each message once, and a stop keeps the rest": func(r *Rig) {
		const n = 1000
		q := r.Queue("q")
		var wg sync.WaitGroup
		for i := range n {
			wg.Go(func() { assert.NoError(r, warren.Publish(r.Ctx, r.Bus, "", q, strconv.Itoa(i))) })
		}
		wg.Wait()
		handled := map[string]int{}
		for _, until := range []int{n / 2, n} {
			seen, c := r.Consume(q, nil, warren.Concurrency(4))
			for len(handled) < until {
				handled[Await(r, seen).Body]++
			}
			require.NoError(r, c.Stop(r.Ctx))
			for len(seen) > 0 {
				handled[(<-seen).Body]++
			}
		}
		for body, times := range handled {
			require.Equal(r, 1, times, body)
		}
		r.Empty(q)
	},

	"workers run at once": func(r *Rig) {
		const workers = 8
		q, release := r.Queue("q"), make(chan struct{})
		defer close(release)
		seen, _ := r.Consume(q, func(context.Context, warren.Message[string]) error { <-release; return nil }, warren.Concurrency(workers))
		for range workers {
			r.Send("", q, "")
			Await(r, seen)
		}
	},

	"a busy consumer leaves the rest to others": func(r *Rig) {
		q, release := r.Queue("q"), make(chan struct{})
		defer close(release)
		for i := range 5 {
			r.Send("", q, strconv.Itoa(i))
		}
		busy, _ := r.Consume(q, func(context.Context, warren.Message[string]) error { <-release; return nil })
		Await(r, busy)
		free, _ := r.Consume(q, nil)
		for range 4 {
			Await(r, free)
		}
	},

	"what a stopped consumer had not started is a first attempt": func(r *Rig) {
		const n = 100
		q := r.Queue("q")
		for i := range n {
			r.Send("", q, strconv.Itoa(i))
		}
		self := make(chan *warren.Consumer, 1)
		seen, c := r.Consume(q, func(ctx context.Context, m warren.Message[string]) error {
			if m.Body != "49" {
				return nil
			}
			return (<-self).Stop(ctx)
		})
		self <- c
		Await(r, c.Done())
		assert.Len(r, seen, 50)
		var rest, want []string
		for i := 50; i < n; i++ {
			m := r.Receive(q)
			require.Equal(r, 1, m.Attempt())
			rest, want = append(rest, m.Body), append(want, strconv.Itoa(i))
		}
		assert.ElementsMatch(r, want, rest)
		r.Empty(q)
	},

	"a consumer ends with its queue": func(r *Rig) {
		q := r.Queue("q")
		_, c := r.Consume(q, nil)
		require.NoError(r, r.Bus.Delete(r.Ctx, warren.Queue{Name: q}))
		Await(r, c.Done())
		assert.ErrorIs(r, c.Err(), warren.ErrNotFound)
		_, err := warren.Consume(r.Ctx, r.Bus, q, func(context.Context, warren.Message[string]) error { return nil })
		assert.ErrorIs(r, err, warren.ErrNotFound)
	},

	"each subscriber gets a copy until it stops": func(r *Rig) {
		x, seen := r.Exchange(warren.Topic, ""), make(chan string, 8)
		handler := func(_ context.Context, m warren.Message[string]) error {
			if m.Attempt() == 1 {
				return errBoom
			}
			seen <- m.Key()
			return nil
		}
		var subscribers []*warren.Consumer
		for range 2 {
			c, err := warren.Subscribe(r.Ctx, r.Bus, x, "a.*", handler, warren.Retry(time.Millisecond))
			require.NoError(r, err)
			subscribers = append(subscribers, c)
		}
		r.Send(x, "b.b", "")
		r.Send(x, "a.b", "")
		assert.Equal(r, []string{"a.b", "a.b"}, []string{Await(r, seen), Await(r, seen)})
		for _, c := range subscribers {
			require.NoError(r, c.Stop(r.Ctx))
			Await(r, c.Done())
		}
		assert.ErrorIs(r, warren.Publish(r.Ctx, r.Bus, x, "a.b", "", warren.Mandatory()), warren.ErrUnroutable)
		_, err := warren.Subscribe(r.Ctx, r.Bus, r.Name("missing"), "", handler)
		assert.ErrorIs(r, err, warren.ErrNotFound)
	},

	"a delivery is settled once": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{})
		r.Send("", q, "m")
		first := r.Take(q)
		_, err := warren.Get[string](r.Ctx, r.Bus, r.Name("missing"))
		assert.ErrorIs(r, err, warren.ErrNotFound)
		r.Empty(q)
		require.NoError(r, first.Requeue())
		assert.ErrorIs(r, first.Ack(), warren.ErrSettled)

		second := r.Take(q)
		assert.Equal(r, 2, second.Attempt())
		require.NoError(r, second.Reject())
		assertDeaths(r, r.Receive(dead), warren.Death{Queue: q, Key: q, Reason: warren.Rejected, Count: 1})
		r.Empty(q)
	},

	"a message survives any number of requeues": func(r *Rig) {
		q := r.Queue("q")
		r.Send("", q, "m")
		for range 25 {
			require.NoError(r, r.Take(q).Requeue())
		}
		assert.Equal(r, 26, r.Receive(q).Attempt())
	},

	"a loop holds a batch, and leaving it requeues the rest": func(r *Rig) {
		const n = 300
		q := r.Queue("q")
		for i := range n {
			r.Send("", q, strconv.Itoa(i))
		}
		var batch []warren.Delivery[string]
		for d, err := range warren.Deliveries[string](r.Ctx, r.Bus, q) {
			require.NoError(r, err)
			require.Equal(r, strconv.Itoa(len(batch)), d.Body)
			batch = append(batch, d)
			if len(batch) < n {
				continue
			}
			for i, d := range batch {
				if i != 7 {
					require.NoError(r, d.Ack())
				}
			}
			break
		}
		require.Len(r, batch, n)
		m := r.Receive(q)
		assert.Equal(r, []any{"7", 2}, []any{m.Body, m.Attempt()})
		r.Empty(q)
	},
}
