package bustest

import (
	"context"
	"errors"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

var rateTests = suite{
	"Rate spaces the starts of all workers": func(r *Rig) {
		q, start := r.Queue("q"), time.Now()
		seen, _ := r.Consume(q, nil, warren.Rate(1, Moment), warren.Concurrency(2))
		for range 4 {
			r.Send("", q, "m")
		}
		for range 4 {
			Await(r, seen)
		}
		assert.GreaterOrEqual(r, time.Since(start), 3*Moment)
	},

	"Rate counts the messages of a batch": func(r *Rig) {
		q, start, sizes := r.Queue("q"), time.Now(), make(chan int, 3)
		_, err := warren.ConsumeBatch(r.Ctx, r.Bus, q, 3, Patience, func(_ context.Context, batch []warren.Message[string]) error {
			sizes <- len(batch)
			return nil
		}, warren.Rate(1, Moment))
		require.NoError(r, err)
		for range 3 {
			r.Send("", q, "m")
		}
		assert.Equal(r, 3, Await(r, sizes))
		assert.GreaterOrEqual(r, time.Since(start), 2*Moment)
	},

	"Shutdown waits for a subscriber's Rate": func(r *Rig) {
		x, handled := r.Exchange(warren.Fanout, ""), make(chan struct{}, 3)
		_, err := warren.Subscribe(r.Ctx, r.Bus, x, "", func(context.Context, warren.Message[string]) error {
			handled <- struct{}{}
			return nil
		}, warren.Rate(1, Moment))
		require.NoError(r, err)
		for range 3 {
			r.Send(x, "", "m")
		}
		require.NoError(r, r.Bus.Shutdown(r.Ctx))
		assert.Len(r, handled, 3)
	},

	"rates and DedupeFor work, or are refused when they are set up": func(r *Rig) {
		q := r.Queue("q")
		handle := func(context.Context, warren.Message[string]) error { return nil }
		_, perGroup := warren.Consume(r.Ctx, r.Bus, q, handle, warren.RatePerGroup(1, time.Second))
		_, slow := warren.Consume(r.Ctx, r.Bus, q, handle, warren.Rate(1, time.Hour))
		for _, err := range []error{perGroup, slow, r.Bus.Declare(r.Ctx, warren.Queue{Name: r.Name("once"), DedupeFor: time.Hour})} {
			if r.InProcess() {
				assert.NoError(r, err)
			} else {
				assert.ErrorIs(r, err, errors.ErrUnsupported)
			}
		}
	},
}
