package disk

import (
	"cmp"
	"maps"
	"slices"

	"github.com/warren/warren/internal/journal"
)

// edit is what has become of one message. Applying it twice does no harm, so a
// checkpoint that was cut short can simply be done again.
type edit struct {
	key                       uint64
	put                       *entry // with its content, even if that is apart
	state                     []byte // if restated
	restated, marked, removed bool
}

// apply changes m, and reports whether it exists afterwards.
func (e edit) apply(m *entry, exists bool) bool {
	if e.put != nil {
		*m, exists = *e.put, true
	}
	if e.removed || !exists {
		return false
	}
	if e.restated {
		m.state = e.state
	}
	if e.marked {
		m.state = markedState(m.key, m.state)
	}
	return true
}

func markedState(key uint64, encoded []byte) []byte {
	var s journal.State
	if new(coder).readState(key, encoded, &s) != nil {
		return encoded // for Load to refuse
	}
	s.InFlight = true
	var to coder
	to.state(key, &s)
	return to.data
}

// editSet holds an edit for each key. Keys mostly come in order, and a slice
// takes those at a fraction of a map's cost.
type editSet struct {
	rising []edit
	others map[uint64]edit
}

// search returns the index of the first of edits, which are in order, that is not before key.
func search(edits []edit, key uint64) (int, bool) {
	if len(edits) == 0 || edits[len(edits)-1].key < key {
		return len(edits), false
	}
	return slices.BinarySearchFunc(edits, key, func(e edit, key uint64) int { return cmp.Compare(e.key, key) })
}

// get returns an edit that changes nothing, if there is none.
func (s *editSet) get(key uint64) edit {
	if i, found := search(s.rising, key); found {
		return s.rising[i]
	}
	e := s.others[key]
	e.key = key
	return e
}

func (s *editSet) set(e edit) {
	switch i, found := search(s.rising, e.key); {
	case found:
		s.rising[i] = e
	case i == len(s.rising):
		if i == cap(s.rising) {
			s.rising = slices.Grow(s.rising, i) // append would copy a long one many times over
		}
		s.rising = append(s.rising, e)
	case s.others == nil:
		s.others = map[uint64]edit{e.key: e}
	default:
		s.others[e.key] = e
	}
}

// inOrder returns a slice that must not be changed.
func (s *editSet) inOrder() []edit {
	if len(s.others) == 0 {
		return s.rising
	}
	all := slices.AppendSeq(slices.Clone(s.rising), maps.Values(s.others))
	slices.SortFunc(all, func(a, b edit) int { return cmp.Compare(a.key, b.key) })
	return all
}
