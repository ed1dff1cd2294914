package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

func (c *client) singleActiveQueue(queueType string) string {
	c.t.Helper()
	return c.queue(amqp.Table{"x-queue-type": queueType, "x-single-active-consumer": true})
}

func (c *client) consumeAt(queue string, priority int) *consumer {
	c.t.Helper()
	return c.consume(queue, amqp.Table{"x-priority": priority})
}

func TestSingleActiveConsumerIsSucceededByTheOldestOfTheHighestPriority(t *testing.T) {
	t.Parallel()
	for _, queueType := range []string{"classic", "quorum"} {
		c := connect(t)
		q := c.singleActiveQueue(queueType)
		active := c.consumeAt(q, 9)
		c.consumeAt(q, 1)
		successor := c.consumeAt(q, 5)
		c.consumeAt(q, 5)

		c.cancel(active)
		c.send(q, "m")

		successor.expect("m")
	}
}

func TestQuorumQueuePrefersASuccessorWithALargerPrefetch(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q := c.singleActiveQueue("quorum")
	c.prefetch(1)
	active := c.consume(q, nil)
	c.consume(q, nil)
	c.prefetch(2)
	successor := c.consume(q, nil)
	c.send(q, "1")
	active.expect("1")

	c.cancel(active)
	c.send(q, "2")

	successor.expect("2")
}

func TestHigherPriorityDisplacesAnIdleActiveConsumerOnlyOnAQuorumQueue(t *testing.T) {
	t.Parallel()
	for queueType, winner := range map[string]int{"classic": 0, "quorum": 1} {
		c := connect(t)
		q := c.singleActiveQueue(queueType)
		byPriority := []*consumer{c.consumeAt(q, 0), c.consumeAt(q, 1)}

		c.send(q, "m")

		byPriority[winner].expect("m")
	}
}

func TestDisplacedConsumerFirstSettlesWhatItHolds(t *testing.T) {
	t.Parallel()
	for name, finish := range map[string]func(*client, *consumer, amqp.Delivery){
		"ack":    func(c *client, _ *consumer, d amqp.Delivery) { require.NoError(c.t, d.Ack(false)) },
		"reject": func(c *client, _ *consumer, d amqp.Delivery) { require.NoError(c.t, d.Reject(false)) },
		"cancel": func(c *client, con *consumer, _ amqp.Delivery) { c.cancel(con) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := connect(t)
			q := c.singleActiveQueue("quorum")
			low := c.consumeAt(q, 0)
			c.send(q, "1")
			held := low.next()
			high := c.consumeAt(q, 1)
			c.send(q, "2")
			low.expectNothing()
			high.expectNothing()

			finish(c, low, held)

			high.expect("2")
		})
	}
}

func TestDisplacedConsumerIsActiveAgainOnceTheOtherLeaves(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q := c.singleActiveQueue("quorum")
	low := c.consumeAt(q, 0)

	c.cancel(c.consumeAt(q, 1))
	c.send(q, "m")

	low.expect("m")
}
