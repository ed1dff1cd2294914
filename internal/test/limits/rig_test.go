package limits

import (
	"flag"
	"log/slog"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
)

var large = flag.Bool("large", false, "also try the limits that take gigabytes to reach")

var quiet = warren.WithLogger(slog.New(slog.DiscardHandler))

const kiB, miB = 1 << 10, 1 << 20

func needsLarge(t *testing.T) {
	if !*large {
		t.Skip("needs -large")
	}
}

// newBroker has a queue named "q".
func newBroker(t *testing.T) *warren.Broker { return withQueue(t, warren.New(quiet)) }

func withQueue(t *testing.T, b *warren.Broker) *warren.Broker {
	t.Cleanup(func() { assert.NoError(t, b.Close()) })
	require.NoError(t, b.Declare(t.Context(), warren.Queue{Name: "q"}))
	return b
}

// onBoth gives test a broker in memory and one on disk, and a way to read it back.
func onBoth(t *testing.T, test func(t *testing.T, b *warren.Broker, reopened func() *warren.Broker)) {
	t.Run("memory", func(t *testing.T) {
		b := newBroker(t)
		test(t, b, func() *warren.Broker { return b })
	})
	t.Run("disk", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "warren.db")
		open := func() *warren.Broker {
			b, err := disk.Open(path, quiet)
			require.NoError(t, err)
			return withQueue(t, b)
		}
		b := open()
		test(t, b, func() *warren.Broker {
			require.NoError(t, b.Close())
			return open()
		})
	})
}

// allocatesUnder counts for the whole process, so no test here is parallel.
func allocatesUnder(t *testing.T, most uint64, f func()) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, most, "bytes allocated")
}

// refuses also wants an error that is short, however long the input.
func refuses(t *testing.T, target error, what string, call func() error) {
	t.Helper()
	var err error
	allocatesUnder(t, miB, func() { err = call() })
	if assert.ErrorIs(t, err, target, what) {
		assert.Less(t, len(err.Error()), 2*kiB, what)
	}
}

// nested returns a value that, in a table, is nested this deep.
func nested(depth int) (value any) {
	value = true
	for range depth - 1 {
		value = []any{value}
	}
	return value
}
