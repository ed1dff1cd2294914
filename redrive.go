package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/packed"
)

// Redrive sends the dead letters in queue, all or those with the given IDs,
// back to the queues they last died in, at attempt 1 and with their history.
// What cannot go back, because its queue is gone or full, stays, as do the later
// letters for that queue: Redrive then returns how many did go, and an error.
func (b *Broker) Redrive(ctx context.Context, queue string, ids ...string) (int, error) {
	q, err := b.findQueue(ctx, queue)
	if err == nil {
		err = q.store.sync(ctx) // a scan does not see staged entries
	}
	if err != nil {
		return 0, err
	}
	r := redrive{from: q, retried: make(map[rank]*ticket)}
	if len(ids) == 0 {
		q.scanAll(r.list, func() bool { return ctx.Err() != nil })
	} else {
		q.eachWithID(ids, r.list, func() bool { return ctx.Err() != nil })
	}
	for err = ctx.Err(); err == nil && r.listed.Len() > 0; {
		if err = cmp.Or(b.journal.Throttle(ctx), b.bus.usable(ctx), q.store.err()); err == nil {
			err = r.moveSome()
		}
	}
	if err == nil && r.refusal != nil {
		err = fmt.Errorf("%w; %d of the dead letters stay in %q", r.refusal, r.stayed, queue)
	}
	return r.moved, cmp.Or(r.commit.Wait(ctx), err)
}

// redrive is one call of Redrive. It lists the letters, and then moves them oldest
// first and a few at a time, so that a long backlog holds up nobody.
type redrive struct {
	from    *queue
	listed  packed.Table     // age, rank, due time, place
	retried map[rank]*ticket // by age; these change places as time passes

	filled        compact.Set[*queue] // a later letter would overtake the one that stayed
	moved, stayed int
	refusal       error // the first
	commit        *journal.Commit
}

func (r *redrive) list(e *entry, p place) {
	if !e.isCold() && len(e.env.Read().Deaths) == 0 {
		return
	}
	age := e.rank
	if e.retried() {
		if age = e.ticket.firstRank; r.retried[age] != nil {
			return
		}
		r.retried[age] = e.ticket
	}
	row := packed.Row{uint64(age), uint64(e.rank), uint64(max(e.due, 0)), uint64(p)}
	if _, found := r.listed.Get(row.Key()); !found {
		r.listed.Insert(row)
	}
}

func (r *redrive) moveSome() error {
	q, b := r.from, r.from.broker
	var letters []returning
	v := viewer{q: q, visit: func(s *sighting) {
		if len(s.Envelope.Read().Deaths) > 0 {
			l := returning{at: s.at}
			l.rank, l.body, l.env = s.at.rank, s.Body, s.Envelope
			letters = append(letters, l)
		}
	}}
	if err := q.lockLive(); err != nil {
		return err
	}
	for n, bytes := 0, 0; n < scanLength && bytes < queueCacheBytes && r.listed.Len() > 0; n++ {
		row, _ := r.listed.Delete(r.listed.First())
		at := location{rank(row[1]), int64(row[2]), place(row[3])}
		if t := r.retried[rank(row[0])]; t != nil {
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
	for i := range letters {
		letters[i].prepare(b)
	}
	var after afterUnlock
	b.journal.Atomically(func() {
		for i := range letters {
			r.move(&letters[i], &after)
		}
	})
	after.run()
	r.commit = cmp.Or(after.commit, r.commit)
	return nil
}

func (r *redrive) move(l *returning, after *afterUnlock) {
	if r.filled.Has(l.target) {
		r.stayed++
	} else if err := l.reserve(after); err != nil {
		r.stayed, r.refusal = r.stayed+1, cmp.Or(r.refusal, err)
		if errors.Is(err, ErrFull) && !errors.Is(err, errNeverFits) {
			r.filled.Add(l.target)
		}
	} else if l.move(r.from, after) {
		r.moved++
	}
}

// returning is a dead letter on its way back.
type returning struct {
	publication
	at     location
	target *queue
	err    error
}

// prepare may run the user's codec, so it is called under no lock.
func (r *returning) prepare(b *Broker) {
	death := r.env.Details.Deaths[0]
	env := *r.env
	env.Exchange, env.Key = death.Exchange, death.Key
	r.env, r.target = &env, b.queues.Get(death.Queue)
	if r.target == nil {
		r.err = errs.Queue(death.Queue, ErrNotFound)
	} else if r.target.store.isOn() {
		r.err = r.encode(b)
	}
}

// reserve has the target keep room, so that the letter never has to be put back.
func (r *returning) reserve(after *afterUnlock) error {
	if r.err != nil {
		return r.err
	}
	to, a := r.target, r.copyFor(r.target)
	to.lock()
	defer to.unlock(after)
	to.limits.countExactly()
	switch {
	case to.gone != nil:
		return to.gone
	case exceeds(int64(a.size()), to.rules.MaxBytes):
		return to.limits.tooSmallFor(&a.content)
	case to.limits.isOver(1, a.size()) || to.limits.passesQueueLength(1):
		return errs.Queue(to.name, ErrFull)
	}
	to.limits.reserved++
	return nil
}

// move uses the room that was reserved. It is false if somebody else took the letter.
func (r *returning) move(from *queue, after *afterUnlock) bool {
	from.lock()
	found, p := from.look(r.at)
	moved := from.gone == nil && found != nil
	if moved {
		e := from.remove(found.at(p))
		from.discard(&e, "redriven")
	}
	from.unlock(after)

	to, a := r.target, r.copyFor(r.target)
	to.lock()
	defer to.unlock(after)
	to.limits.reserved--
	if moved {
		to.limits.enter(&a)
	}
	return moved
}
