package sdktest

import (
	"context"
	"crypto/rand"
	"os"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"

	"github.com/warren/warren"
	"github.com/warren/warren/rabbitmq"
	"github.com/warren/warren/warrentest"
)

func TestARabbitMQBusNamesItsSystemAndServer(t *testing.T) {
	url := os.Getenv("WARREN_TEST_RABBITMQ")
	if url == "" {
		url = warrentest.New(t).URL()
	}
	uri, err := amqp.ParseURI(url)
	require.NoError(t, err)
	ctx, r, queue := t.Context(), newRig(t), warren.Queue{Name: "otel-" + rand.Text()}
	bus, err := rabbitmq.Dial(ctx, rabbitmq.Config{URLs: []string{url}, Options: r.options})
	require.NoError(t, err)
	defer bus.Close()
	require.NoError(t, bus.Declare(ctx, queue))
	defer func() { assert.NoError(t, bus.Delete(ctx, queue)) }()

	require.NoError(t, warren.Publish(ctx, bus, "", queue.Name, "body"))
	handled := make(chan struct{})
	consumer, err := warren.Consume(ctx, bus, queue.Name, func(context.Context, warren.Message[string]) error {
		close(handled)
		return nil
	})
	require.NoError(t, err)
	<-handled
	require.NoError(t, consumer.Stop(ctx))

	want := []attribute.KeyValue{semconv.MessagingSystemRabbitMQ, semconv.ServerAddress(uri.Host), semconv.ServerPort(uri.Port)}
	require.Equal(t, []string{"send " + queue.Name, "send " + queue.Name + " > process " + queue.Name}, r.paths())
	for _, s := range r.spans.Ended() {
		assert.Subset(t, s.Attributes(), want)
		assert.Contains(t, s.Attributes(), semconv.MessagingRabbitMQDestinationRoutingKey(queue.Name))
	}
	var collected metricdata.ResourceMetrics
	require.NoError(t, r.reader.Collect(ctx, &collected))
	var counters int
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok {
			assert.Subset(t, sum.DataPoints[0].Attributes.ToSlice(), want, m.Name)
			counters++
		}
	}
	assert.Equal(t, 2, counters, "sent and consumed")

	// The broker has the same option, and is still itself.
	r.declare(queue)
	r.publish(ctx, queue.Name)
	local := attributesOf(r.spans.Ended()[2].Attributes())
	assert.Equal(t, "warren", local["messaging.system"])
	assert.NotContains(t, local, "server.address")
}
