package warren_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
)

func TestRelayedMessageThatIsRefusedLeavesNoDeadLetter(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.fullQueueThatDeadLettersRefusals()
		outlet, err := bridge.Root.Outlet(r.Broker)
		r.ok(err)
		for range 3 {
			_, err := outlet.Pipeline(r.ctx).Send(r.ctx, &message.Publishing{Body: []byte("row"), Envelope: &message.Envelope{Key: "q"}})
			require.ErrorAs(r, err, new(*bridge.Refusal))
		}
		r.holds("dlq")
	})
}
