package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// deadLettersTo returns the arguments that send dead letters straight to a queue.
func deadLettersTo(queue string) amqp.Table {
	return amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
}

func TestRejectionsFollowAMessageIntoTheNextQuorumQueue(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q := c.queueName()
	wait := deadLettersTo(q)
	wait["x-message-ttl"] = 1
	c.declareQueue(q, asQuorum(deadLettersTo(c.queue(wait))))
	con := c.consume(q, nil)
	c.send(q, "m")

	d := con.next()
	for rejections := int64(1); rejections <= 3; rejections++ {
		require.NoError(t, d.Reject(false))
		d = con.next()
		require.True(t, d.Redelivered)
		require.Equal(t, rejections, d.Headers["x-delivery-count"])
	}

	require.NoError(t, d.Reject(true))
	require.Equal(t, int64(1), con.next().Headers["x-delivery-count"], "a requeue starts the queue's own count")
}

func TestRequeuesDoNotFollowAMessageIntoTheNextQuorumQueueButClosedChannelsDo(t *testing.T) {
	t.Parallel()
	c := connect(t)
	dead := c.queue(asQuorum(nil))
	args := asQuorum(deadLettersTo(dead))
	args["x-delivery-limit"] = 0
	q, other := c.queue(args), c.channel()
	c.send(q, "requeued", "lost")

	require.NoError(t, c.get(q).Reject(true))
	d := c.get(dead)
	require.False(t, d.Redelivered)
	require.NotContains(t, d.Headers, "x-delivery-count")

	other.consume(q, nil).expect("lost")
	require.NoError(t, other.Close())
	d = c.get(dead)
	require.True(t, d.Redelivered)
	require.Equal(t, int64(1), d.Headers["x-delivery-count"])
}
