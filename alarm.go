package warren

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/btree"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/wheel"
)

// alarm is a queue's one runtime timer, which sleeps until the first deadline of
// any of the queue's parts. It may ring early, and then finds nothing to do.
type alarm struct {
	q           *queue
	at          atomic.Int64 // changes under the queue's lock
	flooded     atomic.Bool  // catchUp has left the rest to a goroutine
	timer       *time.Timer
	watchesWall bool // the queue is on the broker's wallWatch
}

func (a *alarm) nextDeadline() int64 {
	q := a.q
	return min(q.delays.next(), q.nextExpiry(&q.ready), q.nextExpiry(&q.groups.waiting), q.dedupe.next(), q.rates.ends.Next(),
		deadline(q.expiry.at), deadline(q.deadLetters.retryAt), deadline(q.pager.retryAt))
}

// deadline is when an alarm for t rings, where zero is never.
func deadline(t int64) int64 {
	if t == 0 {
		return wheel.Never
	}
	return wheel.RoundUp(t)
}

// review is the alarm's part in each unlock. It brings the alarm forward if it has to.
func (a *alarm) review() {
	q, next := a.q, a.nextDeadline()
	if next == wheel.Never && q.delays.wallExpiries == 0 || q.gone != nil || !q.broker.started.Load() {
		return
	}
	if !a.watchesWall && q.clock.CanStep() && q.delays.hasWallDeadlines() {
		a.watchesWall = true
		q.broker.wallWatch.add(q)
	}
	if next >= a.at.Load() {
		return
	}
	a.at.Store(next)
	if wait := time.Duration(next - q.clock.Now()); a.timer == nil {
		a.timer = time.AfterFunc(wait, a.ring)
	} else {
		a.timer.Reset(wait)
	}
}

func (a *alarm) stop() {
	a.at.Store(wheel.Never)
	if a.timer != nil {
		a.timer.Stop()
	}
}

func (a *alarm) ring() {
	if b := a.q.broker; b.enterTask() {
		defer b.leaveTask()
		now, _ := a.q.clock.Read()
		a.runDeadlines(now)
	}
}

// catchUp runs what is due, for a caller who would otherwise race the alarm. A flood
// on disk goes at the store's pace, so most of that is left to a goroutine.
func (a *alarm) catchUp() {
	const roundsOnDisk = 16
	q, at := a.q, a.at.Load()
	if at == wheel.Never {
		return
	}
	now, _ := q.clock.Read()
	if at > now || a.flooded.Load() {
		return
	}
	for round := 1; a.runRound(now); round++ {
		if round < roundsOnDisk || !q.store.isOn() {
			continue
		}
		if !a.flooded.Swap(true) {
			q.broker.spawn(func() {
				defer a.flooded.Store(false)
				a.runDeadlines(now)
			})
		}
		return
	}
}

func (b *Broker) catchUp() {
	b.bus.timers.RunDue()
	for q := range b.queues.All {
		q.alarm.catchUp()
	}
}

// runDeadlines does what is due by now, in order of time, and sets the alarm
// afresh. It takes the lock, and lets go of it now and then for the queue's other users.
func (a *alarm) runDeadlines(now int64) {
	for a.runRound(now) {
		a.q.store.keepPace()
	}
}

func (a *alarm) runRound(now int64) (more bool) {
	q := a.q
	q.lock()
	defer q.unlock(nil)
	q.inbox.seal() // publishers that saw the old alarm must get in before it moves
	q.delays.followWallClock()
	more = q.gone == nil && a.runSome(now)
	if !more {
		a.stop()
	}
	return more
}

func (a *alarm) runSome(now int64) (more bool) {
	const most = 2 * segmentLength
	q := a.q
	for done := 0; done < most; done++ {
		switch next := a.nextDeadline(); {
		case next > now:
			return false
		case next == q.nextExpiry(&q.ready):
			done += q.expire(&q.ready, ready, next)
		case next == q.nextExpiry(&q.groups.waiting):
			done += q.expire(&q.groups.waiting, groupWaiting, next)
		case next == q.delays.next():
			done += q.delays.release(next, most)
		case next == deadline(q.deadLetters.retryAt):
			q.deadLetters.retry()
		case next == deadline(q.pager.retryAt):
			q.pager.retry()
		case next == q.rates.ends.Next():
			done += q.rates.endGroupRests(next, most)
		case next == q.dedupe.next():
			done += q.dedupe.expire(next, most)
		default:
			q.expiry.runOut()
			return false
		}
	}
	return true
}

// peek is nextDeadline for a caller who holds no lock.
func (a *alarm) peek() int64 {
	a.q.lock()
	defer a.q.unlock(nil)
	if a.q.gone != nil {
		return wheel.Never
	}
	return a.nextDeadline()
}

// runOverdue does what is due in all queues, in order of time across them, after
// the clock has jumped. It then sets every alarm afresh.
func (b *Broker) runOverdue() {
	type overdue struct {
		at int64
		q  *queue
	}
	const degree = 16
	queues := btree.NewG(degree, func(a, b overdue) bool { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.q.name, b.q.name)) < 0 })
	now, _ := b.bus.clock.Read()
	enlist := func(q *queue) {
		if at := q.alarm.peek(); at <= now {
			queues.ReplaceOrInsert(overdue{at, q})
		}
	}
	for q := range b.queues.All {
		enlist(q)
	}
	for first, ok := queues.DeleteMin(); ok; first, ok = queues.DeleteMin() {
		until := now
		if second, ok := queues.Min(); ok {
			until = second.at
		}
		first.q.alarm.runDeadlines(until)
		enlist(first.q)
	}
	b.started.Store(true)
	for q := range b.queues.All {
		q.alarm.runDeadlines(now)
	}
}

// wallWatch looks at the wall clock now and then, for as long as some queue has
// a deadline that follows it. A runtime timer does not notice a step.
type wallWatch struct {
	mu     sync.Mutex
	queues []*queue
	timer  *time.Timer
}

func (w *wallWatch) add(q *queue) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queues = append(w.queues, q)
	if len(w.queues) == 1 {
		w.timer = time.AfterFunc(clock.WallCheck, w.look)
	}
}

func (w *wallWatch) look() {
	for _, q := range w.stop() {
		q.lock()
		q.inbox.seal()
		q.alarm.watchesWall = false // the unlock adds it again, if need be
		q.unlock(nil)
		q.alarm.ring()
	}
}

func (w *wallWatch) stop() (watched []*queue) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
	watched, w.queues = w.queues, nil
	return watched
}
