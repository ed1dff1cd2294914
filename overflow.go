package warren

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/handler"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
	"github.com/warren/warren/internal/wheel"
)

// Overflow says what a full queue does. The zero value loses nothing: Evict if
// the queue has a DeadLetter route, otherwise Refuse.
type Overflow int

// The ways to overflow.
const (
	Refuse Overflow = iota + 1 // Publish returns ErrFull
	Block                      // Publish waits for room, or for its context
	Evict                      // the oldest ready message of the lowest priority dies, be it the new one; with none, Refuse
)

// limits decides what may enter a queue, and what has to make way for it.
type limits struct {
	q *queue
	usage
	countsBytes bool      // of ready entries too
	reserved    int       // room kept for messages that Redrive is bringing back
	refusing    bool      // under RefuseLate: it went over its limit, and has not drained enough since
	blocked     list.List // of *blockedPublish

	watchers *compact.Set[*queue] // whose dead letters wait for room here
	watched  vacancy              // when they last looked

	backlogIsLong bool
	warnedAt      struct{ backlog, refusal, eviction int64 }
}

// usage is what the limits need to know beside the length. The bytes are right
// only under MaxBytes or on disk.
type usage struct {
	bytes, stagedBytes    int64
	delayed, delayedBytes int64 // which cannot be evicted
}

func (u *usage) add(at location, count, size int) {
	u.bytes += int64(size)
	if at.place == staged {
		u.stagedBytes += int64(size)
	}
	if at.place == delayed || at.place == staged && at.due > 0 {
		u.delayed, u.delayedBytes = u.delayed+int64(count), u.delayedBytes+int64(size)
	}
}

// count follows an entry into a place, or with a sign of -1 out of it.
func (l *limits) count(e *entry, p place, sign int) {
	if p != ready && p != groupWaiting || l.countsBytes {
		l.addEntry(e, p, sign)
	}
}

// addEntry is apart so that count is inlined.
func (u *usage) addEntry(e *entry, p place, sign int) { u.add(e.at(p), sign, sign*e.size()) }

// recount follows a change of the rules or of the bodies. A stored queue, whose
// backlog may be too long for that, counts all along.
func (l *limits) recount() {
	q := l.q
	if l.countsBytes = q.store.isOn() || q.rules.MaxBytes.Set; l.countsBytes && !q.store.isOn() {
		l.clear()
		q.eachWaiting(func(at location, c *content) { l.add(at, 1, c.size()) })
	}
}

func (l *limits) clear() { l.usage = usage{} }

func exceeds(n int64, limit spec.Optional[int64]) bool { return limit.Set && n > limit.Value }

// isOver reports whether the queue would be over its own limits with that much more.
func (l *limits) isOver(count, size int) bool {
	return exceeds(int64(l.q.waiting()+count), l.q.rules.MaxLength) || exceeds(l.bytes+int64(size), l.q.rules.MaxBytes)
}

// isOverCommitted leaves out the entries that wait for their commit.
func (l *limits) isOverCommitted() bool {
	return l.isOver(-l.q.store.staged.Len(), -int(l.stagedBytes))
}

func (l *limits) passesQueueLength(more int) bool {
	return l.q.waiting()+l.q.deadLetters.length+more > l.q.broker.bus.queueLength
}

func (l *limits) neverFits(c *content) bool {
	return exceeds(int64(c.size()), l.q.rules.MaxBytes) && !l.q.rules.AdmitOversize
}

// inboxLength is how many messages the inbox may hold. More than a segment helps only
// workers, and would close it too often under a small limit.
func (l *limits) inboxLength() int {
	const long, smallLimit = 32 * segmentLength, 100_000
	if q := l.q; q.consumers.pools.Len() == 0 || q.broker.bus.queueLength < smallLimit || exceeds(smallLimit, q.rules.MaxLength) {
		return segmentLength
	}
	return long
}

// hasRoomForInbox reports whether a whole inbox would fit, after incoming more.
func (l *limits) hasRoomForInbox(incoming int) bool {
	more := incoming + max(l.inboxLength(), l.q.inbox.most)
	return !l.refusing && !l.passesQueueLength(more) && !exceeds(int64(l.q.waiting()+more), l.q.rules.MaxLength)
}

// countExactly seals the inbox if what is in it could decide whether one more fits.
func (l *limits) countExactly() {
	if !l.hasRoomForInbox(1) {
		l.q.inbox.seal()
	}
}

// arrival is an entry that asks to enter a queue.
type arrival struct {
	entry
	contentKey         uint64 // shared by the copies that are stored together
	call               *call
	run                *message.Run
	replace, keepFirst bool
	scheduled          bool // it has a Delay or At, even one that has passed
	withdrawable       bool // if its commit fails
	kept               bool // by its sender, if it is refused
	unconfirmed        bool // a dead letter that is sent at most once
}

var (
	errNeverFits = errors.New("can never fit")
	errMustWait  = errors.New("the queue is full") // admit's answer from a Block queue
)

// deadLettered is the refusal of an entry that has become one of the queue's dead letters.
type deadLettered struct{ error }

func (e deadLettered) Unwrap() error { return e.error }

// admit applies the queue's rules to a new entry. On any error but deadLettered, nothing has changed.
func (l *limits) admit(a arrival) error {
	q := l.q
	if q.gone != nil {
		return q.gone
	}
	var replaced int
	var freed usage
	if a.replace || a.keepFirst {
		q.ids.build(q)
	}
	if a.keepFirst && (q.ids.holds(a.env.ID, !a.scheduled || q.rules.DedupeFor.Set) || q.dedupe.holds(a.env.ID)) {
		return errs.Queue(q.name, fmt.Errorf("%w %q", ErrDuplicate, a.env.ID))
	}
	if a.replace {
		replaced, freed = q.ids.usageOf(a.env.ID)
	}
	l.countExactly()
	if err := l.checkRoom(&a, 1-replaced, &freed); err != nil {
		return err
	}
	if a.replace {
		q.replace(a.env.ID)
	}
	l.enter(&a)
	return nil
}

// checkRoom decides on an entry that would add count to the length, and free some room.
func (l *limits) checkRoom(a *arrival, count int, freed *usage) error {
	q, size := l.q, a.size()-int(freed.bytes)
	switch {
	case count > 0 && l.passesQueueLength(count):
		return l.full("it holds %d messages, which is Limits.QueueLength", q.broker.bus.queueLength)
	case count <= 0 && size <= 0:
		return nil
	case q.rules.RefuseLate:
		return l.lateRefusal(a)
	case !l.isOver(count, size):
		return nil
	case l.neverFits(&a.content):
		return l.tooSmallFor(&a.content)
	}
	switch q.rules.Overflow {
	case spec.Evict:
		// Only ready entries can be evicted, and a new one is ready unless delayed.
		count, bytes := l.delayed-freed.delayed+1, l.delayedBytes-freed.delayedBytes+int64(a.size())
		if a.due == 0 || !exceeds(count, q.rules.MaxLength) && !exceeds(bytes, q.rules.MaxBytes) {
			return nil
		}
	case spec.Block:
		return errMustWait
	case spec.RefuseAndDeadLetter:
		if a.kept {
			break
		}
		q.counts.enqueued++
		q.store.passOver()
		q.memory.hold(&a.entry)
		q.deadLetters.add(&a.entry, MaxLen, a.trail())
		return deadLettered{l.overLimit(count)}
	case spec.Refuse:
	}
	return l.overLimit(count)
}

func (l *limits) overLimit(count int) error {
	q := l.q
	if exceeds(int64(q.waiting()+count), q.rules.MaxLength) {
		return l.full("MaxLength is %d", q.rules.MaxLength.Value)
	}
	return l.full("MaxBytes is %d", q.rules.MaxBytes.Value)
}

func (l *limits) full(format string, args ...any) error {
	return errs.Queue(l.q.name, fmt.Errorf("%w: %s", ErrFull, fmt.Sprintf(format, args...)))
}

func (l *limits) tooSmallFor(c *content) error {
	return errs.Queue(l.q.name, fmt.Errorf("%w: a message of %d bytes %w in MaxBytes %d", ErrFull, c.size(), errNeverFits, l.q.rules.MaxBytes.Value))
}

// enter takes in an entry that has been let through.
func (l *limits) enter(a *arrival) {
	q := l.q
	a.expires = clock.Sooner(a.expires, asTTL(q.rules.MessageTTL))
	if a.due == 0 {
		a.due = -q.clock.Second()
	} else {
		q.delays.followWallClock()
		if a.expires > 0 { // it may have waited for room until after it was due
			a.expires = clock.Later(a.expires, max(0, q.clock.Now()+q.delays.skew-wheel.RoundUp(a.due)))
		}
	}
	if a.call != nil {
		a.call.follow(q, &a.content)
	}
	if a.run != nil {
		q.store.noteRun(a.run)
	}
	cause := a.trail()
	q.counts.enqueued++
	q.memory.hold(&a.entry)
	q.ids.track(q, &a.entry)
	if !q.store.stage(a) {
		q.place(&a.entry)
	}
	l.makeRoom(cause)
}

func (l *limits) mustEvict() bool { return l.q.rules.Overflow == spec.Evict && l.isOverCommitted() }

// makeRoom follows an arrival, and evicts only what free consumers do not take.
func (l *limits) makeRoom(cause *trail) {
	if l.mustEvict() {
		l.q.consumers.dispatch()
		l.evict(cause)
	}
}

// evict brings an Evict queue back within its limits.
func (l *limits) evict(cause *trail) {
	q := l.q
	for l.mustEvict() && q.ready.length+q.groups.waiting.length > 0 {
		var victim entry
		if q.rules.EvictHead && q.ready.length > 0 {
			victim = q.removeHead()
		} else {
			victim = q.remove(l.leastUrgent())
		}
		q.deadLetters.add(&victim, MaxLen, cause)
		if q.rules.DeadLetterExchange.Set {
			l.warnHourly(&l.warnedAt.eviction, "warren: a full queue is dead-lettering messages to make room")
		} else {
			l.warnHourly(&l.warnedAt.eviction, "warren: a full queue is dropping messages to make room")
		}
	}
}

// leastUrgent finds the oldest entry of the lowest priority, be it ready or waiting for its group.
func (l *limits) leastUrgent() location {
	heads, followers := &l.q.ready, &l.q.groups.waiting
	if heads.length == 0 {
		return location{place: groupWaiting, rank: followers.leastUrgent()}
	}
	victim := location{place: ready, rank: heads.leastUrgent()}
	if followers.length > 0 {
		other := followers.leastUrgent()
		if cmp.Or(cmp.Compare(heads.level(other), heads.level(victim.rank)), cmp.Compare(other, victim.rank)) < 0 {
			return location{place: groupWaiting, rank: other}
		}
	}
	return victim
}

// review is the limits' part in each unlock.
func (l *limits) review() {
	if l.blocked.Len() > 0 {
		l.admitBlocked()
	}
	if l.refusing || l.q.rules.RefuseLate {
		l.reviewRefusal()
	}
	l.checkBacklog()
}

// checkBacklog warns when the backlog passes a tenth of a limit. A small limit is
// there to be reached.
func (l *limits) checkBacklog() {
	const smallest = 10
	q := l.q
	n := int64(q.waiting() + q.deadLetters.length)
	if n <= smallest {
		l.backlogIsLong = false
		return
	}
	name, limit := "Limits.QueueLength", int64(q.broker.bus.queueLength)
	if most := q.rules.MaxLength; most.Set && most.Value < limit {
		name, limit = "MaxLength", most.Value
	}
	long := limit >= 10*smallest && 10*n > limit
	if most := q.rules.MaxBytes; !long && most.Set && l.bytes > most.Value/10 {
		name, limit, long = "MaxBytes", most.Value, true
	}
	if long && !l.backlogIsLong {
		l.warnHourly(&l.warnedAt.backlog, "warren: a queue's backlog has passed a tenth of its limit", "waiting", n, name, limit, "consumers", q.consumers.count())
	}
	l.backlogIsLong = long
}

func (l *limits) warnHourly(lastAt *int64, text string, attributes ...any) {
	if now := l.q.clock.Now(); *lastAt == 0 || now-*lastAt >= int64(time.Hour) {
		*lastAt = now
		l.q.warn(text, attributes...)
	}
}

// vacancy is all that decides whether a queue can take a dead letter.
type vacancy struct {
	waiting, letters, inFlight int
	bytes                      int64
	mood                       struct {
		rules                             *spec.Behavior
		halted, gone, refusing, freeTaker bool
	}
}

func (l *limits) vacancy() (v vacancy) {
	q := l.q
	v.waiting, v.letters, v.inFlight, v.bytes = q.waiting(), q.deadLetters.length, q.leases.count, l.bytes
	v.mood.rules, v.mood.halted, v.mood.gone = q.rules, q.halted(), q.gone != nil
	v.mood.refusing, v.mood.freeTaker = l.refusing, q.consumers.mayHaveTaker()
	return v
}

// watch has source told when this queue may have room for its dead letters.
func (l *limits) watch(source *queue) {
	if l.watchers == nil {
		l.watchers, l.watched = new(compact.Set[*queue]), l.vacancy()
	}
	l.watchers.Add(source)
}

func (l *limits) alertWatchers() {
	if l.watchers == nil {
		return
	}
	was, now := l.watched, l.vacancy()
	shrank := now.waiting < was.waiting || now.letters < was.letters || now.inFlight < was.inFlight || now.bytes < was.bytes
	l.watched = now
	if !shrank && now.mood == was.mood {
		return
	}
	for _, source := range l.watchers.Members() {
		l.q.after.do(l.q.broker, func(after *afterUnlock) { source.deadLetters.targetHasRoom(l.q, after) })
	}
	l.watchers = nil
}

// blockedPublish waits at a full Block queue, which admits it in its turn.
type blockedPublish struct {
	arrival
	skew    int64         // the clock's, when the due time was worked out
	wait    *handler.Wait // nil unless the publisher is a handler
	element *list.Element // nil once it has its answer
	answer  chan error
}

// waitToAdmit admits a when there is room for it. It is called under no lock.
func (l *limits) waitToAdmit(ctx context.Context, a arrival) error {
	q := l.q
	a.contentKey = q.store.newContentKey() // it is stored later than the other copies
	publisher := q.broker.bus.handlers.CallOf(ctx)
	p := &blockedPublish{arrival: a, skew: q.clock.Skew(), answer: make(chan error, 1)}
	if err := q.lockLive(); err != nil {
		return err
	}
	if q.draining && publisher == nil {
		q.unlock(nil)
		return handler.ErrShuttingDown
	}
	p.element = l.blocked.PushBack(p)
	q.consumers.dispatch()
	l.admitBlocked()
	if p.element != nil && publisher != nil {
		deadlock := l.full("a handler of %q would wait for room that only its own return can make", publisher.Queue())
		takers := q.consumers.workforce()
		if q.waiting() == q.groups.waiting.length { // only the end of a group's leader can make room
			takers.Only = q.consumers.workersWith(func(group string) bool { return group != "" })
		}
		w := &handler.Wait{By: publisher, On: []handler.Workforce{takers}, Refuse: func() { l.giveUp(p, deadlock) }}
		if q.broker.waits.Begin(w) {
			p.wait = w
		} else {
			l.answer(p, deadlock)
		}
	}
	q.unlock(nil)
	select {
	case err := <-p.answer:
		q.lock() // whoever admitted it has given it to the journal by the time that this is free
		q.unlock(nil)
		return err
	case <-ctx.Done():
		l.giveUp(p, errs.Queue(q.name, fmt.Errorf("%w, and waiting for room ended: %w", ErrFull, ctx.Err())))
		return <-p.answer
	}
}

// giveUp ends p's wait with err, unless it has its answer. It is called under no lock.
func (l *limits) giveUp(p *blockedPublish, err error) {
	l.q.lock()
	defer l.q.unlock(nil)
	if p.element != nil {
		l.answer(p, err)
	}
}

func (l *limits) admitBlocked() {
	for l.blocked.Len() > 0 {
		p, _ := l.blocked.Front().Value.(*blockedPublish)
		a := p.arrival
		if a.due != 0 && a.rank&byWallClock == 0 {
			a.due = clock.Later(a.due, l.q.clock.Skew()-p.skew) // a Delay keeps to elapsed time
		}
		err := l.q.store.err()
		if err == nil {
			err = l.admit(a)
		}
		if err == errMustWait {
			return
		}
		l.answer(p, err)
		l.q.consumers.dispatch()
	}
}

func (l *limits) refuseBlocked(why error) {
	for l.blocked.Len() > 0 {
		p, _ := l.blocked.Front().Value.(*blockedPublish)
		l.answer(p, why)
	}
}

func (l *limits) answer(p *blockedPublish, err error) {
	l.blocked.Remove(p.element)
	if p.wait != nil {
		l.q.broker.waits.End(p.wait)
	}
	p.element = nil
	p.answer <- l.noteRefusal(err)
}

// noteRefusal warns if err, which is on its way to a publisher, says that the queue is full.
func (l *limits) noteRefusal(err error) error {
	if err != nil && errors.Is(err, ErrFull) {
		l.warnHourly(&l.warnedAt.refusal, "warren: a full queue is refusing publishes", "error", err)
	}
	return err
}
