package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

var quorumArgs = amqp.Table{"x-queue-type": "quorum"}

func (c *client) awaitConsumers(queue string, want int) {
	c.t.Helper()
	eventually(c.t, "the count of consumers", func() bool { return c.inspect(queue).Consumers == want })
}

func TestQuorumQueueCountsWhoeverHoldsAMessageAsAConsumer(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q := c.queue(quorumArgs)
	c.send(q, "got", "consumed")

	got := c.get(q)
	require.Equal(t, 1, c.inspect(q).Consumers)
	con := c.consume(q, nil)
	consumed := con.next()
	c.cancel(con)
	require.Equal(t, 2, c.inspect(q).Consumers)

	require.NoError(t, got.Ack(false))
	c.awaitConsumers(q, 1)
	require.NoError(t, consumed.Ack(false))
	c.awaitConsumers(q, 0)
}

func TestQuorumQueueCountsOnlyItsActiveConsumer(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q := c.queue(amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true})

	c.consume(q, nil)
	c.consume(q, nil)

	require.Equal(t, 1, c.inspect(q).Consumers)
}

func TestQuorumQueueAppliesPrefetchToAnAutoAckConsumer(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q, holder := c.queue(quorumArgs), c.channel()
	c.send(q, "1", "2")
	holder.consume(q, nil).expect("1", "2")
	low := c.consume(q, amqp.Table{"x-priority": -1})
	c.prefetch(1)
	high := c.consumeAutoAck(q)

	require.NoError(t, holder.Close())

	high.expect("1")
	low.expect("2")
	c.send(q, "3")
	high.expect("3")
}

func TestQuorumQueueTakesBackAClosedChannelsMessagesConsumerByConsumer(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q, worker := c.queue(quorumArgs), c.channel()
	c.send(q, "got")
	worker.get(q)
	older, younger := worker.consume(q, nil), worker.consume(q, nil)
	c.send(q, "older 1", "younger", "older 2")
	older.expect("older 1", "older 2")
	younger.expect("younger")

	require.NoError(t, worker.Close())

	c.awaitDepth(q, 4)
	require.Equal(t, []string{"older 1", "older 2", "younger", "got"}, c.drain(q))
}
