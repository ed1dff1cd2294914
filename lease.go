package warren

import (
	"context"
	"time"

	"github.com/warren/warren/internal/seam"
)

// lease is an entry in flight. Its holder has the entry, and the queue only a count.
type lease struct {
	queue   *queue
	message seam.Message // the holder's to read; the rest is under the queue's lock
	entry
	others   links[lease]
	receiver *receiver // nil for a worker or a get
	out      bool

	// A worker's ack is only noted, and made under the lock that it takes anyway
	// for its next message. These two are the worker's own.
	defersAck, acked bool
}

func (l *lease) Message() *seam.Message { return &l.message }

// lend puts the entry in l in flight.
func (q *queue) lend(l *lease) {
	l.out = true
	q.inFlight++
	l.moveTo(inFlight)
	l.describe(&l.message)
	if l.env.ID != "" && !l.defersAck {
		q.ids.lent(l)
	}
}

// newLease lends e to a holder who may keep it for any time.
func (q *queue) newLease(e *entry) *lease {
	l := &lease{queue: q, entry: *e}
	l.unbox()
	q.lend(l)
	return l
}

// hasNext reports whether popNext has an entry to deliver.
func (q *queue) hasNext() bool { return !q.halted && q.skipExpired() }

func (q *queue) popNext(e *entry) {
	q.ready.pop(e)
	q.weigh(e, ready, -1)
}

func (l *lease) Settle(o seam.Outcome) error {
	if l.defersAck && o.Verb == seam.Ack {
		l.acked = true
		return nil
	}
	return l.queue.settleAll(o, l)
}

// settleAll settles leases of q, and returns the error of the last.
func (q *queue) settleAll(o seam.Outcome, leases ...*lease) (err error) {
	q.lock()
	defer q.unlock()
	for _, l := range leases {
		switch {
		case !l.out:
			err = queueError(q.name, ErrSettled)
		case q.isClosed():
			err = q.gone
		default:
			q.settle(l, o)
		}
	}
	// RabbitMQ applies the limit to requeues too.
	switch {
	case o.Verb == seam.Ack:
	case q.spec.Quorum:
		q.fitArrival(nil)
	case q.spec.LikeRabbitMQ:
		q.evictExcess(nil) // before it delivers
	}
	return err
}

func (q *queue) takeBack(l *lease) {
	l.out = false
	l.moveTo(away)
	q.inFlight--
	if l.receiver != nil {
		l.receiver.settled()
	}
	if l.env.ID != "" && !l.defersAck {
		q.ids.returned(l)
	}
}

func (q *queue) ack(l *lease) {
	q.takeBack(l)
	q.counts.acked++
	if l.env.Group != "" {
		q.passGroupOn(&l.entry)
	}
	q.forget(&l.content)
	l.env, l.ticket = nil, nil
}

func (q *queue) settle(l *lease, o seam.Outcome) {
	if o.Verb == seam.Ack {
		q.ack(l)
		return
	}
	if l.receiver != nil {
		l.receiver.enlist() // its credit is back, so the entry may go to it again
	}
	q.countExactly()
	q.takeBack(l)
	e := l.entry
	l.entry = entry{}
	if o.Error != "" {
		e.ticketed().lastError = o.Error
	}
	if q.spec.Quorum && (o.Verb == seam.Reject || o.Verb == seam.Reclaim) {
		e.env = e.env.Fork()
		e.env.Details.FailedDeliveries++
	}
	reason, how := q.fate(&e, o)
	if reason == "" && how == "" {
		q.putBack(&e, o)
		return
	}
	q.remove(&e, reason, how)
}

// remove lets an entry that was in flight die for a reason, or else discards it.
func (q *queue) remove(e *entry, reason Reason, how string) {
	if e.env.Group != "" {
		q.passGroupOn(e)
	}
	if reason != "" {
		q.die(e, reason, nil)
	} else {
		q.discard(&e.content, how)
	}
}

// fate returns why an entry that was not acknowledged dies, or else how it is
// removed, or neither if it stays.
func (q *queue) fate(e *entry, o seam.Outcome) (reason Reason, removed string) {
	limit, requeued := q.rules.DeliveryLimit, o.Verb == seam.Requeue || o.Verb == seam.Reclaim
	switch {
	case q.gone != nil && !q.expiry.expired:
		return "", "deleted with its queue"
	case o.Verb == seam.Reject:
		return Rejected, ""
	case e.isSuperseded():
		return "", "replaced"
	case o.Verb == seam.GiveUp && q.rules.DeadLetterExchange.Set:
		return Reason(o.Reason), ""
	case q.gone != nil:
		return QueueExpired, ""
	case requeued && limit.Set && limit.Value >= 0 && int64(e.ticketed().failures) >= limit.Value:
		return DeliveryLimit, ""
	case e.ticket != nil && e.ticket.call != nil && e.ticket.call.hasEnded():
		return "", "abandoned"
	}
	return "", ""
}

func (q *queue) putBack(e *entry, o seam.Outcome) {
	if o.Verb != seam.Release || o.Started {
		e.ticketed().redelivered = true
	}
	if o.Verb != seam.Release && o.Verb != seam.Snooze {
		e.ticket.failures++
		q.counts.retried++
	}
	switch o.Verb {
	case seam.Snooze, seam.GiveUp:
		// These can repeat for ever, so even with no wait others get a turn.
		q.retry(e, max(o.Wait, time.Nanosecond))
	case seam.Retry:
		q.retry(e, o.Wait)
	default:
		q.alignExpiry(&e.content)
		if q.spec.Quorum && o.Verb != seam.Release {
			q.rankRequeued(e, o.Verb)
		}
		q.restate(e, seam.Ready)
		q.makeReady(e)
		q.ready.expiry.overtaken.happened = false
	}
}

// get lends the next ready entry, and counts those that are left.
func (q *queue) get(ctx context.Context) (*lease, int, error) {
	q.catchUp()
	if err := q.open(); err != nil {
		return nil, 0, err
	}
	q.markUsed()
	if q.ready.length == 0 && q.staged.Len() > 0 {
		// In memory they would be ready by now, and the disk should not show.
		if err := q.unlockAndCommit(ctx); err != nil {
			return nil, 0, err
		}
		if err := q.open(); err != nil {
			return nil, 0, err
		}
	}
	defer q.unlock()
	if !q.hasNext() {
		return nil, 0, queueError(q.name, ErrEmpty)
	}
	var e entry
	q.popNext(&e)
	l := q.newLease(&e)
	q.skipExpired() // or they would be counted
	return l, q.readyCount(), nil
}

func (q *queue) readyCount() int { return q.ready.length + q.behind.length + q.staged.Len() }
