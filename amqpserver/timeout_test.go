package amqpserver

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/spec"
)

func (p *peer) declareWithTimeout(queue string, d time.Duration) {
	p.t.Helper()
	p.call(wire.Method{ID: wire.QueueDeclare, Queue: queue, Args: map[string]any{"x-consumer-timeout": d.Milliseconds()}}, wire.QueueDeclareOk)
}

func (p *peer) get(queue string) received {
	p.t.Helper()
	p.send(wire.Method{ID: wire.BasicGet, Queue: queue})
	return p.receive(wire.BasicGetOk)
}

func (p *peer) expectTimeout(after time.Duration) {
	p.t.Helper()
	start := time.Now()
	require.Contains(p.t, p.expect(wire.ChannelClose).Text, "timed out")
	require.Equal(p.t, after+channelCloseDelay, time.Since(start))
}

func TestEachDeliveryHasHalfAnHourByDefault(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p := r.connect()
		p.consume("q", false)
		for range 3 {
			r.fill("q", 1, 1)
			tag := p.receive(wire.BasicDeliver).DeliveryTag
			time.Sleep(29 * time.Minute)
			p.send(wire.Method{ID: wire.BasicAck, DeliveryTag: tag})
		}
		time.Sleep(time.Hour)
		r.fill("q", 1, 1)
		p.receive(wire.BasicDeliver)

		p.expectTimeout(30 * time.Minute)

		require.Equal(t, 1, r.stats("q").Ready)
	})
}

func TestOnlyTheOldestDeliveryOfAChannelTimesOut(t *testing.T) {
	inBubble(t, func(_ *testing.T, r rig) {
		p := r.connect()
		p.declareWithTimeout("strict", time.Minute)
		r.fill("q", 1, 1)
		r.fill("strict", 1, 1)
		first := p.get("q")
		p.get("strict")
		time.Sleep(2 * time.Minute)

		p.send(wire.Method{ID: wire.BasicAck, DeliveryTag: first.DeliveryTag})

		p.expectTimeout(0)
	})
}

func TestRolledBackAckStillTimesOut(t *testing.T) {
	inBubble(t, func(_ *testing.T, r rig) {
		p := r.connect()
		p.call(wire.Method{ID: wire.TxSelect}, wire.TxSelectOk)
		r.fill("q", 2, 1)
		p.send(wire.Method{ID: wire.BasicAck, DeliveryTag: p.get("q").DeliveryTag})
		time.Sleep(time.Hour)
		p.get("q")

		p.call(wire.Method{ID: wire.TxRollback}, wire.TxRollbackOk)

		p.expectTimeout(0)
	})
}

// everyQueue is a policy for all queues.
type everyQueue spec.Rules

func (p everyQueue) Queue(spec.Queue) spec.Rules  { return spec.Rules(p) }
func (everyQueue) Alternate(spec.Exchange) string { return "" }
func (everyQueue) DefaultQuorum() bool            { return false }

func (r rig) setPolicy(p everyQueue) {
	r.t.Helper()
	require.NoError(r.t, bridge.Root.Admin(r.Broker).DeclareWith(r.t.Context(), spec.Topology{}, p))
}

func TestPolicyMayAllowMoreThanTheDefault(t *testing.T) {
	inBubble(t, func(_ *testing.T, r rig) {
		r.setPolicy(everyQueue{ConsumerTimeout: spec.Some(2 * time.Hour)})
		r.fill("q", 1, 1)
		p := r.connect()
		p.get("q")
		p.expectTimeout(2 * time.Hour)
	})
}
