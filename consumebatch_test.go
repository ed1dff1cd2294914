package warren_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// consumeBatch notes each batch's bodies, as one word, before it calls handle, which may be nil.
func (r *rig) consumeBatch(queue string, size int, wait time.Duration, handle func(context.Context, string) error, opts ...warren.ConsumeOption) *warren.Consumer {
	r.Helper()
	c, err := warren.ConsumeBatch(r.ctx, r, queue, size, wait, func(ctx context.Context, batch []warren.Message[string]) error {
		var bodies string
		for _, m := range batch {
			bodies += m.Body
		}
		clear(batch) // it is the handler's own
		if r.note(bodies); handle == nil {
			return nil
		}
		return handle(ctx, bodies)
	}, opts...)
	r.ok(err)
	return c
}

func (r *rig) sendLetters(queue, letters string) {
	r.Helper()
	r.sendAll(queue, strings.Split(letters, "")...)
}

// onX has a batch with an x in it fare as bad says.
func onX(bad func(context.Context) error) func(context.Context, string) error {
	return func(ctx context.Context, bodies string) error {
		if strings.Contains(bodies, "x") {
			return bad(ctx)
		}
		return nil
	}
}

func TestABatchWaitsFromItsFirstMessage(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consumeBatch("q", 3, 10*time.Second, nil)
		r.send("q", "a")
		r.pass(9 * time.Second)
		r.send("q", "b")
		r.ok(r.Idle(r.ctx))
		r.saw()
		r.pass(2 * time.Second)
		r.sendLetters("q", "cd")
		r.pass(5 * time.Second)
		r.sendLetters("q", "ef")
		r.pass(time.Hour)
		r.saw("ab@10s", "cde@16s", "f@26s")
		assert.EqualValues(r, 6, r.stats("q").Acked)
	})
}

func TestABatchWithNoWaitTakesWhatIsReady(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxPriority: 1})
		r.sendLetters("q", "bcde")
		r.send("q", "a", warren.Priority(1))
		r.consumeBatch("q", 3, 0, nil)
		r.saw("abc@0s", "de@0s")
	})
}

func TestOnlyAMessageThatFailsAloneUsesAnAttempt(t *testing.T) {
	for name, bad := range map[string]func(context.Context) error{
		"error":      func(context.Context) error { return errBoom },
		"RetryAfter": func(context.Context) error { return warren.RetryAfter(time.Minute, errBoom) },
		"panic":      func(context.Context) error { panic("boom") },
		"Goexit":     func(context.Context) error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.withDLQ(warren.Queue{Name: "q"})
				r.consumeBatch("q", 4, time.Second, onX(bad), warren.Retry(time.Minute))
				r.sendLetters("q", "axbc")
				r.pass(time.Hour)
				r.saw("axbc@0s", "ax@0s", "a@0s", "x@0s", "bc@0s", "x@1m1s")
				r.yields("dlq", "x")
				assert.Equal(r, []uint64{3, 1}, []uint64{r.stats("q").Acked, r.stats("q").Retried})
				assert.Equal(r, 1, r.logged("a batch failed"))
			})
		})
	}
}

func TestEachCallOfABatchHasItsTimeout(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.consumeBatch("q", 2, time.Hour, onX(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }), warren.Timeout(time.Second), warren.Retry())
		r.sendLetters("q", "xa")
		r.pass(time.Minute)
		r.saw("xa@0s", "x@1s", "a@2s")
		r.yields("dlq", "x")
	})
}

func TestRejectIsForOneMessageAndSnoozeForTheBatch(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.consumeBatch("q", 2, time.Hour, func(ctx context.Context, bodies string) error {
			if r.elapsed() == 0 {
				return warren.Snooze(time.Minute)
			}
			return onX(func(context.Context) error { return warren.Reject(errBoom) })(ctx, bodies)
		})
		r.sendLetters("q", "ax")
		r.pass(time.Minute)
		r.saw("ax@0s", "ax@1m0s", "a@1m0s", "x@1m0s")
		r.yields("dlq", "x")
		assert.Zero(r, r.stats("q").Retried)
	})
}

func TestABatchHasOneMessageOfAGroup(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		for _, body := range []string{"a1", "a2", "b1", "a3", "b2"} {
			r.send("q", body, warren.Group(body[:1]))
		}
		r.consumeBatch("q", 10, time.Second, nil)
		r.pass(time.Minute)
		r.saw("a1b1@1s", "a2b2@2s", "a3@3s")
	})
}

func TestABatchFillsFromASmallerQueue(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxLength: 1, Overflow: warren.Block})
		r.consumeBatch("q", 4, time.Hour, nil)
		r.sendLetters("q", "abcd")
		r.saw("abcd@0s")
	})
}

func TestABatchHandlerDoesNotWaitForRoomInItsOwnQueue(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxLength: 1, Overflow: warren.Block})
		r.consumeBatch("q", 2, time.Hour, onX(func(ctx context.Context) error {
			assert.NoError(r, warren.Publish(ctx, r, "", "q", "b"))
			assert.ErrorIs(r, warren.Publish(ctx, r, "", "q", "c"), warren.ErrFull)
			return nil
		}))
		r.sendLetters("q", "ax")
		r.pass(time.Hour)
		r.saw("ax@0s", "b@1h0m0s")
	})
}

func TestAGatheredMessageIsInFlight(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consumeBatch("q", 2, time.Hour, nil)
		r.send("q", "a", warren.ID("a"))
		assert.Equal(r, 1, r.stats("q").InFlight)
		r.fails(r.try("q", "a", warren.ID("a"), warren.KeepFirst()), warren.ErrDuplicate)
		assert.False(r, r.cancel("q", "a"))
		r.send("q", "b")
		r.saw("ab@0s")
		r.send("q", "a", warren.ID("a"), warren.KeepFirst())
	})
}

func TestStopStartsNoFurtherPartOfABatch(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		c := r.consumeBatch("q", 3, time.Hour, func(ctx context.Context, _ string) error {
			<-warren.Stopping(ctx)
			return errBoom
		}, warren.Retry())
		r.sendLetters("q", "abcd")
		r.saw("abc@0s")
		r.ok(c.Stop(r.ctx))
		r.saw()
		assert.Zero(r, r.stats("q").Retried)
		r.yields("q", "a", "b", "c", "d")
	})
}

func TestShutdownFinishesInFullBatches(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consumeBatch("q", 2, time.Hour, func(context.Context, string) error { time.Sleep(time.Second); return nil })
		r.sendLetters("q", "abcde")
		r.ok(r.Shutdown(r.ctx))
		r.saw("ab@0s", "cd@1s", "e@2s")
	})
}

func TestABatchHandlerMayShutDown(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		result := make(chan error)
		r.consumeBatch("q", 2, time.Hour, func(ctx context.Context, _ string) error { result <- r.Shutdown(ctx); return nil })
		r.sendLetters("q", "ab")
		assert.NoError(r, <-result)
	})
}

func TestAGatheredMessageSurvivesClose(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consumeBatch("q", 2, time.Hour, nil)
		r.sendLetters("q", "abc")
		r.saw("ab@0s")
		r.restart(2 * time.Hour)
		r.saw()
		r.yields("q", "c")
	})
}

func TestHooksWrapEachCallOfABatchOnce(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.open(warren.WithHooks(warren.Hooks{
			Handle: func(context.Context, warren.Message[any], func(context.Context) error) error {
				panic("HandleBatch is set")
			},
			HandleBatch: func(ctx context.Context, batch []warren.Message[any], next func(context.Context) error) error {
				err := next(ctx)
				r.note(fmt.Sprint(bodiesOf(batch), err != nil))
				return err
			},
		}), warren.WithHooks(warren.Hooks{Handle: func(ctx context.Context, m warren.Message[any], next func(context.Context) error) error {
			if m.Body == "x" {
				return nil // which must not acknowledge its neighbours
			}
			return next(ctx)
		}}))
		r.withDLQ(warren.Queue{Name: "q"})
		r.consumeBatch("q", 2, time.Hour, nil)
		r.sendLetters("q", "abxc")
		r.saw("ab@0s", "[a b] false@0s", "[x c] false@0s", "[x] false@0s", "c@0s", "[c] false@0s")
		r.send("q", "d")
		r.ok(warren.Publish(r.ctx, r, "", "q", 7))
		r.saw("[7] true@0s", "d@0s", "[d] false@0s")
	})
}

func TestConsumeBatchNamesABadArgument(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		h := func(context.Context, []warren.Message[string]) error { return nil }
		r.fails(errOf(warren.ConsumeBatch(r.ctx, r, "q", 0, 0, h)), warren.ErrInvalid, "size")
		r.fails(errOf(warren.ConsumeBatch(r.ctx, r, "q", 10_001, 0, h)), warren.ErrInvalid, "size")
		r.fails(errOf(warren.ConsumeBatch(r.ctx, r, "q", 1, -1, h)), warren.ErrInvalid, "wait")
		r.fails(errOf(warren.ConsumeBatch[string](r.ctx, r, "q", 1, 0, nil)), warren.ErrInvalid, "handler")
		r.fails(errOf(warren.ConsumeBatch(r.ctx, r, "q", 1, 0, h, warren.Concurrency(0))), warren.ErrInvalid, "Concurrency")
		r.fails(errOf(warren.ConsumeBatch(r.ctx, r, "missing", 1, 0, h)), warren.ErrNotFound)
	})
}

// In real time, so that publishers, workers, timers and the shutdown race.
func TestBatchesHandleEachMessageOnce(t *testing.T) {
	for seed := range uint64(40) {
		random, b := rand.New(rand.NewPCG(seed, 0)), warren.New()
		size, workers := 1+random.IntN(20), 1+random.IntN(4)
		wait := []time.Duration{0, time.Millisecond, time.Hour}[random.IntN(3)]
		require.NoError(t, b.Declare(t.Context(), warren.Queue{Name: "q"}))
		var mu sync.Mutex
		var handled []string
		_, err := warren.ConsumeBatch(t.Context(), b, "q", size, wait, func(_ context.Context, batch []warren.Message[string]) error {
			assert.LessOrEqual(t, len(batch), size)
			mu.Lock()
			defer mu.Unlock()
			for _, m := range batch {
				handled = append(handled, m.Body)
			}
			return nil
		}, warren.Concurrency(workers))
		require.NoError(t, err)
		bodies := numbered(500 + random.IntN(500))
		var wg sync.WaitGroup
		for share := range slices.Chunk(bodies, 300) {
			wg.Go(func() {
				for _, body := range share {
					assert.NoError(t, warren.Publish(t.Context(), b, "", "q", body))
				}
			})
		}
		wg.Wait()
		require.NoError(t, b.Shutdown(t.Context()), "seed %d", seed)
		slices.Sort(handled)
		slices.Sort(bodies)
		require.Equal(t, bodies, handled, "seed %d", seed)
	}
}

func TestCycleThroughABatchsGroupAndACallIsErrFull(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxLength: 1, Overflow: warren.Block}, warren.Queue{Name: "service"})
		r.ok(errOf(warren.Serve(r.ctx, r, "service", func(ctx context.Context, _ warren.Message[string]) (bool, error) {
			time.Sleep(time.Second)
			return errors.Is(warren.Publish(ctx, r, "", "q", "m"), warren.ErrFull), nil
		})))
		r.consumeBatch("q", 2, 0, onX(func(ctx context.Context) error {
			full, err := warren.Call[bool](ctx, r, "", "service", "request")
			r.note(fmt.Sprint(full, err))
			return nil
		}), warren.Concurrency(2))
		r.send("q", "x", warren.Group("g"))
		r.send("q", "a", warren.Group("g"))
		r.pass(time.Hour)
		r.saw("x@0s", "true <nil>@1s", "a@1s")
	})
}
