package warren

import (
	"time"

	"github.com/warren/warren/internal/seam"
	"github.com/warren/warren/internal/wheel"
)

// This file has what a RabbitMQ quorum queue does differently from other queues.
// Only an AMQP client or a definitions file can declare one.

// quorumPrefetch is that of a consumer that asks for none.
const quorumPrefetch = 2000

// The levels of a quorum queue's backlog.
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
func (q *queue) rankRequeued(e *entry, verb seam.Verb) {
	q.rerank(e)
	if q.rules.DeliveryLimit.Value >= 0 || verb == seam.Reclaim {
		e.rank |= requeuedToHead
		return
	}
	e.rank |= requeuedToTail
	if e.isStored() {
		e.ticket.record.order = q.broker.journal.next()
	}
}

// refusesLate reports whether the queue takes the message that puts it over its
// limit, and then refuses others until it is down to four fifths of that.
func (q *queue) refusesLate() bool { return q.spec.Quorum && q.rules.Overflow == seam.Refuse }

// lateRefusal is nil for a sender who would not hear of it, as in RabbitMQ.
func (q *queue) lateRefusal(a *admission) error {
	if a.unconfirmed || !q.refusing && !q.isOver(0, 0) {
		return nil
	}
	return q.full("a quorum queue that went over its limit takes no more until it is down to 80%% of it")
}

func (q *queue) reviewRefusal() {
	switch {
	case !q.refusing:
		// A free consumer may yet take what waits for its commit.
		q.refusing = q.refusesLate() && q.isOver(-q.staged.Len(), -int(q.load.stagedBytes))
	case !q.refusesLate() || isLow(int64(q.waiting()), q.rules.MaxLength) && isLow(q.load.bytes, q.rules.MaxBytes):
		q.refusing, q.watch.eased = false, true
	}
}

func isLow(n int64, limit seam.Optional[int64]) bool {
	return !limit.Set || float64(n) <= 0.8*float64(limit.Value)
}

// retryLettersLater follows an at-least-once dead letter that could not be
// placed. RabbitMQ does not watch its targets, but tries again on a timer.
func (q *queue) retryLettersLater() {
	const wait = 3 * time.Minute
	if q.outbox.retryAt == 0 {
		q.outbox.retryAt, q.stirred = later(q.broker.clock.now(), int64(wait)), true
	}
}

func (o *outbox) deadline() int64 {
	if o.retryAt == 0 {
		return wheel.Never
	}
	return wheel.RoundUp(o.retryAt)
}
