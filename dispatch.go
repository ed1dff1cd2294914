package warren

import (
	"cmp"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/handler"
)

// consumers decides whose turn it is. A queue has two kinds. A receiver, such as an
// AMQP consumer, is assigned messages while it has credit. The workers of a pool,
// which is a typed consumer, take them one at a time, and park when there are none.
type consumers struct {
	q         *queue
	receivers compact.Set[*receiver]
	pools     compact.Set[*workerPool]
	willing   []*receiver // that may have credit: by priority, and then whose turn it is
	served    int         // by receivers since a worker's turn
	joined    uint64
	exclusive bool
	takers    atomic.Int64 // workers and receivers

	// Under SingleActive the others stand by.
	active   *member
	yielding *member // was active, and has yet to settle what it holds
}

// member is what the two kinds share.
type member struct {
	queue    *queue
	order    uint64
	priority int
	prefetch int // of a receiver on a quorum queue, and otherwise zero
	ended    error
}

func (m *member) isActive() bool { return !m.queue.rules.SingleActive || m.queue.consumers.active == m }

// outranks has RabbitMQ's order of succession.
func (m *member) outranks(other *member) bool {
	return cmp.Or(cmp.Compare(m.priority, other.priority), cmp.Compare(m.prefetch, other.prefetch), cmp.Compare(other.order, m.order)) > 0
}

func (c *consumers) count() int { return c.receivers.Len() + c.pools.Len() }

// join comes before m is added to its set.
func (c *consumers) join(m *member, exclusive bool) error {
	q := c.q
	if c.exclusive || exclusive && c.count() > 0 {
		return errs.Queue(q.name, errs.ErrExclusive)
	}
	c.joined++
	c.exclusive, *m = exclusive, member{queue: q, order: c.joined}
	if q.rules.SingleActive && c.count() == 0 {
		c.active = m
	}
	return nil
}

// left follows the removal of m from its set.
func (c *consumers) left(m *member) {
	c.exclusive = false
	c.q.expiry.renew()
	if c.active == m || c.yielding == m {
		c.activateNext()
	}
}

// activateNext picks the single active consumer afresh.
func (c *consumers) activateNext() {
	c.active, c.yielding = nil, nil
	var activate func()
	consider := func(m *member, start func()) {
		if c.active == nil || m.outranks(c.active) {
			c.active, activate = m, start
		}
	}
	for _, r := range c.receivers.Members() {
		consider(&r.member, r.enlist)
	}
	for _, p := range c.pools.Members() {
		consider(&p.member, p.wakeAll)
	}
	if activate != nil {
		activate()
	}
}

func (c *consumers) endAll(why error) {
	for _, r := range c.receivers.Members() {
		r.ended = why
		r.Cancelled(why)
	}
	for _, p := range c.pools.Members() {
		p.ended = why
		p.wakeAll()
		c.q.rates.remove(p)
	}
	c.receivers, c.pools = compact.Set[*receiver]{}, compact.Set[*workerPool]{}
	c.willing, c.active, c.yielding = nil, nil, nil
	c.takers.Store(0)
}

// workforce describes the consumers to a handler that is about to wait for them.
func (c *consumers) workforce() handler.Workforce {
	return handler.Workforce{Queue: c.q.name, Takers: &c.takers}
}

// workersWith lists the workers that have a message of a matching group.
func (c *consumers) workersWith(matches func(group string) bool) (found []handler.Worker) {
	for _, p := range c.pools.Members() {
		for i := range p.workers {
			if l := &p.workers[i].own; l.out && matches(l.env.Group) {
				found = append(found, handler.Worker{Of: p, Number: i})
			} else if slices.ContainsFunc(p.workers[i].groups, matches) {
				found = append(found, handler.Worker{Of: p.gatherer, Number: i})
			}
		}
	}
	return found
}

// dispatch hands ready entries to consumers that are free.
func (c *consumers) dispatch() {
	q := c.q
	for q.ready.length > 0 && c.mayHaveTaker() && !q.halted() && !q.crashes.holding && q.canDeliver() {
		t, found := c.freeTaker()
		if !found {
			return
		}
		if t.worker != nil && !q.crashes.mayTry(q.ready.next()) {
			t.worker.tell(true)
			t.worker.wake() // to park again
			return
		}
		var e entry
		q.popNext(&e)
		t.take(&e)
	}
}

func (c *consumers) mayHaveTaker() bool {
	return len(c.willing) > 0 || c.q.inbox.parked.length.Load() > 0
}

// free is how many consumers may be free.
func (c *consumers) free() int { return len(c.willing) + int(c.q.inbox.parked.length.Load()) }

// taker is a consumer, of one kind or the other, that has agreed to take an entry.
type taker struct {
	receiver *receiver
	worker   *worker
}

func (t taker) take(e *entry) {
	if r := t.receiver; r != nil {
		l := r.queue.leases.lendAlone(e)
		l.receiver = r
		r.Deliver(l)
	} else {
		t.worker.take(e)
	}
}

// freeTaker returns the consumer whose turn it is, if any is free. All the workers
// together get a turn like one receiver of priority 0.
func (c *consumers) freeTaker() (_ taker, found bool) {
	for len(c.willing) > 0 {
		r := c.willing[0]
		if r.priority < 0 || r.priority == 0 && c.served >= len(c.willing) {
			if w := c.q.inbox.unparkWorker(); w != nil {
				c.served = 0
				return taker{worker: w}, true
			}
		}
		c.willing[0], r.willing = nil, false
		c.willing = c.willing[1:]
		if r.ended == nil && r.Reserve() {
			c.served++
			r.unsettled++
			r.enlist()
			return taker{receiver: r}, true
		}
	}
	w := c.q.inbox.unparkWorker()
	return taker{worker: w}, w != nil
}

// receiver is a [bridge.Receiver] on a queue, and implements [bridge.Attachment].
type receiver struct {
	bridge.Receiver
	member
	unsettled int
	willing   bool
}

// addReceiver is called under no lock.
func (c *consumers) addReceiver(to bridge.Receiver, o bridge.AttachOptions) (bridge.Attachment, error) {
	q := c.q
	if err := q.lockLive(); err != nil {
		return nil, err
	}
	defer q.unlock(nil)
	r := &receiver{Receiver: to}
	if err := c.join(&r.member, o.Exclusive); err != nil {
		return nil, err
	}
	c.receivers.Add(r)
	c.takers.Add(1)
	q.expiry.renew()
	r.priority = o.Priority
	if q.rules.ManageConsumers {
		r.prefetch = cmp.Or(o.Prefetch, quorumPrefetch)
		c.yieldTo(r)
	}
	r.enlist()
	return r, nil
}

// enlist gives r the last turn among those of its priority.
func (r *receiver) enlist() {
	if r.willing || r.ended != nil || !r.isActive() || r.atPrefetch() {
		return
	}
	c := &r.queue.consumers
	i := sort.Search(len(c.willing), func(i int) bool { return c.willing[i].priority < r.priority })
	if len(c.willing) == cap(c.willing) {
		const turns = 64 // between allocations, as the slice creeps forward
		c.willing = slices.Grow(c.willing, turns)
	}
	c.willing, r.willing = slices.Insert(c.willing, i, r), true
}

// settled follows the end of one of r's leases.
func (r *receiver) settled() {
	r.unsettled--
	switch c := &r.queue.consumers; {
	case c.yielding == &r.member && r.unsettled == 0:
		c.activateNext()
	case r.prefetch > 0:
		r.enlist()
	}
}

func (r *receiver) Resume() {
	r.queue.lock()
	defer r.queue.unlock(nil)
	r.enlist()
}

func (r *receiver) Detach() {
	q, c := r.queue, &r.queue.consumers
	q.lock()
	wasAttached := r.ended == nil
	if wasAttached {
		r.ended = errs.ErrStopped
		c.receivers.Remove(r)
		c.takers.Add(-1)
		// Detached receivers only lose their turn, until they may be half of willing.
		if len(c.willing) > 2*c.receivers.Len() {
			c.willing = slices.DeleteFunc(c.willing, func(r *receiver) bool { return r.ended != nil })
		}
		c.left(&r.member)
	}
	autoDelete := wasAttached && q.rules.AutoDelete
	q.unlock(nil)
	if autoDelete {
		q.broker.deleteIfUnused(q)
	}
}
