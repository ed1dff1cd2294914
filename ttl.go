package warren

import (
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/internal/seam"
	"github.com/warren/warren/internal/wheel"
)

// Messages expire wherever they stand, yet most are consumed in time and should
// not pay for a timer. So a backlog has one timer for each run, set for the
// run's soonest expiry, and looks through the run when it fires.

type backlogExpiry struct {
	atHeadOnly bool // as in RabbitMQ
	overtaken  overtakenHead
	timers     wheel.Wheel[*run]
	lastID     uint64
	fired      []*run // at firedAt, and not yet looked through; the last in order first
	firedAt    int64
}

// overtakenHead is a fault of RabbitMQ's priority queues. They do not look at the
// expiry of a message that goes straight to the head, until one is requeued or
// taken, or the earlier head expires. Meanwhile it is delivered however old it is.
type overtakenHead struct {
	possible bool // the queue was declared over AMQP
	happened bool
	expires  int64
}

// noteOvertaking comes before e, which can expire, is pushed.
func (b *backlog) noteOvertaking(e *entry) {
	o := &b.expiry.overtaken
	isNew := e.ticket == nil || !e.ticket.redelivered
	if o.possible && !o.happened && isNew && b.length > 0 && b.level(e.rank) > b.level(b.next().rank) {
		o.happened, o.expires = true, b.next().expires
	}
}

// headExpiry is when a backlog that is not empty next looks at its head, or zero.
func (b *backlog) headExpiry() int64 {
	if o := &b.expiry.overtaken; o.happened {
		return o.expires
	}
	return b.next().expires
}

type runExpiry struct {
	soonest int64 // zero: no timer; it is too early if that entry has left
	timerID uint64
}

// asTTL is the expires of an entry that is not ready yet.
func asTTL(ttl seam.Optional[time.Duration]) int64 {
	if ttl.Set && ttl.Value <= 0 {
		return nowOrNever
	}
	return int64(ttl.Value)
}

func (c *content) startTTL(now int64) {
	if c.expires > 0 {
		c.expires = later(now, c.expires)
	}
}

func (c *content) expiredBy(now int64) bool { return c.expires != 0 && c.expires <= now }

// watch makes sure that r is looked through by expires.
func (b *backlog) watch(r *run, expires int64) {
	if expires == 0 || b.expiry.atHeadOnly || r.expiry.soonest != 0 && r.expiry.soonest <= expires {
		return
	}
	b.unwatch(r)
	b.expiry.lastID++
	r.expiry = runExpiry{max(expires, 1), b.expiry.lastID}
	b.expiry.timers.Add(wheel.Timer[*run]{ID: r.expiry.timerID, Due: r.expiry.soonest, Value: r})
}

// rewatch follows a change to the entries' expiries.
func (b *backlog) rewatch() {
	if b.length == 0 {
		return
	}
	b.runs.Ascend(func(r *run) bool {
		for _, e := range r.live() {
			b.watch(r, e.expires)
		}
		return true
	})
}

func (b *backlog) unwatch(r *run) {
	if r.expiry.soonest != 0 {
		b.expiry.timers.Remove(r.expiry.timerID, r.expiry.soonest)
		r.expiry = runExpiry{}
	}
}

func (b *backlog) nextExpiry() int64 {
	switch {
	case len(b.expiry.fired) > 0:
		return b.expiry.firedAt
	case !b.expiry.atHeadOnly:
		return b.expiry.timers.Next()
	case b.length > 0 && b.headExpiry() != 0:
		return wheel.RoundUp(max(b.headExpiry(), 1))
	}
	return wheel.Never
}

// headExpiresUnwatched reports whether a new head expires before the alarm rings.
func (q *queue) headExpiresUnwatched() bool {
	return q.ready.expiry.atHeadOnly && q.ready.nextExpiry() < q.alarm.at
}

// takeExpired removes and appends some of the entries that have expired by now,
// in their order in the backlog.
func (b *backlog) takeExpired(now int64, into []entry) []entry {
	x := &b.expiry
	if x.atHeadOnly {
		x.overtaken.happened = false
		for len(into) < runLength && b.length > 0 && b.next().expiredBy(now) {
			into = append(into, entry{})
			b.pop(&into[len(into)-1])
		}
		return into
	}
	if len(x.fired) == 0 {
		for t, ok := x.timers.Pop(now); ok; t, ok = x.timers.Pop(now) {
			x.fired, x.firedAt = append(x.fired, t.Value), now
		}
		slices.SortFunc(x.fired, func(a, b *run) int { return compareRuns(b, a) })
	}
	if len(x.fired) == 0 {
		return into
	}
	r := x.fired[len(x.fired)-1]
	x.fired = slices.Delete(x.fired, len(x.fired)-1, len(x.fired))
	b.unwatch(r)
	before, soonest := len(into), int64(0)
	kept := slices.DeleteFunc(r.live(), func(e entry) bool {
		if e.expiredBy(now) {
			into = append(into, e)
			return true
		}
		soonest = sooner(soonest, e.expires)
		return false
	})
	b.watch(r, soonest)
	if len(into) > before {
		r.entries = r.entries[:r.popped+len(kept)]
		r.tighten()
		b.shrunk(r, len(into)-before)
	}
	return into
}

// expire lets some entries of one of the queue's backlogs die, and counts them.
func (q *queue) expire(b *backlog, from place, now int64) int {
	var room [runLength]entry
	expired := b.takeExpired(now, room[:0])
	at := q.broker.clock.wall()
	for i := range expired {
		q.left(&expired[i], from)
		q.dieAt(at, &expired[i], Expired, nil)
	}
	return len(expired)
}

// outlives reports whether an entry that can expire has not.
func (q *queue) outlives(e *entry) bool { return e.expires > q.broker.clock.now() }

func (q *queue) overlooksHead() bool {
	o := &q.ready.expiry.overtaken
	return o.happened && (o.expires == 0 || o.expires > q.broker.clock.now())
}

// skipExpired lets expired entries at the head die, ahead of the alarm, and
// reports whether any entry is ready after that.
func (q *queue) skipExpired() bool {
	for q.ready.length > 0 {
		if head := q.ready.next(); head.expires == 0 || q.outlives(head) || q.overlooksHead() {
			return true
		}
		var e entry
		q.ready.pop(&e)
		q.left(&e, ready)
		q.die(&e, Expired, nil)
	}
	return false
}

// deliverNowOrExpire is how an entry with a TTL of 0 arrives.
func (q *queue) deliverNowOrExpire(e *entry) {
	q.dispatch()
	if q.spec.LikeRabbitMQ && q.ready.length > 0 && e.env.Group == "" {
		e.expires = q.broker.clock.now() // it too must reach the head first
		q.makeReady(e)
		return
	}
	if !q.halted && q.ready.length == 0 && q.groupIsFree(e.env.Group) {
		if t, found := q.freeTaker(); found {
			if e.env.Group != "" {
				q.joinGroup(e)
			}
			t.take(e)
			return
		}
	}
	reason := Expired
	if q.spec.LikeRabbitMQ && q.rules.Overflow == seam.Evict && q.isOver(1, e.size()) {
		reason = MaxLen // RabbitMQ applies the limit first
	}
	q.die(e, reason, e.trail())
}

// queueExpiry is how long an unused queue has left.
type queueExpiry struct {
	ends    int64 // zero: never
	ending  bool  // it has run out, and the topology is yet to hear
	expired bool  // the queue is gone, but for its dead letters
}

func (l *queueExpiry) deadline() int64 {
	if l.ends == 0 || l.ending {
		return wheel.Never
	}
	return wheel.RoundUp(l.ends)
}

// markUsed follows each use of the queue.
func (q *queue) markUsed() {
	q.expiry.ends, q.expiry.ending = 0, false
	if q.rules.Expires.Set && q.consumers.count() == 0 {
		q.expiry.ends = later(q.broker.clock.now(), int64(q.rules.Expires.Value))
	}
}

// expireQueue deletes q, unless it was used since its lease ran out.
func (b *Broker) expireQueue(q *queue) {
	_ = b.changeTopology(func(c *change) error {
		q.lock()
		if q.gone != nil || !q.expiry.ending {
			q.release(&c.chores)
			return nil
		}
		q.expiry.expired = !q.spec.LikeRabbitMQ && q.rules.DeadLetterExchange.Set
		if !q.expiry.expired {
			c.warnOfLoss(q, "warren: a queue with no dead-letter route expired, and lost messages")
		}
		c.removeQueue(q, queueError(q.name, fmt.Errorf("%w: it expired", ErrNotFound)))
		return nil
	})
}

// expireAll lets the messages of an expired queue die, ready ones first.
func (q *queue) expireAll() {
	var e entry
	for q.ready.length > 0 {
		q.ready.pop(&e)
		q.left(&e, ready)
		q.die(&e, QueueExpired, nil)
	}
	for q.behind.length > 0 {
		q.behind.pop(&e)
		q.left(&e, behind)
		q.die(&e, QueueExpired, nil)
	}
	for q.held.Len() > 0 {
		e, _ = q.held.pop(q.held.Next())
		if e.env == nil {
			continue // the wheel was early
		}
		q.left(&e, held)
		q.die(&e, QueueExpired, nil)
	}
	for q.staged.Len() > 0 {
		e = q.unstage()
		q.die(&e, QueueExpired, nil)
	}
}
