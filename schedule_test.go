package warren_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/spec"
)

// A bubble's clock starts at midnight, UTC.

type timetable func(after time.Time) time.Time

func (f timetable) Next(after time.Time) time.Time { return f(after) }

var hourly, toQ = warren.Every(time.Hour), warren.Route{Key: "q"}

func (r *rig) schedule(when warren.Timetable, to warren.Route, opts ...warren.PublishOption) (stop func()) {
	r.Helper()
	stop, err := warren.Schedule(r.ctx, r.Broker, "job", when, to, "tick", opts...)
	r.ok(err)
	return stop
}

// ticked drains queue, whose messages have to be due at just these times since the start.
func (r *rig) ticked(queue string, want ...time.Duration) {
	r.Helper()
	var got []time.Duration
	for _, m := range r.peek(queue) {
		got = append(got, m.Due().Sub(r.start))
	}
	require.Equal(r, want, got)
	require.Len(r, r.drain(queue), len(want))
}

func TestEveryCountsFromTheUnixEpoch(t *testing.T) {
	for _, d := range []time.Duration{time.Millisecond, 7 * time.Second, 11 * time.Hour, 7 * 24 * time.Hour} {
		for _, n := range []time.Duration{-3, 0, 1, 2900} {
			at := time.Unix(0, int64(n*d))
			assert.WithinDuration(t, at, warren.Every(d).Next(at.Add(-1)), 0)
			assert.WithinDuration(t, at.Add(d), warren.Every(d).Next(at), 0)
		}
	}
	assert.Zero(t, warren.Every(0).Next(time.Now()))
}

func TestSchedulePublishesAtEachTimeUntilStopped(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.pass(10 * time.Minute)
		ctx, cancel := context.WithCancel(r.ctx)
		stop, err := warren.Schedule(ctx, r.Broker, "job", hourly, toQ, "tick", warren.Header("h", "v"))
		r.ok(err)
		cancel()
		r.consume("q", func(_ context.Context, m warren.Message[string]) error {
			assert.WithinDuration(r, time.Now(), m.Due(), 0)
			assert.Equal(r, "v", m.Header("h"))
			return nil
		})
		r.pass(2 * time.Hour)
		listed := bridge.Root.Inspector(r.Broker).Schedules
		assert.Equal(r, []bridge.Schedule{{Name: "job", Key: "q", Next: r.start.Add(3 * time.Hour).Local()}}, listed())
		r.fails(errOf(warren.Schedule(r.ctx, r.Broker, "job", hourly, toQ, "")), warren.ErrConflict, `"job"`)
		stop()
		assert.Empty(r, listed())
		r.schedule(warren.Every(4*time.Hour), toQ, warren.Header("h", "v"))
		stop() // it leaves its successor alone
		r.pass(3 * time.Hour)
		r.saw("tick@1h0m0s", "tick@2h0m0s", "tick@4h0m0s")
	})
}

func TestARetryKeepsItsScheduledTimeAsItsTimestamp(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.schedule(hourly, toQ)
		r.consume("q", returning(errBoom))
		r.pass(time.Hour + time.Minute)
		assert.WithinDuration(r, r.start.Add(time.Hour), r.peek("q")[0].Properties().Timestamp, 0)
	})
}

func TestScheduleNeitherSkipsNorDoublesAcrossARestart(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		restart := func(down time.Duration) {
			r.restart(down)
			r.schedule(hourly, toQ)
			r.ok(r.Idle(r.ctx))
		}
		r.schedule(hourly, toQ)
		restart(90 * time.Minute) // before it has ever run
		assert.Equal(r, 1, r.Stats().Queues["q"].Ready)
		restart(0)
		r.ticked("q", time.Hour)
		r.pass(30 * time.Minute)
		restart(0)
		r.ticked("q", 2*time.Hour)
		restart(5*time.Hour + time.Minute)
		r.pass(time.Hour)
		r.ticked("q", 7*time.Hour, 8*time.Hour)
	})
}

func TestScheduleCatchesUpInFewSteps(t *testing.T) {
	onDisk(t, func(r *rig) {
		const down = 365 * 24 * time.Hour
		r.declare(warren.Queue{Name: "q"})
		steps, each := 0, warren.Every(7*time.Millisecond)
		counted := timetable(func(after time.Time) time.Time { steps++; return each.Next(after) })
		r.schedule(counted, toQ)
		r.restart(down)
		r.schedule(counted, toQ)
		r.ticked("q", each.Next(time.Now()).Sub(r.start)-7*time.Millisecond)
		assert.Less(r, steps, 11_000)
	})
}

func TestARelativeTimetableKeepsItsPhaseAcrossARestart(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		anHourOn := timetable(func(after time.Time) time.Time { return after.Add(time.Hour) })
		r.pass(time.Minute)
		r.schedule(anHourOn, toQ)
		r.restart(100*time.Hour + 30*time.Minute)
		r.schedule(anHourOn, toQ)
		r.pass(time.Hour)
		r.ticked("q", 100*time.Hour+time.Minute, 101*time.Hour+time.Minute)
	})
}

func TestScheduleRemembersATimeThatNoStoredQueueTook(t *testing.T) {
	onDisk(t, func(r *rig) {
		for _, to := range []warren.Route{toQ, {Exchange: "amq.fanout"}} {
			r.declare(warren.Queue{Name: "q", Transient: true})
			r.schedule(hourly, to)
			r.pass(time.Hour)
			r.restart(0)
			r.declare(warren.Queue{Name: "q", Transient: true})
			stop := r.schedule(hourly, toQ)
			r.ticked("q")
			stop()
		}
	})
}

func TestScheduleFollowsAStepOfTheWallClock(t *testing.T) {
	step := fakeWallClock(t)
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.schedule(hourly, toQ)
		step(3*time.Hour + 30*time.Minute)
		r.pass(30 * time.Second)
		r.ticked("q", 3*time.Hour)

		step(-2 * time.Hour) // to half past one: two and three o'clock come again
		r.pass(time.Hour)
		r.restart(0)
		r.schedule(hourly, toQ)
		assert.Equal(r, 1, r.logged("has already run later"))
		r.pass(time.Hour + 29*time.Minute)
		r.ticked("q")
		r.pass(30 * time.Second)
		r.ticked("q", 4*time.Hour)
	})
}

func TestScheduleStoresItsTimeWithItsMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newGatedStore()
		b := s.open(t, warren.WithLogger(slog.New(slog.DiscardHandler)))
		started := inBackground(func() error {
			return errOf(warren.Schedule(t.Context(), b, "job", hourly, warren.Route{Exchange: "amq.fanout"}, "tick"))
		})
		require.Empty(t, started)
		assert.Equal(t, []journal.Op{journal.PutDefinition}, s.pass())
		require.NoError(t, <-started)

		changes := <-s.commits
		s.results <- nil
		require.Len(t, changes, 3)
		now := time.Now().UnixNano()
		assert.Equal(t, &journal.Schedule{Name: "job", Last: now}, changes[0].Definition.Schedule)
		assert.Equal(t, []int64{now, now}, []int64{changes[1].Record.Due, changes[2].Record.Due})
		go func() {
			for range s.commits {
				s.results <- nil
			}
		}()
		require.NoError(t, b.Close())
		close(s.commits)
	})
}

func TestScheduleTriesAgainUntilAQueueTakesItsMessage(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxLength: 1})
		r.send("q", "in the way")
		r.schedule(hourly, toQ)
		r.pass(2*time.Hour + 5*time.Minute)
		assert.Positive(r, r.logged("was not published", "schedule=job", "full"))
		assert.ErrorIs(r, bridge.Root.Inspector(r.Broker).Schedules()[0].Err, warren.ErrFull)
		r.yields("q", "in the way")
		r.pass(time.Minute)
		r.ticked("q", 2*time.Hour)
		r.pass(54 * time.Minute)
		r.ticked("q", 3*time.Hour)
	})
}

func TestScheduleDoesNotRepeatForAQueueThatRefused(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"}, warren.Queue{Name: "full", MaxLength: 1},
			warren.Binding{Exchange: "amq.fanout", Queue: "q"}, warren.Binding{Exchange: "amq.fanout", Queue: "full"})
		r.schedule(hourly, warren.Route{Exchange: "amq.fanout"})
		r.pass(150 * time.Minute)
		r.ticked("q", time.Hour, 2*time.Hour)
		assert.Equal(r, 1, r.logged("did not reach all", "full"))
	})
}

func TestScheduleThatWaitsForRoomHoldsNothingUp(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxLength: 1, Overflow: warren.Block})
		stop := r.schedule(hourly, toQ)
		r.pass(210 * time.Minute)
		r.ok(r.Idle(r.within(time.Second)))
		assert.Equal(r, r.start.Add(time.Hour).Local(), r.get("q", "tick").Due())
		assert.Equal(r, r.start.Add(2*time.Hour).Local(), r.peek("q")[0].Due())
		stop() // while three o'clock waits
		r.ticked("q", 2*time.Hour)
		if r.stored() {
			r.schedule(hourly, toQ)
			r.pass(time.Hour)
			assert.Equal(r, r.start.Add(3*time.Hour).Local(), r.peek("q")[0].Due())
			r.ok(r.Shutdown(r.within(time.Second)))
		}
	})
}

func TestScheduleWithKeepFirstSkipsWhileItsJobRuns(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", taking(90*time.Minute), warren.Concurrency(2))
		r.schedule(hourly, toQ, warren.ID("job"), warren.KeepFirst())
		r.pass(4 * time.Hour)
		r.saw("tick@1h0m0s", "tick@3h0m0s")
		assert.Zero(r, r.logged("scheduled"))
	})
}

func TestShutdownEndsASchedule(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", taking(90*time.Minute))
		r.schedule(hourly, toQ)
		r.pass(time.Hour)
		shutdown := r.background(func() error { return r.Shutdown(r.ctx) })
		r.fails(errOf(warren.Schedule(r.ctx, r.Broker, "late", hourly, toQ, "")), warren.ErrClosed)
		r.ok(<-shutdown)
		assert.Zero(r, r.logged("scheduled"))
		r.restart(0)
		r.ticked("q")
		r.schedule(hourly, toQ)
		r.ticked("q", 2*time.Hour)
	})
}

func TestScheduleEndsWithItsTimetable(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		for logged, end := range []timetable{
			func(time.Time) time.Time { return time.Time{} },
			func(after time.Time) time.Time { return after },
			func(time.Time) time.Time { panic("boom") },
		} {
			only := time.Now().Add(time.Hour)
			r.schedule(timetable(func(after time.Time) time.Time { // the name is free again each time
				if after.Before(only) {
					return only
				}
				return end(after)
			}), toQ)
			r.pass(3 * time.Hour)
			r.ticked("q", only.Sub(r.start))
			assert.Equal(r, logged, r.logged("its timetable failed"))
		}
	})
}

func TestScheduleGoesThroughHooks(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.open(warren.WithHooks(warren.Hooks{Publish: func(ctx context.Context, _ warren.Route, p *warren.Properties, next func(context.Context) error) error {
			if r.elapsed() == time.Hour {
				panic("boom")
			}
			p.ID = "hooked"
			return next(ctx)
		}}))
		r.declare(warren.Queue{Name: "q"})
		r.schedule(hourly, toQ)
		r.pass(time.Hour + time.Second)
		assert.Equal(r, "hooked", r.peek("q")[0].ID())
		r.ticked("q", time.Hour)
	})
}

func TestCloseEndsTheContextOfASchedulesHook(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.open(warren.WithHooks(warren.Hooks{Publish: func(ctx context.Context, _ warren.Route, _ *warren.Properties, _ func(context.Context) error) error {
			<-ctx.Done()
			r.note("ended")
			return ctx.Err()
		}}))
		r.declare(warren.Queue{Name: "q"})
		r.schedule(hourly, toQ)
		r.pass(90 * time.Minute)
		r.ok(r.Close())
		r.saw("ended@1h30m0s")
		assert.Empty(r, bridge.Root.Inspector(r.Broker).Schedules())
	})
}

func TestEachScheduledMessageHasItsOwnBytes(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		body := []byte("tick")
		r.ok(errOf(warren.Schedule(r.ctx, r.Broker, "job", hourly, toQ, body)))
		clear(body)
		r.ok(errOf(warren.Consume(r.ctx, r, "q", func(_ context.Context, m warren.Message[[]byte]) error {
			r.note(string(m.Body))
			clear(m.Body)
			return nil
		})))
		r.pass(2 * time.Hour)
		r.saw("tick@1h0m0s", "tick@2h0m0s")
	})
}

func TestScheduleNamesABadArgument(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		try := func(name string, when warren.Timetable, to warren.Route, body any, opts ...warren.PublishOption) error {
			return errOf(warren.Schedule(r.ctx, r.Broker, name, when, to, body, opts...))
		}
		r.fails(errOf(warren.Schedule(r.ctx, nil, "job", hourly, toQ, "")), warren.ErrInvalid, "broker")
		r.fails(try("", hourly, toQ, ""), warren.ErrInvalid, "name")
		r.fails(try(string(make([]byte, 256)), hourly, toQ, ""), warren.ErrInvalid, "name")
		r.fails(try("job", nil, toQ, ""), warren.ErrInvalid, "timetable")
		r.fails(try("job", timetable(func(after time.Time) time.Time { return after }), toQ, ""), warren.ErrInvalid, "timetable")
		r.fails(try("job", warren.Every(time.Microsecond), toQ, ""), warren.ErrInvalid, "Every")
		r.fails(try("job", hourly, toQ, nil), warren.ErrInvalid, "body")
		r.fails(try("job", hourly, toQ, make(chan int)), warren.ErrInvalid, "body")
		r.fails(try("job", hourly, toQ, "", warren.Delay(time.Second)), warren.ErrInvalid, "Delay")
		r.fails(try("job", hourly, toQ, "", warren.KeepFirst()), warren.ErrInvalid, "ID")
		r.fails(try("job", hourly, warren.Route{Key: "missing"}, ""), warren.ErrNotFound, "missing")
		r.fails(try("job", hourly, warren.Route{Exchange: "missing"}, ""), warren.ErrNotFound, "missing")
		r.ok(try("job", hourly, toQ, ""))
	})
}

// fullQueueThatDeadLettersRefusals declares "q" with reject-publish-dlx, and "dlq".
func (r *rig) fullQueueThatDeadLettersRefusals() {
	r.Helper()
	r.declare(warren.Queue{Name: "dlq"})
	r.ensureQueue(spec.Queue{Name: "q", LikeRabbitMQ: true, Rules: spec.Rules{
		MaxLength: spec.Some[int64](1), Overflow: spec.RefuseAndDeadLetter, DeadLetterExchange: spec.Some(""), DeadLetterKey: spec.Some("dlq"),
	}})
	r.send("q", "first")
}

func TestScheduledMessageThatDiesOfARefusalIsNotSentAgain(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.fullQueueThatDeadLettersRefusals()
		schedule := func() {
			r.ok(errOf(warren.Schedule(r.ctx, r.Broker, "hourly", warren.Every(time.Hour), warren.Route{Key: "q"}, "run")))
		}
		schedule()
		r.pass(90 * time.Minute)
		assert.Equal(r, 1, r.logged("scheduled message"))
		if r.stored() {
			r.restart(0)
			schedule()
		}
		r.pass(time.Minute)
		r.holds("dlq", "run")
	})
}
