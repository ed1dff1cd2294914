package disk

import "encoding/binary"

// A block has at most one record of amendments, under the same key. It says
// which of its messages have gone and which have a new state, so that neither
// change has to write a body again.

func appendAmendment(data []byte, keyDelta uint64, state []byte, removed bool) []byte {
	data = binary.AppendUvarint(data, keyDelta)
	if removed {
		return append(data, 0)
	}
	return append(binary.AppendUvarint(data, uint64(len(state))+1), state...)
}

// amendedBlock yields a block's messages as they are now.
type amendedBlock struct {
	block      blockReader
	amendments coder
	amendedKey uint64 // of the next amendment; zero: there is none

	// Of the message that next has yielded:
	amended, removed bool
}

func readAmended(block, amendments []byte) amendedBlock {
	b := amendedBlock{block: readBlock(block), amendments: reader(amendments)}
	b.advance()
	return b
}

func (b *amendedBlock) advance() {
	if b.amendments.left() == 0 {
		b.amendedKey = 0
	} else {
		b.amendedKey += b.amendments.readUint()
	}
}

// next also yields the messages that were removed. It reports false at the end
// of the block, or at an error.
func (b *amendedBlock) next(m *entry) bool {
	if !b.block.next(m) {
		return false
	}
	b.amended, b.removed = m.key == b.amendedKey, false
	if b.amended {
		if size := b.amendments.readUint(); size == 0 {
			b.removed = true
		} else {
			m.state = b.amendments.take(size - 1)
		}
		b.advance()
	}
	return true
}

// end returns the error of a reader that has yielded everything.
func (b *amendedBlock) end() error {
	if b.amendedKey != 0 || b.amendments.err != nil {
		return errMalformed
	}
	return b.block.err
}
