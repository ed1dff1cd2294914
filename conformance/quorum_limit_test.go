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
