package disk

import (
	"encoding/binary"
	"errors"
	"time"
)

// Writing a block again, or even removing one, takes a run of free pages, and on
// a full disk they may all lie in shorter gaps. Checkpoints then only amend, which
// takes single pages, and leave what has gone where it is. A sweep clears that away.

// sweeping is guarded by store.working.
type sweeping struct {
	owed bool
	at   sweepPosition

	// A sweep that has found no room waits for more to go, and for a time.
	inVain  bool
	retryAt time.Time
}

// sweepPosition is the next record to look at: first blocks, and then shares.
type sweepPosition struct {
	inShares bool
	key      uint64
}

func (c *sweeping) owe() { *c = sweeping{owed: true, retryAt: c.retryAt} }

var errTooMuchLeft = errors.New("too much is left to sweep at once")

// sweepStep makes one transaction, and reports whether another can follow at
// once, and whether a sweep is still owed.
func (s *store) sweepStep() (more, owed bool) {
	s.working.Lock()
	defer s.working.Unlock()
	c := &s.sweeping
	if !c.owed || time.Now().Before(c.retryAt) {
		return false, c.owed
	}
	need, began := s.need(), time.Now()
	room := s.main.allowance(need)
	if room.sparing && (c.inVain || need > 0) {
		return false, true
	}
	at, done := c.at, false
	err := s.main.update(func(w *writer) (err error) {
		w.touched = s.shrinking.touch
		w.limit(room.bytes)
		if !room.sparing {
			done, err = w.sweep(&at, w.hasBudget)
			return err
		}
		// With no room it is sure to work only on all that is left, if that is little.
		at = sweepPosition{}
		if done, err = w.sweep(&at, func() bool { return w.keptBytes <= room.bytes }); err == nil && !done {
			return errTooMuchLeft
		}
		return err
	})
	if err != nil {
		const rest = 20 // so that such tries take little of the store's time
		c.inVain, c.retryAt = room.sparing, time.Now().Add(rest*time.Since(began))
		return false, true
	}
	*c = sweeping{owed: !done, at: at}
	return c.owed, c.owed
}

// sweep advances at while more reports true, and reports whether it reached the end.
func (w *writer) sweep(at *sweepPosition, more func() bool) (done bool, err error) {
	for err == nil && more() {
		w.lookedUp()
		records := w.blocks.records
		if at.inShares {
			records = w.shares.records
		}
		key, value := records.Cursor().Seek(keyOf(at.key))
		if key == nil && at.inShares {
			return true, nil
		} else if key == nil {
			*at = sweepPosition{inShares: true}
			continue
		}
		found := binary.BigEndian.Uint64(key)
		at.key = found + 1
		w.budget -= len(value) // looking takes time too
		if at.inShares {
			err = w.sweepContent(found)
		} else {
			err = w.changeBlock(keyOf(found), value, nil)
		}
	}
	return false, err
}

func (w *writer) sweepContent(key uint64) error {
	copies, err := w.copiesOf(key)
	if copies == 0 && err == nil {
		w.budget -= 2 * pieceSize
		w.references[key] = reference{} // which settleReferences removes
	}
	return err
}
