package rabbitmq_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/test/bustest"
)

func TestABatchKeepsItsOrderAcrossCuts(t *testing.T) {
	const n = 600
	r, network, _ := newRelayedRig(t)
	q := r.Queue("q")
	require.NoError(t, warren.Batch(r.Ctx, r.Bus, func(batch warren.Bus) error {
		body := new(string) // a message that goes again must not see a later value
		for i := range n {
			*body = strconv.Itoa(i)
			require.NoError(t, warren.Publish(r.Ctx, batch, "", q, body))
			if i%200 == 199 {
				network.cut()
			}
		}
		return nil
	}))
	seen, _ := r.Consume(q, nil)
	for next := 0; next < n; {
		i, err := strconv.Atoi(bustest.Await(r, seen).Body)
		require.NoError(t, err)
		require.LessOrEqual(t, i, next, "a repeat is allowed, and a gap is not")
		next = max(next, i+1)
	}
}

func TestABatchHoldsOnlySoMuchThatIsUnconfirmed(t *testing.T) {
	r, network, _ := newRelayedRig(t)
	q, sent := r.Queue("q"), 0
	ctx, cancel := context.WithCancel(r.Ctx)
	defer cancel()
	err := warren.Batch(ctx, r.Bus, func(batch warren.Bus) error {
		require.NoError(t, warren.Publish(ctx, batch, "", q, ""))
		t.Cleanup(network.stall())
		for warren.Publish(briefly(r), batch, "", q, "") == nil && sent < 10_000 {
			sent++
		}
		cancel()
		return nil
	})
	assert.ErrorIs(t, err, context.Canceled)
	assert.Greater(t, sent, 1)
	assert.LessOrEqual(t, sent, 2048)
}

func TestABatchHearsThatItsExchangeWent(t *testing.T) {
	r, _ := newRig(t)
	x := r.Exchange(warren.Fanout, "")
	err := warren.Batch(r.Ctx, r.Bus, func(batch warren.Bus) error {
		require.NoError(t, warren.Publish(r.Ctx, batch, x, "", ""))
		require.NoError(t, batch.Delete(r.Ctx, warren.Exchange{Name: x}))
		return warren.Publish(r.Ctx, batch, x, "", "")
	})
	assert.ErrorIs(t, err, warren.ErrNotFound)
	assert.ErrorContains(t, err, x)
}
