package sdktest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestStatsAreReportedUntilClose(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx := t.Context()
		r.declare(warren.Queue{Name: "work"})
		for range 2 {
			r.publish(ctx, "work", warren.Delay(time.Hour))
		}
		for range 12 {
			r.publish(ctx, "work")
		}
		type delivery = warren.Delivery[string]
		settle := func(times int, how func(delivery) error) {
			for range times {
				d, err := warren.Get[string](ctx, r, "work")
				require.NoError(t, err)
				require.NoError(t, how(d))
			}
		}
		settle(1, func(delivery) error { return nil })
		settle(3, delivery.Ack)
		settle(6, delivery.Requeue)
		settle(4, delivery.Reject)
		require.NoError(t, warren.Publish(ctx, r, "amq.topic", "typo", 1))

		got := r.metrics()
		for name, want := range map[string]int64{
			"ready": 4, "delayed": 2, "in_flight": 1, "consumers": 0,
			"enqueued": 14, "acked": 3, "retried": 6, "dropped": 4, "dead_lettered": 0, "removed": 0,
		} {
			assert.Equal(t, map[string]int64{"work": want}, got["warren.queue."+name], name)
		}
		assert.Equal(t, map[string]int64{"amq.topic": 1, "amq.default": 0}, got["warren.exchange.unroutable"])

		require.NoError(t, r.Close())
		assert.ElementsMatch(t, []string{"messaging.client.sent.messages", "messaging.client.operation.duration"}, slices.Collect(maps.Keys(r.metrics())))
	})
}

func TestTheAgeOfTheOldestReadyMessageIsReported(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		r.declare(warren.Queue{Name: "work"}, warren.Queue{Name: "empty"})
		r.publish(t.Context(), "work", warren.Delay(time.Minute))
		for range 3 { // subscribers share a series, and each is left with ready messages
			_, err := warren.Subscribe(t.Context(), r, "amq.fanout", "", func(ctx context.Context, _ warren.Message[int]) error {
				<-ctx.Done()
				return nil
			})
			require.NoError(t, err)
			for range 2 {
				require.NoError(t, warren.Publish(t.Context(), r, "amq.fanout", "", 1))
			}
			time.Sleep(time.Minute)
		}
		assert.Equal(t, map[string]int64{"work": 120, "empty": 0, "": 180}, r.metrics()["warren.queue.oldest_age"])
	})
}

func TestBrokersThatShareAnOptionAddUp(t *testing.T) {
	first := newRig(t)
	second := *first
	second.Broker = warren.New(first.options...)
	for _, r := range []*rig{first, &second} {
		r.declare(warren.Queue{Name: "work"})
		r.publish(t.Context(), "work")
	}
	assert.Equal(t, map[string]int64{"work": 2}, first.metrics()["warren.queue.ready"])
	require.NoError(t, second.Close())
	assert.Equal(t, map[string]int64{"work": 1}, first.metrics()["warren.queue.ready"])
}

func TestKeysSubscriptionsAndTyposMakeNoSeries(t *testing.T) {
	inBubble(t, func(t *testing.T, r *rig) {
		ctx := t.Context()
		for i := range 3 {
			_, err := warren.Subscribe(ctx, r, "amq.topic", fmt.Sprint("user.", i), func(context.Context, warren.Message[int]) error { return nil })
			require.NoError(t, err)
			require.NoError(t, warren.Publish(ctx, r, "amq.topic", fmt.Sprint("user.", i), i))
			require.ErrorIs(t, warren.Publish(ctx, r, "", fmt.Sprint("typo", i), i), warren.ErrNotFound)
		}
		assert.Contains(t, r.paths(), "send amq.topic > process amq.topic")
		got := r.metrics()
		assert.Subset(t, got, map[string]map[string]int64{
			"messaging.client.sent.messages":     {"amq.topic": 3, "(other) warren.ErrNotFound": 3},
			"messaging.client.consumed.messages": {"amq.topic": 3},
			"warren.queue.consumers":             {"": 3},
		})
		assert.NotContains(t, got, "warren.queue.acked")
	})
}

func TestNamesAreBounded(t *testing.T) {
	const maxDestinations = 1500
	r := newRig(t)
	for i := range maxDestinations + 10 {
		r.declare(warren.Queue{Name: fmt.Sprint("user-", i)})
		r.publish(t.Context(), fmt.Sprint("user-", i))
	}
	got := r.metrics()
	for _, name := range []string{"messaging.client.sent.messages", "warren.queue.ready"} {
		assert.Equal(t, maxDestinations+1, len(got[name]), name)
		assert.Equal(t, [2]int64{1, 10}, [2]int64{got[name]["user-0"], got[name]["(other)"]}, name)
	}
}
