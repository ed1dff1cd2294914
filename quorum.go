package warren

import (
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// This file has what a RabbitMQ quorum queue does differently from other queues.
// Only an AMQP client or a definitions file can declare one.

// quorumPrefetch is that of a consumer that asks for none.
const quorumPrefetch = 2000

// The levels of a backlog under QuorumOrder.
const (
	quorumNormal = iota
	quorumHigh
	quorumRequeued
)

func quorumLevel(r rank) uint8 {
	const highestNormal = 4
	switch {
	case r&requeuedToHead != 0:
		return quorumRequeued
	case r&requeuedToTail == 0 && r.priority() > highestNormal:
		return quorumHigh
	}
	return quorumNormal
}

// rankRequeued puts e ahead of all but those that were requeued before it. With
// no delivery limit that could block the queue for ever, so there a message that
// its consumer sent back goes last, at normal priority.
func (q *queue) rankRequeued(e *entry, verb message.Verb) {
	q.rerank(e)
	if q.rules.DeliveryLimit.Value >= 0 || verb == message.Reclaim {
		e.rank |= requeuedToHead
		return
	}
	e.rank |= requeuedToTail
	q.store.moveToBack(e)
}

// lateRefusal is nil for a sender who would not hear of it, as in RabbitMQ.
func (l *limits) lateRefusal(a *arrival) error {
	if a.unconfirmed || !l.refusing && !l.isOver(0, 0) {
		return nil
	}
	return l.full("a quorum queue that went over its limit takes no more until it is down to 80%% of it")
}

func (l *limits) reviewRefusal() {
	rules := l.q.rules
	if !l.refusing {
		l.refusing = l.isOverCommitted() // a free consumer may yet take what waits for its commit
		return
	}
	isLow := func(n int64, limit spec.Optional[int64]) bool {
		return !limit.Set || float64(n) <= 0.8*float64(limit.Value)
	}
	hasDrained := isLow(int64(l.q.waiting()), rules.MaxLength) && isLow(l.bytes, rules.MaxBytes)
	l.refusing = rules.RefuseLate && !hasDrained
}

// retryLater follows a dead letter that could not be placed under RetryLetters.
func (d *deadLetters) retryLater() {
	const wait = 3 * time.Minute
	if d.retryAt == 0 {
		d.retryAt = clock.Later(d.q.clock.Now(), int64(wait))
	}
}

// atPrefetch is true only on a quorum queue, where a consumer loses its turn as
// soon as it is full. Elsewhere it keeps its place until its turn comes.
func (r *receiver) atPrefetch() bool { return r.prefetch > 0 && r.unsettled >= r.prefetch }

// yieldTo makes the active receiver give way to a newcomer of higher priority.
// Nobody is served until it has settled what it holds.
func (c *consumers) yieldTo(newcomer *receiver) {
	if c.active == nil || c.active.priority >= newcomer.priority {
		return
	}
	for _, r := range c.receivers.Members() {
		if c.active == &r.member {
			c.active, c.yielding, c.willing, r.willing = nil, &r.member, nil, false
			if r.unsettled == 0 {
				c.activateNext()
			}
			return
		}
	}
}
