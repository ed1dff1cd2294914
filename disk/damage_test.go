package disk

import (
	"bytes"
	"errors"
	"flag"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

var damages = flag.Int("damages", 15, "damaged variants of a file to try, of each kind")

// usedFile returns a file with branches, overflowing pages and free ones.
func usedFile(t *testing.T, closed bool) (files image, holds stored) {
	m, path := newModel(1), newPath(t)
	s := newStore(t, path)
	m.last = 100
	require.NoError(t, s.Commit(stored{definitions: sample().definitions}.changes()))
	for range 6 {
		require.NoError(t, s.flush())
		require.NoError(t, s.Commit(m.commit(100, 2)))
	}
	if closed {
		require.NoError(t, s.Close())
	}
	files = snapshot(t, path)
	if newest, err := readMetas(bytes.NewReader(files[""])); assert.NoError(t, err) {
		files[""] = files[""][:newest.newest().pages*pageSize] // damage to its tail would prove little
	}
	holds, err := load(files.write(t))
	require.NoError(t, err)
	return files, holds
}

func TestDamageIsRefusedOrHarmless(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	anyPage := func(data []byte) []byte { return data[random.IntN(len(data)/pageSize)*pageSize:][:pageSize] }
	flip := func(data []byte) { data[random.IntN(len(data))] ^= 1 << random.IntN(8) }
	pageOfKind := func(data []byte, kind uint16) []byte {
		for range 10_000 {
			if p := page(anyPage(data)); p.kind() == kind {
				return p[:min(pageSize, pageHeaderSize+(p.count()+1)*2*elementSize)]
			}
		}
		return data // a file that was not closed may have no free list
	}
	kinds := []struct {
		name   string
		damage func(data []byte) []byte
	}{
		{"any bit", func(d []byte) []byte { flip(d); return d }},
		{"a meta", func(d []byte) []byte { flip(d[random.IntN(2)*pageSize:][:metaSize]); return d }},
		{"a branch", func(d []byte) []byte { flip(pageOfKind(d, branchPage)); return d }},
		{"a leaf", func(d []byte) []byte { flip(pageOfKind(d, leafPage)); return d }},
		{"a free list", func(d []byte) []byte { flip(pageOfKind(d, freelistPage)); return d }},
		{"zeroed page", func(d []byte) []byte { clear(anyPage(d)); return d }},
		{"misplaced page", func(d []byte) []byte { copy(anyPage(d)[8:], anyPage(d)[8:]); return d }},
		{"truncated", func(d []byte) []byte { return d[:metaSize+random.IntN(len(d)>>random.IntN(8))] }},
	}
	for _, closed := range []bool{true, false} {
		whole, holds := usedFile(t, closed)
		path := newPath(t)
		for _, kind := range kinds {
			// The log makes up for a meta page, so there the damage has only to be harmless.
			mustNotice := closed || kind.name != "a meta"
			tried, refused := 0, 0
			for ; tried < *damages || refused == 0 && mustNotice; tried++ {
				require.Less(t, tried-*damages, 1000, "%s is never noticed", kind.name)
				damaged := maps.Clone(whole)
				damaged[""] = kind.damage(bytes.Clone(whole[""]))
				damaged.writeTo(t, path)
				if err := useAfterLoading(t, path, holds); err != nil {
					refused++
					require.ErrorIs(t, err, ErrDamaged, kind.name)
					require.True(t, damaged.equal(snapshot(t, path)), "%s: a file has changed", kind.name)
				}
			}
			t.Logf("%s: %d of %d refused", kind.name, refused, tried)
		}
	}
}

// useAfterLoading checks that a file which loads is whole, and stays so when it is written to.
func useAfterLoading(t *testing.T, path string, holds stored) error {
	s, err := openStore(path, unsyncedFiles{}, small)
	if err != nil {
		return err
	}
	got, err := loadFrom(s)
	if err != nil {
		return errors.Join(err, s.Close())
	}
	r := journal.Record{Key: 1 << 50, Content: 1 << 50, Body: make([]byte, 50*pageSize), Envelope: &message.Envelope{}}
	require.NoError(t, s.Commit([]journal.Change{{Op: journal.PutMessage, Record: r}}))
	require.NoError(t, s.flush())
	require.NoError(t, s.Commit([]journal.Change{{Op: journal.RemoveMessage, Record: r}}))
	require.NoError(t, s.Close())
	again, err := load(path)
	require.NoError(t, err)
	require.True(t, assert.ObjectsAreEqual(holds, got) && assert.ObjectsAreEqual(holds, again), "it opened with other contents")
	return nil
}

func TestSoundPagesWithWrongRecordsAreRefused(t *testing.T) {
	dropFirst := func(bucket []byte) func(*bolt.Tx) error {
		return func(tx *bolt.Tx) error {
			key, _ := tx.Bucket(bucket).Cursor().First()
			return tx.Bucket(bucket).Delete(key)
		}
	}
	for name, edit := range map[string]func(*bolt.Tx) error{
		"no tally":      func(tx *bolt.Tx) error { return tx.Bucket(headerBucket).Delete(tallyKey) },
		"no definition": dropFirst(definitionsBucket),
		"no block":      dropFirst(messagesBucket),
		"no content":    dropFirst(contentsBucket),
		"no bucket":     func(tx *bolt.Tx) error { return tx.DeleteBucket(messagesBucket) },
		"no header":     func(tx *bolt.Tx) error { return tx.DeleteBucket(headerBucket) },
		"stray key":     func(tx *bolt.Tx) error { return tx.Bucket(messagesBucket).Put([]byte("x"), nil) },
		"stale record": func(tx *bolt.Tx) error {
			d, key := sample().definitions[3], []byte{0, 0, 0, 0, 0, 0, 0, 4}
			var c coder
			d.Paused = false
			c.definition(&d)
			return tx.Bucket(definitionsBucket).Put(key, seal(key, c.data))
		},
	} {
		t.Run(name, func(t *testing.T) {
			_ = requireRefused(t, editBolt(t, fileOf(t, read(t, version1Path)), edit), ErrDamaged)
			_ = requireRefused(t, editBolt(t, closedSample(t), edit), ErrDamaged)
		})
	}
	for name, edit := range map[string]func(*bolt.Tx) error{
		"no position":   dropFirst(headerBucket),
		"no amendment":  dropFirst(amendmentsBucket),
		"no share":      dropFirst(sharesBucket),
		"no new bucket": func(tx *bolt.Tx) error { return tx.DeleteBucket(sharesBucket) },
	} {
		t.Run(name, func(t *testing.T) { _ = requireRefused(t, editBolt(t, closedSample(t), edit), ErrDamaged) })
	}
}

func closedSample(t testing.TB) string {
	path := snapshot(t, version2Path).write(t)
	_, err := load(path)
	require.NoError(t, err)
	return path
}

func TestDamagedLogIsRefused(t *testing.T) {
	path := newPath(t)
	s := newStore(t, path)
	var ends []int64
	for key := range uint64(6) {
		if key == 3 {
			s.freeze()
		}
		require.NoError(t, s.Commit([]journal.Change{put(plain(key+1, 20))}))
		ends = append(ends, s.log.active.end)
	}
	whole := snapshot(t, path)
	first, second := segmentPath("", 0), segmentPath("", 1)
	refused := func(change func(image)) {
		t.Helper()
		files := maps.Clone(whole)
		files[first], files[second] = bytes.Clone(whole[first]), bytes.Clone(whole[second])
		change(files)
		files.writeTo(t, path)
		_ = requireRefused(t, path, ErrDamaged)
	}
	kill(s)
	// Damage to the very last commit looks just like a power cut during it.
	for suffix, end := range map[string]int64{first: ends[2], second: ends[4]} {
		for at := int64(firstFrame); at < end; at += 7 {
			refused(func(files image) { files[suffix][at] ^= 1 << (at % 8) })
		}
		refused(func(files image) { files[suffix][frameNumber]++ })
		refused(func(files image) { delete(files, suffix) })
	}
	refused(func(files image) { files[first] = files[first][:ends[1]] })
	refused(func(files image) { maps.DeleteFunc(files, func(suffix string, _ []byte) bool { return suffix != "" }) })
	other := snapshot(t, version2Path)
	refused(func(files image) { files[first], files[second] = other[first], other[second] })
}

func TestOlderMetaIsNotUsedOnceTheLogHasMovedOn(t *testing.T) {
	path := newPath(t)
	s := newStore(t, path)
	require.NoError(t, s.Commit([]journal.Change{put(plain(1, 20))}))
	require.NoError(t, s.flush())
	require.NoError(t, s.Commit([]journal.Change{put(plain(2, 20))}))
	s.freeze()
	require.NoError(t, s.Commit([]journal.Change{put(plain(3, 20))})) // over the first
	files := snapshot(t, path)
	m, err := readMetas(bytes.NewReader(files[""]))
	require.NoError(t, err)
	files[""][m.newest().commit%2*pageSize+metaSize-1]++
	_ = requireRefused(t, files.write(t), ErrDamaged)
}

func TestRottenMetaLosesNothingOnceTheLogIsTrimmed(t *testing.T) {
	s, _ := newStoreOn(t, newPath(t), unsyncedFiles{}, unhurried)
	require.NoError(t, s.main.makeRoom(4<<20)) // so that the checkpoint is one transaction
	keys := fill(t, s, 200, 1000)
	s.trimIfIdle()
	files := snapshot(t, s.main.path)
	m, err := readMetas(bytes.NewReader(files[""]))
	require.NoError(t, err)
	files[""][m.newest().commit%2*pageSize+metaSize-1]++
	got, err := load(files.write(t))
	require.NoError(t, err)
	assert.Len(t, got.records, len(keys))
}

func TestReadNoticesDamageSinceOpening(t *testing.T) {
	path := newPath(t)
	s := newStore(t, path)
	r := plain(1, 0)
	r.Body = []byte("soon to rot")
	require.NoError(t, s.Commit([]journal.Change{put(r)}))
	require.NoError(t, s.flush())
	_, err := s.main.file.WriteAt([]byte("S"), int64(bytes.Index(read(t, path), r.Body)))
	require.NoError(t, err)
	assert.ErrorIs(t, s.Read([]uint64{1}, func(uint64, []byte, *message.Envelope) { t.Error("it was read") }), ErrDamaged)
}

func TestAdditionsAreReadOrRefusedAsNewer(t *testing.T) {
	code := func(c *coder, a, b *string) {
		c.additions(addition{1, *a != "", func(c *coder) { c.text(a) }}, addition{2, *b != "", func(c *coder) { c.text(b) }})
	}
	for _, want := range [][2]string{{"", ""}, {"a", ""}, {"", "b"}, {"a", "b"}} {
		var to coder
		var got [2]string
		code(&to, &want[0], &want[1])
		from := reader(to.data)
		code(&from, &got[0], &got[1])
		require.NoError(t, from.end())
		assert.Equal(t, want, got)
	}
	path := editBolt(t, closedSample(t), func(tx *bolt.Tx) error {
		w, err := newWriter(tx)
		require.NoError(t, err)
		var later coder
		later.definition(new(journal.Definition))
		require.NoError(t, w.definitions.put(keyOf(99), append(later.data, 100, 0)))
		return w.finish()
	})
	_ = requireRefused(t, path, ErrNewerFormat)
}

func TestBranchThatLeadsToItselfIsRefused(t *testing.T) {
	files, _ := usedFile(t, true)
	data := files[""]
	for at := 2 * pageSize; at < len(data); at += pageSize {
		if p := page(data[at:]); p.kind() == branchPage && p.id() == uint64(at/pageSize) {
			native.PutUint64(p[pageHeaderSize+8:], p.id())
		}
	}
	_ = requireRefused(t, fileOf(t, data), ErrDamaged)
}

func TestRootReplacedByALeafIsDamage(t *testing.T) {
	data := read(t, version1Path)
	last, err := readMeta(bytes.NewReader(data), 0) // where its last commit is
	require.NoError(t, err)
	leaf := bytes.Index(data, []byte("message_id")) / pageSize * pageSize
	copy(data[last.root*pageSize+8:], data[leaf+8:leaf+pageSize])
	assert.ErrorContains(t, requireRefused(t, fileOf(t, data), ErrDamaged), "root page")
}

// FuzzRecords reads bytes as each kind of record. Checksums hide the readers
// from random damage, so this goes round them.
func FuzzRecords(f *testing.F) {
	for _, segment := range []int{0, 1} {
		data := read(f, segmentPath(version2Path, segment))[firstFrame:]
		for next := frameAt(data); next != nil; next = frameAt(data) {
			f.Add(next.payload())
			data = data[len(next):]
		}
	}
	editBolt(f, closedSample(f), func(tx *bolt.Tx) error {
		for _, name := range recordBuckets {
			require.NoError(f, tx.Bucket(name).ForEach(func(_, value []byte) error {
				f.Add(bytes.Clone(value[:min(len(value)-checksumSize, pageSize)]))
				return nil
			}))
		}
		return nil
	})
	f.Fuzz(func(t *testing.T, data []byte) {
		requireStable(t, data, (*coder).definition)
		if err := newOverlay().add(append(newFrame(0), data...)); err != nil {
			require.ErrorIs(t, err, errMalformed)
		}
		if _, err := new(writer).merge(readAmended(data[len(data)/4:], data[:len(data)/4]), nil); err != nil {
			require.ErrorIs(t, err, errMalformed)
		}
		var m, again entry
		for block := readBlock(data); block.next(&m); {
			written := readBlock(append(new(blockState).appendHead(nil, &m), m.body...))
			require.True(t, written.next(&again))
			require.NoError(t, written.end())
			require.Equal(t, []any{m.key, m.queue, m.apart, m.priority, m.size(), string(m.body)},
				[]any{again.key, again.queue, again.apart, again.priority, again.size(), string(again.body)})
			requireStable(t, m.label, (*coder).labelOf)
			requireStable(t, m.state, func(c *coder, s *journal.State) { c.state(m.key, s) })
			if err := new(messageReader).add(m.key, &m.content, m.body); err != nil {
				require.ErrorIs(t, err, ErrDamaged)
			}
		}
	})
}

// requireStable checks that what data is read as, if anything, survives being stored.
func requireStable[T any](t *testing.T, data []byte, code func(*coder, *T)) {
	rewrite := func(data []byte) ([]byte, error) {
		var v T
		from, to := reader(data), coder{}
		if code(&from, &v); from.end() != nil {
			return nil, from.err
		}
		code(&to, &v)
		require.NoError(t, to.err)
		return to.data, nil
	}
	once, err := rewrite(data)
	if err != nil {
		require.ErrorIs(t, err, errMalformed)
		return
	}
	twice, err := rewrite(once)
	require.NoError(t, err)
	require.Equal(t, once, twice)
}
