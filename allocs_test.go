//go:build !race

package warren_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// TestAllocations pins what a message allocates from its publish to its ack.
// The race detector allocates on its own, so this runs without it.
func TestAllocations(t *testing.T) {
	const burst, amortised = 1000, 0.1
	ctx := context.Background()
	with := func(opts ...warren.PublishOption) func(*warren.Broker, *warren.Publisher[tick]) error {
		return func(_ *warren.Broker, p *warren.Publisher[tick]) error { return p.Publish(ctx, tick{}, opts...) }
	}
	withOwnIDs := func(option warren.PublishOption) func(*warren.Broker, *warren.Publisher[tick]) error {
		ids, n := numbered(burst), 0
		return func(_ *warren.Broker, p *warren.Publisher[tick]) error {
			n++
			return p.Publish(ctx, tick{}, warren.ID(ids[n%burst]), option)
		}
	}
	for name, tc := range map[string]struct {
		publish func(*warren.Broker, *warren.Publisher[tick]) error
		atMost  float64
	}{
		"Publisher": {with(), amortised},
		"by name": {func(b *warren.Broker, _ *warren.Publisher[tick]) error {
			return warren.Publish(ctx, b, "amq.topic", "tick", tick{}, warren.Mandatory())
		}, amortised},
		"priority":                         {with(warren.Priority(3)), amortised},
		"TTL":                              {with(warren.TTL(time.Hour)), amortised},
		"ID":                               {with(warren.ID("a")), 1 + amortised},
		"group":                            {with(warren.Group("a")), 1 + amortised},
		"header":                           {with(warren.Header("a", "b")), 1 + amortised},
		"three headers, an ID and a group": {with(warren.Header("a", "b"), warren.Header("c", 1), warren.Header("d", true), warren.ID("a"), warren.Group("a")), 1 + amortised},
		"properties":                       {with(warren.WithProperties(warren.Properties{Type: "tick", Timestamp: time.Now()})), 2 + amortised},
		"Mandatory":                        {with(warren.Mandatory()), amortised},
		"At, which has passed":             {with(warren.At(time.Unix(1, 0))), amortised},
		"Delay":                            {with(warren.Delay(time.Microsecond)), 2 * amortised},
		"Replace":                          {withOwnIDs(warren.Replace()), 4 + amortised},
		"KeepFirst":                        {withOwnIDs(warren.KeepFirst()), 4 + amortised},
		"Call": {func(b *warren.Broker, _ *warren.Publisher[tick]) error {
			_, err := warren.Call[int](ctx, b, "", "requests", 1)
			return err
		}, 4 + amortised},
	} {
		t.Run(name, func(t *testing.T) {
			b := warren.New()
			defer b.Close()
			require.NoError(t, b.Declare(ctx, warren.Queue{Name: "ticks", MaxPriority: 9}, warren.Queue{Name: "requests"},
				warren.Binding{Exchange: "amq.topic", Key: "#", Queue: "ticks"}))
			var handled atomic.Int64
			var published int64
			_, err := warren.Consume(ctx, b, "ticks", func(context.Context, warren.Message[tick]) error {
				handled.Add(1)
				return nil
			})
			require.NoError(t, err)
			_, err = warren.Serve(ctx, b, "requests", func(_ context.Context, m warren.Message[int]) (int, error) {
				handled.Add(1)
				return m.Body, nil
			})
			require.NoError(t, err)
			p := warren.NewPublisher[tick](b, "amq.topic", "tick")

			perBurst := testing.AllocsPerRun(20, func() {
				for range burst {
					if err := tc.publish(b, p); err != nil {
						t.Fatal(err)
					}
				}
				for published += burst; handled.Load() < published; { // Idle does not wait for a delay
					runtime.Gosched()
				}
				require.NoError(t, b.Idle(ctx))
			})

			require.LessOrEqual(t, perBurst/burst, tc.atMost)
			stats := b.Stats().Queues
			require.EqualValues(t, 21*burst, stats["ticks"].Acked+stats["requests"].Acked)
		})
	}
}
