package warren

import (
	"cmp"
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
	"github.com/warren/warren/internal/wheel"
)

// This file has the adapter's methods for [bridge.Inspector], which documents them.

var listedPlaces = [...]place{
	bridge.InFlight: inFlight, bridge.Ready: ready, bridge.BehindGroup: groupWaiting,
	bridge.Held: delayed, bridge.Parked: dead, bridge.Staged: staged,
}

// locate checks a position, which may come from a link.
func (a adapter) locate(name string, p bridge.Position) (*queue, location, error) {
	q := a.b.queues.Get(name)
	switch {
	case q == nil:
		return nil, location{}, errs.Queue(name, ErrNotFound)
	case int(p.Place) >= len(listedPlaces) || p.Rank > math.MaxInt64 || p.Time < 0 || p.Time > wheel.Latest:
		return nil, location{}, errs.Queue(name, errs.Invalid("position", "no message can have it"))
	}
	return q, location{rank(p.Rank), p.Time, listedPlaces[p.Place]}, nil
}

func (a adapter) List(queue string, after bridge.Position, n int, visit func(*bridge.Waiting)) (last bridge.Position, more bool, err error) {
	q, from, err := a.locate(queue, after)
	if err != nil {
		return after, false, err
	}
	if from.place == inFlight {
		last, more = q.listInFlight(after, n, visit)
		return last, more, nil
	}
	const mostBytes = 1 << 20 // to read from disk
	v, bytes := viewer{q: q, visit: func(s *sighting) { visit(&s.Waiting) }}, 0
	if last, n = after, min(n, scanLength); q.store.isOn() {
		v.later = make([]sighting, 0, n) // so that it does not grow under the lock
	}
	q.lock()
	q.following(from, n+1, func(e *entry) bool {
		if more = v.count == n || bytes >= mostBytes; more {
			return false
		}
		v.add(e, from.place)
		if last = positionOf(e, from.place); q.store.isOn() {
			bytes += e.size()
		}
		return true
	})
	q.unlock(nil)
	runtime.Gosched() // whoever waited for the lock is next on this processor, and a search would keep that for long
	return last, more, v.finish()
}

func positionOf(e *entry, p place) bridge.Position {
	at := bridge.Position{Place: bridge.Place(slices.Index(listedPlaces[:], p)), Rank: uint64(e.rank)}
	if p == delayed {
		at.Time = e.due
	}
	return at
}

// following yields the entries after a location in its place, or at least n of them.
func (q *queue) following(at location, n int, yield func(*entry) bool) {
	switch at.place {
	case ready:
		if q.ready.newestFirst {
			q.ready.before(at.rank, yield)
		} else {
			q.ready.after(at.rank, yield)
		}
	case groupWaiting:
		q.groups.waiting.after(at.rank, yield)
	case dead:
		q.deadLetters.after(at.rank, func(l *letter) bool { return yield(&l.entry) })
	case delayed:
		for _, e := range q.delays.after(at, n) {
			if !yield(&e) {
				return
			}
		}
	case staged:
		for _, e := range q.store.staged.From(uint64(at.rank) + 1) {
			if !yield(e) {
				return
			}
		}
	case away, inFlight:
	}
}

// listInFlight leaves out the bodies, which their handlers may be changing.
func (q *queue) listInFlight(after bridge.Position, n int, visit func(*bridge.Waiting)) (last bridge.Position, more bool) {
	var all []bridge.Waiting
	q.lock()
	most := bridge.MostInFlight + int(q.consumers.takers.Load()) // workers' leases may be out of order
	for f := q.leases.all.First(); f != nil && len(all) < most; f = q.leases.all.After(f) {
		var w bridge.Waiting
		q.describeWaiting(&f.entry, inFlight, &w)
		w.Body, w.Position.Time = nil, f.since*int64(time.Second)
		all = append(all, w)
	}
	q.unlock(nil)
	compare := func(a, b bridge.Position) int {
		return cmp.Or(cmp.Compare(a.Time, b.Time), cmp.Compare(a.Rank, b.Rank))
	}
	slices.SortFunc(all, func(a, b bridge.Waiting) int { return compare(a.Position, b.Position) })
	all = slices.DeleteFunc(all[:min(len(all), bridge.MostInFlight)], func(w bridge.Waiting) bool { return compare(w.Position, after) <= 0 })
	for i := range min(n, len(all)) {
		visit(&all[i])
		after = all[i].Position
	}
	return after, len(all) > n
}

func (a adapter) Look(queue string, at bridge.Position, visit func(*bridge.Waiting)) error {
	q, where, err := a.locate(queue, at)
	if err != nil {
		return err
	}
	v := viewer{q: q, visit: func(s *sighting) { visit(&s.Waiting) }}
	q.lock()
	if e, p := q.look(where); e != nil {
		v.add(e, p)
	}
	q.unlock(nil)
	if v.count == 0 { // it keeps its rank in flight
		q.listInFlight(bridge.Position{}, bridge.MostInFlight, func(w *bridge.Waiting) {
			if w.Position.Rank == at.Rank {
				visit(w)
			}
		})
	}
	return v.finish()
}

func (a adapter) HasIndex(queue string) bool {
	q := a.b.queues.Get(queue)
	if q == nil {
		return false
	}
	q.lock()
	defer q.unlock(nil)
	return q.ids.built
}

func (a adapter) Parked(queue string) int {
	q := a.b.queues.Get(queue)
	if q == nil {
		return 0
	}
	q.lock()
	defer q.unlock(nil)
	return q.deadLetters.parked.Len() + q.deadLetters.rerouting.Len()
}

func (a adapter) CancelAll(ctx context.Context, queue, id string) (int, error) {
	return a.b.cancel(ctx, queue, id)
}

func (a adapter) RedriveChosen(ctx context.Context, queue string, chosen func(*bridge.Waiting) bool, ids ...string) (int, error) {
	return a.b.redrive(ctx, queue, ids, chosen)
}

func (a adapter) DiscardChosen(ctx context.Context, queue string, chosen func(*bridge.Waiting) bool) (int, error) {
	s, err := a.b.selectLetters(ctx, queue, nil, chosen)
	if err != nil {
		return 0, err
	}
	return s.discard(ctx)
}

func (a adapter) Inject(ctx context.Context, p *message.Publishing) ([]string, error) {
	env, sealed := p.Envelope, *p
	o := publishOptions{terms: p.Terms, id: env.ID, group: env.Group, headers: env.Headers, details: env.Details}
	o.makeRoom(0) // so that they are checked
	data, _ := p.Body.([]byte)
	sealed.Envelope = o.room
	if err := cmp.Or(o.seal(sealed.Envelope, env.Exchange, env.Key), a.b.bus.coder.CheckSize(len(data))); err != nil {
		return nil, err
	}
	in := injection{b: a.b, given: env.Read()}
	err := a.b.bus.publishBy(ctx, &sealed, &in)
	slices.Sort(in.took)
	return in.took, err
}

// injection is the last step of a publish that notes who took it. It comes after
// the hooks, which may change the route.
type injection struct {
	b     *Broker
	given *message.Details // with the further keys, which hooks do not pass on
	took  []string
}

func (in *injection) Publish(ctx context.Context, p *message.Publishing) error {
	var queues []*queue
	routed := *p
	routed.Envelope = p.Envelope.Fork()
	routed.Envelope.Details.CC, routed.Envelope.Details.BCC = in.given.CC, in.given.BCC
	if r := in.b.routeOf(&routed); r != nil && len(r.queues) > 0 {
		queues, routed.Queues = r.queues, spec.Some([]string{})
		for _, q := range queues {
			routed.Queues.Value = append(routed.Queues.Value, q.name)
		}
	}
	commit, err := in.b.send(ctx, &routed, true, nil)
	unstored := commit.Wait(context.WithoutCancel(ctx)) // a full queue may have used up ctx
	refused := make(map[string]bool)
	for _, answer := range answersIn(err) {
		var of *errs.QueueError
		if !errors.As(answer, &of) {
			return err
		}
		refused[of.Name] = true
	}
	for _, q := range queues {
		if !refused[q.name] && (unstored == nil || !q.store.isOn()) {
			in.took = append(in.took, q.name)
		}
	}
	return errors.Join(err, unstored)
}

// answersIn takes apart the error of a publish, which has one for each queue that refused.
func answersIn(err error) []error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && errors.As(err, new(*errs.QueueError)) {
		return slices.Clone(joined.Unwrap())
	}
	if err == nil {
		return nil
	}
	return []error{err}
}
