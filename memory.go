package warren

import (
	"fmt"
	"math"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
)

// Weights are bytes of memory, as Limits.MemoryBytes counts them.
const (
	entryWeight  = 96
	ticketWeight = 160
	rowWeight    = 24

	// A large body counts once however many entries hold it. For a smaller one that
	// would cost more than it corrects.
	largeBody = 256

	// A queue weighs large bodies only when it takes its inbox in, so heavier ones go the long way.
	inboxBodyWeight = 16 << 10
	inboxWeight     = segmentLength * (entryWeight + inboxBodyWeight)
)

func defaultMemoryBytes() int64 {
	if limit := debug.SetMemoryLimit(-1); limit != math.MaxInt64 {
		return limit / 2
	}
	return 4 << 30
}

// memory adds up what a broker's queues hold.
type memory struct {
	limit   int64
	tight   atomic.Bool // a whole inbox might not fit
	awaited atomic.Bool // room is not nil

	_        cacheLine
	total    atomic.Int64
	cached   atomic.Int64 // the bodies of stored queues
	warnedAt atomic.Int64

	mu        sync.Mutex // a leaf
	room      chan struct{}
	shared    compact.Map[bodyID, int] // how many entries hold each body that several may
	largest   string
	largestAt int64
}

// bodyID has a size, since a string starts at the same address as its prefixes.
type bodyID struct {
	start *byte
	size  int
}

func (m *memory) isFull() bool { return m.total.Load() >= m.limit }

func (m *memory) add(n int64) {
	total := m.total.Add(n)
	if m.tight.Load() == (total > m.limit-inboxWeight) && (total >= m.limit || !m.awaited.Load()) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tight.Store(m.total.Load() > m.limit-inboxWeight)
	if m.room != nil && !m.isFull() {
		m.endWait()
	}
}

func (m *memory) endWait() {
	close(m.room)
	m.room = nil
	m.awaited.Store(false)
}

// whenRoom returns nil if there is room, and otherwise a channel that is closed once there is.
func (m *memory) whenRoom() <-chan struct{} {
	if !m.isFull() {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.room == nil {
		m.room = make(chan struct{})
		m.awaited.Store(true)
	}
	if !m.isFull() { // the queue that made room may not have seen awaited
		m.endWait()
	}
	return m.room
}

// share keeps a body that several entries hold from counting more than once. sign
// is 1 for a new holder, and -1 for one that lets go.
func (m *memory) share(body bodyID, sign int) {
	m.mu.Lock()
	before := m.shared.Get(body)
	if before+sign == 0 {
		m.shared.Delete(body)
	} else {
		m.shared.Put(body, before+sign)
	}
	m.mu.Unlock()
	if min(before, before+sign) > 0 {
		m.add(int64(-sign * body.size))
	}
}

// memoryErr is ErrFull while the queues hold all that they may.
func (b *Broker) memoryErr() error {
	m := &b.memory
	if !m.isFull() {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if now := b.bus.clock.Now(); now-m.largestAt >= int64(time.Second) { // refusals come in floods
		var most int64
		for q := range b.queues.All {
			if weight := q.memory.reported.Load(); weight > most {
				most, m.largest = weight, fmt.Sprintf("; the largest is queue %q, with %d", q.name, weight)
			}
		}
		m.largestAt = now
	}
	return errs.Errorf("%w: the queues hold all %d bytes of Limits.MemoryBytes%s", ErrFull, m.limit, m.largest)
}

// checkMemory is memoryErr for a publish.
func (b *Broker) checkMemory() error {
	err := b.memoryErr()
	if err != nil {
		now, last := b.bus.clock.Now(), b.memory.warnedAt.Load()
		if now-last >= int64(time.Hour) && b.memory.warnedAt.CompareAndSwap(last, now) {
			b.bus.Logger().Warn("warren: memory is full, so publishes are refused and AMQP publishers blocked", "error", err)
		}
	}
	return err
}

// queueMemory weighs one queue.
type queueMemory struct {
	q              *queue
	bodies         int64 // and headers
	reportedBodies int64
	reported       atomic.Int64
}

// hold follows an entry into the queue, or its body into memory.
func (m *queueMemory) hold(e *entry) { m.count(e, 1) }

// release undoes hold. The body and the headers must be as they were.
func (m *queueMemory) release(e *entry) {
	if m.bodies != 0 {
		m.count(e, -1)
	}
}

func (m *queueMemory) count(e *entry, sign int) {
	data, isText := e.data()
	m.bodies += int64(sign * (len(data) + e.env.Weight()))
	if len(data) >= largeBody && (isText || e.rank&sharedBytes != 0) {
		m.q.broker.memory.share(bodyID{unsafe.StringData(data), len(data)}, sign)
	}
}

// hasWeight is a quick look, and may be true of an entry that weighs nothing.
func (c *content) hasWeight() bool {
	switch c.body.(type) {
	case []byte, string, *cell[[]byte], *cell[string]:
		return true
	}
	return c.env.HasExtras()
}

// data is a body that can be weighed. It is only for its length and address.
func (c *content) data() (data string, isText bool) {
	switch body := c.body.(type) {
	case string:
		return body, true
	case *cell[string]:
		return body.value, true
	}
	bytes := c.bytes()
	return unsafe.String(unsafe.SliceData(bytes), len(bytes)), false
}

// review is the memory's part in each unlock. It reports a change that is worth
// the shared cache line.
func (m *queueMemory) review() {
	const worthReporting = 1 << 10
	q, total := m.q, &m.q.broker.memory
	entries := q.waiting() + q.leases.count + q.deadLetters.length
	weight := m.bodies + int64(entries)*entryWeight + int64(q.ids.byID.Len())*ticketWeight + q.dedupe.weight()
	if q.store.isOn() {
		rows := q.pager.rows
		weight += int64(entries-rows)*ticketWeight - int64(rows)*entryWeight + int64(rows+q.ids.packed.Len())*rowWeight
	}
	change := weight - m.reported.Load()
	if change == 0 || max(change, -change) < worthReporting && q.gone == nil && !total.tight.Load() {
		return
	}
	m.reported.Store(weight)
	total.add(change)
	if q.store.isOn() {
		total.cached.Add(m.bodies - m.reportedBodies)
		m.reportedBodies = m.bodies
	}
}
