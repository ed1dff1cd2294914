package main

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren"
	"github.com/warren/warren/warrenotel"
)

func init() {
	registerTracing("not-sampled", sdktrace.NeverSample())
	registerTracing("sampled", sdktrace.AlwaysSample())
}

func registerTracing(name string, sampler sdktrace.Sampler) {
	with := func(run func(trace.TracerProvider) []float64) func() []float64 {
		return func() []float64 {
			return run(sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler), sdktrace.WithSyncer(tracetest.NewNoopExporter())))
		}
	}
	register(benchmark{
		name: "tracing/" + name, about: "flow/1-to-1 with a span at each end, and no metrics", metrics: perMessage,
		contenders: []contender{{name: "warren", run: with(instrumented)}, {"the same spans by hand", with(tracedByHand), []float64{1.2}}},
	})
}

// traced times a flow. handle returns the context that has the handler's span.
func traced(b *warren.Broker, publish func(*warren.Publisher[event], event), handle func(context.Context, warren.Message[event]) context.Context) []float64 {
	defer b.Close()
	f := flow{1, 1, 1}
	n, arrived := f.expecting(million / 2)
	check(b.Declare(ctx, warren.Queue{Name: "events"}))
	must(warren.Consume(ctx, b, "events", func(ctx context.Context, m warren.Message[event]) error {
		expect("has a span", trace.SpanContextFromContext(handle(ctx, m)).IsValid(), true)
		arrived.add(m.Body.N)
		return nil
	}))
	p := warren.NewPublisher[event](b, "", "events")
	return f.time(n, arrived, func(i int) { publish(p, event{N: i}) })
}

func instrumented(tracers trace.TracerProvider) []float64 {
	b := warren.New(warrenotel.Instrument(warrenotel.WithTracerProvider(tracers), warrenotel.WithMeterProvider(noop.NewMeterProvider())))
	return traced(b,
		func(p *warren.Publisher[event], e event) { check(p.Publish(ctx, e)) },
		func(ctx context.Context, _ warren.Message[event]) context.Context { return ctx })
}

func tracedByHand(tracers trace.TracerProvider) []float64 {
	const traceparent = "traceparent"
	tracer, propagator := tracers.Tracer("bench"), propagation.TraceContext{}
	attributesOf := func(operation string) trace.SpanStartOption {
		return trace.WithAttributes(attribute.String("messaging.system", "warren"), attribute.String("messaging.destination.name", "events"),
			attribute.String("messaging.operation.type", operation), attribute.String("messaging.operation.name", operation))
	}
	sending := []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindProducer), attributesOf("send")}
	consumer, processing, routingKey := trace.WithSpanKind(trace.SpanKindConsumer), attributesOf("process"), attribute.Key("messaging.warren.routing_key")

	publish := func(p *warren.Publisher[event], e event) {
		ctx, span := tracer.Start(ctx, "send events", sending...)
		defer span.End()
		if span.IsRecording() {
			span.SetAttributes(routingKey.String("events"))
		}
		carrier := propagation.MapCarrier{}
		propagator.Inject(ctx, carrier)
		check(p.Publish(ctx, e, warren.Header(traceparent, carrier[traceparent])))
	}
	handle := func(ctx context.Context, m warren.Message[event]) context.Context {
		ctx = propagator.Extract(ctx, propagation.MapCarrier{traceparent: m.Header(traceparent).(string)})
		ctx, span := tracer.Start(ctx, "process events", consumer, processing, trace.WithLinks(trace.LinkFromContext(ctx)))
		defer span.End()
		if span.IsRecording() {
			span.SetAttributes(routingKey.String(m.Key()), attribute.Int("messaging.warren.attempt", m.Attempt()))
		}
		return ctx
	}
	return traced(warren.New(), publish, handle)
}
