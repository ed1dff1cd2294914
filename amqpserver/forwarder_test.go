package amqpserver

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/amqp/wire"
)

func TestDelayedMessageArrivesIfItsExchangeHasBecomeInternal(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p := r.connectToLater("q")
		p.publishDelayed(int64(1000), "m")
		p.call(wire.Method{ID: wire.ExchangeDelete, Exchange: "later"}, wire.ExchangeDeleteOk)
		p.call(wire.Method{ID: wire.ExchangeDeclare, Exchange: "later", Type: "fanout", Internal: true}, wire.ExchangeDeclareOk)
		p.call(wire.Method{ID: wire.QueueBind, Queue: "q", Exchange: "later"}, wire.QueueBindOk)

		time.Sleep(2 * time.Second)

		require.Equal(t, 1, r.stats("q").Ready)
	})
}
