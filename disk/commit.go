package disk

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"sync"

	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

func (s *store) Commit(changes []journal.Change) error {
	w, _ := writers.Get().(*writer)
	defer w.recycle()
	err := s.transact(true, func(tx *bolt.Tx) error {
		w.store = s
		w.definitions.open(tx, definitionsBucket, &s.tally)
		w.messages.open(tx, messagesBucket, &s.tally)
		w.contents.open(tx, contentsBucket, &s.tally)
		for i := range changes {
			if err := w.changeDefinition(&changes[i]); err != nil {
				return err
			}
		}
		if err := w.changeMessages(changes); err != nil {
			return err
		}
		return putHeader(tx, tallyKey, s.tally.records, s.tally.checksums)
	})
	if s.written = err == nil; err != nil {
		return fmt.Errorf("writing %q: %w", s.path, err)
	}
	return nil
}

// writer applies one commit.
type writer struct {
	*store
	definitions, messages, contents bucket

	key         [pieceKeySize]byte
	edits       []edit
	contentKeys []uint64
	shared      map[uint64]bool // the contents that several new messages have
	toCome      int             // the bytes of new bodies that are not yet in a block

	parts     coder             // states, identities and labels
	labelled  *message.Envelope // whose label is lastLabel
	lastLabel []byte

	block blockState // of the one being written
	limit int        // on its size
}

// writers lend their buffers from commit to commit, and an idle store holds none.
var writers = sync.Pool{New: func() any { return new(writer) }}

func (w *writer) recycle() {
	*w = writer{
		messages: bucket{values: w.messages.values[:0]}, contents: bucket{values: w.contents.values[:0]},
		edits: w.edits[:0], contentKeys: w.contentKeys[:0], parts: coder{data: w.parts.data[:0]},
	}
	writers.Put(w)
}

func (w *writer) keyOf(n uint64) []byte { return binary.BigEndian.AppendUint64(w.key[:0], n) }

func (w *writer) changeDefinition(c *journal.Change) error {
	if c.Definition == nil {
		return nil
	}
	key := w.keyOf(c.Definition.Key)
	if _, err := w.definitions.remove(key); err != nil || c.Op == journal.RemoveDefinition {
		return err
	}
	to := coder{data: w.definitions.values}
	if to.definition(c.Definition); to.err != nil {
		return to.err
	}
	w.definitions.values = to.data
	return w.definitions.put(key)
}

// bucket writes sealed records, and keeps the tally.
type bucket struct {
	cursor *bolt.Cursor
	tally  *tally
	values []byte // bbolt reads them when the commit ends
	sealed int    // how much of values has been put
}

func (b *bucket) open(tx *bolt.Tx, name []byte, t *tally) {
	b.cursor, b.tally = tx.Bucket(name).Cursor(), t
	b.cursor.Bucket().FillPercent = 1 // keys rise, so a page has no use for spare room
}

func (b *bucket) unsealed() int { return len(b.values) - b.sealed }

// put stores what has been added to values since the last put.
func (b *bucket) put(key []byte) error {
	b.values = seal(key, b.values, b.sealed)
	value := b.values[b.sealed:]
	b.sealed = len(b.values)
	b.tally.add(value)
	return b.cursor.Bucket().Put(key, value)
}

// take removes the record at the cursor, and returns its payload.
func (b *bucket) take(key, value []byte) ([]byte, error) {
	payload, err := unseal(key, value)
	if err != nil {
		return nil, err
	}
	b.tally.remove(value)
	return payload, b.cursor.Delete()
}

// remove reports whether key was there.
func (b *bucket) remove(key []byte) (bool, error) {
	found, value := b.cursor.Seek(key)
	if !bytes.Equal(found, key) {
		return false, nil
	}
	_, err := b.take(key, value)
	return true, err
}
