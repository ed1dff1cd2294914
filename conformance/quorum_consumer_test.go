package conformance

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQuorumQueueServesFullConsumersInTheOrderOfTheirAcks(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q := c.queue(asQuorum(nil))
	c.prefetch(1)
	first, second := c.consume(q, nil), c.consume(q, nil)
	c.send(q, "1", "2")
	one, two := first.expect("1")[0], second.expect("2")[0]

	require.NoError(t, two.Ack(false))
	require.NoError(t, one.Ack(false))
	c.send(q, "3", "4")

	second.expect("3")
	first.expect("4")
}

func TestQuorumQueueGivesAConsumerWithNoPrefetchTwoThousandMessages(t *testing.T) {
	t.Parallel()
	const most = 2000
	c := connect(t)
	q := c.queue(asQuorum(nil))
	for range most {
		require.NoError(t, c.Publish("", q, false, false, text("m")))
	}
	c.send(q, "last")
	con := c.consume(q, nil)

	for range most - 1 {
		con.next()
	}
	d := con.next()
	con.expectNothing()

	require.NoError(t, d.Ack(false))
	con.expect("last")
}
