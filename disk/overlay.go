package disk

// overlay is the net effect of the frames in one segment of the log. The store's
// state is the main file with at most two overlays on top. It points into the
// frames, which never change.
type overlay struct {
	definitions map[uint64][]byte // nil: removed
	messages    editSet

	changes, bytes int    // in its frames
	need           int64  // the room that it will take in the main file
	next           uint64 // once it is frozen, the number of the frame after its last
}

func newOverlay() *overlay {
	return &overlay{definitions: make(map[uint64][]byte)}
}

// roomFor allows for the unused ends of pages.
func roomFor(bytes int) int64 { return int64(bytes) + int64(bytes)/4 + elementSize + pieceKeySize }

func (o *overlay) add(f frame) error {
	o.bytes += len(f)
	var contents map[uint64]content
	r := readBlock(f.payload())
	for r.left() > 0 {
		o.changes++
		switch kind := op(r.take(1)[0]); kind {
		case opVoid:
			return nil
		case opPutDefinition:
			key, payload := r.readUint(), r.part()
			o.definitions[key] = payload
			o.need += roomFor(len(payload))
		case opRemoveDefinition:
			o.definitions[r.readUint()] = nil
		case opContent:
			whole := r.loneEntry()
			if contents == nil {
				contents = make(map[uint64]content)
			}
			contents[whole.key] = whole.content
			o.need += roomFor(whole.size()) + int64(min(whole.size(), pageSize))
		case opPutMessage:
			m := r.loneEntry()
			if m.apart != 0 {
				m.content = contents[m.apart]
			}
			o.messages.set(edit{key: m.key, put: m})
			o.need += roomFor(m.size())
		case opUpdateMessage, opRemoveMessage, opMarkDelivered:
			o.change(kind, &r)
		default:
			return errUnknownField
		}
	}
	return r.err
}

func (b *blockReader) loneEntry() *entry {
	m := new(entry)
	b.key = 0
	if !b.next(m) {
		b.fail(errMalformed)
	}
	return m
}

func (o *overlay) change(kind op, r *blockReader) {
	e := o.messages.get(r.readUint())
	switch kind {
	case opUpdateMessage:
		e.state, e.restated, e.marked = r.part(), true, false
		o.need += roomFor(len(e.state))
	case opMarkDelivered:
		e.marked = true
	default:
		if e.put != nil {
			o.need -= roomFor(e.put.size())
		}
		e = edit{key: e.key, removed: true} // it stays, since an earlier put may be in the main file
	}
	o.messages.set(e)
}
