package warren

import (
	"context"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/fifo"
)

// ID names the message, for [Broker.Cancel], [Replace] and [KeepFirst]. IDs need
// not be unique.
func ID(id string) PublishOption { return PublishOption{kind: optionID, text: id} }

// Replace also cancels the waiting messages with this ID, atomically in each
// queue. One that a handler has runs on, but is not retried.
func Replace() PublishOption { return PublishOption{kind: optionReplace} }

// KeepFirst makes the publish return [ErrDuplicate] while a message with this ID
// waits or is in flight. With [Delay] or [At] it looks only at those that wait, so
// that a job can schedule its own next run.
func KeepFirst() PublishOption { return PublishOption{kind: optionKeepFirst} }

// Cancel removes the waiting (ready, delayed or retrying) messages with that ID
// from queue. It reports whether it removed one, which is then never delivered.
func (b *Broker) Cancel(ctx context.Context, queue, id string) (bool, error) {
	if id == "" {
		return false, errs.Queue(queue, errs.Invalid("ID", "it is empty"))
	}
	q, err := b.lockQueue(ctx, queue)
	if err != nil {
		return false, err
	}
	cancelled := q.cancel(id, "cancelled")
	q.unlock(nil)
	return cancelled, q.store.sync(ctx)
}

func (q *queue) cancel(id, how string) (found bool) {
	q.ids.build(q)
	var room [4]*ticket
	for _, t := range q.ids.appendTickets(room[:0], id) {
		if t.place.isInQueue() {
			e := q.remove(t.location)
			q.discard(&e.content, how)
			found = true
		}
	}
	return found
}

// replace cancels the waiting messages with that ID, and marks those in flight.
// Their handlers go on, but neither a failure nor a restart brings them back over
// their successor.
func (q *queue) replace(id string) {
	q.cancel(id, "replaced")
	for _, t := range q.ids.appendTickets(nil, id) {
		if t.place == inFlight {
			q.store.remove(&content{ticket: t})
			t.superseded = true
		}
	}
}

// idIndex finds a queue's entries by ID. Many programs give every message an ID
// and never look one up, so it is built on first use, or for the first delayed
// message with an ID, since those are there to be cancelled.
type idIndex struct {
	built bool
	byID  compact.Map[string, fifo.Ring[ticket, *ticket]]
	// Until it is built, leases that may have an ID are listed here: those that do,
	// and workers' own, which change too often to list each time.
	leases fifo.Ring[lease, *lease]
}

// track follows a new entry into q, before it has a place.
func (x *idIndex) track(q *queue, e *entry) {
	if e.due != 0 && e.env.ID != "" {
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
	if !x.built || c.env.ID == "" || c.ticketed().sameID.Linked() {
		return
	}
	same := x.byID.Get(c.env.ID)
	same.Push(c.ticket)
	if same.First() == c.ticket {
		x.byID.Put(c.env.ID, same)
	}
}

func (x *idIndex) remove(c *content) {
	if !c.ticket.sameID.Linked() {
		return
	}
	same := x.byID.Get(c.env.ID)
	same.Remove(c.ticket)
	if same.First() == nil {
		x.byID.Delete(c.env.ID)
	} else {
		x.byID.Put(c.env.ID, same)
	}
}

func (x *idIndex) appendTickets(to []*ticket, id string) []*ticket {
	same := x.byID.Get(id)
	for t := same.First(); t != nil; t = same.After(t) {
		to = append(to, t)
	}
	return to
}

// holds reports whether a message with that ID waits or, with inFlightToo, is in
// flight. One that has died or been replaced does not count.
func (x *idIndex) holds(id string, inFlightToo bool) bool {
	same := x.byID.Get(id)
	for t := same.First(); t != nil; t = same.After(t) {
		if t.place.isWaiting() || t.place == inFlight && inFlightToo && !t.superseded {
			return true
		}
	}
	return false
}

// usageOf is how many messages cancelling an ID would remove, and the room that they take.
func (x *idIndex) usageOf(id string) (count int, freed usage) {
	same := x.byID.Get(id)
	for t := same.First(); t != nil; t = same.After(t) {
		if t.place.isWaiting() {
			count++
			freed.add(t.location, 1, t.size)
		}
	}
	return count, freed
}

func (x *idIndex) listLease(l *lease) {
	if !x.built {
		x.leases.Push(l)
	}
}
