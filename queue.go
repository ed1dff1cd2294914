package warren

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/logs"
	"github.com/warren/warren/internal/spec"
	"github.com/warren/warren/internal/wheel"
)

// Queue holds messages until a consumer acknowledges them.
type Queue struct {
	Name        string
	MessageTTL  time.Duration // zero: none
	Expires     time.Duration // delete the queue once unused for this long; zero: never
	DeadLetter  Route         // zero: none; an empty Key keeps the message's own
	MaxPriority uint8         // higher priorities count as this one; zero: priorities are ignored
	NewestFirst bool          // among equal priorities; the default is oldest first
	MaxLength   int           // waiting messages, delayed ones too; a retry is never refused
	MaxBytes    int64         // counts only bodies held as bytes
	Overflow    Overflow
	DedupeFor   time.Duration // KeepFirst also refuses an ID for this long after its message was acknowledged
	AutoDelete  bool          // delete when the last consumer leaves
	Transient   bool          // never stored

	// LikeRabbitMQ trades warren's safer rules for RabbitMQ's own: a message
	// expires only at the head, a full queue drops its head, and what an expired
	// queue holds is dropped, as are dead letters that cannot be placed or that
	// go round in a cycle.
	LikeRabbitMQ bool
}

func (q Queue) view() spec.QueueView {
	return spec.QueueView{
		Name: q.Name, MessageTTL: q.MessageTTL, Expires: q.Expires, DeadLetter: spec.Route(q.DeadLetter),
		MaxPriority: q.MaxPriority, NewestFirst: q.NewestFirst, MaxLength: q.MaxLength, MaxBytes: q.MaxBytes,
		Overflow: spec.Overflow(q.Overflow), DedupeFor: q.DedupeFor, AutoDelete: q.AutoDelete, Transient: q.Transient, LikeRabbitMQ: q.LikeRabbitMQ,
	}
}

func queueOf(v spec.QueueView) Queue {
	return Queue{
		v.Name, v.MessageTTL, v.Expires, Route(v.DeadLetter), v.MaxPriority, v.NewestFirst, v.MaxLength, v.MaxBytes,
		Overflow(v.Overflow), v.DedupeFor, v.AutoDelete, v.Transient, v.LikeRabbitMQ,
	}
}

func (q Queue) addTo(t *spec.Topology, nameOnly bool) error {
	if !nameOnly {
		if err := cmp.Or(spec.CheckName(q.Name), q.view().CheckRules()); err != nil {
			return errs.Queue(q.Name, err)
		}
	}
	t.Queues = append(t.Queues, q.view().Queue())
	return nil
}

// queue is a Queue in a running broker. It moves entries through these places:
//
//	inbox or limits.admit -> [staged] -> [delayed] -> [groupWaiting] -> ready -> inFlight -> acked
//	                                         ^------------------ retry --------------'
//
// and from any of them, when they die, to its dead letters. Each part below owns
// the entries of its place, and all of them are guarded by mu.
//
// Locks are taken in this order: the broker's topology, the journal's Atomically,
// queue.mu, any one inbox.mu, and then leaves. Nobody holds two queues at once. What needs
// another queue, the topology or the user's code is left in after, for the unlock.
type queue struct {
	inbox inbox // first, and padded: publishers and consumers should not share a cache line

	mu     sync.Mutex
	ready  backlog
	counts struct{ enqueued, acked, deadLettered, dropped, removed, retried uint64 }
	fast   bool  // taking a ready entry leaves unlock nothing to do
	gone   error // why it takes no more calls
	after  afterUnlock

	lookingAhead, lastToAdvance *worker // fastpath.go

	rules               *spec.Behavior
	paused, draining    bool
	firstRank, lastRank rank

	leases      leases      // lease.go
	consumers   consumers   // dispatch.go and worker.go
	groups      groups      // group.go
	limits      limits      // overflow.go
	ids         idIndex     // cancel.go
	delays      delays      // delay.go
	expiry      queueExpiry // ttl.go
	alarm       alarm       // alarm.go
	deadLetters deadLetters // deadletter.go
	store       queueStore  // store.go
	pager       pager       // page.go
	crashes     crashes     // crash.go
	dedupe      dedupe      // dedupe.go
	rates       rates       // rate.go
	memory      queueMemory // memory.go

	def          spec.Queue    // changes under the topology's lock too
	subscription *spec.Binding // of a subscriber's queue

	broker *Broker
	clock  *clock.Clock
	name   string
	node
}

func newQueue(b *Broker, def spec.Queue) *queue {
	q := &queue{broker: b, clock: &b.bus.clock, name: def.Name, firstRank: middleRank, lastRank: middleRank}
	q.inbox.q, q.leases.q, q.consumers.q, q.limits.q, q.delays.q = q, q, q, q, q
	q.expiry.q, q.alarm.q, q.deadLetters.q, q.store.q = q, q, q, q
	q.pager.q, q.crashes.q, q.dedupe.q, q.rates.q, q.memory.q = q, q, q, q, q
	q.durable = !def.Transient && def.Owner == 0
	if q.durable {
		q.store.journal = b.journal
	}
	q.alarm.at.Store(wheel.Never)
	q.inbox.alarm = wheel.Never
	q.configure(def)
	if q.store.isOn() {
		q.ids.built, q.ids.byHashes = true, true
	}
	return q
}

func (q *queue) configure(def spec.Queue) {
	was := q.rules
	if q.def, q.rules = def, def.Behavior(); was == nil || !was.OrdersLike(q.rules) {
		q.reorder()
	}
	q.limits.recount()
	q.expiry.renew()
	if q.rules.DedupeFor.Set {
		q.ids.build(q) // which keeps acks of messages with an ID off the short cut
	}
}

// lock takes the queue's lock, and takes in what publishers left in the inbox.
func (q *queue) lock() {
	q.lockAsWorker()
	q.inbox.absorb()
}

// lockLive is lock for a queue that must still exist. On error it holds no lock.
func (q *queue) lockLive() error {
	q.lock()
	gone := q.gone
	if gone != nil {
		q.unlock(nil)
	}
	return gone
}

// unlock lets each part act on what has changed, so no caller has to remember to.
// The work that this leaves is done at once, or, for a caller who holds another
// lock, added to outer.
func (q *queue) unlock(outer *afterUnlock) {
	q.consumers.dispatch()
	q.rates.review()
	q.limits.review()
	q.expiry.review()
	q.deadLetters.review()
	q.alarm.review()
	q.inbox.review()
	q.pager.review()
	q.limits.alertWatchers()
	q.memory.review()
	q.store.flush()
	q.fast = q.inbox.open && q.limits.watchers == nil && q.rates.pools == 0
	after := q.after
	if after != (afterUnlock{}) {
		q.after = afterUnlock{}
	}
	q.mu.Unlock()
	if outer != nil {
		outer.add(after)
	} else {
		after.run()
	}
}

// halted reports whether deliveries have stopped. During a shutdown a stored queue
// keeps its messages for the next run, unless a publisher needs the room.
func (q *queue) halted() bool {
	return q.gone != nil || q.paused || q.draining && q.store.holdsAll() && q.limits.blocked.Len() == 0
}

// canDeliver reports whether the next ready entry is alive and in memory.
func (q *queue) canDeliver() bool { return q.skipExpired() && !q.ready.next().isCold() }

func (q *queue) isClosed() bool { return q.gone != nil && errors.Is(q.gone, ErrClosed) }

// isDeleted is false for a queue that has expired and still passes on its dead letters.
func (q *queue) isDeleted() bool {
	return q.gone != nil && errors.Is(q.gone, ErrNotFound) && !q.expiry.expired
}

// readyCount is what users see as ready.
func (q *queue) readyCount() int {
	return q.ready.length + q.groups.waiting.length + q.store.staged.Len()
}

// waiting is what counts toward MaxLength.
func (q *queue) waiting() int { return q.readyCount() + q.delays.length + q.limits.reserved }

// rerank makes e the youngest entry.
func (q *queue) rerank(e *entry) {
	q.lastRank += rankStep
	e.rank = q.lastRank | e.rank.asPublished()
}

// place puts a new entry where it first waits, once it is stored if it has to be.
func (q *queue) place(e *entry) {
	if e.due > 0 {
		q.delays.add(e)
		return
	}
	if e.expires > 0 {
		e.startTTL(q.clock.Now())
	}
	q.arrive(e)
}

// arrive puts e at the back of the queue.
func (q *queue) arrive(e *entry) {
	q.rerank(e)
	q.pager.consider(&e.content)
	if e.expires == nowOrNever {
		q.deliverNowOrExpire(e)
	} else {
		q.joinGroup(e)
	}
}

// joinGroup makes e ready, unless it has to wait for its group.
func (q *queue) joinGroup(e *entry) {
	if e.env.Group == "" || q.groups.join(e) {
		q.makeReady(e)
		return
	}
	e.moveTo(groupWaiting)
	q.limits.count(e, groupWaiting, 1)
	q.groups.waiting.push(e)
}

// passGroupOn follows the departure of an entry that led its group, if it has one.
func (q *queue) passGroupOn(leader *entry) {
	if group := leader.env.Group; group != "" && !q.rates.holds(group) {
		q.promote(group)
	}
}

// promote makes the next entry of a group that has no leader ready, or else frees the group.
func (q *queue) promote(group string) {
	var next entry
	if q.groups.promote(group, &next) {
		q.limits.count(&next, groupWaiting, -1)
		q.makeReady(&next)
	}
}

// makeReady puts e among the ready entries, at its rank.
func (q *queue) makeReady(e *entry) {
	e.moveTo(ready)
	q.limits.count(e, ready, 1)
	q.ready.push(e)
}

// popNext moves the next ready entry into e, to be delivered.
func (q *queue) popNext(e *entry) {
	q.ready.pop(e)
	q.limits.count(e, ready, -1)
}

// removeHead takes the next ready entry out of the queue and its group.
func (q *queue) removeHead() (e entry) {
	q.ready.pop(&e)
	q.removed(&e, ready)
	return e
}

// remove takes a waiting entry out of wherever it is, and out of its group.
func (q *queue) remove(at location) (e entry) {
	switch at.place {
	case ready:
		q.ready.remove(at.rank, &e)
	case groupWaiting:
		q.groups.waiting.remove(at.rank, &e)
	case staged:
		e, _ = q.store.staged.Remove(uint64(at.rank))
	case delayed:
		e = q.delays.remove(at)
	case dead:
		return q.deadLetters.remove(at.rank)
	case away, inFlight:
	}
	q.removed(&e, at.place)
	return e
}

// removed updates the byte count and the entry's group once it has left its place for good.
func (q *queue) removed(e *entry, from place) {
	q.limits.count(e, from, -1)
	e.moveTo(away)
	if from == groupWaiting {
		q.groups.unfollow(e)
	} else if e.leadsGroup(from) {
		q.passGroupOn(e)
	}
}

// forget lets go of an entry that has left the queue.
func (q *queue) forget(e *entry) {
	if e.ticket != nil {
		q.ids.remove(&e.content)
		q.delays.dropWallExpiry(e.ticket)
	}
	q.store.remove(&e.content)
	q.memory.release(e)
	e.releaseBody()
}

// discard forgets an entry that was removed on purpose. A caller that waits for a
// reply to it is told how.
func (q *queue) discard(e *entry, how string) {
	q.counts.removed++
	e.failCall(q.name, how)
	q.forget(e)
}

// each visits in place, and in no particular order, every waiting entry and dead
// letter that is not packed.
func (q *queue) each(visit func(location, *content)) {
	q.eachWaiting(visit)
	for l := range q.deadLetters.all {
		visit(location{place: dead, rank: l.rank}, &l.content)
	}
}

func (q *queue) eachWaiting(visit func(location, *content)) {
	for s := range q.ready.allSegments {
		for i, live := 0, s.live(); i < len(live); i++ {
			visit(live[i].at(ready), &live[i].content)
		}
	}
	for e := range q.groups.waiting.all {
		visit(e.at(groupWaiting), &e.content)
	}
	for _, e := range q.store.staged.All() {
		visit(e.at(staged), &e.content)
	}
	q.delays.each(visit)
}

// purge discards every waiting entry and returns how many there were, and what the
// caller has to take out of the store. Dead letters that have not been tried yet
// are on their way out, and stay.
func (q *queue) purge(how string) (purged int, stored removal) {
	before := q.counts.removed
	stored.rows = q.pager.dropAll()
	discard := func(at location, c *content) {
		e := entry{at.rank, at.due, *c}
		q.groups.purge(c, at.place)
		q.store.handOver(c, &stored)
		q.discard(&e, how)
		e.moveTo(away)
	}
	q.eachWaiting(discard)
	for l := range q.deadLetters.allParked {
		discard(l.at(dead), &l.content)
	}
	q.deadLetters.clearParked()
	q.ready.clear()
	q.groups.waiting.clear()
	q.delays.clear()
	q.store.clearStaged()
	q.limits.clear()
	return int(q.counts.removed - before), stored
}

// shut makes the queue refuse further calls with why, and ends its consumers.
func (q *queue) shut(why error) {
	q.inbox.seal()
	q.gone = why
	q.limits.refuseBlocked(why)
	if q.isClosed() {
		q.consumers.recall()
		q.crashes.closing()
	}
	q.consumers.endAll(why)
	q.alarm.stop()
}

// warn logs a line about the queue, after the unlock.
func (q *queue) warn(text string, attributes ...any) {
	attributes = q.source().With(attributes...)
	q.after.log(q.broker, func() { q.broker.bus.Logger().Warn(text, attributes...) })
}

// logRepeated is warn for what can happen many times.
func (q *queue) logRepeated(level slog.Level, text string, attributes ...any) {
	from := q.source()
	q.after.log(q.broker, func() { q.broker.bus.log.Repeated(context.Background(), level, text, from, attributes...) })
}

func (q *queue) source() logs.Source { return logs.Source{Queue: q.name, Subscription: q.subscription} }

// warnOfLoss is for a queue that is about to go without anybody having asked.
func (q *queue) warnOfLoss(text string) {
	if n := q.waiting() + q.deadLetters.length - q.deadLetters.fresh.Len(); n > 0 && !q.rules.DropWithQueue {
		q.warn(text, "count", n)
	}
}

// afterUnlock is what an operation leaves for when it holds no lock.
type afterUnlock struct {
	commit *journal.Commit // the last that took a change of the operation's
	work   *work           // while there is any, the broker is not idle
}

type work struct {
	broker *Broker
	jobs   []func(*afterUnlock)
	logs   []func()
}

func (a *afterUnlock) pending(b *Broker) *work {
	if a.work == nil {
		b.bus.handlers.Busy.Add(1)
		a.work = &work{broker: b}
	}
	return a.work
}

// do leaves a job, which may leave more in turn.
func (a *afterUnlock) do(b *Broker, job func(*afterUnlock)) {
	w := a.pending(b)
	w.jobs = append(w.jobs, job)
}

func (a *afterUnlock) log(b *Broker, write func()) {
	w := a.pending(b)
	w.logs = append(w.logs, write)
}

func (a *afterUnlock) add(more afterUnlock) {
	a.commit = cmp.Or(more.commit, a.commit)
	if a.work == nil {
		a.work = more.work
	} else if w := more.work; w != nil {
		a.work.jobs, a.work.logs = append(a.work.jobs, w.jobs...), append(a.work.logs, w.logs...)
		w.broker.bus.handlers.Busy.Add(-1)
	}
}

func (a *afterUnlock) run() {
	if a.work != nil {
		a.work.run(func(log func()) { log() })
		a.work = nil
	}
}

// run does the jobs, and then has write call the user's logger.
func (w *work) run(write func(log func())) {
	defer w.broker.bus.handlers.Busy.Add(-1)
	for after := (&afterUnlock{work: w}); len(w.jobs) > 0; {
		job := w.jobs[0]
		w.jobs = w.jobs[1:]
		job(after)
	}
	for _, log := range w.logs {
		write(log)
	}
}
