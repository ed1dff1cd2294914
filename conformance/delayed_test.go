package conformance

import (
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// delay is long enough for a test to act while its message waits.
const delay = time.Second

func delayed(body string) amqp.Publishing {
	return withHeaders(body, amqp.Table{"x-delay": delay.Milliseconds()})
}

// delayedExchange skips the test on a RabbitMQ that lacks the plugin, which it does not ship.
func (c *client) delayedExchange(args amqp.Table) string {
	c.t.Helper()
	name, all := c.exchangeName(), amqp.Table{"x-delayed-type": "fanout"}
	maps.Copy(all, args)
	err := c.ExchangeDeclare(name, "x-delayed-message", true, false, false, false, all)
	if err != nil && os.Getenv("AMQP_URL") != "" && strings.Contains(err.Error(), "unknown exchange type") {
		c.t.Skip("the broker does not have the delayed message plugin")
	}
	require.NoError(c.t, err)
	return name
}

func TestDelayedMessageIsRoutedWhenItFallsDue(t *testing.T) {
	t.Parallel()
	c := connect(t)
	x := c.delayedExchange(nil)
	before, start := c.boundQueue(x, ""), time.Now()
	c.publish(x, "key", delayed("m"))
	require.NoError(t, c.QueueUnbind(before, "", x, nil))

	d := c.get(c.boundQueue(x, ""))

	requireElapsed(t, start, delay)
	require.Equal(t, []string{x, "key"}, []string{d.Exchange, d.RoutingKey})
	require.Equal(t, amqp.Table{"x-delay": -delay.Milliseconds()}, d.Headers)
	require.Empty(t, c.drain(before))
}

func TestMandatoryDelayedMessageIsReturnedAndStillArrives(t *testing.T) {
	t.Parallel()
	c := connect(t)
	x := c.delayedExchange(nil)
	q := c.boundQueue(x, "")

	require.True(t, c.returned(x, "", delayed("later")))
	require.False(t, c.returned(x, "", text("now")))

	require.Equal(t, []string{"now", "later"}, bodies(c.getN(q, 2)))
}

func TestAlternateExchangeGetsADelayedMessageAtOnceToo(t *testing.T) {
	t.Parallel()
	c := connect(t)
	alternate := c.exchange("fanout", nil)
	x := c.delayedExchange(amqp.Table{"alternate-exchange": alternate})
	q, rest := c.boundQueue(x, ""), c.boundQueue(alternate, "")

	require.False(t, c.returned(x, "", delayed("m")))

	require.Equal(t, []string{"m"}, c.drain(rest))
	c.get(q)
	require.Empty(t, c.drain(rest))
}

func TestPurgeAndLengthLimitDoNotSeeADelayedMessage(t *testing.T) {
	t.Parallel()
	c := connect(t)
	x, q := c.delayedExchange(nil), c.queue(amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	c.bind(q, x, "")
	c.publish(x, "", delayed("kept"), delayed("refused when it is due"), text("purged"))

	purged, err := c.QueuePurge(q, false)

	require.NoError(t, err)
	require.Equal(t, 1, purged)
	c.awaitDepth(q, 1)
	time.Sleep(quietPeriod)
	require.Equal(t, []string{"kept"}, c.drain(q))
}

func TestDelayCountsOnceInAnExchangeThatIsReachedThroughABinding(t *testing.T) {
	t.Parallel()
	c := connect(t)
	entry, first, second := c.exchange("fanout", nil), c.delayedExchange(nil), c.delayedExchange(nil)
	c.bindExchange(first, entry, "")
	c.bindExchange(second, first, "")
	now, later, start := c.boundQueue(entry, ""), c.boundQueue(second, ""), time.Now()

	require.False(t, c.returned(entry, "", delayed("m")))

	require.Equal(t, delayed("").Headers, c.get(now).Headers)
	d := c.get(later)
	requireElapsed(t, start, delay)
	require.Equal(t, entry, d.Exchange)
	require.Equal(t, amqp.Table{"x-delay": -delay.Milliseconds()}, d.Headers)
	require.Empty(t, c.drain(now))
}

func TestDeadLetterWaitsInADelayedExchange(t *testing.T) {
	t.Parallel()
	for _, throughBinding := range []bool{false, true} {
		c := connect(t)
		x := c.delayedExchange(nil)
		dead := c.boundQueue(x, "")
		if throughBinding {
			entry := c.exchange("fanout", nil)
			c.bindExchange(x, entry, "")
			x = entry
		}
		work := c.queue(amqp.Table{"x-dead-letter-exchange": x})
		c.publish("", work, delayed("later"), text("now"))
		held, start := c.getN(work, 2), time.Now()

		require.NoError(t, c.Nack(held[1].DeliveryTag, true, false))

		letters := c.getN(dead, 2)
		requireElapsed(t, start, delay)
		require.Equal(t, []string{"now", "later"}, bodies(letters))
		require.Equal(t, -delay.Milliseconds(), letters[1].Headers["x-delay"])
		require.Len(t, deaths(t, letters[1]), 1)
	}
}

func TestDelayedMessageKeepsItsPriority(t *testing.T) {
	t.Parallel()
	c := connect(t)
	x, q := c.delayedExchange(nil), c.queue(amqp.Table{"x-max-priority": 5})
	c.bind(q, x, "")
	urgent := delayed("urgent")
	urgent.Priority = 5

	c.publish(x, "", text("plain"), urgent)

	c.awaitDepth(q, 2)
	require.Equal(t, []string{"urgent", "plain"}, c.drain(q))
}

func TestDelayedMessageStartsItsTTLWhenItIsDue(t *testing.T) {
	t.Parallel()
	c := connect(t)
	x := c.delayedExchange(nil)
	q, dead := c.deadLettering(nil)
	c.bind(q, x, "")
	m, start := delayed("m"), time.Now()
	m.Expiration = "300"

	c.publish(x, "", m)

	require.Equal(t, "300", deaths(t, c.get(dead))[0]["original-expiration"])
	requireElapsed(t, start, delay+300*time.Millisecond)
}

func TestRollbackDoesNotTakeBackADelayedMessage(t *testing.T) {
	t.Parallel()
	c := connect(t)
	x, tx := c.delayedExchange(nil), c.txChannel()
	q := c.boundQueue(x, "")

	require.NoError(t, tx.Publish(x, "", false, false, delayed("m")))
	require.NoError(t, tx.TxRollback())

	require.Equal(t, "m", string(c.get(q).Body))
}

func TestValuesOfXDelay(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ sent, received any }{
		"unsigned byte": {uint8(100), int64(-100)},
		"short":         {int16(100), int64(-100)},
		"digits":        {"100", int64(-100)},
		"bytes":         {[]byte("100"), int64(-100)},
		"fraction":      {100.7, int64(-100)},
		// These are no delay.
		"signed byte":   {int8(100), int8(100)},
		"below 1 ms":    {0.5, 0.5},
		"negative":      {int32(-5), int32(-5)},
		"flag":          {true, true},
		"over 2^32 - 1": {int64(1) << 32, int64(1) << 32},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := connect(t)
			x := c.delayedExchange(nil)
			q := c.boundQueue(x, "")
			c.publish(x, "", withHeaders("m", amqp.Table{"x-delay": tc.sent}))
			require.Equal(t, tc.received, c.get(q).Headers["x-delay"])
		})
	}
}

func TestXDelayThatIsOtherTextClosesTheConnection(t *testing.T) {
	t.Parallel()
	c := connect(t)
	soon := withHeaders("m", amqp.Table{"x-delay": "soon"})
	c.publish("", c.queue(nil), soon) // other exchanges do not read it

	require.NoError(t, c.Publish(c.delayedExchange(nil), "", false, false, soon))

	c.awaitConnectionError(reply{541, "INTERNAL_ERROR"})
}
