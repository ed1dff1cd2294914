package limits

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestMessageBytes(t *testing.T) {
	onBoth(t, func(t *testing.T, b *warren.Broker, reopened func() *warren.Broker) {
		body := make([]byte, 256*miB) // never touched, so never resident
		require.NoError(t, warren.Publish(t.Context(), b, "", "q", body[:16*miB]))
		for _, size := range []int{16*miB + 1, len(body)} {
			refuses(t, warren.ErrTooLarge, "body", func() error { return warren.Publish(t.Context(), b, "", "q", body[:size]) })
		}
		d, err := warren.Get[[]byte](t.Context(), reopened(), "q")
		require.NoError(t, err)
		assert.Equal(t, 16*miB, len(d.Body))
	})
}

func TestQueueLength(t *testing.T) {
	needsLarge(t)
	b := newBroker(t)
	p := warren.NewPublisher[bool](b, "", "q")
	var taken, refused int
	for range 10_100_000 {
		if err := p.Publish(t.Context(), true); err == nil {
			taken++
		} else if errors.Is(err, warren.ErrFull) {
			refused++
		}
	}
	assert.Equal(t, []int{10_000_000, 100_000}, []int{taken, refused})
}

func TestNames(t *testing.T) {
	onBoth(t, func(t *testing.T, b *warren.Broker, reopened func() *warren.Broker) {
		ctx := t.Context()
		publish := func(o warren.PublishOption) error { return warren.Publish(ctx, b, "", "q", "m", o) }
		longest, huge := strings.Repeat("n", 255), strings.Repeat("n", 16*miB)
		for what, use := range map[string]func(string) error{
			"queue":     func(s string) error { return b.Declare(ctx, warren.Queue{Name: s}) },
			"exchange":  func(s string) error { return b.Declare(ctx, warren.Exchange{Name: s}) },
			"alternate": func(s string) error { return b.Declare(ctx, warren.Exchange{Name: "x", Alternate: s}) },
			"pattern":   func(s string) error { return b.Declare(ctx, warren.Binding{Exchange: "amq.topic", Queue: "q", Key: s}) },
			"key":       func(s string) error { return warren.Publish(ctx, b, "amq.direct", s, "m") },
			"ID":        func(s string) error { return publish(warren.ID(s)) },
			"group":     func(s string) error { return publish(warren.Group(s)) },
			"header":    func(s string) error { return publish(warren.Header(s, 1)) },
			"property":  func(s string) error { return publish(warren.WithProperties(warren.Properties{CorrelationID: s})) },
		} {
			assert.NoError(t, use(longest), what)
			for _, s := range []string{huge[:256], huge} {
				refuses(t, warren.ErrInvalid, what, func() error { return use(s) })
			}
		}
		queues := reopened().Stats().Queues
		assert.Contains(t, queues, longest)
		assert.Equal(t, 4, queues["q"].Ready)
	})
}

func TestTables(t *testing.T) {
	onBoth(t, func(t *testing.T, b *warren.Broker, reopened func() *warren.Broker) {
		within := []any{strings.Repeat("v", 120*kiB-32), nested(32)}
		var bomb any = true
		for range 30 {
			bomb = []any{bomb, bomb, bomb, bomb} // small in memory, and endless on the wire
		}
		beyond := []any{strings.Repeat("v", 120*kiB), make([]byte, 256*miB), make([]any, miB), nested(33), nested(100_000), bomb}
		for what, use := range map[string]func(any) error{
			"header": func(v any) error { return warren.Publish(t.Context(), b, "", "q", "m", warren.Header("h", v)) },
			"Args": func(v any) error {
				return b.Declare(t.Context(), warren.Binding{Exchange: "amq.headers", Queue: "q", Args: map[string]any{"h": v}})
			},
		} {
			for _, v := range within {
				assert.NoError(t, use(v), what)
			}
			for _, v := range beyond {
				refuses(t, warren.ErrInvalid, what, func() error { return use(v) })
			}
		}
		messages, err := reopened().Peek("q", 10)
		require.NoError(t, err)
		require.Len(t, messages, len(within))
		for i, m := range messages {
			assert.Equal(t, within[i], m.Header("h"))
		}
	})
}

func TestConcurrency(t *testing.T) {
	b := newBroker(t)
	consume := func(n int) (*warren.Consumer, error) {
		return warren.Consume(t.Context(), b, "q", func(context.Context, warren.Message[any]) error { return nil }, warren.Concurrency(n))
	}
	for _, n := range []int{100_001, math.MaxInt} {
		refuses(t, warren.ErrInvalid, "Concurrency", func() error { _, err := consume(n); return err })
	}
	c, err := consume(100_000)
	require.NoError(t, err)
	require.NoError(t, c.Stop(t.Context()))
}

func TestTimesEndIn2262(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBroker(t)
		for _, o := range []warren.PublishOption{
			warren.At(time.Date(2261, 6, 1, 0, 0, 0, 0, time.UTC)),
			warren.At(time.Date(99_999, 1, 1, 0, 0, 0, 0, time.UTC)),
			warren.Delay(math.MaxInt64),
		} {
			require.NoError(t, warren.Publish(t.Context(), b, "", "q", "m", o, warren.TTL(math.MaxInt64)))
		}
		time.Sleep(100 * 365 * 24 * time.Hour)
		messages, err := b.Peek("q", 10)
		require.NoError(t, err)
		var years []int
		for _, m := range messages {
			years = append(years, m.Due().Year())
		}
		assert.Equal(t, []int{2261, 2262, 2262}, years)
	})
}

func TestErrorTextIsCutShort(t *testing.T) {
	b := newBroker(t)
	for size, kept := range map[int]int{4096: 4096, 16 * miB: 4096} {
		server, err := warren.Serve(t.Context(), b, "q", func(context.Context, warren.Message[string]) (string, error) {
			return "", errors.New(strings.Repeat("#", size))
		})
		require.NoError(t, err)
		_, err = warren.Call[string](t.Context(), b, "", "q", "m")
		require.Error(t, err)
		assert.InDelta(t, kept, strings.Count(err.Error(), "#"), 3)
		require.NoError(t, server.Stop(t.Context()))
	}
}
