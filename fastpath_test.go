package warren_test

import (
	"context"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
)

type tick struct{ N, At int64 }

func BenchmarkChannel(b *testing.B) {
	ch := make(chan tick, 1024)
	var wg sync.WaitGroup
	wg.Go(func() {
		for range ch {
		}
	})
	for i := range b.N {
		ch <- tick{N: int64(i)}
	}
	close(ch)
	wg.Wait()
}

func benchmarkFlow(b *testing.B, q warren.Queue, publish func(context.Context, *warren.Broker, *warren.Publisher[tick], int) error) {
	ctx, broker := b.Context(), warren.New(warren.WithLimits(warren.Limits{QueueLength: b.N + 1000}))
	defer broker.Close()
	q.Name = "q"
	require.NoError(b, broker.Declare(ctx, q))
	_, err := warren.Consume(ctx, broker, "q", func(context.Context, warren.Message[tick]) error { return nil })
	require.NoError(b, err)
	p := warren.NewPublisher[tick](broker, "", "q")
	b.ReportAllocs()
	b.ResetTimer()
	for i := range b.N {
		if err := publish(ctx, broker, p, i); err != nil {
			b.Fatal(err)
		}
	}
	require.NoError(b, broker.Idle(ctx))
	require.EqualValues(b, b.N, broker.Stats().Queues["q"].Acked)
}

func BenchmarkPublisher(b *testing.B) {
	benchmarkFlow(b, warren.Queue{}, func(ctx context.Context, _ *warren.Broker, p *warren.Publisher[tick], i int) error {
		return p.Publish(ctx, tick{N: int64(i)})
	})
}

func BenchmarkPublishByName(b *testing.B) {
	benchmarkFlow(b, warren.Queue{}, func(ctx context.Context, broker *warren.Broker, _ *warren.Publisher[tick], i int) error {
		return warren.Publish(ctx, broker, "", "q", tick{N: int64(i)})
	})
}

func BenchmarkPriority(b *testing.B) {
	benchmarkFlow(b, warren.Queue{MaxPriority: 9}, func(ctx context.Context, _ *warren.Broker, p *warren.Publisher[tick], i int) error {
		return p.Publish(ctx, tick{N: int64(i)}, warren.Priority(uint8(i%10)))
	})
}

func BenchmarkTTL(b *testing.B) {
	benchmarkFlow(b, warren.Queue{}, func(ctx context.Context, _ *warren.Broker, p *warren.Publisher[tick], i int) error {
		return p.Publish(ctx, tick{N: int64(i)}, warren.TTL(time.Hour))
	})
}

func BenchmarkID(b *testing.B) {
	benchmarkFlow(b, warren.Queue{}, func(ctx context.Context, _ *warren.Broker, p *warren.Publisher[tick], i int) error {
		return p.Publish(ctx, tick{N: int64(i)}, warren.ID("order"))
	})
}

func BenchmarkHeader(b *testing.B) {
	benchmarkFlow(b, warren.Queue{}, func(ctx context.Context, _ *warren.Broker, p *warren.Publisher[tick], i int) error {
		return p.Publish(ctx, tick{N: int64(i)}, warren.Header("tenant", "acme"))
	})
}

func BenchmarkGroup(b *testing.B) {
	const keys = "abcdefghijklmnopqrstuvwxyz"
	benchmarkFlow(b, warren.Queue{}, func(ctx context.Context, _ *warren.Broker, p *warren.Publisher[tick], i int) error {
		return p.Publish(ctx, tick{N: int64(i)}, warren.Group(keys[i%len(keys):]))
	})
}

func BenchmarkCall(b *testing.B) {
	ctx, broker := b.Context(), warren.New()
	defer broker.Close()
	require.NoError(b, broker.Declare(ctx, warren.Queue{Name: "q"}))
	_, err := warren.Serve(ctx, broker, "q", func(_ context.Context, m warren.Message[int]) (int, error) { return m.Body + 1, nil })
	require.NoError(b, err)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		if got, err := warren.Call[int](ctx, broker, "", "q", i); err != nil || got != i+1 {
			b.Fatal(got, err)
		}
	}
}

// BenchmarkBursts keeps the backlog short, so that on one core it shows the
// instructions that a message costs and not the memory.
func BenchmarkBursts(b *testing.B) {
	benchmarkFlow(b, warren.Queue{}, func(ctx context.Context, _ *warren.Broker, p *warren.Publisher[tick], i int) error {
		if i%128 == 0 {
			runtime.Gosched()
		}
		return p.Publish(ctx, tick{N: int64(i)})
	})
}

func BenchmarkExpiry(b *testing.B) {
	ctx, broker := b.Context(), warren.New(warren.WithLimits(warren.Limits{QueueLength: b.N + 1000}))
	defer broker.Close()
	require.NoError(b, broker.Declare(ctx, warren.Queue{Name: "wait", MessageTTL: time.Millisecond, DeadLetter: warren.Route{Key: "q"}}, warren.Queue{Name: "q"}))
	all, n := make(chan struct{}), 0
	_, err := warren.Consume(ctx, broker, "q", func(context.Context, warren.Message[tick]) error {
		if n++; n == b.N {
			close(all)
		}
		return nil
	})
	require.NoError(b, err)
	p := warren.NewPublisher[tick](broker, "", "wait")
	b.ReportAllocs()
	for i := range b.N {
		if err := p.Publish(ctx, tick{N: int64(i)}); err != nil {
			b.Fatal(err)
		}
	}
	<-all
}

// BenchmarkBesideBusyGoroutines shows any yield or long spin, at each -cpu.
func BenchmarkBesideBusyGoroutines(b *testing.B) {
	for name, publishers := range map[string]int{"memory": 1, "disk": 16} {
		b.Run(name, func(b *testing.B) {
			ctx, broker := b.Context(), warren.New()
			if name == "disk" {
				var err error
				broker, err = disk.Open(filepath.Join(b.TempDir(), "warren.db"))
				require.NoError(b, err)
			}
			defer broker.Close()
			require.NoError(b, broker.Declare(ctx, warren.Queue{Name: "q"}))
			_, err := warren.Consume(ctx, broker, "q", func(context.Context, warren.Message[int]) error { return nil })
			require.NoError(b, err)
			var stop atomic.Bool
			defer stop.Store(true)
			for range 4 {
				go func() {
					for spins := 0; !stop.Load(); {
						spins++
					}
				}()
			}
			b.ResetTimer()
			var wg sync.WaitGroup
			for range publishers {
				wg.Go(func() {
					for i := range b.N/publishers + 1 {
						if err := warren.Publish(ctx, broker, "", "q", i); err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			wg.Wait()
			b.StopTimer()
			require.NoError(b, broker.Idle(ctx))
		})
	}
}
