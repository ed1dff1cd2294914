package warren

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/logs"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/packed"
	"github.com/warren/warren/internal/wheel"
)

// queueStore is the one boundary between a queue and the journal. For a queue
// that is not stored, its methods do nothing.
//
// A new message counts toward the limits at once, but is staged, out of consumers'
// reach, until its commit. Changes are noted under the queue's lock and go to the
// journal at the unlock, so the store is always a state that the queue has been in.
type queueStore struct {
	q        *queue
	journal  *journal.Journal // nil if the queue is not stored
	changes  []journal.Change // since the lock was taken
	staged   fifo.List[entry]
	lastPut  uint64 // the key of the last message among changes, if any
	saved    uint64 // the store has the messages up to this key
	unstored int    // transient messages, which closing would lose
}

// staging is why an entry waits for the store.
type staging uint8

const (
	published staging = iota + 1 // and its publisher hears if the commit fails
	fellDue                      // behind entries that are staged
	beingRead                    // for a consumer that was free, though its TTL is 0
)

// storedAs is zero for an entry that is not stored.
type storedAs struct{ key, order uint64 }

func (c *content) isStored() bool { return c.ticket != nil && c.ticket.record.key != 0 }

func anyStored(queues []*queue) bool {
	return slices.ContainsFunc(queues, func(q *queue) bool { return q.store.isOn() })
}

// From here to newContentKey, these are called under no lock or any.

func (s *queueStore) isOn() bool { return s.journal != nil }
func (s *queueStore) err() error { return s.journal.Err() }

func (s *queueStore) pending() *journal.Commit { return s.journal.Pending() }

// sync returns once all that was done to the queue is stored.
func (s *queueStore) sync(ctx context.Context) error { return s.journal.Pending().Wait(ctx) }

// keepPace is called between the steps of a long job, under no lock.
func (s *queueStore) keepPace() { _ = s.journal.Throttle(context.Background()) }

func (s *queueStore) read(keys []uint64, visit func(key uint64, body []byte, env *message.Envelope)) error {
	if len(keys) == 0 {
		return nil
	}
	return s.journal.Store().Read(keys, visit)
}

// markDelivered fails only on a failing store, and then a crash is not counted.
func (s *queueStore) markDelivered(keys ...uint64) {
	if len(keys) == 0 {
		return
	}
	marks := make([]journal.Change, len(keys))
	for i, key := range keys {
		marks[i].Op, marks[i].Record.Key = journal.MarkDelivered, key
	}
	_ = s.journal.Store().Note(marks)
}

func (s *queueStore) newContentKey() uint64 {
	if !s.isOn() {
		return 0
	}
	return s.journal.Next()
}

// holdsAll reports whether closing would lose nothing.
func (s *queueStore) holdsAll() bool { return s.isOn() && s.unstored == 0 }

func (s *queueStore) hasSaved(c *content) bool { return c.isStored() && c.ticket.record.key <= s.saved }

// hasFullBatch reports whether enough has changed for one hold of the lock.
func (s *queueStore) hasFullBatch() bool { return len(s.changes) >= scanLength }

// losses counts the messages that closing would lose.
func (s *queueStore) losses() int {
	if s.isOn() {
		return s.unstored
	}
	return s.q.waiting() + s.q.leases.count + s.q.deadLetters.length
}

// flush is the store's part in each unlock.
func (s *queueStore) flush() {
	if len(s.changes) == 0 {
		return
	}
	var waiting journal.Staged
	if s.lastPut != 0 {
		waiting = journal.Staged{Queue: s, UpTo: s.lastPut}
	}
	s.q.after.commit = s.journal.Append(waiting, s.changes...)
	clear(s.changes)
	s.changes, s.lastPut = s.changes[:0], 0
	if cap(s.changes) > 8 {
		s.changes = nil
	}
}

func (s *queueStore) note(op journal.Op, r journal.Record) {
	s.changes = append(s.changes, journal.Change{Op: op, Record: r})
}

func (s *queueStore) putDefinition() {
	if !s.isOn() {
		return
	}
	q, def := s.q, s.q.def
	if q.storeKey == 0 {
		q.storeKey = s.journal.Next()
	}
	d := &journal.Definition{Key: q.storeKey, Queue: &def, Paused: q.paused, Expired: q.expiry.expired}
	s.changes = append(s.changes, journal.Change{Op: journal.PutDefinition, Definition: d})
}

func (s *queueStore) removeDefinition() {
	if s.isOn() {
		s.changes = append(s.changes, journal.Change{Op: journal.RemoveDefinition, Definition: &journal.Definition{Key: s.q.storeKey}})
	}
}

// isTransient reports whether a store would leave c out. A Call does not outlive its process.
func (s *queueStore) isTransient(c *content) bool {
	return c.env.Read().Transient && (!s.q.rules.KeepTransient || c.ticket != nil && c.ticket.call != nil)
}

// passOver counts a new entry that is not stored.
func (s *queueStore) passOver() {
	if s.isOn() {
		s.unstored++
	}
}

// stage stores a new entry, and reports whether it keeps it until the commit. A
// transient one waits only if it would otherwise overtake.
func (s *queueStore) stage(a *arrival) bool {
	e, contentKey := &a.entry, a.contentKey
	switch {
	case !s.isOn():
		return false
	case s.isTransient(&e.content):
		s.passOver()
		if s.staged.Len() == 0 {
			return false
		}
	case e.due > 0:
		s.put(e, contentKey, journal.Delayed, nil)
	default:
		s.put(e, contentKey, journal.Ready, nil)
	}
	if a.withdrawable && e.isStored() {
		e.ticket.staging = published
	}
	s.pushStaged(e)
	return true
}

// restage stores that a delayed entry has gone to the back of the queue, and
// reports whether it keeps it, since that is behind staged ones.
func (s *queueStore) restage(e *entry) bool {
	if s.err() == nil { // or it falls due again after a restart, which costs it only its place
		s.moveToBack(e)
		s.update(e)
	}
	if s.staged.Len() == 0 {
		return false
	}
	e.ticketed().staging = fellDue
	s.pushStaged(e)
	return true
}

func (s *queueStore) pushStaged(e *entry) {
	s.q.rerank(e)
	e.moveTo(staged)
	s.q.limits.count(e, staged, 1)
	s.staged.Push(uint64(e.rank), *e)
}

func (s *queueStore) clearStaged() { s.staged = fifo.List[entry]{} }

// Committed lets the staged entries up to a key go on. If their commit failed, those
// whose publishers hear of that are withdrawn. The others have taken the place of
// something, so they go on all the same, and the journal stores them when it can.
// It runs on the commit loop.
func (s *queueStore) Committed(upTo uint64, err error) {
	q := s.q
	q.lock()
	if err == nil {
		s.saved = upTo
		q.pager.saved()
	}
	for s.staged.Len() > 0 {
		if _, first := s.staged.Front(); first.isStored() && first.ticket.record.key > upTo {
			break
		}
		_, e := s.staged.Pop()
		q.removed(&e, staged)
		cause, why := e.trail(), staging(0)
		if e.ticket != nil {
			why, e.ticket.staging = e.ticket.staging, 0
		}
		switch {
		case why == published && err != nil:
			q.discard(&e, "not stored")
		case why == fellDue:
			q.arrive(&e)
		default:
			q.place(&e)
		}
		q.limits.makeRoom(cause)
	}
	var after afterUnlock
	q.unlock(&after)
	if after.work != nil {
		after.work.run(func(log func()) { q.broker.spawn(log) }) // a logger that published would wait here for itself
	}
}

// put stores an entry whose TTL, if it has one, is yet to start.
func (s *queueStore) put(e *entry, contentKey uint64, phase journal.Phase, served []string) {
	key := s.journal.Next()
	e.ticketed().record, s.lastPut = storedAs{key, key}, key
	body, _ := e.body.([]byte)
	state := stateOf(e, phase)
	state.Served = served
	if e.expires > 0 {
		state.Expires = clock.Later(cmp.Or(wheel.RoundUp(max(e.due, 0)), s.q.clock.Wall()), e.expires)
	}
	s.note(journal.PutMessage, journal.Record{
		Key: key, Queue: s.q.storeKey, Content: contentKey, Body: body, Envelope: e.env, Priority: e.rank.priority(), State: state,
	})
}

func stateOf(e *entry, phase journal.Phase) journal.State {
	t := e.ticket
	return journal.State{Order: t.record.order, Due: e.due, Expires: e.expires, Failures: int(t.failures), Error: t.lastError, Crashes: int(t.crashes), Phase: phase}
}

// update stores the place, attempts and deadlines of an entry that has been ready.
func (s *queueStore) update(e *entry) {
	if !e.isStored() {
		return
	}
	state := stateOf(e, journal.Ready)
	if e.retried() {
		state.Phase = journal.Retrying // even once it is due, so that it still leads its group after a restart
	}
	if e.expires > 0 {
		_, skew := s.q.clock.Read()
		state.Expires = cmp.Or(e.ticket.wallExpiry, clock.Later(e.expires, skew))
	}
	s.note(journal.UpdateMessage, journal.Record{Key: e.ticket.record.key, State: state})
}

// keepMark follows the loan of e to a worker. An update of e that is on its way to
// the store would undo the worker's own mark, so another goes after it.
func (s *queueStore) keepMark(e *entry) {
	wasUpdated := e.due > 0 || e.ticket.failures > 0
	if wasUpdated && (len(s.changes) > 0 || s.pending() != nil) {
		s.note(journal.MarkDelivered, journal.Record{Key: e.ticket.record.key})
	}
}

// moveToBack gives e the last place, for the next update.
func (s *queueStore) moveToBack(e *entry) {
	if e.isStored() {
		e.ticket.record.order = s.journal.Next()
	}
}

// awaitRetry stores that e has no place until it is due.
func (s *queueStore) awaitRetry(e *entry) {
	e.ticket.record.order = e.ticket.record.key
	s.update(e)
}

// remove is for an entry that has left the queue, or been superseded.
func (s *queueStore) remove(c *content) {
	switch {
	case !s.isOn() || c.isSuperseded():
	case c.isStored():
		s.removeKey(c.ticket.record.key)
		c.ticket.record = storedAs{}
	default:
		s.unstored--
	}
}

func (s *queueStore) removeKey(key uint64) {
	if key != 0 {
		s.note(journal.RemoveMessage, journal.Record{Key: key})
	}
}

// removal is any number of messages that have left the queue but not yet the store.
type removal struct {
	keys []uint64
	rows []*packed.Block
}

func (r removal) all(yield func(key uint64) bool) {
	for _, block := range r.rows {
		for i := range block.Len() {
			if key := block.Cell(i, columnKey); key != 0 && !yield(key) {
				return
			}
		}
	}
	slices.Values(r.keys)(yield)
}

// handOver leaves the removal of c, which is about to be forgotten, to r.
func (s *queueStore) handOver(c *content, r *removal) {
	if c.isStored() {
		r.keys = append(r.keys, c.ticket.record.key)
		c.ticket.record, c.ticket.superseded = storedAs{}, true
	}
}

// removeAll takes a few messages out of the store with the queue's other changes,
// and many in the background, from where the last of their commits will come.
func (s *queueStore) removeAll(r removal) (inBackground <-chan *journal.Commit) {
	if len(r.keys)+len(r.rows)*segmentLength <= 4*scanLength {
		for key := range r.all {
			s.removeKey(key)
		}
		return nil
	}
	b, last := s.q.broker, make(chan *journal.Commit, 1)
	s.q.after.do(b, func(*afterUnlock) {
		if remove := func() { last <- s.journal.RemoveMessages(r.all) }; !b.spawn(remove) {
			remove()
		}
	})
	return last
}

// unlockAndAwaitRemovals is unlock for a caller who has only removed messages. It
// returns once that is stored, which it can be on a full disk too.
func (s *queueStore) unlockAndAwaitRemovals(ctx context.Context, inBackground <-chan *journal.Commit) error {
	var after afterUnlock
	s.q.unlock(&after)
	after.run()
	last := cmp.Or(after.commit, s.journal.Pending())
	if inBackground != nil {
		select {
		case last = <-inBackground:
		case <-ctx.Done():
			return errs.Errorf("waiting for the store, which will yet remove the messages: %w", ctx.Err())
		}
	}
	return last.WaitForRemovals(ctx)
}

// putDone stores that an ID is to be refused until a time, and returns the record's
// key. On a full disk it does not, so that the ack still makes room.
func (s *queueStore) putDone(id string, until int64) (key uint64) {
	if !s.isOn() || s.err() != nil {
		return 0
	}
	key = s.journal.Next()
	s.note(journal.PutMessage, journal.Record{
		Key: key, Queue: s.q.storeKey, Content: key, Envelope: &message.Envelope{ID: id}, State: journal.State{Order: key, Expires: until, Phase: journal.Done},
	})
	return key
}

// park stores a dead letter, with its death, in place of its message.
func (s *queueStore) park(l *letter) {
	wasRemoved := s.isOn() && l.isSuperseded() && !s.isTransient(&l.content)
	if l.isStored() || wasRemoved {
		s.remove(&l.content)
		l.ticket.superseded = false
		s.put(&l.entry, s.journal.Next(), journal.Parked, l.parking.served)
	}
}

// journalOwner implements [journal.Owner].
type journalOwner struct{ *Broker }

func (b journalOwner) Busy(n int64) { b.bus.handlers.Busy.Add(n) }

// Failed may be the only sign, since nobody waits for an ack.
func (b journalOwner) Failed(err error) {
	b.spawn(func() {
		b.bus.log.Repeated(context.Background(), slog.LevelError, "warren: the store failed, and publishes are refused until it works again", logs.Source{}, "error", err)
	})
}

func (b journalOwner) Resumed(healed bool) {
	b.spawn(func() {
		var after afterUnlock
		for _, q := range b.stranded.TakeAll() {
			q.deadLetters.topologyChanged(false, &after)
		}
		after.run()
		if healed {
			b.bus.log.Repeated(context.Background(), slog.LevelInfo, "warren: the store works again", logs.Source{})
		}
	})
}
