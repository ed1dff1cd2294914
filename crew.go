package warren

import (
	"cmp"
	"sync/atomic"

	"github.com/warren/warren/internal/seam"
)

// crew is a typed consumer as its queue sees it, and implements [seam.Consumer].
// Each of its workers takes messages for one of the Consumer's runners, which
// call the handler and are the same on every bus.
type crew struct {
	member
	workers    []worker
	manual     bool
	autoDelete bool
	awake      func(worker int, awake bool)
}

type worker struct {
	own      lease // used again for each message, unless the crew is manual
	crew     *crew
	number   int
	bell     chan struct{}
	restless int                   // batches to take before it lingers again
	asleep   bool                  // the worker's own: it has to wait for the bell
	handed   atomic.Pointer[lease] // with the bell, if the queue chose a message for it

	// Under inbox.mu.
	parked bool
	queued links[worker]
}

// workerQueue is the parked workers that may be given a message, first come first.
type workerQueue struct {
	first, last *worker
	length      atomic.Int32 // for a look without the lock
}

func (p *workerQueue) push(w *worker) {
	if w.queued.previous = p.last; p.first == nil {
		p.first = w
	} else {
		p.last.queued.next = w
	}
	p.last = w
	p.length.Add(1)
}

func (p *workerQueue) pop() *worker {
	w := p.first
	p.remove(w)
	return w
}

// remove unparks w, which is not in the queue if its consumer stands by.
func (p *workerQueue) remove(w *worker) {
	previous, next := w.queued.previous, w.queued.next
	if w.parked, w.queued = false, (links[worker]{}); previous == nil && p.first != w {
		return
	}
	if previous == nil {
		p.first = next
	} else {
		previous.queued.next = next
	}
	if next == nil {
		p.last = previous
	} else {
		next.queued.previous = previous
	}
	p.length.Add(-1)
}

func (q *queue) hire(spec seam.ConsumeSpec) (*crew, error) {
	if err := q.open(); err != nil {
		return nil, err
	}
	defer q.unlock()
	c := &crew{workers: make([]worker, spec.Workers), manual: spec.Manual, autoDelete: q.spec.AutoDelete, awake: spec.Awake}
	if err := q.join(&c.member, false); err != nil {
		return nil, err
	}
	q.consumers.crews.Add(c)
	q.subscription = cmp.Or(spec.Private, q.subscription)
	// They start parked, so that they count as free before their goroutines run.
	q.inbox.mu.Lock()
	for i := range c.workers {
		w := &c.workers[i]
		w.own, w.crew, w.number, w.bell = lease{queue: q, defersAck: true}, c, i, make(chan struct{}, 1)
		if !c.manual {
			q.ids.lent(&w.own)
		}
		w.park()
	}
	q.inbox.mu.Unlock()
	q.absorb(false)
	return c, nil
}

func (w *worker) tell(awake bool) { w.crew.awake(w.number, awake) }
func (w *worker) wake()           { w.bell <- struct{}{} }

// park is called under both of the queue's locks.
func (w *worker) park() {
	q := w.crew.queue
	w.asleep, w.parked, q.watch.eased = true, true, true
	if w.crew.isActive() {
		q.inbox.parked.push(w)
	}
	w.tell(false)
}

func (q *queue) unparkWorker() *worker {
	in := &q.inbox
	if in.parked.length.Load() == 0 {
		return nil
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.parked.first == nil {
		return nil
	}
	return in.parked.pop()
}

func (w *worker) take(e *entry) {
	w.own.set(e)
	w.handed.Store(w.borrow())
	w.tell(true)
	w.wake()
}

// borrow puts the entry in w.own in flight.
func (w *worker) borrow() *lease {
	q := w.crew.queue
	if w.crew.manual {
		l := q.newLease(&w.own.entry)
		w.own.entry = entry{}
		return l
	}
	q.lend(&w.own)
	return &w.own
}

func (w *worker) ackIfNoted() {
	if w.own.acked && w.own.out {
		w.crew.queue.ack(&w.own)
	}
	w.own.acked = false
}

// advance is the hot path. It acknowledges w's message, whose body is in done
// if that is not nil, and reports whether it put another in the same lease.
func advance[T any](w *worker, done *cell[T]) bool {
	q, l := w.crew.queue, &w.own
	q.mu.Lock()
	if q.calm && done != nil && l.isPlain() && q.ready.length > 0 && w.crew.ended == nil && !q.inboxMayLead() {
		if next := q.ready.next(); next.isPlain() && (next.expires == 0 || q.outlives(next)) {
			// This is all that ack, claim and release would do.
			*done = cell[T]{}
			q.counts.acked++
			q.ready.pop(&l.entry)
			if l.describe(&l.message); q.ready.expiry.atHeadOnly {
				q.unlock()
			} else {
				q.mu.Unlock()
			}
			return true
		}
	}
	q.ack(l)
	w.linger()
	more := w.crew.ended == nil && w.claim() != nil
	q.unlock()
	return more
}

// linger lets go of the queue for a few microseconds while a stream of messages
// fills the inbox. Taking each as it came would pull the inbox from one core's
// cache to the other's and back, at twice the cost of the message. If nothing
// came meanwhile, there is no stream, and the worker does not try again soon.
func (w *worker) linger() {
	const spins = 12_000
	const worthwhile, rest = 8, 256
	q := w.crew.queue
	if !q.calm || !q.inbox.filled() || q.inbox.plenty.Load() || q.ready.length > 0 && !q.inboxMayLead() {
		return
	}
	if w.restless > 0 {
		w.restless--
		return
	}
	q.unlock()
	for range spins { // a sleep would take a hundred times as long
		if q.inbox.plenty.Load() {
			break
		}
	}
	q.mu.Lock()
	if q.absorb(false); q.lastBatch < worthwhile {
		w.restless = rest
	}
}

// Next settles the last message and claims the next under one lock.
func (c *crew) Next(number int) (seam.Lease, error) {
	q, w := c.queue, &c.workers[number]
	for {
		if w.asleep {
			<-w.bell
			w.asleep = false
			if l := w.handed.Swap(nil); l != nil {
				return l, nil
			}
		}
		var todo chores
		q.mu.Lock()
		w.ackIfNoted()
		if err := c.ended; err != nil {
			q.ids.returned(&w.own)
			q.stirred = true // the message that woke it needs another taker
			q.absorb(false)
			q.unlock()
			return nil, err
		}
		l := w.claim()
		for l == nil && !w.parkUnlessFilled(&todo) {
			q.absorb(false)
			l = w.claim()
		}
		q.release(&todo)
		if todo.run(); l != nil {
			return l, nil
		}
	}
}

// recall takes back the messages that were handed to workers who have yet to
// wake, so that no handler starts after a pause or a close.
func (q *queue) recall() {
	for _, c := range q.consumers.crews.Members() {
		for i := range c.workers {
			w := &c.workers[i]
			if l := w.handed.Swap(nil); l != nil {
				q.countExactly()
				q.takeBack(l)
				if l.isSuperseded() {
					q.remove(&l.entry, "", "replaced")
				} else {
					q.makeReady(&l.entry)
				}
				l.entry = entry{}
				if q.gone != nil {
					w.tell(false) // it wakes only to end, which Close can wait for
				}
			}
		}
	}
}

func (w *worker) claim() *lease {
	q := w.crew.queue
	if !w.crew.isActive() || q.halted {
		return nil
	}
	if !q.skipExpired() || q.inboxMayLead() {
		if q.absorb(false); !q.skipExpired() {
			return nil
		}
	}
	q.popNext(&w.own.entry)
	return w.borrow()
}

func (w *worker) parkUnlessFilled(c *chores) bool {
	q := w.crew.queue
	w.own.message = seam.Message{}
	if q.stirred || q.stored || q.blocked.Len() > 0 || q.watch.queues != nil {
		// Releasing the queue may leave work, and the broker must not look idle
		// between this worker's parking and that.
		c.list(q.broker)
		q.stirred = true
	}
	q.inbox.mu.Lock()
	defer q.inbox.mu.Unlock()
	if len(q.inbox.entries) > 0 {
		return false
	}
	w.park()
	return true
}

// rouse wakes the crew's parked workers to look at the queue again.
func (c *crew) rouse() {
	in := &c.queue.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	for i := range c.workers {
		if w := &c.workers[i]; w.parked {
			if in.parked.remove(w); c.ended == nil {
				w.tell(true)
			}
			w.wake()
		}
	}
}

func (c *crew) Stop() {
	q := c.queue
	q.lock()
	defer q.unlock()
	if c.ended == nil {
		c.ended = seam.ErrStopped
		c.rouse()
		q.consumers.crews.Remove(c)
		q.part(&c.member)
	}
}

func (c *crew) Close() {
	if c.autoDelete {
		c.queue.broker.deleteIfUnused(c.queue)
	}
}
