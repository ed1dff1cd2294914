package disk

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/message"
)

func TestFileThatIsMountedByItselfIsRefused(t *testing.T) {
	onVolume, inContainer := fileOf(t, read(t, version1Path)), fileOf(t, nil)
	if err := syscall.Mount(onVolume, inContainer, "", syscall.MS_BIND, ""); err != nil {
		t.Skip("it cannot mount: ", err)
	}
	defer func() { require.NoError(t, syscall.Unmount(inContainer, syscall.MNT_DETACH)) }()
	assert.ErrorContains(t, requireRefused(t, inContainer, warren.ErrInvalid), "mount its directory")
}

func TestReadingLeavesLittleOfTheFileResident(t *testing.T) {
	sizes := unhurried
	sizes.mostMapped = 2 << 20
	s, _ := newStoreOn(t, newPath(t), unsyncedFiles{}, sizes)
	keys := fill(t, s, 50_000, 1000)
	require.NoError(t, s.main.reopen(nil))
	before := residentFileBytes()
	require.NotZero(t, before)
	require.NoError(t, s.Read(keys, func(uint64, []byte, *message.Envelope) {}))
	assert.Less(t, residentFileBytes()-before, s.main.used.Load()/3)
}
