package disk

import (
	"flag"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

var reminders = flag.Int("reminders", 50_000, "messages of 1 KB to store, and to remove in random order")

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first leaves what pools held
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestRemindersTakeLittleRoomAndNoMemory(t *testing.T) {
	const size, batch = 1000, 250
	n, sizes := *reminders, unhurried
	sizes.segmentBytes = min(sizes.segmentBytes, n*size/100) // the log is a fixed cost
	sizes.transactionBytes, sizes.segmentChanges = sizes.segmentBytes, sizes.segmentBytes/64
	keys := keysUpTo(n)
	byDue, disk, heapBefore, began := shuffled(keys), newFullDisk(t, 0), liveHeap(), time.Now()
	var s *store
	var peak int64
	reopen := func() {
		var err error
		s, err = openStore(disk.path, unsyncedFiles{}, sizes)
		require.NoError(t, err)
		require.NoError(t, s.Load(nil, func(*journal.Summary) {}))
	}
	shrink := func() {
		for more := true; more; more = s.shrinkStep() {
			peak = max(peak, disk.used())
		}
	}
	commit := func(keys []uint64, change func(uint64) journal.Change) {
		var changes []journal.Change
		for _, key := range keys {
			changes = append(changes, change(key))
		}
		require.NoError(t, s.Commit(changes))
		shrink()
	}
	reached := func(stage string) {
		require.NoError(t, s.flush())
		heap := liveHeap() - heapBefore
		t.Logf("%s after %v: files %d, at most %.3f of the bodies; heap %d", stage, time.Since(began), disk.used(), float64(peak)/float64(n*size), heap)
		const eachFreePage = 64 // in bbolt's list
		assert.Less(t, heap, 256<<10+s.main.free.Load()/pageSize*eachFreePage, stage)
	}

	reopen()
	defer func() { kill(s) }()
	body := make([]byte, size)
	for part := range slices.Chunk(keys, batch) {
		commit(part, func(key uint64) journal.Change {
			return put(journal.Record{
				Key: key, Content: key, Body: body, Envelope: &message.Envelope{Key: "reminders", ID: fmt.Sprint("order", key)},
				State: journal.State{Order: key, Due: 2e18, Phase: journal.Delayed},
			})
		})
	}
	reached("stored")
	require.NoError(t, s.Close())
	reopen()
	reached("reopened")
	for part := range slices.Chunk(byDue[:n/10], batch) {
		commit(part, remove)
	}
	reached("cancelled")
	read := 0
	for part := range slices.Chunk(byDue[n/10:], batch) {
		if read > n*size*8/10 { // so that it shrinks at the earliest, when the copy is largest
			require.NoError(t, s.flush())
		}
		require.NoError(t, s.Read(part, func(_ uint64, body []byte, _ *message.Envelope) { read += len(body) }))
		commit(part, mark)
		commit(part, remove)
	}
	reached("delivered")
	shrink()
	s.trimIfIdle()
	assert.Less(t, fileSize(t, disk.path), int64(1<<20))
	runtime.KeepAlive(keys)
	runtime.KeepAlive(byDue)
	assert.Equal(t, (n-n/10)*size, read)
	assert.Less(t, peak, int64(n)*size*5/4, "the log and the copy count too")
}
