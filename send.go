package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/internal/seam"
)

type sendOptions struct {
	queueMustExist bool // behind the default exchange
	call           *call
}

// send routes a message and gives it to each queue. The batch, if there is one,
// is the commit that stores it.
func (b *Broker) send(ctx context.Context, p *seam.Publishing, o sendOptions) (*batch, error) {
	env := p.Envelope
	for _, x := range b.host.extensions {
		if x.Fault != nil && !p.Forwarded {
			if err := x.Fault(); err != nil {
				return nil, err
			}
		}
	}
	if isReply(env) {
		return nil, b.reply(p)
	}
	for first := true; ; first = false {
		r := b.routeOf(p)
		if r == nil {
			return nil, checkEntrance(nil, env.Exchange)
		}
		if err := checkEntrance(r.exchange, env.Exchange); err != nil {
			return nil, err
		}
		parcel := parcel{admission: admission{call: o.call, replace: p.Replace, keepFirst: p.KeepFirst, scheduled: p.Delay > 0 || p.At.Set}}
		b.applyTerms(&parcel.entry, &p.Terms)
		parcel.body, parcel.env = p.Body, env
		if r.stored {
			if err := parcel.encode(b); err != nil {
				return nil, err
			}
		}
		if first && !p.Forwarded {
			b.notePublished(r.exchange, p, len(r.queues) > 0)
		}
		if len(r.queues) == 0 {
			if env.Exchange == "" && o.queueMustExist {
				r.exchange.unroutable.Add(1)
				return nil, queueError(env.Key, errUndeclared)
			}
			return nil, b.unrouted(r.exchange, env.Key, p.Mandatory)
		}
		if len(r.queues) > 1 {
			parcel.share()
		}
		if commit, reached, err := b.distribute(ctx, r.queues, &parcel); reached {
			return commit, err
		}
		// Its queues were deleted on the way. That is over once the lock is free.
		b.awaitTopology()
	}
}

// routeOf returns nil if p needs an exchange that does not exist.
func (b *Broker) routeOf(p *seam.Publishing) *route {
	env := p.Envelope
	if !p.Queues.Set {
		return b.route(env.Exchange, env.Key, env)
	}
	r := &route{exchange: cmp.Or(b.exchanges.get(env.Exchange), b.exchanges.get(""))}
	for _, name := range p.Queues.Value {
		if q := b.queues.get(name); q != nil {
			r.queues = append(r.queues, q)
		}
	}
	r.stored = b.journal != nil && anyStored(r.queues)
	return r
}

func (b *Broker) awaitTopology() { _ = b.changeTopology(func(*change) error { return nil }) }

func checkEntrance(x *exchange, name string) error {
	switch {
	case x == nil:
		return exchangeError(name, errUndeclared)
	case x.spec.Load().Internal:
		return exchangeError(name, fmt.Errorf("%w publish: %w", ErrInvalid, seam.ErrInternal))
	}
	return nil
}

func (b *Broker) notePublished(x *exchange, p *seam.Publishing, routed bool) {
	x.published.Add(1)
	for _, extension := range b.host.extensions {
		if extension.Published != nil {
			var e entry
			b.applyTerms(&e, &p.Terms)
			extension.Published(seam.Message{Body: p.Body, Envelope: p.Envelope, Due: e.due, Attempt: 1, Priority: p.Priority, Shared: true}, routed)
		}
	}
}

// applyTerms gives a new entry its priority, its due time and its TTL.
func (b *Broker) applyTerms(e *entry, terms *seam.Terms) {
	e.rank, e.expires = rank(terms.Priority), asTTL(terms.TTL)
	if terms.Delay > 0 {
		e.due = later(b.clock.wall(), int64(terms.Delay))
	} else if terms.At.Set && terms.At.Value > b.clock.wall() {
		e.due = terms.At.Value
		e.rank |= byWallClock
	}
}

// parcel is a message in the forms that its queues need.
type parcel struct {
	admission
	encoded    any // a []byte, for stored queues
	encodedEnv *seam.Envelope
}

func (p *parcel) share() {
	if _, ok := p.body.([]byte); ok {
		p.rank |= sharedBytes
	}
}

// encode readies the parcel for stored queues.
func (p *parcel) encode(b *Broker) (err error) {
	if err := b.journal.err(); err != nil {
		return err
	}
	p.encoded, p.encodedEnv, p.contentKey = p.body, p.env, b.journal.next()
	if _, ok := p.body.([]byte); !ok {
		p.encoded, p.encodedEnv, err = b.host.encodeWithin(p.body, p.env)
		p.rank |= sharedBytes
	}
	return err
}

func (p *parcel) copyFor(q *queue) admission {
	a := p.admission
	if q.stored {
		a.body, a.env = p.encoded, p.encodedEnv
	}
	return a
}

// distribute gives each queue its copy, and reports whether any still existed.
// Those that refuse are named in the error.
func (b *Broker) distribute(ctx context.Context, queues []*queue, p *parcel) (commit *batch, reached bool, err error) {
	var c chores
	var full []*queue
	var refusals []error
	note := func(refusal error) {
		if refusal != nil && errors.Is(refusal, ErrNotFound) {
			return
		}
		if reached = true; refusal != nil {
			refusals = append(refusals, refusal)
		}
	}
	oneCommit := p.encoded != nil && len(queues) > 1
	if oneCommit {
		b.journal.barrier.RLock()
	}
	for _, q := range queues {
		q.lock()
		refusal := error(mustWait{})
		if q.draining && b.host.handlerOf(ctx) == nil {
			refusal = errShuttingDown // it began after the publish did, and may be over
		} else if q.blocked.Len() == 0 || p.replace || p.keepFirst { // no overtaking those who wait
			refusal = q.admit(p.copyFor(q))
		}
		if refusal != nil && errors.Is(refusal, ErrFull) {
			q.warn(&q.warnings.refusal, "warren: a full queue is refusing publishes", "error", refusal)
		}
		q.release(&c)
		if refusal == (mustWait{}) {
			full = append(full, q)
		} else {
			note(refusal)
		}
	}
	if oneCommit {
		b.journal.barrier.RUnlock()
	}
	commit = c.commit
	c.run()
	for _, q := range full {
		note(q.waitToAdmit(ctx, p.copyFor(q)))
	}
	// A duplicate's answer is only as sure as the commit of the first.
	if p.encoded != nil && (len(full) > 0 || slices.ContainsFunc(refusals, isDuplicate)) {
		commit = cmp.Or(b.journal.pending(), commit)
	}
	if len(refusals) == 1 {
		return commit, true, refusals[0]
	}
	return commit, reached, errors.Join(refusals...)
}

func isDuplicate(err error) bool { return errors.Is(err, ErrDuplicate) }

// offerToRest finishes the fan-out of a typed body on a direct route.
func offerToRest[T any](ctx context.Context, b *Broker, queues []*queue, body T, e *entry) (err error) {
	var rest []*queue
	for _, q := range queues {
		if !offer(q, body, e, nil) {
			rest = append(rest, q)
		}
	}
	if rest != nil {
		p := parcel{admission: admission{entry: *e}}
		p.body = body
		_, _, err = b.distribute(ctx, rest, &p)
	}
	return err
}
