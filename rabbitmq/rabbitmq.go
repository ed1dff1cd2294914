// Package rabbitmq runs warren's typed API on RabbitMQ 3.13 or later, with no
// plugins. A program swaps warren.New for [Dial] and keeps its handlers and its
// topology, unless it uses Group, Replace, KeepFirst or a Broker's own methods.
//
// Publishes are persistent and confirmed, queues are quorum queues where their
// fields allow, and delays and retries wait inside RabbitMQ. Delivery is at
// least once: a lost connection can repeat a message, and loses none that was
// confirmed. docs/rabbitmq.md compares it with a broker, feature by feature.
package rabbitmq

import (
	"context"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
)

// Bus reconnects by itself, and until then its calls wait for as long as their
// contexts allow. What RabbitMQ cannot do is [errors.ErrUnsupported].
type Bus struct{ warren.Bus }

// Config says where RabbitMQ is.
type Config struct {
	// URLs are the cluster's nodes, as amqp:// or amqps:// URLs, tried in turn.
	// A URL's query may set heartbeat, connection_timeout, cacertfile, certfile,
	// keyfile, server_name_indication and auth_mechanism.
	URLs []string
	// Options set the logger, the codec, type names, hooks and Limits.MessageBytes.
	Options []warren.Option
}

// Dial connects to the first of c.URLs that lets it in, and fails if none does.
// As with net.Dial, ctx bounds only that. A server other than RabbitMQ 3.13 or
// later is [errors.ErrUnsupported].
func Dial(ctx context.Context, c Config) (*Bus, error) {
	nodes, err := parseNodes(c.URLs)
	if err != nil {
		return nil, err
	}
	bus, err := bridge.Root.Connect(c.Options, func(host bridge.Host) (bridge.Remote, error) {
		return newClient(ctx, host, nodes)
	})
	if err != nil {
		return nil, err
	}
	return &Bus{bus.(warren.Bus)}, nil
}
