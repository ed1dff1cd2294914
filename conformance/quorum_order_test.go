package conformance

import (
	"maps"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// asQuorum adds the queue type to args.
func asQuorum(args amqp.Table) amqp.Table {
	all := amqp.Table{"x-queue-type": "quorum"}
	maps.Copy(all, args)
	return all
}

// requeueInTurn waits for each message to be back before it requeues the next.
func (c *client) requeueInTurn(queue string, deliveries ...amqp.Delivery) {
	c.t.Helper()
	for _, d := range deliveries {
		before := c.depth(queue)
		require.NoError(c.t, d.Reject(true))
		c.awaitDepth(queue, before+1)
	}
}

func TestQuorumQueueServesRequeuedMessagesFirstInTheOrderOfTheirReturn(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q := c.queue(asQuorum(nil))
	c.send(q, "1", "2", "3", "4")
	held := c.getN(q, 3)
	c.publish("", q, ranked("high", 9))

	c.requeueInTurn(q, held[2], held[0], held[1])

	require.Equal(t, []string{"3", "1", "2", "high", "4"}, c.drain(q))
}

func TestQuorumQueueWithNoDeliveryLimitRequeuesToTheBackAtNormalPriority(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q := c.queue(asQuorum(amqp.Table{"x-delivery-limit": -1}))
	c.publish("", q, ranked("high", 9), text("1"), text("2"))

	c.requeueInTurn(q, c.get(q))
	c.send(q, "3")

	got := c.getN(q, 4)
	require.Equal(t, []string{"1", "2", "high", "3"}, bodies(got))
	require.Equal(t, uint8(9), got[2].Priority)
}

func TestQuorumQueueWithNoDeliveryLimitServesAClosedChannelsMessagesFirst(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q, other := c.queue(asQuorum(amqp.Table{"x-delivery-limit": -1})), c.channel()
	c.send(q, "1", "2", "3")
	other.prefetch(2)
	other.consume(q, nil).expect("1", "2")

	require.NoError(t, other.Close())
	c.awaitDepth(q, 3)

	require.Equal(t, []string{"1", "2", "3"}, c.drain(q))
}

func TestRequeuedMessageTakesNoTurnInAQuorumQueuesCycle(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q := c.queue(asQuorum(nil))
	c.publish("", q, text("n"), ranked("h1", 5), ranked("h2", 5), ranked("h3", 5))

	c.requeueInTurn(q, c.get(q))

	require.Equal(t, []string{"h1", "h2", "n", "h3"}, c.drain(q))
}
