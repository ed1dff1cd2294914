package rabbitmq

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/warren/warren"
)

// This file is a consumer's own goroutine.

const pollInterval = 10 * time.Millisecond

// run receives from one channel after another, until the consumer is closed.
func (k *consumer) run(ch *consumerChannel) {
	for !k.receive(ch) {
		k.takeBuffer() // RabbitMQ will deliver these again
		ch.deliveries, ch.cancelled = nil, nil
		ch.flush()
		next, err := k.resume(ch.session)
		if err != nil {
			k.finish(err)
			continue // running handlers may yet settle
		}
		ch.seal()
		ch.close()
		ch = next
	}
	k.detach(ch)
	c := k.client
	c.mu.Lock()
	delete(c.consumers, k)
	c.mu.Unlock()
	close(k.done)
}

// attach opens a channel and starts to consume. previous is the session of the
// last channel, if any.
func (k *consumer) attach(ctx context.Context, previous *session) (ch *consumerChannel, err error) {
	if k.subscription != nil {
		err := k.client.withSession(ctx, func(s *session) error { return k.subscription.declare(ctx, s, previous) })
		if err != nil {
			return nil, err
		}
	}
	err = k.client.withQueue(ctx, k.spec.Queue, func(s *session) error {
		if previous == nil {
			if err := s.checkSurvivesRequeue(ctx, k.spec.Queue); err != nil {
				return err
			}
		}
		prefetch, err := k.firstPrefetch(ctx, s)
		if err != nil {
			return err
		}
		open := func() (*consumerChannel, error) { return openConsumerChannel(s, k, prefetch) }
		ch, err = cancellable(ctx, s, open, (*consumerChannel).close)
		if isBeingDeleted(err) {
			k.client.declared.removeQueue(k.spec.Queue) // before the reconnect declares it again
			return warren.ErrNotFound
		}
		return err
	})
	return ch, err
}

// firstPrefetch is one message for each worker, with one exception. A Deliveries
// loop that wants more than its prefetch uses basic.get, which a quorum queue with
// a single active consumer refuses. Consuming anew would let a standby take over
// in the middle of a batch, so there the loop starts with room for one.
func (k *consumer) firstPrefetch(ctx context.Context, s *session) (int, error) {
	if k.spec.Manual && !k.noGet.Load() {
		q, err := new(queueInfoCache).get(ctx, s, k.spec.Queue, forever)
		if err != nil {
			return 0, err
		}
		k.noGet.Store(q.Quorum && q.SingleActive)
	}
	if k.noGet.Load() {
		return maxAhead, nil
	}
	return k.spec.Workers, nil
}

// resume attaches again after the deliveries have ended. RabbitMQ also ends them
// for a queue whose node is down, or a handler that passes its consumer_timeout.
func (k *consumer) resume(previous *session) (*consumerChannel, error) {
	queue, log := k.spec.Queue, k.client.log
	for wait := (backoff{}); wait.sleep(k.ctx) == nil; {
		ch, err := k.reattach(previous)
		switch {
		case err == nil:
			if ch.session == previous {
				log.queue("warren: RabbitMQ ended a consumer, which has resumed", queue)
			}
			return ch, nil
		case errors.Is(err, warren.ErrNotFound):
			k.client.declared.removeQueue(queue)
			return nil, err
		case k.ctx.Err() == nil:
			log.queue("warren: a consumer cannot resume, and will try again", queue, "error", err)
		}
	}
	return nil, queueError(queue, warren.ErrClosed)
}

func (k *consumer) reattach(previous *session) (*consumerChannel, error) {
	const deletionPause = 250 * time.Millisecond
	if previous.alive() {
		// Most likely the queue is being deleted. To consume from a quorum queue
		// before that is over closes the whole connection.
		if err := sleep(k.ctx, deletionPause); err != nil {
			return nil, err
		}
		if err := previous.find(k.ctx, target{queue: k.spec.Queue}); err != nil {
			return nil, queueError(k.spec.Queue, err)
		}
	}
	return k.attach(k.ctx, previous)
}

// receive moves deliveries to the buffer and settlements to RabbitMQ. It returns
// true when the consumer is closed, and false if the deliveries end first.
func (k *consumer) receive(ch *consumerChannel) (closed bool) {
	var holdAcks, poll <-chan time.Time
	drain := drainer{consumer: k, channel: ch}
	for {
		// The work comes first, since a new channel may have some at once.
		now := k.state(ch)
		var err error
		switch {
		case now.ended:
			k.offer(ch.stopConsuming()...)
		case now.starved:
			err = k.fetchBeyondPrefetch(ch)
		case !now.wantsMore:
		case k.spec.Workers > 1, ch.canReplace():
			err = k.raisePrefetch(ch, now.prefetch)
		}
		if err != nil {
			return false
		}
		// One worker's prefetch can be raised only while all of it is unacked.
		if now.wantsMore && ch.prefetch < now.prefetch && !now.starved && ch.hasPending() {
			if holdAcks == nil {
				holdAcks = time.After(lookAhead)
			}
		} else {
			holdAcks = nil
			ch.flush()
		}
		if (now.draining || now.starved) && poll == nil && ch.deliveries != nil {
			poll = time.After(pollInterval)
		}

		for waiting := true; waiting; {
			waiting = false
			select {
			case raw, open := <-ch.deliveries:
				if !open {
					return false
				}
				drain.offer(ch.accept(&raw, true))
				waiting = !ch.prefetchFull()
			case <-ch.cancelled:
				return false // 4.3 ends just the tag that timed out, and others may go on
			case <-k.changed:
			case <-holdAcks:
				k.tune((*prefetchTuner).postpone)
			case <-poll:
				poll = nil
				if drain.poll() != nil {
					return false
				}
			case <-k.closing:
				return true
			case <-k.client.ctx.Done():
				return true
			}
		}
	}
}

// consumerState is what receive acts on.
type consumerState struct {
	ended, draining bool
	prefetch        int  // that the channel should have
	wantsMore       bool // that is more than it has
	// starved is a Deliveries loop that holds all that the prefetch allows and
	// asks for more, as it does to make a batch.
	starved bool
}

func (k *consumer) state(ch *consumerChannel) consumerState {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := consumerState{ended: k.end != nil, draining: k.drain.unfinished, prefetch: k.tuner.next(ch.prefetch)}
	canGrow := !s.ended && !k.drain.started && ch.deliveries != nil && !k.noGet.Load()
	s.wantsMore = canGrow && s.prefetch > ch.prefetch
	loopWaits := k.spec.Manual && k.waiting > 0 && len(k.buffer) == 0
	s.starved = loopWaits && ch.prefetchFull() && !ch.hasPending()
	return s
}

func (k *consumer) raisePrefetch(ch *consumerChannel, prefetch int) error {
	defer k.tune((*prefetchTuner).changed)
	if k.spec.Workers > 1 {
		return ch.addConsume(prefetch) // they keep no order, and need not wait for the slowest
	}
	return k.replaceConsume(ch, prefetch)
}

func (k *consumer) replaceConsume(ch *consumerChannel, prefetch int) error {
	late, err := ch.replaceConsume(prefetch)
	k.offer(late...)
	return err
}

// fetchBeyondPrefetch feeds a starved loop.
func (k *consumer) fetchBeyondPrefetch(ch *consumerChannel) error {
	if k.noGet.Load() {
		return k.replaceConsume(ch, min(2*ch.prefetch, math.MaxUint16))
	}
	d, err := ch.get()
	if isGetRefused(err) {
		k.noGet.Store(true) // firstPrefetch was not allowed to find that out
	}
	if d != nil {
		k.offer(d)
		k.tune(func(p *prefetchTuner) { p.floor = max(p.floor, len(ch.unacked.tags)) })
	}
	return err
}

// detach closes the last channel, which gives RabbitMQ back what is unsettled.
func (k *consumer) detach(ch *consumerChannel) {
	s, queue := ch.session, k.spec.Queue
	if k.subscription != nil {
		ch.seal()
		k.deleteSubscription(ch)
		ch.close()
		return
	}
	k.renewUnstarted(ch)
	ch.seal()
	k.mu.Lock()
	deleted := errors.Is(k.end, warren.ErrNotFound)
	k.mu.Unlock()
	if !deleted && !k.ephemeral && ch.settlements >= quorumCommandLimit {
		awaitSettlements(ch.Channel, queue)
	}
	ch.close()
	// A reconnect must not bring back an AutoDelete queue that has gone.
	if k.ephemeral && s.alive() && isMissing(s.find(s.ctx, target{queue: queue})) {
		k.client.declared.removeQueue(queue)
	}
}

// renewUnstarted keeps stops and restarts from using up the delivery limit of
// messages that were only prefetched.
func (k *consumer) renewUnstarted(ch *consumerChannel) {
	if !ch.session.alive() {
		return
	}
	ctx, cancel := context.WithTimeout(ch.session.ctx, closeGrace)
	defer cancel()
	for _, d := range append(k.takeBuffer(), ch.stopConsuming()...) {
		if d.nearsDeliveryLimit() && !ch.IsClosed() && d.renew(ctx) {
			_ = ch.settle(d.tag, ack)
		}
	}
}
