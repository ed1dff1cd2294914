package warren

import (
	"cmp"
	"sync/atomic"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/message"
)

// workerPool is a typed consumer as its queue sees it, and implements
// [bridge.Consumer]. Each worker takes messages for one [handler.Runner].
type workerPool struct {
	member
	workers    []worker
	manual     bool // its leases are settled from any goroutine, at any time
	autoDelete bool
	awake      func(worker int, awake bool)
	gatherer   *gatherer // nil unless its workers take batches

	rate          *poolRate // nil without a Rate
	groupInterval int64     // of its RatePerGroup, or zero
}

type worker struct {
	own    lease // used again for each message, unless the pool is manual
	pool   *workerPool
	number int
	bell   chan struct{}
	handed atomic.Pointer[lease] // with the bell, if the queue chose a message for it

	groups []string // of the batch that it handles; only it changes them, under the queue's lock

	// The worker's own.
	asleep   bool // it has to wait for the bell
	noLinger int  // batches to take before it lingers again
	ahead    lookahead

	// Under inbox.mu.
	parked bool
	links  fifo.Links[worker]
}

func (w *worker) Links() *fifo.Links[worker] { return &w.links }

// addPool is called under no lock.
func (c *consumers) addPool(request bridge.ConsumeSpec) (bridge.Consumer, error) {
	q := c.q
	if err := q.lockLive(); err != nil {
		return nil, err
	}
	defer q.unlock(nil)
	p := &workerPool{workers: make([]worker, request.Workers), manual: request.Manual, awake: request.Awake}
	if request.Batch > 0 {
		p.gatherer = &gatherer{workerPool: p}
	}
	if err := c.join(&p.member, false); err != nil {
		return nil, err
	}
	c.pools.Add(p)
	q.rates.add(p, request.Rate, request.GroupRate)
	c.takers.Add(int64(len(p.workers)))
	q.expiry.renew()
	q.subscription = cmp.Or(request.Private, q.subscription)
	// They start parked, so that they count as free before their goroutines run.
	q.inbox.mu.Lock()
	for i := range p.workers {
		w := &p.workers[i]
		w.own, w.pool, w.number, w.bell = lease{queue: q, worker: w}, p, i, make(chan struct{}, 1)
		if !p.manual {
			q.ids.listLease(&w.own)
		}
		w.park()
	}
	q.inbox.mu.Unlock()
	q.inbox.absorb()
	return p, nil
}

func (w *worker) tell(awake bool) { w.pool.awake(w.number, awake) }
func (w *worker) wake()           { w.bell <- struct{}{} }

// take gives e to a worker that was parked.
func (w *worker) take(e *entry) {
	w.own.set(e)
	w.handed.Store(w.borrow())
	w.tell(true)
	w.wake()
}

// borrow puts the entry in w.own in flight.
func (w *worker) borrow() *lease {
	q, l := w.pool.queue, &w.own
	if w.pool.manual {
		l = q.leases.lendAlone(&w.own.entry)
		w.own.entry = entry{}
	} else {
		if g := w.pool.gatherer; g != nil {
			l = g.spareLease()
			l.takeFrom(&w.own.entry)
		}
		q.leases.lend(l)
	}
	q.crashes.lent(l, w)
	if w.pool.rate != nil || w.pool.groupInterval > 0 {
		q.rates.started(w.pool, &l.entry)
	}
	return l
}

// recall takes back the messages that were handed to workers who have yet to
// wake, so that no handler starts after a pause or a close.
func (c *consumers) recall() {
	for _, p := range c.pools.Members() {
		for i := range p.workers {
			w := &p.workers[i]
			if l := w.handed.Swap(nil); l != nil {
				c.q.leases.settle(l, message.Outcome{Verb: message.Release})
				if c.q.gone != nil {
					w.tell(false) // it wakes only to end, which Close can wait for
				}
			}
		}
	}
}

// wakeAll has the pool's parked workers look at the queue again.
func (p *workerPool) wakeAll() {
	in := &p.queue.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	for i := range p.workers {
		if w := &p.workers[i]; w.parked {
			in.parked.remove(w)
			if p.ended == nil {
				w.tell(true)
			}
			w.wake()
		}
	}
}

func (p *workerPool) Stop() {
	q := p.queue
	q.lock()
	defer q.unlock(nil)
	if p.ended == nil {
		p.ended, p.autoDelete = errs.ErrStopped, q.rules.AutoDelete
		p.wakeAll()
		q.rates.remove(p)
		q.consumers.pools.Remove(p)
		q.consumers.takers.Add(-int64(len(p.workers)))
		q.consumers.left(&p.member)
		q.lastToAdvance = nil
	}
}

func (p *workerPool) Close() {
	if p.autoDelete {
		p.queue.broker.deleteIfUnused(p.queue)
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
		q.lockAsWorker()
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
	if in.length > 0 {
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
	if !q.canDeliver() || q.inbox.mayLead(&q.ready) || q.inbox.overflowed.Load() {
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
