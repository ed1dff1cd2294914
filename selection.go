package warren

import (
	"cmp"
	"context"
	"math"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/packed"
)

// selection is some of the dead letters in a queue. They are listed first, and then
// read oldest first and a few at a time, so that a long backlog holds up nobody.
type selection struct {
	from    *queue
	chosen  func(*bridge.Waiting) bool
	listed  packed.Table     // age, rank, due time, place
	retried map[rank]*ticket // by age; these change places as time passes
}

// selectLetters looks at all of a queue, or only at the entries with one of ids.
func (b *Broker) selectLetters(ctx context.Context, queue string, ids []string, chosen func(*bridge.Waiting) bool) (*selection, error) {
	q, err := b.findQueue(ctx, queue)
	if err == nil {
		err = q.store.sync(ctx) // a scan does not see staged entries
	}
	if err != nil {
		return nil, err
	}
	s := &selection{from: q, chosen: chosen, retried: make(map[rank]*ticket)}
	ended := func() bool { return ctx.Err() != nil }
	if len(ids) == 0 {
		q.scanAll(s.list, ended)
	} else {
		q.eachWithID(ids, math.MaxInt, s.list, ended)
	}
	return s, ctx.Err()
}

func (s *selection) list(e *entry, p place) {
	if !e.isCold() && len(e.env.Read().Deaths) == 0 {
		return
	}
	age := e.rank
	if e.retried() {
		if age = e.ticket.firstRank; s.retried[age] != nil {
			return
		}
		s.retried[age] = e.ticket
	}
	row := packed.Row{uint64(age), uint64(e.rank), uint64(max(e.due, 0)), uint64(p)}
	if _, found := s.listed.Get(row.Key()); !found {
		s.listed.Insert(row)
	}
}

// next takes some letters off the list, and shows those that are chosen and still wait.
func (s *selection) next(visit func(*sighting)) error {
	q := s.from
	v := viewer{q: q, visit: func(seen *sighting) {
		if len(seen.Envelope.Read().Deaths) > 0 && s.chosen(&seen.Waiting) {
			visit(seen)
		}
	}}
	if err := q.lockLive(); err != nil {
		return err
	}
	for n, bytes := 0, 0; n < scanLength && bytes < queueCacheBytes && s.listed.Len() > 0; n++ {
		row, _ := s.listed.Delete(s.listed.First())
		at := location{rank(row[1]), int64(row[2]), place(row[3])}
		if t := s.retried[rank(row[0])]; t != nil {
			at = t.location
		}
		if e, p := q.look(at); e != nil {
			v.add(e, p)
			bytes += e.size()
		}
	}
	q.unlock(nil)
	if err := v.finish(); err != nil {
		return errs.Queue(q.name, err)
	}
	return nil
}

// discard removes the letters, and counts them.
func (s *selection) discard(ctx context.Context) (count int, _ error) {
	q := s.from
	for s.listed.Len() > 0 {
		var found []location
		if err := cmp.Or(q.broker.bus.usable(ctx), s.next(func(seen *sighting) { found = append(found, seen.at) })); err != nil {
			return count, err
		}
		q.lock()
		for _, at := range found {
			if q.discardAt(at, "discarded") {
				count++
			}
		}
		if s.listed.Len() == 0 {
			return count, q.store.unlockAndAwaitRemovals(ctx, nil)
		}
		q.unlock(nil)
		q.store.keepPace()
	}
	return count, nil
}

// discardAt is false if the entry at a location has gone.
func (q *queue) discardAt(at location, how string) bool {
	found, p := q.look(at)
	if found == nil || q.gone != nil {
		return false
	}
	e := q.remove(found.at(p))
	q.discard(&e, how)
	return true
}
