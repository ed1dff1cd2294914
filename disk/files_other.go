//go:build !linux

package disk

func (f osFile) syncData() error            { return f.Sync() }
func (f osFile) allocate(_, to int64) error { return f.appendZeros(to) }

func releasePages(uintptr, int64) {}
