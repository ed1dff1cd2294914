package disk

import (
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/windows"
)

func (f osFile) tryLock() (bool, error) {
	// A lock also bars reads, so it is on a byte that no file reaches.
	at := &windows.Overlapped{OffsetHigh: math.MaxInt32}
	err := windows.LockFileEx(windows.Handle(f.Fd()), windows.LOCKFILE_EXCLUSIVE_LOCK|windows.LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, at)
	if err == windows.ERROR_LOCK_VIOLATION {
		return false, nil
	}
	return err == nil, os.NewSyscallError("LockFileEx", err)
}

func copyOwner(fs.FileInfo, file) error { return nil }
