package sdktest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestABatchLinksToEachSender(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.declare(warren.Queue{Name: "rows"})
		ctx, request := r.tracer.Start(t.Context(), "request")
		require.NoError(t, warren.Batch(ctx, r, func(batch warren.Bus) error {
			return errors.Join(warren.Publish(ctx, batch, "", "rows", "a"), warren.Publish(ctx, batch, "", "rows", "b"))
		}))
		request.End()
		_, err := warren.ConsumeBatch(ctx, r, "rows", 2, time.Hour, func(_ context.Context, batch []warren.Message[string]) error {
			if len(batch) > 1 {
				return warren.ErrTooLarge
			}
			return nil
		})
		require.NoError(t, err)

		const send = "request > send rows"
		require.Equal(t, []string{"request", send, send, "process rows", send + " > process rows", send + " > process rows"}, r.paths())
		spans := r.spans.Started()
		assert.EqualValues(t, 2, attributesOf(spans[3].Attributes())["messaging.batch.message_count"])
		require.Len(t, spans[3].Links(), 2)
		for i, link := range spans[3].Links() {
			assert.Equal(t, spans[1+i].SpanContext().SpanID(), link.SpanContext.SpanID())
		}
		assert.Equal(t, map[string]int64{"rows": 2, "rows warren.ErrTooLarge": 2}, r.metrics()["messaging.client.consumed.messages"])
	})
}

func TestEachTimeOfAScheduleStartsATrace(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.declare(warren.Queue{Name: "reports"})
		r.consume("reports", ack)
		ctx, start := r.tracer.Start(t.Context(), "start")
		_, err := warren.Schedule(ctx, r.Broker, "hourly", warren.Every(time.Hour), warren.Route{Key: "reports"}, "")
		require.NoError(t, err)
		start.End()
		time.Sleep(90 * time.Minute)
		assert.Equal(t, []string{"start", "send reports", "send reports > process reports"}, r.paths())
	})
}
