package disk

import (
	"errors"

	bolt "go.etcd.io/bbolt"
)

// bbolt never changes a page in place, so even a removal needs room. The main
// file therefore ends in a tail that is allocated but unused: enough for all
// that is in the log, and a reserve by which a full disk can be drained.

func (m *mainFile) reserve() int64 { return m.leastReserve + m.live()/64 }

// keepReserve does what it can: if the disk is full, admit tells the next publisher.
func (s *store) keepReserve() { _ = s.main.makeRoom(s.need() + s.main.reserve()) }

// giveBackRoom follows a commit that has failed, and may have taken the rest of the disk.
func (s *store) giveBackRoom() {
	s.working.Lock()
	defer s.working.Unlock()
	s.main.trim(s.need() + s.main.reserve())
}

// live is the size of the pages that hold something.
func (m *mainFile) live() int64 { return max(m.used.Load()-m.free.Load(), 0) }

func (m *mainFile) tail() int64 {
	m.sizing.Lock()
	defer m.sizing.Unlock()
	return max(m.allocated-m.used.Load(), 0)
}

// measure follows every change to bbolt's pages.
func (m *mainFile) measure() error {
	return m.db.View(func(tx *bolt.Tx) error {
		stats := m.db.Stats()
		m.used.Store(tx.Size())
		m.free.Store(int64(stats.FreePageN+stats.PendingPageN) * int64(m.db.Info().PageSize))
		return nil
	})
}

// claimTail makes sure of the tail of a file that has just been opened, which
// may be a hole.
func (m *mainFile) claimTail(size int64) {
	m.sizing.Lock()
	defer m.sizing.Unlock()
	m.allocated = m.used.Load()
	if size > m.allocated && m.file.allocate(m.allocated, size) == nil {
		m.allocated = size
	}
}

// makeRoom lengthens the tail to at least that many bytes.
func (m *mainFile) makeRoom(bytes int64) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	m.sizing.Lock()
	defer m.sizing.Unlock()
	used := m.used.Load()
	size, err := m.checkedSize()
	if err != nil {
		return err
	}
	m.allocated = max(min(m.allocated, size), used) // bbolt may have set the size itself
	if used+bytes <= m.allocated {
		return nil
	}
	ahead := used + bytes + min(bytes/4, mostGrowth)
	if err = m.file.allocate(m.allocated, ahead); err == nil {
		m.allocated = ahead
	}
	return err
}

// promise returns nil if there is room for changes of that kind and size.
//
// Free pages do not count as room for messages, since they may lie in gaps that
// are too short for a leaf. But bbolt takes them first, so the tail can serve
// for promise after promise.
func (m *mainFile) promise(d demand, bytes int64) error {
	reserve := m.reserve()
	err := m.makeRoom(bytes + reserve)
	if err == nil || errors.Is(err, ErrDamaged) {
		return err
	}
	leavesHalf, free := m.tail() >= bytes+reserve/2, m.free.Load()
	switch {
	case d == adds && leavesHalf && free >= reserve:
		return nil
	case d == updates && (leavesHalf || free >= 2*bytes+reserve): // they are part of draining, and fit any gap
		return nil
	}
	return err
}

// allowance is what a transaction may do.
type allowance struct {
	bytes   int  // that it can write and spare the reserve
	cramped bool // it must forget marks, for which nobody has made room
	sparing bool // it must also leave what has gone for a sweep
}

// allowance leaves the tail's room to the changes that need it.
func (m *mainFile) allowance(need int64) allowance {
	reserve := m.reserve()
	diskIsFull := m.makeRoom(need+reserve) != nil
	tail, free := m.tail(), m.free.Load()
	bounded := func(bytes int64) int { return int(min(bytes, int64(m.transactionBytes))) }
	switch {
	case !diskIsFull:
		return allowance{bytes: bounded((tail-reserve)/2 + reserve/8 + free/4)}
	case tail >= need+reserve/4:
		return allowance{bytes: bounded(tail / 8), cramped: free < reserve}
	}
	return allowance{bytes: bounded((tail + free) / 4), cramped: true, sparing: true}
}

// trim shortens the tail to at most keep bytes, if it can.
func (m *mainFile) trim(keep int64) {
	m.sizing.Lock()
	defer m.sizing.Unlock()
	want := m.used.Load() + (keep+pageSize-1)/pageSize*pageSize
	if size, err := m.checkedSize(); err == nil && !m.suspect && size > want && m.file.Truncate(want) == nil {
		m.allocated = min(m.allocated, want)
	}
}
