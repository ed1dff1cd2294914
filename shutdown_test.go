package warren_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
)

func TestShutdownHandlesFollowUps(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "orders"}, warren.Queue{Name: "mail", Transient: true})
		r.consume("mail", taking(time.Second))
		r.consume("orders", func(ctx context.Context, m warren.Message[string]) error {
			time.Sleep(time.Second)
			assert.NoError(r, ctx.Err())
			return warren.Publish(ctx, r, "", "mail", "receipt for "+m.Body)
		})
		r.send("orders", "a")
		r.ok(r.Shutdown(r.within(5 * time.Second)))
		r.saw("a@0s", "receipt for a@1s")
		assert.Equal(r, 2*time.Second, r.elapsed())
	})
}

func TestShutdownFinishesWhatClosingWouldLose(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		c := r.consume("q", taking(time.Second))
		r.sendAll("q", "a", "b", "c")
		result := r.background(func() error { return r.Shutdown(r.ctx) })
		r.fails(r.try("q", "outsider"), warren.ErrClosed)
		r.ok(<-result)
		<-c.Done()
		r.fails(c.Err(), warren.ErrClosed)
		if !r.stored() {
			r.saw("a@0s", "b@1s", "c@2s")
			return
		}
		r.saw("a@0s")
		r.restart(0)
		r.yields("q", "b", "c")
	})
}

func TestShutdownSaysWhatWasLost(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "unserved", Transient: true}, warren.Queue{Name: "later", Transient: true}, warren.Queue{Name: "durable"})
		r.consume("later", nil)
		r.sendAll("unserved", "a", "b")
		r.send("later", "c", warren.Delay(time.Hour))
		r.send("durable", "d")
		err := r.Shutdown(r.ctx)
		r.fails(err, warren.ErrLost, `2 in queue "unserved"`, `1 in queue "later"`)
		assert.Equal(r, !r.stored(), strings.Contains(err.Error(), "durable"))
		assert.Zero(r, r.elapsed())
	})
}

func TestShutdownCountsTheLettersOfAnExpiredQueue(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", Expires: time.Second, DeadLetter: warren.Route{Key: "missing"}})
		r.send("q", "a")
		r.pass(time.Minute)
		r.fails(r.Shutdown(r.ctx), warren.ErrLost, `1 in queue "q"`)
	})
}

func TestShutdownKeepsItsDeadline(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", func(ctx context.Context, _ warren.Message[string]) error {
			<-ctx.Done()
			r.note("cancelled")
			time.Sleep(time.Hour)
			return nil
		})
		r.send("q", "a")
		err := r.Shutdown(r.within(5 * time.Second))
		assert.Equal(r, 5*time.Second, r.elapsed())
		r.fails(err, context.DeadlineExceeded)
		assert.Equal(r, !r.stored(), errors.Is(err, warren.ErrLost))
		r.saw("a@0s", "cancelled@5s")
	})
}

func TestShutdownFromAHandler(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		result := make(chan error, 1)
		r.consume("q", func(ctx context.Context, m warren.Message[string]) error {
			if time.Sleep(time.Second); m.Body == "quit" {
				result <- r.Shutdown(ctx)
			} else {
				time.Sleep(time.Second)
			}
			return nil
		}, warren.Concurrency(2))
		r.sendAll("q", "slow", "quit")
		r.ok(<-result)
		assert.Equal(r, 2*time.Second, r.elapsed())
	})
}

func TestTwoShutdownsAgree(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", taking(time.Second))
		r.send("q", "a")
		first := r.background(func() error { return r.Shutdown(r.ctx) })
		r.ok(r.Shutdown(r.ctx))
		r.ok(<-first)
	})
}

func TestShutdownWhileAHandlerWaitsForRoom(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "in"}, warren.Queue{Name: "out", MaxLength: 1, Overflow: warren.Block})
		r.consume("out", taking(time.Second))
		r.consume("in", func(ctx context.Context, m warren.Message[string]) error {
			return warren.Publish(ctx, r, "", "out", m.Body)
		})
		r.sendAll("out", "running", "filler")
		r.send("in", "a")
		synctest.Wait()
		r.ok(r.Shutdown(r.within(time.Minute)))
		assert.EqualValues(r, 1, r.stats("in").Acked)
	})
}

func TestHandlerCallsDuringShutdown(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("server", shout)
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", func(ctx context.Context, m warren.Message[string]) error {
			time.Sleep(time.Second)
			return r.call(ctx, "server", m.Body+"?")
		})
		r.send("q", "a")
		r.ok(r.Shutdown(r.within(time.Minute)))
		r.saw("a@0s", "a?@1s")
		assert.EqualValues(r, 1, r.stats("q").Acked)
	})
}

func TestShutdownAnswersWaitingCalls(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("q", func(ctx context.Context, m warren.Message[string]) (string, error) {
			time.Sleep(time.Second)
			return shout(ctx, m)
		})
		first := r.background(func() error { return r.call(r.ctx, "q", "a") })
		second := r.background(func() error { return r.call(r.ctx, "q", "b") })
		r.ok(r.Shutdown(r.ctx))
		r.ok(<-first)
		r.ok(<-second)
	})
}

func TestCloseCancelsHandlersAndDoesNotWait(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", Transient: true})
		c := r.consume("q", func(ctx context.Context, m warren.Message[string]) error {
			defer time.Sleep(time.Minute)
			return untilCancelled(ctx, m)
		})
		r.sendAll("q", "a", "b", "c")
		idle := r.background(func() error { return r.Idle(r.ctx) })
		r.ok(r.Close())
		assert.Zero(r, r.elapsed())
		r.fails(<-idle, warren.ErrClosed)
		r.fails(c.Err(), warren.ErrClosed)
		assert.Equal(r, 1, r.logged("queue=q", "count=3"))
		r.holds("q", "b", "c")
		<-c.Done()
		assert.Equal(r, time.Minute, r.elapsed())
		r.saw("a@0s")
	})
}

func TestCloseFromAHandler(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		c := r.consume("q", func(context.Context, warren.Message[string]) error { return r.Close() }, warren.Concurrency(3))
		r.send("q", "a")
		<-c.Done()
		r.fails(c.Err(), warren.ErrClosed)
	})
}

func TestUseAfterClose(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.send("q", "a")
		held, publisher := r.get("q", "a"), warren.NewPublisher[string](r, "", "q")
		r.ok(publisher.Publish(r.ctx, "b"))
		r.ok(r.Close())
		for name, err := range map[string]error{
			"Publish":   r.try("q", "c"),
			"Publisher": publisher.Publish(r.ctx, "c"),
			"Call":      r.call(r.ctx, "q", "c"),
			"Get":       errOf(warren.Get[string](r.ctx, r, "q")),
			"Ack":       held.Ack(),
			"Consume":   errOf(warren.Consume(r.ctx, r, "q", taking(0))),
			"Subscribe": errOf(warren.Subscribe(r.ctx, r, "amq.topic", "#", taking(0))),
			"Serve":     errOf(warren.Serve(r.ctx, r, "q", shout)),
			"Declare":   r.Declare(r.ctx, warren.Queue{Name: "new"}),
			"Delete":    r.Delete(r.ctx, warren.Queue{Name: "q"}),
			"Update":    r.Update(r.ctx, warren.Queue{Name: "q"}),
			"Purge":     errOf(r.Purge(r.ctx, "q")),
			"Cancel":    errOf(r.Cancel(r.ctx, "q", "id")),
			"Redrive":   errOf(r.Redrive(r.ctx, "q")),
			"Pause":     r.Pause(r.ctx, "q"),
			"Resume":    r.Resume(r.ctx, "q"),
			"Idle":      r.Idle(r.ctx),
			"Shutdown":  r.Shutdown(r.ctx),
		} {
			assert.ErrorIs(r, err, warren.ErrClosed, name)
		}
		if strings.HasSuffix(r.Name(), "/paged") {
			r.fails(errOf(r.Peek("q", 1)), warren.ErrClosed)
		} else {
			r.holds("q", "b")
		}
		assert.Equal(r, warren.QueueStats{Enqueued: 2, Ready: 1, InFlight: 1}, r.stats("q"))
	})
}

func TestIdleFollowsEventsAndIgnoresWhatCannotStart(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"}, warren.Queue{Name: "paused"}, warren.Queue{Name: "unserved"})
		r.ok(r.Pause(r.ctx, "paused"))
		r.consume("paused", nil)
		r.consume("q", func(ctx context.Context, m warren.Message[string]) error {
			if time.Sleep(time.Second); len(m.Body) < 3 {
				return warren.Publish(ctx, r, "", "q", m.Body+"a")
			}
			return nil
		})
		r.send("paused", "p")
		r.send("unserved", "u")
		r.send("q", "later", warren.Delay(time.Hour))
		r.send("q", "a")
		r.fails(r.Idle(r.within(500*time.Millisecond)), context.DeadlineExceeded)
		r.ok(r.Idle(r.ctx))
		assert.Equal(r, 3*time.Second, r.elapsed())
		r.saw("a@0s", "aa@1s", "aaa@2s")
	})
}

func TestIdleFollowsDeadLetters(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		var handled atomic.Int64
		r.consume("q", returning(warren.Reject(nil)))
		r.consume("dlq", func(context.Context, warren.Message[string]) error {
			handled.Add(1)
			return nil
		})
		for i := range 50 {
			r.send("q", "a")
			r.ok(r.Idle(r.ctx))
			require.EqualValues(r, i+1, handled.Load())
		}
	})
}

func TestHandlersInIdleDoNotWaitForEachOther(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", func(ctx context.Context, m warren.Message[string]) error {
			defer r.note(m.Body + " done")
			if m.Body == "slow" {
				return taking(time.Second)(ctx, m)
			}
			return r.Idle(ctx)
		}, warren.Concurrency(3))
		r.sendAll("q", "slow", "a", "b")
		r.pass(time.Minute)
		r.sawInAnyOrder("slow@0s", "a@0s", "b@0s", "slow done@1s", "a done@1s", "b done@1s")
	})
}

func TestShutdownHandlesWhatHasJustFallenDue(t *testing.T) {
	for range 20 { // the alarm and this goroutine wake at the same instant
		inMemory(t, func(r *rig) {
			r.declare(warren.Queue{Name: "q"})
			r.consume("q", nil)
			r.send("q", "a", warren.Delay(time.Second))
			time.Sleep(time.Second)
			r.ok(r.Shutdown(r.ctx))
			r.saw("a@1s")
		})
	}
}

func TestShutdownWithAnEndedContextSaysSo(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.send("q", "a")
		err := r.Shutdown(r.within(0))
		r.fails(err, warren.ErrLost)
		r.fails(err, context.DeadlineExceeded)
	})
}

func TestShutdownWaitsForALoopAndIdleDoesNot(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.sendAll("q", "a", "b")
		looped := r.background(func() error {
			for d, err := range warren.Deliveries[string](r.ctx, r, "q") {
				if err != nil {
					return err
				}
				assert.NoError(r, r.Idle(r.within(time.Hour)))
				time.Sleep(time.Second)
				r.note(d.Body)
				assert.NoError(r, d.Ack())
			}
			return nil
		})
		r.ok(r.Shutdown(r.ctx))
		r.saw("a@1s", "b@2s")
		r.fails(<-looped, warren.ErrClosed)
	})
}

func TestCloseWakesStop(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		c := r.consume("q", taking(time.Hour))
		r.send("q", "a")
		r.saw("a@0s")
		stopped := r.background(func() error { return c.Stop(r.ctx) })
		r.ok(r.Close())
		r.fails(<-stopped, warren.ErrClosed)
		assert.Zero(r, r.elapsed())
	})
}

// Only an AMQP client can publish one.
func TestShutdownCountsATransientMessageInAStoredQueue(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.send("q", "stored")
		transient := &message.Envelope{Key: "q", Details: &message.Details{Transient: true}}
		r.ok(errOf(bridge.Root.Server(r.Broker).Send(r.ctx, &message.Publishing{Body: []byte("a"), Envelope: transient})))
		r.fails(r.Shutdown(r.ctx), warren.ErrLost, `1 in queue "q"`)
	})
}

func TestShutdownHandlesEveryPublishThatItAccepted(t *testing.T) {
	for range 1000 {
		ctx, b := t.Context(), warren.New(warren.WithLogger(slog.New(slog.DiscardHandler)))
		require.NoError(t, b.Declare(ctx, warren.Queue{Name: "q"}))
		var accepted, handled atomic.Int64
		started := make(chan struct{})
		_, err := warren.Consume(ctx, b, "q", func(context.Context, warren.Message[int]) error {
			if handled.Add(1) == 1 {
				close(started)
			}
			return nil
		})
		require.NoError(t, err)
		var publishers sync.WaitGroup
		for range 4 {
			publishers.Go(func() {
				for i := 0; i < 200 && warren.Publish(ctx, b, "", "q", i) == nil; i++ {
					accepted.Add(1)
				}
			})
		}
		<-started
		require.NoError(t, b.Shutdown(ctx))
		publishers.Wait()
		require.Equal(t, accepted.Load(), handled.Load())
	}
}

// The hook holds a publish between the first check and its queue.
func TestPublishThatShutdownOvertakesIsRefused(t *testing.T) {
	slow := warren.WithHooks(warren.Hooks{Publish: func(ctx context.Context, to warren.Route, _ *warren.Properties, next func(context.Context) error) error {
		if to.Key == "late" {
			time.Sleep(time.Second)
		}
		return next(ctx)
	}})
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"}, warren.Queue{Name: "late"})
		r.consume("q", taking(time.Minute))
		r.send("q", "a")
		published := r.background(func() error { return r.try("late", "b") })
		r.ok(r.Shutdown(r.ctx))
		r.fails(<-published, warren.ErrClosed)
	}, slow)
}

// keptContext returns the context of a handler that has returned, whose worker
// has three more messages of a second each.
func (r *rig) keptContext(q warren.Queue) context.Context {
	r.declare(q)
	kept := make(chan context.Context, 10)
	r.consume("q", func(ctx context.Context, _ warren.Message[string]) error {
		kept <- ctx
		time.Sleep(time.Second)
		return nil
	})
	r.sendAll("q", numbered(4)...)
	r.pass(1500 * time.Millisecond)
	return <-kept
}

func TestContextOfAFinishedHandlerIsAnOrdinaryOne(t *testing.T) {
	for _, wait := range []func(*warren.Broker, context.Context) error{(*warren.Broker).Shutdown, (*warren.Broker).Idle} {
		inMemory(t, func(r *rig) {
			r.ok(wait(r.Broker, r.keptContext(warren.Queue{Name: "q"})))
			assert.Equal(r, 4*time.Second, r.elapsed())
		})
	}
	inMemory(t, func(r *rig) {
		kept := r.keptContext(warren.Queue{Name: "q", MaxLength: 3, Overflow: warren.Block})
		r.ok(warren.Publish(kept, r, "", "q", "fits"))
		r.ok(warren.Publish(kept, r, "", "q", "waits"))
		assert.Equal(r, 2*time.Second, r.elapsed())
		r.background(func() error { return r.Shutdown(r.ctx) })
		r.fails(warren.Publish(kept, r, "", "q", "outsider"), warren.ErrClosed)
		r.pass(time.Minute)
	})
}

func TestShutdownThatOutlivesItsHandlerWaitsForTheNext(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"}, warren.Queue{Name: "other"})
		result := make(chan error, 1)
		r.sendAll("q", "quit", "a", "b")
		r.send("other", "c")
		r.consume("other", taking(1500*time.Millisecond))
		r.consume("q", func(ctx context.Context, m warren.Message[string]) error {
			if m.Body == "quit" {
				go func() { result <- r.Shutdown(ctx) }()
			}
			time.Sleep(time.Second)
			return nil
		})
		r.ok(<-result)
		assert.Equal(r, 3*time.Second, r.elapsed())
	})
}

func TestQueueDeclaredDuringShutdownRefusesPublishesToo(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", taking(time.Minute))
		r.send("q", "a")
		r.saw("a@0s")
		done := r.background(func() error { return r.Shutdown(r.ctx) })
		r.declare(warren.Queue{Name: "late"})
		r.fails(r.try("late", "b"), warren.ErrClosed)
		r.ok(<-done)
	})
}

func TestClosedBrokerLetsGoOfItsIndex(t *testing.T) {
	const count = 40_000
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		before := heapInUse()
		r.ok(sendMany(r.ctx, r, "q", count, 1, func(i int) []warren.PublishOption {
			return []warren.PublishOption{warren.ID(strconv.Itoa(i)), warren.Delay(time.Duration(1+i) * time.Minute)}
		}))
		r.restart(0)
		r.ok(r.Close())
		assert.Less(r, (heapInUse()-before)/count, int64(15), "bytes for each message")
		assert.Equal(r, count, r.stats("q").Delayed)
		r.fails(errOf(r.Peek("q", count)), warren.ErrClosed)
	})
}
