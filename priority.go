package warren

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/google/btree"

	"github.com/warren/warren/internal/seam"
)

func compareRuns(a, b *run) int {
	return cmp.Or(cmp.Compare(b.level, a.level), cmp.Compare(a.from, b.from))
}

func runsInOrder(a, b *run) bool {
	if a.level != b.level {
		return a.level > b.level
	}
	return a.from < b.from
}

// backlog holds entries in delivery order: by priority level, and then by age.
type backlog struct {
	maxPriority uint8
	quorum      bool
	newestFirst bool
	turn        uint8 // of a quorum queue

	length   int
	runs     *btree.BTreeG[*run] // none is empty, unless it is the only one of its level
	levels   []level
	occupied [4]uint64 // a bit for each level that has entries
	front    *run      // holds the next entry; nil until it is looked up
	probe    *run      // for searches
	spare    []entry   // room that a run gave back
	expiry   backlogExpiry
}

// level saves searches for the runs at its two ends, which are nil until they
// are looked up.
type level struct {
	length      int
	first, last *run
}

func newBacklog(spec *seam.Queue) backlog {
	return backlog{maxPriority: spec.MaxPriority, quorum: spec.Quorum, newestFirst: spec.NewestFirst}
}

// inArrivalOrder reports whether a new entry can never be the most urgent.
func (b *backlog) inArrivalOrder() bool { return b.maxPriority == 0 && !b.quorum && !b.newestFirst }

func (b *backlog) level(r rank) uint8 {
	if b.quorum {
		return quorumLevel(r)
	}
	return min(r.priority(), b.maxPriority)
}

// push puts e in the place that its rank gives it.
func (b *backlog) push(e *entry) {
	level := b.level(e.rank)
	if b.runs != nil && e.expires == 0 && b.levels[level].last.append(e) {
		b.grown(level, 1)
		return
	}
	if e.expires != 0 {
		b.noteOvertaking(e)
	}
	r := b.runFor(level, e.rank)
	switch {
	case r == nil:
		r = b.addRun(level, 0, b.takeSpare())
	case len(r.entries) >= runLength && r.entries[len(r.entries)-1].rank < e.rank:
		r = b.addRun(level, e.rank, wholeRoom(b.takeSpare()))
	case len(r.live()) >= runLength:
		r = b.split(r, e.rank)
	}
	r.insert(e)
	b.grown(level, 1)
	b.watch(r, e.expires)
}

// split halves a full run, and returns the half that at belongs in.
func (b *backlog) split(r *run, at rank) *run {
	half := r.popped + len(r.live())/2
	upper := b.addRun(r.level, r.entries[half].rank, withRoom(r.entries[half:]))
	r.entries = slices.Delete(r.entries, half, len(r.entries))
	b.watch(upper, r.expiry.soonest)
	if at >= upper.from {
		return upper
	}
	return r
}

// adopt takes entries of level 0, newer than any it has, without copying them.
// It returns room for the caller to fill next.
func (b *backlog) adopt(entries []entry, soonest int64) (room []entry) {
	r := b.runFor(0, entries[0].rank)
	if r != nil && b.levels[0].length == 0 {
		room, r.entries = r.entries, entries
	} else {
		room, r = b.takeSpare(), b.addRun(0, entries[0].rank, entries)
	}
	b.grown(0, len(entries))
	b.watch(r, soonest)
	return room
}

// keepSpare takes back room that holds no entries.
func (b *backlog) keepSpare(room []entry) {
	if cap(room) > cap(b.spare) {
		b.spare = room[:0]
	} else if cap(room) == runLength {
		wholeRuns.Put((*[runLength]entry)(room[:runLength]))
	}
}

func (b *backlog) takeSpare() (room []entry) {
	room, b.spare = b.spare, nil
	return room
}

func (b *backlog) addRun(at uint8, from rank, entries []entry) *run {
	if b.runs == nil {
		const degree = 16
		b.runs, b.probe = btree.NewWithFreeListG(degree, runsInOrder, btree.NewFreeListG[*run](1)), new(run)
		b.levels = make([]level, int(b.level(requeuedToHead|math.MaxUint8))+1)
	}
	r, l := &run{level: at, from: from, entries: entries}, &b.levels[at]
	b.runs.ReplaceOrInsert(r)
	if l.first != nil && from < l.first.from {
		l.first, b.front = r, nil
	}
	if l.last != nil && from > l.last.from {
		l.last = r
	}
	if b.newestFirst {
		b.front = nil
	}
	return r
}

func (b *backlog) dropRun(r *run) {
	b.runs.Delete(r)
	b.unwatch(r)
	l := &b.levels[r.level]
	if l.first == r {
		l.first = nil
	}
	if l.last == r {
		l.last = nil
	}
	b.keepSpare(r.entries)
	r.entries, r.popped = nil, 0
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

// shrunk follows the removal of n of r's entries.
func (b *backlog) shrunk(r *run, n int) {
	b.length -= n
	b.levels[r.level].length -= n
	if r.popped == len(r.entries) {
		b.emptied(r)
	}
}

func (b *backlog) emptied(r *run) {
	if b.front == r {
		b.front = nil
	}
	if b.levels[r.level].length > 0 {
		b.dropRun(r)
		return
	}
	// A queue that keeps up is empty most of the time, so a level's last run stays.
	r.entries, r.popped, r.from = r.entries[:0], 0, 0
	b.occupied[r.level/64] &^= 1 << (r.level % 64)
}

// runFor returns the run that at belongs in, or nil if it is below them all.
func (b *backlog) runFor(level uint8, at rank) *run {
	if b.runs == nil {
		return nil
	}
	if last := b.lastRun(level); last == nil || last.from <= at {
		return last
	}
	if r := b.firstRun(level); r.from <= at && at <= r.entries[len(r.entries)-1].rank {
		return r
	}
	return b.floor(level, at)
}

func (b *backlog) lastRun(at uint8) *run {
	l := &b.levels[at]
	if l.last == nil {
		l.last = b.floor(at, math.MaxUint64)
	}
	return l.last
}

// firstRun is for a level that has entries.
func (b *backlog) firstRun(at uint8) *run {
	l := &b.levels[at]
	if l.first == nil {
		b.probe.level, b.probe.from = at, 0
		b.runs.AscendGreaterOrEqual(b.probe, func(r *run) bool {
			l.first = r
			return false
		})
	}
	return l.first
}

func (b *backlog) floor(level uint8, at rank) (found *run) {
	b.probe.level, b.probe.from = level, at
	b.runs.DescendLessOrEqual(b.probe, func(r *run) bool {
		if r.level == level {
			found = r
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
		b.front = b.lastRun(top)
		return
	}
	b.front = b.firstRun(top)
	// Every third message of a quorum queue is the oldest, whatever its priority.
	oldestIsDue := b.turn == 2 && top == quorumHigh
	if oldestIsDue && b.levels[0].length > 0 && b.firstRun(0).live()[0].rank < b.front.live()[0].rank {
		b.front = b.firstRun(0)
	}
}

// pop moves the entry that next returns into e.
func (b *backlog) pop(e *entry) {
	e.takeFrom(b.next())
	r := b.front
	b.expiry.overtaken.happened = false
	if b.newestFirst {
		r.entries = r.entries[:len(r.entries)-1]
	} else {
		r.popped++
	}
	if b.quorum && r.level != quorumRequeued {
		b.turn, b.front = (b.turn+1)%3, nil
	}
	b.shrunk(r, 1)
}

// remove moves the entry with that rank, which must be there, into e.
func (b *backlog) remove(at rank, e *entry) {
	r := b.runFor(b.level(at), at)
	r.remove(at, e)
	b.expiry.overtaken.happened = false
	b.shrunk(r, 1)
}

// leastUrgent returns the rank of the oldest entry of the lowest level.
func (b *backlog) leastUrgent() rank {
	lowest := slices.IndexFunc(b.levels, func(l level) bool { return l.length > 0 })
	return b.firstRun(uint8(lowest)).live()[0].rank
}

// all yields the entries in delivery order, in place.
func (b *backlog) all(yield func(*entry) bool) {
	if b.length == 0 {
		return
	}
	more := true
	if !b.newestFirst {
		b.runs.Ascend(func(r *run) bool {
			for i := r.popped; more && i < len(r.entries); i++ {
				more = yield(&r.entries[i])
			}
			return more
		})
		return
	}
	for level := len(b.levels) - 1; more && level >= 0; level-- {
		b.runs.DescendLessOrEqual(&run{level: uint8(level), from: math.MaxUint64}, func(r *run) bool {
			if int(r.level) != level {
				return false
			}
			for i := len(r.entries) - 1; more && i >= r.popped; i-- {
				more = yield(&r.entries[i])
			}
			return more
		})
	}
}

// oldest yields each level's entries by age, until yield has had enough of that level.
func (b *backlog) oldest(yield func(e *entry, nth int) bool) {
	for at, l := range b.levels {
		if l.length == 0 {
			continue
		}
		nth := 0
		b.runs.AscendGreaterOrEqual(b.firstRun(uint8(at)), func(r *run) bool {
			for i := r.popped; i < len(r.entries); i, nth = i+1, nth+1 {
				if int(r.level) != at || !yield(&r.entries[i], nth) {
					return false
				}
			}
			return int(r.level) == at
		})
	}
}

func (b *backlog) clear() {
	expiry := backlogExpiry{atHeadOnly: b.expiry.atHeadOnly, overtaken: overtakenHead{possible: b.expiry.overtaken.possible}}
	*b = backlog{maxPriority: b.maxPriority, quorum: b.quorum, newestFirst: b.newestFirst, expiry: expiry}
}
