package conformance

import (
	"regexp"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/amqp/wire"
)

func TestHeadersArriveInOrderOfNameAndNestedTablesAsTheyWereSent(t *testing.T) {
	t.Parallel()
	const start, z, a = "\x20\x00\x00\x00\x00\x13", "\x01zt\x01", "\x01aF\x00\x00\x00\x08\x01yt\x01\x01bt\x01"
	q, r := connect(t).queue(nil), connectRaw(t)
	publish := publishTo(q)
	publish.Header = []byte(start + z + a)

	r.Send(publish, publish)

	for range 2 {
		require.Equal(t, start+a+z, string(r.call(wire.Method{ID: wire.BasicGet, Queue: q}, wire.BasicGetOk).Header))
	}
}

func TestOrderOfTheFieldsOfADeath(t *testing.T) {
	t.Parallel()
	c, r := connect(t), connectRaw(t)
	q, dead := c.deadLettering(amqp.Table{"x-max-length": 0})
	c.publish("", q, expiring("m", "60000"))
	c.awaitDepth(dead, 1)

	header := string(r.call(wire.Method{ID: wire.BasicGet, Queue: dead}, wire.BasicGetOk).Header)

	// Each name has its length before it.
	names := regexp.MustCompile("\x13original-expiration|\x05count|\x06reason|\x05queue|\x04time|\x08exchange|\x0crouting-keys").FindAllString(header, -1)
	require.Equal(t, []string{"\x13original-expiration", "\x05count", "\x06reason", "\x05queue", "\x04time", "\x08exchange", "\x0crouting-keys"}, names)
}
