package warren_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestOneBadMessageIsRetriedWhileOthersFlow(t *testing.T) {
	for name, c := range map[string]struct {
		fail  func() error
		text  string
		stack bool
	}{
		"error":  {func() error { return errBoom }, "boom", false},
		"panic":  {func() error { panic("ouch") }, "ouch", true},
		"Goexit": {func() error { runtime.Goexit(); return nil }, "Goexit", true},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.withDLQ(warren.Queue{Name: "q"})
				r.consume("q", func(_ context.Context, m warren.Message[string]) error {
					if m.Body == "bad" {
						return c.fail()
					}
					return nil
				})
				r.sendAll("q", "a", "bad", "b")
				r.pass(time.Hour)
				r.saw("a@0s", "bad@0s", "b@0s", "bad@1s", "bad@11s", "bad@5m11s")
				deaths := r.get("dlq", "bad").Deaths()
				assert.Equal(r, []string{"q delivery_limit 1"}, history(deaths))
				assert.Contains(r, deaths[0].Error, c.text)
				assert.Equal(r, warren.QueueStats{Enqueued: 3, Acked: 2, DeadLettered: 1, Retried: 3, Consumers: 1}, r.stats("q"))
				assert.Equal(r, 4, r.logged("queue=q", c.text))
				assert.Equal(r, c.stack, r.logged("retry_test.go") == 4)
			})
		})
	}
}

func TestRetrySchedule(t *testing.T) {
	for name, c := range map[string]struct {
		waits []time.Duration
		route warren.Route
		want  string
	}{
		"two waits":           {[]time.Duration{time.Second, 4 * time.Minute}, warren.Route{Key: "dlq"}, "a@0s a@1s a@4m1s"},
		"two waits, no route": {[]time.Duration{time.Second, 4 * time.Minute}, warren.Route{}, "a@0s a@1s a@4m1s a@8m1s"},
		"none":                {nil, warren.Route{Key: "dlq"}, "a@0s"},
		"none, no route":      {nil, warren.Route{}, "a@0s a@5m0s a@10m0s"},
		"at once":             {[]time.Duration{0, 0}, warren.Route{Key: "dlq"}, "a@0s a@0s a@0s"},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.declare(warren.Queue{Name: "q", DeadLetter: c.route}, warren.Queue{Name: "dlq"})
				r.consume("q", returning(errBoom), warren.Retry(c.waits...))
				r.send("q", "a")
				r.pass(11 * time.Minute)
				r.saw(strings.Fields(c.want)...)
				r.holds(cmp.Or(c.route.Key, "q"), "a")
			})
		})
	}
}

func TestEndlessRetryWithNoWaitLetsOthersPass(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", func(_ context.Context, m warren.Message[string]) error {
			return map[string]error{"fails": errBoom, "snoozes": warren.Snooze(0)}[m.Body]
		}, warren.Retry(0))
		r.sendAll("q", "fails", "snoozes", "fine")
		r.pass(10 * time.Millisecond)
		assert.Contains(r, r.seen(), "fine@0s")
	})
}

func TestRetryJoinsTheBackOfItsPriority(t *testing.T) {
	for name, c := range map[string]struct {
		queue warren.Queue
		wait  time.Duration
		want  []string
	}{
		"after a wait":          {warren.Queue{}, time.Second, []string{"a@0s", "b@2s", "c@4s", "low@6s", "a@8s"}},
		"with no wait":          {warren.Queue{}, 0, []string{"a@0s", "b@2s", "c@4s", "low@6s", "a@8s"}},
		"priorities":            {warren.Queue{MaxPriority: 1}, time.Second, []string{"a@0s", "b@2s", "c@4s", "a@6s", "low@8s"}},
		"newest first":          {warren.Queue{MaxPriority: 1, NewestFirst: true}, 3 * time.Second, []string{"a@0s", "c@2s", "b@4s", "a@6s", "low@8s"}},
		"newest first, no wait": {warren.Queue{MaxPriority: 1, NewestFirst: true}, 0, []string{"a@0s", "c@2s", "b@4s", "a@6s", "low@8s"}},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				c.queue.Name = "q"
				r.declare(c.queue)
				r.consume("q", func(ctx context.Context, m warren.Message[string]) error {
					time.Sleep(2 * time.Second)
					return failingOnce("a")(ctx, m)
				}, warren.Retry(c.wait))
				for _, body := range []string{"a", "b", "c"} {
					r.send("q", body, warren.Priority(1))
					synctest.Wait()
				}
				r.send("q", "low")
				r.pass(time.Minute)
				r.saw(c.want...)
			})
		})
	}
}

func TestFailingMessagesDoNotStarveAHealthyOne(t *testing.T) {
	for _, result := range []error{errBoom, warren.Snooze(10 * time.Second)} {
		for _, newestFirst := range []bool{false, true} {
			inMemory(t, func(r *rig) {
				r.declare(warren.Queue{Name: "q", NewestFirst: newestFirst})
				if newestFirst {
					r.send("q", "healthy")
				}
				r.sendAll("q", numbered(12)...)
				r.consume("q", func(_ context.Context, m warren.Message[string]) error {
					if m.Body == "healthy" {
						return nil
					}
					time.Sleep(30 * time.Second)
					return result
				}, warren.Retry(10*time.Second))
				if r.pass(time.Hour); !newestFirst {
					r.send("q", "healthy")
				}
				r.pass(12 * 30 * time.Second)
				assert.EqualValues(r, 1, r.stats("q").Acked)
			})
		}
	}
}

func TestRetryAtTheBackStillLeadsItsGroup(t *testing.T) {
	for _, result := range []error{errBoom, warren.Snooze(time.Second)} {
		onBoth(t, func(r *rig) {
			r.declare(warren.Queue{Name: "q"})
			r.send("q", "leader", warren.Group("g"))
			r.send("q", "follower", warren.Group("g"))
			r.send("q", "before")
			var c *warren.Consumer
			r.ok(r.Pause(r.ctx, "q"))
			c = r.consume("q", func(ctx context.Context, _ warren.Message[string]) error { return errors.Join(c.Stop(ctx), result) })
			r.ok(r.Resume(r.ctx, "q"))
			r.pass(time.Minute)
			r.send("q", "after")
			for range 2 {
				r.holds("q", "before", "leader", "follower", "after")
				if r.stored() {
					r.restart(0)
				}
				before, leader := r.get("q", "before"), r.get("q", "leader")
				r.ok(errors.Join(before.Requeue(), leader.Requeue()))
			}
			r.yields("q", "before", "leader", "follower", "after")
		})
	}
}

func TestInterruptedHandlerUsesNoAttempt(t *testing.T) {
	for name, interrupt := range map[string]func(*rig, *warren.Consumer) error{
		"Stop":     func(r *rig, c *warren.Consumer) error { return c.Stop(r.within(time.Second)) },
		"Shutdown": func(r *rig, _ *warren.Consumer) error { return r.Shutdown(r.within(time.Second)) },
	} {
		t.Run(name, func(t *testing.T) {
			onDisk(t, func(r *rig) {
				r.withDLQ(warren.Queue{Name: "q"})
				r.sendAll("q", "a", "b")
				for range 5 {
					c := r.consume("q", untilCancelled)
					synctest.Wait()
					r.fails(interrupt(r, c), context.DeadlineExceeded)
					<-c.Done()
					assert.Zero(r, r.stats("q").Retried)
					r.restart(0)
				}
				assert.Equal(r, 1, r.get("q", "a").Attempt())
			})
		})
	}
}

func TestRejectSkipsTheRetries(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.consume("q", func(_ context.Context, m warren.Message[string]) error {
			return map[string]error{"nil": warren.Reject(nil), "wrapped": fmt.Errorf("parsing: %w", warren.Reject(errBoom))}[m.Body]
		})
		r.sendAll("q", "nil", "wrapped")
		assert.Empty(r, r.get("dlq", "nil").Deaths()[0].Error)
		death := r.get("dlq", "wrapped").Deaths()[0]
		assert.Equal(r, warren.Rejected, death.Reason)
		assert.Equal(r, "parsing: boom", death.Error)
		assert.ErrorIs(r, warren.Reject(errBoom), errBoom)
	})
}

func TestSnoozeIsNoFailure(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.consume("q", func(_ context.Context, m warren.Message[string]) error {
			if assert.Equal(r, 1, m.Attempt()); r.elapsed() < 2*time.Minute {
				return fmt.Errorf("not yet: %w", warren.Snooze(time.Minute))
			}
			return nil
		}, warren.Retry())
		r.send("q", "a")
		r.pass(time.Hour)
		r.saw("a@0s", "a@1m0s", "a@2m0s")
		assert.Zero(r, r.logged())
		assert.Equal(r, warren.QueueStats{Enqueued: 1, Acked: 1, Consumers: 1}, r.stats("q"))
	})
}

func TestTimeoutIsAFailureOfEachCall(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.consume("q", untilCancelled, warren.Timeout(3*time.Second), warren.Retry(time.Second))
		r.send("q", "a")
		r.pass(7 * time.Second)
		r.saw("a@0s", "a@4s")
		assert.Equal(r, context.DeadlineExceeded.Error(), r.get("dlq", "a").Deaths()[0].Error)
	})
}

func TestMessageStaysWithAHandlerThatIgnoresTheTimeout(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", taking(time.Minute), warren.Timeout(time.Second), warren.Concurrency(2))
		r.send("q", "a")
		r.pass(time.Hour)
		r.saw("a@0s")
	})
}

func TestTypedNilErrorIsAFailure(t *testing.T) {
	onBoth(t, func(r *rig) {
		for name, typedNil := range map[string]error{"path": (*fs.PathError)(nil), "remote": (*warren.RemoteError)(nil)} {
			r.declare(warren.Queue{Name: name})
			r.consume(name, returning(typedNil))
			r.send(name, "a")
			assert.Equal(r, 1, r.stats(name).Delayed)
			r.serve(name+" server", answering(typedNil))
			require.ErrorAs(r, r.call(r.ctx, name+" server", "a"), new(*warren.RemoteError))
		}
	})
}
