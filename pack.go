package warren

import (
	"github.com/warren/warren/internal/packed"
	"github.com/warren/warren/internal/wheel"
)

// The columns of a packed entry.
const (
	columnTick = iota // of its due time if it is delayed, which orders the delays
	columnRank
	columnKey
	columnOrder // less the key
	columnDue
	columnExpires
	columnSize // above the flags
	columnID
)

const (
	rowRedelivered = 1 << iota
	rowWallExpiry
	rowSizeShift = iota
)

// isPackable reports whether a row can say all that there is to say of c.
func (c *content) isPackable() bool {
	t := c.ticket
	return c.isCold() && c.env.Group == "" && t.failures == 0 && t.crashes == 0 && t.firstRank == 0 && t.lastError == ""
}

func rowOf(e *entry, at place) packed.Row {
	t := e.ticket
	r := packed.Row{
		columnRank: uint64(e.rank), columnKey: t.record.key, columnOrder: t.record.order - t.record.key,
		columnDue: uint64(e.due), columnExpires: uint64(e.expires), columnSize: uint64(t.size) << rowSizeShift, columnID: t.idHash,
	}
	if at == delayed {
		r[columnTick] = dueKey(e.rank, e.due)[0]
	}
	if t.redelivered {
		r[columnSize] |= rowRedelivered
	}
	if t.wallExpiry != 0 {
		r[columnExpires], r[columnSize] = uint64(t.wallExpiry), r[columnSize]|rowWallExpiry
	}
	return r
}

func dueKey(at rank, due int64) packed.Key {
	return packed.Key{uint64(wheel.RoundUp(due) / wheel.Tick), uint64(at)}
}

// entryOf undoes rowOf, with t as the ticket. The queue knows nothing of the result.
func (p *pager) entryOf(r *packed.Row, at place, t *ticket) entry {
	*t = ticket{
		redelivered: r[columnSize]&rowRedelivered != 0, size: int(r[columnSize] >> rowSizeShift), idHash: r[columnID],
		record: storedAs{r[columnKey], r[columnKey] + r[columnOrder]},
	}
	e := entry{rank(r[columnRank]), int64(r[columnDue]), content{(*onDisk)(nil), &noEnvelope, int64(r[columnExpires]), t}}
	if r[columnSize]&rowWallExpiry != 0 {
		t.wallExpiry = e.expires
		p.q.delays.alignExpiry(&e.content)
	}
	e.moveTo(at)
	return e
}

// pack turns a packable entry into a row, which the caller keeps in its place.
func (p *pager) pack(e *entry, at place) packed.Row {
	p.count(e, 1)
	p.q.ids.pack(e, at)
	e.moveTo(away)
	return rowOf(e, at)
}

// unpack undoes pack.
func (p *pager) unpack(r packed.Row, at place) entry {
	e := p.entryOf(&r, at, new(ticket))
	p.count(&e, -1)
	p.q.ids.unpack(&e)
	return e
}

func (p *pager) count(e *entry, sign int) {
	if p.rows += sign; e.ticket.wallExpiry != 0 {
		p.wallRows += sign
	}
}

// packsDelayed pages out an entry that is about to be delayed, if the cache is
// full, and reports whether it should be packed.
func (p *pager) packsDelayed(e *entry) bool {
	if e.isStored() && p.isCrowded(p.q.delays.length, hotDelayed) {
		p.pageOut(e)
	}
	return e.isPackable()
}

// seal notes a segment that is neither being filled nor delivered from.
func (b *backlog) seal(s *segment) {
	if b.pager != nil && s != nil {
		b.pager.sealed = append(b.pager.sealed, s)
	}
}

func (p *pager) packSealed() {
	b := &p.q.ready
	for _, s := range p.sealed {
		if len(s.live()) > 0 && s != b.firstSegment(s.level) && s != b.lastSegment(s.level) {
			p.packSegment(s)
		}
	}
	p.sealed = nil
}

func (p *pager) packSegment(s *segment) {
	live, crowded, packable := s.live(), p.readyIsCrowded(), true
	for i := range live {
		if crowded {
			p.pageOut(&live[i])
		}
		packable = packable && live[i].isPackable()
	}
	if !packable {
		return
	}
	rows := make([]packed.Row, 0, segmentLength)
	for i := range live {
		rows = append(rows, p.pack(&live[i], ready))
	}
	clear(s.entries)
	p.q.ready.keepSpare(s.entries)
	s.entries, s.popped, s.rows = nil, 0, packed.Pack(rows)
}

// unpacked returns s, which may be nil, as entries.
func (b *backlog) unpacked(s *segment) *segment {
	if s != nil && s.rows != nil {
		b.unpack(s)
	}
	return s
}

func (b *backlog) unpack(s *segment) {
	s.entries = wholeRoom(b.takeSpare())
	for i := range s.rows.Len() {
		s.entries = append(s.entries, b.pager.unpack(s.rows.At(i), ready))
	}
	s.rows = nil
}

// takeRow removes the ith entry of a packed segment.
func (b *backlog) takeRow(s *segment, i int) entry {
	e := b.pager.unpack(s.rows.At(i), ready)
	s.rows.Delete(i)
	return e
}

// look returns the ith entry of s: in place, or if it is packed a copy.
func (b *backlog) look(s *segment, i int) *entry {
	if s.rows == nil {
		return &s.live()[i]
	}
	return b.pager.copyOf(s.rows.At(i), ready)
}

// expiryOf is the expiry of the ith entry of s.
func (b *backlog) expiryOf(s *segment, i int) int64 {
	if s.rows == nil {
		return s.live()[i].expires
	}
	expires := int64(s.rows.Cell(i, columnExpires))
	if s.rows.Cell(i, columnSize)&rowWallExpiry != 0 {
		return b.pager.q.delays.fromWall(expires)
	}
	return expires
}

func (p *pager) copyOf(r packed.Row, at place) *entry {
	both := new(struct {
		entry
		own ticket
	})
	both.entry = p.entryOf(&r, at, &both.own)
	return &both.entry
}

// dropAll forgets the packed entries, and returns their rows. The caller clears the places.
func (p *pager) dropAll() (blocks []*packed.Block) {
	q := p.q
	for s := range q.ready.allSegments {
		if s.rows != nil {
			blocks = append(blocks, s.rows)
		}
	}
	for _, w := range q.delays.wheels {
		for block := range w.rows.Blocks {
			blocks = append(blocks, block)
		}
	}
	q.counts.removed += uint64(p.rows)
	q.delays.wallExpiries -= p.wallRows
	q.ids.packed, p.rows, p.wallRows, p.sealed = packed.Table{}, 0, 0, nil
	return blocks
}
