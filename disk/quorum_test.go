package disk

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/spec"
)

func TestMessageRequeuedToTheBackStaysThere(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		q, err := amqpmap.Queue("jobs", true, false, map[string]any{"x-queue-type": "quorum", "x-delivery-limit": int64(-1)})
		require.NoError(t, err)
		require.NoError(t, bridge.Root.Server(b).Declare(t.Context(), spec.Topology{Queues: []spec.Queue{q}}))
		require.NoError(t, warren.Publish(t.Context(), b, "", "jobs", "first"))
		require.NoError(t, warren.Publish(t.Context(), b, "", "jobs", "second"))

		require.NoError(t, get[string](t, b, "jobs").Requeue())

		require.Equal(t, []string{"second", "first"}, drain(t, restart(b, 0), "jobs"))
	})
}
