package warrenotel_test

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren"
	"github.com/warren/warren/warrenotel"
)

func ExampleInstrument() {
	b := warren.New(warrenotel.Instrument()) // with the global providers
	if err := b.Declare(context.Background(), warren.Queue{Name: "emails"}); err != nil {
		log.Fatal(err)
	}

	// A tracer or an HTTP middleware would make this context.
	request := trace.ContextWithSpanContext(context.Background(),
		trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{0xab}, SpanID: trace.SpanID{1}}))
	if err := warren.Publish(request, b, "", "emails", "welcome"); err != nil {
		log.Fatal(err)
	}

	_, err := warren.Consume(context.Background(), b, "emails", func(ctx context.Context, m warren.Message[string]) error {
		fmt.Println(m.Body, "in trace", trace.SpanContextFromContext(ctx).TraceID())
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := b.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output: welcome in trace ab000000000000000000000000000000
}
