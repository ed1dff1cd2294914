// Package warrenotel gives a bus OpenTelemetry spans and metrics, by the semantic
// conventions for messaging.
//
//	broker := warren.New(warrenotel.Instrument())
//
// The trace travels in the message's headers, so it follows the message through
// delays, retries, dead-lettering, calls and restarts.
package warrenotel

import (
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
)

// ScopeName is the instrumentation scope of the spans and metrics.
const ScopeName = "github.com/warren/warren/warrenotel"

// Option configures Instrument.
type Option struct{ apply func(*settings) }

type settings struct {
	tracers    trace.TracerProvider
	meters     metric.MeterProvider
	propagator propagation.TextMapPropagator
}

// WithTracerProvider replaces the global provider of spans.
func WithTracerProvider(p trace.TracerProvider) Option {
	return Option{func(s *settings) { s.tracers = p }}
}

// WithMeterProvider replaces the global provider of metrics.
func WithMeterProvider(p metric.MeterProvider) Option {
	return Option{func(s *settings) { s.meters = p }}
}

// WithPropagator sets what is written to headers and read from them. The default
// is W3C Trace Context together with the global propagator, if one is set.
func WithPropagator(p propagation.TextMapPropagator) Option {
	return Option{func(s *settings) { s.propagator = p }}
}

// Instrument returns an option for any bus. It traces and measures each publish
// and handler call of the typed API and, on a [warren.Broker], reports the queues'
// Stats until the broker closes. Problems with an instrument go to [otel.Handle].
func Instrument(opts ...Option) warren.Option {
	var s settings
	for _, o := range opts {
		if o.apply != nil {
			o.apply(&s)
		}
	}
	if s.tracers == nil {
		s.tracers = otel.GetTracerProvider()
	}
	if s.meters == nil {
		s.meters = otel.GetMeterProvider()
	}
	if s.propagator == nil {
		s.propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, otel.GetTextMapPropagator())
	}
	meter := s.meters.Meter(ScopeName, metric.WithSchemaURL(schemaURL))
	t := newTelemetry(s.tracers.Tracer(ScopeName, trace.WithSchemaURL(schemaURL)), meter, s.propagator)
	opened := func(bus any) (closed func()) {
		if b, ok := bus.(*warren.Broker); ok {
			return observe(b, meter, &t.destinations)
		}
		return nil
	}
	hooks := func(node func() *bridge.Node) any { return t.hooksFor(node) }
	option, _ := bridge.Root.Option(bridge.Extension{Opened: opened, Hooks: hooks}).(warren.Option)
	return option
}

func report(err error) {
	if err != nil {
		otel.Handle(err)
	}
}
