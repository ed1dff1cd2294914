package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren/internal/journal"
)

func (s *store) Load(definition func(journal.Definition), summary func(*journal.Summary)) error {
	l := loader{inspection: s.found, main: s.main, report: summary}
	var err error
	if !l.isNew {
		err = l.load(definition)
	}
	if err == nil {
		s.sweeping.owed = l.unswept
		err = s.start(l.copies)
	}
	if err != nil {
		return openError(s.main.path, err)
	}
	return nil
}

// loader reads the main file once, checks all of it, and lays the log over it.
type loader struct {
	*inspection
	main   *mainFile
	report func(*journal.Summary)

	seen    tally
	unswept bool     // it has a block or a content that no message needs
	logged  []uint64 // the keys in the overlays that are still to come, in order
	summary journal.Summary
	states  stateReader
	copies  map[uint64]int // of each content that is apart, if version 1 has not counted them

	tx                   *bolt.Tx
	contents             *bolt.Bucket
	amendments           *bolt.Cursor
	amendedKey, amending []byte // the record at that cursor
}

func (l *loader) load(definition func(journal.Definition)) error {
	if err := l.definitions(definition); err != nil {
		return err
	}
	// Once these are checked, bbolt can be trusted to look things up in them.
	for _, name := range [][]byte{amendmentsBucket, contentsBucket} {
		if err := l.each(name, func(uint64, []byte) error { return nil }); err != nil {
			return err
		}
	}
	err := l.each(sharesBucket, func(_ uint64, copies []byte) error {
		l.unswept = l.unswept || bytes.Equal(copies, []byte{0})
		return nil
	})
	if err != nil {
		return err
	}
	tx, err := l.db.Begin(false)
	if err != nil {
		return err
	}
	if err := guarded(tx, l.messages); err != nil {
		return err
	}
	if l.seen != l.tally {
		return damaged("its %d records are not the %d that were written", l.seen.records, l.tally.records)
	}
	return l.checkRest()
}

// each checks the records of a bucket, and shows their payloads to read.
func (l *loader) each(bucket []byte, read func(key uint64, payload []byte) error) error {
	size := keySizeIn(bucket)
	return l.walk(bucket, func(key, value []byte, isBucket bool) error {
		if len(key) != size || isBucket {
			return damaged("record %x does not belong in %s", key, bucket)
		}
		payload, err := unseal(key, value)
		if err != nil {
			return err
		}
		l.seen.add(value)
		if err = read(binary.BigEndian.Uint64(key), payload); errors.Is(err, errMalformed) {
			return unreadable(err, "record %x", key)
		}
		return err
	})
}

func (l *loader) definitions(report func(journal.Definition)) error {
	all := make(map[uint64]journal.Definition)
	read := func(key uint64, payload []byte) error {
		if payload == nil {
			delete(all, key)
			return nil
		}
		d, c := journal.Definition{Key: key}, reader(payload)
		c.definition(&d)
		if err := c.end(); err != nil {
			return unreadable(err, "definition %d", key)
		}
		all[key] = d
		return nil
	}
	if err := l.each(definitionsBucket, read); err != nil {
		return err
	}
	for _, o := range l.overlays {
		for key, payload := range o.definitions {
			if err := read(key, payload); err != nil {
				return err
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		report(all[key])
	}
	return nil
}

func (l *loader) messages(tx *bolt.Tx) error {
	l.tx, l.contents = tx, tx.Bucket(contentsBucket)
	if l.version == 1 {
		l.copies = make(map[uint64]int)
	} else {
		l.amendments = tx.Bucket(amendmentsBucket).Cursor()
		l.amendedKey, l.amending = l.amendments.First()
	}
	for _, o := range l.overlays {
		for _, e := range o.messages.inOrder() {
			l.logged = append(l.logged, e.key)
		}
	}
	slices.Sort(l.logged)
	l.logged = slices.Compact(l.logged)

	var last uint64
	err := l.each(messagesBucket, func(key uint64, payload []byte) error {
		var m entry
		block, allGone := readAmended(payload, l.amendmentsOf(key)), true
		for block.next(&m) {
			if m.key <= last {
				return errMalformed
			}
			last, allGone = m.key, allGone && block.removed
			if err := l.stored(&m, !block.removed); err != nil {
				return err
			}
		}
		if last != key {
			return errMalformed
		}
		l.unswept = l.unswept || allGone
		return block.end()
	})
	for len(l.logged) > 0 && err == nil {
		err = l.overlaid(&entry{key: l.logged[0]}, false)
	}
	if err == nil && l.amendedKey != nil {
		return damaged("record %x amends no block", l.amendedKey)
	}
	return err
}

func (l *loader) amendmentsOf(block uint64) (payload []byte) {
	if l.amendedKey != nil && binary.BigEndian.Uint64(l.amendedKey) == block {
		l.main.touch(l.tx, 1)
		payload = l.amending[:len(l.amending)-checksumSize]
		l.amendedKey, l.amending = l.amendments.Next()
	}
	return payload
}

// stored reports a message of the main file, after those before it in the log.
func (l *loader) stored(m *entry, exists bool) error {
	for len(l.logged) > 0 && l.logged[0] < m.key {
		if err := l.overlaid(&entry{key: l.logged[0]}, false); err != nil {
			return err
		}
	}
	if len(l.logged) > 0 && l.logged[0] == m.key {
		return l.overlaid(m, exists)
	}
	if !exists {
		return nil
	}
	return l.summarize(m)
}

// overlaid reports what the log makes of m, whose key is the next one there.
func (l *loader) overlaid(m *entry, exists bool) error {
	l.logged = l.logged[1:]
	for _, o := range l.overlays {
		exists = o.messages.get(m.key).apply(m, exists)
	}
	if !exists {
		return nil
	}
	return l.summarize(m)
}

func (l *loader) summarize(m *entry) (err error) {
	s := &l.summary
	s.Key, s.Queue, s.Content, s.Size = m.key, m.queue, m.key, len(m.body)
	if m.apart != 0 {
		s.Content = m.apart
	}
	if m.apart != 0 && m.label == nil { // one from the log has its content
		if l.copies != nil {
			l.copies[m.apart]++
		}
		l.main.touch(l.tx, 1)
		if m.content, s.Size, err = peekContent(l.contents, m.apart); err != nil {
			return err
		}
	}
	s.Priority = m.priority
	if s.ID, s.Group, err = readIdentity(m.identity); err == nil {
		err = l.states.read(m.key, m.state, &s.State)
	}
	if err != nil {
		return unreadable(err, "message %d", m.key)
	}
	l.report(s)
	return nil
}

// stateReader decodes a run of equal states only once. Messages that were
// published together mostly have those, and decoding is a third of a Load.
type stateReader struct {
	coder
	encoded []byte
	last    journal.State // as for a key of zero
}

func (r *stateReader) read(key uint64, encoded []byte, s *journal.State) (err error) {
	if !bytes.Equal(encoded, r.encoded) || r.last.Served != nil { // which the broker keeps
		r.encoded = append(r.encoded[:0], encoded...)
		err = r.readState(0, encoded, &r.last)
	}
	*s = r.last
	s.Order += key
	return err
}
