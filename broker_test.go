package warren_test

import (
	"context"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
)

func TestMissingQueueIsNamed(t *testing.T) {
	onBoth(t, func(r *rig) {
		for _, err := range []error{
			errOf(warren.Get[string](r.ctx, r, "typo")), errOf(warren.Consume(r.ctx, r, "typo", taking(0))), errOf(warren.Serve(r.ctx, r, "typo", shout)),
			errOf(warren.Subscribe(r.ctx, r, "typo", "#", taking(0))), errOf(r.Purge(r.ctx, "typo")), errOf(r.Cancel(r.ctx, "typo", "id")),
			errOf(r.Redrive(r.ctx, "typo")), errOf(r.Peek("typo", 1)), r.Pause(r.ctx, "typo"), r.Resume(r.ctx, "typo"), r.Update(r.ctx, warren.Queue{Name: "typo"}),
		} {
			r.fails(err, warren.ErrNotFound, `"typo"`)
		}
		assert.Empty(r, r.Topology())
	})
}

func TestEndedContextChangesNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.send("q", "a", warren.ID("id"))
		ctx, cancel := context.WithCancel(r.ctx)
		cancel()
		for _, err := range []error{
			warren.Publish(ctx, r, "", "q", "b"), r.call(ctx, "q", "b"), errOf(warren.Get[string](ctx, r, "q")), errOf(warren.Consume(ctx, r, "q", taking(0))),
			errOf(r.Purge(ctx, "q")), errOf(r.Cancel(ctx, "q", "id")), r.Pause(ctx, "q"), r.Delete(ctx, warren.Queue{Name: "q"}), r.Declare(ctx, warren.Queue{Name: "new"}),
		} {
			r.fails(err, context.Canceled)
		}
		assert.Len(r, r.Topology(), 1)
		r.yields("q", "a")
	})
}

func TestBadOptionIsAnErrorAtEveryUse(t *testing.T) {
	for field, opts := range map[string][]warren.Option{
		"WithCodec":    {warren.WithCodec(nil)},
		"QueueLength":  {warren.WithLimits(warren.Limits{QueueLength: -1})},
		"MessageBytes": {warren.WithLimits(warren.Limits{MessageBytes: -1})},
		"shape":        {warren.WithType[shape]("name")},
		"refund":       {warren.WithType[invoice]("name"), warren.WithType[refund]("name")},
	} {
		b := warren.New(opts...)
		_, opening := disk.Open(filepath.Join(t.TempDir(), "warren.db"), opts...)
		for _, err := range []error{opening, b.Declare(t.Context(), warren.Queue{Name: "q"}), warren.Publish(t.Context(), b, "amq.fanout", "", 1)} {
			require.ErrorIs(t, err, warren.ErrInvalid)
			require.ErrorContains(t, err, field)
		}
		require.NoError(t, b.Close())
	}
}

func TestPurgeSparesOnlyWhatIsInFlight(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.send("q", "out", warren.Group("g"))
		r.send("q", "behind", warren.Group("g"))
		r.send("q", "ready", warren.TTL(time.Minute))
		r.send("q", "later", warren.Delay(time.Minute))
		out := r.get("q", "out")
		assert.Equal(r, 3, r.purge("q"))
		r.send("q", "next", warren.Group("g"))
		r.pass(time.Hour)
		r.yields("q")
		r.ok(out.Requeue())
		r.yields("q", "out", "next")
		r.yields("dlq")
	})
}

func TestPauseAndResume(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", taking(time.Second))
		r.send("q", "running")
		synctest.Wait()
		r.ok(r.Pause(r.ctx, "q"))
		r.sendAll("q", numbered(5)...)
		r.send("q", "expires", warren.TTL(5*time.Second))
		r.send("q", "now or never", warren.TTL(0))
		r.pass(10 * time.Second)
		r.saw("running@0s")
		r.yields("q")
		assert.Equal(r, warren.QueueStats{Enqueued: 8, Ready: 5, Acked: 1, Dropped: 2, Consumers: 1}, r.stats("q"))
		r.ok(r.Resume(r.ctx, "q"))
		r.pass(time.Minute)
		r.saw("0@10s", "1@11s", "2@12s", "3@13s", "4@14s")
	})
}
