package warren

import (
	"cmp"
	"context"
	"math"
	"slices"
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

// The reasons. All but the last two are RabbitMQ's.
const (
	Rejected      Reason = "rejected"
	Expired       Reason = "expired"
	MaxLen        Reason = "maxlen"
	DeliveryLimit Reason = "delivery_limit" // out of retries
	QueueExpired  Reason = "queue_expired"
	Crashed       Reason = "crashed" // the process ended three times while a handler had it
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
	if !q.rules.DeadLetterExchange.Set && reason != Crashed {
		q.counts.dropped++
		q.forget(e)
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
	if l.due, l.expires = 0, 0; !q.pager.dying(&l.entry, wall, reason) {
		l.env = d.recordDeath(wall, e.env, reason, lastError)
	}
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

func (d *deadLetters) recordDeath(wall int64, env *message.Envelope, reason Reason, lastError string) *message.Envelope {
	last, tick := &d.lastDeath, wall/wheel.Tick
	if last.before == env && last.reason == reason && last.tick == tick && lastError == "" {
		return last.after
	}
	after := withDeath(env, d.q.name, d.q.rules, wall, reason, lastError)
	if lastError == "" {
		*last = recordedDeath{env, after, reason, tick}
	}
	return after
}

// withDeath returns env with a death added, addressed to the dead-letter route.
func withDeath(env *message.Envelope, queue string, rules *spec.Behavior, wall int64, reason Reason, lastError string) *message.Envelope {
	after := env.Fork()
	details := after.Details
	death := message.Death{
		Queue: queue, Exchange: env.Exchange, Key: env.Key, Reason: string(reason), Error: lastError,
		Count: 1, Time: time.Unix(0, wall), CC: details.CC, Expiration: details.Expiration, First: len(details.Deaths) == 0,
	}
	history := append(make([]message.Death, 1, len(details.Deaths)+1), details.Deaths...)
	details.LastExchange = spec.Optional[string]{}
	same := func(d message.Death) bool { return d.Queue == death.Queue && d.Reason == death.Reason }
	if i := slices.IndexFunc(details.Deaths, same); i >= 0 {
		earlier := details.Deaths[i]
		if rules.FreezeDeaths {
			death, details.LastExchange = earlier, spec.Some(env.Exchange)
		}
		death.Count, death.First, death.Error = earlier.Count+1, earlier.First, lastError
		history = slices.Delete(history, i+1, i+2)
	}
	history[0] = death
	details.Deaths, details.Expiration = history, ""
	if rules.DeadLetterExchange.Set {
		address(after, rules, env.Key)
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
	if rules.FreezeDeaths && !l.hasCrashed() {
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
// is anything to move.
func (d *deadLetters) review() {
	if d.length > 0 && !d.forwarding && d.hasWork() && d.mayForward() {
		d.forwarding = true
		d.q.after.do(d.q.broker, d.startForwarding)
	}
}

func (d *deadLetters) mayForward() bool {
	q := d.q
	if q.store.journal.Congested() {
		q.broker.stranded.Add(q) // to hear when that is over, unless it is by now
	}
	return !q.isClosed() && q.pager.err == nil && !q.store.journal.Congested()
}

// mostFreshLetters is how far deaths by the thousand may run ahead of forwarding.
const mostFreshLetters = 4096

// areBehind reports whether expiry should wait. While a full disk stops forwarding,
// it does not wait in the way of consumers, who make room.
func (d *deadLetters) areBehind() bool {
	q := d.q
	return d.fresh.Len() >= mostFreshLetters && q.store.isOn() && (d.forwarding || q.consumers.count() == 0 && q.pager.getters == nil)
}

func (d *deadLetters) hasWork() bool {
	return d.mustReroute || d.fresh.Len()+d.withRoom.Len()+d.rerouting.Len() > 0
}

// startForwarding moves a few letters, since the caller may be a publisher, and
// leaves a flood to a goroutine, which keeps to the disk's pace.
func (d *deadLetters) startForwarding(after *afterUnlock) {
	journal := d.q.broker.journal
	if !journal.Crowded() && !d.forward(after) {
		return
	}
	d.q.broker.spawn(func() {
		for more := true; more; {
			_ = journal.Throttle(context.Background())
			var after afterUnlock
			more = d.forward(&after)
			after.run()
		}
	})
}

// forward moves some letters to their targets, and reports whether there may be
// more. It is called under no lock.
func (d *deadLetters) forward(after *afterUnlock) (more bool) {
	const most, mostBytes = 4 * segmentLength, queueCacheBytes
	t, _ := transfers.Get().(*transfer)
	defer transfers.Put(t)
	for moved, bytes := 0, 0; moved < most && bytes < mostBytes; {
		d.q.lock()
		for r := d.coldAhead(); r != nil; r = d.coldAhead() {
			d.q.unlock(after)
			r.run()
			d.q.lock()
			r.install()
		}
		more = d.begin(t)
		d.q.unlock(after)
		if !more {
			break
		}
		for i := range t.attempts {
			moved, bytes = moved+1, bytes+t.attempts[i].size()
		}
		t.run(after)
	}
	return more
}

// coldAhead returns what has to be read before the next letter can be tried, or nil.
func (d *deadLetters) coldAhead() *reading {
	if !d.q.store.isOn() || !d.mayForward() {
		return nil
	}
	first, target := d.next()
	if first == nil || !first.isCold() {
		return nil
	}
	r := d.q.pager.newReading()
	r.add(&first.content)
	if target == nil {
		d.after(first.rank, func(l *letter) bool { return l.isCold() && r.add(&l.content) })
	}
	return r
}

var nowhere = route{byKey: true}

func (d *deadLetters) routeTo(exchange, key string, env *message.Envelope) *route {
	return cmp.Or(d.q.broker.route(exchange, key, env), &nowhere)
}

// next returns the letter to try next, if any: at the one target that it returns, or
// else along its route. Those that have waited go first.
func (d *deadLetters) next() (l *letter, target *queue) {
	// Rounds take turns with fresh letters, in case the topology never rests.
	if d.mustReroute && d.rerouting.Len() == 0 && (!d.rerouted || d.fresh.Len() == 0) {
		d.rerouting, d.parked, d.lines = d.parked, fifo.List[*letter]{}, compact.Map[*queue, *fifo.List[*letter]]{}
		d.routes, d.mustReroute, d.rerouted = compact.Map[Route, *route]{}, false, true
	}
	for d.withRoom.Len() > 0 {
		target = d.withRoom.Members()[0]
		if line := d.lines.Get(target); line != nil {
			_, first := line.Front()
			return *first, target
		}
		d.withRoom.Remove(target)
	}
	switch {
	case d.rerouting.Len() > 0:
		_, first := d.rerouting.Front()
		return *first, nil
	case d.fresh.Len() > 0:
		_, l = d.fresh.Front()
		return l, nil
	}
	d.rerouted = false
	return nil, nil
}

// take takes what next returned.
func (d *deadLetters) take(l *letter, target *queue) letter {
	taken := *l
	switch {
	case target != nil:
		d.withRoom.Remove(target)
		d.offered = l
	case d.rerouting.Len() > 0:
		d.rerouting.Pop()
	default:
		d.fresh.Pop()
	}
	return taken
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
	untried := rank(math.MaxUint64)
	if d.fresh.Len() > 0 {
		_, first := d.fresh.Front()
		untried = first.rank
	}
	d.after(0, func(l *letter) bool { return l.rank < untried && yield(l) })
}

func (d *deadLetters) all(yield func(*letter) bool) { d.after(0, yield) }

// after yields the letters that are younger than a rank, oldest first.
func (d *deadLetters) after(at rank, yield func(*letter) bool) {
	for _, list := range []*fifo.List[*letter]{&d.parked, &d.rerouting} {
		for _, l := range list.From(uint64(at) + 1) {
			if *l != d.offered && !yield(*l) {
				return
			}
		}
	}
	for _, l := range d.fresh.From(uint64(at) + 1) {
		if !yield(l) {
			return
		}
	}
}

func (d *deadLetters) find(at rank) (found *letter) {
	d.after(at-1, func(l *letter) bool {
		if l.rank == at {
			found = l
		}
		return false
	})
	return found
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
