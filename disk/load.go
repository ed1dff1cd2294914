package disk

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

func (s *store) Load(definition func(journal.Definition), visit func(*journal.Record)) error {
	err := s.transact(false, func(tx *bolt.Tx) error {
		l := loader{
			store: s, contents: tx.Bucket(contentsBucket).Cursor(),
			apart: make(map[uint64]loaded), labels: make(map[string]*message.Envelope),
		}
		if err := getHeader(tx, tallyKey, &s.tally.records, &s.tally.checksums); err != nil {
			return err
		}
		if err := l.definitions(tx, definition); err != nil {
			return err
		}
		if err := l.messages(tx, visit); err != nil {
			return err
		}
		if l.seen != s.tally {
			return damaged("its %d records are not the %d that were written", l.seen.records, s.tally.records)
		}
		return nil
	})
	if err != nil {
		return openError(s.path, err)
	}
	return nil
}

// loader reads a file once. It lets messages share what they have in common, as
// they did when they were published.
type loader struct {
	*store
	contents *bolt.Cursor
	seen     tally
	apart    map[uint64]loaded
	slab     []byte
	coder    coder

	labels    map[string]*message.Envelope
	lastLabel []byte
	labelled  *message.Envelope // by lastLabel
}

type loaded struct {
	body     []byte
	envelope *message.Envelope
	priority uint8
}

func (l *loader) each(b *bolt.Bucket, read func(key uint64, payload []byte) error) error {
	return b.ForEach(func(key, value []byte) error {
		payload, err := l.unseal(key, value, keySize)
		if err != nil {
			return err
		}
		if err = read(binary.BigEndian.Uint64(key), payload); errors.Is(err, errMalformed) {
			return damaged("record %x is malformed", key)
		}
		return err
	})
}

func (l *loader) unseal(key, value []byte, keySize int) ([]byte, error) {
	if len(key) != keySize {
		return nil, damaged("a key has %d bytes", len(key))
	}
	payload, err := unseal(key, value)
	if err == nil {
		l.seen.add(value)
	}
	return payload, err
}

func (l *loader) definitions(tx *bolt.Tx, report func(journal.Definition)) error {
	return l.each(tx.Bucket(definitionsBucket), func(key uint64, payload []byte) error {
		d, c := journal.Definition{Key: key}, reader(payload)
		if c.definition(&d); c.end() == nil {
			report(d)
		}
		return c.err
	})
}

func (l *loader) messages(tx *bolt.Tx, report func(*journal.Record)) error {
	r := new(journal.Record)
	return l.each(tx.Bucket(messagesBucket), func(key uint64, payload []byte) error {
		var m entry
		block := readBlock(payload)
		for block.next(&m) {
			if m.key <= r.Key {
				return errMalformed
			}
			if err := l.message(&m, r); err != nil {
				return err
			}
			report(r)
		}
		if block.key != key {
			return errMalformed
		}
		return block.err
	})
}

func (l *loader) message(m *entry, r *journal.Record) (err error) {
	r.Key, r.Queue, r.Content = m.key, m.queue, cmp.Or(m.apart, m.key)
	if len(m.state) > 0 {
		l.coder = reader(m.state)
		if l.coder.state(m.key, &r.State); l.coder.end() != nil {
			return l.coder.err
		}
	} else {
		r.State = journal.State{Order: m.key}
	}
	if m.apart != 0 {
		shared, err := l.contentApart(m.apart)
		r.Body, r.Envelope, r.Priority = shared.body, shared.envelope, shared.priority
		return err
	}
	r.Body, r.Priority = l.copyOf(m.body, r.Phase), m.priority
	r.Envelope, err = l.envelope(&m.content)
	return err
}

// copyOf packs small bodies together if they are likely to leave together.
func (l *loader) copyOf(body []byte, phase journal.Phase) []byte {
	const slabSize = 4096
	if phase != journal.Ready || len(body) == 0 || len(body) > slabSize/16 {
		return bytes.Clone(body)
	}
	if len(body) > cap(l.slab)-len(l.slab) {
		l.slab = make([]byte, 0, slabSize)
	}
	l.slab = append(l.slab, body...)
	return slices.Clip(l.slab[len(l.slab)-len(body):])
}

func (l *loader) envelope(m *content) (*message.Envelope, error) {
	if l.labelled == nil || !bytes.Equal(m.label, l.lastLabel) {
		if err := l.relabel(m.label); err != nil {
			return nil, err
		}
	}
	if len(m.identity) == 0 {
		return l.labelled, nil
	}
	own := *l.labelled
	l.coder = reader(m.identity)
	l.coder.identity(&own)
	return &own, l.coder.end()
}

func (l *loader) relabel(label []byte) error {
	if l.lastLabel, l.labelled = label, l.labels[string(label)]; l.labelled != nil {
		return nil
	}
	const mostLabels = 4096
	if len(l.labels) == mostLabels {
		clear(l.labels)
	}
	l.labelled, l.coder = new(message.Envelope), reader(label)
	l.coder.labelOf(l.labelled)
	l.labels[string(label)] = l.labelled
	return l.coder.end()
}

func (l *loader) contentApart(key uint64) (loaded, error) {
	if l.refer(key, 1) > 1 {
		return l.apart[key], nil
	}
	var pieces [][]byte
	prefix := binary.BigEndian.AppendUint64(nil, key)
	for k, value := l.contents.Seek(prefix); bytes.HasPrefix(k, prefix); k, value = l.contents.Next() {
		piece, err := l.unseal(k, value, pieceKeySize)
		if err != nil {
			return loaded{}, err
		}
		pieces = append(pieces, piece)
	}
	var whole entry
	if block := readBlock(bytes.Join(pieces, nil)); !block.next(&whole) || block.end() != nil {
		return loaded{}, damaged("content %x is missing or incomplete", prefix)
	}
	envelope, err := l.envelope(&whole.content)
	l.apart[key] = loaded{whole.body, envelope, whole.priority}
	return l.apart[key], err
}
