package disk

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

func TestStoreAgainstModel(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m, path := newModel(seed), newPath(t)
			s := newStore(t, path)
			for _, removals := range []int{1, 5, 3, 8, 8} {
				for range 20 {
					require.NoError(t, s.Commit(m.commit(1<<m.IntN(10), removals)))
					for n := m.IntN(5); n > 0 && len(m.live) > 0; n-- {
						note := m.note(m.IntN(len(m.live)))
						if err := s.Note([]journal.Change{note}); assert.NoError(t, err) {
							m.noted(note)
						}
					}
					if m.IntN(4) == 0 {
						m.checkReads(t, s)
						s.halvings = m.IntN(2) * mostHalvings // which leaves work for a sweep
						require.NoError(t, s.tidy(true))
					}
				}
				if m.IntN(2) == 0 {
					require.NoError(t, s.Close())
				}
				kill(s)
				var got stored
				s, got = newStoreOn(t, path, unsyncedFiles{}, small)
				m.check(t, got)
				m.resume(got)
			}
			var rest []journal.Change
			for key := range m.records {
				rest = append(rest, remove(key))
			}
			require.NoError(t, s.Commit(rest))
			assert.Zero(t, tallyOf(t, s), "something is left behind")
		})
	}
}

// tallyOf checkpoints and sweeps everything first.
func tallyOf(t *testing.T, s *store) tally {
	require.NoError(t, s.flush())
	for more := true; more; {
		more, _ = s.sweepStep()
	}
	var h header
	require.NoError(t, s.main.view(func(tx *bolt.Tx) error { return h.read(tx.Bucket(headerBucket).Get) }))
	return h.tally
}

func fileSize(t *testing.T, path string) int64 {
	t.Helper()
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Size()
}

func TestFileDoesNotGrowUnderSteadyTraffic(t *testing.T) {
	s, err := openStore(newPath(t), unsyncedFiles{}, small)
	require.NoError(t, err)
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
	assert.Less(t, fileSize(t, s.main.path), int64(3*held))
}

func TestFileFollowsThePeakOfARandomBacklog(t *testing.T) {
	m, s := newModel(1), newStore(t, newPath(t))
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
	assert.Less(t, fileSize(t, s.main.path), int64(2*peak))
}

func TestLongLivedMessagesDoNotKeepTheirNeighboursRoom(t *testing.T) {
	s := newStore(t, newPath(t))
	const rounds, batch, size = 200, 100, 1000
	for round := range uint64(rounds) {
		var puts, removals []journal.Change
		for i := range uint64(batch) {
			key := 1 + round*batch + i
			r := journal.Record{Key: key, Content: key, Body: make([]byte, size), Envelope: &message.Envelope{}}
			puts, removals = append(puts, journal.Change{Op: journal.PutMessage, Record: r}), append(removals, journal.Change{Op: journal.RemoveMessage, Record: r})
		}
		require.NoError(t, s.Commit(puts))
		require.NoError(t, s.flush())
		require.NoError(t, s.Commit(removals[1:]))
	}
	assert.Less(t, fileSize(t, s.main.path), int64(4*(rounds+batch)*size))
}

// timesStored counts text in the records of a closed file.
func timesStored(t *testing.T, path, text string) (n int) {
	editBolt(t, fileOf(t, read(t, path)), func(tx *bolt.Tx) error {
		return tx.ForEach(func(_ []byte, b *bolt.Bucket) error {
			return b.ForEach(func(_, value []byte) error {
				n += bytes.Count(value, []byte(text))
				return nil
			})
		})
	})
	return n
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
		files := snapshot(t, path)
		require.Equal(t, 1, bytes.Count(append(files[segmentPath("", 0)], files[segmentPath("", 1)]...), []byte(mark)))
		require.NoError(t, b.Close())
		require.Equal(t, 1, timesStored(t, path, mark))
		for i := range queues {
			b = reopen(t, b, path)
			d := get[[]byte](t, b, fmt.Sprint(i))
			require.True(t, bytes.Equal(body, d.Body))
			d.Body[0]++ // which the others must not see
			require.NoError(t, d.Ack())
		}
		require.NoError(t, b.Close())
		assert.Equal(t, uint64(2*queues), tallyOf(t, newStore(t, path)).records, "only definitions remain")
	}
}
