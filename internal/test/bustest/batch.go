package bustest

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

var batchTests = suite{
	"a batch keeps its order, across exchanges": func(r *Rig) {
		const n = 2500
		q := r.Queue("q")
		routes := []warren.Route{{Key: q}, {Exchange: r.Exchange(warren.Fanout, "", q)}}
		require.NoError(r, warren.Batch(r.Ctx, r.Bus, func(batch warren.Bus) error {
			for i := range n {
				require.NoError(r, warren.Publish(r.Ctx, batch, routes[i%2].Exchange, routes[i%2].Key, strconv.Itoa(i)))
			}
			return nil
		}))
		seen, _ := r.Consume(q, nil)
		for i := range n {
			require.Equal(r, strconv.Itoa(i), Await(r, seen).Body)
		}
	},

	"a batch reports a bad publish at once, and goes on": func(r *Rig) {
		q := r.Queue("q")
		require.NoError(r, warren.Batch(r.Ctx, r.Bus, func(batch warren.Bus) error {
			require.NoError(r, warren.Publish(r.Ctx, batch, "", q, "first"))
			assert.ErrorIs(r, warren.Publish(r.Ctx, batch, "", q, "", warren.Header("h", r)), warren.ErrInvalid)
			assert.ErrorIs(r, warren.Publish(r.Ctx, batch, "", q, make([]byte, 17<<20)), warren.ErrTooLarge)
			assert.ErrorIs(r, warren.Publish(r.Ctx, batch, r.Name("missing"), "", ""), warren.ErrNotFound)
			return warren.NewPublisher[string](batch, "", q).Publish(r.Ctx, "second")
		}))
		assert.Equal(r, []string{"first", "second"}, []string{r.Receive(q).Body, r.Receive(q).Body})
		r.Empty(q)
	},

	"a batch fails for a message that no queue took": func(r *Rig) {
		q, small := r.Queue("q"), r.Name("small")
		r.Declare(warren.Queue{Name: small, MaxLength: 1})
		x := r.Exchange(warren.Direct, "k", q)
		publishAll := func(exchange string, keys ...string) error {
			return warren.Batch(r.Ctx, r.Bus, func(batch warren.Bus) error {
				for _, key := range keys {
					if err := warren.Publish(r.Ctx, batch, exchange, key, "", warren.Mandatory()); err != nil {
						return err
					}
				}
				return nil
			})
		}
		assert.ErrorIs(r, publishAll(x, "k", "k", "other", "k"), warren.ErrUnroutable)
		assert.ErrorIs(r, publishAll("", q, r.Name("missing")), warren.ErrNotFound)
		require.Eventually(r, func() bool { return publishAll("", q, small, small) != nil }, Patience, time.Millisecond) // a quorum queue takes a few more
		assert.ErrorIs(r, publishAll("", q, small, small), warren.ErrFull)
	},

	"a batch is no transaction": func(r *Rig) {
		q := r.Queue("q")
		err := warren.Batch(r.Ctx, r.Bus, func(batch warren.Bus) error {
			for _, body := range []string{"first", "second", "third"} {
				require.NoError(r, warren.Publish(r.Ctx, batch, "", q, body))
			}
			assert.Equal(r, []string{"first", "second"}, []string{r.Receive(q).Body, r.Receive(q).Body})
			return errBoom
		})
		assert.Equal(r, errBoom, err)
		assert.Equal(r, "third", r.Receive(q).Body)
	},

	"a batch takes options, hooks and a handler's context": func(r *Rig) {
		var hooked atomic.Int32
		r.Bus = r.Another(warren.WithHooks(warren.Hooks{Publish: func(ctx context.Context, _ warren.Route, p *warren.Properties, next func(context.Context) error) error {
			p.Headers["n"] = int64(hooked.Add(1))
			return next(ctx)
		}}))
		in, out := r.Queue("in"), r.Queue("out")
		r.Consume(in, func(ctx context.Context, _ warren.Message[string]) error {
			return warren.Batch(ctx, r.Bus, func(batch warren.Bus) error {
				p := warren.NewPublisher[string](batch, "", out, warren.ID("id"))
				assert.NoError(r, p.Publish(ctx, "now"))
				return p.Publish(ctx, "later", warren.Delay(Moment))
			})
		})
		start := time.Now()
		r.Send("", in, "")
		for i, body := range []string{"now", "later"} {
			m := r.Receive(out)
			assert.Equal(r, []any{body, "id", int64(i + 2)}, []any{m.Body, m.ID(), m.Header("n")})
		}
		assert.GreaterOrEqual(r, time.Since(start), Moment)
	},

	"in all else, and afterwards, a batch is its bus": func(r *Rig) {
		q := r.Queue("q")
		var kept warren.Bus
		ctx, cancel := context.WithCancel(r.Ctx)
		require.NoError(r, warren.Batch(ctx, r.Bus, func(batch warren.Bus) error {
			kept = batch
			require.NoError(r, warren.Batch(r.Ctx, struct{ warren.Bus }{batch}, func(inner warren.Bus) error {
				require.NoError(r, warren.Publish(r.Ctx, inner, "", q, "first"))
				return warren.Publish(r.Ctx, inner, "", q, "second")
			}))
			d, err := warren.Get[string](r.Ctx, batch, q)
			require.NoError(r, err)
			return d.Ack()
		}))
		cancel()
		assert.ErrorIs(r, warren.Publish(r.Ctx, kept, "", r.Name("missing"), ""), warren.ErrNotFound)
		require.NoError(r, warren.Publish(r.Ctx, kept, "", q, "third"))
		assert.Equal(r, []string{"second", "third"}, []string{r.Receive(q).Body, r.Receive(q).Body})

		assert.ErrorIs(r, warren.Batch(r.Ctx, r.Bus, nil), warren.ErrInvalid)
		assert.ErrorIs(r, warren.Batch(r.Ctx, nil, nil), warren.ErrInvalid)
		require.NoError(r, r.Bus.Close())
		assert.ErrorIs(r, warren.Batch(r.Ctx, r.Bus, func(warren.Bus) error { return nil }), warren.ErrClosed)
	},
}
