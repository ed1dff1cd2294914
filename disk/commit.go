package disk

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/journal"
)

func (s *store) Commit(changes []journal.Change) error {
	s.committing.Lock()
	defer s.committing.Unlock()
	if s.isClosing() {
		return s.writeError(warren.ErrClosed)
	}
	err := s.commit(changes)
	if err != nil {
		s.giveBackRoom()
		s.tidySoon()
	}
	return s.writeError(err)
}

func (s *store) writeError(err error) error {
	if err != nil {
		return fmt.Errorf("writing %q: %w", s.main.path, err)
	}
	return nil
}

func (s *store) commit(changes []journal.Change) error {
	f, err := encode(changes)
	if err != nil {
		return err
	}
	demand := demandOf(changes)
	if err := s.admit(demand, len(f)); err != nil {
		return err
	}
	err = s.writeFrame(f)
	if errors.Is(err, errLogFull) && demand == removes && len(changes) > 1 {
		// The disk is full, and these are more than the log can hold at once.
		half := len(changes) / 2
		if err = s.commit(changes[:half]); err == nil {
			err = s.commit(changes[half:])
		}
	}
	return err
}

// demand is what changes ask of the main file.
type demand int

const (
	removes demand = iota // or marks
	updates
	adds
)

func demandOf(changes []journal.Change) demand {
	most := removes
	for i := range changes {
		switch changes[i].Op {
		case journal.PutMessage, journal.PutDefinition:
			return adds
		case journal.UpdateMessage:
			most = updates
		}
	}
	return most
}

// admit lets into the log only what the main file has room for. Otherwise a full
// disk would stop the checkpoints, and the log could take no more removals.
func (s *store) admit(d demand, bytes int) error {
	if d == removes {
		return nil
	}
	if s.failing.Load() {
		if err := s.checkpoint(); err != nil {
			return err
		}
	}
	if s.main.promise(d, s.need()+roomFor(bytes)) == nil {
		return nil
	}
	if err := s.mend(); err != nil {
		return err
	}
	if s.need() > 0 { // what is in the log usually takes less room than was kept for it
		if err := cmp.Or(s.switchSegments(), s.checkpoint()); err != nil {
			return err
		}
	}
	return s.main.promise(d, s.need()+roomFor(bytes))
}

func (s *store) writeFrame(f frame) error {
	s.keepPace()
	if s.isFull() {
		if err := s.switchSegments(); err != nil {
			return err
		}
	}
	err := s.log.commit(f)
	if errors.Is(err, errLogFull) {
		if err = s.switchSegments(); err == nil {
			err = s.log.commit(f)
		}
	}
	if err != nil {
		return err
	}
	return s.apply(f)
}

func (s *store) switchSegments() error {
	if err := s.checkpoint(); err != nil {
		return err
	}
	s.freeze()
	s.tidyNow()
	return nil
}

// apply shows a frame that is in the log to readers and to the next checkpoint.
func (s *store) apply(f frame) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tidySoon()
	return s.active.add(f)
}

func (s *store) Note(changes []journal.Change) error {
	if demandOf(changes) != removes {
		return fmt.Errorf("%w note: it may only mark and remove", warren.ErrInvalid)
	}
	f, err := encode(changes)
	if err == nil {
		err = s.note(f)
	}
	if errors.Is(err, errLogFull) || s.isFull() {
		s.tidyNow()
	}
	return s.writeError(err)
}

func (s *store) note(f frame) error {
	// A note cannot wait for a checkpoint, so it may overfill a segment this far.
	const overfill = 4
	s.noting.Lock()
	defer s.noting.Unlock()
	if s.isClosing() {
		return warren.ErrClosed
	}
	s.mu.RLock()
	behind := s.active.changes >= overfill*s.segmentChanges
	s.mu.RUnlock()
	if behind {
		return errLogFull
	}
	if err := s.log.append(f); err != nil {
		return err
	}
	return s.apply(f)
}
