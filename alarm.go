package warren

import (
	"cmp"
	"slices"
	"time"

	"github.com/warren/warren/internal/wheel"
)

// alarm is a queue's one runtime timer, which sleeps until the first deadline
// on any of the queue's wheels. It may ring early, and then finds nothing to do.
type alarm struct {
	at    int64
	timer *time.Timer
}

func (a *alarm) stop() {
	if a.at = wheel.Never; a.timer != nil {
		a.timer.Stop()
	}
}

func (q *queue) nextDeadline() int64 {
	return min(q.held.Next(), q.ready.nextExpiry(), q.behind.nextExpiry(), q.expiry.deadline(), q.outbox.deadline())
}

// arm brings the alarm forward if it has to.
func (q *queue) arm() {
	if q.broker.clock.canStep && !q.held.watched && q.gone == nil && q.held.followWall() {
		q.held.watched = true
		q.broker.watchWallClock(q)
	}
	next := q.nextDeadline()
	if next >= q.alarm.at || q.gone != nil || !q.broker.started.Load() {
		return
	}
	q.alarm.at = next
	wait := time.Duration(next - q.broker.clock.now())
	if q.alarm.timer == nil {
		q.alarm.timer = time.AfterFunc(wait, q.ring)
	} else {
		q.alarm.timer.Reset(wait)
	}
}

func (q *queue) ring() {
	if b := q.broker; b.tasks.enter() {
		defer b.tasks.leave()
		b.host.busy.add(1)
		defer b.host.busy.add(-1)
		now, _ := b.clock.read()
		q.runDeadlines(now)
	}
}

// runDeadlines does what is due by now, in order of time, and sets the alarm
// afresh. It lets go of the lock now and then, for the queue's other users.
func (q *queue) runDeadlines(now int64) {
	for more := true; more; {
		var c chores
		q.lock()
		// Publishers that saw the old alarm must get in before it moves.
		q.absorb(true)
		q.followWallClock()
		if more = q.gone == nil && q.runSomeDeadlines(now, &c); !more {
			q.alarm.stop()
		}
		q.release(&c)
		c.run()
	}
}

func (q *queue) runSomeDeadlines(now int64, c *chores) (more bool) {
	const stint = 2 * runLength
	for done := 0; done < stint; done++ {
		switch next := q.nextDeadline(); {
		case next > now:
			return false
		case next == q.ready.nextExpiry():
			done += q.expire(&q.ready, ready, next)
		case next == q.behind.nextExpiry():
			done += q.expire(&q.behind, behind, next)
		case next == q.held.Next():
			done += q.releaseHeld(next, stint)
		case next == q.outbox.deadline():
			q.outbox.retryAt, q.outbox.mustReroute = 0, q.outbox.length > 0
		default:
			q.expiry.ending = true
			c.expire(q)
			return false
		}
	}
	return true
}

// catchUp runs what is due, for a caller who would otherwise race the alarm.
func (q *queue) catchUp() {
	q.mu.Lock()
	at := q.alarm.at
	q.mu.Unlock()
	if at != wheel.Never {
		if now, _ := q.broker.clock.read(); at <= now {
			q.runDeadlines(now)
		}
	}
}

func (b *Broker) catchUp() {
	for q := range b.queues.all {
		q.catchUp()
	}
}

type pendingDeadline struct {
	at int64
	q  *queue
}

func (q *queue) pendingDeadline() pendingDeadline {
	q.lock()
	defer q.unlock()
	if q.gone != nil {
		return pendingDeadline{wheel.Never, q}
	}
	return pendingDeadline{q.nextDeadline(), q}
}

// runOverdue does what is due in all queues, in order of time across them, after
// the clock has jumped. It then sets every alarm afresh.
func (b *Broker) runOverdue() {
	now, _ := b.clock.read()
	var overdue []pendingDeadline // the soonest last
	for q := range b.queues.all {
		if d := q.pendingDeadline(); d.at <= now {
			overdue = append(overdue, d)
		}
	}
	latestFirst := func(a, b pendingDeadline) int {
		return cmp.Or(cmp.Compare(b.at, a.at), cmp.Compare(b.q.name, a.q.name))
	}
	slices.SortFunc(overdue, latestFirst)
	for len(overdue) > 0 {
		q, until := overdue[len(overdue)-1].q, now
		if overdue = overdue[:len(overdue)-1]; len(overdue) > 0 {
			until = overdue[len(overdue)-1].at
		}
		q.runDeadlines(until)
		if d := q.pendingDeadline(); d.at <= now {
			i, _ := slices.BinarySearchFunc(overdue, d, latestFirst)
			overdue = slices.Insert(overdue, i, d)
		}
	}
	b.started.Store(true)
	for q := range b.queues.all {
		q.runDeadlines(now)
	}
}
