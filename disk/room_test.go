package disk

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

var fullDisks = flag.Int("fulldisks", 3, "runs of steady traffic on a full disk")

// unhurried is the real sizes, with the maintenance left to the test.
var unhurried = func() tuning {
	t := defaults
	t.segmentAge = 0
	return t
}()

func newFullDisk(t *testing.T, limit int64) *fullDisk {
	directory, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	return &fullDisk{path: filepath.Join(directory, "warren.db"), limit: limit}
}

// fillUp commits until the disk is full, and returns the keys and the commit that failed.
func fillUp(t *testing.T, s *store, size int) (keys []uint64, refused []journal.Change) {
	for next := uint64(1); ; {
		var batch []journal.Change
		for range max(1, 20_000/(size+10)) {
			batch, next = append(batch, put(plain(next, size))), next+1
		}
		if err := s.Commit(batch); err != nil {
			require.ErrorIs(t, err, syscall.ENOSPC)
			return keys, batch
		}
		for _, c := range batch {
			keys = append(keys, c.Record.Key)
		}
	}
}

func TestFullDiskHeals(t *testing.T) {
	disk := newFullDisk(t, 4<<20)
	s, _ := newStoreOn(t, disk.path, disk, unhurried)
	keys, refused := fillUp(t, s, 1000)
	require.ErrorIs(t, s.Commit(refused), syscall.ENOSPC)
	require.NoError(t, s.Read([]uint64{refused[0].Record.Key}, func(uint64, []byte, *message.Envelope) { t.Error("it was stored") }))

	disk.limit *= 2
	require.NoError(t, s.Commit(append(refused, remove(keys[0]))))
	kill(s)
	got, err := load(disk.path)
	require.NoError(t, err)
	assert.Len(t, got.records, len(keys)+len(refused)-1)
}

func TestRefusedMessageLeavesTheRoomToSmallerOnes(t *testing.T) {
	for _, size := range []int{20 << 20, 6 << 20} { // too large for the main file, and then for the log
		disk := newFullDisk(t, 10<<20)
		s, _ := newStoreOn(t, disk.path, disk, unhurried)
		require.ErrorIs(t, s.Commit([]journal.Change{put(plain(1, size))}), syscall.ENOSPC)
		assert.Less(t, disk.used(), int64(1<<20))
		assert.NoError(t, s.Commit([]journal.Change{put(plain(2, 3<<20))}))
	}
}

func TestFullDiskCanBeDrainedInAnyOrder(t *testing.T) {
	for size, limit := range map[int]int64{4: 3 << 19, 1000: 24 << 20, 40_000: 24 << 20} {
		for _, how := range []string{"running", "closed", "killed"} {
			t.Run(fmt.Sprint(size, " bytes, ", how), func(t *testing.T) {
				disk := newFullDisk(t, limit)
				s, _ := newStoreOn(t, disk.path, disk, unhurried)
				keys, refused := fillUp(t, s, size)
				if how == "closed" {
					require.NoError(t, s.Close())
				}
				disk.limit = disk.used() // others take what is left
				if how != "running" {
					kill(s)
					s, _ = newStoreOn(t, disk.path, disk, unhurried)
				}
				for part := range slices.Chunk(shuffled(keys), len(keys)/10) {
					commitEach(t, s, part, mark)
					commitEach(t, s, part, remove)
					require.NoError(t, s.flush())
				}
				assert.Zero(t, tallyOf(t, s))
				require.NoError(t, s.tidy(true))
				assert.Less(t, fileSize(t, disk.path), int64(1<<20))
				require.NoError(t, s.Commit(refused))
				require.NoError(t, s.Close())
			})
		}
	}
}

// Removal in random order leaves the free pages in gaps that are too short for a leaf.
func TestFullDiskCanBeDrainedWhenNoLeafFits(t *testing.T) {
	for _, ending := range []string{"running", "killed", "given room"} {
		t.Run(ending, func(t *testing.T) {
			disk := newFullDisk(t, 0)
			s, _ := newStoreOn(t, disk.path, disk, unhurried)
			keys := shuffled(keysUpTo(3000))
			for part := range slices.Chunk(keysUpTo(3000), 20) {
				commitEach(t, s, part, func(key uint64) journal.Change { return put(plain(key, 7000+int(key%20/19)*largeBody)) })
				require.NoError(t, s.flush())
			}
			require.NoError(t, s.Close())
			disk.limit = disk.used()
			s, _ = newStoreOn(t, disk.path, disk, unhurried)
			drain := func(keys []uint64) {
				for part := range slices.Chunk(keys, 30) {
					commitEach(t, s, part, remove)
					require.NoError(t, s.flush())
				}
			}
			drain(keys[:2700])
			require.NoError(t, s.tidy(true))
			require.True(t, s.sweeping.owed, "every leaf has fitted")

			if ending == "given room" {
				disk.limit, s.sweeping.retryAt = 0, time.Time{}
				tallyOf(t, s)
				assert.Less(t, s.main.live(), int64(300*2*8000))
			}
			drain(keys[2700:])
			if s.sweeping.retryAt = (time.Time{}); ending == "killed" {
				kill(s)
				s, _ = newStoreOn(t, disk.path, disk, unhurried)
			}
			assert.Zero(t, tallyOf(t, s))
			require.NoError(t, s.tidy(true))
			assert.Less(t, fileSize(t, disk.path), int64(1<<20))
			require.NoError(t, s.Commit([]journal.Change{put(plain(5000, 1<<20))}))
		})
	}
}

func TestDelaysFallDueWhileAFullDiskIsDrained(t *testing.T) {
	disk := newFullDisk(t, 24<<20)
	s, _ := newStoreOn(t, disk.path, disk, unhurried)
	keys, _ := fillUp(t, s, 1000)
	disk.limit = disk.used()
	for part := range slices.Chunk(shuffled(keys), len(keys)/4) {
		commitEach(t, s, part, func(key uint64) journal.Change { return update(key, journal.State{Order: key << 20, Due: 1e18}) })
		commitEach(t, s, part, remove)
	}
	assert.Zero(t, tallyOf(t, s))
}

// Publishers keep trying while consumers take messages of all sizes in any
// order, which leaves the free pages in short gaps.
func TestFullDiskIsNeverStuck(t *testing.T) {
	for seed := range uint64(*fullDisks) {
		disk, random := newFullDisk(t, 8<<20), rand.New(rand.NewPCG(seed, 0))
		s, _ := newStoreOn(t, disk.path, disk, unhurried)
		sizes := [][]int{{1000}, {10, 10, 10, 300}, {100, 3000, 9000, 15_000, 50_000}}[seed%3]
		var live []uint64
		var last uint64
		publish := func() bool {
			var batch []journal.Change
			for size := 0; size < 30_000; size += 10 + len(batch[len(batch)-1].Record.Body) {
				last++
				batch = append(batch, put(plain(last, sizes[random.IntN(len(sizes))])))
			}
			if err := s.Commit(batch); err != nil {
				require.ErrorIs(t, err, syscall.ENOSPC)
				return false
			}
			for _, c := range batch {
				live = append(live, c.Record.Key)
			}
			return true
		}
		var resumed []int
		for range 12 {
			accepted := 0
			for publish() {
				accepted++
			}
			resumed = append(resumed, accepted)
			live = shuffled(live)
			commitEach(t, s, live[:len(live)/4], remove)
			live = live[len(live)/4:]
			require.NoError(t, s.flush(), "seed %d", seed)
		}
		assert.NotZero(t, slices.Max(resumed[1:]), "seed %d: the room that was freed is never used", seed)
		commitEach(t, s, live, remove)
		require.NoError(t, s.flush()) // a round of maintenance moves only one of the log's two segments
		require.NoError(t, s.tidy(true))
		assert.True(t, publish(), "seed %d", seed)
	}
}

func TestFullDiskTakesAPurgeThatIsLargerThanTheLog(t *testing.T) {
	disk := newFullDisk(t, 0)
	s, _ := newStoreOn(t, disk.path, disk, unhurried)
	var purge []journal.Change
	for _, key := range fill(t, s, 50_000, 1) {
		purge = append(purge, remove(key))
	}
	s.trimIfIdle()
	disk.limit = disk.used()
	require.NoError(t, s.Commit(purge))
	assert.Zero(t, tallyOf(t, s))
}

func TestEmptiedFileShrinksOnADiskThatIsFullToTheLastPage(t *testing.T) {
	disk := newFullDisk(t, 0)
	s, _ := newStoreOn(t, disk.path, disk, unhurried)
	commitEach(t, s, fill(t, s, 5000, 1000), remove)
	require.NoError(t, s.flush())
	s.trimIfIdle()
	s.main.trim(0)
	disk.limit = disk.used()
	require.NoError(t, s.tidy(true))
	assert.Less(t, disk.used(), int64(1<<20))
	require.NoError(t, s.Commit([]journal.Change{put(plain(1, 100_000))}))
}

func TestEmptiedBrokersFilesAreSmallAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := newFullDisk(t, 0)
		b := open(t, disk.path, warren.Queue{Name: "bulk"}, warren.Queue{Name: "jobs"})
		publish(t, b, "jobs", "before")
		for range 100 {
			require.NoError(t, warren.Publish(t.Context(), b, "", "bulk", make([]byte, 200_000)))
		}
		time.Sleep(time.Minute)
		require.Greater(t, disk.used(), int64(20e6))
		_, err := b.Purge(t.Context(), "bulk")
		require.NoError(t, err)
		time.Sleep(time.Minute)
		assert.Less(t, disk.used(), int64(1<<20))
		_ = requireRefused(t, disk.path, ErrInUse)
		publish(t, b, "jobs", "after")
		assert.Equal(t, []string{"before", "after"}, drain(t, reopen(t, b, disk.path), "jobs"))
	})
}

func TestShrinkingCatchesUpWithCheckpoints(t *testing.T) {
	for seed := range uint64(3) {
		m, path := newModel(seed), newPath(t)
		s := newStore(t, path)
		bulk := fill(t, s, 600, 15_000)
		m.last = uint64(len(bulk))
		require.NoError(t, s.Commit(m.commit(1000, 1)))
		require.NoError(t, s.flush())
		commitEach(t, s, bulk, remove)
		require.NoError(t, s.flush())
		before, steps := fileSize(t, path), 0
		for ; s.shrinkStep(); steps++ {
			require.NoError(t, s.Commit(m.commit(30, 5)))
			require.NoError(t, s.flush())
		}
		require.Greater(t, steps, 2)
		assert.Less(t, fileSize(t, path), before/4)
		kill(s)
		got, err := load(path)
		require.NoError(t, err)
		m.check(t, got)
	}
}

func TestVersion1FileMigratesInLittleRoom(t *testing.T) {
	for _, closed := range []bool{true, false} {
		disk := newFullDisk(t, 0)
		image{"": read(t, version1Path)}.writeTo(t, disk.path)
		if !closed { // which left no list of free pages
			db, err := bolt.Open(disk.path, fileMode, &bolt.Options{NoFreelistSync: true})
			require.NoError(t, err)
			require.NoError(t, db.Update(func(*bolt.Tx) error { return nil }))
			require.NoError(t, db.Close())
		}
		disk.limit = disk.used() + 2*smallSegment + 4*pageSize
		s, got := newStoreOn(t, disk.path, disk, unhurried)
		require.Equal(t, version1Sample(), got)

		disk.limit = 0
		require.NoError(t, s.Commit([]journal.Change{remove(13)})) // one of two that share a content
		require.NoError(t, s.Close())
		s, got = newStoreOn(t, disk.path, disk, unhurried)
		require.Equal(t, slices.Delete(version1Sample().records, 2, 3), got.records)
		commitEach(t, s, got.keys(), remove)
		assert.EqualValues(t, len(got.definitions), tallyOf(t, s).records)
	}
}
