package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

func TestLastDeathExchangeIsThatOfARepeatedDeath(t *testing.T) {
	t.Parallel()
	c := connect(t)
	in, back := c.exchange("fanout", nil), c.exchange("fanout", nil)
	q := c.queue(amqp.Table{"x-dead-letter-exchange": back})
	c.bind(q, in, "")
	c.bind(q, back, "")
	c.publish(in, "", text("m"))

	require.NoError(t, c.get(q).Reject(false))
	require.NoError(t, c.get(q).Reject(false))

	d := c.get(q)
	require.Equal(t, back, d.Headers["x-last-death-exchange"])
	require.Equal(t, in, d.Headers["x-first-death-exchange"])
	require.Equal(t, in, deaths(t, d)[0]["exchange"])
}
