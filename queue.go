package warren

import (
	"container/list"
	"errors"
	"slices"
	"sync"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/seam"
	"github.com/warren/warren/internal/wheel"
)

// queue moves entries through these places:
//
//	inbox or admit -> [staged] -> [held] -> [behind] -> ready -> in flight -> acked
//	                                 ^------------- retry -----------'
//
// and from any of them, when they die, to the outbox.
//
// Locks are taken in this order: the broker's topology, the journal's barrier,
// queue.mu, inbox.mu, and then leaves such as the journal's own. Nobody holds
// two queues at once, so a dead letter leaves one queue through its outbox and
// enters the next under no lock of the first. Whatever needs another queue, the
// topology or the user's code is left in chores, for after the unlock.
type queue struct {
	inbox inbox // first, and padded: publishers and consumers should not share a cache line

	mu        sync.Mutex
	ready     backlog
	inFlight  int
	counts    struct{ enqueued, acked, deadLettered, dropped, removed, retried uint64 }
	lastBatch int // the size of the last that the inbox gave
	firstRank rank
	lastRank  rank
	stirred   bool  // something changed that the inbox, the alarm or a parked worker may care about
	calm      bool  // taking a ready entry leaves release nothing to do
	halted    bool  // paused, or draining with nothing to lose
	gone      error // why it takes no more calls

	spec     seam.Queue
	rules    seam.Rules // in force
	paused   bool
	draining bool
	refusing bool // a quorum queue went over its limit, and has not drained enough since
	load     load

	staged   fifo.List[entry]
	held     timers
	behind   backlog
	groups   compact.Map[string, *followers]
	ids      idIndex
	outbox   outbox
	promised int       // room kept for messages that Redrive is bringing back
	blocked  list.List // of *blockedPublish
	watch    watchers

	consumers consumers
	alarm     alarm
	expiry    queueExpiry
	journaled journaled
	warnings  warnings

	subscription *seam.Binding // of a subscriber's queue

	broker *Broker
	name   string
	stored bool
	node
}

func newQueue(b *Broker, spec seam.Queue) *queue {
	q := &queue{broker: b, name: spec.Name, ready: newBacklog(&spec), behind: newBacklog(&spec)}
	q.durable = !spec.Transient && spec.Owner == 0
	q.stored = q.durable && b.journal != nil
	q.ready.expiry.atHeadOnly = spec.LikeRabbitMQ && !spec.NewestFirst
	q.ready.expiry.overtaken.possible = spec.MaxPriority > 0 && spec.Args != nil
	q.alarm.at, q.inbox.alarm = wheel.Never, wheel.Never
	q.firstRank, q.lastRank = middleRank, middleRank
	q.configure(spec)
	return q
}

func (q *queue) configure(spec seam.Queue) {
	q.spec, q.rules = spec, spec.Effective()
	if q.rules.MaxBytes.Set {
		q.load = load{}
		q.eachWaiting(func(at spot, c *content) { q.load.add(at.place, at.due, 1, c.size()) })
	}
	q.markUsed()
	q.watch.eased = true
}

// lock takes the queue's lock, and in what publishers left in the inbox.
func (q *queue) lock() {
	q.mu.Lock()
	q.absorb(false)
	q.stirred = true
}

// open is lock for a queue that must still exist. On error it holds no lock.
func (q *queue) open() error {
	q.lock()
	if q.gone != nil {
		defer q.unlock()
		return q.gone
	}
	return nil
}

func (q *queue) unlock() {
	var c chores
	q.release(&c)
	c.run()
}

// release acts on what changed under the lock, and unlocks. The caller runs c
// once it holds no lock.
func (q *queue) release(c *chores) {
	if q.stirred {
		q.dispatch()
	}
	if q.blocked.Len() > 0 {
		q.admitBlocked()
	}
	if q.spec.Quorum {
		q.reviewRefusal()
	}
	if q.stirred || q.inbox.sealed || q.headExpiresUnwatched() {
		q.stirred = false
		q.retune()
	}
	if q.outbox.length > 0 || q.expiry.expired {
		q.tendOutbox(c)
	}
	if q.watch.queues != nil {
		q.alertWatchers(c)
	}
	if len(q.journaled.changes) > 0 {
		q.flushChanges(c)
	}
	for _, w := range q.warnings.pending {
		c.warn(q.broker, w.message, w.attributes...)
		q.warnings.pending = nil
	}
	q.calm = q.inbox.open && q.watch.queues == nil
	q.mu.Unlock()
}

// waiting is what counts toward MaxLength.
func (q *queue) waiting() int {
	return q.ready.length + q.behind.length + q.held.Len() + q.staged.Len() + q.promised
}

// weigh counts an entry into a place, or with a sign of -1 out of it.
func (q *queue) weigh(e *entry, at place, sign int) {
	if at != ready && at != behind || q.rules.MaxBytes.Set {
		q.load.add(at, e.due, sign, sign*e.size())
	}
}

// rerank makes e the youngest entry.
func (q *queue) rerank(e *entry) {
	q.lastRank += rankStep
	e.rank = q.lastRank | e.rank.asPublished()
}

// accept takes in a new entry, for which there is room.
func (q *queue) accept(e *entry, contentKey uint64) {
	q.counts.enqueued++
	q.track(e)
	if q.stored && q.stage(e, contentKey) {
		return
	}
	q.place(e)
}

// place holds a new entry if it is delayed, and otherwise lets it arrive.
func (q *queue) place(e *entry) {
	switch {
	case e.ticket != nil && e.ticket.fellDue:
		q.arrive(e)
	case e.due != 0:
		q.hold(e)
	default:
		if e.expires > 0 {
			e.startTTL(q.broker.clock.now())
		}
		q.arrive(e)
	}
}

// arrive puts e at the back of the queue.
func (q *queue) arrive(e *entry) {
	q.rerank(e)
	switch {
	case e.expires == nowOrNever:
		q.deliverNowOrExpire(e)
	case e.env.Group == "" || q.joinGroup(e):
		q.makeReady(e)
	}
}

// makeReady puts e among the ready entries, at its rank.
func (q *queue) makeReady(e *entry) {
	e.moveTo(ready)
	q.weigh(e, ready, 1)
	q.ready.push(e)
}

// extract takes a waiting entry out of wherever it is, and out of its group.
func (q *queue) extract(at spot) (e entry) {
	switch at.place {
	case ready:
		q.ready.remove(at.rank, &e)
	case behind:
		q.behind.remove(at.rank, &e)
	case staged:
		e, _ = q.staged.Remove(uint64(at.rank))
	case held:
		e = q.held.remove(at)
	case outgoing:
		return q.outbox.remove(at.rank)
	case away, inFlight:
	}
	q.left(&e, at.place)
	return e
}

// left follows the removal, for good, of a waiting entry from its place.
func (q *queue) left(e *entry, from place) {
	q.weigh(e, from, -1)
	e.moveTo(away)
	if from == behind {
		q.leaveGroup(e)
	} else if e.leadsGroup(from) {
		q.passGroupOn(e)
	}
}

// forget lets go of an entry that has left the queue.
func (q *queue) forget(c *content) {
	if c.ticket != nil {
		q.ids.remove(c)
		q.dropWallExpiry(c.ticket)
	}
	if q.stored && !c.isSuperseded() {
		q.unstore(c)
	}
	c.releaseBody()
}

// discard forgets an entry that was removed on purpose.
func (q *queue) discard(c *content, how string) {
	q.counts.removed++
	q.failCall(c, how)
	q.forget(c)
}

// each visits every waiting entry and dead letter, in no particular order.
func (q *queue) each(visit func(spot, *content)) {
	q.eachWaiting(visit)
	for l := range q.outbox.all {
		visit(spot{place: outgoing, rank: l.rank}, &l.content)
	}
}

func (q *queue) eachWaiting(visit func(spot, *content)) {
	for e := range q.ready.all {
		visit(spot{place: ready, rank: e.rank, due: e.due}, &e.content)
	}
	for e := range q.behind.all {
		visit(spot{place: behind, rank: e.rank, due: e.due}, &e.content)
	}
	for _, e := range q.staged.All() {
		visit(spot{place: staged, rank: e.rank, due: e.due}, &e.content)
	}
	q.held.each(visit)
}

// purge discards every waiting entry and returns how many there were. Dead
// letters that have not been tried yet are on their way out, and stay.
func (q *queue) purge(how string) int {
	if q.stored {
		q.journaled.changes = slices.Grow(q.journaled.changes, q.waiting())
	}
	before := q.counts.removed
	discard := func(at spot, c *content) {
		q.purgeGroup(c, at.place)
		if q.discard(c, how); c.ticket != nil {
			c.ticket.place = away
		}
	}
	q.eachWaiting(discard)
	for l := range q.outbox.allParked {
		discard(spot{place: outgoing}, &l.content)
	}
	q.outbox.clearParked()
	q.clearWaiting()
	return int(q.counts.removed - before)
}

func (q *queue) clearWaiting() {
	q.ready.clear()
	q.behind.clear()
	q.held.clear()
	q.staged = fifo.List[entry]{}
	q.load = load{}
}

// shut makes the queue refuse further calls with why, and ends its consumers.
func (q *queue) shut(why error) {
	q.absorb(true)
	q.gone = why
	q.reconsider()
	q.refuseBlocked(why)
	if q.isClosed() {
		q.recall()
	}
	q.endConsumers(why)
	q.alarm.stop()
	q.watch.eased = true
}

func (q *queue) isClosed() bool { return q.gone != nil && errors.Is(q.gone, ErrClosed) }

// reconsider works out whether deliveries go on. During a shutdown a stored
// queue keeps its messages for the next run, unless a publisher needs the room.
func (q *queue) reconsider() {
	q.halted = q.gone != nil || q.paused || q.draining && q.stored && q.journaled.unstored == 0 && q.blocked.Len() == 0
}
