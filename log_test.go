package warren_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

func TestHandlerThatRunsForTenMinutesIsLogged(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.ok(errOf(warren.Subscribe(r.ctx, r, "amq.topic", "order.*", func(_ context.Context, m warren.Message[string]) error {
			d, err := time.ParseDuration(m.Body)
			time.Sleep(d)
			return err
		})))
		for _, takes := range []string{"9m", "9m", "1h", "1s", "1h"} {
			r.publish("amq.topic", "order.placed", takes)
		}
		r.pass(27 * time.Minute)
		assert.Zero(r, r.logged())
		r.pass(time.Minute + time.Second)
		assert.Equal(r, 1, r.logged("WARN", "ten minutes", "queue=warren.sub-", "pattern=order.*"))
		r.pass(day)
		assert.Equal(r, 2, r.logged())
	})
}

func TestHandlerThatIgnoresItsTimeoutIsLogged(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "obeys"}, warren.Queue{Name: "ignores"})
		r.consume("obeys", untilCancelled, warren.Timeout(time.Minute))
		r.consume("ignores", taking(time.Hour), warren.Timeout(time.Minute))
		r.send("obeys", "a")
		r.send("ignores", "a")
		r.pass(time.Minute + 2*time.Second)
		assert.Equal(r, 1, r.logged("past its Timeout"))
		assert.Equal(r, 1, r.logged("past its Timeout", "queue=ignores"))
	})
}

func TestLongBacklogIsLoggedBeforeItIsRefused(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.ok(errOf(warren.Subscribe(r.ctx, r, "amq.topic", "#", untilCancelled)))
		sent := 0
		for ; r.logged() == 0 && sent < 2000; sent++ {
			r.publish("amq.topic", "k", "a")
		}
		assert.InDelta(r, 1100, sent, 100)
		assert.Equal(r, 1, r.logged("a tenth", "pattern=#", "Limits.QueueLength=10000"))
		for warren.Publish(r.ctx, r, "amq.topic", "k", "a") == nil {
			sent++
		}
		assert.Equal(r, 1, r.logged("refusing", "pattern=#"))
		assert.Equal(r, 2, r.logged())
	}, warren.WithLimits(warren.Limits{QueueLength: 10_000}))
}

func TestBacklogIsMeasuredAgainstTheQueuesOwnLimits(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "length", MaxLength: 120}, warren.Queue{Name: "bytes", MaxBytes: 1200}, warren.Queue{Name: "small", MaxLength: 20})
		for i := range 13 {
			assert.Zero(r, r.logged(), "with %d messages", i)
			for _, queue := range []string{"length", "bytes", "small"} {
				r.ok(warren.Publish(r.ctx, r, "", queue, make([]byte, 10)))
			}
		}
		assert.Equal(r, []int{1, 1, 2}, []int{r.logged("queue=length", "MaxLength=120"), r.logged("queue=bytes", "MaxBytes=1200"), r.logged()})
	})
}

func TestRefusalAndEvictionAreLoggedOnceAnHour(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "refuses", MaxLength: 1}, warren.Queue{Name: "evicts", MaxLength: 1, Overflow: warren.Evict})
		for hour := 1; hour <= 2; hour++ {
			for range 5 {
				_ = r.try("refuses", "a")
				r.send("evicts", "a")
			}
			assert.Equal(r, hour, r.logged("refusing", "queue=refuses"))
			assert.Equal(r, hour, r.logged("dropping", "queue=evicts"))
			r.pass(time.Hour)
		}
	})
}

func TestSubscriberDropsWhatItCanNeverTake(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.ok(errOf(warren.Subscribe(r.ctx, r, "amq.topic", "order.*", r.noting(nil))))
		for i := range 500 {
			r.ok(warren.Publish(r.ctx, r, "amq.topic", "order.shipped", i))
			r.ok(warren.Publish(r.ctx, r, "amq.topic", "order.weighed", float64(i)))
		}
		r.publish("amq.topic", "order.placed", "a")
		r.pass(day)
		r.saw("a@0s")
		for _, stats := range r.Stats().Queues {
			assert.Equal(r, warren.QueueStats{Consumers: 1, Enqueued: 1001, Acked: 1, Dropped: 1000}, stats)
		}
		assert.Equal(r, 2, r.logged("pattern=order.*", "dropped"))
		assert.Equal(r, 2, r.logged())
	})
}

func TestRepeatedFailuresAreLoggedAsCounts(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.declare(warren.Queue{Name: "other"})
		r.consume("q", func(_ context.Context, m warren.Message[string]) error { panic(m.Body) }, warren.Retry())
		r.consume("other", returning(warren.Reject(errBoom)))
		r.sendAll("q", numbered(1000)...)
		r.send("other", "a")
		r.pass(time.Minute)
		assert.Equal(r, 10, r.logged("queue=q", "stack="))
		assert.Equal(r, 1, r.logged("ERROR", "queue=q", "count=990", "panic: 999"))
		assert.Equal(r, 1, r.logged("queue=other"))
		assert.Equal(r, 12, r.logged())

		r.pass(time.Hour)
		r.sendAll("q", numbered(15)...)
		assert.Equal(r, 20, r.logged("queue=q", "stack="), "a new incident is logged in full")
		r.ok(r.Close())
		assert.Equal(r, 1, r.logged("queue=q", "count=5 "))
	})
}

// closingLogger closes a broker at each line.
type closingLogger struct {
	slog.Handler
	close func()
}

func (closingLogger) Enabled(context.Context, slog.Level) bool { return true }

func (l closingLogger) Handle(context.Context, slog.Record) error {
	l.close()
	return nil
}

func TestLoggerMayClose(t *testing.T) {
	nowhere := warren.Route{Key: "missing"}
	for name, provoke := range map[string]func(r *rig){
		"from a timer": func(r *rig) {
			r.declare(warren.Queue{Name: "q", MessageTTL: time.Second, DeadLetter: nowhere})
			r.send("q", "a")
		},
		"from a queue's expiry": func(r *rig) {
			r.declare(warren.Queue{Name: "q", Expires: time.Second})
			r.send("q", "a")
		},
		"from a commit": func(r *rig) {
			r.declare(warren.Queue{Name: "q", MessageTTL: warren.Immediately, DeadLetter: nowhere})
			r.send("q", "a")
		},
		"from a worker": func(r *rig) {
			r.declare(warren.Queue{Name: "q"})
			r.send("q", "a")
			r.consume("q", returning(errBoom), warren.Concurrency(3))
		},
		"from the watchdog": func(r *rig) {
			r.declare(warren.Queue{Name: "q"})
			r.send("q", "a")
			r.consume("q", untilCancelled)
		},
		"from Close": func(r *rig) {
			r.declare(warren.Queue{Name: "q", Transient: true})
			r.send("q", "a")
			r.ok(r.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.open(warren.WithLogger(slog.New(closingLogger{close: func() {
					_ = r.Close()
					r.note("closed")
				}})))
				provoke(r)
				r.pass(time.Hour)
				assert.NotEmpty(r, r.seen())
				r.fails(r.Idle(r.ctx), warren.ErrClosed)
			})
		})
	}
}

func TestNewPanicIsLoggedInFullBesideAnOldOne(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", func(_ context.Context, m warren.Message[string]) error { panic(m.Body) }, warren.Retry(time.Minute))
		r.send("q", "old")
		r.pass(day + 30*time.Minute)
		assert.Equal(r, 25*5, r.logged("panic: old", "stack="))
		r.send("q", "new")
		assert.Equal(r, 1, r.logged("panic: new", "stack="))
	})
}

func TestLongTimeoutAndARefusalAfterAWaitAreLogged(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxLength: 1, Overflow: warren.Block})
		r.consume("q", taking(3*time.Hour), warren.Timeout(time.Hour))
		r.sendAll("q", "a", "b")
		r.fails(warren.Publish(r.within(time.Hour), r, "", "q", "c"), warren.ErrFull)
		assert.Equal(r, []int{1, 1, 0}, []int{r.logged("refusing"), r.logged("ten minutes"), r.logged("past its Timeout")})
		r.pass(2 * time.Second)
		assert.Equal(r, 1, r.logged("past its Timeout"))
	})
}
