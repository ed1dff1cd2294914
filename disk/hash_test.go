package disk

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

func TestConsistentHashKeepsEachKeysQueue(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		overAMQP, err := amqpmap.Exchange("amqp", "x-consistent-hash", true, false, false, nil)
		require.NoError(t, err)
		require.NoError(t, bridge.Root.Server(b).Declare(t.Context(), spec.Topology{Exchanges: []spec.Exchange{overAMQP}}))
		declare(t, b, warren.Exchange{Name: "go", Kind: warren.ConsistentHash})
		for _, queue := range []string{"c", "a", "b"} {
			declare(t, b, warren.Queue{Name: queue},
				warren.Binding{Exchange: "amqp", Key: "1", Queue: queue}, warren.Binding{Exchange: "go", Key: "1", Queue: queue})
		}
		spread := func(exchange string) (queues string) {
			for key := range 20 {
				queues += bridge.Root.Server(b).Path(&message.Envelope{Exchange: exchange, Key: strconv.Itoa(key)})[0].Queue
			}
			return queues
		}
		const released = "cababcbbaabbacbcabaa"
		require.Equal(t, released, spread("go"))
		before := spread("amqp")
		require.NotEqual(t, released, before)

		b = restart(b, 0)

		require.Equal(t, released, spread("go"))
		require.Equal(t, before, spread("amqp"))
	})
}
