package amqpserver

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/spec"
)

// connectToLater declares the delayed exchange "later", which leads to queue.
func (r rig) connectToLater(queue string) *peer {
	r.t.Helper()
	p := r.connect()
	p.call(wire.Method{
		ID: wire.ExchangeDeclare, Exchange: "later", Type: "x-delayed-message", Durable: true, Args: map[string]any{"x-delayed-type": "fanout"},
	}, wire.ExchangeDeclareOk)
	p.call(wire.Method{ID: wire.QueueBind, Queue: queue, Exchange: "later"}, wire.QueueBindOk)
	return p
}

func (p *peer) publishDelayed(delay any, body string) {
	properties := wire.Properties{DeliveryMode: wire.Persistent, Priority: 3, Headers: map[string]any{"x-delay": delay}}
	p.write(publishing(wire.Method{Exchange: "later"}, properties, []byte(body)))
}

func TestDelayedMessagesArriveOnTime(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p, start := r.connectToLater("q"), time.Now()
		p.consume("q", true)

		p.publishDelayed(int64(amqpmap.MaxDelay), "1193h2m47.295s")
		p.publishDelayed(int32(24*60*60*1000), "24h0m0s")
		p.publishDelayed("2000", "2s")
		p.publishDelayed(1000.9, "1s")
		p.publishDelayed(int16(-1), "0s")
		p.publishDelayed(int64(amqpmap.MaxDelay+1), "0s")

		for range 6 {
			body := p.receive(wire.BasicDeliver).body
			require.Equal(t, body, time.Since(start).String())
		}
	})
}

func TestManyMessagesThatFallDueTogetherKeepTheirOrder(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		const n = 3*forwardBatch + 1
		p := r.connectToLater("q")
		for i := range n {
			p.publishDelayed(int32(1000), fmt.Sprint(i))
		}
		p.consume("q", true)

		for i := range n {
			require.Equal(t, fmt.Sprint(i), p.receive(wire.BasicDeliver).body)
		}
		require.EqualValues(t, n, r.stats(spec.DelayQueue).Acked)
	})
}

func TestDelayedMessageSurvivesARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "warren.db")
	open := func() rig {
		broker, err := disk.Open(path, quiet)
		require.NoError(t, err)
		return newRig(t, broker)
	}
	r := open()
	p := r.connectToLater("q")
	p.call(wire.Method{ID: wire.ConfirmSelect}, wire.ConfirmSelectOk)
	p.publishDelayed(int32(3_600_000), "m")
	p.expect(wire.BasicAck)
	require.NoError(t, errors.Join(p.Close(), r.Close(), r.Broker.Close()))

	r = open()
	r.serve(listen(t))
	p = r.connect()
	p.consume("q", true)
	bridge.Root.Simulator(r.Broker).Skip(time.Hour + time.Second)

	m := p.receive(wire.BasicDeliver)
	require.Equal(t, []any{"later", "m", uint8(3)}, []any{m.Exchange, m.body, m.properties.Priority})
	require.Equal(t, map[string]any{"x-delay": int64(-3_600_000)}, m.properties.Headers)
}

func TestDelayedMessageStaysHeldIfItsQueueCannotStoreIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := make(slowStore)
		broker, err := bridge.Root.Open(store, []warren.Option{quiet})
		require.NoError(t, err)
		r := newRig(t, broker.(*warren.Broker))
		r.connectToLater("q").publishDelayed(int32(1000), "m")
		store <- nil

		store <- errors.New("the disk is full")

		require.Zero(t, r.stats(spec.DelayQueue).Acked)
		require.Equal(t, 1, r.stats(spec.DelayQueue).Delayed)
	})
}

func TestDelayedMessageWaitsForRoomInABlockQueue(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.declare(warren.Queue{Name: "narrow", MaxLength: 1, Overflow: warren.Block})
		p := r.connectToLater("narrow")
		for range 3 {
			p.publishDelayed(int32(1000), "m")
		}
		time.Sleep(time.Minute)
		controls{r.Server}.CatchUp()

		_, err := r.Broker.Purge(t.Context(), "narrow")
		require.NoError(t, err)
		require.EqualValues(t, 2, r.stats("narrow").Enqueued)

		require.NoError(t, r.Close())
		require.Equal(t, 1, r.stats(spec.DelayQueue).Ready)
	})
}

func TestPoliciesAndClientsLeaveTheDelayQueueAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.setPolicy(everyQueue{MaxLength: spec.Some[int64](1)})
		p := r.connectToLater("q")
		p.publishDelayed(int32(1000), "1")
		p.publishDelayed(int32(1000), "2")
		p.publish(spec.DelayQueue, wire.Properties{Headers: map[string]any{"x-delay": int32(1)}}, "must not go round for ever")

		require.Equal(t, resourceLocked.number, p.call(wire.Method{ID: wire.QueuePurge, Queue: spec.DelayQueue}, wire.ChannelClose).Code)

		held := r.stats(spec.DelayQueue)
		require.Equal(t, []int{2, 0}, []int{held.Delayed, held.Ready + held.InFlight})
	})
}

func TestDelayQueueIsDeclaredAgainIfGoCodeDeletesIt(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p := r.connectToLater("q")
		p.consume("q", true)
		p.publishDelayed(int32(1000), "deleted")
		synctest.Wait()
		require.NoError(t, r.Broker.Delete(t.Context(), warren.Queue{Name: spec.DelayQueue}))

		p.publishDelayed(int32(2000), "kept")

		require.Equal(t, "kept", p.receive(wire.BasicDeliver).body)
	})
}
