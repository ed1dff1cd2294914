//go:build !linux

package disk

func (f osFile) syncData() error            { return f.Sync() }
func (f osFile) allocate(_, to int64) error { return f.appendZeros(to) }

func (osFile) prefetch(_, _ int64) {}

func residentFileBytes() int64    { return 0 }
func releasePages(uintptr, int64) {}
func isMountPoint(string) bool    { return false }
