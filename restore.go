package warren

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/packed"
	"github.com/warren/warren/internal/spec"
)

// openStored returns a broker that resumes from store.
func openStored(store journal.Store, opts []Option) (*Broker, error) {
	b := newBroker(opts)
	b.journal = journal.New(store, journalOwner{b})
	r := restorer{broker: b, queues: make(map[uint64]*queue), unpackable: make(map[uint64]*restoredEntry), groups: make(map[string]*message.Envelope)}
	err := b.bus.handlers.Err()
	if err == nil {
		err = cmp.Or(store.Load(r.define, r.add), r.err)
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
// It reads no body: every entry starts cold.
type restorer struct {
	broker *Broker
	queues map[uint64]*queue
	groups map[string]*message.Envelope

	// An entry whose place is after its key waits here until the keys get there. Its
	// row starts with that place, and has its queue's key for a sequence number.
	moved      packed.Table
	unpackable map[uint64]*restoredEntry // by key, where the row cannot say all

	grouped  []restoredEntry // they join last, since a retry leads its group wherever it stands
	orphans  []uint64
	suspects bool
	last     uint64
	err      error
}

type restoredEntry struct {
	entry
	queue    *queue
	served   []string
	phase    journal.Phase
	inFlight bool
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

func (r *restorer) add(m *journal.Summary) {
	r.last = max(r.last, m.Key, m.Content, m.Order, m.Queue)
	q := r.queues[m.Queue]
	switch {
	case q == nil:
		r.orphans = append(r.orphans, m.Key)
		return
	case m.Phase == journal.Done:
		q.dedupe.remember(hashID(string(m.ID)), m.Expires, m.Key)
		return
	}
	r.restoreMoved(m.Key)
	e := r.entryOf(m, q)
	q.counts.enqueued++
	if e.phase == journal.Retrying {
		q.rerank(&e.entry)
		e.ticket.firstRank = e.rank
	}
	switch {
	case e.inFlight && e.ticket.crashes >= crashLimit:
		q.ids.add(&e.content)
		q.crashes.setAside(&e.entry, string(m.ID))
	case m.Order > m.Key:
		row := rowOf(&e.entry, ready)
		row[columnTick], row[columnRank] = m.Order, uint64(rank(m.Queue)*rankStep|e.rank.asPublished())
		if r.moved.Insert(row); !e.isPackable() || e.phase != journal.Ready {
			r.unpackable[m.Key] = &restoredEntry{e.entry, q, e.served, e.phase, e.inFlight}
		}
	default:
		r.restore(&e)
	}
}

func (r *restorer) entryOf(m *journal.Summary, q *queue) restoredEntry {
	t := &ticket{
		size: m.Size, failures: int32(m.Failures), lastError: m.Error, record: storedAs{m.Key, m.Order},
		// Only deliveries to handlers are stored, so any message that was ready may have been seen.
		redelivered: m.Phase != journal.Delayed || m.InFlight,
	}
	e := restoredEntry{queue: q, served: m.Served, phase: m.Phase, inFlight: m.InFlight && m.Phase != journal.Parked}
	e.entry = entry{rank(m.Priority) | byWallClock, m.Due, content{(*onDisk)(nil), &noEnvelope, m.Expires, t}}
	if e.due == 0 {
		e.due = -q.clock.Second() // version 1 did not store when it arrived
	}
	if t.crashes = uint8(min(m.Crashes, crashLimit)); e.inFlight {
		t.crashes++
		if r.suspects = true; e.phase == journal.Delayed {
			e.phase = journal.Ready // a full disk did not store that it fell due
		}
	}
	if len(m.ID) > 0 {
		t.idHash = hashID(string(m.ID))
	}
	if len(m.Group) > 0 {
		if e.env = r.groups[string(m.Group)]; e.env == nil {
			e.env = coldEnvelope(string(m.Group))
			r.groups[e.env.Group] = e.env
		}
	}
	if m.Expires > 0 {
		t.wallExpiry = m.Expires
		q.delays.wallExpiries++
	}
	return e
}

// restoreMoved restores the moved entries whose place is not after key.
func (r *restorer) restoreMoved(key uint64) {
	for r.moved.Len() > 0 && r.moved.First()[columnTick] <= key {
		row, _ := r.moved.Delete(r.moved.First())
		if e := r.unpackable[row[columnKey]]; e != nil {
			delete(r.unpackable, row[columnKey])
			r.restore(e)
			continue
		}
		q := r.queues[row[columnRank]/uint64(rankStep)]
		r.restore(&restoredEntry{entry: q.pager.entryOf(&row, away, new(ticket)), queue: q})
	}
}

func (r *restorer) restore(from *restoredEntry) {
	q, e := from.queue, &from.entry
	q.ids.add(&e.content)
	switch {
	case from.phase == journal.Parked:
		e.due = 0
		q.deadLetters.push(&letter{entry: *e, parking: &parking{served: from.served}})
	case from.phase == journal.Delayed:
		q.delays.add(e)
	case from.phase == journal.Retrying:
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
		q.pager.packSealed()
	}
	if from.inFlight {
		q.store.update(e) // which counts the crash, and takes the mark away
	}
}

func (r *restorer) finish() {
	b := r.broker
	b.journal.Resume(r.last)
	r.restoreMoved(r.last)
	for i := range r.grouped {
		e := &r.grouped[i]
		e.queue.joinGroup(&e.entry)
	}
	r.grouped = nil
	b.journal.RemoveMessages(slices.Values(r.orphans))
	var after afterUnlock
	for _, key := range slices.Sorted(maps.Keys(r.queues)) {
		q := r.queues[key]
		q.lock()
		q.store.saved = r.last
		if q.expiry.expired {
			b.expired.Add(q)
			q.shut(errs.Queue(q.name, ErrNotFound))
		}
		q.expiry.renew() // loading may have taken longer than its Expires
		q.unlock(&after)
	}
	if r.suspects {
		_ = after.commit.Wait(context.Background()) // or this commit could undo the mark of the next delivery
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
			q.memory.release(&entry{at.rank, at.due, *c})
			c.releaseBody()
			c.body, c.env, t.size = data, env, len(data)
			q.memory.hold(&entry{at.rank, at.due, *c})
		}
	})
	q.limits.recount()
	for _, t := range lost {
		e := q.remove(t.location)
		q.discard(&e, "lost in a restart")
	}
	q.expiry.renew()
}
