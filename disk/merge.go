package disk

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/warren/warren/internal/journal"
)

// edit is a change to a message.
type edit struct {
	key   uint64
	index int // among the commit's changes
}

// changeMessages merges changes, in key order, into the blocks that they fall in.
func (w *writer) changeMessages(changes []journal.Change) error {
	for edits := w.survey(changes); len(edits) > 0; {
		var old blockReader
		within := len(edits) // past the last block
		if key, value := w.messages.cursor.Seek(w.keyOf(edits[0].key)); key != nil {
			last := binary.BigEndian.Uint64(key)
			within, _ = slices.BinarySearchFunc(edits, last+1, func(e edit, key uint64) int { return cmp.Compare(e.key, key) })
			payload, err := w.messages.take(key, value)
			if err != nil {
				return err
			}
			old = readBlock(payload)
		}
		if err := w.merge(&old, edits[:within], changes); err != nil {
			return err
		}
		edits = edits[within:]
	}
	return w.parts.err
}

// survey returns the edits in order, and notes what the new messages need.
func (w *writer) survey(changes []journal.Change) []edit {
	large := 0
	for i := range changes {
		c := &changes[i]
		if c.Definition == nil {
			w.edits = append(w.edits, edit{c.Record.Key, i})
		}
		if c.Op != journal.PutMessage {
			continue
		}
		switch size := len(c.Record.Body); {
		case len(w.contentKeys) > 0 && w.contentKeys[len(w.contentKeys)-1] == c.Record.Content:
		case size > largeBody:
			large += size
		default:
			w.toCome += size
		}
		w.contentKeys = append(w.contentKeys, c.Record.Content)
	}
	// A buffer that grew as it filled would keep each of its earlier copies.
	w.messages.values = slices.Grow(w.messages.values, w.toCome+w.toCome/8)
	w.contents.values = slices.Grow(w.contents.values, large+large/64)
	slices.Sort(w.contentKeys)
	w.shared = make(map[uint64]bool)
	for i := 1; i < len(w.contentKeys); i++ {
		if w.contentKeys[i] == w.contentKeys[i-1] {
			w.shared[w.contentKeys[i]] = true
		}
	}
	slices.SortFunc(w.edits, func(a, b edit) int { return cmp.Or(cmp.Compare(a.key, b.key), a.index-b.index) })
	return w.edits
}

// merge writes what edits leave of old, as any number of blocks.
func (w *writer) merge(old *blockReader, edits []edit, changes []journal.Change) error {
	var next, m entry
	for more := old.next(&next); more || len(edits) > 0; {
		exists := more && (len(edits) == 0 || next.key <= edits[0].key)
		if exists {
			m = next
			more = old.next(&next)
		} else {
			m.key = edits[0].key
		}
		var err error
		for ; len(edits) > 0 && edits[0].key == m.key && err == nil; edits = edits[1:] {
			exists, err = w.apply(&changes[edits[0].index], &m, exists)
		}
		if exists && err == nil {
			err = w.add(&m)
		}
		if err != nil {
			return err
		}
	}
	return cmp.Or(old.err, w.endBlock())
}

// apply changes m, and reports whether it exists afterwards.
func (w *writer) apply(c *journal.Change, m *entry, exists bool) (bool, error) {
	switch r := &c.Record; {
	case c.Op == journal.PutMessage:
		m.queue, m.state, m.apart, m.content = r.Queue, w.stateOf(r), 0, w.contentOf(r)
		if len(r.Body) > largeBody || len(w.shared) > 0 && w.shared[r.Content] {
			return true, w.keepApart(m, r.Content)
		}
		w.toCome -= len(r.Body)
	case c.Op == journal.UpdateMessage:
		m.state = w.stateOf(r)
		return exists, nil
	case exists && m.apart != 0:
		return false, w.release(m.apart)
	}
	return c.Op == journal.PutMessage, nil
}

func (w *writer) stateOf(r *journal.Record) []byte {
	from := len(w.parts.data)
	if !isFresh(r.Key, &r.State) {
		w.parts.state(r.Key, &r.State)
	}
	return w.parts.data[from:]
}

func (w *writer) contentOf(r *journal.Record) content {
	e, from := r.Envelope, len(w.parts.data)
	if e != w.labelled {
		w.parts.labelOf(e)
		w.labelled, w.lastLabel, from = e, w.parts.data[from:], len(w.parts.data)
	}
	if e.ID != "" || e.Group != "" {
		w.parts.identity(e)
	}
	return content{r.Priority, w.parts.data[from:], w.lastLabel, r.Body}
}

// add appends m to the block being written, or to a new one if that is full.
func (w *writer) add(m *entry) error {
	b := &w.messages
	if b.unsealed() > 0 && b.unsealed()+m.size()+mostFraming > w.limit {
		if err := w.endBlock(); err != nil {
			return err
		}
	}
	if b.unsealed() == 0 {
		// Large blocks are quicker to write, but the next commit rewrites the last
		// leaf, which has up to four. So they shrink as the commit nears its end.
		lastLeaf := 4 * max(len(m.body), halfLeaf(1))
		w.limit = halfLeaf(min(max((w.toCome-lastLeaf)/pageSize, 1), mostPages))
	}
	b.values = append(w.block.appendHead(b.values, m), m.body...)
	return nil
}

func (w *writer) endBlock() error {
	last := w.block.key
	if w.block = (blockState{}); last == 0 {
		return nil
	}
	return w.messages.put(w.keyOf(last))
}
