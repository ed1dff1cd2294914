package rabbitmq

import (
	"context"
	"time"

	"github.com/warren/warren"
)

// A shutdown ends the consumers of lasting queues at once. Those whose queues go
// with them must first handle all that this bus has published, and running
// handlers may publish more. So such a consumer holds the shutdown up, by keeping
// its workers awake, until its queue is empty, and again after each publish.

// drainState is a consumer's part in a shutdown.
type drainState struct {
	started    bool
	unfinished bool // its queue may hold more
	round      int  // rises with each publish
}

// holdsShutdown is for a worker that is about to wait, perhaps only for its Rate.
func (k *consumer) holdsShutdown() bool {
	return k.drain.unfinished || k.drain.started && len(k.buffer) > 0
}

// Drain implements [bridge.Transport].
func (c *client) Drain() {
	c.draining.Store(true)
	for _, k := range c.allConsumers() {
		k.startDrain()
	}
}

func (k *consumer) startDrain() {
	switch {
	case !k.ephemeral:
		k.finish(queueError(k.spec.Queue, warren.ErrClosed))
		return
	case k.subscription == nil:
		k.stopResuming() // an AutoDelete queue goes with the connection
	default:
		// It may reconnect for as long as its queue would wait for it.
		timer := time.AfterFunc(subscriptionExpiry, k.stopResuming)
		context.AfterFunc(k.ctx, func() { timer.Stop() })
	}
	k.expectMore()
}

// expectMore holds up the shutdown until the queue is next found empty.
func (k *consumer) expectMore() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.drain = drainState{started: true, unfinished: true, round: k.drain.round + 1}
	for worker := range k.spec.Workers {
		k.spec.Awake(worker, true)
	}
	signal(k.changed)
}

// prolongDrain makes sure that a shutdown neither misses m nor ends before m is
// handled. The caller has counted m as unconfirmed, which keeps subscriptions bound.
func (s *session) prolongDrain(ctx context.Context, m *outgoing) error {
	if !s.client.draining.Load() {
		return nil
	}
	for _, k := range s.client.allConsumers() {
		if !k.ephemeral {
			continue
		}
		k.expectMore()
		if k.subscription != nil && m.to.exchange != "" {
			if err := k.subscription.rebind(ctx, s); err != nil {
				return err
			}
		}
	}
	return nil
}

// drainer watches one channel's queue during a shutdown.
type drainer struct {
	consumer *consumer
	channel  *consumerChannel

	// backlog is at least what a subscriber had left when the shutdown began.
	// Beyond it, other programs' events are dropped as if it were unbound: they
	// come in whenever it is bound for this bus's, and might never end.
	backlog int
	counted bool

	emptyIn int // the round in which the last poll found the queue empty, or zero
}

func (d *drainer) offer(m *delivery) {
	k := d.consumer
	if d.counted {
		d.backlog--
	}
	if d.backlog < 0 && m.sender != k.client.id {
		_ = d.channel.settle(m.tag, ack)
		return
	}
	k.offer(m)
}

// poll lets the shutdown go on once the queue has been empty twice in a row, with
// no publish between. An error means that the channel has failed.
func (d *drainer) poll() error {
	k, ch, s := d.consumer, d.channel, d.channel.session
	k.mu.Lock()
	state := k.drain
	k.mu.Unlock()
	if !state.unfinished || ch.deliveries == nil {
		return nil
	}
	quiet := s.client.unconfirmed.Load() == 0
	if k.subscription != nil && !k.subscription.unbind(s) {
		quiet = false
	}
	ready, err := s.countReady(s.ctx, ch.queue)
	if err == nil && k.subscription != nil && !d.counted {
		d.backlog, d.counted = ready+ch.prefetch, true
	}
	switch {
	case err != nil || ready > 0 || !quiet:
		d.emptyIn = 0
		return nil
	case d.emptyIn != state.round:
		d.emptyIn = state.round
		return nil
	}
	// Only a cancel tells that nothing is still on its way from the queue.
	if err := k.replaceConsume(ch, ch.prefetch); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.drain.round == state.round {
		k.drain.unfinished = false
		k.arrival.Broadcast()
	}
	return nil
}
