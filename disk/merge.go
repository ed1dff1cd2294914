package disk

import (
	"encoding/binary"
	"slices"
)

// changeMessages applies edits, which are in order, to the blocks that they
// fall in. It returns those that its budget did not reach.
func (w *writer) changeMessages(edits []edit) ([]edit, error) {
	for len(edits) > 0 && w.hasBudget() {
		w.lookedUp()
		key, value := w.blocks.records.Cursor().Seek(keyOf(edits[0].key))
		if key == nil {
			return w.appendMessages(edits)
		}
		last := binary.BigEndian.Uint64(key)
		within, _ := search(edits, last+1)
		if err := w.changeBlock(keyOf(last), value, edits[:within]); err != nil {
			return nil, err
		}
		edits = edits[within:]
	}
	return edits, nil
}

// appendMessages is changeMessages for the keys after the last block. Their
// pages are new ones, so it has only their bytes to count.
func (w *writer) appendMessages(edits []edit) ([]edit, error) {
	for changed := w.changedPages() * pageSize; len(edits) > 0 && w.budget > changed; edits = edits[1:] {
		var m entry
		if w.edit(edits[0], &m, false) {
			if err := w.add(&m); err != nil {
				return nil, err
			}
		}
	}
	return edits, w.endBlock()
}

// edit applies e to m, counts the references that this changes, and reports
// whether m exists afterwards.
func (w *writer) edit(e edit, m *entry, exists bool) bool {
	if exists && m.apart != 0 && (e.removed || e.put != nil) {
		w.release(m.apart)
	}
	exists = e.apply(m, exists)
	if exists && m.apart != 0 && e.put != nil {
		w.refer(e.put)
	}
	return exists
}

// changeBlock amends a block, or writes it again if it gains a message or half
// of it has gone.
func (w *writer) changeBlock(key, value []byte, edits []edit) error {
	payload, err := unseal(key, value)
	if err != nil {
		return err
	}
	amendments, err := w.amendments.get(key)
	if err != nil {
		return err
	}
	merged, err := w.merge(readAmended(payload, amendments), edits)
	if err != nil {
		return unreadable(err, "block %x", key)
	}
	w.keptBytes += merged.keptBytes
	halfGone := merged.goneBytes >= merged.keptBytes
	if merged.gained || halfGone && w.leaveToSweep == nil {
		return w.replaceBlock(key, merged.kept)
	}
	if halfGone {
		w.leaveToSweep()
	}
	if amended := merged.amendments.payload(); !slices.Equal(amended, amendments) {
		return w.amendments.put(key, amended)
	}
	return nil
}

// merged is what edits make of a block.
type merged struct {
	kept                 []entry
	amendments           amendments
	keptBytes, goneBytes int
	gained               bool
}

func (w *writer) merge(old amendedBlock, edits []edit) (result merged, err error) {
	const framing = 4 // the least that a message takes beyond its parts
	result.kept, result.amendments = w.last.kept[:0], amendments{gone: w.last.amendments.gone[:0], states: w.last.amendments.states[:0]}
	var next entry
	var index int // of the stored message
	for more := old.next(&next); more || len(edits) > 0; {
		var m entry
		var exists, restated bool
		stored := more && (len(edits) == 0 || next.key <= edits[0].key)
		if stored {
			m, exists, restated = next, !old.removed, old.restated
			more = old.next(&next)
		} else {
			m.key = edits[0].key
		}
		if len(edits) > 0 && edits[0].key == m.key {
			e := edits[0]
			e.marked = e.marked && !w.cramped // nobody has made room for marks
			exists, edits = w.edit(e, &m, exists), edits[1:]
			restated = restated || e.restated || e.marked
			result.gained = result.gained || e.put != nil
		}
		size := framing + len(m.state) + len(m.identity) + len(m.body)
		if exists {
			result.kept = append(result.kept, m)
			result.keptBytes += size
		} else if stored {
			result.goneBytes += size
			result.amendments.remove(index)
		}
		if stored && exists && restated {
			result.amendments.restate(m.key, m.state)
		}
		if stored {
			index++
		}
	}
	w.last = result
	return result, old.end()
}

func (w *writer) replaceBlock(key []byte, messages []entry) error {
	w.budget -= blockSize // for the rest of its leaf
	if _, err := w.blocks.remove(key); err != nil {
		return err
	}
	if _, err := w.amendments.remove(key); err != nil {
		return err
	}
	for i := range messages {
		if err := w.add(&messages[i]); err != nil {
			return err
		}
	}
	return w.endBlock()
}

// blockBuilder holds the block that is being written.
type blockBuilder struct {
	blockState
	data []byte
}

// add appends m to the block being written, or to a new one if that is full.
func (w *writer) add(m *entry) error {
	b := &w.block
	if len(b.data)+m.size()+mostFraming > blockSize {
		if err := w.endBlock(); err != nil {
			return err
		}
	}
	b.data = b.appendHead(b.data, m)
	if m.apart == 0 {
		b.data = append(b.data, m.body...)
	}
	return nil
}

func (w *writer) endBlock() error {
	b := &w.block
	if len(b.data) == 0 {
		return nil
	}
	key, payload := keyOf(b.key), withRoomToSeal(b.data)
	b.blockState, b.data = blockState{}, b.data[:0]
	return w.blocks.put(key, payload)
}
