package warren

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// scanLength is how many entries a scan looks at in one hold of the lock.
const scanLength = 1024

// scan visits up to n entries that come after a location, and returns that of the
// last, or false if there were fewer. The zero location comes first. The order is
// that of the places, and within one it holds while entries come and go, so the lock
// can be let go between calls. It leaves out staged entries. visit must not keep e.
func (q *queue) scan(after location, n int, visit func(e *entry, p place)) (last location, more bool) {
	last = after
	see := func(e *entry, p place) bool {
		visit(e, p)
		last, n = e.at(p), n-1
		return n > 0
	}
	from := func(p place) location {
		if after.place == p {
			return after
		}
		return location{}
	}
	if after.place <= delayed {
		for _, e := range q.delays.after(from(delayed), n) {
			see(&e, delayed)
		}
	}
	if after.place <= groupWaiting && n > 0 {
		q.groups.waiting.after(from(groupWaiting).rank, func(e *entry) bool { return see(e, groupWaiting) })
	}
	if after.place <= ready && n > 0 {
		q.ready.after(from(ready).rank, func(e *entry) bool { return see(e, ready) })
	}
	if n > 0 {
		q.deadLetters.after(from(dead).rank, func(l *letter) bool { return see(&l.entry, dead) })
	}
	return last, n == 0
}

// scanAll visits every entry but the staged ones, until done. It is called under no lock.
func (q *queue) scanAll(visit func(e *entry, p place), done func() bool) {
	for at, more := (location{}), true; more && !done(); {
		q.lock()
		at, more = q.scan(at, scanLength, visit)
		q.unlock(nil)
	}
}

// eachWithID is scanAll for the entries with one of ids. It uses the index if there
// is one, but does not build it. There it stops at most entries for each ID.
func (q *queue) eachWithID(ids []string, most int, visit func(e *entry, p place), done func() bool) {
	wanted := make(map[string]bool, len(ids))
	for _, id := range ids {
		wanted[id] = true
	}
	q.lock()
	indexed := q.ids.built
	q.unlock(nil)
	if !indexed {
		q.scanAll(func(e *entry, p place) {
			if wanted[e.env.ID] {
				visit(e, p)
			}
		}, done)
		return
	}
	for id := range wanted {
		q.lock()
		var found []*ticket // first, since a look may unpack entries and so change the index
		q.ids.tickets(id, func(t *ticket) bool {
			if t.place.isInQueue() {
				found = append(found, t)
			}
			return len(found) < most
		})
		for _, t := range found {
			if e, p := q.look(t.location); e != nil {
				visit(e, p)
			}
		}
		q.unlock(nil)
	}
}

// look returns the entry at a location, or nil if there is none. It must not be changed.
func (q *queue) look(at location) (*entry, place) {
	switch at.place {
	case ready, groupWaiting: // an entry keeps its rank when its group's turn comes
		if e := q.ready.find(at.rank); e != nil {
			return e, ready
		}
		return q.groups.waiting.find(at.rank), groupWaiting
	case staged:
		return q.store.staged.Find(uint64(at.rank)), staged
	case delayed:
		return q.delays.find(at), delayed
	case dead:
		if l := q.deadLetters.find(at.rank); l != nil {
			return &l.entry, dead
		}
	case away, inFlight:
	}
	return nil, away
}

// describeWaiting fills in w for the entry at p.
func (q *queue) describeWaiting(e *entry, p place, w *bridge.Waiting) {
	e.describe(&w.Message)
	w.Position = positionOf(e, p)
	switch {
	case p == dead:
		w.Phase = journal.Parked
	case p == delayed && e.retried():
		w.Phase = journal.Retrying
	case p == delayed:
		w.Phase = journal.Delayed
	}
	switch {
	case e.expires <= 0:
	case p == staged || w.Phase == journal.Delayed:
		w.TTL = time.Duration(e.expires)
	default:
		w.Expires = clock.Later(e.expires, q.clock.Skew())
	}
	if e.ticket != nil {
		w.Error = e.ticket.lastError
	}
}

// sighting is a waiting message as somebody who looks at its queue sees it.
type sighting struct {
	bridge.Waiting
	at  location
	key uint64 // if it has yet to be read
}

// viewer shows entries in the order that it is given them. In memory it does so at
// once, under the lock. On disk it does in finish, when it has read the cold ones.
type viewer struct {
	q     *queue
	visit func(*sighting)
	count int
	later []sighting
	rules *spec.Behavior
}

// add is called under the queue's lock.
func (v *viewer) add(e *entry, p place) {
	s := sighting{at: e.at(p)}
	v.q.describeWaiting(e, p, &s.Waiting)
	s.Body = unboxed(s.Body)
	v.count++
	switch {
	case !v.q.store.isOn():
		v.visit(&s)
		return
	case e.isCold():
		s.key = e.ticket.record.key
	default:
		s.Body = bytes.Clone(e.bytes()) // a handler may have it by then
	}
	v.later, v.rules = append(v.later, s), v.q.rules
}

// finish is called under no lock. It leaves out what has left the store meanwhile.
func (v *viewer) finish() error {
	later, cold := v.later, make(map[uint64]*sighting)
	v.later = nil
	for i := range later {
		if s := &later[i]; s.key != 0 {
			cold[s.key] = s
		}
	}
	err := v.q.store.read(slices.Collect(maps.Keys(cold)), func(key uint64, body []byte, env *message.Envelope) {
		s := cold[key]
		if death, _ := s.Body.(*onDisk); death != nil {
			env = withDeath(env, v.q.name, v.rules, death.diedAt, death.reason, s.Error)
		}
		s.Body, s.Envelope, s.key = body, env, 0
	})
	if err != nil {
		return err
	}
	for i := range later {
		if later[i].key == 0 {
			v.visit(&later[i])
		}
	}
	return nil
}
