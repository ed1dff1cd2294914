package conformance

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/amqp/wire"
)

func TestHoldingADeliveryPastTheConsumerTimeoutClosesTheChannel(t *testing.T) {
	t.Parallel()
	const rabbitMQTick = time.Minute // it looks no more often than this
	q, r := unique("queue"), connectRaw(t)
	r.call(wire.Method{ID: wire.QueueDeclare, Queue: q, Exclusive: true, Args: amqp.Table{"x-consumer-timeout": int32(200)}}, wire.QueueDeclareOk)
	r.call(wire.Method{ID: wire.BasicConsume, Queue: q}, wire.BasicConsumeOk)
	start := time.Now()
	r.Send(publishTo(q))
	r.expect(wire.BasicDeliver)

	closed, _ := r.Next(rabbitMQTick + patience)

	require.Equal(t, wire.Method{
		ID: wire.ChannelClose, Code: 406,
		Text: "PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out. Timeout value used: 200 ms. " +
			"This timeout value can be configured, see consumers doc guide to learn more",
	}, closed.Method)
	requireElapsed(t, start, 200*time.Millisecond)
	r.call(wire.Method{ID: wire.ChannelOpen}, wire.ChannelOpenOk)
	require.True(t, r.call(wire.Method{ID: wire.BasicGet, Queue: q}, wire.BasicGetOk).Redelivered)
}

func TestConsumerTimeoutIsNotComparedWhenAQueueIsDeclaredAgain(t *testing.T) {
	t.Parallel()
	c := connect(t)
	c.declareQueue(c.queue(amqp.Table{"x-consumer-timeout": 60_000}), amqp.Table{"x-consumer-timeout": "odd"})
}
