package sdktest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
	"github.com/warren/warren/warrenotel"
)

func TestTraceFollowsADelayARetryADeathAndACall(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.declare(warren.Queue{Name: "work", DeadLetter: warren.Route{Key: "dead"}}, warren.Queue{Name: "dead"}, warren.Queue{Name: "refund"})
		r.consume("work", func(context.Context, warren.Message[string]) error { return errors.New("declined") }, warren.Retry(time.Minute))
		r.consume("dead", func(ctx context.Context, _ warren.Message[string]) error {
			_, err := warren.Call[string](ctx, r, "", "refund", "order")
			return err
		})
		_, err := warren.Serve(t.Context(), r, "refund", func(context.Context, warren.Message[string]) (string, error) { return "done", nil })
		require.NoError(t, err)

		ctx, cancel := context.WithCancel(t.Context())
		ctx, request := r.tracer.Start(ctx, "request")
		r.publish(ctx, "work", warren.Delay(time.Hour), warren.ID("order-7"), warren.Group("ann"))
		request.End()
		cancel()
		time.Sleep(2 * time.Hour)

		const dead = "request > send work > process dead"
		require.Equal(t, []string{
			"request", "request > send work", "request > send work > process work", "request > send work > process work",
			dead, dead + " > send refund", dead + " > send refund > process refund", dead + " > send refund > process refund > send",
		}, r.paths())
		spans := r.spans.Started()
		for _, s := range spans {
			assert.Equal(t, request.SpanContext().TraceID(), s.SpanContext().TraceID())
		}
		send, retry, death := spans[1], spans[3], spans[4]
		assert.Equal(t, []trace.SpanKind{trace.SpanKindProducer, trace.SpanKindConsumer}, []trace.SpanKind{send.SpanKind(), retry.SpanKind()})
		assert.Equal(t, send.SpanContext().SpanID(), retry.Links()[0].SpanContext.SpanID())
		assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: "declined"}, retry.Status())
		assert.Equal(t, map[string]any{
			"messaging.system": "warren", "messaging.operation.name": "process", "messaging.operation.type": "process",
			"messaging.destination.name": "work", "messaging.message.id": "order-7", "error.type": "*errors.errorString",
			"messaging.warren.routing_key": "work", "messaging.warren.attempt": int64(2), "messaging.warren.group": "ann",
		}, attributesOf(retry.Attributes()))
		assert.Subset(t, attributesOf(death.Attributes()), map[string]any{
			"messaging.warren.death.queue": "work", "messaging.warren.death.reason": string(warren.DeliveryLimit),
		})

		sent, handled := map[string]int64{"work": 1, "refund": 1, "": 1}, map[string]int64{"work *errors.errorString": 2, "dead": 1, "refund": 1}
		assert.Subset(t, r.metrics(), map[string]map[string]int64{
			"messaging.client.sent.messages": sent, "messaging.client.operation.duration": sent,
			"messaging.client.consumed.messages": handled, "messaging.process.duration": handled,
		})
	})
}

func TestTraceSurvivesARestart(t *testing.T) {
	r, path := newRig(t), filepath.Join(t.TempDir(), "warren.db")
	reopen := func() {
		require.NoError(t, r.Close())
		b, err := disk.Open(path, r.options...)
		require.NoError(t, err)
		r.Broker = b
	}
	reopen()
	r.declare(warren.Queue{Name: "work"})
	r.publish(t.Context(), "work")
	reopen()
	assert.Equal(t, map[string]int64{"work": 1}, r.metrics()["warren.queue.ready"])
	r.consume("work", ack)
	assert.Equal(t, []string{"send work", "send work > process work"}, r.paths())
	require.NoError(t, r.Close())
}

func TestSnoozeIsNotAnError(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.declare(warren.Queue{Name: "work"})
		r.consume("work", func(context.Context, warren.Message[string]) error {
			return fmt.Errorf("not yet: %w", warren.Snooze(time.Hour))
		})
		r.publish(t.Context(), "work")
		require.Len(t, r.paths(), 2)
		span := r.spans.Started()[1]
		assert.Equal(t, codes.Unset, span.Status().Code)
		assert.Equal(t, true, attributesOf(span.Attributes())["messaging.warren.snoozed"])
		assert.Equal(t, map[string]int64{"work": 1}, r.metrics()["messaging.process.duration"])
		assert.Equal(t, warren.QueueStats{Delayed: 1, Consumers: 1, Enqueued: 1}, r.Stats().Queues["work"])
	})
}

func TestErrorTypes(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx, broken := t.Context(), &fs.PathError{Err: fs.ErrNotExist}
		r.declare(warren.Queue{Name: "reject"}, warren.Queue{Name: "panic"}, warren.Queue{Name: "serve"}, warren.Queue{Name: "idle"})
		r.consume("reject", func(context.Context, warren.Message[string]) error { return warren.Reject(broken) })
		r.consume("panic", func(context.Context, warren.Message[string]) error { panic("oops") }, warren.Retry(time.Hour))
		_, err := warren.Serve(ctx, r, "serve", func(context.Context, warren.Message[string]) (int, error) { return 0, broken })
		require.NoError(t, err)

		r.publish(ctx, "reject")
		r.publish(ctx, "panic")
		require.NoError(t, warren.Publish(ctx, r, "", "reject", 7))
		require.ErrorIs(t, warren.Publish(ctx, r, "amq.topic", "a", 7, warren.Mandatory()), warren.ErrUnroutable)
		_, err = warren.Call[int](ctx, r, "", "serve", "")
		require.ErrorIs(t, err, broken)
		brief, cancel := context.WithTimeout(ctx, time.Millisecond)
		defer cancel()
		_, err = warren.Call[int](brief, r, "", "idle", "")
		require.ErrorIs(t, err, context.DeadlineExceeded)

		assert.Subset(t, r.metrics(), map[string]map[string]int64{
			"messaging.client.sent.messages": {
				"reject": 2, "panic": 1, "": 1, "amq.topic warren.ErrUnroutable": 1, "serve *warren.RemoteError": 1, "idle context.DeadlineExceeded": 1,
			},
			"messaging.client.consumed.messages": {
				"reject *fs.PathError": 1, "reject warren.ErrType": 1, "panic *warren.panicked": 1, "serve *fs.PathError": 1,
			},
		})
	})
}

func TestAMessageWithNoTraceStartsItsOwn(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.declare(warren.Queue{Name: "work"})
		ctx, startup := r.tracer.Start(t.Context(), "startup")
		_, err := warren.Consume(ctx, r, "work", ack)
		require.NoError(t, err)
		startup.End()
		r.publish(t.Context(), "work")
		assert.Equal(t, []string{"startup", "send work", "process work"}, r.paths())
	}, warrenotel.WithPropagator(propagation.Baggage{}))
}

func TestACallersTraceHeadersAreKept(t *testing.T) {
	const id, parent = "0af7651916cd43dd8448eb211c80319c", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	inBubble(t, func(t *testing.T, r *rig) {
		r.declare(warren.Queue{Name: "work"})
		bag, err := baggage.Parse("tenant=acme")
		require.NoError(t, err)
		ctx, request := r.tracer.Start(baggage.ContextWithBaggage(t.Context(), bag), "request")
		r.publish(ctx, "work", warren.Header("traceparent", parent))
		request.End()
		r.publish(t.Context(), "work", warren.Header("traceparent", []byte(parent)), warren.Header("tracestate", "a=b"))

		waiting, err := r.Peek("work", 2)
		require.NoError(t, err)
		assert.Equal(t, map[string]any{"traceparent": parent, "baggage": "tenant=acme"}, waiting[0].Properties().Headers)
		assert.Equal(t, map[string]any{"traceparent": []byte(parent), "tracestate": "a=b"}, waiting[1].Properties().Headers)

		r.consume("work", ack)
		require.Equal(t, []string{"request", "request > send work", "send work", "process work", "process work"}, r.paths())
		spans := r.spans.Started()
		for _, s := range spans[1:] {
			assert.Equal(t, id, s.Links()[0].SpanContext.TraceID().String())
		}
		for _, s := range spans[2:] {
			assert.Equal(t, "b7ad6b7169203331", s.Parent().SpanID().String())
		}
	}, warrenotel.WithPropagator(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})))
}

func TestAMalformedTraceparentIsReplaced(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.declare(warren.Queue{Name: "work"})
		r.publish(t.Context(), "work", warren.Header("traceparent", "00-0"), warren.Header("tracestate", "a=b"))
		waiting, err := r.Peek("work", 1)
		require.NoError(t, err)
		assert.Contains(t, waiting[0].Header("traceparent"), r.spans.Started()[0].SpanContext().SpanID().String())
		assert.Nil(t, waiting[0].Header("tracestate"))
	})
}

func TestGlobalProvidersAreTheDefault(t *testing.T) {
	r := newRig(t)
	r.reader = sdkmetric.NewManualReader()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans)))
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader)))
	otel.SetTextMapPropagator(propagation.Baggage{})
	defer otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator())
	require.NoError(t, r.Close())
	r.Broker = warren.New(warrenotel.Instrument(warrenotel.Option{}, warrenotel.WithTracerProvider(nil)))

	r.declare(warren.Queue{Name: "work"})
	r.consume("work", func(ctx context.Context, _ warren.Message[string]) error {
		assert.Equal(t, "tenant=acme", baggage.FromContext(ctx).String())
		return nil
	})
	bag, err := baggage.Parse("tenant=acme")
	require.NoError(t, err)
	r.publish(baggage.ContextWithBaggage(t.Context(), bag), "work")
	assert.Equal(t, []string{"send work", "send work > process work"}, r.paths())
	assert.Equal(t, map[string]int64{"work": 1}, r.metrics()["warren.queue.acked"])
}

func BenchmarkPublishAndHandle(b *testing.B) {
	meters := warrenotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())))
	sampling := func(s sdktrace.Sampler) warren.Option {
		return warrenotel.Instrument(meters, warrenotel.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSampler(s))))
	}
	for _, c := range []struct {
		name   string
		option warren.Option
	}{{"off", warren.Option{}}, {"unsampled", sampling(sdktrace.NeverSample())}, {"sampled", sampling(sdktrace.AlwaysSample())}} {
		b.Run(c.name, func(b *testing.B) {
			ctx, broker := b.Context(), warren.New(c.option)
			require.NoError(b, broker.Declare(ctx, warren.Queue{Name: "work", MaxLength: 1000, Overflow: warren.Block}))
			_, err := warren.Consume(ctx, broker, "work", ack)
			require.NoError(b, err)
			b.ReportAllocs()
			for b.Loop() {
				if err := warren.Publish(ctx, broker, "", "work", "body"); err != nil {
					b.Fatal(err)
				}
			}
			require.NoError(b, broker.Shutdown(ctx))
		})
	}
}

func TestBytesThatAreNotTextDoNotReachAnExporter(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		const binary = "a\xffb"
		r.declare(warren.Queue{Name: binary, DeadLetter: warren.Route{Key: "dead"}}, warren.Queue{Name: "dead"})
		r.consume(binary, func(context.Context, warren.Message[string]) error { return warren.Reject(errors.New(binary)) })
		r.consume("dead", ack)
		r.publish(t.Context(), binary, warren.Group(binary), warren.WithProperties(warren.Properties{ID: binary, CorrelationID: binary}))
		require.Len(t, r.paths(), 3)
		for _, s := range r.spans.Ended() {
			assert.NotContains(t, fmt.Sprint(s.Name(), s.Status(), attributesOf(s.Attributes())), "\xff")
		}
		assert.Contains(t, r.metrics()["warren.queue.enqueued"], "a\uFFFDb")
	})
}
