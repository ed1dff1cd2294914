package warren

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/wheel"
)

// This file is the one place for tricks: the inbox, by which a publisher stays off
// the queue's lock, and the worker's short cut from one message to the next. Only
// here is queue.mu taken without lock, or let go without unlock.

// inbox takes publishes under a lock of its own, and the queue takes the whole
// batch at once, so that publishers and consumers seldom want the same lock. It is
// open only while no rule needs a decision at publish: the rest go through limits.admit.
type inbox struct {
	// Every publish writes these.
	mu      sync.Mutex
	entries []entry
	slab    any // a *compact.Slab of cells for the first type that was published
	// Publishes to an exchange are counted here, under a lock that is held anyway.
	source    *exchange
	published uint64

	_ cacheLine

	// These change seldom, so consumers can read them without pulling the
	// publishers' cache line away.
	q        *queue
	parked   parkedWorkers
	urgency  atomic.Int32 // one more than the highest priority among the entries; zero if there are none
	halfFull atomic.Bool
	// The queue changes these under both locks.
	open    bool
	takesAt bool  // the queue would notice a step of the wall clock
	ttl     int64 // zero: none
	skew    int64 // of the clock, for the delays that it holds
	alarm   int64 // when the queue next looks at its deadlines

	_ cacheLine

	lastBatch int // the size of the last that the queue took, under the queue's lock
}

type cacheLine [64]byte

// offer puts a message in q's inbox if it can. e.body is body, boxed, or nil.
// from, unless nil, is the exchange to count the publish at.
func offer[T any](q *queue, body T, e *entry, from *exchange) bool {
	in := &q.inbox
	in.mu.Lock()
	for in.open && len(in.entries) >= segmentLength {
		// The workers are behind, so the publisher takes the batch in for them.
		in.mu.Unlock()
		q.lock()
		q.unlock(nil)
		in.mu.Lock()
	}
	expires := clock.Sooner(e.expires, in.ttl)
	if expires != 0 && e.due == 0 {
		expires = clock.Later(in.q.clock.Now(), expires)
	}
	if !in.open || q.broker.memory.tight.Load() || (e.due != 0 || expires != 0) && !in.alarmCovers(e, expires) {
		in.mu.Unlock()
		return false
	}
	n := len(in.entries)
	if n == cap(in.entries) {
		in.entries = withRoom(in.entries)
	}
	in.entries = in.entries[:n+1]
	added := &in.entries[n]
	added.rank, added.due, added.env, added.expires = e.rank, e.due, e.env, expires
	if e.due == 0 {
		added.due = -q.clock.Second()
	}
	if s, ok := in.slab.(*compact.Slab[cell[T]]); ok && e.body == nil {
		added.body = s.Hold(cell[T]{body})
	} else {
		added.body = box(in, body, e.body)
	}
	if urgency := int32(e.rank.priority()) + 1; urgency > in.urgency.Load() {
		in.urgency.Store(urgency)
	}
	if n == segmentLength/2 {
		in.halfFull.Store(true)
	}
	if from != nil {
		if from != in.source {
			in.flushCount()
			in.source = from
		}
		in.published++
	}
	if e.due != 0 || in.parked.ring.First() == nil {
		in.mu.Unlock()
		return true
	}
	w := in.parked.pop()
	w.tell(true)
	in.mu.Unlock()
	w.wake()
	return true
}

// offerToRest finishes the fan-out of a typed body on a direct route.
func offerToRest[T any](ctx context.Context, b *Broker, queues []*queue, body T, e *entry) (err error) {
	var rest []*queue
	for _, q := range queues {
		if !offer(q, body, e, nil) {
			rest = append(rest, q)
		}
	}
	if rest != nil {
		p := publication{arrival: arrival{entry: *e}}
		p.body = body
		_, _, err = b.distribute(ctx, rest, &p)
	}
	return err
}

// alarmCovers reports whether the queue will look at its inbox in time for a new entry.
func (in *inbox) alarmCovers(e *entry, expires int64) bool {
	if e.due == 0 {
		return expires > in.alarm-wheel.Tick
	}
	if in.skew != in.q.clock.Skew() || e.rank&byWallClock != 0 && !in.takesAt {
		return false
	}
	return clock.Later(e.due, -in.skew) > in.alarm-wheel.Tick
}

func box[T any](in *inbox, body T, boxed any) any {
	if boxed != nil {
		return boxed
	}
	if in.slab == nil {
		in.slab = new(compact.Slab[cell[T]])
	}
	return &cell[T]{body}
}

func (in *inbox) filled() bool { return in.urgency.Load() != 0 }

// mayLead reports whether the inbox may hold a more urgent entry than the next of
// the ready ones, of which there are some.
func (in *inbox) mayLead(b *backlog) bool {
	if b.inArrivalOrder() {
		return false
	}
	urgency := in.urgency.Load()
	return urgency != 0 && (b.newestFirst || b.level(rank(urgency-1)) > b.level(b.next().rank))
}

func (in *inbox) flushCount() {
	if in.published > 0 {
		in.source.published.Add(in.published)
		in.published = 0
	}
}

// absorb moves the inbox's entries into the queue, whose lock the caller holds.
func (in *inbox) absorb() {
	if in.filled() {
		in.takeBatch(false)
	}
}

// seal is absorb, and no more can follow until the unlock, so that counts are exact.
func (in *inbox) seal() {
	if in.open || in.filled() {
		in.takeBatch(true)
	}
}

func (in *inbox) takeBatch(seal bool) {
	q := in.q
	room := q.ready.takeSpare()
	if in.lastBatch > segmentLength/2 {
		room = wholeRoom(room)
	}
	in.mu.Lock()
	batch := in.entries
	in.entries, in.lastBatch = room, len(batch)
	in.urgency.Store(0)
	if len(batch) > segmentLength/2 {
		in.halfFull.Store(false)
	}
	in.flushCount()
	if in.open && (seal || !q.limits.hasRoomForInbox(len(batch))) {
		in.open = false
	}
	in.mu.Unlock()

	q.counts.enqueued += uint64(len(batch))
	for i := range batch {
		if e := &batch[i]; e.hasWeight() {
			q.memory.hold(e)
		}
	}
	q.ready.keepSpare(placeBatch(q, batch))
}

// placeBatch returns room that is free again.
func placeBatch(q *queue, batch []entry) (room []entry) {
	if len(batch) > 0 && (q.ready.length == 0 || len(batch) == segmentLength) && !q.ids.built {
		if soonest, ok := rankIfPlain(q, batch); ok {
			return q.ready.adopt(batch, soonest)
		}
	}
	for i := range batch {
		e := &batch[i]
		if e.arrivesReady() && !q.ids.built {
			q.rerank(e)
			q.ready.push(e)
			continue
		}
		q.ids.track(q, e)
		if e.due > 0 {
			q.delays.add(e)
		} else {
			q.arrive(e)
		}
	}
	clear(batch)
	return batch
}

// rankIfPlain ranks entries that all belong at the back of the lowest level,
// and returns their soonest expiry.
func rankIfPlain(q *queue, batch []entry) (soonest int64, ok bool) {
	for i := range batch {
		e := &batch[i]
		if !e.arrivesReady() || q.ready.level(e.rank) != 0 {
			return 0, false
		}
		q.rerank(e)
		soonest = clock.Sooner(soonest, e.expires)
	}
	return soonest, true
}

// arrivesReady reports whether a new entry waits for neither a time nor a group.
func (e *entry) arrivesReady() bool { return e.due <= 0 && e.env.Group == "" }

// isPlain reports whether the queue keeps no record of c beside c itself.
func (c *content) isPlain() bool { return c.ticket == nil && c.env.Group == "" }

// review is the inbox's part in each unlock. It opens or closes it.
func (in *inbox) review() {
	q := in.q
	ttl, alarm := asTTL(q.rules.MessageTTL), q.alarm.at.Load()
	needsDecision := q.store.isOn() || q.rules.MaxBytes.Set || ttl == nowOrNever || q.consumers.receivers.Len() > 0
	interrupted := q.gone != nil || q.paused || q.draining || q.limits.blocked.Len() > 0
	open := !needsDecision && !interrupted && q.limits.hasRoomForInbox(0)
	takesAt := q.alarm.watchesWall || !q.clock.CanStep()
	if open == in.open && takesAt == in.takesAt && ttl == in.ttl && alarm == in.alarm && q.delays.skew == in.skew {
		return
	}
	in.mu.Lock()
	in.open, in.takesAt, in.ttl, in.alarm, in.skew = open, takesAt, ttl, alarm, q.delays.skew
	in.mu.Unlock()
	if !open && in.filled() {
		in.absorb()
		q.consumers.dispatch()
	}
}

// parkedWorkers are those that may be given a message, first come first. They are
// under the inbox's lock, so that a publisher can wake one.
type parkedWorkers struct {
	ring   fifo.Ring[worker, *worker]
	length atomic.Int32 // for a look without the lock
}

func (p *parkedWorkers) pop() *worker {
	w := p.ring.First()
	p.remove(w)
	return w
}

// remove unparks w, which is not in the ring if its consumer stands by.
func (p *parkedWorkers) remove(w *worker) {
	w.parked = false
	if p.ring.Remove(w) {
		p.length.Add(-1)
	}
}

func (in *inbox) unparkWorker() *worker {
	if in.parked.length.Load() == 0 {
		return nil
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.parked.ring.First() != nil {
		w := in.parked.pop()
		if !w.pool.isResting() {
			return w
		}
		w.parked = true
		w.pool.rate.standby.Add(w)
	}
	return nil
}

// park is called under both of the queue's locks.
func (w *worker) park() {
	w.asleep, w.parked = true, true
	if parked := &w.pool.queue.inbox.parked; w.pool.isResting() {
		w.pool.rate.standby.Add(w)
	} else if w.pool.isActive() {
		parked.ring.Push(w)
		parked.length.Add(1)
	}
	w.tell(false)
}

// Next acknowledges the worker's last message and claims the next, under one hold of the lock.
func (p *workerPool) Next(number int) (message.Lease, error) {
	q, w := p.queue, &p.workers[number]
	for {
		if w.asleep {
			<-w.bell
			w.asleep = false
			if l := w.handed.Swap(nil); l != nil {
				l.mark()
				return l, nil
			}
		}
		q.mu.Lock()
		if w.own.acked && w.own.out {
			q.leases.ack(&w.own)
		}
		w.own.acked = false
		if p.manual {
			q.crashes.cameBack(w)
		}
		if g := p.gatherer; g != nil && g.nudged && p.ended == nil {
			g.nudged = false
			q.inbox.absorb() // as below
			q.unlock(nil)
			return nil, nil
		}
		if err := p.ended; err != nil {
			q.ids.leases.Remove(&w.own)
			q.inbox.absorb() // the message that woke it needs another taker
			q.unlock(nil)
			return nil, err
		}
		if l := w.claimOrPark(); l != nil {
			l.mark()
			return l, nil
		}
	}
}

// claimOrPark is called under the queue's lock, and unlocks.
func (w *worker) claimOrPark() *lease {
	q := w.pool.queue
	l := w.claim()
	if l == nil {
		// The unlock may leave work, and the broker must not look idle before that is listed.
		busy := &q.broker.bus.handlers.Busy
		busy.Add(1)
		defer busy.Add(-1)
	}
	for l == nil && !w.parkUnlessFilled() {
		q.inbox.absorb()
		l = w.claim()
	}
	q.unlock(nil)
	return l
}

func (w *worker) parkUnlessFilled() bool {
	in := &w.pool.queue.inbox
	w.own.message = message.Message{}
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.entries) > 0 {
		return false
	}
	w.park()
	return true
}

func (w *worker) claim() *lease {
	q := w.pool.queue
	if !w.pool.isActive() || w.pool.isResting() || q.halted() || q.crashes.holding {
		return nil
	}
	if !q.canDeliver() || q.inbox.mayLead(&q.ready) {
		q.inbox.absorb()
		if !q.canDeliver() {
			return nil
		}
	}
	if q.store.isOn() && !q.crashes.mayTry(q.ready.next()) {
		return nil
	}
	q.popNext(&w.own.entry)
	return w.borrow()
}

// advance is the hot path. It acknowledges w's message, whose body is in done
// if that is not nil, and reports whether it put another in the same lease.
func advance[T any](w *worker, done *cell[T]) bool {
	q, l := w.pool.queue, &w.own
	q.mu.Lock()
	undisturbed := q.fast && w.pool.ended == nil && q.ready.length > 0
	if undisturbed && done != nil && l.isPlain() && !q.inbox.mayLead(&q.ready) {
		if next := q.ready.next(); next.isPlain() && (next.expires == 0 || next.expires > q.clock.Now()) {
			// This is all that ack, claim and unlock would do.
			const reweighEvery = 1024
			q.counts.acked++
			reweigh := q.memory.bodies != 0 || q.counts.acked%reweighEvery == 0
			q.memory.release(&l.entry)
			*done = cell[T]{}
			q.ready.pop(&l.entry)
			l.describe(&l.message)
			l.since = q.clock.Second()
			if reweigh {
				q.memory.review()
			}
			if q.ready.expiry.atHeadOnly {
				q.unlock(nil) // the new head may need the alarm
			} else {
				q.mu.Unlock()
			}
			return true
		}
	}
	q.leases.ack(l)
	w.linger()
	more := w.pool.ended == nil && w.claim() != nil
	q.unlock(nil)
	if more {
		l.mark()
	}
	return more
}

// linger lets go of the queue for a few microseconds while a stream of messages
// fills the inbox. Taking each as it came would pull the inbox from one core's
// cache to the other's and back, at twice the cost of the message. It spins, and
// never yields: on a busy machine a yield waits behind every runnable goroutine.
// If little came, there is no stream, and the worker does not try again soon.
func (w *worker) linger() {
	const spins = 12_000
	const worthwhile, rest = 8, 256
	q, in := w.pool.queue, &w.pool.queue.inbox
	if !q.fast || !in.filled() || in.halfFull.Load() || q.ready.length > 0 && !in.mayLead(&q.ready) {
		return
	}
	if w.noLinger > 0 {
		w.noLinger--
		return
	}
	q.unlock(nil)
	for range spins { // a sleep would take a hundred times as long
		if in.halfFull.Load() {
			break
		}
	}
	q.lock()
	if in.lastBatch < worthwhile {
		w.noLinger = rest
	}
}
