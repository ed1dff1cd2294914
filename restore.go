package warren

import (
	"cmp"
	"container/heap"
	"errors"
	"maps"
	"slices"

	"github.com/warren/warren/internal/seam"
)

// openStored returns a broker that resumes from store.
func openStored(store seam.Store, opts []Option) (*Broker, error) {
	b := newBroker(opts)
	b.journal = &journal{store: store, broker: b}
	r := restorer{broker: b, queues: make(map[uint64]*queue)}
	err := b.host.usable()
	if err == nil {
		err = cmp.Or(store.Load(r.define, r.add), r.err)
	}
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	r.finish()
	b.host.opened(b)
	return b, nil
}

// restorer fills a broker that nobody else can reach yet, so it takes no lock.
// It writes nothing before finish, since the store may yet turn out damaged.
type restorer struct {
	broker  *Broker
	queues  map[uint64]*queue
	moved   movedEntries
	grouped []restoredEntry // they join last, since a retry leads its group wherever it stands
	orphans []seam.Change
	last    uint64
	err     error

	bodies  slab[[]byte]
	tickets slab[ticket]
}

type restoredEntry struct {
	entry
	queue  *queue
	served []string
	phase  seam.Phase
}

// movedEntries is a heap of those whose place in their queue is after their key,
// and which wait until the keys have got there.
type movedEntries []*restoredEntry

func (h movedEntries) order(i int) uint64 { return h[i].ticket.record.order }
func (h movedEntries) Len() int           { return len(h) }
func (h movedEntries) Less(i, j int) bool { return h.order(i) < h.order(j) }
func (h movedEntries) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }

func (h *movedEntries) Push(x any) {
	e, _ := x.(*restoredEntry)
	*h = append(*h, e)
}

func (h *movedEntries) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (r *restorer) define(d seam.Definition) {
	b := r.broker
	r.last = max(r.last, d.Key)
	switch {
	case d.Exchange != nil:
		if err := checkKind(d.Exchange.Kind); err != nil {
			r.err = exchangeError(d.Exchange.Name, err)
			return
		}
		x := newExchange(*d.Exchange)
		x.storeKey = d.Key
		b.exchanges.put(x.name, x)
	case d.Queue != nil:
		q := newQueue(b, *d.Queue)
		q.storeKey, q.paused = d.Key, d.Paused
		q.reconsider()
		r.queues[d.Key] = q
		if q.expiry.expired = d.Expired; !d.Expired {
			b.queues.put(q.name, q)
		}
	case d.Binding != nil:
		bound, err := (&change{broker: b}).resolve(*d.Binding)
		if err != nil {
			r.err = err
			return
		}
		bound.storeKey = d.Key
		bound.from.bind(bound)
	}
}

func (r *restorer) add(record *seam.Record) {
	r.last = max(r.last, record.Key, record.Content, record.Order)
	q := r.queues[record.Queue]
	if q == nil {
		r.last = max(r.last, record.Queue)
		r.orphans = append(r.orphans, seam.Change{Op: seam.RemoveMessage, Record: seam.Record{Key: record.Key, Content: record.Content}})
		return
	}
	r.catchUp(record.Key)
	e := restoredEntry{queue: q, served: record.Served, phase: record.Phase}
	// The store does not say who shares a body, so each copy is taken to.
	e.rank, e.due, e.env, e.expires = rank(record.Priority)|sharedBytes|byWallClock, record.Due, record.Envelope, record.Expires
	if record.Phase == seam.Ready { // these leave together, so they can share their room
		e.body, e.ticket = r.bodies.hold(record.Body), &r.tickets.hold(ticket{}).value
	} else {
		e.body, e.ticket = record.Body, new(ticket)
	}
	t := e.ticket
	t.size, t.failures, t.lastError = len(record.Body), int32(record.Failures), record.Error
	t.record = storedAs{record.Key, record.Content, record.Order}
	if record.Expires > 0 {
		t.wallExpiry = record.Expires
		q.held.wallExpiries++
	}
	// Deliveries are not stored, so any message that was ready may have been seen.
	t.redelivered = record.Phase != seam.Delayed
	if record.Order > record.Key {
		moved := e
		heap.Push(&r.moved, &moved)
	} else {
		r.restore(&e)
	}
}

// catchUp restores the moved entries whose place is not after key.
func (r *restorer) catchUp(key uint64) {
	for len(r.moved) > 0 && r.moved.order(0) <= key {
		e, _ := heap.Pop(&r.moved).(*restoredEntry)
		r.restore(e)
	}
}

func (r *restorer) finish() {
	b := r.broker
	b.journal.sequence.Store(r.last)
	r.catchUp(r.last)
	for i := range r.grouped {
		e := &r.grouped[i]
		e.queue.indexLate(&e.content)
		if e.queue.joinGroup(&e.entry) {
			e.queue.makeReady(&e.entry)
		}
	}
	if len(r.orphans) > 0 {
		b.journal.append(stagedUpTo{}, r.orphans...)
	}
	var c chores
	for _, key := range slices.Sorted(maps.Keys(r.queues)) {
		q := r.queues[key]
		q.lock()
		if q.expiry.expired {
			b.expired.add(q)
			q.shut(queueError(q.name, ErrNotFound))
			q.expireAll()
		}
		q.markUsed() // loading may have taken longer than the lease
		q.release(&c)
	}
	c.run()
	b.runOverdue()
}

func (r *restorer) restore(from *restoredEntry) {
	q, e := from.queue, &from.entry
	q.counts.enqueued++
	q.track(e)
	switch {
	case from.phase == seam.Parked:
		q.post(&letter{entry: *e, parking: &parking{served: from.served}})
	case from.phase == seam.Delayed:
		q.hold(e)
	case from.phase == seam.Retrying:
		q.rerank(e)
		e.ticket.firstRank = e.rank
		if e.env.Group != "" {
			q.joinGroup(e)
		}
		if record := e.ticket.record; record.order == record.key || e.due > q.broker.clock.now() {
			q.hold(e)
		} else { // it had fallen due, and taken this place
			q.rankLast(e)
			q.makeReady(e)
		}
	case e.env.Group != "" && e.expires != nowOrNever:
		q.rerank(e)
		r.grouped = append(r.grouped, *from)
	default:
		q.arrive(e)
	}
}
