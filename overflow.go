package warren

import (
	"errors"
	"fmt"

	"github.com/warren/warren/internal/seam"
	"github.com/warren/warren/internal/wheel"
)

// admission is an entry at a queue's door.
type admission struct {
	entry
	contentKey         uint64 // shared by the copies that are stored together
	call               *call
	replace, keepFirst bool
	scheduled          bool // it has a Delay or At, even one that has passed
	unconfirmed        bool // a dead letter that is sent at most once
}

// load is what a queue's limits need to know beside its length. The sizes are
// right only under MaxBytes.
type load struct {
	bytes, stagedBytes    int64
	delayed, delayedBytes int64 // which cannot be evicted
}

func (l *load) add(at place, due int64, count, size int) {
	if l.bytes += int64(size); at == staged {
		l.stagedBytes += int64(size)
	}
	if at == held || at == staged && due != 0 {
		l.delayed, l.delayedBytes = l.delayed+int64(count), l.delayedBytes+int64(size)
	}
}

var errNeverFits = errors.New("can never fit")

// mustWait is admit's answer from a full Block queue.
type mustWait struct{}

func (mustWait) Error() string { return "the queue is full" }

// hasRoomForInbox reports whether a whole inbox would fit, after incoming more.
func (q *queue) hasRoomForInbox(incoming int) bool {
	return !q.refusing && !q.passesQueueLength(incoming+runLength) && !exceeds(int64(q.waiting()+incoming+runLength), q.rules.MaxLength)
}

func (q *queue) passesQueueLength(more int) bool {
	return q.waiting()+q.outbox.length+more > q.broker.host.limits.QueueLength
}

func exceeds(n int64, limit seam.Optional[int64]) bool { return limit.Set && n > limit.Value }

// isOver reports whether the queue would be over its limits with that much more.
func (q *queue) isOver(count, size int) bool {
	return exceeds(int64(q.waiting()+count), q.rules.MaxLength) || exceeds(q.load.bytes+int64(size), q.rules.MaxBytes)
}

// countExactly seals the inbox if what is in it could decide whether one more fits.
func (q *queue) countExactly() {
	if !q.hasRoomForInbox(1) {
		q.absorb(true)
	}
}

// admit applies the queue's rules to a new entry. On error nothing has changed.
func (q *queue) admit(a admission) error {
	if q.gone != nil {
		return q.gone
	}
	var freed replaced
	if a.replace || a.keepFirst {
		q.buildIndex()
		if a.keepFirst && q.ids.holds(a.env.ID, !a.scheduled) {
			return queueError(q.name, fmt.Errorf("%w %q", ErrDuplicate, a.env.ID))
		}
		freed = q.ids.waiting(a.env.ID)
	}
	q.countExactly()
	if err := q.checkRoom(&a, &freed); err != nil {
		return err
	}
	if a.replace {
		q.cancel(a.env.ID, "replaced")
		q.supersede(a.env.ID)
	}
	q.enter(&a)
	return nil
}

// checkRoom decides on an entry, given what it replaces.
func (q *queue) checkRoom(a *admission, freed *replaced) error {
	count, size := 1-freed.count, a.size()-int(freed.bytes)
	if count > 0 && q.passesQueueLength(count) {
		return q.full("it holds %d messages, which is Limits.QueueLength", q.broker.host.limits.QueueLength)
	}
	if count <= 0 && size <= 0 {
		return nil
	}
	if q.refusesLate() {
		return q.lateRefusal(a)
	}
	if !q.isOver(count, size) {
		return nil
	}
	if q.neverFits(&a.content) {
		return q.tooSmallFor(&a.content)
	}
	switch q.rules.Overflow {
	case seam.Evict:
		// Only ready entries can be evicted, and a new one is ready unless delayed.
		delayed, delayedBytes := q.load.delayed-freed.delayed+1, q.load.delayedBytes-freed.delayedBytes+int64(a.size())
		if a.due == 0 || !exceeds(delayed, q.rules.MaxLength) && !exceeds(delayedBytes, q.rules.MaxBytes) {
			return nil
		}
	case seam.Block:
		return mustWait{}
	case seam.RefuseAndDeadLetter:
		q.counts.enqueued++
		if q.stored {
			q.journaled.unstored++
		}
		q.die(&a.entry, MaxLen, a.trail())
	case seam.Refuse:
	}
	if exceeds(int64(q.waiting()+count), q.rules.MaxLength) {
		return q.full("MaxLength is %d", q.rules.MaxLength.Value)
	}
	return q.full("MaxBytes is %d", q.rules.MaxBytes.Value)
}

// neverFits is false for RabbitMQ, which would empty the queue first.
func (q *queue) neverFits(c *content) bool {
	return exceeds(int64(c.size()), q.rules.MaxBytes) && !q.spec.LikeRabbitMQ
}

func (q *queue) tooSmallFor(c *content) error {
	return queueError(q.name, fmt.Errorf("%w: a message of %d bytes %w in MaxBytes %d", ErrFull, c.size(), errNeverFits, q.rules.MaxBytes.Value))
}

func (q *queue) full(format string, args ...any) error {
	return queueError(q.name, fmt.Errorf("%w: %s", ErrFull, fmt.Sprintf(format, args...)))
}

// enter takes in an entry that has been let through.
func (q *queue) enter(a *admission) {
	a.expires = sooner(a.expires, asTTL(q.rules.MessageTTL))
	if a.due != 0 {
		q.followWallClock()
		if a.expires > 0 { // it may have waited for room until after it was due
			a.expires = later(a.expires, max(0, q.broker.clock.now()+q.held.skew-wheel.RoundUp(a.due)))
		}
	}
	if a.call != nil {
		a.call.follow(q, &a.content)
	}
	cause := a.trail()
	q.accept(&a.entry, a.contentKey)
	q.fitArrival(cause)
	q.checkBacklog()
}

// mustEvict leaves out entries that wait for their commit, until they have it.
func (q *queue) mustEvict() bool {
	return q.rules.Overflow == seam.Evict && q.isOver(-q.staged.Len(), -int(q.load.stagedBytes))
}

// fitArrival evicts only what free consumers do not take.
func (q *queue) fitArrival(cause *trail) {
	if q.mustEvict() {
		q.dispatch()
		q.evictExcess(cause)
	}
}

// evictExcess brings an Evict queue back within its limits.
func (q *queue) evictExcess(cause *trail) {
	for q.mustEvict() && q.ready.length+q.behind.length > 0 {
		victim := q.takeVictim()
		q.die(&victim, MaxLen, cause)
		if q.rules.DeadLetterExchange.Set {
			q.warn(&q.warnings.eviction, "warren: a full queue is dead-lettering messages to make room")
		} else {
			q.warn(&q.warnings.eviction, "warren: a full queue is dropping messages to make room")
		}
	}
}

func (q *queue) takeVictim() (e entry) {
	if !q.spec.LikeRabbitMQ || q.ready.length == 0 {
		return q.extract(q.leastUrgent())
	}
	q.ready.pop(&e) // RabbitMQ drops the head, which uses up its turn
	q.left(&e, ready)
	return e
}

func (q *queue) leastUrgent() spot {
	if q.ready.length == 0 {
		return spot{place: behind, rank: q.behind.leastUrgent()}
	}
	victim := spot{place: ready, rank: q.ready.leastUrgent()}
	if q.behind.length > 0 {
		other := q.behind.leastUrgent()
		if a, b := q.ready.level(other), q.ready.level(victim.rank); a < b || a == b && other < victim.rank {
			return spot{place: behind, rank: other}
		}
	}
	return victim
}
