package warren

import (
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/wheel"
)

// inbox is a queue's fast lane. Publishers append to it under its own lock, and
// the queue takes the whole batch at once, so that publishers and consumers
// seldom want the same lock. It is open only while no rule needs a decision at
// publish: the rest go through admit.
type inbox struct {
	// Every publish writes these.
	mu      sync.Mutex
	entries []entry
	slab    any // a *slab of the first type that was published
	// Publishes to an exchange are counted here, under a lock that is held anyway.
	source    *exchange
	published uint64

	_ cacheLine

	// These change seldom, so consumers can read them without pulling the
	// publishers' cache line away.
	parked  workerQueue
	urgency atomic.Int32 // one more than the highest priority among the entries; zero if there are none
	plenty  atomic.Bool  // it is at least half full
	// The queue changes these under both locks.
	open  bool
	ttl   int64 // zero: none
	skew  int64 // of the clock, for the delays that it holds
	alarm int64 // when the queue next looks at its deadlines
	// sealed is set, under queue.mu, while the inbox is closed only for lack of room.
	sealed bool

	_ cacheLine
}

type cacheLine [64]byte

// offer puts a message in q's inbox if it can. e.body is body, boxed, or nil.
// from, unless nil, is the exchange to count the publish at.
func offer[T any](q *queue, body T, e *entry, from *exchange) bool {
	in := &q.inbox
	in.mu.Lock()
	for in.open && len(in.entries) >= runLength {
		// The workers are behind, so the publisher takes the batch in for them.
		in.mu.Unlock()
		q.lock()
		q.unlock()
		in.mu.Lock()
	}
	expires := sooner(e.expires, in.ttl)
	if expires != 0 && e.due == 0 {
		expires = later(q.broker.clock.now(), expires)
	}
	if !in.open || (e.due != 0 || expires != 0) && !q.alarmCovers(e.due, expires) {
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
	if s, ok := in.slab.(*slab[T]); ok && e.body == nil {
		added.body = s.hold(body)
	} else {
		added.body = box(in, body, e.body)
	}
	if urgency := int32(e.rank.priority()) + 1; urgency > in.urgency.Load() {
		in.urgency.Store(urgency)
	}
	if n == runLength/2 {
		in.plenty.Store(true)
	}
	if from != nil {
		if from != in.source {
			in.flushCount()
			in.source = from
		}
		in.published++
	}
	if e.due != 0 || in.parked.first == nil {
		in.mu.Unlock()
		return true
	}
	w := in.parked.pop()
	w.tell(true)
	in.mu.Unlock()
	w.wake()
	return true
}

// alarmCovers reports whether the queue will look at its inbox in time for a new entry.
func (q *queue) alarmCovers(due, expires int64) bool {
	in := &q.inbox
	if due == 0 {
		return expires > in.alarm-wheel.Tick
	}
	return in.skew == q.broker.clock.skew.Load() && later(due, -in.skew) > in.alarm-wheel.Tick
}

func box[T any](in *inbox, body T, boxed any) any {
	if boxed != nil {
		return boxed
	}
	if in.slab == nil {
		in.slab = new(slab[T])
	}
	return &cell[T]{body}
}

func (in *inbox) filled() bool { return in.urgency.Load() != 0 }

// inboxMayLead reports whether the inbox may hold a more urgent entry than the
// next of the ready ones, of which there are some.
func (q *queue) inboxMayLead() bool {
	b := &q.ready
	if b.inArrivalOrder() {
		return false
	}
	urgency := q.inbox.urgency.Load()
	return urgency != 0 && (b.newestFirst || b.level(rank(urgency-1)) > b.level(b.next().rank))
}

func (in *inbox) flushCount() {
	if in.published > 0 {
		in.source.published.Add(in.published)
		in.published = 0
	}
}

// absorb takes in the inbox's entries. With seal, no more can follow until the
// queue is released, so that what it then counts is exact.
func (q *queue) absorb(seal bool) {
	in := &q.inbox
	if !in.filled() && (!seal || !in.open) {
		return
	}
	room := q.ready.takeSpare()
	if q.lastBatch > runLength/2 {
		room = wholeRoom(room)
	}
	in.mu.Lock()
	batch := in.entries
	in.entries, q.lastBatch = room, len(batch)
	in.urgency.Store(0)
	if len(batch) > runLength/2 {
		in.plenty.Store(false)
	}
	in.flushCount()
	if in.open && (seal || !q.hasRoomForInbox(len(batch))) {
		in.open, in.sealed = false, true
	}
	in.mu.Unlock()

	q.ready.keepSpare(q.acceptBatch(batch))
	q.checkBacklog()
}

// acceptBatch returns room that is free again.
func (q *queue) acceptBatch(batch []entry) (room []entry) {
	if len(batch) > 0 && (q.ready.length == 0 || len(batch) == runLength) && !q.ids.built {
		if soonest, ok := q.rankIfPlain(batch); ok {
			q.counts.enqueued += uint64(len(batch))
			return q.ready.adopt(batch, soonest)
		}
	}
	q.counts.enqueued += uint64(len(batch))
	for i := range batch {
		e := &batch[i]
		if e.arrivesReady() && !q.ids.built {
			q.rerank(e)
			q.ready.push(e)
			continue
		}
		q.track(e)
		if e.due != 0 {
			q.hold(e)
		} else {
			q.arrive(e)
		}
	}
	clear(batch)
	return batch
}

// rankIfPlain ranks entries that all belong at the back of the lowest level,
// and returns their soonest expiry.
func (q *queue) rankIfPlain(batch []entry) (soonest int64, ok bool) {
	for i := range batch {
		e := &batch[i]
		if !e.arrivesReady() || q.ready.level(e.rank) != 0 {
			return 0, false
		}
		q.rerank(e)
		soonest = sooner(soonest, e.expires)
	}
	return soonest, true
}

// retune sets the alarm, and opens or closes the inbox.
func (q *queue) retune() {
	in := &q.inbox
	q.arm()
	ttl := q.rules.MessageTTL
	allowed := !q.halted && !q.draining && !q.stored && len(q.consumers.receivers.Members()) == 0 && q.blocked.Len() == 0 &&
		!q.rules.MaxBytes.Set && (!ttl.Set || ttl.Value > 0)
	open := allowed && q.hasRoomForInbox(0)
	// A queue that is always short of room would try again at every message.
	in.sealed = allowed && !open && (!q.rules.MaxLength.Set || q.rules.MaxLength.Value > runLength)
	if open == in.open && int64(ttl.Value) == in.ttl && q.alarm.at == in.alarm && q.held.skew == in.skew {
		return
	}
	in.mu.Lock()
	in.open, in.ttl, in.alarm, in.skew = open, int64(ttl.Value), q.alarm.at, q.held.skew
	in.mu.Unlock()
	if !open && in.filled() {
		q.absorb(false)
		q.dispatch()
	}
}
