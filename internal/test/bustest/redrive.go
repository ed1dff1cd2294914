package bustest

import (
	"context"
	"strconv"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// kill gives queue n numbered messages, and rejects each.
func kill(r *Rig, queue string, n int) {
	r.Helper()
	for i := range n {
		r.Send("", queue, strconv.Itoa(i))
		require.NoError(r, r.Take(queue).Reject())
	}
}

var redriveTests = suite{
	"redrive sends dead letters home": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{})
		sibling := r.Queue("sibling")
		x := r.Exchange(warren.Fanout, "", q, sibling)
		for _, id := range []string{"a", "b", "c"} {
			r.Send(x, "k", id, warren.ID(id))
			require.NoError(r, r.Take(q).Reject())
			r.Receive(sibling)
		}
		r.Send("", dead, "never died")
		redrive := func(want int, ids ...string) {
			n, err := r.Bus.Redrive(r.Ctx, dead, ids...)
			require.NoError(r, err)
			require.Equal(r, want, n)
		}
		redrive(1, "b", "unknown")
		m := r.Receive(q)
		assert.Equal(r, []any{"b", 1, x, "k"}, []any{m.Body, m.Attempt(), m.Exchange(), m.Key()})
		assertDeaths(r, m, warren.Death{Queue: q, Exchange: x, Key: "k", Reason: warren.Rejected, Count: 1})
		redrive(2)
		assert.Equal(r, []string{"a", "c", "never died"}, []string{r.Receive(q).Body, r.Receive(q).Body, r.Receive(dead).Body})
		r.Empty(dead)
		r.Empty(sibling)
	},

	"what cannot be redriven stays": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{})
		r.Send("", q, "m")
		require.NoError(r, r.Take(q).Reject())
		require.NoError(r, r.Bus.Delete(r.Ctx, warren.Queue{Name: q}))
		n, err := r.Bus.Redrive(r.Ctx, dead)
		assert.ErrorIs(r, err, warren.ErrNotFound)
		assert.Zero(r, n)
		assert.Equal(r, "m", r.Receive(dead).Body)
		_, err = r.Bus.Redrive(r.Ctx, q)
		assert.ErrorIs(r, err, warren.ErrNotFound)
	},

	"redrive keeps order when the target fills": func(r *Rig) {
		const n, room = 60, 4
		q, dead := r.Mortal(warren.Queue{MaxLength: room, Overflow: warren.Refuse})
		kill(r, q, n)
		for next := 0; next < n; {
			moved, err := r.Bus.Redrive(r.Ctx, dead)
			require.Equal(r, room, moved, err)
			for range moved {
				require.Equal(r, strconv.Itoa(next), r.Receive(q).Body)
				next++
			}
		}
		r.Empty(dead)
	},

	"redrive leaves a long queue in order": func(r *Rig) {
		const n = 600
		q := r.Queue("q")
		for i := range n {
			r.Send("", q, strconv.Itoa(i))
		}
		moved, err := r.Bus.Redrive(r.Ctx, q)
		require.NoError(r, err)
		require.Zero(r, moved)
		seen, _ := r.Consume(q, nil)
		for i := range n {
			require.Equal(r, strconv.Itoa(i), Await(r, seen).Body)
		}
	},

	"redrive keeps order while a consumer makes room": func(r *Rig) {
		const n = 40
		q, dead := r.Mortal(warren.Queue{MaxLength: 4, Overflow: warren.Refuse})
		kill(r, q, n)
		seen, _ := r.Consume(q, func(context.Context, warren.Message[string]) error {
			time.Sleep(Moment / 5)
			return nil
		})
		for next := 0; next < n; {
			moved, err := r.Bus.Redrive(r.Ctx, dead)
			if next+moved < n {
				require.ErrorIs(r, err, warren.ErrFull)
			}
			for range moved {
				require.Equal(r, strconv.Itoa(next), Await(r, seen).Body)
				next++
			}
		}
		r.Empty(dead)
	},

	"redrive pushes nothing out of a queue that evicts": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{MaxLength: 2})
		kill(r, q, 3)
		r.Send("", q, "live")
		moved, err := r.Bus.Redrive(r.Ctx, dead)
		assert.ErrorIs(r, err, warren.ErrFull)
		assert.Equal(r, 1, moved)
		assert.Equal(r, []string{"live", "0"}, []string{r.Receive(q).Body, r.Receive(q).Body})
		assert.Equal(r, []string{"1", "2"}, []string{r.Receive(dead).Body, r.Receive(dead).Body})
	},

	"a redriven message can wait and die again": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{})
		r.Consume(q, fail, warren.Retry(10*time.Millisecond))
		r.Send("", q, "m")
		require.Eventually(r, func() bool {
			moved, _ := r.Bus.Redrive(r.Ctx, dead)
			return moved == 1
		}, Patience, 5*time.Millisecond)
		assertDeaths(r, r.Receive(dead), warren.Death{Queue: q, Key: q, Reason: warren.DeliveryLimit, Error: "boom", Count: 2})
	},
}
