// Package sdktest tests warrenotel with the OpenTelemetry SDK. It is a module of its
// own, so that programs that use warren do not depend on the SDK.
package sdktest

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/warrenotel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a broker whose spans and metrics are kept in memory.
type rig struct {
	*warren.Broker
	t       *testing.T
	options []warren.Option
	tracer  trace.Tracer
	spans   *tracetest.SpanRecorder
	reader  *sdkmetric.ManualReader
}

func newRig(t *testing.T, opts ...warrenotel.Option) *rig {
	r := &rig{t: t, spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	opts = append(opts, warrenotel.WithTracerProvider(tracers), warrenotel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))))
	r.tracer, r.options = tracers.Tracer("test"), []warren.Option{warrenotel.Instrument(opts...), warren.WithLogger(slog.New(slog.DiscardHandler))}
	r.Broker = warren.New(r.options...)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func inBubble(t *testing.T, test func(*testing.T, *rig), opts ...warrenotel.Option) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, opts...)) })
}

func (r *rig) declare(defs ...warren.Definition) {
	require.NoError(r.t, r.Declare(r.t.Context(), defs...))
}

func (r *rig) publish(ctx context.Context, queue string, opts ...warren.PublishOption) {
	require.NoError(r.t, warren.Publish(ctx, r, "", queue, "body", opts...))
}

func (r *rig) consume(queue string, h warren.Handler[string], opts ...warren.ConsumeOption) {
	_, err := warren.Consume(r.t.Context(), r, queue, h, opts...)
	require.NoError(r.t, err)
}

func ack(context.Context, warren.Message[string]) error { return nil }

// paths lists each span after its ancestors, once the handlers are done.
func (r *rig) paths() (paths []string) {
	require.NoError(r.t, r.Idle(r.t.Context()))
	byID := make(map[trace.SpanID]string)
	for _, s := range r.spans.Started() {
		path := strings.TrimPrefix(byID[s.Parent().SpanID()]+" > "+s.Name(), " > ")
		byID[s.SpanContext().SpanID()], paths = path, append(paths, path)
	}
	require.Len(r.t, r.spans.Ended(), len(paths))
	return paths
}

func attributesOf(kvs []attribute.KeyValue) map[string]any {
	found := make(map[string]any)
	for _, kv := range kvs {
		found[string(kv.Key)] = kv.Value.AsInterface()
	}
	return found
}

// metrics returns each metric's values, or a histogram's counts, by destination and error.
func (r *rig) metrics() map[string]map[string]int64 {
	var collected metricdata.ResourceMetrics
	require.NoError(r.t, r.reader.Collect(r.t.Context(), &collected))
	all := make(map[string]map[string]int64)
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			series := make(map[string]int64)
			put := func(set attribute.Set, n int64) {
				name, _ := set.Value("messaging.destination.name")
				kind, _ := set.Value("error.type")
				key := strings.TrimSpace(name.AsString() + " " + kind.AsString())
				_, again := series[key]
				require.False(r.t, again, "%s has other attributes that vary", m.Name)
				series[key] = n
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					put(p.Attributes, p.Value)
				}
			case metricdata.Gauge[int64]:
				for _, p := range data.DataPoints {
					put(p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					put(p.Attributes, int64(p.Count))
				}
			}
			all[m.Name] = series
		}
	}
	return all
}
