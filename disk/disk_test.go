package disk

import (
	"bytes"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	"go.uber.org/goleak"

	"github.com/warren/warren"
)

func TestMain(m *testing.M) {
	if os.Getenv(victimVariable) != "" {
		runVictim()
	}
	goleak.VerifyTestMain(m)
}

var quiet = warren.WithLogger(slog.New(slog.DiscardHandler))

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "warren.db") }

func open(t testing.TB, path string, defs ...warren.Definition) *warren.Broker {
	t.Helper()
	b, err := Open(path, quiet)
	require.NoError(t, err)
	t.Cleanup(func() { _ = b.Close() })
	require.NoError(t, b.Declare(t.Context(), defs...))
	return b
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// fileOf returns the path of a new file that holds data.
func fileOf(t testing.TB, data []byte) string {
	t.Helper()
	path := newPath(t)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// image holds a store's files, by what follows the main file's name.
type image map[string][]byte

var suffixes = []string{"", segmentPath("", 0), segmentPath("", 1), copyPath("")}

// snapshot returns what killing the process would leave, unless it is writing.
func snapshot(t testing.TB, path string) image {
	t.Helper()
	files := make(image)
	for _, suffix := range suffixes {
		if data, err := os.ReadFile(path + suffix); !errors.Is(err, os.ErrNotExist) {
			require.NoError(t, err)
			files[suffix] = data
		}
	}
	return files
}

func (files image) writeTo(t testing.TB, path string) {
	t.Helper()
	for _, suffix := range suffixes {
		_ = os.Remove(path + suffix)
		if data, ok := files[suffix]; ok {
			require.NoError(t, os.WriteFile(path+suffix, data, 0o600))
		}
	}
}

func (files image) write(t testing.TB) string {
	t.Helper()
	path := newPath(t)
	files.writeTo(t, path)
	return path
}

func (files image) equal(other image) bool { return maps.EqualFunc(files, other, bytes.Equal) }

// editBolt changes a file behind the store's back.
func editBolt(t testing.TB, path string, edit func(*bolt.Tx) error) string {
	t.Helper()
	db, err := bolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Update(edit))
	require.NoError(t, db.Close())
	return path
}

// requireRefused checks that opening fails for one reason, and changes nothing.
func requireRefused(t *testing.T, path string, reason error) error {
	t.Helper()
	before := snapshot(t, path)
	_, err := Open(path, quiet)
	require.ErrorIs(t, err, reason)
	for _, other := range []error{ErrInUse, ErrForeign, ErrDamaged, ErrNewerFormat} {
		if other != reason {
			require.NotErrorIs(t, err, other)
		}
	}
	require.ErrorContains(t, err, filepath.Base(path))
	require.True(t, before.equal(snapshot(t, path)), "the files have changed")
	return err
}

func TestNewFileIsPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it has no such modes")
	}
	path := newPath(t)
	open(t, path)
	for suffix := range snapshot(t, path) {
		info, err := os.Stat(path + suffix)
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode())
	}
}

func TestClosedBrokerIsOneFile(t *testing.T) {
	path := newPath(t)
	b := open(t, path, warren.Queue{Name: "jobs"})
	publish(t, b, "jobs", "kept")
	require.NoError(t, b.Close())
	names, err := filepath.Glob(filepath.Join(filepath.Dir(path), "*"))
	require.NoError(t, err)
	require.Equal(t, []string{path}, names)
	assert.Equal(t, []string{"kept"}, drain(t, open(t, fileOf(t, read(t, path))), "jobs"))
}

func TestUsersOwnCopiesAreLeftAlone(t *testing.T) {
	path := newPath(t)
	copies := []string{path + "-copy", path + "-backup", path + "-old", path + ".bak"}
	for _, name := range copies {
		require.NoError(t, os.WriteFile(name, []byte("mine"), 0o600))
	}
	require.NoError(t, open(t, path).Close())
	for _, name := range copies {
		assert.Equal(t, "mine", string(read(t, name)))
	}
}

func TestLogLiesBesideTheTargetOfALink(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("links need a privilege")
	}
	path, link := newPath(t), newPath(t)
	require.NoError(t, os.Symlink(path, link))
	publish(t, open(t, link, warren.Queue{Name: "jobs"}), "jobs", "kept")
	_ = requireRefused(t, path, ErrInUse)
	assert.Equal(t, []string{"kept"}, drain(t, open(t, snapshot(t, path).write(t)), "jobs"))
}

func TestSecondOpenerIsRefused(t *testing.T) {
	path := newPath(t)
	first := open(t, path, warren.Queue{Name: "jobs"})
	_ = requireRefused(t, path, ErrInUse)
	require.NoError(t, warren.Publish(t.Context(), first, "", "jobs", 1))
	require.NoError(t, first.Close())
	assert.Equal(t, 1, open(t, path).Stats().Queues["jobs"].Ready)
}

func TestOneOfSeveralCreatorsWins(t *testing.T) {
	path, results := newPath(t), make(chan error)
	const creators = 4
	for range creators {
		go func() {
			b, err := Open(path)
			if err == nil {
				t.Cleanup(func() { _ = b.Close() })
			}
			results <- err
		}()
	}
	winners := 0
	for range creators {
		if err := <-results; err == nil {
			winners++
		} else {
			assert.ErrorIs(t, err, ErrInUse)
		}
	}
	assert.Equal(t, 1, winners)
}

func TestForeignFileIsRefused(t *testing.T) {
	for name, path := range map[string]string{
		"one byte": fileOf(t, []byte("\n")),
		"text":     fileOf(t, bytes.Repeat([]byte("Dear diary,\n"), 10_000)),
		"zeros":    fileOf(t, make([]byte, 4*pageSize)),
		"SQLite":   fileOf(t, append([]byte("SQLite format 3\x00"), make([]byte, 2*pageSize)...)),
		"bbolt": editBolt(t, newPath(t), func(tx *bolt.Tx) error {
			_, err := tx.CreateBucket([]byte("messages"))
			return err
		}),
		"emptied bbolt": editBolt(t, newPath(t), func(*bolt.Tx) error { return nil }),
	} {
		t.Run(name, func(t *testing.T) { _ = requireRefused(t, path, ErrForeign) })
	}
	_, err := Open(t.TempDir())
	assert.ErrorIs(t, err, ErrForeign)
	assert.ErrorContains(t, err, "a directory")
}

func TestMissingDirectoryIsAnError(t *testing.T) {
	_, err := Open(filepath.Join(t.TempDir(), "absent", "warren.db"))
	assert.ErrorIs(t, err, os.ErrNotExist)
	_, err = Open("")
	assert.ErrorIs(t, err, warren.ErrInvalid)
}

func TestNewerFormatIsRefused(t *testing.T) {
	path := editBolt(t, fileOf(t, read(t, version1Path)), func(tx *bolt.Tx) error {
		require.NoError(t, tx.DeleteBucket(contentsBucket)) // it may be laid out in any way
		return putHeader(tx, versionKey, version+1)
	})
	assert.ErrorContains(t, requireRefused(t, path, ErrNewerFormat), "version 3")
}

func TestBadOptionReleasesTheFile(t *testing.T) {
	path := newPath(t)
	_, err := Open(path, warren.WithLimits(warren.Limits{QueueLength: -1}))
	require.ErrorIs(t, err, warren.ErrInvalid)
	open(t, path)
}

func TestCrashDuringCreation(t *testing.T) {
	path := newPath(t)
	db, err := bolt.Open(path, 0o600, &bolt.Options{PageSize: pageSize})
	require.NoError(t, err)
	require.NoError(t, db.Close())
	blank := read(t, path)
	require.NoError(t, open(t, path).Close())
	// The layout's pages are written, and the meta that leads to them is not.
	uncommitted := append(bytes.Clone(blank), read(t, path)[len(blank):]...)

	for _, left := range [][]byte{nil, blank[:512], blank[:pageSize], blank[:2*pageSize], blank[:3*pageSize], blank, uncommitted} {
		path := fileOf(t, left)
		require.NoError(t, open(t, path, warren.Queue{Name: "jobs"}).Close(), "from %d bytes", len(left))
		assert.Len(t, open(t, path).Topology(), 1)
	}
}

func TestCompactedFileOpens(t *testing.T) {
	from, err := bolt.Open(fileOf(t, read(t, version1Path)), 0o600, nil)
	require.NoError(t, err)
	path := newPath(t)
	to, err := bolt.Open(path, 0o600, &bolt.Options{PageSize: 4 * pageSize})
	require.NoError(t, err)
	require.NoError(t, bolt.Compact(to, from, 0))
	require.NoError(t, from.Close())
	require.NoError(t, to.Close())
	got, err := load(path)
	require.NoError(t, err)
	assert.Equal(t, version1Sample(), got)
}
