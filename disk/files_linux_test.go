package disk

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestFileThatIsMountedByItselfIsRefused(t *testing.T) {
	onVolume, inContainer := fileOf(t, read(t, version1Path)), fileOf(t, nil)
	if err := syscall.Mount(onVolume, inContainer, "", syscall.MS_BIND, ""); err != nil {
		t.Skip("it cannot mount: ", err)
	}
	defer func() { require.NoError(t, syscall.Unmount(inContainer, syscall.MNT_DETACH)) }()
	assert.ErrorContains(t, requireRefused(t, inContainer, warren.ErrInvalid), "mount its directory")
}
