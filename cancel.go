package warren

import (
	"context"

	"github.com/warren/warren/internal/compact"
)

// Cancel removes the waiting (ready, delayed or retrying) messages with that ID
// from queue. It reports whether it removed one, which is then never delivered.
func (b *Broker) Cancel(ctx context.Context, queue, id string) (bool, error) {
	if id == "" {
		return false, queueError(queue, invalid("ID", "it is empty"))
	}
	q, err := b.openQueue(ctx, queue)
	if err != nil {
		return false, err
	}
	q.buildIndex()
	cancelled := q.cancel(id, "cancelled")
	return cancelled, q.unlockAndCommit(ctx)
}

func (q *queue) cancel(id, how string) (found bool) {
	for t := q.ids.first.Get(id); t != nil; {
		next := t.sameID.next
		if t.place.isInQueue() {
			e := q.extract(t.spot)
			q.discard(&e.content, how)
			found = true
		}
		t = next
	}
	return found
}

// supersede marks the messages in flight with that ID as replaced. Their handlers
// go on, but neither a failure nor a restart brings them back over their successor.
func (q *queue) supersede(id string) {
	for t := q.ids.first.Get(id); t != nil; t = t.sameID.next {
		if t.place == inFlight && !t.superseded {
			t.superseded = true
			if q.stored {
				q.unstore(&content{ticket: t})
			}
		}
	}
}

// idIndex finds a queue's entries by ID. Many programs give every message an ID
// and never look one up, so it is built on first use, or for the first delayed
// message with an ID, since those are there to be cancelled.
type idIndex struct {
	built bool
	first compact.Map[string, *ticket]
	// Until it is built, leases that may have an ID are listed here: those that do,
	// and workers' own, which change too often to list each time.
	leased *lease
}

func (q *queue) track(e *entry) {
	if e.env.ID == "" {
		return
	}
	if e.due != 0 {
		q.buildIndex()
	}
	if q.ids.built {
		q.ids.add(&e.content)
	}
}

func (q *queue) buildIndex() {
	if q.ids.built {
		return
	}
	q.ids.built = true
	q.each(func(at spot, c *content) {
		if c.env.ID != "" {
			q.ids.add(c)
			c.ticket.spot = at
		}
	})
	for q.ids.leased != nil {
		l := q.ids.leased
		q.ids.returned(l)
		if l.out && l.env.ID != "" {
			q.ids.add(&l.content)
			l.moveTo(inFlight)
		}
	}
}

// indexLate is for a dead letter that was out of the outbox, and so was missed
// if the index was built meanwhile.
func (q *queue) indexLate(c *content) {
	if q.ids.built && c.env.ID != "" && (c.ticket == nil || !c.ticket.indexed) {
		q.ids.add(c)
	}
}

func (x *idIndex) add(c *content) {
	t := c.ticketed()
	t.indexed, t.sameID.next = true, x.first.Get(c.env.ID)
	if t.sameID.next != nil {
		t.sameID.next.sameID.previous = t
	}
	x.first.Put(c.env.ID, t)
}

func (x *idIndex) remove(c *content) {
	t := c.ticket
	if !t.indexed {
		return
	}
	previous, next := t.sameID.previous, t.sameID.next
	if next != nil {
		next.sameID.previous = previous
	}
	switch {
	case previous != nil:
		previous.sameID.next = next
	case next != nil:
		x.first.Put(c.env.ID, next)
	default:
		x.first.Delete(c.env.ID)
	}
	t.indexed, t.sameID = false, links[ticket]{}
}

// holds reports whether a message with that ID waits or, with inFlightToo, is in flight.
func (x *idIndex) holds(id string, inFlightToo bool) bool {
	t := x.first.Get(id)
	for t != nil && t.place == inFlight && !inFlightToo {
		t = t.sameID.next
	}
	return t != nil
}

// replaced is the room that cancelling an ID would free.
type replaced struct {
	count int
	load
}

func (x *idIndex) waiting(id string) (freed replaced) {
	for t := x.first.Get(id); t != nil; t = t.sameID.next {
		if t.place.isInQueue() && t.place != outgoing {
			freed.count++
			freed.add(t.place, t.due, 1, t.size)
		}
	}
	return freed
}

// lent lists a lease.
func (x *idIndex) lent(l *lease) {
	if x.built {
		return
	}
	if l.others.next = x.leased; x.leased != nil {
		x.leased.others.previous = l
	}
	x.leased = l
}

// returned undoes lent.
func (x *idIndex) returned(l *lease) {
	previous, next := l.others.previous, l.others.next
	if next != nil {
		next.others.previous = previous
	}
	if previous != nil {
		previous.others.next = next
	} else if x.leased == l {
		x.leased = next
	}
	l.others = links[lease]{}
}
