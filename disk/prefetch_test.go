package disk

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

// hintedFile gathers what it is asked to prefetch.
type hintedFile struct {
	file
	data []byte
}

func (f *hintedFile) prefetch(at, size int64) {
	part := make([]byte, size)
	_, _ = f.ReadAt(part, at)
	f.data = append(f.data, part...)
}

func TestReadPrefetchesItsMessagesAndLittleElse(t *testing.T) {
	s, _ := newStoreOn(t, newPath(t), unsyncedFiles{}, unhurried)
	keys := keysUpTo(10_000) // which take two levels of branches
	tagged := func(key uint64) []byte { return append([]byte("key "), keyOf(key)...) }
	commitEach(t, s, keys, func(key uint64) journal.Change {
		r := plain(key, 1000)
		copy(r.Body, tagged(key))
		return put(r)
	})
	require.NoError(t, s.flush())

	hinted, wanted := &hintedFile{file: s.main.file}, shuffled(keys)[:30]
	s.main.file = hinted
	require.NoError(t, s.Read(wanted, func(uint64, []byte, *message.Envelope) {}))
	assert.LessOrEqual(t, len(hinted.data), len(wanted)*64<<10)
	missed := slices.DeleteFunc(slices.Clone(wanted), func(key uint64) bool { return bytes.Contains(hinted.data, tagged(key)) })
	assert.Less(t, len(missed), len(wanted)/10, "only the last leaf of a transaction is longer than most")
}
