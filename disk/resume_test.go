package disk

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

const day = 24 * time.Hour

func reopen(t *testing.T, b *warren.Broker, path string) *warren.Broker {
	t.Helper()
	require.NoError(t, b.Close())
	return open(t, path)
}

func publish(t *testing.T, b *warren.Broker, queue, body string, opts ...warren.PublishOption) {
	t.Helper()
	require.NoError(t, warren.Publish(t.Context(), b, "", queue, body, opts...))
}

func get[T any](t *testing.T, b *warren.Broker, queue string) warren.Delivery[T] {
	t.Helper()
	d, err := warren.Get[T](t.Context(), b, queue)
	require.NoError(t, err)
	return d
}

func peek(t *testing.T, b *warren.Broker, queue string) []warren.Message[any] {
	t.Helper()
	waiting, err := b.Peek(queue, 100)
	require.NoError(t, err)
	return waiting
}

// drain acknowledges what is ready.
func drain(t *testing.T, b *warren.Broker, queue string) (bodies []string) {
	t.Helper()
	for {
		require.NoError(t, b.Idle(t.Context()))
		d, err := warren.Get[string](t.Context(), b, queue)
		if errors.Is(err, warren.ErrEmpty) {
			return bodies
		}
		require.NoError(t, err)
		require.NoError(t, d.Ack())
		bodies = append(bodies, d.Body)
	}
}

// restart stops a broker, lets time pass, and opens its file again.
type restart func(b *warren.Broker, down time.Duration) *warren.Broker

// acrossRestarts runs a test in virtual time, once with Close and once with a
// copy of the open files, which is what a crash leaves.
func acrossRestarts(t *testing.T, test func(t *testing.T, b *warren.Broker, restart restart)) {
	for _, how := range []string{"close", "crash"} {
		t.Run(how, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := newPath(t)
				test(t, open(t, path), func(b *warren.Broker, down time.Duration) *warren.Broker {
					if how == "crash" {
						synctest.Wait()
						path = snapshot(t, path).write(t)
					}
					require.NoError(t, b.Close())
					time.Sleep(down)
					return open(t, path)
				})
			})
		})
	}
}

func declare(t *testing.T, b *warren.Broker, defs ...warren.Definition) {
	t.Helper()
	require.NoError(t, b.Declare(t.Context(), defs...))
}

var toDead = warren.Route{Key: "dead"}

func TestTopologyComesBack(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		jobs := warren.Queue{Name: "jobs", MessageTTL: day, Expires: day, DeadLetter: toDead, MaxPriority: 3, NewestFirst: true, MaxBytes: 999}
		declare(t, b, jobs, warren.Queue{Name: "idle", AutoDelete: true, LikeRabbitMQ: true, Overflow: warren.Block},
			warren.Exchange{Name: "in", Kind: warren.Topic, Alternate: "amq.fanout"},
			warren.Exchange{Name: "inner", Kind: warren.Headers, Internal: true, AutoDelete: true},
			warren.Binding{Exchange: "in", Key: "a.#", ToExchange: "inner"},
			warren.Binding{Exchange: "inner", Queue: "jobs", Args: map[string]any{"size": 3}},
			warren.Binding{Exchange: "amq.fanout", Queue: "idle"})
		jobs.MaxLength = 5
		require.NoError(t, b.Update(t.Context(), jobs))
		want := b.Topology()

		deleted := []warren.Definition{warren.Queue{Name: "old"}, warren.Exchange{Name: "old"}, warren.Binding{Exchange: "in", Key: "old", Queue: "jobs"}}
		declare(t, b, append(deleted, warren.Binding{Exchange: "in", Queue: "old"}, warren.Binding{Exchange: "old", Queue: "jobs"})...)
		require.NoError(t, b.Delete(t.Context(), deleted...))
		declare(t, b, warren.Queue{Name: "fleeting", Transient: true}, warren.Exchange{Name: "fleeting", Transient: true},
			warren.Binding{Exchange: "in", Queue: "fleeting"}, warren.Binding{Exchange: "fleeting", Queue: "jobs"})

		b = restart(b, 0)
		assert.Equal(t, want, b.Topology())
		declare(t, b, want...)
		require.NoError(t, warren.Publish(t.Context(), b, "in", "a.b", "matched", warren.Header("size", 3)))
		require.NoError(t, warren.Publish(t.Context(), b, "in", "b", "unmatched"))
		assert.Equal(t, []string{"matched"}, drain(t, b, "jobs"))
		assert.Equal(t, []string{"unmatched"}, drain(t, b, "idle"))
	})
}

type ttlPolicy time.Duration

func (p ttlPolicy) Queue(spec.Queue) spec.Rules {
	return spec.Rules{MessageTTL: spec.Some(time.Duration(p))}
}
func (ttlPolicy) Alternate(spec.Exchange) string { return "amq.fanout" }
func (ttlPolicy) DefaultQuorum() bool            { return false }

func TestPoliciesStayInForce(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		declare(t, b, warren.Queue{Name: "jobs"}, warren.Exchange{Name: "in"}, warren.Binding{Exchange: "amq.fanout", Queue: "jobs"})
		require.NoError(t, bridge.Root.Admin(b).DeclareWith(t.Context(), spec.Topology{}, ttlPolicy(time.Hour)))
		b = restart(b, 0)
		require.NoError(t, warren.Publish(t.Context(), b, "in", "", "unmatched"))
		assert.Len(t, peek(t, b, "jobs"), 1)
		time.Sleep(time.Hour + time.Second)
		assert.Empty(t, drain(t, b, "jobs"))
	})
}

func TestMessageComesBackWhole(t *testing.T) {
	type order struct{ Items []string }
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		declare(t, b, warren.Queue{Name: "jobs"}, warren.Binding{Exchange: "amq.topic", Key: "#", Queue: "jobs"})
		sent := warren.Properties{
			ID: "id", CorrelationID: "c", ReplyTo: "r", Type: "t", AppID: "a", UserID: "u", ContentType: "application/json",
			ContentEncoding: "identity", Timestamp: time.Unix(1, 2), Priority: 7, Headers: everyValue(),
		}
		require.NoError(t, warren.Publish(t.Context(), b, "amq.topic", "a.b", order{[]string{"tea"}}, warren.WithProperties(sent), warren.Group("g")))
		d := get[order](t, restart(b, day), "jobs")
		got := d.Properties()
		delete(got.Headers, message.HeaderType)
		assert.Equal(t, sent, got)
		assert.Equal(t, []any{order{[]string{"tea"}}, "amq.topic", "a.b", "g", 1}, []any{d.Body, d.Exchange(), d.Key(), d.Group(), d.Attempt()})
	})
}

func TestUnencodableBodyIsRefusedAtPublish(t *testing.T) {
	b := open(t, newPath(t), warren.Queue{Name: "jobs"})
	assert.ErrorContains(t, warren.Publish(t.Context(), b, "", "jobs", make(chan int)), "chan int")
	publish(t, b, "jobs", "fine")
	assert.Equal(t, []string{"fine"}, drain(t, b, "jobs"))
}

func TestOrderComesBack(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		declare(t, b, warren.Queue{Name: "jobs", MaxPriority: 5}, warren.Queue{Name: "stack", NewestFirst: true})
		publish(t, b, "jobs", "5", warren.Delay(2*time.Second))
		publish(t, b, "jobs", "4", warren.Delay(time.Second))
		publish(t, b, "jobs", "3")
		time.Sleep(time.Minute)
		publish(t, b, "jobs", "6")
		publish(t, b, "jobs", "1", warren.Priority(9))
		publish(t, b, "stack", "older")
		b = restart(b, 0)
		publish(t, b, "jobs", "7")
		publish(t, b, "jobs", "2", warren.Priority(5))
		publish(t, b, "stack", "newer")
		b = restart(b, 0)
		assert.Equal(t, []string{"1", "2", "3", "4", "5", "6", "7"}, drain(t, b, "jobs"))
		assert.Equal(t, []string{"newer", "older"}, drain(t, b, "stack"))
		assert.Empty(t, drain(t, restart(b, 0), "jobs"))
	})
}

func TestInFlightIsDeliveredAgain(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		declare(t, b, warren.Queue{Name: "jobs"})
		for _, body := range []string{"acked", "in flight", "waiting"} {
			publish(t, b, "jobs", body)
		}
		require.NoError(t, get[string](t, b, "jobs").Ack())
		require.NoError(t, get[string](t, b, "jobs").Requeue())
		get[string](t, b, "jobs")
		b = restart(b, 0)
		lease, _, err := bridge.Root.Server(b).Take(t.Context(), "jobs")
		require.NoError(t, err)
		assert.True(t, lease.Message().Redelivered)
		assert.Equal(t, 2, lease.Message().Attempt)
		require.NoError(t, lease.Settle(message.Outcome{Verb: message.Release}))
		assert.Equal(t, []string{"in flight", "waiting"}, drain(t, b, "jobs"))
	})
}

func TestIDsComeBack(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		declare(t, b, warren.Queue{Name: "jobs"})
		for _, id := range []string{"cancelled", "replaced", "kept"} {
			publish(t, b, "jobs", id, warren.ID(id))
			publish(t, b, "jobs", id+" later", warren.ID(id), warren.Delay(day))
		}
		b = restart(b, 0)
		cancelled, err := b.Cancel(t.Context(), "jobs", "cancelled")
		require.NoError(t, err)
		assert.True(t, cancelled)
		publish(t, b, "jobs", "new", warren.ID("replaced"), warren.Replace())
		assert.ErrorIs(t, warren.Publish(t.Context(), b, "", "jobs", "", warren.ID("kept"), warren.KeepFirst()), warren.ErrDuplicate)
		assert.Equal(t, []string{"kept", "new", "kept later"}, drain(t, restart(b, 2*day), "jobs"))
	})
}

func TestRetriesGoOnWhereTheyStopped(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		declare(t, b, warren.Queue{Name: "jobs", DeadLetter: toDead}, warren.Queue{Name: "dead"})
		publish(t, b, "jobs", "bad", warren.Group("g"))
		publish(t, b, "jobs", "next", warren.Group("g"))
		type call struct {
			body    string
			attempt int
			at      time.Duration
		}
		calls, start := make(chan call, 10), time.Now()
		for range 3 {
			_, err := warren.Consume(t.Context(), b, "jobs", func(_ context.Context, m warren.Message[string]) error {
				if calls <- (call{m.Body, m.Attempt(), time.Since(start).Truncate(time.Second)}); m.Body == "bad" {
					return errors.New("no stock")
				}
				return nil
			}, warren.Retry(time.Hour, time.Hour))
			require.NoError(t, err)
			time.Sleep(45 * time.Minute)
			b = restart(b, time.Minute)
		}
		require.Len(t, calls, 4)
		assert.Equal(t, []call{{"bad", 1, 0}, {"bad", 2, time.Hour}, {"bad", 3, 2 * time.Hour}, {"next", 1, 2 * time.Hour}}, []call{<-calls, <-calls, <-calls, <-calls})
		deaths := get[string](t, b, "dead").Deaths()
		require.Len(t, deaths, 1)
		assert.WithinDuration(t, start.Add(2*time.Hour), deaths[0].Time, time.Second)
		assert.Equal(t, warren.Death{Queue: "jobs", Key: "jobs", Reason: warren.DeliveryLimit, Error: "no stock", Count: 1, Time: deaths[0].Time}, deaths[0])
	})
}

func TestPauseComesBack(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		declare(t, b, warren.Queue{Name: "jobs"})
		publish(t, b, "jobs", "waits")
		require.NoError(t, b.Pause(t.Context(), "jobs"))
		b = restart(b, 0)
		assert.Empty(t, drain(t, b, "jobs"))
		require.NoError(t, b.Resume(t.Context(), "jobs"))
		assert.Equal(t, []string{"waits"}, drain(t, restart(b, 0), "jobs"))
	})
}

func TestSevenDayDelayIsOnTime(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		declare(t, b, warren.Queue{Name: "jobs"})
		due := time.Now().Add(7 * day)
		publish(t, b, "jobs", "reminder", warren.Delay(7*day))
		b = restart(restart(b, day), 3*day)
		time.Sleep(time.Until(due) - time.Millisecond)
		assert.Empty(t, drain(t, b, "jobs"))
		time.Sleep(2 * time.Millisecond)
		assert.WithinDuration(t, due, get[string](t, b, "jobs").Due(), 0)
	})
}

func TestWhatFellDueFiresInOrderOnOpening(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		declare(t, b, warren.Queue{Name: "a", DeadLetter: toDead}, warren.Queue{Name: "b", DeadLetter: toDead}, warren.Queue{Name: "dead"}, warren.Queue{Name: "jobs"})
		publish(t, b, "a", "3", warren.TTL(3*time.Hour))
		publish(t, b, "b", "4", warren.Delay(time.Hour), warren.TTL(3*time.Hour))
		publish(t, b, "b", "2", warren.TTL(2*time.Hour))
		publish(t, b, "a", "1", warren.TTL(time.Hour))
		publish(t, b, "a", "alive", warren.TTL(2*day))
		publish(t, b, "jobs", "third", warren.Delay(2*time.Hour))
		publish(t, b, "jobs", "second", warren.Delay(time.Hour))
		publish(t, b, "jobs", "first")
		b = restart(restart(b, day), 0)
		assert.Equal(t, []string{"1", "2", "3", "4"}, drain(t, b, "dead"))
		assert.Equal(t, []string{"first", "second", "third"}, drain(t, b, "jobs"))
		assert.Len(t, peek(t, b, "a"), 1)
		time.Sleep(day + time.Second)
		assert.Equal(t, []string{"alive"}, drain(t, b, "dead"))
	})
}

func TestQueueLeaseStartsAfresh(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		declare(t, b, warren.Queue{Name: "jobs", Expires: time.Hour})
		time.Sleep(59 * time.Minute)
		b = restart(b, day)
		time.Sleep(59 * time.Minute)
		assert.Len(t, b.Topology(), 1)
		time.Sleep(2 * time.Minute)
		assert.Empty(t, restart(b, 0).Topology())
	})
}

func TestParkedDeadLetterComesBack(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		declare(t, b, warren.Queue{Name: "jobs", DeadLetter: warren.Route{Exchange: "amq.fanout"}},
			warren.Queue{Name: "roomy"}, warren.Binding{Exchange: "amq.fanout", Queue: "roomy"},
			warren.Queue{Name: "full", MaxLength: 1}, warren.Binding{Exchange: "amq.fanout", Queue: "full"})
		publish(t, b, "full", "in the way")
		publish(t, b, "jobs", "letter")
		require.NoError(t, get[string](t, b, "jobs").Reject())
		b = restart(restart(b, 0), 0)
		assert.Empty(t, drain(t, b, "jobs"))
		assert.Equal(t, []string{"in the way", "letter"}, drain(t, b, "full"))
		assert.Equal(t, []string{"letter"}, drain(t, b, "roomy"))
		assert.Empty(t, peek(t, restart(b, 0), "jobs"))
	})
}

func TestExpiredQueueKeepsItsDeadLetters(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		declare(t, b, warren.Queue{Name: "jobs", Expires: time.Hour, DeadLetter: toDead})
		publish(t, b, "jobs", "1")
		publish(t, b, "jobs", "2", warren.Delay(day))
		time.Sleep(2 * time.Hour)
		declare(t, b, warren.Queue{Name: "jobs"})
		publish(t, b, "jobs", "namesake's")
		b = restart(restart(b, 0), 0)
		declare(t, b, warren.Queue{Name: "dead"})
		require.NoError(t, b.Idle(t.Context()))
		assert.Equal(t, warren.QueueExpired, peek(t, b, "dead")[0].Deaths()[0].Reason)
		b = restart(b, 0)
		assert.Equal(t, []string{"1", "2"}, drain(t, b, "dead"))
		assert.Equal(t, []string{"namesake's"}, drain(t, b, "jobs"))
	})
}

func TestDeletedQueueLeavesNothingToItsNamesake(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		jobs := warren.Queue{Name: "jobs"}
		declare(t, b, jobs)
		publish(t, b, "jobs", "in flight")
		publish(t, b, "jobs", "waiting")
		get[string](t, b, "jobs")
		require.NoError(t, b.Delete(t.Context(), jobs))
		declare(t, b, jobs)
		assert.Empty(t, drain(t, restart(b, 0), "jobs"))
	})
}

func TestTransientMessageDoesNotComeBack(t *testing.T) {
	acrossRestarts(t, func(t *testing.T, b *warren.Broker, restart restart) {
		declare(t, b, warren.Queue{Name: "jobs"})
		_, err := bridge.Root.Server(b).Send(t.Context(), &message.Publishing{
			Body: []byte("transient"), Envelope: &message.Envelope{Key: "jobs", Details: &message.Details{Transient: true}},
		})
		require.NoError(t, err)
		publish(t, b, "jobs", "persistent")
		assert.Len(t, peek(t, b, "jobs"), 2)
		assert.Equal(t, []string{"persistent"}, drain(t, restart(b, 0), "jobs"))
	})
}
