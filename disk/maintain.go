package disk

import (
	"sync"
	"time"
)

// maintenance schedules rounds of checkpoints, sweeping and shrinking. While there is
// nothing to do it has no goroutine and no timer.
type maintenance struct {
	mu           sync.Mutex    // a leaf
	wait         time.Duration // before an aged round; zero: it has not started, or has stopped
	timer        *time.Timer   // nil unless it is set
	aged, urgent bool          // why a round is wanted
	running      bool
}

func (m *maintenance) setWait(wait time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wait = wait
	if wait == 0 && m.timer != nil {
		m.timer.Stop()
	}
}

// tidySoon asks for a round once the changes have aged.
func (s *store) tidySoon() {
	m := &s.maintenance
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.timer != nil || m.wait == 0 {
		return
	}
	m.timer = time.AfterFunc(m.wait, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.timer, m.aged = nil, true
		s.startMaintaining()
	})
}

func (s *store) tidyNow() {
	m := &s.maintenance
	m.mu.Lock()
	defer m.mu.Unlock()
	m.urgent = true
	s.startMaintaining()
}

// startMaintaining runs under maintenance.mu.
func (s *store) startMaintaining() {
	if m := &s.maintenance; !m.running && m.wait > 0 {
		m.running = true
		s.background.Go(s.maintain)
	}
}

func (s *store) maintain() {
	const longestWait = time.Minute
	m := &s.maintenance
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.wait > 0 && (m.aged || m.urgent) {
		aged := m.aged
		m.aged, m.urgent = false, false
		m.mu.Unlock()
		err := s.tidy(aged)
		if !aged || err != nil || !s.isIdle() { // the last round is one that trims
			s.tidySoon()
		}
		m.mu.Lock()
		if err != nil { // which the next Commit meets and reports
			m.wait = min(2*m.wait, longestWait)
		} else {
			m.wait = min(m.wait, s.segmentAge)
		}
	}
	m.running = false
}

// tidy does one round of maintenance.
func (s *store) tidy(aged bool) error {
	if _, frozen := s.overlays(); frozen == nil { // or else a commit has just frozen one
		s.committing.Lock()
		s.freeze()
		s.committing.Unlock()
	}
	if err := s.checkpoint(); err != nil {
		return err
	}
	more, owed := s.sweepStep()
	if owed {
		s.tidySoon() // to see whether there is room
	}
	if more || s.shrinkStep() {
		s.tidyNow()
	} else if aged {
		s.trimIfIdle()
	}
	return s.mend()
}

func (s *store) mend() error {
	s.working.Lock()
	defer s.working.Unlock()
	return s.main.mend()
}

// trimIfIdle gives back the room that a burst of commits has taken.
func (s *store) trimIfIdle() {
	if !s.isIdle() {
		return
	}
	s.committing.Lock()
	defer s.committing.Unlock()
	if !s.trimLog(smallSegment) {
		return
	}
	s.working.Lock()
	s.main.trim(s.main.reserve())
	// An emptied file that has failed to shrink may have found the disk full to
	// the last page. Its copy fits in the log's room.
	stuck := s.shouldShrink() && s.shrinking.hasFailed() && s.main.live() <= smallSegment
	s.working.Unlock()
	if stuck && s.trimLog(pageSize) {
		s.working.Lock()
		s.shrinking.retryAt = time.Time{}
		s.working.Unlock()
		s.shrinkAtOnce()
		s.log.regrow()
	}
}

// trimLog reports false if the log is in use. The caller holds committing.
func (s *store) trimLog(size int64) bool {
	// Should the newer meta page rot, the older must not ask for frames that are gone.
	if !s.isIdle() || s.log.isLargerThan(size) && s.repeatMeta() != nil {
		return false
	}
	s.noting.Lock()
	defer s.noting.Unlock()
	idle := s.isIdle() && s.log.isEmpty()
	if idle {
		s.log.trim(size)
	}
	return idle
}

func (s *store) repeatMeta() error {
	s.working.Lock()
	defer s.working.Unlock()
	return s.main.update(noChange)
}
