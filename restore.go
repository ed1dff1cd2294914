package warren

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/google/btree"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// openStored returns a broker that resumes from store.
func openStored(store journal.Store, opts []Option) (*Broker, error) {
	b := newBroker(opts)
	b.journal = journal.New(store, journalOwner{b})
	r := restorer{broker: b, queues: make(map[uint64]*queue)}
	r.moved = btree.NewG(16, func(a, b *restoredEntry) bool { return a.ticket.record.order < b.ticket.record.order })
	err := b.bus.handlers.Err()
	if err == nil {
		err = cmp.Or(store.Load(r.define, r.list), r.err)
	}
	if err == nil {
		err = r.read(store)
	}
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	r.finish()
	b.bus.connect(b, adapter{&b.bus, b})
	return b, nil
}

// restorer fills a broker that nobody else can reach yet, so it takes no lock.
// It writes nothing before finish, since the store may yet turn out damaged.
type restorer struct {
	broker  *Broker
	queues  map[uint64]*queue
	moved   *btree.BTreeG[*restoredEntry] // their place is after their key, so they wait until the keys get there
	grouped []restoredEntry               // they join last, since a retry leads its group wherever it stands
	listed  []journal.Record
	orphans []journal.Change
	last    uint64
	err     error

	bodies  compact.Slab[cell[[]byte]]
	tickets compact.Slab[ticket]
}

type restoredEntry struct {
	entry
	queue  *queue
	served []string
	phase  journal.Phase
}

func (r *restorer) define(d journal.Definition) {
	b := r.broker
	r.last = max(r.last, d.Key)
	switch {
	case d.Exchange != nil:
		if err := spec.CheckKind(d.Exchange.Kind); err != nil {
			r.err = errs.Exchange(d.Exchange.Name, err)
			return
		}
		x := newExchange(*d.Exchange)
		x.storeKey = d.Key
		b.exchanges.Put(x.name, x)
	case d.Queue != nil:
		q := newQueue(b, *d.Queue)
		q.storeKey, q.paused, q.expiry.expired = d.Key, d.Paused, d.Expired
		r.queues[d.Key] = q
		if !d.Expired {
			b.queues.Put(q.name, q)
		}
	case d.Schedule != nil:
		b.schedules.restore(d.Key, d.Schedule)
	case d.Binding != nil:
		if err := (spec.Topology{Bindings: []spec.Binding{*d.Binding}}).Check(&change{broker: b}); err != nil {
			r.err = err
			return
		}
		bound := newBinding(*d.Binding, b.exchanges.Get, b.queues.Get)
		bound.storeKey = d.Key
		bound.from.bind(bound)
	}
}

func (r *restorer) list(m *journal.Summary) {
	r.listed = append(r.listed, journal.Record{Key: m.Key, Queue: m.Queue, Content: m.Content, Priority: m.Priority, State: m.State})
}

// read fetches the contents of the messages that Load has listed, and adds them.
func (r *restorer) read(store journal.Store) error {
	for records := range slices.Chunk(r.listed, 1024) {
		keys := make([]uint64, len(records))
		for i := range records {
			keys[i] = records[i].Key
		}
		err := store.Read(keys, func(key uint64, body []byte, envelope *message.Envelope) {
			i, _ := slices.BinarySearch(keys, key)
			records[i].Body, records[i].Envelope = body, envelope
		})
		if err != nil {
			return err
		}
		for i := range records {
			r.add(&records[i])
		}
	}
	return nil
}

func (r *restorer) add(record *journal.Record) {
	r.last = max(r.last, record.Key, record.Content, record.Order)
	q := r.queues[record.Queue]
	if q == nil {
		r.last = max(r.last, record.Queue)
		r.orphans = append(r.orphans, journal.Change{Op: journal.RemoveMessage, Record: journal.Record{Key: record.Key, Content: record.Content}})
		return
	}
	r.restoreMoved(record.Key)
	e := restoredEntry{queue: q, served: record.Served, phase: record.Phase}
	// The store does not say who shares a body, so each copy is taken to.
	e.rank, e.due, e.env, e.expires = rank(record.Priority)|sharedBytes|byWallClock, record.Due, record.Envelope, record.Expires
	if record.Phase == journal.Ready { // these leave together, so they can share their room
		e.body, e.ticket = r.bodies.Hold(cell[[]byte]{record.Body}), r.tickets.Hold(ticket{})
	} else {
		e.body, e.ticket = record.Body, new(ticket)
	}
	t := e.ticket
	t.size, t.failures, t.lastError = len(record.Body), int32(record.Failures), record.Error
	t.record = storedAs{record.Key, record.Content, record.Order}
	if record.Expires > 0 {
		t.wallExpiry = record.Expires
		q.delays.wallExpiries++
	}
	// Deliveries are not stored, so any message that was ready may have been seen.
	t.redelivered = record.Phase != journal.Delayed
	if record.Order > record.Key {
		moved := e
		r.moved.ReplaceOrInsert(&moved)
	} else {
		r.restore(&e)
	}
}

// restoreMoved restores the moved entries whose place is not after key.
func (r *restorer) restoreMoved(key uint64) {
	for e, ok := r.moved.Min(); ok && e.ticket.record.order <= key; e, ok = r.moved.Min() {
		r.moved.DeleteMin()
		r.restore(e)
	}
}

func (r *restorer) restore(from *restoredEntry) {
	q, e := from.queue, &from.entry
	q.counts.enqueued++
	q.ids.track(q, e)
	switch {
	case from.phase == journal.Parked:
		q.deadLetters.push(&letter{entry: *e, parking: &parking{served: from.served}})
	case from.phase == journal.Delayed:
		q.delays.add(e)
	case from.phase == journal.Retrying:
		q.rerank(e)
		e.ticket.firstRank = e.rank
		if e.env.Group != "" {
			q.groups.lead(e.env.Group)
		}
		if record := e.ticket.record; record.order == record.key || e.due > q.clock.Now() {
			q.delays.add(e)
		} else { // it had fallen due, and taken this place
			q.makeLastReady(e)
		}
	case e.env.Group != "" && e.expires != nowOrNever:
		q.rerank(e)
		r.grouped = append(r.grouped, *from)
	default:
		q.arrive(e)
	}
}

func (r *restorer) finish() {
	b := r.broker
	b.journal.Resume(r.last)
	r.restoreMoved(r.last)
	for i := range r.grouped {
		e := &r.grouped[i]
		e.queue.ids.add(&e.content) // the index may have been built meanwhile
		e.queue.joinGroup(&e.entry)
	}
	if len(r.orphans) > 0 {
		b.journal.Append(journal.Staged{}, r.orphans...)
	}
	var after afterUnlock
	for _, key := range slices.Sorted(maps.Keys(r.queues)) {
		q := r.queues[key]
		q.lock()
		if q.expiry.expired {
			b.expired.Add(q)
			q.shut(errs.Queue(q.name, ErrNotFound))
			q.expiry.deadLetterAll()
		}
		q.expiry.renew() // loading may have taken longer than its Expires
		q.unlock(&after)
	}
	after.run()
	b.runOverdue()
}

// simulateRestart drops what a store would not have kept, and encodes what it would.
func (b *Broker) simulateRestart() {
	_ = b.changeTopology(func(c *change) error {
		c.keepUnbound = true // the store never had the bindings that go
		for x := range b.exchanges.All {
			if !x.durable {
				c.removeExchange(x)
			}
		}
		for q := range b.queues.All {
			if q.durable {
				q.lock()
				restartQueue(q)
				q.unlock(&c.after)
			} else {
				c.removeQueue(q, func() error { return errs.Queue(q.name, ErrNotFound) })
			}
		}
		return nil
	})
}

func restartQueue(q *queue) {
	var lost []*ticket
	q.each(func(at location, c *content) {
		t := c.ticketed()
		t.location, t.redelivered = at, t.redelivered || at.place != delayed
		data, env, err := q.broker.bus.coder.EncodeStored(unboxed(c.body), c.env)
		if err != nil || q.store.isTransient(c) {
			lost = append(lost, t)
		} else if env != c.env {
			c.releaseBody()
			c.body, c.env, t.size = data, env, len(data)
		}
	})
	q.limits.recount()
	for _, t := range lost {
		e := q.remove(t.location)
		q.discard(&e.content, "lost in a restart")
	}
	q.expiry.renew()
}
