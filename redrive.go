package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/internal/compact"
)

// Redrive sends the dead letters in a queue, all or those with the given IDs,
// back to the queues they last died in, at attempt 1 and with their history.
// What cannot go back, because its queue is gone or full, stays, as do the later
// letters for that queue: Redrive then returns how many did go, and an error.
func (b *Broker) Redrive(ctx context.Context, from string, ids ...string) (int, error) {
	q, err := b.openQueue(ctx, from)
	if err != nil {
		return 0, err
	}
	letters := q.deadLetters(ids)
	q.unlock()

	for i := range letters {
		letters[i].prepare(b)
	}
	var c chores
	if b.journal != nil {
		b.journal.barrier.RLock()
	}
	var moved, stayed int
	var filled compact.Set[*queue] // a later letter would overtake the one that stayed
	for i := range letters {
		l := &letters[i]
		if filled.Has(l.target) {
			stayed++
		} else if ok, refusal := l.move(q, &c); ok {
			moved++
		} else if refusal != nil {
			stayed, err = stayed+1, cmp.Or(err, refusal)
			if errors.Is(refusal, ErrFull) && !errors.Is(refusal, errNeverFits) {
				filled.Add(l.target)
			}
		}
	}
	if b.journal != nil {
		b.journal.barrier.RUnlock()
	}
	c.run()
	if err != nil {
		err = fmt.Errorf("%w; %d of the dead letters stay in %q", err, stayed, from)
	}
	return moved, cmp.Or(c.commit.wait(ctx), err)
}

// returning is a dead letter on its way back.
type returning struct {
	parcel
	original *ticket
	target   *queue
	err      error
}

// deadLetters returns those that wait in q, oldest first.
func (q *queue) deadLetters(ids []string) (found []returning) {
	wanted := make(map[string]bool, len(ids))
	for _, id := range ids {
		wanted[id] = true
	}
	q.each(func(at spot, c *content) {
		if len(c.env.Read().Deaths) > 0 && (len(ids) == 0 || wanted[c.env.ID]) {
			c.ticketed().spot = at
			r := returning{original: c.ticket}
			r.rank, r.body, r.env = cmp.Or(c.ticket.firstRank, at.rank), plain(c.body), c.env
			if at.place == staged {
				r.rank += q.lastRank &^ (rankStep - 1) // its commit will make it the youngest
			}
			found = append(found, r)
		}
	})
	slices.SortFunc(found, func(a, b returning) int { return cmp.Compare(a.rank, b.rank) })
	return found
}

func (r *returning) prepare(b *Broker) {
	death := r.env.Details.Deaths[0]
	env := *r.env
	env.Exchange, env.Key = death.Exchange, death.Key
	r.env = &env
	if r.target = b.queues.get(death.Queue); r.target == nil {
		r.err = queueError(death.Queue, ErrNotFound)
	} else if r.target.stored {
		r.err = r.encode(b)
	}
}

// move has the target keep room first, so that the letter never has to be put
// back. It returns neither true nor an error if somebody else took the letter.
func (r *returning) move(from *queue, c *chores) (moved bool, err error) {
	if r.err != nil {
		return false, r.err
	}
	to, a := r.target, r.copyFor(r.target)
	to.lock()
	to.countExactly()
	switch {
	case to.gone != nil:
		err = to.gone
	case exceeds(int64(a.size()), to.rules.MaxBytes):
		err = to.tooSmallFor(&a.content)
	case to.isOver(1, a.size()) || to.passesQueueLength(1):
		err = queueError(to.name, ErrFull)
	default:
		to.promised++
	}
	to.release(c)
	if err != nil {
		return false, err
	}

	from.lock()
	if moved = from.gone == nil && r.original.place.isInQueue(); moved {
		e := from.extract(r.original.spot)
		from.discard(&e.content, "redriven")
	}
	from.release(c)

	to.lock()
	if to.promised--; moved {
		to.enter(&a)
		if to.expiry.expired {
			to.expireAll()
		}
	}
	to.release(c)
	return moved, nil
}
