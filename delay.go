package warren

import (
	"cmp"
	"slices"
	"time"

	"github.com/warren/warren/internal/seam"
	"github.com/warren/warren/internal/wheel"
)

// Delay, Retry and Snooze are one state: held until due, and then at the back of
// the queue. A delayed entry joins its group only then, and a retry leads its
// group throughout.

// timers holds entries by their due time, which is wall time. Those that follow
// the wall clock share a wheel. Those that keep to elapsed time have a wheel for
// each skew that they were scheduled under, so usually one.
type timers struct {
	wheels       []*dueWheel
	length       int
	skew         int64 // the clock's, as far as this queue has followed it
	wallExpiries int   // entries with a ticket.wallExpiry
	watched      bool  // by the broker's wallWatch
}

type dueWheel struct {
	wheel.Wheel[content]
	followsWall bool
	skew        int64
	steppedAt   int64 // what a step made overdue fell due then
}

func (w *dueWheel) next() int64 {
	if w.Len() == 0 {
		return wheel.Never
	}
	return max(later(w.Next(), -w.skew), w.steppedAt)
}

func (t *timers) Len() int { return t.length }

// Next is when, by the clock's own time, the first entry is due.
func (t *timers) Next() int64 {
	next := wheel.Never
	for _, w := range t.wheels {
		next = min(next, w.next())
	}
	return next
}

func (t *timers) add(e *entry) {
	followsWall := e.rank&byWallClock != 0
	i := slices.IndexFunc(t.wheels, func(w *dueWheel) bool { return w.followsWall == followsWall && w.skew == t.skew })
	if i < 0 {
		i, t.wheels = len(t.wheels), append(t.wheels, &dueWheel{followsWall: followsWall, skew: t.skew})
	}
	t.wheels[i].Add(wheel.Timer[content]{ID: uint64(e.rank), Due: e.due, Value: e.content})
	t.length++
}

func (t *timers) remove(at spot) entry {
	for _, w := range t.wheels {
		if c, found := w.Remove(uint64(at.rank), at.due); found {
			t.length--
			return entry{at.rank, at.due, c}
		}
	}
	return entry{}
}

// pop removes an entry that is due by now. Of several wheels' first, it takes the oldest.
func (t *timers) pop(now int64) (e entry, ok bool) {
	var first *dueWheel
	var oldest uint64
	for _, w := range t.wheels {
		if id, due := w.Due(later(now, w.skew)); due && (first == nil || id < oldest) {
			first, oldest = w, id
		}
	}
	if first == nil {
		return e, false
	}
	timer, _ := first.Pop(wheel.Never)
	t.length--
	return entry{rank(timer.ID), timer.Due, timer.Value}, true
}

func (t *timers) step(skew, now int64) {
	t.skew = skew
	t.wheels = slices.DeleteFunc(t.wheels, func(w *dueWheel) bool { return w.Len() == 0 })
	for _, w := range t.wheels {
		if w.followsWall {
			w.skew, w.steppedAt = skew, now
		}
	}
}

func (t *timers) followWall() bool {
	return t.wallExpiries > 0 || slices.ContainsFunc(t.wheels, func(w *dueWheel) bool { return w.followsWall && w.Len() > 0 })
}

func (t *timers) each(visit func(spot, *content)) {
	for _, w := range t.wheels {
		for timer := range w.All() {
			visit(spot{place: held, rank: rank(timer.ID), due: timer.Due}, timer.Value)
		}
	}
}

// soonest returns the first n entries by due time.
func (t *timers) soonest(n int) (found []entry) {
	for _, w := range t.wheels {
		for _, timer := range w.Soonest(n) {
			found = append(found, entry{rank(timer.ID), timer.Due, timer.Value})
		}
	}
	slices.SortFunc(found, func(a, b entry) int { return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.rank, b.rank)) })
	return found[:min(n, len(found))]
}

func (t *timers) clear() { t.wheels, t.length = nil, 0 }

// retried reports whether c has been put back for a further attempt in this queue.
func (c *content) retried() bool { return c.ticket != nil && c.ticket.firstRank != 0 }

func (q *queue) hold(e *entry) {
	q.rerank(e)
	e.moveTo(held)
	q.weigh(e, held, 1)
	q.held.add(e)
}

// retry has an entry that was in flight wait for a further attempt, and its group with it.
func (q *queue) retry(e *entry, wait time.Duration) {
	now, skew := q.broker.clock.read()
	q.followWallClock()
	q.alignExpiry(&e.content)
	t := e.ticketed()
	t.firstRank = cmp.Or(t.firstRank, e.rank)
	e.rank &^= byWallClock
	e.due = max(later(sooner(later(now, int64(wait)), e.expires), skew), 1)
	if wait == 0 {
		q.rejoin(e)
		return
	}
	t.record.order = t.record.key // it has no place until it is due
	q.restate(e, seam.Retrying)
	q.hold(e)
}

// rejoin puts a retry at the back of its priority, so that messages which keep
// failing cannot keep the others waiting.
func (q *queue) rejoin(e *entry) {
	if e.isStored() {
		e.ticket.record.order = q.broker.journal.next()
		q.restate(e, seam.Retrying)
	}
	q.rankLast(e)
	q.makeReady(e)
}

// rankLast makes e the last of its priority to be delivered.
func (q *queue) rankLast(e *entry) {
	if q.spec.NewestFirst {
		q.firstRank -= rankStep
		e.rank = q.firstRank | e.rank.asPublished()
	} else {
		q.rerank(e)
	}
}

// releaseHeld releases entries that are due by now, up to limit of them.
func (q *queue) releaseHeld(now int64, limit int) (released int) {
	for ; released < limit; released++ {
		e, ok := q.held.pop(now)
		if !ok {
			break
		}
		switch {
		case !e.retried():
			q.weigh(&e, held, -1)
			e.startTTL(now)
			q.alignExpiry(&e.content)
			if !q.stored || !q.restage(&e) {
				q.arrive(&e)
			}
		case e.expiredBy(now):
			q.left(&e, held)
			q.die(&e, Expired, nil)
		default:
			q.weigh(&e, held, -1)
			q.rejoin(&e)
		}
	}
	return released
}
