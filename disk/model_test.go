package disk

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

func put(r journal.Record) journal.Change { return journal.Change{Op: journal.PutMessage, Record: r} }
func remove(key uint64) journal.Change {
	return journal.Change{Op: journal.RemoveMessage, Record: journal.Record{Key: key}}
}
func mark(key uint64) journal.Change {
	return journal.Change{Op: journal.MarkDelivered, Record: journal.Record{Key: key}}
}

func update(key uint64, s journal.State) journal.Change {
	return journal.Change{Op: journal.UpdateMessage, Record: journal.Record{Key: key, State: s}}
}

var noEnvelope = new(message.Envelope)

// plain returns a message whose body depends on its key.
func plain(key uint64, size int) journal.Record {
	return journal.Record{Key: key, Content: key, Body: bytes.Repeat([]byte{byte(key)}, size), Envelope: noEnvelope, State: journal.State{Order: key}}
}

// fill commits the plain messages with the keys from 1 to n, and returns those.
func fill(t testing.TB, s *store, n, size int) []uint64 {
	keys := keysUpTo(n)
	commitEach(t, s, keys, func(key uint64) journal.Change { return put(plain(key, size)) })
	require.NoError(t, s.flush())
	return keys
}

func keysUpTo(n int) []uint64 {
	keys := make([]uint64, n)
	for i := range keys {
		keys[i] = uint64(i + 1)
	}
	return keys
}

func commitEach(t testing.TB, s *store, keys []uint64, change func(uint64) journal.Change) {
	t.Helper()
	for batch := range slices.Chunk(keys, 50) {
		var changes []journal.Change
		for _, key := range batch {
			changes = append(changes, change(key))
		}
		require.NoError(t, s.Commit(changes))
	}
}

func shuffled(keys []uint64) []uint64 {
	keys = slices.Clone(keys)
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	return keys
}

func (s stored) keys() (keys []uint64) {
	for _, r := range s.records {
		keys = append(keys, r.Key)
	}
	return keys
}

// model makes up commits, and knows what they leave.
type model struct {
	*rand.Rand
	records map[uint64]journal.Record
	live    []uint64
	late    []journal.Change // whose keys are drawn, and which miss their commit
	last    uint64
}

func newModel(seed uint64) *model {
	return &model{Rand: rand.New(rand.NewPCG(seed, 0)), records: make(map[uint64]journal.Record)}
}

func (m *model) next() uint64 {
	m.last++
	return m.last
}

func (m *model) publish() (changes []journal.Change) {
	size := m.IntN(100)
	if m.IntN(30) == 0 {
		size = []int{pageSize / 2, blockSize, largeBody, pieceSize, 2 * pieceSize}[m.IntN(5)] + 4 - m.IntN(24)
	}
	r := journal.Record{
		Content: m.next(), Body: bytes.Repeat([]byte{byte(m.last)}, size), Priority: uint8(m.IntN(3) * 100),
		Envelope: &message.Envelope{Key: fmt.Sprint("key", m.IntN(2)), ID: []string{"", fmt.Sprint(m.last)}[m.IntN(2)]},
	}
	for queue := range max(1, m.IntN(12)-8) {
		r.Key, r.Queue = m.next(), uint64(queue)
		r.Order = r.Key
		changes = append(changes, journal.Change{Op: journal.PutMessage, Record: r})
	}
	return changes
}

// commit returns about n changes, of which removals in ten are removals.
func (m *model) commit(n, removals int) (changes []journal.Change) {
	put := func(copies []journal.Change) {
		for _, c := range copies {
			m.records[c.Record.Key], m.live, changes = c.Record, append(m.live, c.Record.Key), append(changes, c)
		}
	}
	put(m.late)
	for m.late = nil; len(changes) < n; {
		dice := m.IntN(10)
		if len(m.live) == 0 || dice > removals {
			if copies := m.publish(); m.IntN(20) == 0 {
				m.late = append(m.late, copies...)
			} else {
				put(copies)
			}
			continue
		}
		i := m.IntN(len(m.live)) * m.IntN(2)
		r := m.records[m.live[i]]
		change := journal.Change{Op: journal.RemoveMessage, Record: journal.Record{Key: r.Key, Content: r.Content}}
		if dice == removals {
			r.State = journal.State{Order: m.next(), Failures: r.Failures + 1, Error: "boom", Crashes: m.IntN(2)}
			m.records[r.Key], change.Op, change.Record.State = r, journal.UpdateMessage, r.State
		} else {
			delete(m.records, r.Key)
			m.live = slices.Delete(m.live, i, i+1)
		}
		changes = append(changes, change)
	}
	return changes
}

func (m *model) check(t *testing.T, got stored) {
	t.Helper()
	require.Len(t, got.records, len(m.records))
	for i, key := range slices.Sorted(maps.Keys(m.records)) {
		want := m.records[key]
		want.Content = got.records[i].Content // only a shared one is kept
		require.Equal(t, want, got.records[i])
	}
}

// note returns a mark or a removal of the live message at index i.
func (m *model) note(i int) journal.Change {
	r := m.records[m.live[i]]
	if m.IntN(2) == 0 {
		return mark(r.Key)
	}
	return remove(r.Key)
}

// noted follows a change that note has returned.
func (m *model) noted(c journal.Change) {
	applyNote(m.records, c)
	if c.Op == journal.RemoveMessage {
		m.live = slices.DeleteFunc(m.live, func(key uint64) bool { return key == c.Record.Key })
	}
}

func applyNote(records map[uint64]journal.Record, c journal.Change) {
	r := records[c.Record.Key]
	r.InFlight = true
	records[r.Key] = r
	if c.Op == journal.RemoveMessage {
		delete(records, r.Key)
	}
}

// resume goes on from what Load has reported, and so draws some keys again.
func (m *model) resume(holds stored) {
	m.records, m.live, m.late, m.last = make(map[uint64]journal.Record), nil, nil, 0
	for _, r := range holds.records {
		m.records[r.Key], m.live, m.last = r, append(m.live, r.Key), max(m.last, r.Key, r.Content, r.Order)
	}
}

// checkReads reads every key that was ever drawn, in any order.
func (m *model) checkReads(t *testing.T, s *store) {
	t.Helper()
	var keys []uint64
	for _, key := range m.Perm(int(min(m.last, 20_000)) + 2) {
		keys = append(keys, m.last+1-uint64(key))
	}
	keys = append(keys, m.live...)
	visits := 0
	require.NoError(t, s.Read(keys, func(key uint64, body []byte, envelope *message.Envelope) {
		visits++
		require.True(t, bytes.Equal(m.records[key].Body, body), "the body of %d", key)
		require.Equal(t, m.records[key].Envelope, envelope)
	}))
	require.Equal(t, len(m.records), visits)
}
