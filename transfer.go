package warren

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// transfer is one attempt to move letters that have the same targets. It holds one
// queue's lock at a time: the source's in begin, each target's in offerTo, and the
// source's again in finish. In between its letters are in no queue's lists, so it
// alone may touch them, but not their tickets.
type transfer struct {
	from     *deadLetters
	rules    *spec.Behavior // the source's
	version  uint64         // of the topology, from before the targets were looked up
	targets  []*queue
	hasLine  []bool // for each target: older letters wait for it
	fromLine bool   // the one letter heads the one target's line, and does not follow its route
	route    *route // if it holds for every letter with this key
	attempts []attempt
}

var transfers = sync.Pool{New: func() any { return new(transfer) }}

// mayHandOverCell reports whether the one copy of a letter, which moves with others, may
// take over its cell. A rare letter would keep a whole block alive, and the source
// needs a body that it has weighed.
func (c *content) mayHandOverCell(together int) bool {
	data, _ := c.data()
	return together >= segmentLength/4 && data == ""
}

// attempt is a letter in a transfer, and how it fared.
type attempt struct {
	letter
	copies         publication
	placed, cycles int
	full           []*queue // the targets that had no room
	tooSmall       []*queue // and those that will have none until they are updated
	obstacle       error
}

// begin fills t with the next letters, or else ends the forwarding.
func (d *deadLetters) begin(t *transfer) bool {
	q := d.q
	var next *letter
	var target *queue
	if d.mayForward() {
		next, target = d.next()
	}
	if next == nil || next.isCold() {
		d.forwarding, d.lastDeath = false, recordedDeath{}
		if d.length == 0 {
			d.routes = compact.Map[Route, *route]{}
		}
		return false
	}
	first := d.take(next, target)
	t.from, t.rules, t.version, t.fromLine = d, q.rules, q.broker.version.Load(), target != nil
	if q.rules.DeadLetterExchange.Set {
		first.readdress(q.rules) // also from a line, since the store has its first address
	}
	if t.fromLine {
		t.targets = []*queue{target}
	} else if q.rules.DeadLetterExchange.Set {
		r := d.routeTo(first.env.Exchange, first.env.Key, first.env)
		t.targets = r.queues
		if r.byKey {
			t.route = r
		}
	}
	for _, target := range t.targets {
		t.hasLine = append(t.hasLine, !t.fromLine && d.lines.Get(target) != nil)
	}
	t.take(first)
	// A delay queue's messages expire by the thousand, and share each hold of a lock.
	for t.route != nil && first.parking == nil && d.fresh.Len() > 0 && len(t.attempts) < segmentLength {
		if _, next = d.fresh.Front(); next.isCold() {
			break
		}
		next.readdress(q.rules)
		if next.parking != nil || next.env.Exchange != first.env.Exchange || next.env.Key != first.env.Key || !next.env.Details.HasOneKey() {
			break
		}
		_, l := d.fresh.Pop()
		t.take(l)
	}
	return true
}

func (t *transfer) take(l letter) {
	l.moveTo(away)
	t.attempts = append(t.attempts, attempt{letter: l})
}

// run gives each target its copies, and the source the results, in one commit.
func (t *transfer) run(after *afterUnlock) {
	q := t.from.q
	stored := anyStored(t.targets)
	for i := range t.attempts {
		a := &t.attempts[i]
		if stored || len(t.targets) > 1 || !a.mayHandOverCell(len(t.attempts)) {
			a.unbox()
		}
		a.copies.rank, a.copies.body, a.copies.env = a.rank.asPublished(), a.body, a.env
		if len(t.targets) > 1 || a.parking != nil {
			a.copies.share()
		}
		if stored {
			a.obstacle = a.copies.encode(q.broker)
		}
	}
	q.broker.journal.Atomically(func() {
		for i, target := range t.targets {
			target.lock()
			for j := range t.attempts {
				t.offerTo(target, &t.attempts[j], &t.hasLine[i])
			}
			target.unlock(after)
		}
		q.lock()
		defer q.unlock(after)
		for i := range t.attempts {
			t.finish(&t.attempts[i])
		}
	})
	clear(t.attempts)
	*t = transfer{attempts: t.attempts[:0], hasLine: t.hasLine[:0]}
}

// offerTo is called under the target's lock.
func (t *transfer) offerTo(target *queue, a *attempt, hasLine *bool) {
	if t.rules.DropCycles && closesCycle(a.env.Details.Deaths, target.name) {
		a.cycles++
		return
	}
	if a.obstacle != nil || a.hasServed(target) {
		return
	}
	copied := a.copies.copyFor(target)
	dropsUnplaced := t.rules.DropUnplaced && !a.hasCrashed()
	copied.unconfirmed = dropsUnplaced
	if target.name == spec.DelayQueue {
		copied.due = target.clock.Wall() + int64(askedDelay(a.env))
	}
	if *hasLine && !target.limits.neverFits(&copied.content) {
		a.full = append(a.full, target) // it may not overtake, and the older ones are watching
		return
	}
	err := errMustWait
	if wouldSpin := a.cause.passes(target) && !t.rules.DropUnplaced && killsOnArrival(target, &copied.entry); !wouldSpin {
		if a.cause != nil && (target.rules.Limited() || target.rules.MessageTTL.Set) {
			copied.ticketed().cause = a.cause
		}
		err = target.limits.admit(copied)
	}
	switch {
	case err == nil, errors.As(err, new(deadLettered)):
		a.placed++
		if target.rules.Limited() {
			target.consumers.dispatch() // which may make room for the next
		}
	case errors.Is(err, ErrClosed):
		a.obstacle = err
	case errors.Is(err, ErrNotFound), dropsUnplaced:
	case errors.Is(err, errNeverFits):
		a.tooSmall = append(a.tooSmall, target)
	default:
		a.full, *hasLine = append(a.full, target), !t.rules.RetryLetters
		target.limits.watch(t.from.q)
	}
}

// finish lets a letter go, or parks it. It is called under the source's lock.
func (t *transfer) finish(a *attempt) {
	d, q := t.from, t.from.q
	if t.fromLine {
		t.finishInLine(a)
		return
	}
	closed := a.obstacle != nil && errors.Is(a.obstacle, ErrClosed)
	servedAny := a.placed > 0 || a.parking != nil && len(a.parking.served) > 0
	switch {
	case servedAny && a.full == nil && a.tooSmall == nil && a.obstacle == nil:
		a.handOverCell()
		d.leave(&a.entry, &q.counts.deadLettered)
	case t.rules.DropUnplaced && !closed && !a.hasCrashed(), a.cycles > 0 && a.cycles == len(t.targets), q.isDeleted():
		d.leave(&a.entry, &q.counts.dropped)
	default:
		l, waitsFor := new(letter), a.full
		a.unbox()
		*l = a.letter
		if t.rules.RetryLetters {
			waitsFor = nil
			d.retryLater()
		}
		t.keep(l, a, waitsFor)
		d.park(l)
		// The route of the oldest letter is what a change of topology is compared with.
		to := Route{a.env.Exchange, a.env.Key}
		if _, known := d.routes.Lookup(to); !known || t.route == nil {
			d.routes.Put(to, t.route)
		}
		if !closed && !d.warned && !a.hasCrashed() {
			d.warned = true
			q.warn("warren: keeping a dead letter until its target can take it; further ones from this queue are not logged",
				"exchange", to.Exchange, "key", to.Key, "reason", a.whyParked())
		}
	}
}

func (t *transfer) finishInLine(a *attempt) {
	d, q, target := t.from, t.from.q, t.targets[0]
	l, waitsFor := d.offered, a.parking.waitsFor
	d.offered = nil
	if a.placed > 0 {
		d.leaveLine(l, target)
		waitsFor = slices.DeleteFunc(slices.Clone(waitsFor), func(q *queue) bool { return q == target })
	}
	switch {
	case len(waitsFor) == 0 && !a.parking.stuck:
		d.parked.Remove(uint64(a.rank))
		d.leave(&a.entry, &q.counts.deadLettered)
	case q.isDeleted():
		e := d.remove(a.rank)
		q.counts.dropped++
		q.forget(&e)
	default:
		t.keep(l, a, waitsFor)
		l.moveTo(dead)
	}
}

func (d *deadLetters) leave(e *entry, count *uint64) {
	*count++
	d.length--
	d.q.forget(e)
}

// keep readies l, which is the letter of a, to wait.
func (t *transfer) keep(l *letter, a *attempt, waitsFor []*queue) {
	q := t.from.q
	l.parking = &parking{waitsFor: waitsFor, stuck: a.tooSmall != nil || t.fromLine && a.parking.stuck}
	if a.parking != nil {
		l.parking.served = slices.Clip(a.parking.served) // the store may be reading it
	}
	for _, target := range t.targets {
		refused := slices.Contains(a.full, target) || slices.Contains(a.tooSmall, target)
		if a.placed > 0 && !refused && !a.hasServed(target) {
			l.parking.served = append(l.parking.served, target.name)
		}
	}
	if a.parking == nil || a.placed > 0 {
		q.store.park(l)
	}
	q.ids.add(&l.content) // the index may have been built during the transfer
	q.pager.consider(&l.content)
	q.broker.stranded.Add(q)
	if q.broker.version.Load() != t.version {
		t.from.mustReroute = true
	}
}

func (a *attempt) whyParked() error {
	if refusing := slices.Concat(a.tooSmall, a.full); len(refusing) > 0 {
		return fmt.Errorf("queue %q has no room for it", refusing[0].name)
	}
	return cmp.Or(a.obstacle, errors.New("its route leads to no queue"))
}

// closesCycle reports whether RabbitMQ would drop a dead letter bound for
// target: it has died there before, and nobody has rejected it since.
func closesCycle(deaths []message.Death, target string) bool {
	for _, d := range deaths {
		if d.Reason == string(Rejected) {
			return false
		}
		if d.Queue == target {
			return true
		}
	}
	return false
}

// trail lists queues in which an arrival caused a death at once, by overflow or
// a TTL of 0. A letter that did the same again in one of them would spin.
type trail struct {
	queue  *queue
	before *trail
}

func (t *trail) passes(q *queue) bool {
	for t != nil && t.queue != q {
		t = t.before
	}
	return t != nil
}

func (c *content) trail() *trail {
	if c.ticket == nil {
		return nil
	}
	return c.ticket.cause
}

// killsOnArrival reports whether e, by entering q, would make itself or another die.
func killsOnArrival(q *queue, e *entry) bool {
	if q.gone != nil {
		return false
	}
	q.limits.countExactly()
	if asTTL(q.rules.MessageTTL) == nowOrNever {
		q.consumers.dispatch()
		return q.halted() || !q.consumers.mayHaveTaker() || !q.groups.isFree(e.env.Group)
	}
	return q.limits.isOver(1, e.size())
}
