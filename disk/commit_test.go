package disk

import (
	"bytes"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

// watchedFiles counts what a store does, and can hold up its syncs.
type watchedFiles struct {
	unsyncedFiles
	writes, syncs      atomic.Int64
	written, largest   int64         // by bbolt: in all, and in one transaction
	logGate, checkGate chan struct{} // if set, syncs of the log and bbolt's commits wait here
}

type watchedFile struct {
	file
	*watchedFiles
}

func (w *watchedFiles) open(path string) (file, error) {
	f, err := w.unsyncedFiles.open(path)
	return watchedFile{f, w}, err
}

func (w *watchedFiles) commit(tx *bolt.Tx) error {
	if w.checkGate != nil {
		<-w.checkGate
	}
	err := w.unsyncedFiles.commit(tx)
	stats := tx.Stats()
	w.written, w.largest = w.written+stats.GetPageAlloc(), max(w.largest, stats.GetPageAlloc())
	return err
}

func (f watchedFile) WriteAt(data []byte, at int64) (int, error) {
	f.writes.Add(1)
	return f.file.WriteAt(data, at)
}

func (f watchedFile) syncData() error {
	f.syncs.Add(1)
	if f.logGate != nil {
		<-f.logGate
	}
	return nil
}

func watch(t *testing.T, sizes tuning) (*store, *watchedFiles) {
	files := new(watchedFiles)
	s, _ := newStoreOn(t, newPath(t), files, sizes)
	files.writes.Store(0)
	files.syncs.Store(0)
	return s, files
}

func TestCommitIsOneWriteAndOneSync(t *testing.T) {
	s, files := watch(t, small)
	const commits = 1000 // which go round the log several times
	for key := range uint64(commits) {
		require.NoError(t, s.Commit([]journal.Change{put(plain(key+1, 200))}))
	}
	assert.EqualValues(t, commits, files.writes.Load())
	assert.EqualValues(t, commits, files.syncs.Load())
}

func TestMessageThatIsRemovedSoonNeverReachesTheMainFile(t *testing.T) {
	s, _ := watch(t, small)
	soon, late := plain(1, 0), plain(2, 0)
	soon.Body, late.Body = []byte("handled soon"), []byte("handled late")
	require.NoError(t, s.Commit([]journal.Change{put(soon), put(late)}))
	require.NoError(t, s.Note([]journal.Change{remove(soon.Key)}))
	require.NoError(t, s.Close())
	assert.False(t, bytes.Contains(read(t, s.main.path), soon.Body))
	assert.True(t, bytes.Contains(read(t, s.main.path), late.Body))
}

func TestNewStatesRewriteNoBodies(t *testing.T) {
	const n, size = 2000, 1000
	s, files := watch(t, unhurried)
	keys := fill(t, s, n, size)
	files.written = 0
	commitEach(t, s, shuffled(keys), func(key uint64) journal.Change { return update(key, journal.State{Order: n + key, Failures: 1}) })
	require.NoError(t, s.flush())
	assert.Less(t, files.written, int64(n*size/20))
}

func TestCheckpointIsCutIntoBoundedTransactions(t *testing.T) {
	sizes := small
	sizes.segmentBytes, sizes.segmentChanges = 1<<30, 1<<30
	s, files := watch(t, sizes)
	keys := shuffled(fill(t, s, 4000, 1000))
	commitEach(t, s, keys[:3000], remove)
	require.NoError(t, s.flush())
	assert.Less(t, files.largest, int64(3*sizes.transactionBytes))
}

func TestCommitsAndReadsGoOnDuringACheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, files := watch(t, small)
		require.NoError(t, s.Commit([]journal.Change{put(plain(1, 10))}))
		files.checkGate = make(chan struct{})
		go func() { assert.NoError(t, s.flush()) }()
		synctest.Wait()
		require.NoError(t, s.Commit([]journal.Change{put(plain(2, 10))}))
		visits := 0
		require.NoError(t, s.Read([]uint64{2, 1, 3}, func(uint64, []byte, *message.Envelope) { visits++ }))
		assert.Equal(t, 2, visits)
		close(files.checkGate)
		synctest.Wait()
	})
}

func TestNoteOutlivesTheProcessWithoutWaitingForASync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, files := watch(t, small)
		fill(t, s, 2, 10)
		files.logGate = make(chan struct{})
		go func() { assert.NoError(t, s.Commit([]journal.Change{put(plain(3, 10))})) }()
		synctest.Wait()
		require.NoError(t, s.Note([]journal.Change{mark(1), remove(2)}))
		got, err := load(snapshot(t, s.main.path).write(t))
		require.NoError(t, err)
		assert.Equal(t, []uint64{1, 3}, got.keys())
		assert.Equal(t, journal.State{Order: 1, InFlight: true}, got.records[0].State)
		close(files.logGate)
		synctest.Wait()
	})
}

func TestUpdateEndsADelivery(t *testing.T) {
	s, _ := watch(t, small)
	fill(t, s, 2, 10)
	retried := journal.State{Order: 1, Failures: 1}
	require.NoError(t, s.Note([]journal.Change{mark(1), mark(99)}))
	require.NoError(t, s.Commit([]journal.Change{update(1, retried), update(2, retried), mark(2)}))
	require.NoError(t, s.Close())
	got, err := load(s.main.path)
	require.NoError(t, err)
	require.Len(t, got.records, 2)
	assert.Equal(t, retried, got.records[0].State)
	assert.Equal(t, journal.State{Order: 1, Failures: 1, InFlight: true}, got.records[1].State)
}

func TestMisuseIsAnError(t *testing.T) {
	s, _ := watch(t, small)
	assert.ErrorIs(t, s.Note([]journal.Change{put(plain(1, 1))}), warren.ErrInvalid)
	assert.ErrorIs(t, s.Note([]journal.Change{update(1, journal.State{})}), warren.ErrInvalid)
	assert.ErrorIs(t, s.Commit([]journal.Change{{}}), warren.ErrInvalid)
	// Opening would refuse these, so they must not get into the log.
	assert.ErrorIs(t, s.Commit([]journal.Change{put(plain(0, 1))}), warren.ErrInvalid)
	assert.ErrorIs(t, s.Commit([]journal.Change{put(journal.Record{Key: 1, Body: make([]byte, 2*largeBody), Envelope: noEnvelope})}), warren.ErrInvalid)
	assert.Error(t, s.Commit([]journal.Change{update(1, journal.State{Phase: 99})}))
	_, err := load(snapshot(t, s.main.path).write(t))
	require.NoError(t, err)
	require.NoError(t, s.Close())
	assert.ErrorIs(t, s.Note([]journal.Change{mark(1)}), warren.ErrClosed)
	assert.ErrorIs(t, s.Commit(nil), warren.ErrClosed)
	assert.ErrorIs(t, s.Read([]uint64{1}, nil), warren.ErrClosed)
	assert.ErrorIs(t, s.Backup(t.Context(), new(bytes.Buffer)), warren.ErrClosed)
}

// After a crash the sequence resumes below messages whose removal is only in the log.
func TestKeysCanBeDrawnAgain(t *testing.T) {
	path := newPath(t)
	s := newStore(t, path)
	copies := func(body string, keys ...uint64) (changes []journal.Change) {
		for _, key := range keys {
			changes = append(changes, put(journal.Record{Key: key, Content: 1, Body: []byte(body), Envelope: noEnvelope}))
		}
		return changes
	}
	require.NoError(t, s.Commit(copies("old", 2, 3, 4)))
	require.NoError(t, s.flush())
	require.NoError(t, s.Commit([]journal.Change{remove(2), remove(3), remove(4)}))
	kill(s)
	s = newStore(t, path)
	require.NoError(t, s.Commit(copies("new", 3, 5)))
	require.NoError(t, s.Close())
	s, got := newStoreOn(t, path, unsyncedFiles{}, small)
	require.Equal(t, []uint64{3, 5}, got.keys())
	assert.Equal(t, "newnew", string(got.records[0].Body)+string(got.records[1].Body))
	require.NoError(t, s.Commit([]journal.Change{remove(3), remove(5)}))
	assert.Zero(t, tallyOf(t, s))
}

func TestLoadDoesNotAllocateForEachMessage(t *testing.T) {
	const n = 20_000
	path := newPath(t)
	s := newStore(t, path)
	commitEach(t, s, fill(t, s, n, 0), func(key uint64) journal.Change {
		r := plain(key, 50)
		r.Envelope, r.Due, r.Phase = &message.Envelope{ID: "id", Group: "group"}, 1e18, journal.Delayed
		return put(r)
	})
	require.NoError(t, s.Close())
	assert.Less(t, testing.AllocsPerRun(1, func() {
		s, err := openStore(path, unsyncedFiles{}, small)
		require.NoError(t, err)
		require.NoError(t, s.Load(nil, func(*journal.Summary) {}))
		require.NoError(t, s.Close())
	}), float64(n/10))
}

func TestEverythingAtOnce(t *testing.T) {
	sizes := small
	sizes.segmentAge = 1
	s, _ := newStoreOn(t, newPath(t), unsyncedFiles{}, sizes)
	const stayers, size, waves, wave = 200, 300, 6, 3000
	keys := fill(t, s, stayers, size)
	var last atomic.Uint64
	var done atomic.Bool
	var others sync.WaitGroup
	repeat := func(work func()) {
		others.Go(func() {
			for !done.Load() {
				work()
			}
		})
	}
	for range 2 {
		repeat(func() {
			newest, seen := last.Load(), 0
			assert.NoError(t, s.Read(append([]uint64{newest + wave, newest + 1}, keys...), func(key uint64, body []byte, _ *message.Envelope) {
				assert.Equal(t, plain(key, size).Body, body)
				if key <= stayers {
					seen++
				}
			}))
			assert.Equal(t, stayers, seen)
			if err := s.Note([]journal.Change{mark(1 + newest%stayers)}); err != nil {
				assert.ErrorIs(t, err, errLogFull)
			}
		})
	}
	for round := range uint64(waves) {
		var passing []uint64
		for i := range uint64(wave) {
			passing = append(passing, stayers+1+round*wave+i)
		}
		last.Store(passing[0])
		commitEach(t, s, passing, func(key uint64) journal.Change { return put(plain(key, size)) })
		if round%2 == 0 {
			others.Go(func() {
				var copied bytes.Buffer
				assert.NoError(t, s.Backup(t.Context(), &copied))
				got, err := load(fileOf(t, copied.Bytes()))
				assert.NoError(t, err)
				assert.Zero(t, len(got.records)%50, "it has part of a commit")
			})
		}
		commitEach(t, s, shuffled(passing), remove)
	}
	done.Store(true)
	others.Wait()
	require.NoError(t, s.Close())
	got, err := load(s.main.path)
	require.NoError(t, err)
	assert.Equal(t, keys, got.keys())
}
