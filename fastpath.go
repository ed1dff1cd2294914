package warren

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/handler"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
	"github.com/warren/warren/internal/wheel"
)

// This file is the one place for tricks: the inbox, by which a publisher stays off
// the queue's lock, and the worker's short cuts from one message to the next. Only
// here is queue.mu let go without unlock.

// inbox takes publishes under a lock of its own, and the queue takes the whole
// batch at once, so that publishers and consumers seldom want the same lock. It is
// open only while no rule needs a decision at publish: the rest go through limits.admit.
type inbox struct {
	// Every publish writes these.
	mu     sync.Mutex
	length int
	// Weight that the broker has yet to hear of, and that it has. Large bodies may be
	// shared, so only the queue can weigh them.
	weight, reported int
	hasLargeBody     bool
	block            anyBlock // of cells for the first type that was published
	used             int      // of the block
	// Publishes to an exchange are counted here, under a lock that is held anyway.
	source    *exchange
	published uint64
	streams   bool // messages come quickly enough for runs
	last      parcel
	earlier   []parcel

	_ cacheLine

	// These change seldom, so consumers can read them without pulling the
	// publishers' cache line away.
	q          *queue
	parked     parkedWorkers
	urgency    atomic.Int32 // one more than the highest priority among the entries; zero if there are none
	halfFull   atomic.Bool
	overflowed atomic.Bool // it holds two segments or more, so a worker should take them in
	// The queue changes these under both locks.
	open    bool
	most    int   // entries that it may hold
	takesAt bool  // the queue would notice a step of the wall clock
	ttl     int64 // zero: none
	skew    int64 // of the clock, for the delays that it holds
	alarm   int64 // when the queue next looks at its deadlines

	_ cacheLine

	// Under the queue's lock.
	lastBatch, lastEntries int      // how many messages the queue last took, and how many were in no run
	taken                  []parcel // room for earlier
}

type cacheLine [64]byte

// parcel is a stretch of the inbox's messages: a run, and then up to a segment of entries.
type parcel struct {
	run     plainRun
	entries []entry
}

// offer puts a message in q's inbox if it can. Its body is e.body, or if that is nil, body.
// from, unless nil, is the exchange to count the publish at.
func offer[T any](q *queue, body T, size int, e *entry, from *exchange) bool {
	in := &q.inbox
	in.mu.Lock()
	expires := clock.Sooner(e.expires, in.ttl)
	if expires != 0 && e.due == 0 {
		expires = clock.Later(in.q.clock.Now(), expires)
	}
	if !in.open || in.isFull() || q.broker.memory.tight.Load() || (e.due != 0 || expires != 0) && !in.alarmCovers(e, expires) {
		in.mu.Unlock()
		return false
	}
	due := e.due
	if due == 0 {
		due = -q.clock.Second()
	}
	cells, inBlock := in.block.(block[T])
	if inBlock = (inBlock || in.block == nil) && e.body == nil; inBlock {
		if in.used == len(cells) {
			cells = cells.next()
			in.block, in.used = cells, 0
		}
		cells[in.used].value = body
		in.used++
	}
	isPlain := e.rank == 0 && due < 0 && e.env.Group == "" && size < largeBody
	if !inBlock || !isPlain || len(cells) < shortestRun || !in.extendRun(e.env, due, expires, size, len(cells)) {
		added := in.addEntry()
		added.rank, added.due, added.env, added.expires = e.rank, due, e.env, expires
		switch {
		case inBlock:
			added.body = &cells[in.used-1]
		case e.body != nil:
			added.body = e.body
		default:
			added.body = &cell[T]{body}
		}
	}
	in.weigh(e.env, size)
	switch in.length++; in.length {
	case segmentLength / 2:
		in.halfFull.Store(true)
	case 2 * segmentLength:
		in.overflowed.Store(true)
	}
	if urgency := int32(e.rank.priority()) + 1; urgency > in.urgency.Load() {
		in.urgency.Store(urgency)
	}
	if from != nil {
		if from != in.source {
			in.flushCount()
			in.source = from
		}
		in.published++
	}
	if e.due != 0 || in.parked.ring.First() == nil {
		in.mu.Unlock()
		return true
	}
	w := in.parked.pop()
	w.tell(true)
	in.mu.Unlock()
	w.wake()
	return true
}

// offerEntry is offer for an entry that has its body.
func offerEntry(q *queue, e *entry) bool {
	data, _ := e.data()
	return len(data) <= inboxBodyWeight && offer(q, struct{}{}, len(data), e, nil)
}

// isFull sends a publisher the long way, on which it takes the inbox in for the workers.
func (in *inbox) isFull() bool {
	return in.length >= segmentLength && (in.length >= in.most || in.hasLargeBody)
}

func (in *inbox) weigh(env *message.Envelope, size int) {
	if size >= largeBody {
		in.hasLargeBody, size = true, 0
	}
	if in.weight += entryWeight + size + env.Weight(); in.weight >= segmentLength*entryWeight {
		in.q.broker.memory.add(int64(in.weight))
		in.weight, in.reported = 0, in.reported+in.weight
	}
}

// extendRun adds the block's last cell to a run, if it can.
func (in *inbox) extendRun(env *message.Envelope, due, expires int64, size, blockLength int) bool {
	r, entries := &in.last.run, len(in.last.entries)
	switch {
	case entries == segmentLength, entries == 0 && r.length > 0 && in.used == 1:
		in.earlier, in.last = append(in.earlier, in.last), parcel{}
	case entries > 0, !in.streams, r.length > 0 && (r.due != due || (r.expiries == nil) != (expires == 0)):
		return false
	}
	if r.length == 0 {
		in.streams = true
		*r = plainRun{block: in.block, from: in.used - 1, env: env, due: due}
	}
	r.extend(env, expires, blockLength-in.used+1)
	r.hasWeight = r.hasWeight || size > 0 || env.HasExtras()
	return true
}

func (in *inbox) addEntry() *entry {
	p := &in.last
	if n := len(p.entries); n >= segmentLength {
		in.earlier = append(in.earlier, *p)
		*p = parcel{entries: wholeRoom(nil)}
	} else if n == cap(p.entries) {
		p.entries = withRoom(p.entries)
	}
	p.entries = p.entries[:len(p.entries)+1]
	return &p.entries[len(p.entries)-1]
}

// offerToRest finishes the fan-out of a typed body on a direct route.
func offerToRest[T any](ctx context.Context, b *Broker, queues []*queue, body T, size int, e *entry) (err error) {
	var rest []*queue
	for _, q := range queues {
		if !offer(q, body, size, e, nil) {
			rest = append(rest, q)
		}
	}
	if rest != nil {
		p := publication{arrival: arrival{entry: *e}}
		p.body = body
		_, _, err = b.distribute(ctx, rest, &p)
	}
	return err
}

// offerArrival is offer for a message that hooks, or an exchange that reads it, sent the long way.
func offerArrival(q *queue, a *arrival) bool {
	needsDecision := a.call != nil || a.run != nil || a.replace || a.keepFirst || a.expires == nowOrNever
	return !needsDecision && offerEntry(q, &a.entry)
}

// passOnExpired puts messages that have just expired, as in a delay queue, straight in
// the inbox of their one target. It returns those that have to go as dead letters.
func (d *deadLetters) passOnExpired(expired []entry, wall int64) (rest []entry) {
	q := d.q
	if d.length > 0 || q.store.isOn() || !q.rules.DeadLetterExchange.Set {
		return expired
	}
	var letter entry
	var target *queue
	var last *message.Envelope
	for i := range expired {
		e := &expired[i]
		if e.ticket != nil {
			return expired[i:]
		}
		if e.env != last {
			last, letter.env = e.env, withDeath(e.env, q.name, q.rules, wall, Expired, "")
			target = d.soleTarget(letter.env)
		}
		if !e.mayHandOverCell(len(expired)) {
			e.unbox()
		}
		letter.rank, letter.body = e.rank.asPublished(), e.body
		if target == nil || !offerEntry(target, &letter) {
			return expired[i:]
		}
		e.handOverCell()
		q.counts.deadLettered++
		q.forget(e)
	}
	return nil
}

// soleTarget is nil unless env leads to one queue, with no rule that a transfer has to apply.
func (d *deadLetters) soleTarget(env *message.Envelope) *queue {
	queues := d.routeTo(env.Exchange, env.Key, env).queues
	if len(queues) != 1 || queues[0].name == spec.DelayQueue || d.q.rules.DropCycles && closesCycle(env.Details.Deaths, queues[0].name) {
		return nil
	}
	return queues[0]
}

// alarmCovers reports whether the queue will look at its inbox in time for a new entry.
func (in *inbox) alarmCovers(e *entry, expires int64) bool {
	if e.due == 0 {
		return expires > in.alarm-wheel.Tick
	}
	if in.skew != in.q.clock.Skew() || e.rank&byWallClock != 0 && !in.takesAt {
		return false
	}
	return clock.Later(e.due, -in.skew) > in.alarm-wheel.Tick
}

func (in *inbox) filled() bool { return in.urgency.Load() != 0 }

// mayLead reports whether the inbox may hold a more urgent entry than the next of
// the ready ones, of which there are some.
func (in *inbox) mayLead(b *backlog) bool {
	if b.inArrivalOrder() {
		return false
	}
	urgency := in.urgency.Load()
	return urgency != 0 && (b.newestFirst || b.level(rank(urgency-1)) > b.level(b.next().rank))
}

func (in *inbox) flushCount() {
	if in.published > 0 {
		in.source.published.Add(in.published)
		in.published = 0
	}
}

// absorb moves the inbox's entries into the queue, whose lock the caller holds.
func (in *inbox) absorb() {
	if in.filled() {
		in.takeBatch(false)
	}
}

// seal is absorb, and no more can follow until the unlock, so that counts are exact.
func (in *inbox) seal() {
	if in.open || in.filled() {
		in.takeBatch(true)
	}
}

func (in *inbox) takeBatch(seal bool) {
	q := in.q
	room := q.ready.takeSpare()
	if in.lastEntries > segmentLength/2 {
		room = wholeRoom(room)
	}
	in.mu.Lock()
	earlier, last, length := in.earlier, in.last, in.length
	in.earlier, in.last, in.length = in.taken, parcel{entries: room}, 0
	if in.reported > 0 {
		q.memory.reported.Add(int64(in.reported))
	}
	in.weight, in.reported, in.hasLargeBody = 0, 0, false
	in.streams = length >= shortestRun
	in.urgency.Store(0)
	if length >= segmentLength/2 {
		in.halfFull.Store(false)
	}
	if length >= 2*segmentLength {
		in.overflowed.Store(false)
	}
	in.flushCount()
	if in.open && (seal || !q.limits.hasRoomForInbox(length)) {
		in.open = false
	}
	in.mu.Unlock()

	q.counts.enqueued += uint64(length)
	in.lastBatch, in.lastEntries = length, 0
	for i := range earlier {
		in.place(&earlier[i])
	}
	in.place(&last)
	clear(earlier)
	in.taken = earlier[:0]
}

func (in *inbox) place(p *parcel) {
	in.lastEntries += len(p.entries)
	placeRun(in.q, &p.run)
	in.q.ready.keepSpare(placeEntries(in.q, p.entries))
}

func placeRun(q *queue, r *plainRun) {
	var e entry
	for i := 0; r.hasWeight && i < r.length; i++ {
		r.get(i, &e)
		q.memory.hold(&e)
	}
	if r.length >= shortestRun && !q.ids.built && q.ready.takesRuns() {
		whole := *r
		whole.first = q.lastRank + rankStep
		q.lastRank = whole.rank(r.length - 1)
		q.ready.adoptRun(&whole)
		return
	}
	for i := range r.length {
		r.get(i, &e)
		placeEntry(q, &e)
	}
}

// placeEntries returns room that is free again.
func placeEntries(q *queue, batch []entry) (room []entry) {
	for i := range batch {
		if e := &batch[i]; e.hasWeight() {
			q.memory.hold(e)
		}
	}
	if len(batch) > 0 && (q.ready.length == 0 || len(batch) == segmentLength) && !q.ids.built {
		if soonest, ok := rankIfPlain(q, batch); ok {
			return q.ready.adopt(batch, soonest)
		}
	}
	for i := range batch {
		placeEntry(q, &batch[i])
	}
	clear(batch)
	return batch
}

func placeEntry(q *queue, e *entry) {
	if e.arrivesReady() && !q.ids.built {
		q.rerank(e)
		q.ready.push(e)
		return
	}
	q.ids.track(q, e)
	if e.due > 0 {
		q.delays.add(e)
	} else {
		q.arrive(e)
	}
}

// rankIfPlain ranks entries that all belong at the back of the lowest level,
// and returns their soonest expiry.
func rankIfPlain(q *queue, batch []entry) (soonest int64, ok bool) {
	for i := range batch {
		e := &batch[i]
		if !e.arrivesReady() || q.ready.level(e.rank) != 0 {
			return 0, false
		}
		q.rerank(e)
		soonest = clock.Sooner(soonest, e.expires)
	}
	return soonest, true
}

// arrivesReady reports whether a new entry waits for neither a time nor a group.
func (e *entry) arrivesReady() bool { return e.due <= 0 && e.env.Group == "" }

// review is the inbox's part in each unlock. It opens or closes it.
func (in *inbox) review() {
	q := in.q
	ttl, alarm := asTTL(q.rules.MessageTTL), q.alarm.at.Load()
	needsDecision := q.store.isOn() || q.rules.MaxBytes.Set || ttl == nowOrNever || q.consumers.receivers.Len() > 0
	interrupted := q.gone != nil || q.paused || q.draining || q.limits.blocked.Len() > 0
	most := q.limits.inboxLength()
	open := !needsDecision && !interrupted && q.limits.hasRoomForInbox(0)
	takesAt := q.alarm.watchesWall || !q.clock.CanStep()
	if open == in.open && most == in.most && takesAt == in.takesAt && ttl == in.ttl && alarm == in.alarm && q.delays.skew == in.skew {
		return
	}
	in.mu.Lock()
	in.open, in.most, in.takesAt, in.ttl, in.alarm, in.skew = open, most, takesAt, ttl, alarm, q.delays.skew
	in.mu.Unlock()
	if !open && in.filled() {
		in.absorb()
		q.consumers.dispatch()
	}
}

// HandleAll is the hot path, for a worker's own lease. It implements [handler.Stream].
func (l *lease) HandleAll(r *handler.Runner, handle handler.Func) error {
	w, a := l.worker, &l.worker.ahead
	defer w.stopLookingAhead()
	for m := &l.message; m != nil; {
		call := r.NextCall() // which takes a message from the lookahead, unless that has ended
		if m == &a.message && a.ended.Load() && !w.wasGranted() {
			m = w.advance(r)
			continue
		}
		if err := handle(call, m); err != nil {
			return err
		}
		if a.run != nil && a.mayTake(l.queue) {
			m, a.message.Body, a.message.Envelope = &a.message, a.run.body(a.next), a.run.envelope(a.next)
			a.next++
		} else {
			m = w.advance(r)
		}
	}
	return nil
}

// advance acknowledges w's message, and returns the next that it has put in the same
// lease. If there is none, it may leave the ack to Next, which locks the queue anyway.
func (w *worker) advance(r *handler.Runner) *message.Message {
	q, l := w.pool.queue, &w.own
	q.lockAsWorker()
	w.ahead.drop()
	if q.ready.length == 0 && !q.inbox.filled() {
		q.mu.Unlock()
		return nil
	}
	q.passGroupOn(&l.entry)
	if l.ticket == nil && w.mayPassLease() {
		w.passLease(1, q.clock.Second())
		if q.ready.expiry.atHeadOnly && q.ready.nextExpiry() != wheel.Never {
			q.unlock(nil) // the new head needs the alarm
		} else {
			w.lookAhead(r)
			q.mu.Unlock()
		}
		return &l.message
	}
	q.leases.finish(l)
	w.linger()
	more := w.pool.ended == nil && w.claim() != nil
	q.unlock(nil)
	if !more {
		return nil
	}
	l.mark()
	return &l.message
}

// mayPassLease reports whether the next ready entry is due to w, and needs no record of that.
func (w *worker) mayPassLease() bool {
	q := w.pool.queue
	if !q.fast || w.pool.ended != nil || q.ready.length == 0 || q.inbox.overflowed.Load() || q.inbox.mayLead(&q.ready) {
		return false
	}
	next := q.ready.next()
	return next.ticket == nil && (w.pool.groupInterval == 0 || next.env.Group == "") && (next.expires == 0 || next.expires > q.clock.Now())
}

// passLease moves w's lease on by n entries, of which all but the last are in a run.
// It is all that finish, claim and unlock would do for each, and passes on no group.
func (w *worker) passLease(n int, second int64) {
	const reweighEvery = 1024
	q, l := w.pool.queue, &w.own
	reweigh := q.memory.bodies != 0 || q.counts.acked%reweighEvery+uint64(n) >= reweighEvery
	q.counts.acked += uint64(n)
	q.memory.release(&l.entry)
	l.releaseBody()
	if n > 1 {
		r, from := q.ready.frontRun()
		for i := from; r.hasWeight && i < from+n-1; i++ {
			r.get(i, &l.entry)
			q.memory.release(&l.entry)
		}
		r.block.empty(r.from+from, r.from+from+n-1)
		q.ready.skip(n - 1)
	}
	q.ready.pop(&l.entry)
	l.describe(&l.message)
	l.since = second
	if reweigh {
		q.memory.review()
	}
}

// claimRun follows a claim. It is claim for up to most more, if they are in a run.
func (g *gatherer) claimRun(to []message.Lease, most int) []message.Lease {
	q := g.queue
	r, from := q.ready.frontRun()
	if r == nil || !q.fast || q.inbox.mayLead(&q.ready) {
		return to
	}
	n := min(most, r.length-from)
	if r.expiries != nil && n > 0 && slices.Min(r.expiries[from:from+n]) <= q.clock.Now() {
		return to
	}
	for i := range n {
		l := g.spareLease()
		r.get(from+i, &l.entry)
		q.leases.lend(l)
		to = append(to, l)
	}
	q.ready.skip(n)
	return to
}

// lookahead lets a worker go through the run at the front of its queue without the lock.
// It takes a message just by beginning the next call of its handler. The queue keeps
// the run, and whoever locks it next first ends the lookahead and counts those calls.
// So nobody else ever sees a message that is held back for a worker.
type lookahead struct {
	ended atomic.Bool

	// The worker sets these under the queue's lock.
	runner        *handler.Runner
	firstCall     uint64    // the number of the call for the message before from
	run           *plainRun // nil unless it is looking ahead
	from, end     int
	second        int64 // in which it began; the next ends it
	hasPriorities bool  // so any priority in the inbox comes first

	granted int // where next stood for whoever ended it, under the queue's lock

	// The worker's own.
	next    int
	message message.Message
}

// lookAhead is called under the queue's lock, before w begins a call.
func (w *worker) lookAhead(r *handler.Runner) {
	q, a := w.pool.queue, &w.ahead
	takesTurns := q.lastToAdvance != w // with another worker, who would end it
	q.lastToAdvance = w
	run, from := q.ready.frontRun()
	if run == nil || takesTurns || w.own.env.Group != "" || q.broker.memory.tight.Load() {
		return
	}
	a.runner, a.firstCall, a.run, a.from, a.next, a.second = r, r.CallNumber()+1, run, from, from, w.own.since
	a.hasPriorities, a.end = q.ready.maxPriority > 0, run.length
	if q.ready.expiry.atHeadOnly {
		a.end-- // the head after the run may need the alarm
	}
	a.message.Attempt = 1
	a.ended.Store(false)
	q.lookingAhead = w
}

func (a *lookahead) mayTake(q *queue) bool {
	return a.next < a.end && (!a.hasPriorities || q.inbox.urgency.Load() <= 1) && q.clock.Second() == a.second &&
		(a.run.expiries == nil || a.run.expiries[a.next] > q.clock.Now())
}

// wasGranted reports whether the last call began in time for whoever ended the lookahead.
func (w *worker) wasGranted() bool {
	q := w.pool.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	return w.ahead.granted == w.ahead.next
}

// lockAsWorker is lock for a caller who leaves the inbox to fill. It ends the lookahead, if there is one.
func (q *queue) lockAsWorker() {
	q.mu.Lock()
	w := q.lookingAhead
	if w == nil {
		return
	}
	a := &w.ahead
	a.ended.Store(true)
	q.lookingAhead, a.granted = nil, a.from
	if call := a.runner.CallNumber(); call > a.firstCall {
		a.granted += int(call - a.firstCall)
		w.passLease(a.granted-a.from, a.second)
	}
}

// drop is for a lookahead that has ended.
func (a *lookahead) drop() {
	if a.run != nil {
		a.run, a.message = nil, message.Message{}
	}
}

// stopLookingAhead makes w's lease that of the message which it has, for a handler that has failed.
func (w *worker) stopLookingAhead() {
	if q := w.pool.queue; w.ahead.run != nil {
		q.lock()
		w.ahead.drop()
		q.unlock(nil)
	}
}

// linger lets go of the queue for a few microseconds while a stream of messages
// fills the inbox. Taking each as it came would pull the inbox from one core's
// cache to the other's and back, at twice the cost of the message. It spins, and
// never yields: on a busy machine a yield waits behind every runnable goroutine.
// If little came, there is no stream, and the worker does not try again soon.
func (w *worker) linger() {
	const spins = 12_000
	const worthwhile, rest = 8, 256
	q, in := w.pool.queue, &w.pool.queue.inbox
	if !q.fast || !in.filled() || in.halfFull.Load() || q.ready.length > 0 && !in.mayLead(&q.ready) {
		return
	}
	if w.noLinger > 0 {
		w.noLinger--
		return
	}
	q.unlock(nil)
	for range spins { // a sleep would take a hundred times as long
		if in.halfFull.Load() {
			break
		}
	}
	q.lock()
	if in.lastBatch < worthwhile {
		w.noLinger = rest
	}
}
