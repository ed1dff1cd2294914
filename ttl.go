package warren

import (
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/spec"
	"github.com/warren/warren/internal/wheel"
)

// TTL lets the message die once it has been ready for d, or for the queue's
// MessageTTL if that is shorter. With d <= 0 it is delivered now or never.
func TTL(d time.Duration) PublishOption { return PublishOption{kind: optionTTL, number: int64(d)} }

// Immediately is, as a MessageTTL, RabbitMQ's TTL of 0: delivered now or never.
const Immediately time.Duration = -1

// nowOrNever is the expiry of a message whose TTL is 0.
const nowOrNever = -1

// asTTL is the expires of an entry that is not ready yet.
func asTTL(ttl spec.Optional[time.Duration]) int64 {
	if ttl.Set && ttl.Value <= 0 {
		return nowOrNever
	}
	return int64(ttl.Value)
}

func (c *content) startTTL(now int64) {
	if c.expires > 0 {
		c.expires = clock.Later(now, c.expires)
	}
}

func (c *content) expiredBy(now int64) bool { return c.expires != 0 && c.expires <= now }

// expire lets some entries of one of the queue's backlogs die, and counts them.
func (q *queue) expire(b *backlog, from place, now int64) int {
	var room [segmentLength]entry
	expired := b.takeExpired(now, room[:0])
	wall := q.clock.Wall()
	for i := range expired {
		q.removed(&expired[i], from)
	}
	rest := q.deadLetters.passOnExpired(expired, wall)
	for i := range rest {
		q.deadLetters.addAt(wall, &rest[i], Expired, nil)
	}
	return len(expired)
}

// skipExpired lets expired entries at the head die, ahead of the alarm, and reports
// whether the next entry is then a live one. On disk it leaves a flood to the alarm.
func (q *queue) skipExpired() bool {
	for q.ready.length > 0 {
		if !q.headHasExpired() {
			return true
		}
		if q.store.hasFullBatch() || q.deadLetters.areBehind() {
			break
		}
		e := q.removeHead()
		q.deadLetters.add(&e, Expired, nil)
	}
	return false
}

func (q *queue) headHasExpired() bool {
	return q.ready.next().expires != 0 && q.ready.headHasExpired(q.clock.Now())
}

// nextExpiry waits for dead letters that are behind, which would otherwise fill the memory.
func (q *queue) nextExpiry(b *backlog) int64 {
	if q.deadLetters.areBehind() {
		return wheel.Never
	}
	return b.nextExpiry()
}

// deliverNowOrExpire is how an entry with a TTL of 0 arrives.
func (q *queue) deliverNowOrExpire(e *entry) {
	q.consumers.dispatch()
	if q.rules.EvictHead && q.ready.length > 0 && e.env.Group == "" {
		e.expires = q.clock.Now() // it too must reach the head first
		q.makeReady(e)
		return
	}
	switch {
	case q.halted() || !q.groups.isFree(e.env.Group):
	case e.isCold():
		if q.ready.length < q.consumers.free() { // one of them will have it as soon as it is read
			e.expires, e.ticket.staging = clock.Later(q.clock.Now(), int64(time.Second)), beingRead
			q.joinGroup(e)
			return
		}
	case q.ready.length == 0:
		if t, found := q.consumers.freeTaker(); found {
			if e.env.Group != "" {
				q.groups.lead(e.env.Group)
			}
			t.take(e)
			return
		}
	}
	reason := Expired
	if q.rules.EvictHead && q.rules.Overflow == spec.Evict && q.limits.isOver(1, e.size()) {
		reason = MaxLen
	}
	q.deadLetters.add(e, reason, e.trail())
}

// backlogExpiry finds a backlog's expired entries. Messages expire wherever they
// stand, yet most are consumed in time and should not pay for a timer. So there is
// one for each segment, set for its soonest expiry, and the segment is looked
// through when that fires.
type backlogExpiry struct {
	atHeadOnly bool
	overtaken  overtakenHead
	timers     wheel.Wheel[*segment]
	lastID     uint64
	fired      []*segment // at firedAt, and not yet looked through; the last in order first
	firedAt    int64
}

type segmentExpiry struct {
	soonest int64 // zero: no timer; it is too early if that entry has left
	timerID uint64
}

// watch makes sure that s is looked through by expires.
func (b *backlog) watch(s *segment, expires int64) {
	if expires == 0 || b.expiry.atHeadOnly || s.expiry.soonest != 0 && s.expiry.soonest <= expires {
		return
	}
	b.unwatch(s)
	b.expiry.lastID++
	s.expiry = segmentExpiry{max(expires, 1), b.expiry.lastID}
	b.expiry.timers.Add(wheel.Timer[*segment]{ID: s.expiry.timerID, Due: s.expiry.soonest, Value: s})
}

func (b *backlog) unwatch(s *segment) {
	if s.expiry.soonest != 0 {
		b.expiry.timers.Remove(s.expiry.timerID, s.expiry.soonest)
		s.expiry = segmentExpiry{}
	}
}

// rewatch follows a change to the entries' expiries.
func (b *backlog) rewatch() {
	for s := range b.allSegments {
		for i := range s.len() {
			b.watch(s, b.expiryOf(s, i))
		}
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

// takeExpired removes and appends some of the entries that have expired by now,
// in their order in the backlog.
func (b *backlog) takeExpired(now int64, into []entry) []entry {
	x := &b.expiry
	if x.atHeadOnly {
		x.overtaken.happened = false
		for len(into) < segmentLength && b.length > 0 && b.next().expiredBy(now) {
			into = append(into, entry{})
			b.pop(&into[len(into)-1])
		}
		return into
	}
	if len(x.fired) == 0 {
		for t, ok := x.timers.Pop(now); ok; t, ok = x.timers.Pop(now) {
			x.fired, x.firedAt = append(x.fired, t.Value), now
		}
		slices.SortFunc(x.fired, func(a, b *segment) int { return compareSegments(b, a) })
	}
	if len(x.fired) == 0 {
		return into
	}
	s := x.fired[len(x.fired)-1]
	x.fired = slices.Delete(x.fired, len(x.fired)-1, len(x.fired))
	b.unwatch(s)
	before, soonest := len(into), int64(0)
	isOver := func(expires int64) bool {
		if expires != 0 && expires <= now {
			return true
		}
		soonest = clock.Sooner(soonest, expires)
		return false
	}
	if r := s.run; r != nil && slices.IsSorted(r.expiries) {
		for ; s.len() > 0 && isOver(r.expiry(s.popped)); s.popped++ {
			into = append(into, entry{})
			r.get(s.popped, &into[len(into)-1])
		}
	} else if s.rows == nil {
		kept := slices.DeleteFunc(s.live(), func(e entry) bool {
			over := isOver(e.expires)
			if over {
				into = append(into, e)
			}
			return over
		})
		s.entries = s.entries[:s.popped+len(kept)]
	}
	for i := 0; s.rows != nil && i < s.len(); {
		if isOver(b.expiryOf(s, i)) {
			into = append(into, b.takeRow(s, i))
		} else {
			i++
		}
	}
	b.watch(s, soonest)
	if len(into) > before {
		s.tighten()
		b.shrunk(s, len(into)-before)
	}
	return into
}

// overtakenHead is the rule OverlookOvertaker, a fault of RabbitMQ's priority
// queues. They do not look at the expiry of a message that goes straight to the
// head, until one is requeued or taken, or the earlier head expires.
type overtakenHead struct {
	possible bool
	happened bool
	expires  int64 // the earlier head's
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

func (b *backlog) headHasExpired(now int64) bool {
	expires := b.headExpiry()
	return expires != 0 && expires <= now && b.next().expiredBy(now)
}

// queueExpiry deletes a queue that has gone unused for its Expires.
type queueExpiry struct {
	q       *queue
	at      int64 // zero: never
	ranOut  bool  // and the topology is yet to hear
	expired bool  // the queue is gone, but for its dead letters
}

// renew follows each use of the queue, and each change of its consumers.
func (x *queueExpiry) renew() {
	q := x.q
	x.at, x.ranOut = 0, false
	if q.rules.Expires.Set && q.consumers.count() == 0 {
		x.at = clock.Later(q.clock.Now(), int64(q.rules.Expires.Value))
	}
}

// runOut has the queue deleted after the unlock, unless it is used before that.
func (x *queueExpiry) runOut() {
	q := x.q
	x.at, x.ranOut = 0, true
	q.after.do(q.broker, func(*afterUnlock) {
		_ = q.broker.changeTopology(func(c *change) error {
			c.removeQueue(q, x.confirm)
			return nil
		})
	})
}

func (x *queueExpiry) confirm() error {
	q := x.q
	if !x.ranOut {
		return nil
	}
	x.expired = !q.rules.DropWithQueue && q.rules.DeadLetterExchange.Set
	if !x.expired {
		q.warnOfLoss("warren: a queue with no dead-letter route expired, and lost messages")
	}
	return errs.Queue(q.name, fmt.Errorf("%w: it expired", ErrNotFound))
}

// review lets the messages of an expired queue die, ready ones first, as fast as
// they are passed on. The queue goes for good once it holds nothing.
func (x *queueExpiry) review() {
	q := x.q
	if !x.expired || q.isClosed() {
		return
	}
	for q.waiting() > q.limits.reserved && q.deadLetters.fresh.Len() < mostFreshLetters {
		var e entry
		var from place
		switch {
		case q.ready.length > 0:
			from = ready
			q.ready.pop(&e)
		case q.groups.waiting.length > 0:
			from = groupWaiting
			q.groups.waiting.pop(&e)
		case q.delays.length > 0:
			var isDue bool
			if e, isDue = q.delays.pop(q.delays.next()); !isDue {
				continue // next can be early
			}
			from = delayed
		default:
			from = staged
			_, e = q.store.staged.Pop()
		}
		q.removed(&e, from)
		q.deadLetters.add(&e, QueueExpired, nil)
	}
	if q.deadLetters.length+q.leases.count+q.waiting() == 0 {
		x.expired = false
		q.broker.expired.Remove(q)
		q.store.removeDefinition()
	}
}
