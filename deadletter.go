package warren

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
	"github.com/warren/warren/internal/wheel"
)

// Death counts the times that a message died in one queue for one reason.
type Death struct {
	Queue, Exchange, Key string // where it died, and how it had come there
	Reason               Reason
	Error                string // the handler's last error
	Count                int
	Time                 time.Time
}

// Reason is why a message died.
type Reason string

// The reasons. All but the last are RabbitMQ's.
const (
	Rejected      Reason = "rejected"
	Expired       Reason = "expired"
	MaxLen        Reason = "maxlen"
	DeliveryLimit Reason = "delivery_limit" // out of retries
	QueueExpired  Reason = "queue_expired"
)

// deadLetters holds the messages that died in a queue, until their targets have
// them. A message dies in add, under the queue's lock. After the unlock one
// goroutine at a time runs forward, which moves letters by a [transfer]. Each
// target gets them in order of death.
type deadLetters struct {
	q          *queue
	length     int // those in a transfer too
	forwarding bool
	warned     bool

	fresh  fifo.List[letter]  // not tried yet
	parked fifo.List[*letter] // tried, and some target was full or there was none

	lines    compact.Map[*queue, *fifo.List[*letter]] // for each full target, the parked letters that wait for it
	withRoom compact.Set[*queue]                      // targets with a line that may have room now
	offered  *letter                                  // is parked, but a transfer is offering it to one of those

	// After a change of topology, parked letters are routed again.
	routes      compact.Map[Route, *route] // as they were; nil where the key alone does not decide
	rerouting   fifo.List[*letter]
	mustReroute bool
	rerouted    bool  // a round has run since fresh was last empty
	retryAt     int64 // under RetryLetters, when the next round starts; zero: never

	lastDeath recordedDeath
}

type letter struct {
	entry
	cause   *trail
	parking *parking // nil until it has been tried
}

type parking struct {
	served   []string // the targets that have their copy
	waitsFor []*queue
	stuck    bool // some target is too small for it
}

func (l *letter) hasServed(target *queue) bool {
	return l.parking != nil && slices.Contains(l.parking.served, target.name)
}

// add lets an entry that has left its place die. With no dead-letter route it is
// dropped. cause is the trail of the dead letter whose arrival killed it, if one did.
func (d *deadLetters) add(e *entry, reason Reason, cause *trail) {
	d.addAt(d.q.clock.Wall(), e, reason, cause)
}

func (d *deadLetters) addAt(wall int64, e *entry, reason Reason, cause *trail) {
	q := d.q
	e.failCall(q.name, string(reason))
	if !q.rules.DeadLetterExchange.Set {
		q.counts.dropped++
		q.forget(&e.content)
		return
	}
	l := letter{entry: *e}
	if reason == MaxLen || e.expires == nowOrNever {
		l.cause = &trail{q, cause}
	}
	var lastError string
	if t := e.ticket; t != nil {
		lastError, t.firstRank, t.cause = t.lastError, 0, nil
		q.delays.dropWallExpiry(t)
	}
	l.env, l.due, l.expires = d.recordDeath(wall, e.env, reason, lastError), 0, 0
	d.push(&l)
}

func (d *deadLetters) push(l *letter) {
	d.q.rerank(&l.entry)
	l.moveTo(dead)
	d.fresh.Push(uint64(l.rank), *l)
	d.length++
}

// recordedDeath lets messages that share an envelope, and die together, share the next one too.
type recordedDeath struct {
	before, after *message.Envelope
	reason        Reason
	tick          int64
}

// recordDeath returns env with a death added, addressed to the dead-letter route.
func (d *deadLetters) recordDeath(wall int64, env *message.Envelope, reason Reason, lastError string) *message.Envelope {
	last, tick := &d.lastDeath, wall/wheel.Tick
	if last.before == env && last.reason == reason && last.tick == tick && lastError == "" {
		return last.after
	}
	after := env.Fork()
	details := after.Details
	death := message.Death{
		Queue: d.q.name, Exchange: env.Exchange, Key: env.Key, Reason: string(reason), Error: lastError,
		Count: 1, Time: time.Unix(0, wall), CC: details.CC, Expiration: details.Expiration, First: len(details.Deaths) == 0,
	}
	history := append(make([]message.Death, 1, len(details.Deaths)+1), details.Deaths...)
	details.LastExchange = spec.Optional[string]{}
	same := func(d message.Death) bool { return d.Queue == death.Queue && d.Reason == death.Reason }
	if i := slices.IndexFunc(details.Deaths, same); i >= 0 {
		earlier := details.Deaths[i]
		if d.q.rules.FreezeDeaths {
			death, details.LastExchange = earlier, spec.Some(env.Exchange)
		}
		death.Count, death.First, death.Error = earlier.Count+1, earlier.First, lastError
		history = slices.Delete(history, i+1, i+2)
	}
	history[0] = death
	details.Deaths, details.Expiration = history, ""
	address(after, d.q.rules, env.Key)
	if lastError == "" {
		*last = recordedDeath{env, after, reason, tick}
	}
	return after
}

// address sends env, which is not shared yet, along a dead-letter route.
func address(env *message.Envelope, rules *spec.Behavior, ownKey string) {
	env.Exchange, env.Key = rules.DeadLetterExchange.Value, ownKey
	if rules.DeadLetterKey.Set {
		env.Key, env.Details.CC, env.Details.BCC = rules.DeadLetterKey.Value, nil, nil // the CC header stays, as in RabbitMQ
	}
}

// readdress follows a change to the dead-letter route since l died.
func (l *letter) readdress(rules *spec.Behavior) {
	if rules.FreezeDeaths {
		return
	}
	ownKey := l.env.Details.Deaths[0].Key
	key := ownKey
	if rules.DeadLetterKey.Set {
		key = rules.DeadLetterKey.Value
	}
	if l.env.Exchange != rules.DeadLetterExchange.Value || l.env.Key != key {
		l.env = l.env.Fork()
		address(l.env, rules, ownKey)
	}
}

// review is the dead letters' part in each unlock. It starts forwarding if there
// is anything to move, and lets an expired queue go once it holds nothing.
func (d *deadLetters) review() {
	q := d.q
	if d.length > 0 && !d.forwarding && d.hasWork() && !q.isClosed() {
		d.forwarding = true
		q.after.do(q.broker, d.startForwarding)
	}
	if q.expiry.expired && d.length+q.leases.count+q.waiting() == 0 {
		q.expiry.expired = false
		q.broker.expired.Remove(q)
		q.store.removeDefinition()
	}
}

func (d *deadLetters) hasWork() bool {
	return d.mustReroute || d.fresh.Len()+d.withRoom.Len()+d.rerouting.Len() > 0
}

// startForwarding moves a few letters, since the caller may be a publisher, and
// leaves a flood to a goroutine.
func (d *deadLetters) startForwarding(after *afterUnlock) {
	if !d.forward(after) {
		return
	}
	d.q.broker.spawn(func() {
		for more := true; more; {
			var after afterUnlock
			more = d.forward(&after)
			after.run()
		}
	})
}

// forward moves some letters to their targets, and reports whether there may be
// more. It is called under no lock.
func (d *deadLetters) forward(after *afterUnlock) (more bool) {
	const most = 4 * segmentLength
	t, _ := transfers.Get().(*transfer)
	defer transfers.Put(t)
	for moved := 0; moved < most; {
		d.q.lock()
		more = d.begin(t)
		d.q.unlock(after)
		if !more {
			break
		}
		moved += len(t.attempts)
		t.run(after)
	}
	return more
}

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
	var first letter
	var target *queue
	found := !q.isClosed()
	if found {
		first, target, found = d.next()
	}
	if !found {
		d.forwarding, d.lastDeath = false, recordedDeath{}
		if d.length == 0 {
			d.routes = compact.Map[Route, *route]{}
		}
		return false
	}
	t.from, t.rules, t.version, t.fromLine = d, q.rules, q.broker.version.Load(), target != nil
	if t.fromLine {
		t.targets = []*queue{target}
	} else if q.rules.DeadLetterExchange.Set {
		first.readdress(q.rules)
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
		_, next := d.fresh.Front()
		next.readdress(q.rules)
		if next.parking != nil || next.env.Exchange != first.env.Exchange || next.env.Key != first.env.Key || !next.env.Details.HasOneKey() {
			break
		}
		_, l := d.fresh.Pop()
		t.take(l)
	}
	return true
}

var nowhere = route{byKey: true}

func (d *deadLetters) routeTo(exchange, key string, env *message.Envelope) *route {
	return cmp.Or(d.q.broker.route(exchange, key, env), &nowhere)
}

// next takes a letter to try: at the one target that it returns, or else along
// its route. Those that have waited go first.
func (d *deadLetters) next() (l letter, target *queue, ok bool) {
	// Rounds take turns with fresh letters, in case the topology never rests.
	if d.mustReroute && d.rerouting.Len() == 0 && (!d.rerouted || d.fresh.Len() == 0) {
		d.rerouting, d.parked, d.lines = d.parked, fifo.List[*letter]{}, compact.Map[*queue, *fifo.List[*letter]]{}
		d.routes, d.mustReroute, d.rerouted = compact.Map[Route, *route]{}, false, true
	}
	for d.withRoom.Len() > 0 {
		target = d.withRoom.Members()[0]
		d.withRoom.Remove(target)
		if line := d.lines.Get(target); line != nil {
			_, first := line.Front()
			d.offered = *first
			return *d.offered, target, true
		}
	}
	switch {
	case d.rerouting.Len() > 0:
		_, first := d.rerouting.Pop()
		return *first, nil, true
	case d.fresh.Len() > 0:
		_, l = d.fresh.Pop()
		return l, nil, true
	}
	d.rerouted = false
	return l, nil, false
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
		if stored || len(t.targets) > 1 { // otherwise the one copy takes over the cell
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
	copied.unconfirmed = t.rules.DropUnplaced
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
	case err == nil, errors.Is(err, ErrFull) && target.rules.Overflow == spec.RefuseAndDeadLetter:
		a.placed++
		if target.rules.Limited() {
			target.consumers.dispatch() // which may make room for the next
		}
	case errors.Is(err, ErrClosed):
		a.obstacle = err
	case errors.Is(err, ErrNotFound), t.rules.DropUnplaced:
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
		a.body = nil // a target may have its cell
		d.leave(&a.content, &q.counts.deadLettered)
	case t.rules.DropUnplaced && !closed, a.cycles > 0 && a.cycles == len(t.targets), q.isDeleted():
		d.leave(&a.content, &q.counts.dropped)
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
		if !closed && !d.warned {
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
		d.leave(&a.content, &q.counts.deadLettered)
	case q.isDeleted():
		e := d.remove(a.rank)
		q.counts.dropped++
		q.forget(&e.content)
	default:
		t.keep(l, a, waitsFor)
		l.moveTo(dead)
	}
}

func (d *deadLetters) leave(c *content, count *uint64) {
	*count++
	d.length--
	d.q.forget(c)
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

// park keeps a letter that is younger than all the parked ones.
func (d *deadLetters) park(l *letter) {
	l.moveTo(dead)
	d.parked.Push(uint64(l.rank), l)
	for _, target := range l.parking.waitsFor {
		if d.lines.Get(target) == nil {
			d.lines.Put(target, new(fifo.List[*letter]))
		}
		d.lines.Get(target).Push(uint64(l.rank), l)
	}
}

// leaveLine gives the next letter in the line its try, since it may fit.
func (d *deadLetters) leaveLine(l *letter, target *queue) {
	if line := d.lines.Get(target); line != nil {
		line.Remove(uint64(l.rank))
		if line.Len() == 0 {
			d.lines.Delete(target)
		}
	}
	d.withRoom.Add(target)
}

// targetHasRoom is called under no lock.
func (d *deadLetters) targetHasRoom(target *queue, after *afterUnlock) {
	d.q.lock()
	defer d.q.unlock(after)
	if d.length > 0 {
		d.withRoom.Add(target)
	}
}

// topologyChanged has the parked letters routed again, if that may help them. It is
// called under no lock.
func (d *deadLetters) topologyChanged(rulesToo bool, after *afterUnlock) {
	q := d.q
	q.lock()
	defer q.unlock(after)
	if d.length == 0 {
		return
	}
	q.broker.stranded.Add(q)
	if q.rules.RetryLetters && !rulesToo {
		return
	}
	for to, was := range d.routes.All() {
		now := d.routeTo(to.Exchange, to.Key, nil)
		if rulesToo || was == nil || !now.byKey || !slices.Equal(was.queues, now.queues) {
			d.mustReroute = true
			return
		}
	}
}

// retry is called at retryAt.
func (d *deadLetters) retry() { d.retryAt, d.mustReroute = 0, d.length > 0 }

func (d *deadLetters) remove(at rank) entry {
	d.length--
	l, found := d.parked.Remove(uint64(at))
	if found {
		for _, target := range l.parking.waitsFor {
			d.leaveLine(l, target)
		}
	} else if l, found = d.rerouting.Remove(uint64(at)); !found {
		fresh, _ := d.fresh.Remove(uint64(at))
		l = &fresh
	}
	l.moveTo(away)
	return l.entry
}

// allParked yields the letters that have been tried, oldest first.
func (d *deadLetters) allParked(yield func(*letter) bool) {
	for _, list := range []*fifo.List[*letter]{&d.parked, &d.rerouting} {
		for _, l := range list.All() {
			if *l != d.offered && !yield(*l) {
				return
			}
		}
	}
}

func (d *deadLetters) all(yield func(*letter) bool) {
	for l := range d.allParked {
		if !yield(l) {
			return
		}
	}
	for _, l := range d.fresh.All() {
		if !yield(l) {
			return
		}
	}
}

// clearParked forgets what allParked yields.
func (d *deadLetters) clearParked() {
	for range d.allParked {
		d.length--
	}
	d.parked, d.rerouting, d.lines = fifo.List[*letter]{}, fifo.List[*letter]{}, compact.Map[*queue, *fifo.List[*letter]]{}
	if d.offered != nil {
		d.park(d.offered)
		d.offered.moveTo(away)
	}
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
