package warren

import (
	"cmp"
	"context"
	"errors"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/handler"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

// send routes a message and gives it to each queue. The commit, if there is one,
// is what stores it. A typed publish behind the default exchange needs its queue
// to exist; one over AMQP does not. request is the Call that sends it, or nil.
func (b *Broker) send(ctx context.Context, p *message.Publishing, typed bool, request *call) (*journal.Commit, error) {
	env := p.Envelope
	for _, x := range b.bus.extensions {
		if x.Fault != nil && !p.Forwarded {
			if err := x.Fault(); err != nil {
				return nil, err
			}
		}
	}
	if env.IsReply() {
		return nil, b.reply(p)
	}
	for first := true; ; first = false {
		r := b.settledRouteOf(p)
		if r == nil {
			return nil, checkPublishable(nil, env.Exchange)
		}
		if err := checkPublishable(r.exchange, env.Exchange); err != nil && !p.Forwarded {
			return nil, err
		}
		copies := publication{arrival: arrival{call: request, run: p.Run, replace: p.Replace, keepFirst: p.KeepFirst, kept: p.Kept, scheduled: p.Delay > 0 || p.At.Set}}
		copies.body, copies.env = p.Body, env
		copies.applyTerms(&p.Terms, &b.bus.clock)
		if err := b.awaitRoom(ctx, r, typed); err != nil {
			return nil, err
		}
		if r.stored {
			if err := copies.encode(b); err != nil {
				return nil, err
			}
		}
		if first && !p.Forwarded {
			b.notePublished(r.exchange, p, len(r.queues) > 0)
		}
		switch {
		case len(r.queues) == 0 && env.Exchange == "" && typed:
			r.exchange.unroutable.Add(1)
			return nil, errs.Queue(env.Key, errs.ErrUndeclared)
		case len(r.queues) == 0:
			return nil, r.exchange.unrouted(env.Key, p.Mandatory, &b.bus.log)
		case len(r.queues) > 1:
			copies.share()
		case typed && !r.stored && offerArrival(r.queues[0], &copies.arrival):
			return nil, nil
		}
		if commit, reached, err := b.distribute(ctx, r.queues, &copies); reached {
			return commit, err
		}
		// Its queues were deleted on the way. That is over once the topology's lock is free.
		_ = b.changeTopology(func(*change) error { return nil })
	}
}

// awaitRoom applies the limits of the whole broker. An AMQP publisher has waited
// for memory already, since it might never hear of a refusal.
func (b *Broker) awaitRoom(ctx context.Context, r *route, typed bool) error {
	if r.stored {
		if err := cmp.Or(b.journal.Throttle(ctx), b.journal.Err()); err != nil {
			return err
		}
	}
	if typed && len(r.queues) > 0 {
		return b.checkMemory()
	}
	return nil
}

// settledRouteOf is routeOf for a caller who holds no lock. A walk that finds no queue
// may have seen a part of the topology from before an Apply, and a part from after.
func (b *Broker) settledRouteOf(p *message.Publishing) *route {
	r := b.routeOf(p)
	if r != nil && len(r.queues) == 0 && (b.applying.Load() > 0 || b.version.Load() != r.version) {
		b.topology.Lock()
		defer b.topology.Unlock()
		return b.routeOf(p)
	}
	return r
}

// routeOf returns nil if p needs an exchange that does not exist.
func (b *Broker) routeOf(p *message.Publishing) *route {
	env := p.Envelope
	if !p.Queues.Set {
		return b.route(env.Exchange, env.Key, env)
	}
	r := &route{exchange: cmp.Or(b.exchanges.Get(env.Exchange), b.defaultExchange)}
	for _, name := range p.Queues.Value {
		if q := b.queues.Get(name); q != nil {
			r.queues = append(r.queues, q)
		}
	}
	r.stored = anyStored(r.queues)
	return r
}

func (b *Broker) notePublished(x *exchange, p *message.Publishing, routed bool) {
	x.published.Add(1)
	for _, extension := range b.bus.extensions {
		if extension.Published != nil {
			var e entry
			e.applyTerms(&p.Terms, &b.bus.clock)
			extension.Published(message.Message{Body: p.Body, Envelope: p.Envelope, Due: e.due, Attempt: 1, Priority: p.Priority, Shared: true}, routed)
		}
	}
}

// applyTerms gives a new entry its priority, its due time and its TTL.
func (e *entry) applyTerms(terms *message.Terms, c *clock.Clock) {
	e.rank, e.expires = rank(terms.Priority), asTTL(terms.TTL)
	if terms.Run != nil {
		e.due = terms.Run.Due
	} else if terms.Delay > 0 {
		e.due = clock.Later(c.Wall(), int64(terms.Delay))
	} else if terms.At.Set && terms.At.Value > c.Wall() {
		e.due = terms.At.Value
		e.rank |= byWallClock
	}
}

// publication is a message in the forms that its queues need.
type publication struct {
	arrival
	encoded    any // a []byte, for stored queues
	encodedEnv *message.Envelope
}

// share notes that more than one queue will hold the body.
func (p *publication) share() {
	if _, ok := p.body.([]byte); ok {
		p.rank |= sharedBytes
	}
}

// encode readies the publication for stored queues.
func (p *publication) encode(b *Broker) (err error) {
	p.encoded, p.encodedEnv, p.contentKey = p.body, p.env, b.journal.Next()
	if _, ok := p.body.([]byte); !ok {
		p.encoded, p.encodedEnv, err = b.bus.coder.EncodeStored(p.body, p.env)
		p.rank |= sharedBytes
	}
	return err
}

func (p *publication) copyFor(q *queue) arrival {
	a := p.arrival
	if q.store.isOn() {
		a.body, a.env = p.encoded, p.encodedEnv
	}
	return a
}

// distribute gives each queue its copy, and reports whether any still existed.
// Those that refuse are named in the error.
func (b *Broker) distribute(ctx context.Context, queues []*queue, p *publication) (commit *journal.Commit, reached bool, err error) {
	var after afterUnlock
	var full []*queue
	var refusals []error
	note := func(refusal error) {
		if refusal == nil {
			reached = true
		} else if !errors.Is(refusal, ErrNotFound) {
			reached, refusals = true, append(refusals, refusal)
		}
	}
	admitAll := func() {
		for _, q := range queues {
			if refusal := b.admit(ctx, q, p, &after); refusal == errMustWait {
				full = append(full, q)
			} else {
				note(refusal)
			}
		}
	}
	if p.encoded != nil && len(queues) > 1 {
		b.journal.Atomically(admitAll)
	} else {
		admitAll()
	}
	commit = after.commit
	after.run()
	for _, q := range full {
		b.pauseRun(p.run, func() { note(q.limits.waitToAdmit(ctx, p.copyFor(q))) })
	}
	if p.encoded != nil && len(full) > 0 {
		commit = journal.Both(commit, b.journal.Pending())
	}
	if len(refusals) == 1 {
		return commit, true, refusals[0]
	}
	return commit, reached, errors.Join(refusals...)
}

func (b *Broker) admit(ctx context.Context, q *queue, p *publication, after *afterUnlock) error {
	q.lock()
	defer q.unlock(after)
	if q.draining && b.bus.handlers.CallOf(ctx) == nil {
		return handler.ErrShuttingDown // it began after the publish did, and may be over
	}
	if q.limits.blocked.Len() > 0 && !p.replace && !p.keepFirst {
		return errMustWait // behind those who are waiting
	}
	if err := q.store.err(); err != nil {
		return err
	}
	a := p.copyFor(q)
	a.withdrawable = !a.replace
	err := q.limits.admit(a)
	if a.keepFirst && isDuplicate(err) {
		q.after.commit = q.store.pending() // the answer is only as sure as the commit of the first
	}
	return q.limits.noteRefusal(err)
}

func isDuplicate(err error) bool { return errors.Is(err, ErrDuplicate) }
