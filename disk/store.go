package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/warren/warren/internal/compact"
)

// store implements [journal.Store].
type store struct {
	db     *bolt.DB
	file   *os.File // bbolt's own
	size   int64    // of the file before the last commit
	path   string
	tally  tally
	copies compact.Map[uint64, int] // how many messages refer to each content that is kept apart
	// written is set while the last commit is this store's own, and succeeded.
	written bool
}

// lockWait outlasts the moment for which a starting child process, or another
// opener's inspection of a small file, holds the lock.
const lockWait = 300 * time.Millisecond

func openStore(path string) (*store, error) {
	err := inspect(path)
	if err == errUnfinished {
		err = os.Truncate(path, 0)
	}
	if err != nil {
		return nil, err
	}
	s := &store{path: path}
	s.db, err = openBolt(path, bolt.Options{
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			s.file, err = os.OpenFile(name, flag, mode)
			return s.file, err
		},
		PageSize:     pageSize,
		FreelistType: bolt.FreelistMapType,
		// Writing the list of free pages at each commit would cost more, the
		// more there are. Close writes it, and after a crash bbolt works it out.
		NoFreelistSync: true,
	})
	if err != nil {
		return nil, err
	}
	var blank bool
	err = s.transact(false, func(tx *bolt.Tx) error {
		blank = isBlank(tx)
		return checkLayout(tx) // again, since the lock was free for a moment
	})
	if blank {
		err = s.create()
	}
	if err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	return s, nil
}

func openBolt(path string, options bolt.Options) (*bolt.DB, error) {
	options.Timeout, options.NoStatistics = lockWait, true
	db, err := bolt.Open(path, 0o600, &options)
	if errors.Is(err, bolterrors.ErrTimeout) {
		err = fmt.Errorf("%w by another broker, in this process or another; close that one first", ErrInUse)
	}
	return db, err
}

// create writes the layout last, so that a crash before it leaves a blank file
// for which all of this is done again.
func (s *store) create() error {
	if err := syncDirectory(s.path); err != nil {
		return err
	}
	return s.transact(true, writeLayout)
}

// syncDirectory makes a new file's name survive a power cut.
func syncDirectory(path string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a directory
	}
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}

// transact is bbolt's View or Update, except that a file which has become
// unreadable under its memory map is an error and not a crash.
func (s *store) transact(write bool, work func(*bolt.Tx) error) (err error) {
	// A fault in Begin could not be recovered from: it would keep bbolt's locks.
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	if info.Size() < s.size {
		return damaged("it was cut short while it was open")
	}
	s.size = info.Size()
	tx, err := s.db.Begin(write)
	if err != nil {
		return err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged("reading it failed: %v", cause)
		}
		_ = tx.Rollback() // which fails only if it has ended
	}()
	if err := work(tx); err != nil || !write {
		return err
	}
	return tx.Commit()
}

func (s *store) Close() (err error) {
	if s.written {
		s.db.NoFreelistSync = false
		err = s.transact(true, func(*bolt.Tx) error { return nil })
	}
	return errors.Join(err, s.db.Close())
}
