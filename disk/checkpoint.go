package disk

import (
	"maps"
	"slices"
)

// freeze hands the active overlay to the next checkpoint, unless the last is
// not done. The caller holds committing.
func (s *store) freeze() {
	s.noting.Lock()
	defer s.noting.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.frozen == nil && !s.log.isEmpty() {
		s.frozen, s.active = s.active, newOverlay()
		s.frozen.next = s.log.swap()
	}
}

// flush moves to the main file all that was committed or noted before it.
func (s *store) flush() error {
	if err := s.checkpoint(); err != nil {
		return err
	}
	s.committing.Lock()
	s.freeze()
	s.committing.Unlock()
	return s.checkpoint()
}

// checkpoint moves the overlay that is frozen now, if any, to the main file.
func (s *store) checkpoint() error {
	_, frozen := s.overlays()
	return s.checkpointWhile(func() bool { return s.frozen == frozen })
}

// checkpointWhile takes steps while there is a frozen overlay and more, which
// runs under mu, reports true. Any number of goroutines may share the steps.
func (s *store) checkpointWhile(more func() bool) (err error) {
	needed := func() bool {
		s.mu.RLock()
		defer s.mu.RUnlock()
		return s.frozen != nil && more()
	}
	for err == nil && needed() {
		s.working.Lock()
		if needed() {
			err = s.checkpointStep()
		}
		s.working.Unlock()
	}
	return err
}

// keepPace holds back a commit that is outrunning the checkpoint. The second
// half of the active segment fills no faster than the frozen one empties, so
// many commits wait for a step or two, and none for a whole checkpoint.
func (s *store) keepPace() {
	if !s.failing.Load() {
		_ = s.checkpointWhile(func() bool { return s.fullness() > (1+s.progress.fraction())/2 }) // failing tells of an error
	}
}

// checkpointProgress is how far the checkpoint of the frozen overlay has got.
type checkpointProgress struct {
	definitions []uint64 // the keys that are left, in order
	messages    []edit   // likewise
	total       int      // zero: it has not begun
}

func (p checkpointProgress) left() int { return len(p.definitions) + len(p.messages) }

func (p checkpointProgress) fraction() float64 {
	return float64(p.total-p.left()) / float64(max(p.total, 1))
}

const mostHalvings = 8

// checkpointStep makes one transaction. The caller holds working, and an
// overlay is frozen.
func (s *store) checkpointStep() error {
	// A transaction may have failed for want of room, so the next tries are
	// smaller. After the last halving each holds one block, and only amends it.
	const halvingsAtOnce = 4
	_, frozen := s.overlays()
	p := s.progress
	if p.total == 0 {
		p.definitions, p.messages = slices.Sorted(maps.Keys(frozen.definitions)), frozen.messages.inOrder()
		p.total = p.left()
	}
	after, err := s.move(frozen, p)
	for err != nil && s.halvings < mostHalvings {
		s.halvings = min(s.halvings+halvingsAtOnce, mostHalvings)
		after, err = s.move(frozen, p)
	}
	s.failing.Store(err != nil)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress = after
	if after.left() == 0 {
		s.frozen, s.progress, s.halvings = nil, checkpointProgress{}, max(s.halvings-1, 0)
	}
	return nil
}

// move writes a bounded part of an overlay. Only the last part advances the
// log's position, so after a crash all of it is replayed.
func (s *store) move(o *overlay, p checkpointProgress) (checkpointProgress, error) {
	s.main.hurryBackupsNear(o.need)
	room := s.main.allowance(s.need())
	err := s.main.update(func(w *writer) (err error) {
		w.limit(room.bytes >> s.halvings)
		w.cramped, w.touched = room.cramped, s.shrinking.touch
		if room.sparing || s.halvings == mostHalvings {
			w.leaveToSweep = s.sweeping.owe
		}
		if p.definitions, err = w.changeDefinitions(p.definitions, o.definitions); err != nil {
			return err
		}
		if p.messages, err = w.changeMessages(p.messages); err != nil || p.left() > 0 {
			return err
		}
		return w.setLog(logPosition{s.log.id, o.next})
	})
	return p, err
}
