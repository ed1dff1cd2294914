package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
)

// Redrive sends the dead letters in queue, all or those with the given IDs,
// back to the queues they last died in, at attempt 1 and with their history.
// What cannot go back, because its queue is gone or full, stays, as do the later
// letters for that queue: Redrive then returns how many did go, and an error.
func (b *Broker) Redrive(ctx context.Context, queue string, ids ...string) (int, error) {
	return b.redrive(ctx, queue, ids, func(*bridge.Waiting) bool { return true })
}

func (b *Broker) redrive(ctx context.Context, queue string, ids []string, chosen func(*bridge.Waiting) bool) (int, error) {
	s, err := b.selectLetters(ctx, queue, ids, chosen)
	if err != nil {
		return 0, err
	}
	r := redrive{selection: s}
	for err == nil && r.listed.Len() > 0 {
		if err = cmp.Or(b.journal.Throttle(ctx), b.bus.usable(ctx), s.from.store.err()); err == nil {
			err = r.moveSome()
		}
	}
	if err == nil && r.refusal != nil {
		err = fmt.Errorf("%w; %d of the dead letters stay in %q", r.refusal, r.stayed, queue)
	}
	return r.moved, cmp.Or(r.commit.Wait(ctx), err)
}

// redrive is one call of Redrive.
type redrive struct {
	*selection
	filled        compact.Set[*queue] // a later letter would overtake the one that stayed
	moved, stayed int
	refusal       error // the first
	commit        *journal.Commit
}

func (r *redrive) moveSome() error {
	b := r.from.broker
	var letters []returning
	err := r.next(func(s *sighting) {
		l := returning{at: s.at}
		l.rank, l.body, l.env = s.at.rank, s.Body, s.Envelope
		letters = append(letters, l)
	})
	if err != nil {
		return err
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
	moved := from.discardAt(r.at, "redriven")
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
