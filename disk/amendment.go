package disk

import "encoding/binary"

// A block has at most one record of amendments, under the same key. It says
// which of its messages have gone and which have a new state, so that neither
// change has to write a body again. Going takes only a bit, so that the reserve
// has room for every message to go.

// amendments builds that record.
type amendments struct {
	gone    []byte // a bit for each message, in order
	states  []byte
	lastKey uint64
}

func (a *amendments) remove(index int) {
	for len(a.gone) <= index/8 {
		a.gone = append(a.gone, 0)
	}
	a.gone[index/8] |= 1 << (index % 8)
}

func (a *amendments) restate(key uint64, state []byte) {
	a.states, a.lastKey = appendPart(binary.AppendUvarint(a.states, key-a.lastKey), state), key
}

// payload is nil if there are none, and has room to be sealed.
func (a *amendments) payload() []byte {
	size := len(a.gone) + len(a.states)
	if size == 0 {
		return nil
	}
	return append(appendPart(make([]byte, 0, binary.MaxVarintLen16+size+checksumSize), a.gone), a.states...)
}

// amendedBlock yields a block's messages as they are now.
type amendedBlock struct {
	block       blockReader
	gone        []byte
	states      coder
	restatedKey uint64 // of the next state; zero: there is none
	yielded     uint

	// Of the message that next has yielded:
	restated, removed bool
}

func readAmended(block, amendments []byte) amendedBlock {
	b := amendedBlock{block: readBlock(block), states: reader(amendments)}
	if len(amendments) > 0 {
		b.gone = b.states.part()
	}
	b.advance()
	return b
}

func (b *amendedBlock) advance() {
	if b.states.left() == 0 {
		b.restatedKey = 0
	} else {
		b.restatedKey += b.states.readUint()
	}
}

// next also yields the messages that were removed. It reports false at the end
// of the block, or at an error.
func (b *amendedBlock) next(m *entry) bool {
	if !b.block.next(m) {
		return false
	}
	b.removed = b.yielded/8 < uint(len(b.gone)) && b.gone[b.yielded/8]&(1<<(b.yielded%8)) != 0
	b.yielded++
	if b.restated = m.key == b.restatedKey; b.restated {
		m.state = b.states.part()
		b.advance()
	}
	return true
}

// end returns the error of a reader that has yielded everything.
func (b *amendedBlock) end() error {
	if b.restatedKey != 0 || b.states.err != nil {
		return errMalformed
	}
	return b.block.err
}
