package rabbitmq_test

import (
	"context"
	"os"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/test/bustest"
	"github.com/warren/warren/rabbitmq"
	"github.com/warren/warren/warrentest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// nodeURL is a real RabbitMQ if WARREN_TEST_RABBITMQ has the URL of one, and
// otherwise a warrentest broker that lasts as long as t.
func nodeURL(t *testing.T) string {
	if url := os.Getenv("WARREN_TEST_RABBITMQ"); url != "" {
		return url
	}
	return warrentest.New(t).URL()
}

// isVersion3 reports whether the node is RabbitMQ 3.13.
func isVersion3(t *testing.T) bool {
	conn, err := amqp.Dial(nodeURL(t))
	require.NoError(t, err)
	defer conn.Close()
	version, _ := conn.Properties["version"].(string)
	return strings.HasPrefix(version, "3.")
}

func opener(urls ...string) bustest.Open {
	return func(t *testing.T, opts ...warren.Option) warren.Bus {
		bus, err := rabbitmq.Dial(context.WithoutCancel(t.Context()), rabbitmq.Config{URLs: urls, Options: opts})
		require.NoError(t, err)
		return bus
	}
}

// newRig also returns a plain AMQP client of the same node.
func newRig(t *testing.T) (*bustest.Rig, *amqp.Channel) {
	t.Parallel()
	url := nodeURL(t)
	ch := plainChannel(t, url)
	return bustest.NewRig(t, opener(url)), ch
}

func plainChannel(t *testing.T, url string) *amqp.Channel {
	conn, err := amqp.Dial(url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	require.NoError(t, err)
	return ch
}

func TestBus(t *testing.T) { bustest.Run(t, opener(nodeURL(t))) }
