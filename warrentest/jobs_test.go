package warrentest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

func TestAdvanceRunsEachTimeOfAScheduleAcrossARestart(t *testing.T) {
	const day = 24 * time.Hour
	b := warrentest.New(t)
	require.NoError(t, b.Declare(t.Context(), warren.Queue{Name: "q"}))
	due := make(chan time.Time, 100)
	_, err := warren.Consume(t.Context(), b, "q", func(_ context.Context, m warren.Message[string]) error {
		due <- m.Due()
		return nil
	})
	require.NoError(t, err)
	first := warren.Every(day).Next(b.Now().Add(time.Minute))
	b.Advance(first.Sub(b.Now()) - time.Minute)
	_, err = warren.Schedule(t.Context(), b.Broker, "nightly", warren.Every(day), warren.Route{Key: "q"}, "report")
	require.NoError(t, err)

	b.Advance(30 * day)
	require.Len(t, due, 30)
	b.Restart()
	b.Advance(day)
	require.Len(t, due, 31)
	for i := range time.Duration(31) {
		assert.WithinDuration(t, first.Add(i*day), <-due, 0)
	}
}

func TestAdvanceEndsTheWaitOfABatch(t *testing.T) {
	b := warrentest.New(t)
	require.NoError(t, b.Declare(t.Context(), warren.Queue{Name: "q"}))
	sizes := make(chan int, 10)
	_, err := warren.ConsumeBatch(t.Context(), b, "q", 100, time.Hour, func(_ context.Context, batch []warren.Message[string]) error {
		sizes <- len(batch)
		return nil
	})
	require.NoError(t, err)
	for _, delay := range []time.Duration{0, 30 * time.Minute, 90 * time.Minute} {
		require.NoError(t, warren.Publish(t.Context(), b, "", "q", "row", warren.Delay(delay)))
	}

	b.Advance(59 * time.Minute)
	require.Empty(t, sizes)
	b.Restart()
	b.Advance(92 * time.Minute)
	require.Len(t, sizes, 2)
	assert.Equal(t, []int{2, 1}, []int{<-sizes, <-sizes})
}
