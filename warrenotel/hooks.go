package warrenotel

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
)

// telemetry is shared by all buses that were given the same option.
type telemetry struct {
	tracer          trace.Tracer
	propagator      propagation.TextMapPropagator
	destinations    destinations
	sends, handlers instruments
}

func newTelemetry(tracer trace.Tracer, meter metric.Meter, propagator propagation.TextMapPropagator) *telemetry {
	return &telemetry{
		tracer: tracer, propagator: propagator,
		sends: newInstruments(meter,
			"messaging.client.sent.messages", "Number of messages producer attempted to send to the broker.",
			"messaging.client.operation.duration", "Duration of messaging operation initiated by a producer or consumer client."),
		handlers: newInstruments(meter,
			"messaging.client.consumed.messages", "Number of messages that were delivered to the application.",
			"messaging.process.duration", "Duration of processing operation."),
	}
}

// hooksFor returns one bus's hooks. node returns nil unless the bus is on RabbitMQ.
func (t *telemetry) hooksFor(node func() *bridge.Node) warren.Hooks {
	h := hooks{t, node}
	return warren.Hooks{Publish: h.publish, Handle: h.handle, HandleBatch: h.handleBatch}
}

type hooks struct {
	*telemetry
	node func() *bridge.Node
}

// extract returns ctx with the baggage and the span that are in a message's headers,
// and without a span if they have none.
func (h hooks) extract(ctx context.Context, from propagation.TextMapCarrier) context.Context {
	if trace.SpanContextFromContext(ctx).IsValid() {
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	}
	return h.propagator.Extract(ctx, from)
}

// withLink adds a link to a span's options, unless there is nothing to link to.
func withLink(start []trace.SpanStartOption, to trace.SpanContext) []trace.SpanStartOption {
	if !to.IsValid() {
		return start
	}
	return append(slices.Clip(start), trace.WithLinks(trace.Link{SpanContext: to}))
}

func (h hooks) publish(ctx context.Context, to warren.Route, p *warren.Properties, next func(context.Context) error) error {
	name, began, node := cmp.Or(to.Exchange, to.Key), time.Now(), h.node()
	d, isNew := h.destinations.find(name)
	var given trace.SpanContext // by the caller, in the headers
	if len(p.Headers) > 0 {
		extracted := h.extract(ctx, headers(p.Headers))
		given = trace.SpanContextFromContext(extracted)
		if !trace.SpanContextFromContext(ctx).IsValid() {
			ctx = extracted
		}
	}
	op := d.send.on(node)
	ctx, span := h.tracer.Start(ctx, op.spanName, withLink(op.start, given)...)
	defer span.End()
	if span.IsRecording() {
		span.SetAttributes(describe(to, p, node)...)
	}
	if given.IsValid() {
		h.propagator.Inject(trace.ContextWithSpanContext(ctx, given), missingHeaders{p.Headers})
	} else {
		if span.SpanContext().IsValid() {
			delete(p.Headers, "tracestate") // it would pass for part of the new traceparent
		}
		h.propagator.Inject(ctx, headers(p.Headers))
	}

	err := next(ctx)
	// Mistyped names must not use up maxDestinations.
	if isNew && (errors.Is(err, warren.ErrNotFound) || h.destinations.add(name, d) == other) {
		op = other.send.on(node)
	}
	h.sends.record(ctx, span, op, began, 1, err)
	return err
}

func (h hooks) handle(ctx context.Context, m warren.Message[any], next func(context.Context) error) error {
	name, began, node := m.Queue(), time.Now(), h.node()
	if isAnonymous(name) {
		name = cmp.Or(m.Exchange(), name) // a subscriber is known by what it subscribes to
	}
	op := h.destinations.findOrAdd(name).process.on(node)
	// The parent is the sender's span, not the one in which Consume was called.
	ctx = h.extract(ctx, received{m})
	ctx, span := h.tracer.Start(ctx, op.spanName, withLink(op.start, trace.SpanContextFromContext(ctx))...)
	defer span.End()
	if span.IsRecording() {
		p := m.Properties()
		attributes := append(describe(warren.Route{Exchange: m.Exchange(), Key: m.Key()}, &p, node), attemptKey.Int(m.Attempt()))
		if deaths := m.Deaths(); len(deaths) > 0 {
			attributes = appendText(attributes, deathQueueKey, deaths[0].Queue)
			attributes = appendText(attributes, deathReasonKey, string(deaths[0].Reason))
		}
		span.SetAttributes(appendText(attributes, groupKey, m.Group())...)
	}

	err := next(ctx)
	h.handlers.record(ctx, span, op, began, 1, unlessSnooze(span, err))
	return err
}

// handleBatch starts a trace of its own, with a link to each sender's span, since a
// span has only one parent.
func (h hooks) handleBatch(ctx context.Context, batch []warren.Message[any], next func(context.Context) error) error {
	if len(batch) == 1 {
		return h.handle(ctx, batch[0], next)
	}
	began, op := time.Now(), h.destinations.findOrAdd(batch[0].Queue()).process.on(h.node())
	links := make([]trace.Link, 0, len(batch))
	for _, m := range batch {
		if sender := trace.SpanContextFromContext(h.extract(ctx, received{m})); sender.IsValid() {
			links = append(links, trace.Link{SpanContext: sender, Attributes: appendText(nil, messageIDKey, m.ID())})
		}
	}
	start := append(slices.Clip(op.start), trace.WithNewRoot(), trace.WithLinks(links...), trace.WithAttributes(batchCountKey.Int(len(batch))))
	ctx, span := h.tracer.Start(ctx, op.spanName, start...)
	defer span.End()

	err := next(ctx)
	h.handlers.record(ctx, span, op, began, len(batch), unlessSnooze(span, err))
	return err
}

// unlessSnooze returns a handler's error if it is a failure, and notes a snooze on span.
func unlessSnooze(span trace.Span, err error) error {
	if isSnooze(err) {
		span.SetAttributes(snoozedKey.Bool(true))
		return nil
	}
	return err
}

// describe returns the attributes that have too many values for metrics.
func describe(route warren.Route, p *warren.Properties, node *bridge.Node) []attribute.KeyValue {
	attributes := appendText(make([]attribute.KeyValue, 0, 3), exchangeKey, route.Exchange)
	attributes = appendText(attributes, routingKeyKey, route.Key)
	if node != nil {
		attributes = appendText(attributes, rabbitMQRoutingKeyKey, route.Key)
	}
	attributes = appendText(attributes, messageIDKey, p.ID)
	return appendText(attributes, conversationIDKey, p.CorrelationID)
}

func appendText(attributes []attribute.KeyValue, key attribute.Key, text string) []attribute.KeyValue {
	if text == "" {
		return attributes
	}
	return append(attributes, key.String(asText(text)))
}

// asText makes s valid UTF-8. Names and IDs may hold any bytes, and one such string
// fails an OTLP exporter's whole batch.
func asText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
