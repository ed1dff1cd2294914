package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/test/bustest"
)

func plainGet(r *bustest.Rig, ch *amqp.Channel, queue string) (d amqp.Delivery) {
	r.Helper()
	require.Eventually(r, func() (found bool) {
		d, found, _ = ch.Get(queue, true)
		return found
	}, bustest.Patience, 2*time.Millisecond)
	return d
}

type order struct{ ID int }

func TestAPlainConsumerReadsWhatTheBusPublishes(t *testing.T) {
	r, ch := newRig(t)
	q := r.Queue("q")
	x := r.Exchange(warren.Topic, "order.*", q)
	for _, delay := range []time.Duration{0, bustest.Moment} {
		start := time.Now()
		require.NoError(t, warren.Publish(r.Ctx, r.Bus, x, "order.paid", order{7}, warren.ID("o-7"), warren.Header("n", 1<<20), warren.Delay(delay)))
		d := plainGet(r, ch, q)
		assert.GreaterOrEqual(t, time.Since(start), delay)
		assert.JSONEq(t, `{"ID": 7}`, string(d.Body))
		assert.Equal(t, []any{"order.paid", "o-7", "application/json", amqp.Persistent}, []any{d.RoutingKey, d.MessageId, d.ContentType, d.DeliveryMode})
		assert.Equal(t, []any{"order", int64(1 << 20)}, []any{d.Headers["x-warren-type"], d.Headers["n"]})
	}
}

func TestAPlainProducersMessageRetriesAndDies(t *testing.T) {
	r, ch := newRig(t)
	q, dead := r.Mortal(warren.Queue{})
	_, err := warren.Consume(r.Ctx, r.Bus, q, func(_ context.Context, m warren.Message[order]) error {
		return fmt.Errorf("order %d, attempt %d", m.Body.ID, m.Attempt())
	}, warren.Retry(time.Millisecond))
	require.NoError(t, err)
	headers := amqp.Table{"price": amqp.Decimal{Scale: 2, Value: 150}, "nested": amqp.Table{"small": int16(1)}}
	require.NoError(t, ch.Publish("", q, false, false, amqp.Publishing{Body: []byte(`{"ID": 7}`), Headers: headers}))

	d := plainGet(r, ch, dead)
	assert.Subset(t, d.Headers, headers)
	assert.Equal(t, q, d.Headers["x-first-death-queue"])
	history := "x-death"
	if isVersion3(t) {
		history = "x-warren-bus-deaths"
	}
	deaths, _ := d.Headers[history].([]any)
	require.Len(t, deaths, 1)
	assert.Subset(t, deaths[0], amqp.Table{"queue": q, "reason": "delivery_limit", "count": int64(1), "x-warren-error": "order 7, attempt 2"})
}

func TestCallsCrossToPlainPrograms(t *testing.T) {
	r, ch := newRig(t)
	plain, ours := r.Queue("plain"), r.Queue("ours")
	call := bustest.Background(func() error {
		got, err := warren.Call[order](r.Ctx, r.Bus, "", plain, order{1})
		assert.Equal(t, order{2}, got)
		return err
	})
	request := plainGet(r, ch, plain)
	require.NoError(t, ch.Publish("", request.ReplyTo, false, false, amqp.Publishing{Body: []byte(`{"ID": 2}`), CorrelationId: request.CorrelationId}))
	require.NoError(t, bustest.Await(r, call))

	_, err := warren.Serve(r.Ctx, r.Bus, ours, func(_ context.Context, m warren.Message[order]) (int, error) { return m.Body.ID, nil })
	require.NoError(t, err)
	require.NoError(t, ch.Publish("", ours, false, false, amqp.Publishing{Body: []byte(`{"ID": 3}`), ReplyTo: plain, CorrelationId: "c"}))
	reply := plainGet(r, ch, plain)
	assert.Equal(t, []string{"3", "c"}, []string{string(reply.Body), reply.CorrelationId})
}

func TestQueuesAreDeclaredToDropNothing(t *testing.T) {
	r, ch := newRig(t)
	dead := warren.Route{Exchange: "amq.fanout"}
	quorum := func(more amqp.Table) amqp.Table {
		more["x-queue-type"], more["x-delivery-limit"] = "quorum", -1
		if isVersion3(t) {
			more["x-delivery-limit"] = math.MaxInt32
		}
		return more
	}
	for i, c := range []struct {
		queue warren.Queue
		args  amqp.Table
	}{
		{warren.Queue{}, quorum(amqp.Table{})},
		{warren.Queue{MaxLength: 5}, quorum(amqp.Table{"x-max-length": 5, "x-overflow": "reject-publish"})},
		{warren.Queue{MaxLength: 5, LikeRabbitMQ: true}, quorum(amqp.Table{"x-max-length": 5})},
		{warren.Queue{DeadLetter: dead}, quorum(amqp.Table{"x-dead-letter-exchange": "amq.fanout", "x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once"})},
		{warren.Queue{DeadLetter: dead, MaxBytes: 5}, quorum(amqp.Table{"x-dead-letter-exchange": "amq.fanout", "x-max-length-bytes": 5, "x-overflow": "drop-head"})},
		{warren.Queue{MaxPriority: 3}, amqp.Table{"x-queue-type": "classic", "x-max-priority": 3}},
	} {
		c.queue.Name = r.Name(strconv.Itoa(i))
		r.Declare(c.queue)
		_, err := ch.QueueDeclare(c.queue.Name, true, false, false, false, c.args)
		require.NoError(t, err, "%+v", c.queue)
	}
}

func TestAConsumerFindsTheRouteOfAQueueThatItDidNotDeclare(t *testing.T) {
	r, _ := newRig(t)
	dead, routeless, long := r.Queue("it's dead"), r.Queue("routeless"), r.Queue(strings.Repeat("d", 200))
	queues := []warren.Queue{
		{Name: r.Name("quorum"), DeadLetter: warren.Route{Key: dead}, MessageTTL: time.Hour},
		{Name: r.Name("classic"), DeadLetter: warren.Route{Exchange: r.Exchange(warren.Fanout, "", dead)}, MaxPriority: 2, Transient: true},
	}
	r.Declare(queues[0], queues[1], warren.Queue{Name: r.Name("cut short"), DeadLetter: warren.Route{Key: long}})
	r.Bus = r.Another()
	failIn := func(queue string) <-chan warren.Message[string] {
		seen, _ := r.Consume(queue, func(context.Context, warren.Message[string]) error { return errors.New("boom") }, warren.Retry(time.Millisecond))
		r.Send("", queue, "m")
		return seen
	}
	for _, q := range queues {
		failIn(q.Name)
		death := r.Receive(dead).Deaths()[0]
		assert.Equal(t, []any{q.Name, warren.DeliveryLimit, "boom"}, []any{death.Queue, death.Reason, death.Error})
	}
	failIn(r.Name("cut short"))
	assert.Equal(t, "m", r.Receive(long).Body)
	seen := failIn(routeless)
	for attempt := 1; attempt <= 4; attempt++ {
		assert.Equal(t, attempt, bustest.Await(r, seen).Attempt())
	}
}

func TestAConsumerEndsWhenAnotherProgramDeletesItsQueue(t *testing.T) {
	r, ch := newRig(t)
	q := r.Queue("q")
	_, c := r.Consume(q, nil)
	_, err := ch.QueueDelete(q, false, false, false)
	require.NoError(t, err)
	bustest.Await(r, c.Done())
	assert.ErrorIs(t, c.Err(), warren.ErrNotFound)
}

func TestADelayReachesAQueueThatAnotherProgramMadeAgain(t *testing.T) {
	r, _ := newRig(t)
	q, other := r.Queue("q"), r.Another()
	r.Send("", q, "first", warren.Delay(10*time.Millisecond))
	r.Receive(q)
	require.NoError(t, other.Delete(r.Ctx, warren.Queue{Name: q}))
	require.NoError(t, other.Declare(r.Ctx, warren.Queue{Name: q}))
	r.Send("", q, "second", warren.Delay(10*time.Millisecond))
	assert.Equal(t, "second", r.Receive(q).Body)
}

func TestWhatARedrivePassesOverIsBackWhenItReturns(t *testing.T) {
	r, ch := newRig(t)
	q := r.Queue("q")
	for range 3 {
		r.Send("", q, "never died")
	}
	for range 50 {
		_, err := r.Bus.Redrive(r.Ctx, q)
		require.NoError(t, err)
		state, err := ch.QueueDeclarePassive(q, true, false, false, false, nil)
		require.NoError(t, err)
		require.Equal(t, 3, state.Messages)
	}
}

func TestAMessageThatTheFirstReleaseRoutedEarlyStillWaits(t *testing.T) {
	r, ch := newRig(t)
	q, due := r.Queue("q"), time.Now().Add(3*bustest.Moment)
	headers := amqp.Table{"x-warren-bus-early": true, "x-warren-bus-due": due.UnixNano()}
	require.NoError(t, ch.Publish("", q, false, false, amqp.Publishing{Body: []byte(`"m"`), Headers: headers}))
	assert.Equal(t, "m", r.Receive(q).Body)
	assert.False(t, time.Now().Before(due))
}

func TestRedeliveryCountsAreNotAttemptsOrHeaders(t *testing.T) {
	r, ch := newRig(t)
	q := r.Queue("q")
	require.NoError(t, ch.Publish("", q, false, false, amqp.Publishing{Body: []byte(`"m"`), Headers: amqp.Table{"x-acquired-count": 3}}))
	for range 3 {
		var d amqp.Delivery
		require.Eventually(t, func() (found bool) {
			d, found, _ = ch.Get(q, false)
			return found
		}, bustest.Patience, time.Millisecond)
		require.NoError(t, d.Reject(true))
	}
	m := r.Receive(q)
	assert.Equal(t, 1, m.Attempt())
	assert.Empty(t, m.Properties().Headers)
}

// foreignQueue declares a quorum queue as another program would.
func foreignQueue(r *bustest.Rig, ch *amqp.Channel, args amqp.Table) string {
	name := r.Name("foreign")
	args["x-queue-type"] = "quorum"
	_, err := ch.QueueDeclare(name, true, false, false, false, args)
	require.NoError(r, err)
	r.Cleanup(func() { _, _ = ch.QueueDelete(name, false, false, false) })
	return name
}

func TestRedrivesDoNotUseUpADeliveryLimit(t *testing.T) {
	r, ch := newRig(t)
	q := foreignQueue(r, ch, amqp.Table{"x-delivery-limit": 20})
	for i := range 25 {
		if i < 3 {
			r.Send("", q, strconv.Itoa(i))
		}
		_, err := r.Bus.Redrive(r.Ctx, q, "no such ID")
		require.NoError(t, err)
	}
	assert.Equal(t, []string{"0", "1", "2"}, []string{r.Receive(q).Body, r.Receive(q).Body, r.Receive(q).Body})
	r.Empty(q)
}

func TestStopsDoNotUseUpADeliveryLimit(t *testing.T) {
	r, ch := newRig(t)
	q := foreignQueue(r, ch, amqp.Table{"x-delivery-limit": 20, "x-single-active-consumer": true})
	const n = 25
	for i := range n {
		r.Send("", q, strconv.Itoa(i))
	}
	// Each loop takes one message, and gives back the rest that it prefetched.
	bodies := map[string]bool{}
	for range n {
		for d, err := range warren.Deliveries[string](r.Ctx, r.Bus, q) {
			require.NoError(t, err)
			require.NoError(t, d.Ack())
			bodies[d.Body] = true
			time.Sleep(10 * time.Millisecond)
			break
		}
	}
	assert.Len(t, bodies, n)
}

func TestASingleActiveConsumerGetsEachMessageOnce(t *testing.T) {
	const n = 700 // more than a loop's first prefetch
	r, ch := newRig(t)
	q := foreignQueue(r, ch, amqp.Table{"x-single-active-consumer": true})
	fill := func() {
		for i := range n {
			require.NoError(t, ch.Publish("", q, false, false, amqp.Publishing{Body: []byte(strconv.Quote(strconv.Itoa(i)))}))
		}
	}
	fill()
	var batch []warren.Delivery[string]
	for d, err := range warren.Deliveries[string](r.Ctx, r.Bus, q) {
		require.NoError(t, err)
		require.Equal(t, strconv.Itoa(len(batch)), d.Body)
		batch = append(batch, d)
		if len(batch) == 1 {
			standby, c := r.Consume(q, nil)
			time.Sleep(bustest.Moment)
			require.NoError(t, c.Stop(r.Ctx))
			require.Empty(t, standby)
		}
		if len(batch) == n {
			for _, d := range batch {
				require.NoError(t, d.Ack())
			}
			break
		}
	}
	require.Len(t, batch, n)

	fill()
	seen, _ := r.Consume(q, nil)
	for i := range n {
		require.Equal(t, strconv.Itoa(i), bustest.Await(r, seen).Body)
	}
	_, err := warren.Get[string](r.Ctx, r.Bus, q)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestABurstOfAcksIsNotLostWithItsChannel(t *testing.T) {
	const n = 200
	r, ch := newRig(t)
	q := r.Queue("q")
	ackAll := func(batch []warren.Delivery[string]) {
		for _, d := range slices.Backward(batch) { // so that one ack cannot stand for many
			require.NoError(t, d.Ack())
		}
	}
	for _, loop := range []bool{false, true} {
		for range n + 1 {
			require.NoError(t, ch.Publish("", q, false, false, amqp.Publishing{Body: []byte(`"m"`)}))
		}
		var batch []warren.Delivery[string]
		if loop {
			for d, err := range warren.Deliveries[string](r.Ctx, r.Bus, q) {
				require.NoError(t, err)
				batch = append(batch, d)
				if len(batch) > n {
					ackAll(batch)
					break
				}
			}
		} else {
			for range n + 1 {
				batch = append(batch, r.Take(q))
			}
			ackAll(batch)
		}
		require.NoError(t, r.Bus.Close())
		time.Sleep(3 * bustest.Moment) // for RabbitMQ to requeue what it thinks unsettled
		r.Bus = r.Another()
		r.Empty(q)
	}
}
