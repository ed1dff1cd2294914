package bustest

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

var shutdownTests = suite{
	"shutdown waits for a handler, which may still publish": func(r *Rig) {
		q, x := r.Queue("q"), r.Exchange(warren.Fanout, "")
		release, published := make(chan struct{}), make(chan error, 1)
		seen, c := r.Consume(q, func(ctx context.Context, _ warren.Message[string]) error {
			<-release
			published <- warren.Publish(ctx, r.Bus, x, "", "follow-up")
			return nil
		})
		r.Send("", q, "m")
		Await(r, seen)
		shutdown := Background(func() error { return r.Bus.Shutdown(r.Ctx) })
		require.Eventually(r, func() bool {
			return errors.Is(warren.Publish(r.Ctx, r.Bus, x, "", ""), warren.ErrClosed)
		}, Patience, time.Millisecond)
		assert.Empty(r, shutdown)
		close(release)
		assert.NoError(r, Await(r, published))
		assert.NoError(r, Await(r, shutdown))
		Await(r, c.Done())
		assert.ErrorIs(r, c.Err(), warren.ErrClosed)
	},

	"shutdown finishes what a subscriber has": func(r *Rig) {
		const n = 50
		x, release := r.Exchange(warren.Fanout, ""), make(chan struct{})
		var handled atomic.Int32
		_, err := warren.Subscribe(r.Ctx, r.Bus, x, "", func(context.Context, warren.Message[string]) error {
			<-release
			handled.Add(1)
			return nil
		})
		require.NoError(r, err)
		for range n {
			r.Send(x, "", "")
		}
		time.AfterFunc(Moment, func() { close(release) })
		require.NoError(r, r.Bus.Shutdown(r.Ctx))
		assert.EqualValues(r, n, handled.Load())
	},

	"a shutdown that is cut short says what it loses": func(r *Rig) {
		x, started := r.Exchange(warren.Fanout, ""), make(chan struct{}, 3)
		_, err := warren.Subscribe(r.Ctx, r.Bus, x, "", func(ctx context.Context, _ warren.Message[string]) error {
			started <- struct{}{}
			<-ctx.Done()
			return ctx.Err()
		})
		require.NoError(r, err)
		for range 3 {
			r.Send(x, "", "")
		}
		Await(r, started)
		ctx, cancel := context.WithTimeout(r.Ctx, Moment)
		defer cancel()
		err = r.Bus.Shutdown(ctx)
		assert.ErrorIs(r, err, context.DeadlineExceeded)
		assert.ErrorIs(r, err, warren.ErrLost)
	},

	"close ends everything with ErrClosed": func(r *Rig) {
		q, unserved := r.Queue("q"), r.Queue("unserved")
		_, c := r.Consume(q, nil)
		call := Background(func() error {
			_, err := warren.Call[string](r.Ctx, r.Bus, "", unserved, "request")
			return err
		})
		held := r.Take(unserved)
		require.NoError(r, r.Bus.Close())

		Await(r, c.Done())
		_, getErr := warren.Get[string](r.Ctx, r.Bus, q)
		_, purgeErr := r.Bus.Purge(r.Ctx, q)
		for i, err := range []error{
			Await(r, call), c.Err(), held.Ack(), getErr, purgeErr,
			warren.Publish(r.Ctx, r.Bus, "", q, ""), r.Bus.Declare(r.Ctx, warren.Queue{Name: q}), r.Bus.Shutdown(r.Ctx),
		} {
			assert.ErrorIs(r, err, warren.ErrClosed, "error %d", i)
		}
	},
}
