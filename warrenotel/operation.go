package warrenotel

import (
	"context"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/internal/bridge"
)

// operation is a send to, or a process from, one destination. It holds what their
// spans and measurements share, so that a message need not build it again.
type operation struct {
	spanName   string
	kind       trace.SpanKind
	attributes []attribute.KeyValue // messaging.system comes first
	start      []trace.SpanStartOption
	succeeded  labels
}

func newOperation(spanName string, kind trace.SpanKind, attributes ...attribute.KeyValue) *operation {
	start := []trace.SpanStartOption{trace.WithSpanKind(kind), trace.WithAttributes(attributes...)}
	return &operation{spanName, kind, attributes, start, labelsOf(attributes...)}
}

// on returns op for a RabbitMQ node, or op itself if there is none. The result is
// not cached, since it costs little beside a trip over the network.
func (op *operation) on(node *bridge.Node) *operation {
	if node == nil {
		return op
	}
	remote := []attribute.KeyValue{systemKey.String("rabbitmq"), serverAddressKey.String(node.Host), serverPortKey.Int(node.Port)}
	return newOperation(op.spanName, op.kind, append(remote, op.attributes[1:]...)...)
}

// labels are one set of attributes, in the forms that instruments take.
type labels struct {
	add    []metric.AddOption
	record []metric.RecordOption
}

func labelsOf(attributes ...attribute.KeyValue) labels {
	set := metric.WithAttributeSet(attribute.NewSet(slices.Clone(attributes)...))
	return labels{[]metric.AddOption{set}, []metric.RecordOption{set}}
}

// instruments count and time one kind of operation.
type instruments struct {
	count    metric.Int64Counter
	duration metric.Float64Histogram
}

func newInstruments(meter metric.Meter, countName, countDescription, durationName, durationDescription string) instruments {
	// The conventions advise these from 5 ms up, but in memory most operations are quicker.
	buckets := metric.WithExplicitBucketBoundaries(
		0.00001, 0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
	count, err := meter.Int64Counter(countName, metric.WithUnit(messagesUnit), metric.WithDescription(countDescription))
	report(err)
	duration, err := meter.Float64Histogram(durationName, metric.WithUnit("s"), metric.WithDescription(durationDescription), buckets)
	report(err)
	return instruments{count, duration}
}

// record puts the outcome of an operation on its span and in the metrics.
func (i instruments) record(ctx context.Context, span trace.Span, op *operation, began time.Time, messages int, err error) {
	with := op.succeeded
	if err != nil {
		kind := errorTypeKey.String(errorType(err))
		span.SetAttributes(kind)
		span.SetStatus(codes.Error, asText(err.Error()))
		with = labelsOf(append(slices.Clip(op.attributes), kind)...)
	}
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // older SDKs drop what is measured with an ended context
	}
	i.count.Add(ctx, int64(messages), with.add...)
	i.duration.Record(ctx, time.Since(began).Seconds(), with.record...)
}
