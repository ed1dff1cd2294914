package disk

import (
	"bytes"
	"encoding/binary"
	"math"
)

// A block is one bbolt value that holds messages with neighbouring keys, under
// the last of them. bbolt rewrites a whole page for any change, so this writes
// no more than a value for each message would, and spares most of its work.

// entry is one queue's copy of a message, with its parts still encoded.
type entry struct {
	key, queue uint64
	state      []byte // empty: fresh
	apart      uint64 // the key of its content in the contents bucket; zero: it is here
	content
}

// content is what the copies of a message have in common.
type content struct {
	priority uint8
	identity []byte // empty: it has no ID and no group
	label    []byte
	body     []byte
}

// The parts that a message in a block has.
const (
	hasState = 1 << iota
	hasPriority
	hasIdentity
	hasLabel // otherwise it has that of the last message which had one
	isApart
)

// mostFraming bounds the bytes that a message takes beyond its parts.
const mostFraming = 3*binary.MaxVarintLen64 + 4*binary.MaxVarintLen32 + 2

// size is the most that m's parts take in a block.
func (m *entry) size() int {
	if m.apart != 0 {
		return len(m.state)
	}
	return len(m.state) + len(m.identity) + len(m.label) + len(m.body)
}

// blockState is what a message in a block takes from those before it.
type blockState struct {
	key   uint64
	label []byte
}

func appendPart(data, part []byte) []byte {
	return append(binary.AppendUvarint(data, uint64(len(part))), part...)
}

// appendHead appends all of m but the bytes of its body.
func (b *blockState) appendHead(data []byte, m *entry) []byte {
	data = append(binary.AppendUvarint(binary.AppendUvarint(data, m.key-b.key), m.queue), 0)
	parts, partsAt := byte(0), len(data)-1
	b.key = m.key
	if len(m.state) > 0 {
		parts, data = parts|hasState, appendPart(data, m.state)
	}
	if m.apart != 0 {
		data[partsAt] = parts | isApart
		return binary.AppendUvarint(data, m.apart)
	}
	if m.priority != 0 {
		parts, data = parts|hasPriority, binary.AppendUvarint(data, uint64(m.priority))
	}
	if len(m.identity) > 0 {
		parts, data = parts|hasIdentity, appendPart(data, m.identity)
	}
	if !bytes.Equal(m.label, b.label) {
		parts, data, b.label = parts|hasLabel, appendPart(data, m.label), m.label
	}
	data[partsAt] = parts
	return binary.AppendUvarint(data, uint64(len(m.body)))
}

// blockReader yields a block's messages, which point into it.
type blockReader struct {
	coder
	blockState
}

func readBlock(payload []byte) blockReader { return blockReader{coder: reader(payload)} }

// next reports false at the end of the block, or at an error.
func (b *blockReader) next(m *entry) bool {
	if b.left() == 0 {
		return false
	}
	size := b.head(m)
	if m.apart == 0 {
		m.body = b.take(size)
	}
	return b.err == nil
}

// head reads what appendHead wrote, and returns the size of the body that follows.
func (b *blockReader) head(m *entry) uint64 {
	*m = entry{key: b.key + b.readUint(), queue: b.readUint()}
	parts := b.readUint()
	if m.key <= b.key || parts >= 2*isApart {
		b.fail(errMalformed)
	}
	b.key = m.key
	if parts&hasState != 0 {
		m.state = b.part()
	}
	if parts&isApart != 0 {
		m.apart = b.readUint()
		return 0
	}
	if parts&hasPriority != 0 {
		m.priority = uint8(min(b.readUint(), math.MaxUint8))
	}
	if parts&hasIdentity != 0 {
		m.identity = b.part()
	}
	if parts&hasLabel != 0 {
		b.label = b.part()
	}
	m.label = b.label
	return b.readUint()
}
