package warren_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

// crash goes on from what killing the process now would leave.
func (r *rig) crash() {
	r.Helper()
	synctest.Wait()
	dir := r.TempDir()
	r.ok(os.CopyFS(dir, os.DirFS(filepath.Dir(r.path))))
	r.path = filepath.Join(dir, filepath.Base(r.path))
	r.open()
	synctest.Wait()
	r.seen()
}

// stuckOn is a handler that never returns from one body, as if that killed the process.
func stuckOn(body string, others time.Duration) warren.Handler[string] {
	return func(ctx context.Context, m warren.Message[string]) error {
		if m.Body == body {
			return untilCancelled(ctx, m)
		}
		return taking(others)(ctx, m)
	}
}

func TestThirdCrashDeadLettersTheMessageAndClearsItsNeighbours(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.sendAll("q", "a", "poison", "b", "c")
		r.consume("q", untilCancelled, warren.Concurrency(3))
		r.crash()
		r.consume("q", stuckOn("poison", time.Second), warren.Concurrency(3))
		r.pass(10 * time.Second)
		r.saw("a@0s", "poison@1s")
		r.crash()
		r.consume("q", func(ctx context.Context, m warren.Message[string]) error {
			assert.Equal(r, 1, m.Attempt())
			return untilCancelled(ctx, m)
		}, warren.Concurrency(3))
		r.saw("poison@10s")
		r.crash()
		r.consume("q", taking(time.Second), warren.Concurrency(3))
		r.pass(10 * time.Second)
		r.saw("b@10s", "c@11s")
		assert.Equal(r, warren.Crashed, r.get("dlq", "poison").Deaths()[0].Reason)
	})
}

func TestCrashedMessageWithNoRouteWaitsForRedriveOrCancel(t *testing.T) {
	for _, likeRabbitMQ := range []bool{false, true} {
		onDisk(t, func(r *rig) {
			r.declare(warren.Queue{Name: "q", LikeRabbitMQ: likeRabbitMQ})
			r.send("q", "poison", warren.ID("p"), warren.Group("g"))
			setAside := func() {
				for range 3 {
					r.consume("q", untilCancelled)
					r.crash()
				}
				r.restart(time.Hour)
				r.holds("q", "poison")
				assert.Equal(r, warren.QueueStats{Enqueued: 1, Delayed: 1}, r.stats("q"))
			}
			setAside()
			assert.Regexp(r, `level=ERROR .*set aside.* queue=q id=p`, r.log.String())
			r.send("q", "next", warren.Group("g"))
			r.yields("q", "next")
			moved, err := r.Redrive(r.ctx, "q")
			r.ok(err)
			assert.Equal(r, 1, moved)
			setAside()
			assert.True(r, r.cancel("q", "p"))
			r.restart(0)
			r.holds("q")
		})
	}
}

func TestOnlyACrashDuringTheHandlerCounts(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.send("q", "a")
		for range 4 {
			r.consume("q", untilCancelled)
			synctest.Wait()
			r.restart(0)
		}
		for range 4 {
			c := r.consume("q", untilCancelled)
			synctest.Wait()
			r.fails(c.Stop(r.within(time.Second)), context.DeadlineExceeded)
			r.crash()
		}
		for range 4 { // a handler that returns clears it
			r.consume("q", untilCancelled)
			r.crash()
			r.consume("q", returning(warren.Snooze(time.Second)))
			r.crash()
			r.pass(time.Second)
		}
		r.yields("q", "a")
	})
}

func TestOneSuspectRunsAtATimeAcrossQueuesButNotForEver(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "p"}, warren.Queue{Name: "q"})
		r.sendAll("p", "slow", "behind")
		r.send("q", "other")
		r.consume("p", untilCancelled)
		r.consume("q", untilCancelled)
		r.crash()
		r.consume("p", stuckOn("slow", 0), warren.Concurrency(2))
		synctest.Wait()
		r.consume("q", nil)
		r.pass(time.Hour)
		assert.ElementsMatch(r, []string{"slow@0s", "behind@1m0s", "other@1m0s"}, r.seen())
	})
}

func TestBatchThatCrashedIsTriedOneByOne(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.sendAll("q", "a", "poison", "b")
		for range 4 {
			r.ok(errOf(warren.ConsumeBatch(r.ctx, r, "q", 3, time.Hour, func(ctx context.Context, batch []warren.Message[string]) error {
				if slices.ContainsFunc(batch, func(m warren.Message[string]) bool { return m.Body == "poison" }) {
					<-ctx.Done()
				}
				return ctx.Err()
			})))
			r.crash()
		}
		r.holds("q")
		r.holds("dlq", "poison")
	})
}

func TestLoopThatSettlesLaterIsNotHeldUpByItsSuspects(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.sendAll("q", "a", "b", "c")
		for range 4 {
			go func(b *warren.Broker) {
				for d, err := range warren.Deliveries[string](r.ctx, b, "q") {
					if err == nil {
						r.note(d.Body)
					}
				}
			}(r.Broker)
			r.saw("a@0s", "b@0s", "c@0s")
			r.crash()
		}
	})
}

func TestDelayedMessageIsSetAsideAtItsThirdCrash(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.send("q", "poison", warren.Delay(time.Second))
		for range 3 {
			r.consume("q", untilCancelled)
			r.pass(time.Minute)
			r.crash()
		}
		r.holds("dlq", "poison")
	})
}
