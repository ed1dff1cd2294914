package warren_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/spec"
)

func (r *rig) isDuplicate(id string) bool {
	r.Helper()
	err := warren.Publish(r.ctx, r, "", "q", id, warren.ID(id), warren.KeepFirst())
	if !errors.Is(err, warren.ErrDuplicate) {
		r.ok(err)
	}
	return err != nil
}

func TestDedupeForRefusesAnIDAfterItsAck(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DedupeFor: time.Hour})
		r.sendAll("q", "no ID")
		r.send("q", "a", warren.ID("a"))
		r.sendAll("q", "none either")
		c := r.consume("q", nil)
		r.pass(time.Minute)
		r.ok(c.Stop(r.ctx))
		r.purge("q")
		if r.stored() {
			r.restart(0)
		}
		r.pass(59*time.Minute - time.Millisecond)
		assert.True(r, r.isDuplicate("a"))
		assert.False(r, r.isDuplicate("b"))
		r.pass(time.Millisecond)
		assert.False(r, r.isDuplicate("a"))
	})
}

func TestDedupeForCountsOnlyAcksAndFromTheLast(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.send("q", "waiting", warren.ID("waiting"))
		r.ok(r.Update(r.ctx, warren.Queue{Name: "q", DedupeFor: time.Hour}))
		r.yields("q", "waiting")
		assert.True(r, r.isDuplicate("waiting"))

		assert.False(r, r.isDuplicate("a"))
		r.ok(r.get("q", "a").Reject())
		assert.False(r, r.isDuplicate("a"))
		r.cancel("q", "a")
		assert.False(r, r.isDuplicate("a"))
		r.yields("q", "a")
		r.pass(45 * time.Minute)
		r.send("q", "again", warren.ID("a")) // only KeepFirst is refused
		r.yields("q", "again")
		r.pass(45 * time.Minute)
		assert.True(r, r.isDuplicate("a"))

		r.ok(r.Delete(r.ctx, warren.Queue{Name: "q"}))
		r.declare(warren.Queue{Name: "q", DedupeFor: time.Hour})
		assert.False(r, r.isDuplicate("a"))
		r.fails(r.Declare(r.ctx, warren.Queue{Name: "bad", DedupeFor: -1}), warren.ErrInvalid, "DedupeFor")
	})
}

func TestDedupeForLeavesNothingInTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newWatchedStore(storedRecord(5, 1, "a"))
		s.definitions[0].Queue.Rules.DedupeFor = spec.Some(time.Hour)
		d, err := warren.Get[[]byte](t.Context(), openOn(t, s), "a")
		require.NoError(t, errors.Join(err, d.Ack()))
		time.Sleep(time.Minute)
		assert.Equal(t, 1, s.counts()[0])
		time.Sleep(time.Hour)
		assert.Zero(t, s.counts()[0])
	})
}

func TestDedupeForRefusesADelayedRepeatWhileTheFirstIsHandled(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DedupeFor: time.Hour})
		r.consume("q", taking(time.Minute))
		opts := []warren.PublishOption{warren.ID("a"), warren.KeepFirst(), warren.At(time.Now().Add(time.Second))}
		r.send("q", "a", opts...)
		for range 3 { // it waits, is being handled, and is done
			r.fails(r.try("q", "a", opts...), warren.ErrDuplicate)
			r.pass(40 * time.Second)
		}
		r.saw("a@1s")
	})
}
