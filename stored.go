package warren

import (
	"cmp"
	"context"
	"slices"

	"github.com/warren/warren/internal/seam"
	"github.com/warren/warren/internal/wheel"
)

// journaled is what a stored queue keeps for the journal.
type journaled struct {
	changes  []seam.Change // made under the present hold of the lock, which go in one commit
	staged   rank          // the last that they staged, if any
	unstored int           // transient messages, which closing would lose
}

// storedAs is zero for an entry that is not stored.
type storedAs struct{ key, content, order uint64 }

func (c *content) isStored() bool { return c.ticket != nil && c.ticket.record.key != 0 }

func anyStored(queues []*queue) bool {
	return slices.ContainsFunc(queues, func(q *queue) bool { return q.stored })
}

func (q *queue) record(op seam.Op, r seam.Record) {
	q.journaled.changes = append(q.journaled.changes, seam.Change{Op: op, Record: r})
}

func (q *queue) flushChanges(c *chores) {
	j := &q.journaled
	var upTo stagedUpTo
	if j.staged != 0 {
		upTo = stagedUpTo{q, j.staged}
	}
	c.commit = q.broker.journal.append(upTo, j.changes...)
	clear(j.changes)
	if j.changes, j.staged = j.changes[:0], 0; cap(j.changes) > 8 {
		j.changes = nil
	}
}

// unlockAndCommit returns once all that was done to the queue is stored.
func (q *queue) unlockAndCommit(ctx context.Context) error {
	if q.unlock(); !q.stored {
		return nil
	}
	return q.broker.journal.pending().wait(ctx)
}

func phaseOf(e *entry, at place) seam.Phase {
	switch {
	case at == outgoing:
		return seam.Parked
	case at != held:
		return seam.Ready
	case e.retried():
		return seam.Retrying
	}
	return seam.Delayed
}

func (e *entry) state(phase seam.Phase) seam.State {
	t := e.ticket
	return seam.State{Order: t.record.order, Due: e.due, Expires: e.expires, Failures: int(t.failures), Error: t.lastError, Phase: phase}
}

func (q *queue) put(e *entry, contentKey uint64, phase seam.Phase, served []string) {
	key := q.broker.journal.next()
	e.ticketed().record = storedAs{key, contentKey, key}
	body, _ := e.body.([]byte)
	state := e.state(phase)
	if e.expires > 0 { // its TTL is yet to start
		state.Expires = later(cmp.Or(wheel.RoundUp(e.due), q.broker.clock.wall()), e.expires)
	}
	state.Served = served
	q.record(seam.PutMessage, seam.Record{
		Key: key, Queue: q.storeKey, Content: contentKey, Body: body, Envelope: e.env, Priority: e.rank.priority(), State: state,
	})
}

// isTransient reports whether a store would leave c out. A quorum queue keeps
// everything, but a Call does not outlive its process.
func (q *queue) isTransient(c *content) bool {
	return c.env.Read().Transient && (!q.spec.Quorum || c.ticket != nil && c.ticket.call != nil)
}

// stage stores a new entry, and keeps it from consumers until the commit. A
// transient one waits only if it would otherwise overtake.
func (q *queue) stage(e *entry, contentKey uint64) bool {
	transient := q.isTransient(&e.content)
	if transient {
		q.journaled.unstored++
		if q.reconsider(); q.staged.Len() == 0 {
			return false
		}
	}
	if !transient {
		phase := seam.Ready
		if e.due != 0 {
			phase = seam.Delayed
		}
		q.put(e, contentKey, phase, nil)
	}
	q.pushStaged(e)
	return true
}

func (q *queue) pushStaged(e *entry) {
	if q.rerank(e); e.isStored() {
		q.journaled.staged = e.rank
	}
	e.moveTo(staged)
	q.weigh(e, staged, 1)
	q.staged.Push(uint64(e.rank), *e)
}

func (q *queue) unstage() entry {
	_, e := q.staged.Pop()
	q.left(&e, staged)
	return e
}

// committed lets the staged entries up to a rank go on, unless err says that
// their commit failed.
func (q *queue) committed(upTo rank, err error, c *chores) {
	q.lock()
	defer q.release(c)
	for q.staged.Len() > 0 {
		if _, first := q.staged.Front(); first.rank > upTo && first.isStored() {
			return
		}
		e := q.unstage()
		if err != nil && e.isStored() {
			q.discard(&e.content, "not stored")
			continue
		}
		cause := e.trail()
		q.place(&e)
		q.fitArrival(cause)
	}
}

// restate stores a change to an entry's attempts or due time.
func (q *queue) restate(e *entry, phase seam.Phase) {
	if !e.isStored() {
		return
	}
	r, state := e.ticket.record, e.state(phase)
	if e.retried() {
		state.Phase = seam.Retrying // so that it still leads its group after a restart
	}
	if e.expires > 0 {
		state.Expires = cmp.Or(e.ticket.wallExpiry, later(e.expires, q.held.skew))
	}
	q.record(seam.UpdateMessage, seam.Record{Key: r.key, Content: r.content, State: state})
}

// restage stores that a delayed entry has gone to the back of the queue, and
// reports whether that is behind staged ones.
func (q *queue) restage(e *entry) bool {
	if e.isStored() {
		e.ticket.record.order = q.broker.journal.next()
		q.restate(e, seam.Ready)
	}
	if q.staged.Len() == 0 {
		return false
	}
	e.ticketed().fellDue = true
	q.pushStaged(e)
	return true
}

func (q *queue) unstore(c *content) {
	if !c.isStored() {
		q.journaled.unstored--
		q.reconsider()
		return
	}
	q.record(seam.RemoveMessage, seam.Record{Key: c.ticket.record.key, Content: c.ticket.record.content})
	c.ticket.record = storedAs{}
}

// storeParked stores a dead letter, with its death, in place of its message.
func (q *queue) storeParked(l *letter) {
	if l.isStored() {
		q.unstore(&l.content)
	} else if !q.stored || !l.isSuperseded() || q.isTransient(&l.content) {
		return
	}
	l.ticket.superseded = false
	q.put(&l.entry, q.broker.journal.next(), seam.Parked, l.parking.served)
}

// define stores the queue's definition.
func (q *queue) define() {
	if q.stored {
		spec := q.spec
		q.journaled.changes = append(q.journaled.changes, seam.Change{
			Op: seam.PutDefinition, Definition: &seam.Definition{Key: q.storeKey, Queue: &spec, Paused: q.paused, Expired: q.expiry.expired},
		})
	}
}

func (q *queue) undefine() {
	if q.stored {
		q.journaled.changes = append(q.journaled.changes, seam.Change{Op: seam.RemoveDefinition, Definition: &seam.Definition{Key: q.storeKey}})
	}
}

// losses counts the messages that closing would lose.
func (q *queue) losses() int {
	if q.stored {
		return q.journaled.unstored
	}
	return q.waiting() + q.inFlight + q.outbox.length
}
