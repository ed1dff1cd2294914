package disk

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

// These time the store alone, for profiling. The comparisons are in bench.

func BenchmarkCommit(b *testing.B) {
	for _, messages := range []int{1, 64} {
		b.Run(fmt.Sprint(messages), func(b *testing.B) {
			s, _ := newStoreOn(b, newPath(b), osFiles{}, defaults)
			changes, r := make([]journal.Change, messages), plain(1, 64)
			for b.Loop() {
				for i := range changes {
					changes[i] = put(r)
					r.Key, r.Content, r.Order = r.Key+1, r.Key+1, r.Key+1
				}
				require.NoError(b, s.Commit(changes))
			}
		})
	}
}

func BenchmarkNote(b *testing.B) {
	s, _ := newStoreOn(b, newPath(b), osFiles{}, defaults)
	for key := uint64(1); b.Loop(); key++ {
		if s.Note([]journal.Change{mark(key)}) != nil {
			require.NoError(b, s.Commit(nil))
		}
	}
}

func BenchmarkRandomRead(b *testing.B) {
	s, _ := newStoreOn(b, newPath(b), unsyncedFiles{}, defaults)
	keys := shuffled(fill(b, s, 100_000, 1000))
	for i := 0; b.Loop(); i = (i + 1) % len(keys) {
		require.NoError(b, s.Read(keys[i:i+1], func(uint64, []byte, *message.Envelope) {}))
	}
}

func BenchmarkLoad(b *testing.B) {
	const messages = 500_000
	s, _ := newStoreOn(b, newPath(b), unsyncedFiles{}, defaults)
	commitEach(b, s, fill(b, s, messages, 0), func(key uint64) journal.Change {
		r := plain(key, 64)
		r.Due = -1.8e9
		return put(r)
	})
	require.NoError(b, s.Close())
	for b.Loop() {
		s, err := openStore(s.main.path, unsyncedFiles{}, defaults)
		require.NoError(b, err)
		require.NoError(b, s.Load(nil, func(*journal.Summary) {}))
		require.NoError(b, s.Close())
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/messages, "ns/message")
}
