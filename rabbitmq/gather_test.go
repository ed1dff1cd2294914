package rabbitmq_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/test/bustest"
)

func TestACutPutsNoMessageInABatchTwice(t *testing.T) {
	r, network, _ := newRelayedRig(t)
	q, seen := r.Queue("q"), make(chan []string, 4)
	_, err := warren.ConsumeBatch(r.Ctx, r.Bus, q, 3, time.Hour, func(_ context.Context, batch []warren.Message[string]) error {
		seen <- []string{batch[0].Body, batch[1].Body, batch[2].Body}
		return nil
	})
	require.NoError(t, err)
	r.Send("", q, "a")
	r.Send("", q, "b")
	time.Sleep(bustest.Moment) // for them to be gathered
	network.cut()
	r.Send("", q, "c")
	assert.ElementsMatch(t, []string{"a", "b", "c"}, bustest.Await(r, seen))
}
