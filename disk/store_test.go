package disk

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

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
		size = []int{halfLeaf(1), pageSize, largeBody, halfLeaf(mostPages), 2 * halfLeaf(mostPages)}[m.IntN(5)] + 4 - m.IntN(24)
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
			r.State = journal.State{Order: m.next(), Failures: r.Failures + 1, Error: "boom"}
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

func TestStoreAgainstModel(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m, path := newModel(seed), newPath(t)
			for _, removals := range []int{1, 5, 3, 8, 8} {
				s := newStore(t, path)
				s.db.NoSync = true
				for range 20 {
					require.NoError(t, s.Commit(m.commit(1<<m.IntN(10), removals)))
				}
				s.written = m.IntN(2) == 0 // without, closing leaves what a crash would
				require.NoError(t, s.Close())
				got, err := load(path)
				require.NoError(t, err)
				m.check(t, got)
			}
			s := newStore(t, path)
			var rest []journal.Change
			for key := range m.records {
				rest = append(rest, journal.Change{Op: journal.RemoveMessage, Record: journal.Record{Key: key}})
			}
			require.NoError(t, s.Commit(rest))
			assert.Zero(t, s.tally, "something is left behind")
			assert.Zero(t, s.copies.Len())
		})
	}
}

func sizeOf(t *testing.T, path string) int64 {
	t.Helper()
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Size()
}

func TestFileDoesNotGrowUnderSteadyTraffic(t *testing.T) {
	s, err := openStore(newPath(t))
	require.NoError(t, err)
	s.db.NoSync, s.db.AllocSize = true, 0
	b := brokerOn(t, s)
	defer b.Close()
	declare(t, b, warren.Queue{Name: "jobs"})
	const backlog = 100
	sizes, held := []int{64, 700, 4096, 64, 40_000}, 0
	for i := range 20 * backlog {
		body := make([]byte, sizes[i%len(sizes)])
		require.NoError(t, warren.Publish(t.Context(), b, "", "jobs", body))
		if i < backlog {
			held += len(body)
		} else {
			require.NoError(t, get[[]byte](t, b, "jobs").Ack())
		}
	}
	// bbolt picks among free pages at random, and the gaps between values of such
	// different sizes settle at a little more than the backlog itself.
	assert.Less(t, sizeOf(t, s.path), int64(3*held))
}

func TestFileFollowsThePeakOfARandomBacklog(t *testing.T) {
	m, s := newModel(1), newStore(t, newPath(t))
	s.db.NoSync, s.db.AllocSize = true, 0
	peak := 0
	for range 500 {
		removals, held := 3, 0
		if len(m.live) > 1000 {
			removals = 7
		}
		require.NoError(t, s.Commit(m.commit(1<<m.IntN(9), removals)))
		for _, r := range m.records {
			held += len(r.Body)
		}
		peak = max(peak, held)
	}
	assert.Less(t, sizeOf(t, s.path), int64(2*peak))
}

func TestLongLivedMessagesDoNotKeepTheirNeighboursRoom(t *testing.T) {
	s := newStore(t, newPath(t))
	s.db.NoSync, s.db.AllocSize = true, 0
	const rounds, batch, size = 200, 100, 1000
	for round := range uint64(rounds) {
		var puts, removals []journal.Change
		for i := range uint64(batch) {
			key := 1 + round*batch + i
			r := journal.Record{Key: key, Content: key, Body: make([]byte, size), Envelope: &message.Envelope{}}
			puts, removals = append(puts, journal.Change{Op: journal.PutMessage, Record: r}), append(removals, journal.Change{Op: journal.RemoveMessage, Record: r})
		}
		require.NoError(t, s.Commit(puts))
		require.NoError(t, s.Commit(removals[1:]))
	}
	assert.Less(t, sizeOf(t, s.path), int64(4*(rounds+batch)*size))
}

func TestFannedOutBodyIsStoredOnce(t *testing.T) {
	for _, size := range []int{100, 1 << 20} {
		path := newPath(t)
		b := open(t, path)
		const queues = 20
		for i := range queues {
			name := fmt.Sprint(i)
			require.NoError(t, b.Declare(t.Context(), warren.Queue{Name: name}, warren.Binding{Exchange: "amq.fanout", Queue: name}))
		}
		const mark = "only here"
		body := append([]byte(mark), make([]byte, size)...)
		require.NoError(t, warren.Publish(t.Context(), b, "amq.fanout", "", body))
		require.Equal(t, 1, bytes.Count(read(t, path), []byte(mark)))
		for i := range queues {
			b = reopen(t, b, path)
			d := get[[]byte](t, b, fmt.Sprint(i))
			require.True(t, bytes.Equal(body, d.Body))
			d.Body[0]++ // which the others must not see
			require.NoError(t, d.Ack())
		}
		require.NoError(t, b.Close())
		assert.Equal(t, uint64(2*queues), newStore(t, path).tally.records, "only definitions remain")
	}
}
