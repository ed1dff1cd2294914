package amqpserver

import (
	"cmp"
	"time"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// ackTimeout is how long a client may hold a delivery before its channel is closed.
type ackTimeout struct {
	limit time.Duration
	// Time that a test skips counts toward a timeout from an argument or a policy. It
	// does not count toward the default, so that skipping a day cuts off no consumer.
	configured bool
}

func ackTimeoutOf(q spec.Queue) ackTimeout {
	if t := amqpmap.ConsumerTimeout(q); t.Set {
		return ackTimeout{limit: t.Value, configured: true}
	}
	return ackTimeout{limit: defaultAckTimeout}
}

// clock is the connection's age, as t counts it.
func (c *conn) clock(t ackTimeout) time.Duration {
	age := time.Since(c.accepted)
	if t.configured {
		age += time.Duration(c.server.skipped.Load())
	}
	return age
}

// track records the channel's latest delivery as unacknowledged. It needs conn.mu.
func (ch *channel) track(l message.Lease, k *consumer) {
	t := k.queue.timeout
	ch.unacked.Push(ch.lastTag, unacked{tag: ch.lastTag, lease: l, consumer: k, deadline: ch.conn.clock(t) + t.limit})
	ch.watchOldest()
}

// oldest returns the timeout of the oldest unacknowledged delivery, which is the
// only one that RabbitMQ looks at, or zero if there is none. It needs conn.mu.
func (ch *channel) oldest() (t ackTimeout, deadline time.Duration) {
	if ch.unacked.Len() == 0 {
		return t, 0
	}
	_, u := ch.unacked.Front()
	return u.consumer.queue.timeout, u.deadline
}

// watchOldest sets the timer for the oldest delivery. A timer that is running for
// an earlier one with the same timeout will do, so most deliveries and acks cost
// nothing here. It needs conn.mu.
func (ch *channel) watchOldest() {
	t, deadline := ch.oldest()
	if t == (ackTimeout{}) || t == ch.watched {
		return
	}
	c := ch.conn
	ch.unwatch()
	ch.watched = t
	ch.ackTimer = time.AfterFunc(deadline-c.clock(t), func() {
		c.ackTimerFired.Store(true)
		c.wakeReader()
	})
}

// unwatch needs conn.mu.
func (ch *channel) unwatch() {
	if ch.ackTimer != nil {
		ch.ackTimer.Stop()
	}
	ch.ackTimer, ch.watched = nil, ackTimeout{}
}

// enforceAckTimeouts closes the channels that have held a delivery for too long.
func (c *conn) enforceAckTimeouts() {
	var next time.Duration
	for _, ch := range c.channels {
		c.mu.Lock()
		t, deadline := ch.oldest()
		overdue := t != ackTimeout{} && c.clock(t) >= deadline
		ch.unwatch()
		if !overdue {
			ch.watchOldest()
		}
		c.mu.Unlock()

		if overdue {
			ch.fail(preconditionFailed.because("delivery acknowledgement on channel %d timed out. Timeout value used: %d ms. "+
				"This timeout value can be configured, see consumers doc guide to learn more", ch.id, t.limit.Milliseconds()))
		} else if t.configured {
			next = min(cmp.Or(next, deadline), deadline)
		}
	}
	c.nextAckTimeout.Store(int64(next))
}
