package disk

import (
	"errors"
	"maps"
	"slices"
)

// start makes the first writes to a store that Load has found sound. A crash at
// any point leaves files that inspect accepts.
//
// copies counts the references to contents, if the file is of version 1.
func (s *store) start(copies map[uint64]int) error {
	found := s.found
	if err := found.close(); err != nil {
		return err
	}
	_ = s.main.files.remove(copyPath(s.main.path)) // which a crash while shrinking leaves
	var err error
	switch {
	case found.isNew:
		err = s.create()
	case found.log != nil:
		err = s.resume(found.log)
	default:
		err = s.attachLog(found.tally, copies)
	}
	if err != nil {
		return err
	}
	for _, segment := range s.log.segments() {
		// After a crash, whoever can open the main file needs the log too. Only
		// root can give a file away, so this is done as far as it is allowed.
		_ = copyAccess(s.main.path, segment.file)
	}
	s.keepReserve()
	s.found = nil
	s.maintenance.setWait(s.segmentAge)
	s.tidySoon()
	return nil
}

// create starts the log before the main file, so that a crash cannot leave the
// first pages of that with nothing to say what they are.
func (s *store) create() error {
	f, err := s.main.files.open(s.main.path)
	if err != nil {
		return err
	}
	if err := errors.Join(f.Truncate(0), f.syncData(), f.Close()); err != nil {
		return err
	}
	if err := s.log.start(tally{}); err != nil {
		return err
	}
	if err := s.main.reopen(nil); err != nil {
		return err
	}
	return s.main.update(s.nameLog)
}

func (s *store) nameLog(w *writer) error { return w.setLog(logPosition{s.log.id, s.log.next}) }

// resume goes on with the log that a crash has left.
func (s *store) resume(found *foundLog) error {
	if err := s.main.reopen(nil); err != nil {
		return err
	}
	return s.log.resume(found)
}

// attachLog gives a closed file a new log. The same transaction takes a file of
// version 1 to this version: its records stay as they are, and it gains only
// two buckets and the counts of shared contents.
func (s *store) attachLog(records tally, copies map[uint64]int) error {
	if err := s.main.reopen(nil); err != nil {
		return err
	}
	if s.log.start(records) != nil {
		// The disk may be full, and then the main file's reserve has to make way.
		s.main.trim(max(s.main.tail()-3*smallSegment, 0))
		if err := s.log.start(records); err != nil {
			return err
		}
	}
	return s.main.update(func(w *writer) error {
		for _, key := range slices.Sorted(maps.Keys(copies)) {
			if err := w.setCopies(key, copies[key]); err != nil {
				return err
			}
		}
		return s.nameLog(w)
	})
}
