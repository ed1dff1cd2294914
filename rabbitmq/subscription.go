package rabbitmq

import (
	"context"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/spec"
)

// subscriptionExpiry is how long a Subscribe queue waits for a consumer that has
// lost its connection. An exclusive queue would go at once, with its messages.
const subscriptionExpiry = time.Minute

// subscription is the queue and the binding of a consumer that Subscribe started.
type subscription struct {
	binding spec.Binding

	lock    semaphore
	unbound bool // by a shutdown
}

func subscriptionQueue(name string) spec.Queue {
	return withSafeDefaults(spec.Queue{Name: name, Rules: spec.Rules{Expires: spec.Some(subscriptionExpiry)}})
}

// declare creates the queue and binds it. previous is the session that last did, if any.
func (u *subscription) declare(ctx context.Context, s, previous *session) error {
	if s == previous {
		return nil // if the queue is gone, somebody deleted it
	}
	b := u.binding
	if err := s.find(ctx, target{exchange: b.Exchange}); err != nil {
		return exchangeError(b.Exchange, err)
	}
	if previous != nil && isMissing(s.find(ctx, target{queue: b.Queue})) {
		s.client.log.queue("warren: a subscriber's queue went while it was disconnected, so it has missed events",
			b.Queue, "exchange", b.Exchange, "pattern", b.Key)
	}
	if err := u.lock.acquire(ctx); err != nil {
		return err
	}
	defer u.lock.release()
	err := s.declare(ctx, spec.Topology{Queues: []spec.Queue{subscriptionQueue(b.Queue)}, Bindings: []spec.Binding{b}})
	if err == nil {
		u.unbound = false
	}
	return err
}

// unbind stops new events, unless a publish of this bus is still on its way.
func (u *subscription) unbind(s *session) (unbound bool) {
	if u.lock.acquire(s.ctx) != nil {
		return false
	}
	defer u.lock.release()
	if !u.unbound && s.client.unconfirmed.Load() == 0 {
		_ = s.unbind(s.ctx, u.binding) // if this fails, the drainer still bounds what comes
		u.unbound = true
	}
	return u.unbound
}

// rebind undoes unbind.
func (u *subscription) rebind(ctx context.Context, s *session) error {
	if err := u.lock.acquire(ctx); err != nil {
		return err
	}
	defer u.lock.release()
	if !u.unbound {
		return nil
	}
	if err := s.bind(ctx, u.binding); err != nil && !isMissing(err) {
		return err
	}
	u.unbound = false
	return nil
}

// deleteSubscription deletes the queue, and counts what a shutdown or Close loses with it.
func (k *consumer) deleteSubscription(ch *consumerChannel) {
	c := k.client
	c.subscriptions.Add(-1)
	ch.stopConsuming()
	ready, _ := ch.QueueDelete(ch.queue, false, false, false)
	// A retry that has fallen due is among both, so this is a lower bound.
	lost := max(ready, int(k.copies.Load())) + len(ch.unacked.tags)

	k.mu.Lock()
	stopped := k.end == errs.ErrStopped && !k.drain.started
	k.mu.Unlock()
	if lost > 0 && !stopped {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.lost[ch.queue] = lost
	}
}
