package warren

import (
	"math"
	"unsafe"

	"github.com/warren/warren/internal/seam"
)

// entry is one queue's copy of a message. It is held by value wherever it
// waits, so its size is most of what a message costs: rare fields go in ticket.
type entry struct {
	rank rank
	due  int64 // by the wall clock; zero if it has not waited
	content
}

type content struct {
	body    any // a Go value, a []byte, or a *cell that holds either
	env     *seam.Envelope
	expires int64 // by the clock's own time; zero: never; until the entry is ready, its TTL
	ticket  *ticket
}

// nowOrNever is the expiry of a message whose TTL is 0.
const nowOrNever = -1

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
	spot
	indexed     bool
	redelivered bool
	fellDue     bool // its delay is over, and it waits behind staged entries
	superseded  bool // it was replaced while in flight, and is stored no longer
	failures    int32
	size        int
	sameID      links[ticket]
	firstRank   rank  // its place before it was first retried; zero until then
	wallExpiry  int64 // an expiry that was read from disk, which follows the wall clock
	lastError   string
	call        *call  // that waits for this request's reply
	cause       *trail // of the deaths that brought it here, until it has arrived
	record      storedAs
}

// spot is enough to find an entry.
type spot struct {
	rank  rank
	due   int64
	place place
}

type place uint8

const (
	away place = iota // on its way to another queue, or gone
	inFlight
	staged // until its commit
	held   // until it is due
	behind // until its group is free
	ready
	outgoing // in the outbox
)

func (p place) isInQueue() bool { return p > inFlight }

func (c *content) isSuperseded() bool { return c.ticket != nil && c.ticket.superseded }

// ticketed gives c a ticket if it has none.
func (c *content) ticketed() *ticket {
	if c.ticket == nil {
		c.ticket = &ticket{size: c.size()}
	}
	return c.ticket
}

// moveTo keeps the ticket, if there is one, pointing at the entry.
func (e *entry) moveTo(p place) {
	if e.ticket != nil {
		e.ticket.spot = spot{rank: e.rank, due: e.due, place: p}
	}
}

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

// arrivesReady reports whether a new entry waits for neither a time nor a group.
func (e *entry) arrivesReady() bool { return e.due == 0 && e.env.Group == "" }

// isPlain reports whether the queue keeps no record of c beside c itself.
func (c *content) isPlain() bool { return c.ticket == nil && c.env.Group == "" }

// size is what counts toward MaxBytes.
func (c *content) size() int {
	switch body := c.body.(type) {
	case []byte:
		return len(body)
	case *cell[[]byte]:
		return len(body.value)
	}
	return 0
}

func (e *entry) describe(m *seam.Message) {
	m.Body, m.Envelope, m.Due, m.Attempt, m.Redelivered = e.body, e.env, e.due, 1, false
	m.Priority, m.Shared = e.rank.priority(), e.rank&sharedBytes != 0
	if t := e.ticket; t != nil {
		m.Attempt, m.Redelivered = int(t.failures)+1, t.redelivered
	}
}

// cell holds a body in a slab, which spares a message its one allocation. It
// belongs to one entry, and is emptied when that leaves its queue so that its
// neighbours do not keep the body alive.
type cell[T any] struct{ value T }

type anyCell interface {
	boxed() any
	empty()
}

func (c *cell[T]) boxed() any { return c.value }
func (c *cell[T]) empty()     { *c = cell[T]{} }

// plain returns a body that is not in a cell.
func plain(body any) any {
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

// unbox takes the body out of its cell, if it is in one.
func (c *content) unbox() {
	body := plain(c.body)
	c.releaseBody()
	c.body = body
}

// slab hands out cells, in allocations that grow while a queue stays busy.
type slab[T any] struct {
	cells []cell[T]
	used  int
}

func (s *slab[T]) hold(value T) *cell[T] {
	if s.used == len(s.cells) {
		const mostBytes, mostCells = 4000, 128
		most := min(mostBytes/max(1, int(unsafe.Sizeof(value))), mostCells)
		s.cells, s.used = make([]cell[T], max(1, min(2*len(s.cells), most))), 0
	}
	c := &s.cells[s.used]
	s.used++
	c.value = value
	return c
}

// links make a T a member of a doubly linked list.
type links[T any] struct{ previous, next *T }
