package disk

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
)

// store implements [journal.Store]. A change goes to the log, and to an overlay in
// memory. A checkpoint later moves the overlay to the main file, which is bbolt's.
//
// Locks are taken in the order of the fields.
type store struct {
	tuning
	log   *writeLog
	main  *mainFile
	found *inspection // until Load has succeeded

	// committing and noting are held from a frame's write until it is in the
	// overlay. Both are needed to change segments.
	committing sync.Mutex
	noting     sync.Mutex

	// working is held to change the main file.
	working   sync.Mutex
	failing   atomic.Bool // the last checkpoint failed
	halvings  int         // of a transaction's size, after failures
	sweeping  sweeping
	shrinking shrinking

	mu       sync.RWMutex
	active   *overlay           // of the log's active segment
	frozen   *overlay           // of the other, until it is in the main file
	progress checkpointProgress // changed under working too

	maintenance maintenance
	closing     chan struct{}
	closeOnce   sync.Once
	background  sync.WaitGroup
}

// tuning holds the sizes that tests scale down.
type tuning struct {
	// A checkpoint starts when the active segment reaches any of these three.
	segmentBytes   int
	segmentChanges int
	segmentAge     time.Duration // zero: there is no maintenance in the background

	transactionBytes int   // about the most that one bbolt transaction writes
	leastReserve     int64 // see mainFile.reserve
	mostMapped       int64 // see mainFile.touch
}

var defaults = tuning{
	segmentBytes: 4 << 20, segmentChanges: 1 << 16, segmentAge: time.Second,
	transactionBytes: 4 << 20, leastReserve: 512 << 10, mostMapped: 256 << 20,
}

// openStore locks a store and finds out what it is. It changes nothing that was there.
func openStore(path string, files fileSystem, t tuning) (*store, error) {
	path, err := resolve(path)
	if err != nil {
		return nil, err
	}
	log, err := openLog(files, path)
	if err != nil {
		return nil, err
	}
	found, err := inspect(files, path, log)
	if err != nil {
		return nil, errors.Join(err, log.close(false))
	}
	s := &store{
		tuning: t, log: log, main: &mainFile{files: files, path: path, tuning: t}, found: found,
		active: newOverlay(), closing: make(chan struct{}),
	}
	switch len(found.overlays) {
	case 1:
		s.active = found.overlays[0]
	case 2:
		s.frozen, s.active = found.overlays[0], found.overlays[1]
	}
	return s, nil
}

func (s *store) isClosing() bool {
	select {
	case <-s.closing:
		return true
	default:
		return false
	}
}

func (s *store) overlays() (active, frozen *overlay) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.active, s.frozen
}

func (s *store) isFrozen(o *overlay) bool {
	_, frozen := s.overlays()
	return frozen == o
}

func (s *store) isFull() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.fullness() >= 1
}

// fullness is that of the active segment. The caller holds mu.
func (s *store) fullness() float64 {
	return max(float64(s.active.bytes)/float64(s.segmentBytes), float64(s.active.changes)/float64(s.segmentChanges))
}

// isIdle reports whether the main file has everything.
func (s *store) isIdle() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.frozen == nil && s.active.bytes == 0
}

// need is the room that the log's changes will take in the main file.
func (s *store) need() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.frozen != nil {
		return s.active.need + s.frozen.need
	}
	return s.active.need
}

// Close leaves one file. If it fails it leaves the log too, as a crash would.
func (s *store) Close() error {
	err := warren.ErrClosed
	s.closeOnce.Do(func() {
		s.stop()
		if s.found != nil {
			err = errors.Join(s.found.close(), s.release(false))
			return
		}
		err = s.writeError(s.detachLog())
		err = errors.Join(err, s.release(err == nil))
	})
	return err
}

// stop refuses further calls, and waits for the work in the background.
func (s *store) stop() {
	s.committing.Lock()
	s.working.Lock() // under which a backup starts
	close(s.closing)
	s.working.Unlock()
	s.committing.Unlock()
	s.maintenance.setWait(0)
	s.background.Wait()
}

func (s *store) release(logIsSpent bool) error {
	s.working.Lock()
	defer s.working.Unlock()
	s.abandonCopy()
	return errors.Join(s.main.close(), s.log.close(logIsSpent))
}

// detachLog moves everything to the main file, and marks that as whole by itself.
func (s *store) detachLog() error {
	if err := s.flush(); err != nil {
		return err
	}
	if s.main.live() <= int64(s.transactionBytes) { // so that it is quick
		s.shrinkAtOnce()
	}
	s.working.Lock()
	defer s.working.Unlock()
	if err := s.main.updateLast(func(w *writer) error { return w.setLog(logPosition{}) }); err != nil {
		return err
	}
	// The next opening may need the reserve, but a small file needs little.
	s.main.trim(min(s.main.reserve(), 4*s.main.live()))
	return nil
}
