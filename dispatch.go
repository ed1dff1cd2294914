package warren

import (
	"cmp"
	"slices"
	"sort"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/seam"
)

// consumers are a queue's, of two kinds. A receiver is assigned messages while
// it has credit. A crew of workers takes them one at a time, and those that
// find none park in the inbox.
type consumers struct {
	receivers compact.Set[*receiver]
	crews     compact.Set[*crew]
	willing   []*receiver // that may have credit: by priority, and then whose turn it is
	served    int         // by receivers since a worker's turn
	joined    uint64
	active    *member // under SingleActive
	yielding  *member // was active, and has yet to settle what it holds
	exclusive bool
}

// member is what the two kinds share.
type member struct {
	queue    *queue
	order    uint64
	priority int
	prefetch int // of a receiver on a quorum queue, and otherwise zero
	ended    error
}

func (c *consumers) count() int { return c.receivers.Len() + c.crews.Len() }

// sweep drops detached receivers from willing once they may be half of it.
// Until then they only lose their turn.
func (c *consumers) sweep() {
	if len(c.willing) > 2*c.receivers.Len() {
		c.willing = slices.DeleteFunc(c.willing, func(r *receiver) bool { return r.ended != nil })
	}
}

// join is called on a queue that is open.
func (q *queue) join(m *member, exclusive bool) error {
	c := &q.consumers
	if c.exclusive || exclusive && c.count() > 0 {
		return queueError(q.name, seam.ErrExclusive)
	}
	c.joined++
	c.exclusive, *m = exclusive, member{queue: q, order: c.joined}
	if q.spec.SingleActive && c.count() == 0 {
		c.active = m
	}
	q.expiry.ends, q.expiry.ending = 0, false
	return nil
}

// part follows the removal of m from its set.
func (q *queue) part(m *member) {
	c := &q.consumers
	c.exclusive = false
	q.markUsed()
	if q.spec.SingleActive && (c.active == m || c.yielding == m) {
		q.activateNext()
	}
}

func (q *queue) endConsumers(why error) {
	for _, r := range q.consumers.receivers.Members() {
		r.ended = why
		r.Cancelled(why)
	}
	for _, crew := range q.consumers.crews.Members() {
		crew.ended = why
		crew.rouse()
	}
	q.consumers = consumers{}
}

// taker is a consumer, of one kind or the other, that has agreed to take an entry.
type taker struct {
	receiver *receiver
	worker   *worker
}

func (t taker) take(e *entry) {
	if r := t.receiver; r != nil {
		l := r.queue.newLease(e)
		l.receiver = r
		r.Deliver(l)
	} else {
		t.worker.take(e)
	}
}

// dispatch hands ready entries to consumers that are free.
func (q *queue) dispatch() {
	for q.ready.length > 0 && q.consumers.count() > 0 && !q.halted {
		if !q.mayHaveTaker() || !q.skipExpired() {
			return
		}
		t, found := q.freeTaker()
		if !found {
			return
		}
		var e entry
		q.popNext(&e)
		t.take(&e)
	}
}

func (q *queue) mayHaveTaker() bool {
	return len(q.consumers.willing) > 0 || q.inbox.parked.length.Load() > 0
}

// freeTaker returns the consumer whose turn it is, if any is free. All the workers
// together get a turn like one receiver of priority 0.
func (q *queue) freeTaker() (_ taker, found bool) {
	c := &q.consumers
	for len(c.willing) > 0 {
		r := c.willing[0]
		if r.priority < 0 || r.priority == 0 && c.served >= len(c.willing) {
			if w := q.unparkWorker(); w != nil {
				c.served = 0
				return taker{worker: w}, true
			}
		}
		c.willing[0], r.willing = nil, false
		if c.willing = c.willing[1:]; r.ended == nil && r.Reserve() {
			c.served++
			r.unsettled++
			r.enlist()
			return taker{receiver: r}, true
		}
	}
	w := q.unparkWorker()
	return taker{worker: w}, w != nil
}

// receiver is a [seam.Receiver] on a queue.
type receiver struct {
	seam.Receiver
	member
	unsettled int
	willing   bool
}

func (q *queue) attach(to seam.Receiver, o seam.AttachOptions) (*receiver, error) {
	if err := q.open(); err != nil {
		return nil, err
	}
	defer q.unlock()
	r := &receiver{Receiver: to}
	if err := q.join(&r.member, o.Exclusive); err != nil {
		return nil, err
	}
	q.consumers.receivers.Add(r)
	r.priority = o.Priority
	if q.spec.Quorum {
		r.prefetch = cmp.Or(o.Prefetch, quorumPrefetch)
		q.yieldTo(r)
	}
	r.enlist()
	q.watch.eased = true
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

// atPrefetch is true only on a quorum queue, where a consumer leaves the line as
// soon as it is full. Elsewhere it keeps its place until its turn comes.
func (r *receiver) atPrefetch() bool { return r.prefetch > 0 && r.unsettled >= r.prefetch }

// settled follows the end of one of r's leases.
func (r *receiver) settled() {
	r.unsettled--
	switch q := r.queue; {
	case q.consumers.yielding == &r.member && r.unsettled == 0:
		q.activateNext()
	case r.prefetch > 0:
		r.enlist()
	}
}

func (r *receiver) Resume() {
	r.queue.lock()
	defer r.queue.unlock()
	r.enlist()
	r.queue.watch.eased = true
}

func (r *receiver) Detach() {
	q := r.queue
	q.lock()
	wasAttached := r.ended == nil
	if wasAttached {
		r.ended = seam.ErrStopped
		q.consumers.receivers.Remove(r)
		q.consumers.sweep()
		q.part(&r.member)
	}
	autoDelete := wasAttached && q.spec.AutoDelete
	q.unlock()
	if autoDelete {
		q.broker.deleteIfUnused(q)
	}
}
