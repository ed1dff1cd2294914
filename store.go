package warren

import (
	"cmp"
	"context"
	"slices"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/wheel"
)

// queueStore is the one boundary between a queue and the journal. For a queue
// that is not stored, its methods do nothing.
//
// A new message counts toward the limits at once, but is staged, out of consumers'
// reach, until its commit. Changes are noted under the queue's lock and go to the
// journal at the unlock, so the store is always a state that the queue has been in.
type queueStore struct {
	q          *queue
	journal    *journal.Journal // nil if the queue is not stored
	changes    []journal.Change // since the lock was taken
	staged     fifo.List[entry]
	lastStaged rank // among changes, if any
	unstored   int  // transient messages, which closing would lose
}

// storedAs is zero for an entry that is not stored.
type storedAs struct{ key, content, order uint64 }

func (c *content) isStored() bool { return c.ticket != nil && c.ticket.record.key != 0 }

func anyStored(queues []*queue) bool {
	return slices.ContainsFunc(queues, func(q *queue) bool { return q.store.isOn() })
}

// These four need no lock.

func (s *queueStore) isOn() bool { return s.journal != nil }
func (s *queueStore) err() error { return s.journal.Err() }

// sync returns once all that was done to the queue is stored.
func (s *queueStore) sync(ctx context.Context) error { return s.journal.Pending().Wait(ctx) }

func (s *queueStore) newContentKey() uint64 {
	if !s.isOn() {
		return 0
	}
	return s.journal.Next()
}

// holdsAll reports whether closing would lose nothing.
func (s *queueStore) holdsAll() bool { return s.isOn() && s.unstored == 0 }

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
	if s.lastStaged != 0 {
		waiting = journal.Staged{Queue: s, UpTo: uint64(s.lastStaged)}
	}
	s.q.after.commit = s.journal.Append(waiting, s.changes...)
	clear(s.changes)
	s.changes, s.lastStaged = s.changes[:0], 0
	if cap(s.changes) > 8 {
		s.changes = nil
	}
}

// expect makes room for n changes.
func (s *queueStore) expect(n int) {
	if s.isOn() {
		s.changes = slices.Grow(s.changes, n)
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
func (s *queueStore) stage(e *entry, contentKey uint64) bool {
	switch {
	case !s.isOn():
		return false
	case s.isTransient(&e.content):
		s.passOver()
		if s.staged.Len() == 0 {
			return false
		}
	case e.due != 0:
		s.put(e, contentKey, journal.Delayed, nil)
	default:
		s.put(e, contentKey, journal.Ready, nil)
	}
	s.pushStaged(e)
	return true
}

// restage stores that a delayed entry has gone to the back of the queue, and
// reports whether it keeps it, since that is behind staged ones.
func (s *queueStore) restage(e *entry) bool {
	s.moveToBack(e)
	s.update(e)
	if s.staged.Len() == 0 {
		return false
	}
	e.ticketed().fellDue = true
	s.pushStaged(e)
	return true
}

func (s *queueStore) pushStaged(e *entry) {
	s.q.rerank(e)
	if e.isStored() {
		s.lastStaged = e.rank
	}
	e.moveTo(staged)
	s.q.limits.count(e, staged, 1)
	s.staged.Push(uint64(e.rank), *e)
}

// Committed lets the staged entries up to a rank go on, unless err says that their
// commit failed. It runs on the commit loop.
func (s *queueStore) Committed(upTo uint64, err error) {
	q := s.q
	q.lock()
	for s.staged.Len() > 0 {
		if at, first := s.staged.Front(); at > upTo && first.isStored() {
			break
		}
		_, e := s.staged.Pop()
		q.removed(&e, staged)
		cause := e.trail()
		switch {
		case err != nil && e.isStored():
			q.discard(&e.content, "not stored")
		case e.ticket != nil && e.ticket.fellDue:
			q.arrive(&e)
		default:
			q.place(&e)
		}
		q.limits.makeRoom(cause)
	}
	var after afterUnlock
	q.unlock(&after)
	if after.work != nil {
		after.work.run(q.broker.spawn) // a logger that published would wait here for itself
	}
}

// put stores an entry whose TTL, if it has one, is yet to start.
func (s *queueStore) put(e *entry, contentKey uint64, phase journal.Phase, served []string) {
	key := s.journal.Next()
	e.ticketed().record = storedAs{key, contentKey, key}
	body, _ := e.body.([]byte)
	state := stateOf(e, phase)
	state.Served = served
	if e.expires > 0 {
		state.Expires = clock.Later(cmp.Or(wheel.RoundUp(e.due), s.q.clock.Wall()), e.expires)
	}
	s.note(journal.PutMessage, journal.Record{
		Key: key, Queue: s.q.storeKey, Content: contentKey, Body: body, Envelope: e.env, Priority: e.rank.priority(), State: state,
	})
}

func stateOf(e *entry, phase journal.Phase) journal.State {
	t := e.ticket
	return journal.State{Order: t.record.order, Due: e.due, Expires: e.expires, Failures: int(t.failures), Error: t.lastError, Phase: phase}
}

// update stores the place, attempts and deadlines of an entry that has been ready.
func (s *queueStore) update(e *entry) {
	if !e.isStored() {
		return
	}
	r, state := e.ticket.record, stateOf(e, journal.Ready)
	if e.retried() {
		state.Phase = journal.Retrying // even once it is due, so that it still leads its group after a restart
	}
	if e.expires > 0 {
		_, skew := s.q.clock.Read()
		state.Expires = cmp.Or(e.ticket.wallExpiry, clock.Later(e.expires, skew))
	}
	s.note(journal.UpdateMessage, journal.Record{Key: r.key, Content: r.content, State: state})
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
		s.note(journal.RemoveMessage, journal.Record{Key: c.ticket.record.key, Content: c.ticket.record.content})
		c.ticket.record = storedAs{}
	default:
		s.unstored--
	}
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
		b.bus.Logger().Warn("warren: the store failed, and takes no more writes until the broker is opened again", "error", err)
	})
}
