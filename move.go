package warren

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/internal/seam"
)

// move is one attempt to pass a dead letter from an outbox to its targets.
type move struct {
	letter
	from         *queue
	only         *queue // the target whose lane it heads; nil if it follows its route
	version      uint64 // of the topology, from before anything was looked up
	hasElders    bool   // other letters may be waiting for its targets
	routed       bool   // the queue still has a dead-letter route
	likeRabbitMQ bool   // a letter that closes a cycle is dropped
	careless     bool   // and so is one that cannot be placed

	route          *route // if it holds for every letter with this key
	followers      int    // letters that went along with it
	placed, cycles int
	full           []*queue // the targets that had no room
	tooSmall       []*queue // and those that will have none until they are updated
	obstacle       error
}

func (m *move) run(c *chores) {
	q, b := m.from, m.from.broker
	var targets []*queue
	if m.only != nil {
		targets = []*queue{m.only}
	} else if m.routed {
		r := b.routeOrNowhere(m.env.Exchange, m.env.Key, m.env)
		if r.isSimple() && !m.hasElders && !q.stored && m.isSimple(&m.letter, r) && forward(&m.letter, r) {
			m.forwardMore(r, c)
			return
		}
		if targets = r.queues; r.byKey {
			m.route = r
		}
	}
	if m.parking == nil {
		m.unbox()
	}
	var p parcel
	p.rank, p.body, p.env = m.rank.asPublished(), m.body, m.env
	if anyStored(targets) {
		m.obstacle = p.encode(b)
	}
	if len(targets) > 1 || m.parking != nil {
		p.share()
	}
	if p.encoded != nil || q.stored {
		b.journal.barrier.RLock()
		defer b.journal.barrier.RUnlock()
	}
	for _, target := range targets {
		if m.likeRabbitMQ && closesCycle(m.env.Details.Deaths, target.name) {
			m.cycles++
		} else if m.obstacle == nil && !m.hasServed(target) {
			m.offerTo(target, p.copyFor(target), c)
		}
	}
	q.mu.Lock()
	if m.only != nil {
		m.finishInLane()
	} else {
		m.finish(targets, c)
	}
	q.release(c)
}

func (l *letter) hasServed(target *queue) bool {
	return l.parking != nil && slices.Contains(l.parking.served, target.name)
}

// isSimple reports whether l needs nothing but a place in the inbox of r's queue.
func (m *move) isSimple(l *letter, r *route) bool {
	d := l.env.Details
	return l.ticket == nil && l.cause == nil && l.parking == nil && l.env.Exchange == r.bare.Exchange && l.env.Key == r.bare.Key &&
		d.HasOneKey() && (!m.likeRabbitMQ || !closesCycle(d.Deaths, r.queues[0].name))
}

func forward(l *letter, r *route) bool {
	e := entry{rank: l.rank.asPublished(), content: content{body: l.body, env: l.env}}
	return offer(r.queues[0], struct{}{}, &e, nil)
}

// forwardMore follows a simple letter with those like it, for one hold of the
// lock. A delay queue's messages expire by the thousand.
func (m *move) forwardMore(r *route, c *chores) {
	q, o := m.from, &m.from.outbox
	q.mu.Lock()
	batch := o.batch[:0]
	for len(batch) < runLength && o.fresh.Len() > 0 && q.broker.version.Load() == m.version {
		if _, next := o.fresh.Front(); !m.isSimple(next, r) {
			break
		}
		_, l := o.fresh.Pop()
		batch = append(batch, l)
	}
	sent := 0
	if len(batch) > 0 {
		q.mu.Unlock()
		for sent < len(batch) && forward(&batch[sent], r) {
			sent++
		}
		q.mu.Lock()
	}
	for _, l := range slices.Backward(batch[sent:]) {
		q.indexLate(&l.content)
		l.moveTo(outgoing)
		o.fresh.PushFront(uint64(l.rank), l)
	}
	clear(batch)
	o.batch, o.length, m.followers = batch, o.length-1-sent, sent
	q.counts.deadLettered += uint64(1 + sent)
	q.release(c)
}

func (m *move) wouldOvertake(target *queue) bool {
	m.from.mu.Lock()
	defer m.from.mu.Unlock()
	return m.from.outbox.lanes.Get(target) != nil
}

func (m *move) offerTo(target *queue, a admission, c *chores) {
	overtakes := m.hasElders && m.only == nil && m.wouldOvertake(target)
	target.lock()
	defer target.release(c)
	var err error
	if overtakes && !target.neverFits(&a.content) {
		m.full = append(m.full, target) // its elders are watching
		return
	}
	if m.cause.passes(target) && !m.careless && target.gone == nil && target.killsOnArrival(&a.entry) {
		err = mustWait{}
	} else {
		if m.cause != nil && (target.rules.MaxLength.Set || target.rules.MaxBytes.Set || target.rules.MessageTTL.Set) {
			a.ticketed().cause = m.cause
		}
		a.unconfirmed = m.careless
		err = target.admit(a)
	}
	switch {
	case err == nil, errors.Is(err, ErrFull) && target.rules.Overflow == seam.RefuseAndDeadLetter:
		m.placed++
	case errors.Is(err, ErrClosed):
		m.obstacle = err
	case errors.Is(err, ErrNotFound), m.careless:
	case errors.Is(err, errNeverFits):
		m.tooSmall = append(m.tooSmall, target)
	default:
		m.full = append(m.full, target)
		target.watch.add(m.from, target)
	}
}

func (m *move) finish(targets []*queue, c *chores) {
	closed := errors.Is(m.obstacle, ErrClosed)
	switch {
	case (m.placed > 0 || m.parking != nil && len(m.parking.served) > 0) && m.full == nil && m.tooSmall == nil && m.obstacle == nil:
		m.leave(&m.from.counts.deadLettered)
	case m.careless && !closed, m.cycles > 0 && m.cycles == len(targets), m.from.wasDeleted():
		m.leave(&m.from.counts.dropped)
	default:
		l, waitsFor := m.letter, m.full
		if m.from.spec.DeadLettersAtLeastOnce() {
			waitsFor = nil // it waits for the clock, and later letters may pass it
			m.from.retryLettersLater()
		}
		m.keep(&l, targets, waitsFor)
		m.noteRoute()
		if m.from.outbox.park(&l); !closed {
			m.warnOnce(c)
		}
	}
}

// noteRoute keeps the route of the oldest letter, which a change is compared with.
func (m *move) noteRoute() {
	routes, to := &m.from.outbox.routes, Route{m.env.Exchange, m.env.Key}
	if _, known := routes.Lookup(to); !known || m.route == nil {
		routes.Put(to, m.route)
	}
}

func (m *move) finishInLane() {
	o := &m.from.outbox
	l, waitsFor := o.trying, m.parking.waitsFor
	if o.trying = nil; m.placed > 0 {
		o.leaveLane(l, m.only)
		o.eased.Add(m.only)
		waitsFor = slices.DeleteFunc(slices.Clone(waitsFor), func(q *queue) bool { return q == m.only })
	}
	switch {
	case len(waitsFor) == 0 && !m.parking.stuck:
		o.parked.Remove(uint64(m.rank))
		m.leave(&m.from.counts.deadLettered)
	case m.from.wasDeleted():
		e := o.remove(m.rank)
		m.from.counts.dropped++
		m.from.forget(&e.content)
	default:
		m.keep(l, []*queue{m.only}, waitsFor)
		l.moveTo(outgoing)
	}
}

func (q *queue) wasDeleted() bool { return errors.Is(q.gone, ErrNotFound) && !q.expiry.expired }

func (m *move) leave(count *uint64) {
	*count++
	m.from.outbox.length--
	m.from.forget(&m.content)
}

// keep readies l, which is the move's letter, to wait.
func (m *move) keep(l *letter, tried, waitsFor []*queue) {
	q, p := m.from, &parking{waitsFor: waitsFor, stuck: m.tooSmall != nil || m.only != nil && m.parking.stuck}
	if m.parking != nil {
		p.served = slices.Clip(m.parking.served) // the store may be reading it
	}
	for _, target := range tried {
		if m.placed > 0 && !slices.Contains(m.full, target) && !slices.Contains(m.tooSmall, target) && !m.hasServed(target) {
			p.served = append(p.served, target.name)
		}
	}
	if l.parking = p; m.parking == nil || m.placed > 0 {
		q.storeParked(l)
	}
	q.indexLate(&l.content)
	if q.broker.stranded.add(q); q.broker.version.Load() != m.version {
		q.outbox.mustReroute = true
	}
}

func (m *move) warnOnce(c *chores) {
	q := m.from
	if q.outbox.warned {
		return
	}
	q.outbox.warned = true
	reason := cmp.Or(m.obstacle, errors.New("its route leads to no queue"))
	if refusing := slices.Concat(m.tooSmall, m.full); len(refusing) > 0 {
		reason = fmt.Errorf("queue %q has no room for it", refusing[0].name)
	}
	c.warn(q.broker, "warren: keeping a dead letter until its target can take it; further ones from this queue are not logged",
		"queue", q.name, "exchange", m.env.Exchange, "key", m.env.Key, "reason", reason)
}
