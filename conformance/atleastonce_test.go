package conformance

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

func TestAtLeastOnceDeadLetterThatWasNotPlacedIsNotTriedAgainSoon(t *testing.T) {
	t.Parallel()
	for _, obstacle := range []string{"missing", "full"} {
		t.Run(obstacle, func(t *testing.T) {
			t.Parallel()
			c := connect(t)
			x, target := c.exchange("fanout", nil), c.queue(amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
			q := c.queue(asQuorum(amqp.Table{
				"x-dead-letter-exchange": x, "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
			}))
			if obstacle == "full" {
				c.bind(target, x, "")
				c.send(target, "filler")
			}
			c.send(q, "1", "2")
			require.NoError(t, c.get(q).Reject(false))
			time.Sleep(3 * quietPeriod) // nothing shows that the letter has been tried

			c.bind(target, x, "")
			c.drain(target)

			c.requireStaysEmpty(target)
			require.NoError(t, c.get(q).Reject(false))
			require.Equal(t, "2", string(c.get(target).Body))
		})
	}
}
