package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func (f osFile) syncData() error {
	return f.call("fdatasync", unix.Fdatasync)
}

func (f osFile) allocate(from, to int64) error {
	err := f.call("fallocate", func(fd int) error { return unix.Fallocate(fd, 0, from, to-from) })
	if errors.Is(err, errors.ErrUnsupported) {
		return f.appendZeros(to)
	}
	return err
}

func (f osFile) call(name string, call func(fd int) error) error {
	for {
		switch err := call(int(f.Fd())); err {
		case nil:
			return nil
		case unix.EINTR:
		default:
			return &fs.PathError{Op: name, Path: f.Name(), Err: err}
		}
	}
}

// residentFileBytes is how much of the process's resident memory is mapped files,
// or zero if the kernel does not say.
func residentFileBytes() int64 {
	var size, resident, shared int64
	pages, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(pages), &size, &resident, &shared)
	return shared * int64(os.Getpagesize())
}

// releasePages takes the pages of a mapped file out of the process's resident
// memory. They stay in the kernel's cache.
func releasePages(address uintptr, size int64) {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, address, uintptr(size), unix.MADV_DONTNEED)
}

func (f osFile) prefetch(at, size int64) { _ = unix.Fadvise(int(f.Fd()), at, size, unix.FADV_WILLNEED) }

// isMountPoint reports false if the kernel cannot tell.
func isMountPoint(path string) bool {
	var info unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, path, 0, 0, &info) == nil && info.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
