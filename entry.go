package warren

import (
	"math"
	"time"

	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/message"
)

// entry is one queue's copy of a message. It is held by value wherever it
// waits, so its size is most of what a message costs: rare fields go in ticket.
type entry struct {
	rank rank
	// due is by the wall clock. An entry that has never had to wait has no use for it,
	// and keeps in it minus the Unix second at which it arrived.
	due int64
	content
}

// content is the part of an entry that does not say where it stands.
type content struct {
	body    any // a Go value, a []byte, a *cell that holds either, or an *onDisk
	env     *message.Envelope
	expires int64 // by the clock's own time; zero: never; until the entry is ready, its TTL
	ticket  *ticket
}

// rank orders a queue's entries by age. Below the sequence number it carries
// the priority, as published, and these flags.
type rank uint64

const (
	sharedBytes    rank = 1 << (8 + iota) // other queues hold the same bytes
	byWallClock                           // its due time follows the wall clock
	requeuedToHead                        // of a quorum queue
	requeuedToTail
	rankStep

	middleRank rank = 1 << 61 // where a queue starts, with room on both sides
)

func (r rank) priority() uint8 { return uint8(r) }

// asPublished is the part of r that stays with a message wherever it goes.
func (r rank) asPublished() rank { return r & (byWallClock | sharedBytes | math.MaxUint8) }

// ticket is the identity of an entry that has to be found again, or that has a
// history in its queue. It is under the queue's lock.
type ticket struct {
	location
	redelivered bool
	staging     staging
	crashes     uint8 // of the process while a handler had it, since one last returned
	superseded  bool  // it was replaced while in flight, and is stored no longer
	failures    int32
	size        int
	sameID      fifo.Links[ticket]
	idHash      uint64 // in a stored queue, in place of its ID
	firstRank   rank   // its place before it was first retried; zero until then
	wallExpiry  int64  // an expiry that was read from disk, which follows the wall clock
	lastError   string
	call        *call  // that waits for this request's reply
	cause       *trail // of the deaths that brought it here, until it has arrived
	record      storedAs
}

func (t *ticket) Links() *fifo.Links[ticket] { return &t.sameID }

// location is enough to find an entry.
type location struct {
	rank  rank
	due   int64
	place place
}

type place uint8

const (
	away place = iota // on its way to another queue, or gone
	inFlight
	staged       // until its commit
	delayed      // until it is due
	groupWaiting // until its group is free
	ready
	dead // until its dead-letter target takes it
)

func (p place) isInQueue() bool { return p > inFlight }
func (p place) isWaiting() bool { return p.isInQueue() && p != dead }

func (e *entry) at(p place) location { return location{rank: e.rank, due: e.due, place: p} }

// moveTo keeps the ticket, if there is one, pointing at the entry.
func (e *entry) moveTo(p place) {
	if e.ticket != nil {
		e.ticket.location = e.at(p)
	}
}

// ticketed gives c a ticket if it has none.
func (c *content) ticketed() *ticket {
	if c.ticket == nil {
		c.ticket = &ticket{size: c.size()}
	}
	return c.ticket
}

func (c *content) isSuperseded() bool { return c.ticket != nil && c.ticket.superseded }

// retried reports whether c has been put back for a further attempt in this queue.
func (c *content) retried() bool { return c.ticket != nil && c.ticket.firstRank != 0 }

// set copies an entry field by field. While the collector runs, assigning a
// whole struct with pointers in it costs several times as much.
func (e *entry) set(from *entry) {
	e.rank, e.due, e.expires = from.rank, from.due, from.expires
	e.body, e.env, e.ticket = from.body, from.env, from.ticket
}

func (e *entry) takeFrom(from *entry) {
	e.set(from)
	from.body, from.env, from.ticket = nil, nil, nil
}

// size is what counts toward MaxBytes.
func (c *content) size() int {
	if c.isCold() {
		return c.ticket.size
	}
	return len(c.bytes())
}

// bytes returns the body, if it is held as bytes.
func (c *content) bytes() []byte {
	switch body := c.body.(type) {
	case []byte:
		return body
	case *cell[[]byte]:
		return body.value
	}
	return nil
}

// readySince is for an entry that is ready, in Unix seconds.
func (e *entry) readySince() int64 { return max(-e.due, e.due/int64(time.Second)) }

func (e *entry) describe(m *message.Message) {
	m.Body, m.Envelope, m.Due, m.Attempt, m.Redelivered = e.body, e.env, max(e.due, 0), 1, false
	m.Priority, m.Shared = e.rank.priority(), e.rank&sharedBytes != 0
	if t := e.ticket; t != nil {
		m.Attempt, m.Redelivered = int(t.failures)+1, t.redelivered
	}
}

// cell holds a body in a block, which spares a message its one allocation. It
// belongs to one entry, and is emptied when that leaves its queue so that its
// neighbours do not keep the body alive.
type cell[T any] struct{ value T }

type anyCell interface {
	boxed() any
	empty()
}

func (c *cell[T]) boxed() any { return c.value }
func (c *cell[T]) empty()     { *c = cell[T]{} }

// unboxed returns a body that is not in a cell.
func unboxed(body any) any {
	if c, ok := body.(anyCell); ok {
		return c.boxed()
	}
	return body
}

func (c *content) releaseBody() {
	if in, ok := c.body.(anyCell); ok {
		in.empty()
	}
	c.body = nil
}

// handOverCell lets go of the body without emptying its cell, which another entry now has.
func (c *content) handOverCell() {
	if _, inCell := c.body.(anyCell); inCell {
		c.body = nil
	}
}

// unbox takes the body out of its cell, if it is in one.
func (c *content) unbox() {
	body := unboxed(c.body)
	c.releaseBody()
	c.body = body
}
