package disk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	bolt "go.etcd.io/bbolt"
)

// fileSystem is every way in which a store changes its disk, so that tests can
// fill the disk, fail a sync or cut the power.
type fileSystem interface {
	// open opens a file for reading and writing, and creates it if need be.
	open(path string) (file, error)
	rename(from, to string) error
	remove(path string) error
	// syncDirectory makes the names in path's directory survive a power cut.
	syncDirectory(path string) error

	// bbolt writes to its file in these two.
	openBolt(path string, options *bolt.Options) (*bolt.DB, error)
	commit(tx *bolt.Tx) error
}

type file interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Name() string
	Stat() (fs.FileInfo, error)
	Truncate(size int64) error
	Chmod(mode fs.FileMode) error
	Chown(user, group int) error

	// syncData is fdatasync.
	syncData() error
	// allocate gives the file room on the disk between two offsets, and lengthens
	// it if need be. It changes no byte, so others may be writing.
	allocate(from, to int64) error
	// prefetch asks the kernel to start reading, and does not wait.
	prefetch(at, size int64)
	// tryLock reports whether it got the file's lock, which Close gives up.
	tryLock() (bool, error)
}

const fileMode = 0o600

type osFiles struct{}

func (osFiles) open(path string) (file, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

func (osFiles) rename(from, to string) error { return os.Rename(from, to) }
func (osFiles) remove(path string) error     { return os.Remove(path) }
func (osFiles) commit(tx *bolt.Tx) error     { return tx.Commit() }

func (osFiles) openBolt(path string, options *bolt.Options) (*bolt.DB, error) {
	return bolt.Open(path, fileMode, options)
}

func (osFiles) syncDirectory(path string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a directory
	}
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}

type osFile struct{ *os.File }

var zeros [64 << 10]byte

// appendZeros lengthens f to size. Appending cannot overwrite another's write.
func (f osFile) appendZeros(size int64) error {
	end, err := os.OpenFile(f.Name(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer end.Close()
	have, err := sizeOf(f)
	for ; have < size && err == nil; have += int64(len(zeros)) {
		_, err = end.Write(zeros[:min(size-have, int64(len(zeros)))])
	}
	return err
}

func sizeOf(f file) (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// copyAccess lets those who may use the file at path use f too.
func copyAccess(path string, f file) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return errors.Join(copyOwner(info, f), f.Chmod(info.Mode().Perm()))
}

// closeFile closes f and, unless it is to be kept, removes it.
func closeFile(files fileSystem, f file, keep bool) error {
	switch {
	case keep:
		return f.Close()
	case runtime.GOOS == "windows": // it cannot remove an open file
		return errors.Join(f.Close(), files.remove(f.Name()))
	}
	return errors.Join(files.remove(f.Name()), f.Close())
}
