// Package oldclients tests the broker at AMQP_URL with a release of amqp091-go that
// is still widely used, and that hangs if the broker ends a connection too early.
package oldclients

import (
	"os"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// rounds makes a test that depends on a race all but certain to see it.
const rounds = 200

func connect(t *testing.T) (*amqp.Connection, *amqp.Channel) {
	t.Helper()
	url := os.Getenv("AMQP_URL")
	if url == "" {
		t.Skip("set AMQP_URL, or run this under interop/with-warren")
	}
	conn, err := amqp.Dial(url)
	require.NoError(t, err)
	ch, err := conn.Channel()
	require.NoError(t, err)
	return conn, ch
}

func requireCloses(t *testing.T, conn *amqp.Connection) {
	t.Helper()
	closed := make(chan error, 1)
	go func() { closed <- conn.Close() }()
	select {
	case err := <-closed:
		require.NoError(t, err)
	case <-time.After(10 * time.Second):
		t.Fatal("Close hangs")
	}
}

// Watermill listens in this way.
func TestCloseWithAListenerThatIsNotReading(t *testing.T) {
	for range rounds {
		conn, _ := connect(t)
		notices := conn.NotifyClose(make(chan *amqp.Error))

		requireCloses(t, conn)

		require.Nil(t, <-notices)
	}
}

func TestCloseWithDeliveriesAndConfirmsOnTheirWay(t *testing.T) {
	for range rounds {
		conn, ch := connect(t)
		notices := ch.NotifyClose(make(chan *amqp.Error))
		q, err := ch.QueueDeclare("", false, false, true, false, nil)
		require.NoError(t, err)
		require.NoError(t, ch.Confirm(false))
		_, err = ch.Consume(q.Name, "", false, false, false, false, nil)
		require.NoError(t, err)
		for range 20 {
			require.NoError(t, ch.PublishWithContext(t.Context(), "", q.Name, false, false, amqp.Publishing{}))
		}

		requireCloses(t, conn)

		require.Nil(t, <-notices)
	}
}
