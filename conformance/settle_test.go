package conformance

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

func TestNackOfSeveralSettlesGetsFirstAndThenConsumersByTag(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q, dead := c.deadLettering(nil)
	c.send(q, "z1", "z2", "a1", "a2", "got")
	c.prefetch(2)
	for _, tag := range []string{"z", "a"} {
		deliveries, err := c.Consume(q, tag, false, false, false, false, nil)
		require.NoError(t, err)
		(&consumer{t, tag, deliveries}).expect(tag+"1", tag+"2")
	}

	require.NoError(t, c.get(q).Nack(true, false))

	require.Equal(t, []string{"got", "a1", "a2", "z1", "z2"}, bodies(c.getN(dead, 5)))
}

func TestAckOfSeveralFreesConsumersByTag(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q := c.queue(nil)
	c.send(q, "z", "a", "next")
	c.prefetch(1)
	var last *consumer
	var held amqp.Delivery
	for _, tag := range []string{"z", "a"} {
		deliveries, err := c.Consume(q, tag, false, false, false, false, nil)
		require.NoError(t, err)
		last = &consumer{t, tag, deliveries}
		held = last.expect(tag)[0]
	}

	require.NoError(t, held.Ack(true))

	last.expect("next")
}

func TestNackOfSeveralSettlesTheHighestPriorityFirst(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q, dead := c.deadLettering(amqp.Table{"x-max-priority": 5})
	con := c.consume(q, nil)
	c.publish("", q, ranked("low", 1), ranked("top", 5), ranked("over", 9), ranked("middle", 3))

	require.NoError(t, con.expect("low", "top", "over", "middle")[3].Nack(true, false))

	require.Equal(t, []string{"top", "over", "middle", "low"}, bodies(c.getN(dead, 4)))
}

func TestCommitSettlesRequestsOfOneKindInTheOrderOfTheirTags(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q, dead := c.deadLettering(nil)
	tx := c.txChannel()
	c.send(q, "1", "2", "3", "4")
	held := tx.consume(q, nil).expect("1", "2", "3", "4")

	require.NoError(t, held[3].Reject(false))
	require.NoError(t, held[1].Reject(false))
	require.NoError(t, held[2].Ack(false))
	require.NoError(t, held[0].Reject(false))
	require.NoError(t, tx.TxCommit())

	require.Equal(t, []string{"2", "4", "1"}, bodies(c.getN(dead, 3)))
}

func TestAutoDeleteQueueDropsWhatItsLastConsumerHeld(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q, dead, worker := c.queueName(), c.queue(nil), c.channel()
	_, err := c.QueueDeclare(q, true, true, false, false, amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
	require.NoError(t, err)
	con := worker.consume(q, nil)
	c.send(q, "held")
	con.expect("held")

	require.NoError(t, worker.Close())

	c.requireStaysEmpty(dead)
}
