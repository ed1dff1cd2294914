package bustest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// checkpointsWhen has stop interrupt a long job, which then publishes its place.
func checkpointsWhen(r *Rig, stop func(*warren.Consumer) error) {
	q, x, saved := r.Queue("q"), r.Exchange(warren.Fanout, ""), make(chan error, 1)
	seen, c := r.Consume(q, func(ctx context.Context, _ warren.Message[string]) error {
		<-warren.Stopping(ctx)
		saved <- warren.Publish(ctx, r.Bus, x, "", "the rest")
		return nil
	}, warren.Timeout(time.Hour))
	r.Send("", q, "m")
	Await(r, seen)
	time.Sleep(Moment)
	require.Empty(r, saved)
	require.NoError(r, stop(c))
	assert.NoError(r, Await(r, saved))
}

var shutdownTests = suite{
	"a handler hears of Stop": func(r *Rig) {
		checkpointsWhen(r, func(c *warren.Consumer) error { return c.Stop(r.Ctx) })
	},

	"a handler hears of Shutdown": func(r *Rig) {
		checkpointsWhen(r, func(*warren.Consumer) error { return r.Bus.Shutdown(r.Ctx) })
	},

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

	"shutdown handles every publish that returned nil": func(r *Rig) {
		x := r.Exchange(warren.Fanout, "")
		for range 5 {
			r.Bus = r.Another()
			if r.InProcess() {
				r.Exchange(warren.Fanout, "")
			}
			var published, handled atomic.Int32
			r.Subscribe(x, func(context.Context, warren.Message[string]) error {
				handled.Add(1)
				return nil
			})
			var wg sync.WaitGroup
			for range 8 {
				wg.Go(func() {
					for warren.Publish(r.Ctx, r.Bus, x, "", "") == nil {
						published.Add(1)
					}
				})
			}
			require.Eventually(r, func() bool { return handled.Load() > 20 }, Patience, time.Millisecond)
			require.NoError(r, r.Bus.Shutdown(r.Ctx))
			wg.Wait()
			require.GreaterOrEqual(r, handled.Load(), published.Load())
		}
	},

	"shutdown handles the events that handlers publish meanwhile": func(r *Rig) {
		q, first, second := r.Queue("q"), r.Exchange(warren.Fanout, ""), r.Exchange(warren.Direct, "")
		forward := func(to string) warren.Handler[string] {
			return func(ctx context.Context, m warren.Message[string]) error {
				time.Sleep(3 * Moment) // for the next subscriber to be found idle
				return warren.Publish(ctx, r.Bus, to, "", m.Body)
			}
		}
		last := make(chan string, 1)
		r.Subscribe(first, forward(second))
		r.Subscribe(second, func(_ context.Context, m warren.Message[string]) error {
			last <- m.Body
			return nil
		})
		seen, _ := r.Consume(q, forward(first))
		r.Send("", q, "m")
		Await(r, seen)
		require.NoError(r, r.Bus.Shutdown(r.Ctx))
		assert.Len(r, last, 1)
	},

	"a handler that Stop interrupts uses no attempt": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{})
		r.Send("", q, "m")
		ended, cancel := context.WithCancel(r.Ctx)
		cancel()
		// More often than RabbitMQ's default delivery limit allows.
		for range 22 {
			seen, c := r.Consume(q, func(ctx context.Context, _ warren.Message[string]) error {
				<-ctx.Done()
				return ctx.Err()
			}, warren.Retry())
			require.Equal(r, 1, Await(r, seen).Attempt())
			require.ErrorIs(r, c.Stop(ended), context.Canceled)
			Await(r, c.Done())
		}
		assert.Equal(r, 1, r.Receive(q).Attempt())
		r.Empty(q)
		r.Empty(dead)
	},

	"a logger may close the bus": func(r *Rig) {
		closed := make(chan error, 1)
		var logged atomic.Bool
		ready := make(chan struct{})
		r.Bus = r.Another(OnLog(func(string) {
			if !logged.Swap(true) {
				<-ready
				closed <- r.Bus.Close()
			}
		}))
		q := r.Queue("q")
		r.Send("", q, "m")
		_, c := r.Consume(q, fail)
		close(ready)
		assert.NoError(r, Await(r, closed))
		Await(r, c.Done())
	},

	"shutdown says that it loses a subscriber's waiting retry": func(r *Rig) {
		x, failed := r.Exchange(warren.Fanout, ""), make(chan struct{}, 1)
		r.Subscribe(x, func(context.Context, warren.Message[string]) error {
			failed <- struct{}{}
			return errBoom
		}, warren.Retry(time.Minute))
		r.Send(x, "", "")
		Await(r, failed)
		assert.ErrorIs(r, r.Bus.Shutdown(r.Ctx), warren.ErrLost)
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
