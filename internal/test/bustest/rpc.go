package bustest

import (
	"context"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func serve(r *Rig, h func(context.Context, warren.Message[int]) (int, error)) (queue string) {
	r.Helper()
	queue = r.Queue("server")
	_, err := warren.Serve(r.Ctx, r.Bus, queue, h, warren.Concurrency(8))
	require.NoError(r, err)
	return queue
}

func double(_ context.Context, m warren.Message[int]) (int, error) { return 2 * m.Body, nil }

var rpcTests = suite{
	"each call gets its own reply": func(r *Rig) {
		q := serve(r, double)
		shared := warren.WithProperties(warren.Properties{CorrelationID: "shared"})
		var wg sync.WaitGroup
		for i := range 60 {
			wg.Go(func() {
				opt := []warren.PublishOption{{}, shared, warren.Delay(time.Millisecond)}[i%3]
				got, err := warren.Call[int](r.Ctx, r.Bus, "", q, i, opt)
				assert.NoError(r, err)
				assert.Equal(r, 2*i, got)
			})
		}
		wg.Wait()
	},

	"a handler's error goes to the caller": func(r *Rig) {
		q := serve(r, func(context.Context, warren.Message[int]) (int, error) {
			return 0, &warren.RemoteError{Code: "sold_out", Message: "none left"}
		})
		_, err := warren.Call[int](r.Ctx, r.Bus, "", q, 1)
		var remote *warren.RemoteError
		require.ErrorAs(r, err, &remote)
		assert.Equal(r, []string{"sold_out", "none left"}, []string{remote.Code, remote.Message})
	},

	"a snoozed request is still answered": func(r *Rig) {
		q := serve(r, func(ctx context.Context, m warren.Message[int]) (int, error) {
			if m.Due().IsZero() {
				return 0, warren.Snooze(time.Millisecond)
			}
			return double(ctx, m)
		})
		got, err := warren.Call[int](r.Ctx, r.Bus, "", q, 4)
		require.NoError(r, err)
		assert.Equal(r, 8, got)
	},

	"a call with no route fails at once": func(r *Rig) {
		_, err := warren.Call[int](r.Ctx, r.Bus, r.Exchange(warren.Direct, ""), "k", 1)
		assert.ErrorIs(r, err, warren.ErrUnroutable)
		_, err = warren.Call[int](r.Ctx, r.Bus, "", r.Name("missing"), 1)
		assert.ErrorIs(r, err, warren.ErrNotFound)
		_, err = warren.Call[int](r.Ctx, r.Bus, r.Name("missing"), "", 1)
		assert.ErrorIs(r, err, warren.ErrNotFound)
	},

	"the caller's deadline is the handler's": func(r *Rig) {
		deadlines := make(chan time.Time, 1)
		q := serve(r, func(ctx context.Context, _ warren.Message[int]) (int, error) {
			deadline, _ := ctx.Deadline()
			deadlines <- deadline
			return 0, nil
		})
		_, err := warren.Call[int](r.Ctx, r.Bus, "", q, 1)
		require.NoError(r, err)
		want, _ := r.Ctx.Deadline()
		assert.WithinDuration(r, want, Await(r, deadlines), time.Millisecond)
	},

	"a request past its deadline is never started": func(r *Rig) {
		ctx, cancel := context.WithTimeout(r.Ctx, Moment)
		defer cancel()
		_, err := warren.Call[int](ctx, r.Bus, "", r.Queue("server"), 1)
		require.ErrorIs(r, err, context.DeadlineExceeded)
		time.Sleep(time.Millisecond) // deadlines travel rounded up
		q := serve(r, func(ctx context.Context, m warren.Message[int]) (int, error) {
			assert.Equal(r, 2, m.Body)
			return double(ctx, m)
		})
		_, err = warren.Call[int](r.Ctx, r.Bus, "", q, 2)
		assert.NoError(r, err)
	},
}
