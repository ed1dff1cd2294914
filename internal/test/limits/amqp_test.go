package limits

import (
	"net"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
)

// The limits on time, and those that only a client without a library can break,
// are tried in package amqpserver.

func dial(t *testing.T, b *warren.Broker) *amqp.Connection {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server, served := &amqpserver.Server{Broker: b}, make(chan error)
	go func() { served <- server.Serve(l) }()
	conn, err := amqp.Dial("amqp://" + l.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = conn.Close()
		_ = server.Close()
		assert.ErrorIs(t, <-served, net.ErrClosed)
	})
	return conn
}

func open(t *testing.T, conn *amqp.Connection) *amqp.Channel {
	ch, err := conn.Channel()
	require.NoError(t, err)
	return ch
}

// publish returns the code that closes the channel or the connection, or 0.
func publish(t *testing.T, conn *amqp.Connection, m amqp.Publishing) (code int) {
	ch := open(t, conn)
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	_ = ch.Publish("", "q", false, false, m)
	_ = ch.Qos(0, 0, false) // answered after the publish, or never
	_ = ch.Close()
	if e := <-closed; e != nil {
		return e.Code
	}
	return 0
}

func TestAMQPBody(t *testing.T) {
	conn, body := dial(t, newBroker(t)), make([]byte, 64*miB)
	assert.Zero(t, publish(t, conn, amqp.Publishing{Body: body[:16*miB]}))
	for _, size := range []int{16*miB + 1, len(body)} {
		allocatesUnder(t, 4*miB, func() {
			assert.Equal(t, amqp.PreconditionFailed, publish(t, conn, amqp.Publishing{Body: body[:size]}))
		})
	}
	d, _, err := open(t, conn).Get("q", true)
	require.NoError(t, err)
	assert.Equal(t, []int{16 * miB, 0}, []int{len(d.Body), int(d.MessageCount)})
}

func TestAMQPProperties(t *testing.T) {
	b := newBroker(t)
	for _, v := range []any{strings.Repeat("v", 128*kiB-64), nested(32)} {
		conn := dial(t, b)
		require.Zero(t, publish(t, conn, amqp.Publishing{Headers: amqp.Table{"h": v}}))
		d, _, err := open(t, conn).Get("q", true)
		require.NoError(t, err)
		assert.Equal(t, v, d.Headers["h"])
	}
	for _, v := range []any{strings.Repeat("v", 128*kiB), strings.Repeat("v", 16*miB), nested(33), nested(2000)} {
		assert.Equal(t, amqp.FrameError, publish(t, dial(t, b), amqp.Publishing{Headers: amqp.Table{"h": v}}))
	}
	assert.Zero(t, b.Stats().Queues["q"].Ready)
}

func TestAMQPChannels(t *testing.T) {
	conn := dial(t, newBroker(t))
	assert.EqualValues(t, 2047, conn.Config.ChannelMax)
	allocatesUnder(t, 32*miB, func() {
		for range 2047 {
			open(t, conn)
		}
	})
}

func TestAMQPTransaction(t *testing.T) {
	needsLarge(t)
	b := newBroker(t)
	commit := func(mebibytes int) *amqp.Error {
		ch, m := open(t, dial(t, b)), amqp.Publishing{Body: make([]byte, miB)}
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		require.NoError(t, ch.Tx())
		for i := 0; i < mebibytes && ch.Publish("", "q", false, false, m) == nil; i++ {
			continue
		}
		_ = ch.TxCommit()
		_ = ch.Close()
		return <-closed
	}
	assert.Nil(t, commit(255))
	allocatesUnder(t, 768*miB, func() { // a body grows as it arrives, and the client counts too
		if e := commit(100_000); assert.NotNil(t, e) {
			assert.Equal(t, amqp.ResourceError, e.Code)
		}
	})
	assert.Equal(t, 255, b.Stats().Queues["q"].Ready)
}
