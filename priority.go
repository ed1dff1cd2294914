package warren

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/google/btree"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/spec"
)

// Priority puts the message ahead of lower ones, in a queue with a MaxPriority.
func Priority(p uint8) PublishOption { return PublishOption{kind: optionPriority, number: int64(p)} }

// backlog holds entries in delivery order: by priority level, and then by age. It
// is a B-tree of segments.
type backlog struct {
	maxPriority uint8
	quorum      bool
	newestFirst bool
	turn        uint8 // of a quorum queue's two priorities

	length   int
	segments *btree.BTreeG[*segment] // none is empty, unless it is the only one of its level
	levels   []level
	occupied [4]uint64 // a bit for each level that has entries
	front    *segment  // holds the next entry; nil until it is looked up
	head     entry     // a copy of the next entry, if that is in a run
	probe    *segment  // for searches
	spare    []entry   // room that a segment gave back
	expiry   backlogExpiry
	pager    *pager // nil unless segments may be packed; those at a level's ends are unpacked when looked up
}

// level saves searches for the segments at its two ends, which are nil until they
// are looked up.
type level struct {
	length      int
	first, last *segment
}

func newBacklog(rules *spec.Behavior) backlog {
	return backlog{
		maxPriority: rules.MaxPriority, quorum: rules.QuorumOrder, newestFirst: rules.NewestFirst,
		expiry: backlogExpiry{atHeadOnly: rules.ExpireAtHead, overtaken: overtakenHead{possible: rules.OverlookOvertaker}},
	}
}

// reorder gives the queue backlogs that follow its rules, and moves its entries to them.
func (q *queue) reorder() {
	heads, followers := q.ready, q.groups.waiting
	q.ready, q.groups.waiting = newBacklog(q.rules), newBacklog(q.rules)
	q.groups.waiting.expiry = backlogExpiry{} // it has no head
	if q.store.isOn() {
		q.ready.pager = &q.pager
	}
	var e entry
	for heads.length > 0 {
		heads.remove(heads.oldestRank(), &e)
		q.ready.push(&e)
		q.pager.packSealed()
	}
	for followers.length > 0 {
		followers.remove(followers.oldestRank(), &e)
		q.groups.waiting.push(&e)
	}
}

// oldestRank is for a backlog that is not empty.
func (b *backlog) oldestRank() rank {
	oldest := rank(math.MaxUint64)
	for at, l := range b.levels {
		if l.length > 0 {
			oldest = min(oldest, b.firstSegment(uint8(at)).live()[0].rank)
		}
	}
	return oldest
}

// makeLastReady makes e the last ready entry of its priority to be delivered.
func (q *queue) makeLastReady(e *entry) {
	if q.rules.NewestFirst {
		q.firstRank -= rankStep
		e.rank = q.firstRank | e.rank.asPublished()
	} else {
		q.rerank(e)
	}
	q.makeReady(e)
}

// inArrivalOrder reports whether a new entry can never be the most urgent.
func (b *backlog) inArrivalOrder() bool { return b.maxPriority == 0 && !b.quorum && !b.newestFirst }

func (b *backlog) level(s rank) uint8 {
	if b.quorum {
		return quorumLevel(s)
	}
	return min(s.priority(), b.maxPriority)
}

// push puts e in the place that its rank gives it.
func (b *backlog) push(e *entry) {
	level := b.level(e.rank)
	if b.segments != nil && e.expires == 0 && b.levels[level].last.append(e) {
		b.grown(level, 1)
		return
	}
	if e.expires != 0 {
		b.noteOvertaking(e)
	}
	s := b.unpacked(b.segmentFor(level, e.rank))
	switch {
	case s == nil:
		s = b.addSegment(level, 0, b.takeSpare())
	case s.run != nil && s.lastRank() < e.rank:
		s = b.addSegment(level, e.rank, nil)
	case len(s.entries) >= segmentLength && s.lastRank() < e.rank:
		b.seal(s)
		s = b.addSegment(level, e.rank, wholeRoom(b.takeSpare()))
	case len(s.live()) >= segmentLength:
		s = b.split(s, e.rank)
	}
	s.insert(e)
	b.grown(level, 1)
	b.watch(s, e.expires)
}

// split halves a full segment, and returns the half that at belongs in.
func (b *backlog) split(s *segment, at rank) *segment {
	half := s.popped + len(s.live())/2
	upper := b.addSegment(s.level, s.entries[half].rank, withRoom(s.entries[half:]))
	s.entries = slices.Delete(s.entries, half, len(s.entries))
	b.watch(upper, s.expiry.soonest)
	b.seal(upper)
	if at >= upper.from {
		return upper
	}
	return s
}

// adopt takes entries of level 0, newer than any it has, without copying them.
// It returns room for the caller to fill next.
func (b *backlog) adopt(entries []entry, soonest int64) (room []entry) {
	s := b.segmentFor(0, entries[0].rank)
	if s != nil && b.levels[0].length == 0 {
		room, s.entries = s.entries, entries
	} else {
		room, s = b.takeSpare(), b.addSegment(0, entries[0].rank, entries)
	}
	b.grown(0, len(entries))
	b.watch(s, soonest)
	return room
}

// keepSpare takes back room that holds no entries.
func (b *backlog) keepSpare(room []entry) {
	if cap(room) > cap(b.spare) {
		b.spare = room[:0]
	} else if cap(room) == segmentLength {
		wholeSegments.Put((*[segmentLength]entry)(room[:segmentLength]))
	}
}

func (b *backlog) takeSpare() (room []entry) {
	room, b.spare = b.spare, nil
	return room
}

func (b *backlog) addSegment(at uint8, from rank, entries []entry) *segment {
	if b.segments == nil {
		const degree = 16
		b.segments, b.probe = btree.NewWithFreeListG(degree, segmentsInOrder, btree.NewFreeListG[*segment](1)), new(segment)
		b.levels = make([]level, int(b.level(requeuedToHead|math.MaxUint8))+1)
	}
	s, l := &segment{level: at, from: from, entries: entries}, &b.levels[at]
	b.segments.ReplaceOrInsert(s)
	if l.first != nil && from < l.first.from {
		l.first, b.front = s, nil
	}
	if l.last != nil && from > l.last.from {
		l.last = s
	}
	if b.newestFirst {
		b.front = nil
	}
	return s
}

func (b *backlog) dropSegment(s *segment) {
	b.segments.Delete(s)
	b.unwatch(s)
	l := &b.levels[s.level]
	if l.first == s {
		l.first = nil
	}
	if l.last == s {
		l.last = nil
	}
	b.keepSpare(s.entries)
	s.entries, s.popped, s.rows, s.run = nil, 0, nil, nil
}

// grown follows the addition of n entries to a level.
func (b *backlog) grown(at uint8, n int) {
	if b.levels[at].length == 0 {
		b.occupied[at/64] |= 1 << (at % 64)
		b.front = nil
	}
	b.levels[at].length += n
	b.length += n
}

// shrunk follows the removal of n of s's entries.
func (b *backlog) shrunk(s *segment, n int) {
	b.length -= n
	b.levels[s.level].length -= n
	if s.len() == 0 {
		b.emptied(s)
	}
}

func (b *backlog) emptied(s *segment) {
	if b.front == s {
		b.front = nil
	}
	if b.levels[s.level].length > 0 {
		b.dropSegment(s)
		return
	}
	// A queue that keeps up is empty most of the time, so a level's last segment stays.
	s.entries, s.popped, s.rows, s.run, s.from = s.entries[:0], 0, nil, nil, 0
	b.occupied[s.level/64] &^= 1 << (s.level % 64)
}

// segmentFor returns the segment that at belongs in, or nil if it is below them all.
func (b *backlog) segmentFor(level uint8, at rank) *segment {
	if b.segments == nil {
		return nil
	}
	if last := b.lastSegment(level); last == nil || last.from <= at {
		return last
	}
	if s := b.firstSegment(level); s.from <= at && at <= s.lastRank() {
		return s
	}
	return b.floor(level, at)
}

func (b *backlog) lastSegment(at uint8) *segment {
	l := &b.levels[at]
	if l.last == nil {
		l.last = b.unpacked(b.floor(at, math.MaxUint64))
	}
	return l.last
}

// firstSegment is for a level that has entries.
func (b *backlog) firstSegment(at uint8) *segment {
	l := &b.levels[at]
	if l.first == nil {
		b.probe.level, b.probe.from = at, 0
		b.segments.AscendGreaterOrEqual(b.probe, func(s *segment) bool {
			l.first = b.unpacked(s)
			return false
		})
	}
	return l.first
}

func (b *backlog) floor(level uint8, at rank) (found *segment) {
	b.probe.level, b.probe.from = level, at
	b.segments.DescendLessOrEqual(b.probe, func(s *segment) bool {
		if s.level == level {
			found = s
		}
		return false
	})
	return found
}

// next returns the most urgent entry of a backlog that is not empty.
func (b *backlog) next() *entry {
	if b.front == nil {
		b.findFront()
	}
	if r := b.front.run; r != nil {
		r.get(b.front.popped, &b.head)
		return &b.head
	}
	if b.newestFirst {
		return &b.front.entries[len(b.front.entries)-1]
	}
	return &b.front.entries[b.front.popped]
}

func (b *backlog) findFront() {
	word := len(b.occupied) - 1
	for b.occupied[word] == 0 {
		word--
	}
	top := uint8(64*word + bits.Len64(b.occupied[word]) - 1)
	if b.newestFirst {
		b.front = b.lastSegment(top)
		return
	}
	b.front = b.firstSegment(top)
	// Every third message of a quorum queue is the oldest, whatever its priority.
	oldestIsDue := b.turn == 2 && top == quorumHigh
	if oldestIsDue && b.levels[0].length > 0 && b.firstSegment(0).live()[0].rank < b.front.live()[0].rank {
		b.front = b.firstSegment(0)
	}
}

// pop moves the entry that next returns into e.
func (b *backlog) pop(e *entry) {
	e.takeFrom(b.next())
	s := b.front
	b.expiry.overtaken.happened = false
	if b.newestFirst {
		s.entries = s.entries[:len(s.entries)-1]
	} else {
		s.popped++
	}
	if b.quorum && s.level != quorumRequeued {
		b.turn, b.front = (b.turn+1)%3, nil
	}
	b.shrunk(s, 1)
}

// remove moves the entry with that rank, which must be there, into e.
func (b *backlog) remove(at rank, e *entry) {
	s := b.segmentFor(b.level(at), at)
	if s.rows == nil {
		s.remove(at, e)
	} else {
		i, _ := s.search(at)
		*e = b.takeRow(s, i)
	}
	b.expiry.overtaken.happened = false
	b.shrunk(s, 1)
}

// leastUrgent returns the rank of the oldest entry of the lowest level.
func (b *backlog) leastUrgent() rank {
	lowest := slices.IndexFunc(b.levels, func(l level) bool { return l.length > 0 })
	return b.firstSegment(uint8(lowest)).live()[0].rank
}

// find returns the entry with that rank, as look does, or nil.
func (b *backlog) find(at rank) *entry {
	if b.length == 0 || b.levels[b.level(at)].length == 0 {
		return nil
	}
	if s := b.segmentFor(b.level(at), at); s != nil {
		if i, found := s.search(at); found {
			return b.look(s, i)
		}
	}
	return nil
}

// allSegments yields the highest level's first, and within a level the oldest.
func (b *backlog) allSegments(yield func(*segment) bool) {
	if b.length > 0 {
		b.segments.Ascend(yield)
	}
}

// after yields, in the order of allSegments, the entries after a rank, or all for zero.
func (b *backlog) after(at rank, yield func(*entry) bool) {
	if b.length == 0 {
		return
	}
	from, level := &segment{level: math.MaxUint8}, b.level(at)
	if at != 0 {
		from = cmp.Or(b.floor(level, at), &segment{level: level})
	}
	b.segments.AscendGreaterOrEqual(from, func(s *segment) bool {
		i := 0
		if s == from {
			i, _ = s.search(at + 1)
		}
		for ; i < s.len(); i++ {
			if !yield(b.look(s, i)) {
				return false
			}
		}
		return true
	})
}

// before is after for a backlog that delivers its newest first.
func (b *backlog) before(at rank, yield func(*entry) bool) {
	level, more := int(b.level(at)), b.length > 0
	if at == 0 {
		level, at = len(b.levels)-1, math.MaxUint64
	}
	for ; more && level >= 0; level, at = level-1, math.MaxUint64 {
		b.segments.DescendLessOrEqual(&segment{level: uint8(level), from: at}, func(s *segment) bool {
			if int(s.level) != level {
				return false
			}
			for i, _ := s.search(at); more && i > 0; i-- {
				more = yield(b.look(s, i-1))
			}
			return more
		})
	}
}

// all yields the entries in delivery order.
func (b *backlog) all(yield func(*entry) bool) {
	if b.newestFirst {
		b.before(0, yield)
	} else {
		b.after(0, yield)
	}
}

// nextFew yields in place the next entry, and then the leading segment of each level.
func (b *backlog) nextFew(yield func(*entry) bool) {
	if b.length == 0 || !yield(b.next()) {
		return
	}
	for at, l := range slices.Backward(b.levels) {
		if l.length == 0 {
			continue
		}
		live := b.firstSegment(uint8(at)).live()
		if b.newestFirst {
			live = b.lastSegment(uint8(at)).live()
		}
		for i := range live {
			if b.newestFirst {
				i = len(live) - 1 - i
			}
			if !yield(&live[i]) {
				return
			}
		}
	}
}

// oldestSecond is when the entry that has waited longest became ready, or zero.
func (b *backlog) oldestSecond() (oldest int64) {
	for at, l := range b.levels {
		if l.length == 0 {
			continue
		}
		first := b.firstSegment(uint8(at)).live()
		if !b.newestFirst { // where retries stand before it
			first = first[:1]
		}
		for i := range first {
			oldest = clock.Sooner(oldest, first[i].readySince())
		}
	}
	return oldest
}

// oldest yields each level's entries by age, until yield has had enough of that level.
func (b *backlog) oldest(yield func(e *entry, nth int) bool) {
	for at, l := range b.levels {
		if l.length == 0 {
			continue
		}
		nth := 0
		b.segments.AscendGreaterOrEqual(b.firstSegment(uint8(at)), func(s *segment) bool {
			for i := 0; i < s.len(); i, nth = i+1, nth+1 {
				if int(s.level) != at || !yield(b.look(s, i), nth) {
					return false
				}
			}
			return int(s.level) == at
		})
	}
}

func (b *backlog) clear() {
	expiry := backlogExpiry{atHeadOnly: b.expiry.atHeadOnly, overtaken: overtakenHead{possible: b.expiry.overtaken.possible}}
	*b = backlog{maxPriority: b.maxPriority, quorum: b.quorum, newestFirst: b.newestFirst, expiry: expiry, pager: b.pager}
}

func compareSegments(a, b *segment) int {
	return cmp.Or(cmp.Compare(b.level, a.level), cmp.Compare(a.from, b.from))
}

func segmentsInOrder(a, b *segment) bool {
	if a.level != b.level {
		return a.level > b.level
	}
	return a.from < b.from
}
