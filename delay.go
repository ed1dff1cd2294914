package warren

import (
	"cmp"
	"slices"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/packed"
	"github.com/warren/warren/internal/wheel"
)

// Delay routes the message now and makes it ready after d, to the millisecond
// and never early.
func Delay(d time.Duration) PublishOption { return PublishOption{kind: optionDelay, number: int64(d)} }

// At is Delay until the wall clock shows t. A time that has passed is no delay.
func At(t time.Time) PublishOption { return PublishOption{kind: optionAt, number: clock.UnixNano(t)} }

// delays holds a queue's entries that wait for a Delay, a retry or a Snooze. Once
// due they join the back of the queue. A new entry joins its group only then, and
// a retry leads its group throughout.
//
// Due times are wall time. Those that follow the wall clock share a wheel. Those
// that keep to elapsed time have a wheel for each skew that they were scheduled
// under, so usually one.
type delays struct {
	q            *queue
	wheels       []*dueWheel
	length       int
	skew         int64 // the clock's, as far as this queue has followed it
	wallExpiries int   // entries anywhere in the queue with a ticket.wallExpiry
}

type dueWheel struct {
	wheel.Wheel[content]
	followsWall bool
	skew        int64
	steppedAt   int64        // what a step made overdue fell due then
	rows        packed.Table // the entries that are packed
}

func (w *dueWheel) len() int { return w.Len() + w.rows.Len() }

func (w *dueWheel) nextRow() int64 {
	if w.rows.Len() == 0 {
		return wheel.Never
	}
	return int64(w.rows.First()[columnTick]) * wheel.Tick
}

// first returns the rank of the first entry, if it is due by now.
func (w *dueWheel) first(now int64) (at uint64, isRow, due bool) {
	at, due = w.Due(now)
	if next := w.nextRow(); next <= now && next != wheel.Never {
		row := w.rows.First()[columnRank]
		if !due || cmp.Or(cmp.Compare(next, w.Next()), cmp.Compare(row, at)) < 0 {
			return row, true, true
		}
	}
	return at, false, due
}

// next is when, by the clock's own time, the first entry is due.
func (d *delays) next() int64 {
	next := wheel.Never
	for _, w := range d.wheels {
		if w.len() > 0 {
			next = min(next, max(clock.Later(min(w.Next(), w.nextRow()), -w.skew), w.steppedAt))
		}
	}
	return next
}

func (d *delays) add(e *entry) {
	d.q.rerank(e)
	e.moveTo(delayed)
	d.q.limits.count(e, delayed, 1)
	followsWall := e.rank&byWallClock != 0
	i := slices.IndexFunc(d.wheels, func(w *dueWheel) bool { return w.followsWall == followsWall && w.skew == d.skew })
	if i < 0 {
		i, d.wheels = len(d.wheels), append(d.wheels, &dueWheel{followsWall: followsWall, skew: d.skew})
	}
	if d.q.pager.packsDelayed(e) {
		d.wheels[i].rows.Insert(d.q.pager.pack(e, delayed))
	} else {
		d.wheels[i].Add(wheel.Timer[content]{ID: uint64(e.rank), Due: e.due, Value: e.content})
	}
	d.length++
}

// retry has an entry that was in flight wait for a further attempt, and its group with it.
func (d *delays) retry(e *entry, wait time.Duration) {
	now, skew := d.q.clock.Read()
	d.followWallClock()
	d.alignExpiry(&e.content)
	t := e.ticketed()
	t.firstRank = cmp.Or(t.firstRank, e.rank)
	e.rank &^= byWallClock
	e.due = max(clock.Later(clock.Sooner(clock.Later(now, int64(wait)), e.expires), skew), 1)
	if wait == 0 {
		d.rejoin(e)
		return
	}
	d.q.store.awaitRetry(e)
	d.add(e)
}

// rejoin puts a retry at the back of its priority, so that messages which keep
// failing cannot keep the others waiting.
func (d *delays) rejoin(e *entry) {
	d.q.store.moveToBack(e)
	d.q.store.update(e)
	d.q.pager.consider(&e.content)
	d.q.makeLastReady(e)
}

// release lets entries that are due by now go on, up to limit of them.
func (d *delays) release(now int64, limit int) (released int) {
	q := d.q
	for ; released < limit; released++ {
		e, ok := d.pop(now)
		switch {
		case !ok:
			return released
		case !e.retried():
			q.limits.count(&e, delayed, -1)
			e.startTTL(now)
			d.alignExpiry(&e.content)
			if !q.store.restage(&e) {
				q.arrive(&e)
			}
		case e.expiredBy(now):
			q.removed(&e, delayed)
			q.deadLetters.add(&e, Expired, nil)
		default:
			q.limits.count(&e, delayed, -1)
			d.rejoin(&e)
		}
	}
	return released
}

// pop removes an entry that is due by now. Of several wheels' first, it takes the oldest.
func (d *delays) pop(now int64) (e entry, ok bool) {
	var first *dueWheel
	var oldest uint64
	var firstIsRow bool
	for _, w := range d.wheels {
		if at, isRow, due := w.first(clock.Later(now, w.skew)); due && (first == nil || at < oldest) {
			first, oldest, firstIsRow = w, at, isRow
		}
	}
	if first == nil {
		return e, false
	}
	d.length--
	if firstIsRow {
		row, _ := first.rows.Delete(first.rows.First())
		return d.q.pager.unpack(row, delayed), true
	}
	timer, _ := first.Pop(wheel.Never)
	return entry{rank(timer.ID), timer.Due, timer.Value}, true
}

func (d *delays) remove(at location) entry {
	for _, w := range d.wheels {
		if c, found := w.Remove(uint64(at.rank), at.due); found {
			d.length--
			return entry{at.rank, at.due, c}
		}
		if row, found := w.rows.Delete(dueKey(at.rank, at.due)); found {
			d.length--
			return d.q.pager.unpack(row, delayed)
		}
	}
	return entry{}
}

// find returns a copy of the entry at a location, or nil.
func (d *delays) find(at location) *entry {
	for _, w := range d.wheels {
		if c := w.Find(uint64(at.rank), at.due); c != nil {
			return &entry{at.rank, at.due, *c}
		}
		if row, found := w.rows.Get(dueKey(at.rank, at.due)); found {
			return d.q.pager.copyOf(row, delayed)
		}
	}
	return nil
}

// each leaves out the packed entries.
func (d *delays) each(visit func(location, *content)) {
	for _, w := range d.wheels {
		for timer := range w.All() {
			visit(location{place: delayed, rank: rank(timer.ID), due: timer.Due}, timer.Value)
		}
	}
}

// after returns copies of the first n entries that are due after the one at a location.
func (d *delays) after(at location, n int) (found []entry) {
	for _, w := range d.wheels {
		for _, timer := range w.After(uint64(at.rank), at.due, n) {
			found = append(found, entry{rank(timer.ID), timer.Due, timer.Value})
		}
		most := len(found) + min(n, w.rows.Len())
		for row := range w.rows.From(dueKey(at.rank+1, at.due)) {
			if len(found) == most {
				break
			}
			found = append(found, *d.q.pager.copyOf(row, delayed))
		}
	}
	slices.SortFunc(found, func(a, b entry) int {
		return cmp.Or(cmp.Compare(wheel.RoundUp(a.due), wheel.RoundUp(b.due)), cmp.Compare(a.rank, b.rank))
	})
	return found[:min(n, len(found))]
}

func (d *delays) clear() { d.wheels, d.length = nil, 0 }

// hasWallDeadlines reports whether a step of the wall clock would move any deadline.
func (d *delays) hasWallDeadlines() bool {
	return d.wallExpiries > 0 || slices.ContainsFunc(d.wheels, func(w *dueWheel) bool { return w.followsWall && w.len() > 0 })
}

// followWallClock moves those deadlines, if the wall clock has stepped.
func (d *delays) followWallClock() {
	q, skew := d.q, d.q.clock.Skew()
	if skew == d.skew {
		return
	}
	q.inbox.seal() // what is in it was published before the step
	d.skew = skew
	d.wheels = slices.DeleteFunc(d.wheels, func(w *dueWheel) bool { return w.len() == 0 })
	for _, w := range d.wheels {
		if w.followsWall {
			w.skew, w.steppedAt = skew, q.clock.Now()
		}
	}
	if d.wallExpiries > 0 {
		q.eachWaiting(func(_ location, c *content) { d.alignExpiry(c) })
		q.ready.rewatch()
		q.groups.waiting.rewatch()
	}
}

// alignExpiry brings an expiry that was read from disk in line with the wall clock.
func (d *delays) alignExpiry(c *content) {
	if c.ticket != nil && c.ticket.wallExpiry != 0 {
		c.expires = d.fromWall(c.ticket.wallExpiry)
	}
}

func (d *delays) fromWall(t int64) int64 { return max(clock.Later(t, -d.skew), 1) }

func (d *delays) dropWallExpiry(t *ticket) {
	if t.wallExpiry != 0 {
		t.wallExpiry = 0
		d.wallExpiries--
	}
}
