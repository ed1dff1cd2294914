package disk

import (
	"bytes"
	"encoding/binary"

	bolt "go.etcd.io/bbolt"
)

// writer makes the changes of one transaction.
type writer struct {
	tx    *bolt.Tx
	tally tally

	definitions, blocks, amendments, contents, shares bucket

	budget       int                      // how many more bytes it may write, less a page for each that it changes
	cramped      bool                     // see allowance
	leaveToSweep func()                   // if set, is called in place of clearing away what has gone
	keptBytes    int                      // of the messages that stay in the blocks that it has looked at
	touched      func(bucket, key []byte) // if set, is told of each record that changes
	lookedUp     func()                   // is told of each lookup in the memory map

	references map[uint64]reference // to the contents that are kept apart
	block      blockBuilder
	last       merged // for its buffers
}

// newWriter gives a new file or one of version 1 the layout of this version.
func newWriter(tx *bolt.Tx) (*writer, error) {
	w := &writer{tx: tx, lookedUp: func() {}, references: make(map[uint64]reference)}
	if header := tx.Bucket(headerBucket); header != nil {
		if err := getHeader(header.Get, tallyKey, &w.tally.records, &w.tally.checksums); err != nil {
			return nil, err
		}
	}
	if tx.Bucket(sharesBucket) == nil {
		if err := writeLayout(tx); err != nil {
			return nil, err
		}
	}
	w.definitions, w.blocks, w.amendments = w.open(definitionsBucket), w.open(messagesBucket), w.open(amendmentsBucket)
	w.contents, w.shares = w.open(contentsBucket), w.open(sharesBucket)
	return w, nil
}

func (w *writer) open(name []byte) bucket { return bucket{w, name, bucketToWrite(w.tx, name)} }

func bucketToWrite(tx *bolt.Tx, name []byte) *bolt.Bucket {
	b := tx.Bucket(name)
	if !bytes.Equal(name, amendmentsBucket) {
		b.FillPercent = 1 // keys rise and values do not grow, so a page has no use for spare room
	}
	return b
}

// limit sets the budget, which always allows for one more page.
func (w *writer) limit(bytes int) { w.budget = max(bytes, 1) + w.changedPages()*pageSize }

func (w *writer) hasBudget() bool { return w.budget > w.changedPages()*pageSize }

func (w *writer) changedPages() int {
	stats := w.tx.Stats()
	return int(stats.GetNodeCount())
}

func (w *writer) finish() error {
	if err := w.settleReferences(); err != nil {
		return err
	}
	return putHeader(w.tx, tallyKey, w.tally.records, w.tally.checksums)
}

func (w *writer) setLog(at logPosition) error {
	return w.tx.Bucket(headerBucket).Put(logKey, at.sealed())
}

// changeDefinitions returns the keys that its budget did not reach.
func (w *writer) changeDefinitions(keys []uint64, payloads map[uint64][]byte) (_ []uint64, err error) {
	for ; len(keys) > 0 && w.hasBudget() && err == nil; keys = keys[1:] {
		if key, payload := keyOf(keys[0]), payloads[keys[0]]; payload == nil {
			_, err = w.definitions.remove(key)
		} else {
			err = w.definitions.put(key, withRoomToSeal(payload))
		}
	}
	return keys, err
}

// withRoomToSeal returns a copy of payload for put.
func withRoomToSeal(payload []byte) []byte {
	return append(make([]byte, 0, len(payload)+checksumSize), payload...)
}

func keyOf(n uint64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, pieceKeySize), n) }

// bucket writes sealed records, and keeps the tally.
type bucket struct {
	w       *writer
	name    []byte
	records *bolt.Bucket
}

// get returns nil if there is no such record.
func (b bucket) get(key []byte) ([]byte, error) { return getRecord(b.records, key) }

// put takes over payload.
func (b bucket) put(key, payload []byte) error {
	b.forget(key)
	value := seal(key, payload)
	b.w.tally.add(value)
	b.w.budget -= elementSize + len(key) + len(value)
	if b.w.touched != nil {
		b.w.touched(b.name, key)
	}
	return b.records.Put(key, value)
}

// remove reports whether key was there.
func (b bucket) remove(key []byte) (bool, error) {
	if !b.forget(key) {
		return false, nil
	}
	if b.w.touched != nil {
		b.w.touched(b.name, key)
	}
	return true, b.records.Delete(key)
}

// forget takes a record out of the tally, and reports whether there was one.
func (b bucket) forget(key []byte) bool {
	value := b.records.Get(key)
	if value != nil {
		b.w.tally.remove(value)
	}
	return value != nil
}
