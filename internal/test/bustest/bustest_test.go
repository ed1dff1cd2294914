package bustest_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
	"github.com/warren/warren/internal/test/bustest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMemory(t *testing.T) {
	bustest.Run(t, func(_ *testing.T, opts ...warren.Option) warren.Bus { return warren.New(opts...) })
}

func TestDisk(t *testing.T) {
	bustest.Run(t, func(t *testing.T, opts ...warren.Option) warren.Bus {
		b, err := disk.Open(filepath.Join(t.TempDir(), "warren.db"), opts...)
		require.NoError(t, err)
		return b
	})
}
