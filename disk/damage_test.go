package disk

import (
	"bytes"
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

var damages = flag.Int("damages", 15, "damaged variants of a file to try, of each kind")

// usedFile returns a file with branches, overflowing pages and free ones.
func usedFile(t *testing.T, closed bool) (data []byte, holds stored) {
	m, path := newModel(1), newPath(t)
	s := newStore(t, path)
	s.db.AllocSize, m.last = 0, 100
	require.NoError(t, s.Commit(stored{definitions: sample().definitions}.changes()))
	for range 6 {
		require.NoError(t, s.Commit(m.commit(100, 2)))
	}
	s.written = closed
	require.NoError(t, s.Close())
	holds, err := load(path)
	require.NoError(t, err)
	return read(t, path), holds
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
			tried, refused := 0, 0
			for ; tried < *damages || refused == 0; tried++ {
				require.Less(t, tried-*damages, 1000, "%s is never noticed", kind.name)
				damaged := kind.damage(bytes.Clone(whole))
				require.NoError(t, os.WriteFile(path, damaged, 0o600))
				if err := useAfterLoading(t, path, holds); err != nil {
					refused++
					require.ErrorIs(t, err, ErrDamaged, kind.name)
					require.True(t, bytes.Equal(damaged, read(t, path)), "%s: the file has changed", kind.name)
				}
			}
			t.Logf("%s: %d of %d refused", kind.name, refused, tried)
		}
	}
}

// useAfterLoading checks that a file which loads is whole, and stays so when it is written to.
func useAfterLoading(t *testing.T, path string, holds stored) error {
	s, err := openStore(path)
	if err != nil {
		return err
	}
	got, err := loadFrom(s)
	if err != nil {
		return errors.Join(err, s.Close())
	}
	s.db.NoSync = true
	r := journal.Record{Key: 1 << 50, Content: 1 << 50, Body: make([]byte, 50*pageSize), Envelope: &message.Envelope{}}
	require.NoError(t, s.Commit([]journal.Change{{Op: journal.PutMessage, Record: r}}))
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
		"no tally":      dropFirst(headerBucket),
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
			return tx.Bucket(definitionsBucket).Put(key, seal(key, c.data, 0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			_ = requireRefused(t, editBolt(t, fileOf(t, read(t, fixturePath)), edit), ErrDamaged)
		})
	}
}

func TestBranchThatLeadsToItselfIsRefused(t *testing.T) {
	data, _ := usedFile(t, true)
	for at := 2 * pageSize; at < len(data); at += pageSize {
		if p := page(data[at:]); p.kind() == branchPage && p.id() == uint64(at/pageSize) {
			native.PutUint64(p[pageHeaderSize+8:], p.id())
		}
	}
	_ = requireRefused(t, fileOf(t, data), ErrDamaged)
}

func TestRootReplacedByALeafIsDamage(t *testing.T) {
	data := read(t, fixturePath)
	last, err := readMeta(bytes.NewReader(data), 0) // where its last commit is
	require.NoError(t, err)
	leaf := bytes.Index(data, []byte("message_id")) / pageSize * pageSize
	copy(data[last.root*pageSize+8:], data[leaf+8:leaf+pageSize])
	assert.ErrorContains(t, requireRefused(t, fileOf(t, data), ErrDamaged), "root page")
}

// FuzzRecords reads bytes as each kind of record. Checksums hide the readers
// from random damage, so this goes round them.
func FuzzRecords(f *testing.F) {
	editBolt(f, fileOf(f, read(f, fixturePath)), func(tx *bolt.Tx) error {
		for _, name := range buckets {
			require.NoError(f, tx.Bucket(name).ForEach(func(_, value []byte) error {
				f.Add(bytes.Clone(value[:min(len(value)-checksumSize, pageSize)]))
				return nil
			}))
		}
		return nil
	})
	f.Fuzz(func(t *testing.T, data []byte) {
		requireStable(t, data, (*coder).definition)
		l := loader{labels: make(map[string]*message.Envelope)}
		var m, again entry
		for block := readBlock(data); block.next(&m); {
			written := readBlock(append(new(blockState).appendHead(nil, &m), m.body...))
			require.True(t, written.next(&again))
			require.NoError(t, written.end())
			require.Equal(t, []any{m.key, m.queue, m.apart, m.priority, m.size(), string(m.body)},
				[]any{again.key, again.queue, again.apart, again.priority, again.size(), string(again.body)})
			requireStable(t, m.label, (*coder).labelOf)
			requireStable(t, m.state, func(c *coder, s *journal.State) { c.state(m.key, s) })
			m.apart = 0
			if err := l.message(&m, new(journal.Record)); err != nil {
				require.ErrorIs(t, err, errMalformed)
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
