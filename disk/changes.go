package disk

import (
	"encoding/binary"
	"fmt"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

// op starts a change in a frame. The numbers are in the format.
type op uint8

const (
	opVoid op = iota // the frame has no changes
	opPutDefinition
	opRemoveDefinition
	opPutMessage
	opUpdateMessage
	opRemoveMessage
	opMarkDelivered
	opContent // for messages later in the frame
)

// encoder makes a frame.
type encoder struct {
	coder
	labels  blockState
	shared  map[uint64]bool // the contents that several messages have
	written map[uint64]bool // the contents that are in the frame

	parts     coder             // states, identities and labels
	labelled  *message.Envelope // whose label is lastLabel
	lastLabel []byte
}

func encode(changes []journal.Change) (frame, error) {
	e := encoder{shared: sharedContents(changes)}
	e.data = newFrame(e.estimate(changes))
	for i := range changes {
		e.change(&changes[i])
	}
	if len(changes) == 0 {
		e.begin(opVoid)
	}
	e.fail(e.parts.err)
	return e.data, e.err
}

// sharedContents is nil in the usual case, where each content is a new one.
func sharedContents(changes []journal.Change) map[uint64]bool {
	rising, last := true, uint64(0)
	for i := range changes {
		if c := &changes[i]; c.Op == journal.PutMessage {
			rising, last = rising && c.Record.Content > last, c.Record.Content
		}
	}
	if rising {
		return nil
	}
	shared := make(map[uint64]bool)
	for i := range changes {
		if c := &changes[i]; c.Op == journal.PutMessage {
			_, again := shared[c.Record.Content]
			shared[c.Record.Content] = again
		}
	}
	return shared
}

// estimate spares the frame from growing, which would copy its bodies.
func (e *encoder) estimate(changes []journal.Change) (size int) {
	const usualChange, usualHead = 8, 56
	var counted map[uint64]bool
	if e.shared != nil {
		counted = make(map[uint64]bool)
	}
	for i := range changes {
		c := &changes[i]
		size += usualChange
		if c.Op == journal.PutMessage && !counted[c.Record.Content] {
			size += usualHead + len(c.Record.Body)
			if e.shared[c.Record.Content] {
				counted[c.Record.Content] = true
			}
		}
	}
	return size
}

func (e *encoder) begin(o op) { e.data = append(e.data, byte(o)) }

func (e *encoder) beginKeyed(o op, key uint64) {
	e.begin(o)
	e.data = binary.AppendUvarint(e.data, key)
}

func (e *encoder) change(c *journal.Change) {
	switch r := &c.Record; c.Op {
	case journal.PutDefinition:
		from := len(e.parts.data)
		e.parts.definition(c.Definition)
		e.beginKeyed(opPutDefinition, c.Definition.Key)
		e.data = appendPart(e.data, e.parts.data[from:])
	case journal.RemoveDefinition:
		e.beginKeyed(opRemoveDefinition, c.Definition.Key)
	case journal.PutMessage:
		e.put(r)
	case journal.UpdateMessage:
		e.beginKeyed(opUpdateMessage, r.Key)
		e.data = appendPart(e.data, e.stateOf(r))
	case journal.RemoveMessage:
		e.beginKeyed(opRemoveMessage, r.Key)
	case journal.MarkDelivered:
		e.beginKeyed(opMarkDelivered, r.Key)
	default:
		e.fail(fmt.Errorf("%w change: its op is %d", warren.ErrInvalid, c.Op))
	}
}

func (e *encoder) put(r *journal.Record) {
	m := entry{key: r.Key, queue: r.Queue, state: e.stateOf(r)}
	if len(r.Body) <= largeBody && !e.shared[r.Content] {
		m.content = e.contentOf(r)
		e.entry(opPutMessage, &m)
		return
	}
	if !e.written[r.Content] {
		if e.written == nil {
			e.written = make(map[uint64]bool)
		}
		e.written[r.Content] = true
		e.entry(opContent, &entry{key: r.Content, content: e.contentOf(r)})
	}
	m.apart = r.Content
	e.entry(opPutMessage, &m)
}

// entry writes m as a block does, but with its whole key: these need not rise.
func (e *encoder) entry(o op, m *entry) {
	if m.key == 0 { // which replay would refuse
		e.fail(fmt.Errorf("%w message: its key or its content's is zero", warren.ErrInvalid))
	}
	e.begin(o)
	e.labels.key = 0
	e.data = append(e.labels.appendHead(e.data, m), m.body...)
}

func (e *encoder) stateOf(r *journal.Record) []byte {
	from := len(e.parts.data)
	if !isFresh(r.Key, &r.State) {
		e.parts.state(r.Key, &r.State)
	}
	return e.parts.data[from:]
}

func (e *encoder) contentOf(r *journal.Record) content {
	envelope, from := r.Envelope, len(e.parts.data)
	if envelope != e.labelled {
		e.parts.labelOf(envelope)
		e.labelled, e.lastLabel, from = envelope, e.parts.data[from:], len(e.parts.data)
	}
	if envelope.ID != "" || envelope.Group != "" {
		e.parts.identity(envelope)
	}
	return content{r.Priority, e.parts.data[from:], e.lastLabel, r.Body}
}
