package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

var urgentAndBrief = amqp.Publishing{Body: []byte("urgent"), Priority: 5, Expiration: "20"}

func TestMessageThatOvertakesTheHeadIsDeliveredPastItsExpiry(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q, dead := c.deadLettering(amqp.Table{"x-max-priority": 5})

	c.publish("", q, text("old"), urgentAndBrief)

	c.requireStaysEmpty(dead)
	require.Equal(t, []string{"urgent", "old"}, c.drain(q))
}

func TestMessageThatOvertakesTheHeadExpiresWithTheEarlierHead(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q, dead := c.deadLettering(amqp.Table{"x-max-priority": 5})

	c.publish("", q, expiring("old", "2000"), urgentAndBrief)

	c.requireStaysEmpty(dead)
	require.ElementsMatch(t, []string{"urgent", "old"}, bodies(c.getN(dead, 2)))
}

func TestMessageThatOvertakesTheHeadExpiresAtARequeue(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q, dead := c.deadLettering(amqp.Table{"x-max-priority": 5})
	c.send(q, "held", "old")
	held := c.get(q)
	c.publish("", q, urgentAndBrief)
	c.requireStaysEmpty(dead)

	require.NoError(t, held.Reject(true))

	require.Equal(t, "urgent", string(c.get(dead).Body))
	require.Equal(t, []string{"held", "old"}, c.drain(q))
}
