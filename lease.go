package warren

import (
	"cmp"
	"context"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/message"
)

// leases are a queue's entries in flight. Their holders have them, and the queue only a list.
type leases struct {
	q     *queue
	count int
	all   fifo.Ring[flight, *flight] // oldest first, but for those that a worker uses again at once
}

// lease implements [message.Lease].
type lease struct {
	queue   *queue
	message message.Message // the holder's to read; the rest is under the queue's lock
	entry
	links    fifo.Links[lease] // in idIndex.leases
	receiver *receiver         // nil for a worker or a get
	flight   fifo.Links[flight]
	since    int64 // the Unix second at which it was lent
	out      bool
	unmarked uint64 // its key in the store, if its worker has to mark it as delivered

	// A worker uses one lease for message after message. Its ack is only noted, and
	// made under the lock that it takes anyway for the next.
	worker *worker
	acked  bool // the worker's own
}

// flight is a lease as a member of leases.all.
type flight lease

func (f *flight) Links() *fifo.Links[flight] { return &f.flight }

func (l *lease) Links() *fifo.Links[lease] { return &l.links }
func (l *lease) Message() *message.Message { return &l.message }

func (l *lease) Settle(o message.Outcome) error {
	if l.worker != nil && o.Verb == message.Ack {
		l.acked = true
		return nil
	}
	return l.queue.leases.settleAll(o, l)
}

// lend puts the entry in l in flight.
func (s *leases) lend(l *lease) {
	l.out, l.since = true, s.q.clock.Second()
	s.count++
	s.all.Push((*flight)(l))
	if t := l.ticket; t != nil && t.staging == beingRead {
		l.expires, t.staging = nowOrNever, 0
	}
	l.moveTo(inFlight)
	l.describe(&l.message)
	if l.env.ID != "" && l.worker == nil {
		s.q.ids.listLease(l)
	}
}

// lendAlone gives e a lease of its own, for a holder who may keep it for any time.
func (s *leases) lendAlone(e *entry) *lease {
	l := &lease{queue: s.q, entry: *e}
	l.unbox()
	s.lend(l)
	return l
}

// get lends the next ready entry, and counts those that are left. It is called under no lock.
func (s *leases) get(ctx context.Context) (message.Lease, int, error) {
	q := s.q
	q.alarm.catchUp()
	if err := q.lockLive(); err != nil {
		return nil, 0, err
	}
	q.expiry.renew()
	if q.ready.length == 0 && q.store.staged.Len() > 0 {
		// In memory they would be ready by now, and the disk should not show.
		q.unlock(nil)
		if err := q.store.sync(ctx); err != nil {
			return nil, 0, err
		}
		if err := q.lockLive(); err != nil {
			return nil, 0, err
		}
	}
	for !q.halted() && !q.canDeliver() && q.ready.length > 0 && q.pager.err == nil {
		atHand := q.pager.awaitHead()
		q.unlock(nil)
		select {
		case <-atHand:
		case <-ctx.Done():
			return nil, 0, ctx.Err()
		}
		if err := q.lockLive(); err != nil {
			return nil, 0, err
		}
	}
	defer q.unlock(nil)
	switch {
	case q.halted() || q.ready.length == 0:
		return nil, 0, errs.Queue(q.name, ErrEmpty)
	case q.ready.next().isCold() || q.pager.err != nil && !q.canDeliver():
		return nil, 0, cmp.Or(q.pager.err, errs.Queue(q.name, ErrEmpty))
	}
	var e entry
	q.popNext(&e)
	l := s.lendAlone(&e)
	q.skipExpired() // or they would be counted
	return l, q.readyCount(), nil
}

// settleAll is called under no lock, and returns the error of the last lease that has one.
func (s *leases) settleAll(o message.Outcome, all ...*lease) (err error) {
	q := s.q
	q.lock()
	defer q.unlock(nil)
	for _, l := range all {
		switch {
		case !l.out:
			err = errs.Queue(q.name, ErrSettled)
		case q.isClosed():
			err = q.gone
		case o.Verb == message.Ack:
			s.ack(l)
		default:
			s.settle(l, o)
		}
	}
	if o.Verb != message.Ack && q.rules.EvictOnRequeue {
		if q.rules.QuorumOrder { // a classic queue evicts before it delivers
			q.consumers.dispatch()
		}
		q.limits.evict(nil)
	}
	return err
}

func (s *leases) takeBack(l *lease) {
	l.out = false
	l.moveTo(away)
	s.count--
	s.all.Remove((*flight)(l))
	if l.worker != nil {
		return
	}
	if l.receiver != nil {
		l.receiver.settled()
	}
	if l.links.Linked() {
		s.q.ids.leases.Remove(l)
	}
}

func (s *leases) ack(l *lease) {
	s.q.passGroupOn(&l.entry)
	s.finish(l)
}

// finish is the rest of an ack, once l's group has been passed on.
func (s *leases) finish(l *lease) {
	q := s.q
	s.takeBack(l)
	q.counts.acked++
	if l.ticket != nil {
		q.crashes.returned(l, true)
		if q.rules.DedupeFor.Set && l.env.ID != "" && q.gone == nil {
			q.dedupe.acknowledged(l.env.ID)
		}
	}
	q.forget(&l.entry)
	l.env, l.ticket = nil, nil
}

// settle is for any outcome but an ack.
func (s *leases) settle(l *lease, o message.Outcome) {
	q := s.q
	if l.receiver != nil {
		l.receiver.enlist() // its credit is back, so the entry may go to it again
	}
	q.limits.countExactly()
	s.takeBack(l)
	marked := q.crashes.returned(l, o.Verb != message.Release || o.Started)
	e := l.entry
	l.entry = entry{}
	e.unbox() // it may stay for long, and would keep its block of cells alive
	if o.Error != "" {
		e.ticketed().lastError = o.Error
	}
	if q.rules.CountFailures && (o.Verb == message.Reject || o.Verb == message.Reclaim) {
		e.env = e.env.Fork()
		e.env.Details.FailedDeliveries++
	}
	switch reason, how := s.fate(&e, o); {
	case reason != "":
		q.passGroupOn(&e)
		q.deadLetters.add(&e, reason, nil)
	case how != "":
		q.passGroupOn(&e)
		q.discard(&e, how)
	default:
		s.putBack(&e, o, marked)
	}
}

// fate returns why an entry that was not acknowledged dies, or else how it is
// removed, or neither if it stays.
func (s *leases) fate(e *entry, o message.Outcome) (reason Reason, removed string) {
	q := s.q
	requeued := o.Verb == message.Requeue || o.Verb == message.Reclaim
	limit := q.rules.DeliveryLimit
	limited := limit.Set && limit.Value >= 0
	switch {
	case q.isDeleted():
		return "", "deleted with its queue"
	case o.Verb == message.Reject:
		return Rejected, ""
	case e.isSuperseded():
		return "", "replaced"
	case o.Verb == message.GiveUp && q.rules.DeadLetterExchange.Set:
		return Reason(o.Reason), ""
	case q.expiry.expired:
		return QueueExpired, ""
	case requeued && limited && int64(e.ticketed().failures) >= limit.Value:
		return DeliveryLimit, ""
	case e.ticket != nil && e.ticket.call != nil && e.ticket.call.HasEnded():
		return "", "abandoned"
	}
	return "", ""
}

func (s *leases) putBack(e *entry, o message.Outcome, marked bool) {
	q := s.q
	if o.Verb != message.Release || o.Started {
		e.ticketed().redelivered = true
	}
	if o.Verb != message.Release && o.Verb != message.Snooze {
		e.ticket.failures++
		q.counts.retried++
	}
	o.Wait = max(o.Wait, q.rates.restOf(e.env.Group))
	switch o.Verb {
	case message.Snooze, message.GiveUp:
		q.delays.retry(e, max(o.Wait, time.Nanosecond)) // these can repeat for ever, and must not spin
	case message.Retry:
		q.delays.retry(e, o.Wait)
	default:
		q.delays.alignExpiry(&e.content)
		if o.Verb != message.Release && q.rules.QuorumOrder {
			q.rankRequeued(e, o.Verb)
		}
		if o.Verb != message.Release || marked {
			q.store.update(e)
		}
		q.pager.consider(&e.content)
		q.makeReady(e)
		q.ready.expiry.overtaken.happened = false
	}
}
