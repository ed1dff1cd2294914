package dbtest

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/xml"
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/warrenotel"
)

type order struct{ ID int }

func TestPublishesIfAndOnlyIfCommitted(t *testing.T) {
	on(t, func(r *rig) {
		o, tx := r.open(), r.begin()
		r.send(o.In(tx), "jobs", 1)
		require.NoError(r, tx.Rollback())
		require.ErrorIs(r, warren.Publish(r.Context(), o.In(tx), "", "jobs", 2), sql.ErrTxDone)

		tx = r.begin()
		r.send(o.In(tx), "jobs", 3)
		assert.Never(r, func() bool { return r.bus.Stats().Queues["jobs"].Ready > 0 }, 1200*time.Millisecond, tick)
		require.NoError(r, tx.Commit())
		r.awaitRows(0)
		assert.Equal(r, []int{3}, r.take(r.bus, "jobs"))
		assert.Empty(r, r.log.String())
	})
}

func TestOptionsAndHeaderTypesSurvive(t *testing.T) {
	on(t, func(r *rig) {
		const odd = "größe 🐇\x00\xff'\"\\?$1"
		r.declare(warren.Binding{Exchange: "amq.topic", Key: "#", Queue: "jobs"})
		want := warren.Properties{
			ID: odd, CorrelationID: "c", ReplyTo: "r", Type: "t", AppID: "a", UserID: "u", ContentType: "x/y", ContentEncoding: "e",
			Priority: 7, Timestamp: time.Unix(1e9, 1).UTC(),
			Headers: map[string]any{
				odd: odd, "int": 1, "big": uint64(math.MaxUint64), "wait": time.Second, "at": time.Unix(5, 6).UTC(),
				"list": []any{nil, float32(1.5), []byte{0}, []string{"s"}, map[string]any{"b": true}},
			},
		}
		r.commit(r.open(), func(in warren.Bus) {
			require.NoError(r, warren.Publish(r.Context(), in, "amq.topic", odd, []byte(odd), warren.WithProperties(want), warren.Group(odd)))
		})
		got := next[[]byte](r, r.bus, "jobs")
		assert.Equal(r, want, got.Properties())
		assert.Equal(r, []string{"amq.topic", odd, odd, odd}, []string{got.Exchange(), got.Key(), got.Group(), string(got.Body)})
	})
}

func TestReplaceKeepFirstAndTTL(t *testing.T) {
	on(t, func(r *rig) {
		r.commit(r.open(), func(in warren.Bus) {
			r.send(in, "jobs", 1, warren.ID("a"), warren.KeepFirst())
			r.send(in, "jobs", 2, warren.ID("a"), warren.KeepFirst())
			r.send(in, "jobs", 3, warren.ID("b"))
			r.send(in, "jobs", 4, warren.ID("b"), warren.Replace())
			r.send(in, "jobs", 5, warren.TTL(0))
		})
		r.awaitRows(0)
		assert.Equal(r, []int{1, 4}, r.take(r.bus, "jobs"))
		assert.Zero(r, r.log.count("outbox"), "a duplicate is no failure")
	})
}

func TestDelayCountsFromThePublish(t *testing.T) {
	on(t, func(r *rig) {
		o, before := r.writer(), time.Now()
		r.fill(o, "jobs", 1, warren.Delay(time.Hour))
		after := time.Now()
		time.Sleep(200 * time.Millisecond)
		r.open()
		r.awaitRows(0)
		waiting, err := r.bus.Peek("jobs", 1)
		require.NoError(r, err)
		const rounding = 5 * time.Millisecond
		assert.WithinRange(r, waiting[0].Due(), before.Add(time.Hour-rounding), after.Add(time.Hour+rounding))
	}, outbox.SQLite)
}

func TestBodiesOfEverySize(t *testing.T) {
	on(t, func(r *rig) {
		sizes := []int{0, 1, 16 << 10, 16<<10 + 1, 5 << 20, 5 << 20, 2, 5 << 20}
		body := func(size int) []byte { return bytes.Repeat([]byte{0, 255, '\''}, size)[:size] }
		r.commit(r.open(), func(in warren.Bus) {
			for _, size := range sizes {
				require.NoError(r, warren.Publish(r.Context(), in, "", "jobs", body(size)))
			}
		})
		for _, size := range sizes {
			assert.True(r, bytes.Equal(body(size), next[[]byte](r, r.bus, "jobs").Body), "%d bytes", size)
		}
	})
}

func TestRowBeyondThePacketSizeLeavesTheTransactionWhole(t *testing.T) {
	on(t, func(r *rig) {
		var packet int
		require.NoError(r, r.db.QueryRow("SELECT @@max_allowed_packet").Scan(&packet))
		bus, fits := r.newBroker(warren.WithLimits(warren.Limits{MessageBytes: 2 * packet})), packet-1100
		r.commit(r.openOn(r.db, bus), func(in warren.Bus) {
			err := warren.Publish(r.Context(), in, "", "jobs", make([]byte, packet))
			require.ErrorIs(r, err, warren.ErrTooLarge)
			assert.ErrorContains(r, err, "max_allowed_packet")
			require.NoError(r, warren.Publish(r.Context(), in, "", "jobs", make([]byte, fits)))
		})
		assert.Equal(r, fits, len(next[[]byte](r, bus, "jobs").Body))
	}, outbox.MySQL)
}

type xmlCodec struct{}

func (xmlCodec) ContentType() string                { return "application/xml" }
func (xmlCodec) Marshal(v any) ([]byte, error)      { return xml.Marshal(v) }
func (xmlCodec) Unmarshal(data []byte, v any) error { return xml.Unmarshal(data, v) }

func TestCodecTypeNamesAndHooksAreTheBuses(t *testing.T) {
	on(t, func(r *rig) {
		var calls atomic.Int32
		bus := r.newBroker(warren.WithCodec(xmlCodec{}), warren.WithType[order]("shop.order"), warren.WithHooks(warren.Hooks{
			Publish: func(ctx context.Context, _ warren.Route, p *warren.Properties, next func(context.Context) error) error {
				p.Headers["call"] = calls.Add(1)
				return next(ctx)
			},
		}))
		r.commit(r.openOn(r.db, bus), func(in warren.Bus) {
			shared := &order{1}
			require.NoError(r, warren.NewPublisher[*order](in, "", "jobs").Publish(r.Context(), shared))
			shared.ID = 2
			require.NoError(r, warren.Batch(r.Context(), in, func(batch warren.Bus) error {
				return warren.Publish(r.Context(), batch, "", "jobs", shared)
			}))
		})
		first, second := next[any](r, bus, "jobs"), next[[]byte](r, bus, "jobs")
		assert.Equal(r, order{1}, first.Body)
		assert.Equal(r, int32(1), first.Header("call"))
		assert.Equal(r, "<order><ID>2</ID></order>", string(second.Body))
		assert.Equal(r, "shop.order", second.Header("x-warren-type"))
		assert.EqualValues(r, 2, calls.Load(), "the relay runs no hook again")
	}, outbox.SQLite)
}

func TestTraceOfTheRequestReachesTheHandler(t *testing.T) {
	on(t, func(r *rig) {
		provider := sdktrace.NewTracerProvider()
		bus := r.newBroker(warrenotel.Instrument(warrenotel.WithTracerProvider(provider), warrenotel.WithPropagator(propagation.TraceContext{})))
		traces := make(chan trace.TraceID, 1)
		_, err := warren.Consume(r.Context(), bus, "jobs", func(ctx context.Context, _ warren.Message[order]) error {
			traces <- trace.SpanContextFromContext(ctx).TraceID()
			return nil
		})
		require.NoError(r, err)
		ctx, request := provider.Tracer("shop").Start(r.Context(), "request")
		r.commit(r.openOn(r.db, bus), func(in warren.Bus) { require.NoError(r, warren.Publish(ctx, in, "", "jobs", order{1})) })
		request.End()
		assert.Equal(r, request.SpanContext().TraceID(), <-traces)
	}, outbox.SQLite)
}

func TestBadPublishWritesNothing(t *testing.T) {
	on(t, func(r *rig) {
		ctx, o := r.Context(), r.openOn(r.db, r.newBroker(warren.WithLimits(warren.Limits{MessageBytes: 8})))
		require.NoError(r, o.Close())
		r.commit(o, func(in warren.Bus) {
			assert.ErrorIs(r, warren.Publish(ctx, in, "", "jobs", make(chan int)), warren.ErrInvalid)
			assert.ErrorIs(r, warren.Publish(ctx, in, "", "jobs", 1, warren.KeepFirst()), warren.ErrInvalid)
			assert.ErrorIs(r, warren.Publish(ctx, in, "", "jobs", 1, warren.Header("h", order{})), warren.ErrInvalid)
			assert.ErrorIs(r, warren.Publish(ctx, in, "", "jobs", order{123456}), warren.ErrTooLarge)
			assert.ErrorIs(r, warren.Publish(ctx, in, "", "jobs", make([]byte, 9)), warren.ErrTooLarge)
		})
		assert.ErrorIs(r, warren.Publish(ctx, o.In(nil), "", "jobs", 1), warren.ErrInvalid)
		assert.ErrorIs(r, warren.Publish(ctx, o.In((*sql.Tx)(nil)), "", "jobs", 1), warren.ErrInvalid)
		assert.Zero(r, r.count("1 = 1"))
	}, outbox.SQLite)
}

func TestAllButPublishingIsUnsupported(t *testing.T) {
	on(t, func(r *rig) {
		ctx, in := r.Context(), r.open().In(r.db)
		handle := func(context.Context, warren.Message[int]) error { return nil }
		errorOf := func(_ any, err error) error { return err }
		for i, err := range []error{
			in.Declare(ctx), in.Delete(ctx), in.Shutdown(ctx), in.Close(), errorOf(in.Purge(ctx, "jobs")), errorOf(in.Redrive(ctx, "jobs")),
			errorOf(warren.Get[int](ctx, in, "jobs")), errorOf(warren.Call[int](ctx, in, "", "jobs", 1)),
			errorOf(warren.Consume(ctx, in, "jobs", handle)), errorOf(warren.Subscribe(ctx, in, "amq.topic", "#", handle)),
			errorOf(outbox.Open(ctx, r.db, r.Dialect, in)),
		} {
			assert.ErrorIs(r, err, errors.ErrUnsupported, "call %d", i)
		}
	}, outbox.SQLite)
}
