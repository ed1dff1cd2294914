package warren_test

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// batchBehindACommit starts a Batch whose first message is in a commit that has yet
// to end. It goes on with then.
func batchBehindACommit(ctx context.Context, t *testing.T, s *gatedStore, then func(batch warren.Bus) error) <-chan error {
	b := s.open(t, warren.WithLogger(slog.New(slog.DiscardHandler)))
	return inBackground(func() error {
		return warren.Batch(ctx, b, func(batch warren.Bus) error {
			assert.NoError(t, warren.Publish(ctx, batch, "", "b", []byte("first")))
			<-s.commits
			return then(batch)
		})
	})
}

func TestBatchSharesCommitsAndWaitsForThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newGatedStore()
		done := batchBehindACommit(t.Context(), t, s, func(batch warren.Bus) error {
			for range 100 {
				assert.NoError(t, warren.Publish(t.Context(), batch, "", "b", []byte("more")))
			}
			return errBoom
		})
		s.results <- nil
		assert.Len(t, <-s.commits, 100)
		synctest.Wait()
		require.Empty(t, done)
		s.results <- nil
		assert.Equal(t, errBoom, <-done)
	})
}

func TestBatchReturnsAFailedCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newGatedStore()
		done := batchBehindACommit(t.Context(), t, s, func(batch warren.Bus) error {
			s.results <- errBoom
			time.Sleep(time.Millisecond)
			err := warren.Publish(t.Context(), batch, "", "b", []byte("second"))
			assert.ErrorIs(t, err, errBoom)
			assert.ErrorContains(t, err, "an earlier message")
			return nil
		})
		assert.ErrorIs(t, <-done, errBoom)
	})
}

func TestBatchWaitsOnlyAsLongAsItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		s := newGatedStore()
		assert.ErrorIs(t, <-batchBehindACommit(ctx, t, s, func(warren.Bus) error { return nil }), context.DeadlineExceeded)
		s.results <- nil
	})
}

func TestBatchWaitsForRoomInABlockQueue(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxLength: 1, Overflow: warren.Block})
		r.consume("q", taking(time.Second))
		r.ok(warren.Batch(r.ctx, r, func(batch warren.Bus) error {
			for _, body := range numbered(4) {
				r.ok(warren.Publish(r.ctx, batch, "", "q", body))
			}
			return nil
		}))
		r.saw("0@0s", "1@1s", "2@2s")
	})
}

func TestBatchTakesSeveralGoroutinesAndSurvivesARestart(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.ok(warren.Batch(r.ctx, r, func(batch warren.Bus) error {
			var wg sync.WaitGroup
			for range 4 {
				wg.Go(func() {
					for _, id := range numbered(200) {
						if err := warren.Publish(r.ctx, batch, "", "q", id, warren.ID(id), warren.KeepFirst()); err != nil {
							assert.ErrorIs(r, err, warren.ErrDuplicate)
						}
					}
				})
			}
			wg.Wait()
			return nil
		}))
		r.restart(0)
		r.yields("q", numbered(200)...)
	})
}

func TestShutdownRefusesTheRestOfABatch(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.ok(warren.Batch(r.ctx, r, func(batch warren.Bus) error {
			r.ok(warren.Publish(r.ctx, batch, "", "q", "in time"))
			r.ok(r.Shutdown(r.ctx))
			r.fails(warren.Publish(r.ctx, batch, "", "q", "late"), warren.ErrClosed)
			return nil
		}))
		r.restart(0)
		r.yields("q", "in time")
	})
}
