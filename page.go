package warren

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
)

// pager keeps a stored queue's backlog on disk. An entry is in one of three forms:
//
//   - hot: it has its body and envelope, as in a queue in memory;
//   - cold: it has only its ticket and its Group, which is all that the queue's rules need;
//   - packed: it is a row of numbers, in a segment or among the delays (pack.go).
//
// A short queue stays hot. Only a hot entry can be delivered or moved to another
// queue, and reading never happens under the queue's lock.
type pager struct {
	q       *queue
	arrived []*ticket  // hot entries that have found a place since the last unlock
	unsaved []*ticket  // those that must stay hot until their commit
	sealed  []*segment // that may be packed at the unlock

	rows, wallRows int // packed entries, and those of them with a wallExpiry

	loading bool
	getters chan struct{} // closed when a Get should look again
	err     error         // of the last read, until retryAt
	retryAt int64
}

// The cache's bounds.
const (
	hotReady, hotDelayed = 4096, 256 // entries of one queue
	queueCacheBytes      = 4 << 20   // and as much again for reading ahead
	brokerCacheBytes     = 64 << 20
)

// onDisk is the body of a cold entry. It is nil unless the entry has died since,
// which its envelope has yet to record.
type onDisk struct {
	diedAt           int64
	reason           Reason
	failedDeliveries int // if it was hot when it died
}

func (c *content) isCold() bool {
	_, cold := c.body.(*onDisk)
	return cold
}

func coldEnvelope(group string) *message.Envelope {
	if group == "" {
		return &noEnvelope
	}
	return &message.Envelope{Group: group}
}

func (p *pager) brokerIsCrowded() bool {
	m := &p.q.broker.memory
	return m.cached.Load() > brokerCacheBytes || m.total.Load() > m.limit/2 || p.q.broker.bus.noCache
}

// isCrowded reports whether a place with that many entries should keep no more hot ones.
func (p *pager) isCrowded(length, most int) bool {
	return length > most || p.q.memory.bodies-p.q.limits.stagedBytes > queueCacheBytes || p.brokerIsCrowded()
}

func (p *pager) readyIsCrowded() bool {
	q := p.q
	return p.isCrowded(q.ready.length+q.groups.waiting.length+q.deadLetters.length, hotReady)
}

// pageOut makes e cold if the store has all that it would lose, and reports whether it is.
func (p *pager) pageOut(e *entry) bool {
	q := p.q
	if e.isCold() {
		return true
	}
	// Failures are counted in the envelope, which is stored again only for a parked letter.
	if !q.store.hasSaved(&e.content) || q.rules.CountFailures && e.ticket.failures > 0 && e.ticket.place != dead {
		return false
	}
	p.makeCold(e)
	return true
}

func (p *pager) makeCold(e *entry) {
	p.q.memory.release(e)
	e.body, e.env = (*onDisk)(nil), coldEnvelope(e.env.Group)
}

// dying reports whether e dies cold. A hot one does if it has to wait behind other
// letters while the cache is full, since consumers can reject faster than a disk writes.
func (p *pager) dying(e *entry, wall int64, reason Reason) (cold bool) {
	q, failed := p.q, e.env.Read().FailedDeliveries
	if !e.isCold() {
		if q.deadLetters.fresh.Len() == 0 || !q.store.hasSaved(&e.content) || !p.isCrowded(q.deadLetters.fresh.Len(), hotReady) {
			return false
		}
		p.makeCold(e)
	}
	e.body = &onDisk{wall, reason, failed}
	return true
}

// consider has c paged out at the unlock, if it still waits then and the cache is full.
func (p *pager) consider(c *content) {
	if c.isStored() && !c.isCold() {
		p.arrived = append(p.arrived, c.ticket)
	}
}

// saved follows a commit.
func (p *pager) saved() { p.arrived, p.unsaved = append(p.arrived, p.unsaved...), nil }

// review is the pager's part in each unlock. Free consumers have had their pick.
func (p *pager) review() {
	q := p.q
	if !q.store.isOn() {
		return
	}
	for _, t := range slices.Backward(p.arrived) {
		if !p.readyIsCrowded() {
			break
		}
		if e := p.pageable(t); e != nil && !p.pageOut(e) && t.place == dead {
			p.unsaved = append(p.unsaved, t)
		}
	}
	clear(p.arrived)
	if p.arrived = p.arrived[:0]; cap(p.arrived) > 8 && q.store.staged.Len() == 0 {
		p.arrived = nil
	}
	p.packSealed()
	if p.retryAt != 0 && q.gone != nil {
		p.retryWithoutAlarm()
	}
	if p.getters == nil && !q.consumers.mayHaveTaker() {
		return
	}
	waiting := q.ready.length > 0 && !q.halted() && p.err == nil
	switch {
	case waiting && q.headHasExpired(): // the alarm is about to see to it
	case waiting && q.ready.next().isCold():
		p.startLoading()
	case p.getters != nil:
		close(p.getters)
		p.getters = nil
	}
}

// pageable returns t's entry, unless it has gone on or is about to.
func (p *pager) pageable(t *ticket) *entry {
	switch t.place {
	case ready:
		return p.q.ready.find(t.rank)
	case groupWaiting:
		return p.q.groups.waiting.find(t.rank)
	case dead:
		if l := p.q.deadLetters.parked.Find(uint64(t.rank)); l != nil {
			return &(*l).entry
		}
	case away, inFlight, staged, delayed:
	}
	return nil
}

// awaitHead returns a channel that is closed when the next ready entry may be at hand.
func (p *pager) awaitHead() <-chan struct{} {
	if p.getters == nil {
		p.getters = make(chan struct{})
	}
	return p.getters
}

func (p *pager) startLoading() {
	q := p.q
	if p.loading {
		return
	}
	p.loading = true
	q.after.do(q.broker, func(*afterUnlock) {
		q.broker.spawn(func() {
			q.lock()
			r := p.upcoming()
			q.unlock(nil)
			r.run()
			q.lock()
			p.loading = false
			r.install()
			q.unlock(nil)
		})
	})
}

// upcoming chooses the cold entries that are likely to be delivered next.
func (p *pager) upcoming() *reading {
	q, r := p.q, p.newReading()
	for _, b := range []*backlog{&q.ready, &q.groups.waiting} {
		for e := range b.nextFew {
			if !r.add(&e.content) {
				return r
			}
		}
	}
	return r
}

// reading is one batch of cold entries on their way into memory.
type reading struct {
	q     *queue
	room  int64
	items map[uint64]*readItem // by key
	err   error
}

type readItem struct {
	ticket *ticket
	body   []byte
	env    *message.Envelope
}

func (p *pager) newReading() *reading {
	const least = 64 << 10
	r := &reading{q: p.q, room: least, items: make(map[uint64]*readItem)}
	if !p.brokerIsCrowded() {
		r.room = min(queueCacheBytes, p.q.broker.memory.limit/8, 2*queueCacheBytes-p.q.memory.bodies+p.q.limits.stagedBytes)
	}
	return r
}

// add takes c if it is cold, and is false once there is no more room. The first always fits.
func (r *reading) add(c *content) bool {
	if !c.isCold() || r.items[c.ticket.record.key] != nil {
		return true
	}
	if r.room -= int64(c.ticket.size); r.room < 0 && len(r.items) > 0 {
		return false
	}
	r.items[c.ticket.record.key] = &readItem{ticket: c.ticket}
	return len(r.items) < 2*segmentLength
}

// run is called under no lock.
func (r *reading) run() {
	keys := make([]uint64, 0, len(r.items))
	for key := range r.items {
		keys = append(keys, key)
	}
	r.err = r.q.store.read(keys, func(key uint64, body []byte, env *message.Envelope) {
		item := r.items[key]
		item.body, item.env = body, env
	})
}

// install makes hot those entries that still wait.
func (r *reading) install() {
	q := r.q
	for key, item := range r.items {
		t := item.ticket
		if t.record.key != key {
			continue
		}
		e := q.pager.pageable(t)
		if t.place == dead {
			e = &q.deadLetters.find(t.rank).entry
		}
		switch {
		case e == nil || !e.isCold():
		case item.env == nil:
			q.pager.failed(r.err, key)
		default:
			if death, _ := e.body.(*onDisk); death != nil {
				if death.failedDeliveries > item.env.Read().FailedDeliveries {
					item.env = item.env.Fork()
					item.env.Details.FailedDeliveries = death.failedDeliveries
				}
				item.env = q.deadLetters.recordDeath(death.diedAt, item.env, death.reason, t.lastError)
			}
			e.body, e.env = item.body, item.env
			q.memory.hold(e)
		}
	}
}

// failed has the queue leave the disk alone for a while. Its messages stay.
func (p *pager) failed(err error, key uint64) {
	q := p.q
	if p.err != nil || q.isClosed() {
		return
	}
	if err == nil {
		err = fmt.Errorf("the store has lost message %d", key)
	}
	failure := errs.Queue(q.name, err)
	p.err, p.retryAt = failure, clock.Later(q.clock.Now(), int64(time.Second))
	q.broker.unreadable.Store(&failure)
	q.logRepeated(slog.LevelError, "warren: cannot read messages from the store, and will try again", "error", err)
}

// retry is called at retryAt.
func (p *pager) retry() {
	p.err, p.retryAt = nil, 0
	p.q.broker.unreadable.Store(nil)
}

// retryWithoutAlarm is for a queue that has gone. Its dead letters may not have, and
// Broker.Err must recover.
func (p *pager) retryWithoutAlarm() {
	q := p.q
	wait := time.Duration(p.retryAt - q.clock.Now())
	if p.retryAt = 0; q.isClosed() {
		return
	}
	time.AfterFunc(wait, func() {
		q.broker.spawn(func() {
			q.lock()
			defer q.unlock(nil)
			p.retry()
		})
	})
}
