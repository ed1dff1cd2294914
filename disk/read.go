package disk

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren/internal/message"
)

func (s *store) Read(keys []uint64, visit func(key uint64, body []byte, envelope *message.Envelope)) error {
	// Each batch holds the locks only briefly, and lets go of them before visit.
	const batchSize = 256
	keys = slices.Clone(keys)
	slices.Sort(keys)
	r := messageReader{found: make([]foundMessage, 0, min(len(keys), batchSize))}
	for batch := range slices.Chunk(slices.Compact(keys), batchSize) {
		if err := s.readBatch(&r, batch); err != nil {
			return fmt.Errorf("reading %q: %w", s.main.path, err)
		}
		for _, m := range r.found {
			visit(m.key, m.body, m.envelope)
		}
	}
	return nil
}

// readBatch looks in the overlays first. One is dropped only once the main file
// has all of it, so a message that is moving is found in one or the other.
func (s *store) readBatch(r *messageReader, keys []uint64) error {
	r.found = r.found[:0]
	logged, rest := s.lookUp(keys)
	for _, m := range logged {
		if err := r.add(m.key, &m.content, bytes.Clone(m.body)); err != nil {
			return err
		}
	}
	if len(rest) == 0 {
		return nil
	}
	return s.main.view(func(tx *bolt.Tx) error {
		s.main.prefetchBlocks(tx, rest)
		return r.readStored(tx, rest, s.main.touch)
	})
}

// lookUp returns the messages that are in the log, and the keys that it leaves
// to the main file. It overwrites keys.
func (s *store) lookUp(keys []uint64) (logged []*entry, rest []uint64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	rest = keys[:0]
	for _, key := range keys {
		e := s.active.messages.get(key)
		if e.put == nil && !e.removed && s.frozen != nil {
			e = s.frozen.messages.get(key)
		}
		if e.put != nil {
			logged = append(logged, e.put)
		} else if !e.removed {
			rest = append(rest, key)
		}
	}
	return logged, rest
}

type foundMessage struct {
	key      uint64
	body     []byte
	envelope *message.Envelope
}

// messageReader copies messages out. Neighbours with the same label share an
// envelope, as they did when they were published.
type messageReader struct {
	found    []foundMessage
	label    []byte
	labelled *message.Envelope
}

func (r *messageReader) add(key uint64, c *content, body []byte) error {
	if r.labelled == nil || !bytes.Equal(c.label, r.label) {
		r.label, r.labelled = append(r.label[:0], c.label...), new(message.Envelope)
		from := reader(c.label)
		from.labelOf(r.labelled)
		if err := from.end(); err != nil {
			return unreadable(err, "message %d", key)
		}
	}
	envelope := r.labelled
	if len(c.identity) > 0 {
		own := *r.labelled
		id, group, err := readIdentity(c.identity)
		if err != nil {
			return unreadable(err, "message %d", key)
		}
		own.ID, own.Group, envelope = string(id), string(group), &own
	}
	r.found = append(r.found, foundMessage{key, body, envelope})
	return nil
}

// readStored reads keys, which are in order, from the main file.
func (r *messageReader) readStored(tx *bolt.Tx, keys []uint64, touch func(tx *bolt.Tx, lookups int)) error {
	blocks, amendments := tx.Bucket(messagesBucket).Cursor(), tx.Bucket(amendmentsBucket)
	for len(keys) > 0 {
		key, value := blocks.Seek(keyOf(keys[0]))
		if key == nil {
			break
		}
		block, err := unseal(key, value)
		if err != nil {
			return err
		}
		amended, err := getRecord(amendments, key)
		if err != nil {
			return err
		}
		within, _ := slices.BinarySearch(keys, binary.BigEndian.Uint64(key)+1)
		before := len(r.found)
		if err := r.readBlock(tx, readAmended(block, amended), keys[:within]); err != nil {
			return err
		}
		lookups := 1
		for _, m := range r.found[before:] {
			lookups += len(m.body) / pieceSize
		}
		touch(tx, lookups)
		keys = keys[within:]
	}
	return nil
}

func (r *messageReader) readBlock(tx *bolt.Tx, block amendedBlock, keys []uint64) (err error) {
	var m entry
	for len(keys) > 0 && err == nil && block.next(&m) {
		for len(keys) > 0 && keys[0] < m.key {
			keys = keys[1:]
		}
		if len(keys) == 0 || keys[0] != m.key || block.removed {
			continue
		}
		if m.apart == 0 {
			m.body = bytes.Clone(m.body)
		} else if m.content, err = readContent(tx.Bucket(contentsBucket), m.apart); err != nil {
			return err
		}
		keys, err = keys[1:], r.add(m.key, &m.content, m.body)
	}
	if err == nil && block.block.err != nil {
		return unreadable(block.block.err, "the block of message %d", keys[0])
	}
	return err
}
