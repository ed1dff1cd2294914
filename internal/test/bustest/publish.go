package bustest

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

var publishTests = suite{
	"a value arrives with its properties": func(r *Rig) {
		q := r.Queue("q")
		x := r.Exchange(warren.Topic, "invoice.*", q)
		sent := warren.Properties{
			ID: "i-7", CorrelationID: "c", ReplyTo: "back", Type: "t", AppID: "app", ContentEncoding: "identity", Priority: 3,
			Headers: map[string]any{"n": int64(7), "list": []any{"a", true}, "table": map[string]any{"raw": []byte{1}, "none": nil}},
		}
		stamp := warren.WithProperties(warren.Properties{Timestamp: time.Unix(1_700_000_000, 0)})
		publisher := warren.NewPublisher[invoice](r.Bus, x, "invoice.paid", warren.WithProperties(sent), warren.Mandatory())
		require.NoError(r, publisher.Publish(r.Ctx, invoice{7, []string{"tea"}}, stamp))

		d, err := warren.Get[invoice](r.Ctx, r.Bus, q)
		require.NoError(r, err)
		assert.Equal(r, invoice{7, []string{"tea"}}, d.Body)
		assert.Equal(r, []any{x, "invoice.paid", q, 1, true}, []any{d.Exchange(), d.Key(), d.Queue(), d.Attempt(), d.Due().IsZero()})
		got := d.Properties()
		assert.EqualValues(r, 1_700_000_000, got.Timestamp.Unix())
		delete(got.Headers, "x-warren-type") // these two come with encoding
		got.ContentType, got.Timestamp = "", time.Time{}
		assert.Equal(r, sent, got)
	},

	"bytes pass through": func(r *Rig) {
		q := r.Queue("q")
		for _, size := range []int{0, 1, 3 << 20} {
			body := []byte(strings.Repeat("\xff", size))
			require.NoError(r, warren.Publish(r.Ctx, r.Bus, "", q, body))
			d, err := warren.Get[[]byte](r.Ctx, r.Bus, q)
			require.NoError(r, err)
			assert.True(r, string(body) == string(d.Body), "%d bytes", size)
		}
	},

	"exchanges route": func(r *Rig) {
		byHeader, rest := r.Queue("by-header"), r.Queue("rest")
		alternate, headers, front := r.Exchange(warren.Fanout, "", rest), r.Name("headers"), r.Exchange(warren.Topic, "")
		r.Declare(
			warren.Exchange{Name: headers, Kind: warren.Headers, Alternate: alternate, Internal: true},
			warren.Binding{Exchange: front, Key: "a.#", ToExchange: headers},
			warren.Binding{Exchange: headers, Queue: byHeader, Args: map[string]any{"size": 7}},
		)
		r.Send(front, "a.b.c", "seven", warren.Header("size", 7))
		r.Send(front, "a", "eight", warren.Header("size", 8), warren.Mandatory())
		r.Send(front, "b", "dropped")
		assert.Equal(r, "seven", r.Receive(byHeader).Body)
		assert.Equal(r, "eight", r.Receive(rest).Body)
		r.Empty(byHeader)
		r.Empty(rest)
		assert.ErrorIs(r, warren.Publish(r.Ctx, r.Bus, headers, "", ""), warren.ErrInvalid)
		assert.ErrorIs(r, warren.Publish(r.Ctx, r.Bus, headers, "", "", warren.Delay(Moment)), warren.ErrInvalid)
	},

	"each of many publishes gets its own answer": func(r *Rig) {
		q := r.Queue("q")
		x := r.Exchange(warren.Direct, "bound", q)
		routes := []struct {
			exchange, key string
			want          error
		}{
			{x, "bound", nil}, {x, "unbound", warren.ErrUnroutable}, {r.Name("missing"), "", warren.ErrNotFound},
			{"", q, nil}, {"", r.Name("missing"), warren.ErrNotFound},
		}
		const each = 40
		var wg sync.WaitGroup
		for i := range each * len(routes) {
			wg.Go(func() {
				to := routes[i%len(routes)]
				assert.ErrorIs(r, warren.Publish(r.Ctx, r.Bus, to.exchange, to.key, "same", warren.Mandatory()), to.want)
			})
		}
		wg.Wait()
		n, err := r.Bus.Purge(r.Ctx, q)
		require.NoError(r, err)
		assert.Equal(r, 2*each, n)
	},

	"a full queue refuses": func(r *Rig) {
		q := r.Name("q")
		r.Declare(warren.Queue{Name: q, MaxLength: 2})
		sent := 0
		var err error
		// A quorum queue takes a few more before it refuses.
		for ; err == nil && sent < 100; sent++ {
			err = warren.Publish(r.Ctx, r.Bus, "", q, strconv.Itoa(sent))
		}
		require.ErrorIs(r, err, warren.ErrFull)
		for i := range sent - 1 {
			assert.Equal(r, strconv.Itoa(i), r.Receive(q).Body)
		}
		r.Empty(q)
	},

	"the most urgent message is next, however quick the handler": func(r *Rig) {
		q := r.Name("q")
		r.Declare(warren.Queue{Name: q, MaxPriority: 9})
		for i := range 40 {
			r.Send("", q, strconv.Itoa(i), warren.Priority(1))
		}
		seen, _ := r.Consume(q, func(ctx context.Context, m warren.Message[string]) error {
			if m.Body != "30" {
				return nil
			}
			return warren.Publish(ctx, r.Bus, "", q, "urgent", warren.Priority(9))
		})
		for i := range 31 {
			require.Equal(r, strconv.Itoa(i), Await(r, seen).Body)
		}
		assert.Equal(r, "urgent", Await(r, seen).Body)
	},

	"bad publishes are refused": func(r *Rig) {
		r.Bus = r.Another(warren.WithLimits(warren.Limits{MessageBytes: 64}))
		q := r.Queue("q")
		assert.ErrorIs(r, warren.Publish(r.Ctx, r.Bus, "", q, make([]byte, 65)), warren.ErrTooLarge)
		assert.ErrorIs(r, warren.Publish(r.Ctx, r.Bus, "", q, "", warren.Header("h", struct{}{})), warren.ErrInvalid)
		ended, cancel := context.WithCancel(r.Ctx)
		cancel()
		assert.ErrorIs(r, warren.Publish(ended, r.Bus, "", q, ""), context.Canceled)
		r.Empty(q)
	},

	"hooks wrap publishes and handlers": func(r *Rig) {
		handled := make(chan any, 1)
		r.Bus = r.Another(warren.WithHooks(warren.Hooks{
			Publish: func(ctx context.Context, _ warren.Route, p *warren.Properties, next func(context.Context) error) error {
				p.Headers["trace"] = "t-1"
				return next(ctx)
			},
			Handle: func(ctx context.Context, m warren.Message[any], next func(context.Context) error) error {
				handled <- m.Header("trace")
				return next(ctx)
			},
		}))
		q := r.Queue("q")
		seen, _ := r.Consume(q, nil)
		r.Send("", q, "traced")
		assert.Equal(r, "t-1", Await(r, handled))
		assert.Equal(r, "traced", Await(r, seen).Body)
	},
}
