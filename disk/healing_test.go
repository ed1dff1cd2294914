package disk

import (
	"io/fs"
	"strings"
	"sync/atomic"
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

// ailingFiles fails in the ways that are set.
type ailingFiles struct {
	unsyncedFiles
	longestWrite int          // if set, a longer write is cut short and fails
	sync         func() error // if set, takes the place of syncs
	readOnly     bool
	noReopening  atomic.Bool
}

type ailingFile struct {
	file
	*ailingFiles
}

func (a *ailingFiles) open(path string) (file, error) {
	if a.readOnly {
		return nil, &fs.PathError{Op: "open", Path: path, Err: syscall.EROFS}
	}
	f, err := a.unsyncedFiles.open(path)
	return ailingFile{f, a}, err
}

func (a *ailingFiles) openBolt(path string, options *bolt.Options) (*bolt.DB, error) {
	if a.noReopening.Load() && !strings.HasSuffix(path, copyPath("")) {
		return nil, syscall.EMFILE
	}
	return a.unsyncedFiles.openBolt(path, options)
}

func (f ailingFile) WriteAt(data []byte, at int64) (int, error) {
	if f.longestWrite > 0 && len(data) > f.longestWrite {
		n, _ := f.file.WriteAt(data[:f.longestWrite], at)
		return n, syscall.ENOSPC
	}
	return f.file.WriteAt(data, at)
}

func (f ailingFile) syncData() error {
	if f.sync != nil {
		return f.sync()
	}
	return nil
}

func ailing(t *testing.T, sizes tuning) (*store, *ailingFiles) {
	files := new(ailingFiles)
	s, _ := newStoreOn(t, newPath(t), files, sizes)
	return s, files
}

func keysAfterKill(t *testing.T, s *store) []uint64 {
	kill(s)
	got, err := load(s.main.path)
	require.NoError(t, err)
	return got.keys()
}

func TestRetriesDoNotPileUpWhileSyncsFail(t *testing.T) {
	s, files := ailing(t, unhurried)
	fill(t, s, 1, 10)
	files.sync = func() error {
		assert.NoError(t, s.Note([]journal.Change{mark(1)}))
		return errIO
	}
	const size = 100_000
	retried := []journal.Change{put(plain(2, size))}
	for range 20 {
		require.ErrorIs(t, s.Commit(retried), errIO)
	}
	assert.Less(t, s.log.active.end, int64(2*size))
	files.sync = nil
	require.NoError(t, s.Commit(retried))
	assert.Equal(t, []uint64{1, 2}, keysAfterKill(t, s))
}

// A file system that copies on write needs room even to overwrite.
func TestRemovalsGoOnAfterAWriteThatDidNotFit(t *testing.T) {
	s, files := ailing(t, unhurried)
	fill(t, s, 2, 10)
	files.longestWrite = 1000
	require.ErrorIs(t, s.Commit([]journal.Change{put(plain(3, 10_000))}), syscall.ENOSPC)
	require.NoError(t, s.Commit([]journal.Change{remove(1)}))
	assert.Equal(t, []uint64{2}, keysAfterKill(t, s))
}

func TestNoteOutlivesAFailedWriteInTheOtherSegment(t *testing.T) {
	s, files := ailing(t, unhurried)
	fill(t, s, 2, 10)
	files.longestWrite = 10
	require.Error(t, s.Commit([]journal.Change{put(plain(3, 10))}))
	files.longestWrite = 0
	s.freeze()
	require.NoError(t, s.Note([]journal.Change{remove(1)}))
	assert.Equal(t, []uint64{2}, keysAfterKill(t, s))
}

func TestFileThatCouldNotBeReopenedIsTriedAgain(t *testing.T) {
	readFirst := func(s *store) error { return s.Read([]uint64{1}, func(uint64, []byte, *message.Envelope) {}) }
	for name, age := range map[string]time.Duration{"by a commit": 0, "in the background": time.Second} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sizes := small
				sizes.segmentAge = age
				s, files := ailing(t, sizes)
				keys := fill(t, s, 1000, 1000)
				files.noReopening.Store(true)
				commitEach(t, s, keys[1:], remove)
				if age == 0 {
					require.NoError(t, s.flush())
					_ = s.tidy(true) // which shrinks
				}
				time.Sleep(time.Minute)
				require.ErrorIs(t, readFirst(s), syscall.EMFILE)

				files.noReopening.Store(false)
				if age == 0 {
					require.NoError(t, s.Commit([]journal.Change{put(plain(2000, 1<<20))}))
				}
				time.Sleep(2 * time.Minute)
				assert.NoError(t, readFirst(s))
			})
		})
	}
}

func TestClosedFileIsNeverReopened(t *testing.T) {
	s, files := ailing(t, unhurried)
	require.NoError(t, s.Commit([]journal.Change{put(plain(1, 10))}))
	files.noReopening.Store(true)
	require.Error(t, s.main.reopen(nil))
	require.Error(t, s.Close())
	files.noReopening.Store(false)
	assert.ErrorIs(t, s.flush(), warren.ErrClosed, "as by a backup that Close has overtaken")
	assert.Equal(t, []uint64{1}, keysAfterKill(t, s))
}

func TestReadOnlyDirectoryIsNamedAsTheCause(t *testing.T) {
	_, err := openStore(closedSample(t), &ailingFiles{readOnly: true}, small)
	assert.ErrorContains(t, err, "directory must be writable")
}
