package warren

import (
	"hash/maphash"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/packed"
)

// idIndex finds a queue's entries by ID. Many programs give every message an ID
// and never look one up, so in memory it is built on first use, or for the first
// delayed message with an ID, since those are there to be cancelled.
//
// A stored queue has it from the start, and knows an ID only by its hash. Among ten
// million IDs, one lookup in two trillion finds a wrong one.
type idIndex struct {
	built, byHashes bool
	byID            compact.Map[string, sameID]
	byHash          compact.Map[uint64, sameID]
	packed          packed.Table // of packed entries: hash, rank, due time if delayed, size
	// Until it is built, leases that may have an ID are listed here: those that do,
	// and workers' own, which change too often to list each time.
	leases fifo.Ring[lease, *lease]
}

type sameID = fifo.Ring[ticket, *ticket]

// idSeed is random, so that nobody can choose IDs that collide. Hashes are never stored.
var idSeed = maphash.MakeSeed()

// hashID is never zero.
func hashID(id string) uint64 { return max(maphash.String(idSeed, id), 1) }

// track follows a new entry into q, before it has a place.
func (x *idIndex) track(q *queue, e *entry) {
	switch {
	case e.env.ID == "":
	case x.byHashes:
		e.ticketed().idHash = hashID(e.env.ID)
	case e.due > 0:
		x.build(q)
	}
	x.add(&e.content)
}

func (x *idIndex) build(q *queue) {
	if x.built {
		return
	}
	x.built = true
	q.each(func(at location, c *content) {
		if c.env.ID != "" {
			x.add(c)
			c.ticket.location = at
		}
	})
	for l := x.leases.First(); l != nil; l = x.leases.First() {
		x.leases.Remove(l)
		if l.out {
			x.add(&l.content)
			l.moveTo(inFlight)
		}
	}
}

// add indexes c, if it has an ID and the index is built and lacks it.
func (x *idIndex) add(c *content) {
	switch {
	case !x.built || c.ticket != nil && c.ticket.sameID.Linked():
	case c.ticket != nil && c.ticket.idHash != 0:
		link(&x.byHash, c.ticket.idHash, c.ticket)
	case c.env.ID != "":
		link(&x.byID, c.env.ID, c.ticketed())
	}
}

func (x *idIndex) remove(c *content) {
	switch t := c.ticket; {
	case !t.sameID.Linked():
	case t.idHash != 0:
		unlink(&x.byHash, t.idHash, t)
	default:
		unlink(&x.byID, c.env.ID, t)
	}
}

func link[K comparable](index *compact.Map[K, sameID], key K, t *ticket) {
	same := index.Get(key)
	if same.Push(t); same.First() == t {
		index.Put(key, same)
	}
}

func unlink[K comparable](index *compact.Map[K, sameID], key K, t *ticket) {
	same := index.Get(key)
	if same.Remove(t); same.First() == nil {
		index.Delete(key)
	} else {
		index.Put(key, same)
	}
}

// pack follows e, which is ready or delayed, into a row.
func (x *idIndex) pack(e *entry, at place) {
	if t := e.ticket; t.idHash != 0 {
		x.remove(&e.content)
		var due int64
		if at == delayed {
			due = e.due
		}
		x.packed.Insert(packed.Row{t.idHash, uint64(e.rank), uint64(due), uint64(t.size)})
	}
}

func (x *idIndex) unpack(e *entry) {
	if t := e.ticket; t.idHash != 0 {
		x.packed.Delete(packed.Key{t.idHash, uint64(e.rank)})
		x.add(&e.content)
	}
}

// tickets yields those of the entries with that ID. A packed entry's has only its
// location and size, which hold until the unlock.
func (x *idIndex) tickets(id string, yield func(*ticket) bool) {
	var hash uint64
	same := x.byID.Get(id)
	if x.byHashes {
		hash = hashID(id)
		same = x.byHash.Get(hash)
	}
	for t := same.First(); t != nil; t = same.After(t) {
		if !yield(t) {
			return
		}
	}
	if x.packed.Len() == 0 {
		return
	}
	for row := range x.packed.From(packed.Key{hash}) {
		if row[0] != hash {
			return
		}
		t := &ticket{location: location{rank(row[1]), int64(row[2]), ready}, size: int(row[3])}
		if t.due != 0 {
			t.place = delayed
		}
		if !yield(t) {
			return
		}
	}
}

func (x *idIndex) appendTickets(to []*ticket, id string) []*ticket {
	x.tickets(id, func(t *ticket) bool {
		to = append(to, t)
		return true
	})
	return to
}

// holds reports whether a message with that ID waits or, with inFlightToo, is in
// flight. One that has died or been replaced does not count.
func (x *idIndex) holds(id string, inFlightToo bool) (found bool) {
	x.tickets(id, func(t *ticket) bool {
		found = t.place.isWaiting() || t.place == inFlight && inFlightToo && !t.superseded
		return !found
	})
	return found
}

// usageOf is how many messages cancelling an ID would remove, and the room that they take.
func (x *idIndex) usageOf(id string) (count int, freed usage) {
	x.tickets(id, func(t *ticket) bool {
		if t.place.isWaiting() {
			count++
			freed.add(t.location, 1, t.size)
		}
		return true
	})
	return count, freed
}

func (x *idIndex) listLease(l *lease) {
	if !x.built {
		x.leases.Push(l)
	}
}
