package disk

import "time"

// maintain runs checkpoints and shrinks the files, until the store closes. It
// sets no timer while there is nothing to do.
func (s *store) maintain() {
	const longestWait = time.Minute
	var due <-chan time.Time
	wait := s.segmentAge
	for {
		changed, aged := s.changed, false
		if due != nil {
			changed = nil
		}
		select {
		case <-s.closing:
			return
		case <-changed:
			due = time.After(wait)
			continue
		case <-due:
			due, aged = nil, true
		case <-s.urgent:
		}
		if err := s.tidy(aged); err != nil { // which the next Commit meets and reports
			wait = min(2*wait, longestWait)
		} else {
			wait = s.segmentAge
		}
		if !aged || !s.isIdle() { // the last round is one that trims
			signal(s.changed)
		}
	}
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
	s.working.Lock()
	more := s.shrinkStep()
	s.working.Unlock()
	if more {
		signal(s.urgent)
	} else if aged {
		s.trimIfIdle()
	}
	return nil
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
		s.shrinkAtOnce()
		s.working.Unlock()
		s.log.regrow()
	}
}

// trimLog reports false if the log is in use. The caller holds committing.
func (s *store) trimLog(size int64) bool {
	s.noting.Lock()
	defer s.noting.Unlock()
	idle := s.isIdle() && s.log.isEmpty()
	if idle {
		s.log.trim(size)
	}
	return idle
}
