package disk

import (
	"errors"
	"runtime/debug"
	"sync"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/warren/warren"
)

// mainFile is the bbolt database. One goroutine at a time may change it, while
// any may call view and makeRoom.
type mainFile struct {
	files fileSystem
	path  string
	tuning

	mu     sync.RWMutex // locked to replace db and file, and read-locked to use them
	db     *bolt.DB
	file   file
	absent error // why db is nil

	suspect bool  // a write has failed, so it must be reopened before the next
	mapSize int64 // the least that bbolt is asked to map

	// The file is bbolt's pages, some of them free, and then a tail of allocated room.
	used, free atomic.Int64
	sizing     sync.Mutex
	allocated  int64

	lookups        atomic.Int64 // in bbolt's memory map, since touch last asked
	othersResident atomic.Int64 // of the process's mapped files, with this one's pages released

	backups backups
}

func openBolt(files fileSystem, path string, readOnly bool, mapSize int64) (*bolt.DB, error) {
	db, err := files.openBolt(path, &bolt.Options{
		ReadOnly: readOnly, Timeout: lockWait, PageSize: pageSize, FreelistType: bolt.FreelistMapType, InitialMmapSize: int(mapSize),
		// Writing the list of free pages at each commit would cost more, the more
		// there are. updateLast writes it, and after a crash bbolt works it out.
		NoFreelistSync: true,
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, errLocked
	}
	if err == nil {
		db.AllocSize = 0 // what bbolt adds ahead is a hole, with no room on the disk behind it
	}
	return db, err
}

// reopen opens the file, after closing it and calling between if that is not nil.
func (m *mainFile) reopen(between func() error) error {
	m.backups.hurry()
	m.mu.Lock()
	defer m.mu.Unlock()
	if errors.Is(m.absent, warren.ErrClosed) { // under a backup that was just starting
		return m.absent
	}
	err := m.closeLocked()
	if err == nil && between != nil {
		err = between()
	}
	m.absent = m.openLocked()
	m.suspect = m.absent != nil
	return errors.Join(err, m.absent)
}

// mend reopens the file if a failure has put it in doubt, or has left it closed.
func (m *mainFile) mend() error {
	if !m.suspect {
		return nil
	}
	return m.reopen(nil)
}

func (m *mainFile) openLocked() (err error) {
	if m.file, err = m.files.open(m.path); err != nil {
		return err
	}
	size, err := sizeOf(m.file)
	if err != nil {
		return err
	}
	if size < m.used.Load() {
		return errCutShort
	}
	// What this process or the last left unsynced must be on disk before bbolt
	// builds on it.
	settleErr := errors.Join(settleMetas(m.file), m.files.syncDirectory(m.path))
	if m.db, err = openBolt(m.files, m.path, false, m.mapSize); err != nil {
		return err
	}
	if err := m.measure(); err != nil {
		return err
	}
	releasePages(m.db.Info().Data, m.used.Load()) // after a crash bbolt has read them all
	m.claimTail(size)
	return settleErr
}

var errCutShort = damaged("it was cut short while it was open")

func (m *mainFile) close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.absent = warren.ErrClosed
	return m.closeLocked()
}

func (m *mainFile) closeLocked() (err error) {
	if m.db != nil {
		err = m.db.Close()
	}
	if m.file != nil {
		err = errors.Join(err, m.file.Close())
	}
	m.db, m.file = nil, nil
	return err
}

// checkedSize returns the file's size. The caller holds mu.
func (m *mainFile) checkedSize() (int64, error) {
	if m.db == nil {
		return 0, m.absent
	}
	used := m.used.Load()
	size, err := sizeOf(m.file)
	if err == nil && size < used {
		err = errCutShort
	}
	return size, err
}

func (m *mainFile) begin(write bool) (*bolt.Tx, error) {
	// A fault in Begin could not be recovered from: it would keep bbolt's locks.
	if _, err := m.checkedSize(); err != nil {
		return nil, err
	}
	return m.db.Begin(write)
}

// guarded runs work and ends tx. A file that has become unreadable under its
// memory map is an error and not a crash.
func guarded(tx *bolt.Tx, work func(*bolt.Tx) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged("reading it failed: %v", cause)
		}
		_ = tx.Rollback() // which fails only if it has ended
	}()
	return work(tx)
}

func (m *mainFile) view(read func(*bolt.Tx) error) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	tx, err := m.begin(false)
	if err != nil {
		return err
	}
	return guarded(tx, read)
}

// update runs one transaction.
func (m *mainFile) update(change func(*writer) error) error {
	if err := m.mend(); err != nil {
		return err
	}
	tx, err := m.begin(true)
	if err != nil {
		return err
	}
	err = guarded(tx, func(tx *bolt.Tx) error {
		w, err := newWriter(tx)
		if err != nil {
			return err
		}
		w.lookedUp = func() { m.touch(tx, 1) }
		if err := change(w); err != nil {
			return err
		}
		if err := w.finish(); err != nil {
			return err
		}
		m.suspect = true
		return m.files.commit(tx)
	})
	if err != nil {
		return err
	}
	m.suspect = false
	return m.measure()
}

func noChange(*writer) error { return nil }

// updateLast is update for the last transaction before closing. It stores the
// list of free pages, if there is room, which makes the next opening quicker.
func (m *mainFile) updateLast(change func(*writer) error) error {
	const idSize = 8
	list := m.free.Load()/pageSize*idSize + 4*pageSize
	fits := m.makeRoom(list) == nil && m.tail() >= list
	return m.update(func(w *writer) error {
		w.tx.DB().NoFreelistSync = !fits
		return change(w)
	})
}

// touch counts lookups in bbolt's memory map, and releases the pages that they
// have brought in once those are many. Or else the process would seem to hold as
// much memory as the file is large. How many one lookup brings depends on the
// kernel, so it is asked.
func (m *mainFile) touch(tx *bolt.Tx, lookups int) {
	const askAfter = 64
	if m.lookups.Add(int64(lookups)) < askAfter || tx.Size() <= m.mostMapped {
		return
	}
	m.lookups.Store(0)
	resident := residentFileBytes()
	if resident > m.othersResident.Load()+m.mostMapped {
		releasePages(tx.DB().Info().Data, tx.Size())
		m.othersResident.Store(residentFileBytes())
	} else if resident < m.othersResident.Load() {
		m.othersResident.Store(resident)
	}
}
