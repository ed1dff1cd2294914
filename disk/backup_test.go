package disk

import (
	"bytes"
	"context"
	"io"
	"math/bits"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/journal"
)

// stalledBackup starts a backup whose writer waits until finish is called.
func stalledBackup(ctx context.Context, b *warren.Broker) (finish func() ([]byte, error)) {
	r, w := io.Pipe()
	go func() { w.CloseWithError(Backup(ctx, b, w)) }()
	synctest.Wait()
	return func() ([]byte, error) { return io.ReadAll(r) }
}

func TestBackupHasWhatWasConfirmed(t *testing.T) {
	b := open(t, newPath(t), warren.Queue{Name: "jobs"})
	publish(t, b, "jobs", "first")
	publish(t, b, "jobs", "second")
	var copied bytes.Buffer
	require.NoError(t, Backup(t.Context(), b, &copied))
	publish(t, b, "jobs", "third")
	assert.Equal(t, []string{"first", "second"}, drain(t, open(t, fileOf(t, copied.Bytes())), "jobs"))
	assert.Equal(t, []string{"first", "second", "third"}, drain(t, b, "jobs"))
}

func TestBackupCanBeRestoredOverACrash(t *testing.T) {
	path := newPath(t)
	b := open(t, path, warren.Queue{Name: "jobs"})
	publish(t, b, "jobs", "backed up")
	var copied bytes.Buffer
	require.NoError(t, Backup(t.Context(), b, &copied))
	publish(t, b, "jobs", "later")
	files := snapshot(t, path)
	files[""] = copied.Bytes()
	assert.Equal(t, []string{"backed up"}, drain(t, open(t, files.write(t)), "jobs"))
}

func TestStalledBackupHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		b, err := openWith(path, small, quiet)
		require.NoError(t, err)
		declare(t, b, warren.Queue{Name: "jobs"}, warren.Queue{Name: "bulk"})
		publish(t, b, "jobs", "before")
		finish := stalledBackup(t.Context(), b)
		for range 20 { // which makes bbolt enlarge its memory map
			require.NoError(t, warren.Publish(t.Context(), b, "", "bulk", make([]byte, 1<<20)))
		}
		assert.Equal(t, []string{"before"}, drain(t, b, "jobs"))
		require.NoError(t, b.Close())

		copied, err := finish()
		require.NoError(t, err)
		restored := open(t, fileOf(t, copied))
		assert.Equal(t, []string{"before"}, drain(t, restored, "jobs"))
		assert.Zero(t, restored.Stats().Queues["bulk"].Ready)
		left, err := os.ReadDir(filepath.Dir(path))
		require.NoError(t, err)
		assert.Len(t, left, 1)
	})
}

// Enlarging the map would hold up every read and checkpoint until the backup had spilled.
func TestFileCanGrowDuringABackupWithinItsMap(t *testing.T) {
	if bits.UintSize < 64 || runtime.GOOS == "windows" {
		t.Skip("it maps no more than it needs")
	}
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, newPath(t))
		keys := fill(t, s, 3500, 1000)
		b, err := s.beginBackup(t.Context())
		require.NoError(t, err)
		mapped := s.main.db.Info().Data
		grow := func(from, to uint64) {
			for key := from; key < to; key++ {
				require.NoError(t, s.Commit([]journal.Change{put(plain(key, 10_000))}))
			}
			require.NoError(t, s.flush())
			synctest.Wait()
			assert.Equal(t, mapped, s.main.db.Info().Data)
		}
		grow(10_000, 10_200)
		assert.True(t, s.main.backups.running(), "it has spilled early")
		grow(10_200, 10_700)
		assert.False(t, s.main.backups.running(), "it keeps pages from being used again")

		var copied bytes.Buffer
		require.NoError(t, b.sendTo(&copied, nil))
		got, err := load(fileOf(t, copied.Bytes()))
		require.NoError(t, err)
		assert.Equal(t, keys, got.keys())
	})
}

func TestBackupEndsWithItsContextOrItsBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := open(t, newPath(t))
		ctx, cancel := context.WithCancel(t.Context())
		finish := stalledBackup(ctx, b)
		cancel()
		_, err := finish()
		assert.ErrorIs(t, err, context.Canceled)

		finish = stalledBackup(t.Context(), b)
		require.NoError(t, b.Close())
		_, err = finish()
		assert.ErrorIs(t, err, warren.ErrClosed)
		assert.ErrorIs(t, Backup(t.Context(), b, io.Discard), warren.ErrClosed)
	})
}

func TestBackupReportsWhatIsWrong(t *testing.T) {
	inMemory := warren.New()
	defer inMemory.Close()
	assert.ErrorIs(t, Backup(t.Context(), inMemory, io.Discard), warren.ErrInvalid)
	assert.ErrorIs(t, Backup(t.Context(), nil, io.Discard), warren.ErrInvalid)

	b := open(t, newPath(t), warren.Queue{Name: "jobs"})
	r, w := io.Pipe()
	r.CloseWithError(errDiskOnFire)
	assert.ErrorIs(t, Backup(t.Context(), b, w), errDiskOnFire)
	publish(t, b, "jobs", "still working")
}
