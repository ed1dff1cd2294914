package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

func TestQuorumQueueDropsARequeuedMessageThatOverfillsIt(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q, dead := c.deadLettering(asQuorum(amqp.Table{"x-max-length": 2}))
	c.send(q, "1")
	held := c.get(q)
	c.send(q, "2", "3")

	require.NoError(t, held.Reject(true))

	d := c.get(dead)
	require.Equal(t, "1", string(d.Body))
	require.Equal(t, []death{{q, "maxlen", 1}}, history(t, d))
	require.Equal(t, []string{"2", "3"}, c.drain(q))
}

func TestQuorumQueueDeliversARequeuedMessageBeforeItAppliesItsLimit(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q := c.queue(asQuorum(amqp.Table{"x-max-length": 1}))
	c.prefetch(1)
	con := c.consume(q, nil)
	c.send(q, "1", "2")

	require.NoError(t, con.expect("1")[0].Reject(true))

	con.expect("1")
	require.Equal(t, []string{"2"}, c.drain(q))
}

func TestDroppedHeadTakesItsTurnInAQuorumQueuesCycle(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q := c.queue(asQuorum(amqp.Table{"x-max-length": 3}))

	c.publish("", q, text("n"), ranked("h1", 5), ranked("h2", 5), ranked("h3", 5))

	require.Equal(t, []string{"h2", "n", "h3"}, c.drain(q))
}

// overfill publishes until a quorum queue refuses, and counts what it took.
func (c *client) overfill(queue, body string) (taken int) {
	c.t.Helper()
	for c.confirmed("", queue, false, text(body)) {
		taken++
		c.depth(queue) // by its answer, RabbitMQ's channel has heard that the queue is full
	}
	return taken
}

func TestQuorumQueueRejectsPublishesOnlyOnceItIsOverItsLimit(t *testing.T) {
	t.Parallel()
	for limit, want := range map[string]int{"x-max-length": 6, "x-max-length-bytes": 3} {
		c := connect(t)
		q := c.queue(asQuorum(amqp.Table{limit: 5, "x-overflow": "reject-publish"}))

		require.Equal(t, want, c.overfill(q, "xx"), limit)
		require.Equal(t, want, c.depth(q), limit)
	}
}

func TestQuorumQueueRejectsPublishesUntilItIsDownToFourFifths(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q := c.queue(asQuorum(amqp.Table{"x-max-length": 10, "x-overflow": "reject-publish"}))
	require.Equal(t, 11, c.overfill(q, "m"))

	c.getN(q, 2)
	c.awaitDepth(q, 9)
	require.False(t, c.confirmed("", q, false, text("early")))

	c.get(q)
	eventually(t, "an ack", func() bool { return c.confirmed("", q, false, text("m")) })
	require.Equal(t, 9, c.depth(q))
}

func TestQuorumQueueThatRejectsPublishesTakesEveryDeadLetter(t *testing.T) {
	t.Parallel()
	c := connect(t)
	dead := c.queue(asQuorum(amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"}))
	q := c.queue(amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
	c.overfill(dead, "m")

	c.send(q, "1", "2")

	c.awaitDepth(dead, 4)
}
