package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
)

// Redrive sends the dead letters in queue, all or those with the given IDs,
// back to the queues they last died in, at attempt 1 and with their history.
// What cannot go back, because its queue is gone or full, stays, as do the later
// letters for that queue: Redrive then returns how many did go, and an error.
func (b *Broker) Redrive(ctx context.Context, queue string, ids ...string) (int, error) {
	q, err := b.lockQueue(ctx, queue)
	if err != nil {
		return 0, err
	}
	letters := findDeadLetters(q, ids)
	q.unlock(nil)

	for i := range letters {
		letters[i].prepare(b)
	}
	var after afterUnlock
	var moved, stayed int
	b.journal.Atomically(func() { moved, stayed, err = redrive(q, letters, &after) })
	after.run()
	if err != nil {
		err = fmt.Errorf("%w; %d of the dead letters stay in %q", err, stayed, queue)
	}
	return moved, cmp.Or(after.commit.Wait(ctx), err)
}

func redrive(from *queue, letters []returning, after *afterUnlock) (moved, stayed int, first error) {
	var filled compact.Set[*queue] // a later letter would overtake the one that stayed
	for i := range letters {
		l := &letters[i]
		if filled.Has(l.target) {
			stayed++
			continue
		}
		if err := l.reserve(after); err != nil {
			stayed, first = stayed+1, cmp.Or(first, err)
			if errors.Is(err, ErrFull) && !errors.Is(err, errNeverFits) {
				filled.Add(l.target)
			}
		} else if l.move(from, after) {
			moved++
		}
	}
	return moved, stayed, first
}

// returning is a dead letter on its way back.
type returning struct {
	publication
	original *ticket
	target   *queue
	err      error
}

// findDeadLetters returns those that wait in q, oldest first.
func findDeadLetters(q *queue, ids []string) (found []returning) {
	wanted := make(map[string]bool, len(ids))
	for _, id := range ids {
		wanted[id] = true
	}
	q.each(func(at location, c *content) {
		if len(c.env.Read().Deaths) == 0 || len(ids) > 0 && !wanted[c.env.ID] {
			return
		}
		c.ticketed().location = at
		r := returning{original: c.ticket}
		r.rank, r.body, r.env = cmp.Or(c.ticket.firstRank, at.rank), unboxed(c.body), c.env
		if at.place == staged {
			r.rank += q.lastRank &^ (rankStep - 1) // its commit will make it the youngest
		}
		found = append(found, r)
	})
	slices.SortFunc(found, func(a, b returning) int { return cmp.Compare(a.rank, b.rank) })
	return found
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
	moved := from.gone == nil && r.original.place.isInQueue()
	if moved {
		e := from.remove(r.original.location)
		from.discard(&e.content, "redriven")
	}
	from.unlock(after)

	to, a := r.target, r.copyFor(r.target)
	to.lock()
	defer to.unlock(after)
	to.limits.reserved--
	if moved {
		to.limits.enter(&a)
		if to.expiry.expired {
			to.expiry.deadLetterAll()
		}
	}
	return moved
}
