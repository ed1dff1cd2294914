package warren

import (
	"slices"
	"sync"

	"github.com/warren/warren/internal/packed"
)

// segmentLength entries fill an 8 KiB allocation.
const segmentLength = 144

// segment is a stretch of one priority level's entries, in order of rank. A tree
// of segments is seven times as fast as a tree of entries.
type segment struct {
	level   uint8
	from    rank // the level's ranks from here up to the next segment's belong in this one
	entries []entry
	popped  int           // from the front of entries, or of run
	rows    *packed.Block // in place of entries, if it is packed
	run     *plainRun     // also in place of entries, until somebody needs them
	expiry  segmentExpiry
}

func (s *segment) live() []entry {
	s.unroll()
	return s.entries[s.popped:]
}

// lastRank is for a segment that is neither empty nor packed.
func (s *segment) lastRank() rank {
	if s.run != nil {
		return s.run.rank(s.run.length - 1)
	}
	return s.entries[len(s.entries)-1].rank
}

// append is the usual push: the newest entry, into a level's last segment that has room.
func (s *segment) append(e *entry) bool {
	if s == nil || s.run != nil {
		return false
	}
	n := len(s.entries)
	if n == cap(s.entries) || n >= segmentLength || n > 0 && e.rank < s.entries[n-1].rank {
		return false
	}
	s.entries = s.entries[:n+1]
	s.entries[n].set(e)
	return true
}

func (s *segment) insert(e *entry) {
	live := s.live()
	i := len(live)
	if i > 0 && e.rank < live[i-1].rank {
		if i = search(live, e.rank); s.popped > 0 && i <= len(live)/2 {
			s.popped--
			copy(s.live(), live[:i])
			s.live()[i] = *e
			return
		}
	}
	if len(s.entries) == cap(s.entries) {
		if s.popped > len(live) || len(s.entries) >= segmentLength {
			s.entries = slices.Delete(s.entries, 0, s.popped)
		} else {
			s.entries = withRoom(live)
		}
		s.popped = 0
	}
	s.entries = s.entries[:len(s.entries)+1]
	if live = s.live(); i < len(live)-1 {
		copy(live[i+1:], live[i:])
	}
	live[i].set(e)
}

// wholeSegments are empty arrays. A backlog that swells and drains would otherwise
// keep the collector running, which makes every message dearer.
var wholeSegments = sync.Pool{New: func() any { return new([segmentLength]entry) }}

// wholeRoom returns room for a whole segment: room itself, if that is enough.
func wholeRoom(room []entry) []entry {
	if cap(room) >= segmentLength {
		return room
	}
	whole, _ := wholeSegments.Get().(*[segmentLength]entry)
	return whole[:0]
}

// withRoom copies fewer than segmentLength entries to where more fit.
func withRoom(entries []entry) []entry {
	return append(make([]entry, 0, min(4*len(entries)+1, segmentLength)), entries...)
}

func (s *segment) remove(at rank, e *entry) {
	live := s.live()
	i := 0
	if live[0].rank != at {
		i = search(live, at)
	}
	switch e.takeFrom(&live[i]); {
	case i == 0:
		s.popped++
	case i <= len(live)/2:
		copy(live[1:], live[:i])
		live[0] = entry{}
		s.popped++
		s.tighten()
	default:
		s.entries = slices.Delete(s.entries, s.popped+i, s.popped+i+1)
		s.tighten()
	}
}

// tighten frees a segment's room once most of it is gone from the middle, which
// could otherwise leave a long backlog of nearly empty segments.
func (s *segment) tighten() {
	if n := s.len(); s.run == nil && n > 0 && n < cap(s.entries)/4 {
		s.entries, s.popped = slices.Clone(s.live()), 0
	}
}

func search(entries []entry, at rank) int {
	low, high := 0, len(entries)
	for low < high {
		if middle := int(uint(low+high) / 2); entries[middle].rank < at {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// search returns how many of s's entries are older than at, and whether the next has that rank.
func (s *segment) search(at rank) (i int, found bool) {
	if s.rows != nil {
		return s.rows.Search(packed.Key{columnRank: uint64(at)})
	}
	live := s.live()
	i = search(live, at)
	return i, i < len(live) && live[i].rank == at
}

func (s *segment) len() int {
	if s.rows != nil {
		return s.rows.Len()
	}
	if s.run != nil {
		return s.run.length - s.popped
	}
	return len(s.entries) - s.popped
}
