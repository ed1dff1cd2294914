package warren_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestHandlerPublishesSubscribesAndStopsItself(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "start"})
		events := numbered(10_000)
		var got []string
		var c *warren.Consumer
		c = r.consume("start", func(ctx context.Context, _ warren.Message[string]) error {
			_, err := warren.Subscribe(ctx, r, "amq.topic", "event.#", func(_ context.Context, m warren.Message[string]) error {
				got = append(got, m.Body)
				return nil
			})
			for _, event := range events {
				err = errors.Join(err, warren.Publish(ctx, r, "amq.topic", "event."+event, event))
			}
			return errors.Join(err, c.Stop(ctx))
		})
		r.sendAll("start", "go", "never")
		<-c.Done()
		r.ok(r.Idle(r.ctx))
		r.ok(c.Err())
		assert.Equal(r, events, got)
		r.yields("start", "never")
	})
}

func TestSlowHandlerKeepsOrderAndHoldsUpNoPublisher(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", taking(time.Second))
		r.sendAll("q", numbered(300)...)
		assert.Zero(r, r.elapsed())
		r.ok(r.Idle(r.ctx))
		events := r.seen()
		require.Len(r, events, 300)
		for i, event := range events {
			require.Equal(r, fmt.Sprintf("%d@%v", i, time.Duration(i)*time.Second), event)
		}
	})
}

func TestConcurrencyAcrossConsumers(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", taking(time.Second), warren.Concurrency(3))
		r.consume("q", taking(time.Second))
		r.sendAll("q", numbered(9)...)
		assert.Equal(r, warren.QueueStats{Enqueued: 9, Ready: 5, InFlight: 4, Consumers: 2}, r.stats("q"))
		r.pass(time.Minute)
		r.sawInAnyOrder("0@0s", "1@0s", "2@0s", "3@0s", "4@1s", "5@1s", "6@1s", "7@1s", "8@2s")
	})
}

func TestConsumerOutlivesItsContextAndKeepsItsValues(t *testing.T) {
	onBoth(t, func(r *rig) {
		type key struct{}
		r.declare(warren.Queue{Name: "q"})
		ctx, cancel := context.WithCancel(context.WithValue(r.ctx, key{}, "value"))
		r.ok(errOf(warren.Consume(ctx, r, "q", func(ctx context.Context, _ warren.Message[string]) error {
			r.note(fmt.Sprint(ctx.Value(key{}), " ", ctx.Err()))
			return nil
		})))
		cancel()
		r.send("q", "a")
		r.saw("value <nil>@0s")
	})
}

func TestStopWaitsForRunningHandlers(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		c := r.consume("q", taking(time.Second), warren.Concurrency(2))
		r.sendAll("q", "a", "b", "c")
		synctest.Wait()
		r.ok(c.Stop(r.ctx))
		assert.Equal(r, time.Second, r.elapsed())
		<-c.Done()
		r.ok(c.Err())
		r.ok(c.Stop(r.ctx))
		assert.Equal(r, warren.QueueStats{Enqueued: 3, Acked: 2, Ready: 1}, r.stats("q"))
	})
}

func TestStopThatGivesUpKeepsTheMessage(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		c := r.consume("q", untilCancelled, warren.Retry())
		r.send("q", "a")
		synctest.Wait()
		r.fails(c.Stop(r.within(time.Second)), context.DeadlineExceeded)
		<-c.Done()
		r.yields("q", "a")
	})
}

func TestHandlersStopEachOther(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		var consumers [2]*warren.Consumer
		for i := range consumers {
			consumers[i] = r.consume("q", func(ctx context.Context, _ warren.Message[string]) error {
				time.Sleep(time.Second)
				return consumers[1-i].Stop(ctx)
			})
		}
		r.sendAll("q", "a", "b")
		r.pass(time.Second)
		assert.Equal(r, warren.QueueStats{Enqueued: 2, Acked: 2}, r.stats("q"))
	})
}

func TestHandlerDeletesItsOwnQueue(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.sendAll("q", "a", "b")
		c := r.consume("q", func(ctx context.Context, _ warren.Message[string]) error {
			return r.Delete(ctx, warren.Queue{Name: "q"})
		})
		<-c.Done()
		r.fails(c.Err(), warren.ErrNotFound)
		r.saw("a@0s")
	})
}

func TestEachSubscriberHasAQueueOfItsOwn(t *testing.T) {
	onBoth(t, func(r *rig) {
		subscribe := func(pattern string) *warren.Consumer {
			c, err := warren.Subscribe(r.ctx, r, "amq.topic", pattern, r.noting(nil))
			r.ok(err)
			return c
		}
		all, some := subscribe("#"), subscribe("order.*")
		r.publish("amq.topic", "order.paid", "paid")
		r.publish("amq.topic", "user.new", "new")
		r.sawInAnyOrder("paid@0s", "paid@0s", "new@0s")
		r.ok(all.Stop(r.ctx))
		if r.stored() {
			r.restart(0)
		}
		r.ok(some.Stop(r.ctx))
		assert.Empty(r, r.Topology())
	})
}

func TestBadConsumerChangesNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", AutoDelete: true})
		for field, option := range map[string]warren.ConsumeOption{"Concurrency": warren.Concurrency(0), "Timeout": warren.Timeout(-1), "Retry": warren.Retry(time.Second, -time.Second)} {
			r.fails(errOf(warren.Consume(r.ctx, r, "q", taking(0), option)), warren.ErrInvalid, `"q"`, field)
			r.fails(errOf(warren.Subscribe(r.ctx, r, "amq.topic", "#", taking(0), option)), warren.ErrInvalid, field)
		}
		r.fails(errOf(warren.Consume[string](r.ctx, r, "q", nil)), warren.ErrInvalid, `"q"`, "handler")
		r.fails(errOf(warren.Serve[string, string](r.ctx, r, "q", nil)), warren.ErrInvalid, `"q"`, "handler")
		r.fails(errOf(warren.Subscribe[string](r.ctx, r, "amq.topic", "#", nil)), warren.ErrInvalid, "handler")
		r.fails(errOf(warren.Subscribe(r.ctx, r, "", "q", taking(0))), warren.ErrInvalid, "default exchange")
		assert.Equal(r, map[string]warren.QueueStats{"q": {}}, r.Stats().Queues)
	})
}

// On one processor, the workers have been given messages but have yet to run.
func TestNoHandlerStartsAfterPauseOrClose(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for name, halt := range map[string]func(*rig) error{
		"pause": func(r *rig) error { return r.Pause(r.ctx, "q") },
		"close": func(r *rig) error { return r.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(r *rig) {
				r.declare(warren.Queue{Name: "q"})
				r.sendAll("q", numbered(10)...)
				var halted atomic.Bool
				r.ok(errOf(warren.Consume(r.ctx, r, "q", func(context.Context, warren.Message[string]) error {
					assert.False(r, halted.Load())
					return nil
				}, warren.Concurrency(4))))
				r.ok(halt(r))
				halted.Store(true)
			})
		})
	}
}

func TestStoppedConsumersLeaveTheOthersTheirTurns(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		var consumers []*warren.Consumer
		for range 5 {
			consumers = append(consumers, r.consume("q", untilCancelled))
		}
		for _, i := range []int{2, 0, 4} {
			r.ok(consumers[i].Stop(r.ctx))
		}
		r.consume("q", untilCancelled)
		r.sendAll("q", "a", "b", "c", "d")
		r.sawInAnyOrder("a@0s", "b@0s", "c@0s")
	})
}

func TestPurgeAfterPauseLeavesNothingWithASleepingWorker(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.sendAll("q", "a", "b")
		r.consume("q", nil)
		r.ok(r.Pause(r.ctx, "q"))
		purged := r.purge("q")
		assert.Len(r, r.seen(), 2-purged)
		r.ok(r.Resume(r.ctx, "q"))
		r.saw()
	})
}

func TestConsumerThatNothingStoredCouldReachFails(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		_, err := warren.Consume(r.ctx, r, "q", func(context.Context, warren.Message[io.Reader]) error { return nil })
		if !r.stored() {
			r.ok(err)
			return
		}
		r.fails(err, warren.ErrInvalid, "WithType", `"q"`)
		_, err = warren.Serve(r.ctx, r, "q", func(context.Context, warren.Message[io.Reader]) (int, error) { return 0, nil })
		r.fails(err, warren.ErrInvalid, "WithType")
		for _, err = range warren.Deliveries[io.Reader](r.ctx, r, "q") {
			break
		}
		r.fails(err, warren.ErrInvalid, "WithType")
	})
}
