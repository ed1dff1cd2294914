// Package wheel is a hierarchical timer wheel with a resolution of one
// millisecond. It does not tick and has no clock or lock of its own: its owner
// asks when the Next timer is due, sleeps until then, and Pops.
//
// All of time starts as one slot. A slot is divided into a level of 64 finer
// ones when its first timer is due, or before that if it grows crowded, so that
// no timer is late for waiting while a million others are sorted. A timer's slot
// follows from its due time, so timers are held by value and nothing points at them.
package wheel

import (
	"cmp"
	"iter"
	"math"
	"math/bits"
	"slices"

	"github.com/warren/warren/internal/fifo"
)

// Times are nanoseconds from any epoch, and not negative.
const (
	Tick   int64 = 1e6
	Never  int64 = math.MaxInt64
	Latest       = Never/Tick*Tick - Tick // the last time that a timer can be due
)

const (
	slotBits = 6
	tickBits = 48 // enough for Latest, in whole levels
	// crowded timers take about a millisecond to sort into finer slots.
	crowded = 1 << 15
)

// RoundUp returns when a timer that is due at t fires.
func RoundUp(t int64) int64 { return tickOf(t) * Tick }

func tickOf(t int64) int64 { return int64(uint64(t+Tick-1) / uint64(Tick)) }

// Timer is a value with a due time.
type Timer[T any] struct {
	ID    uint64 // greater than that of every timer added before
	Due   int64
	Value T
}

// Wheel orders timers by tick, and within a tick by ID. The zero value is empty.
type Wheel[T any] struct {
	all    *slot[T]
	first  *slot[T] // the soonest undivided one; nil until it is looked up
	length int
}

// slot is a span of 1<<bits ticks. It has either timers, in ID order, or finer slots.
type slot[T any] struct {
	finer  *level[T]
	bits   uint8
	timers fifo.List[timed[T]]
	// The ticks of its timers are within these, which removals leave as they are.
	soonest, latest int64
}

type level[T any] struct {
	occupied uint64
	slots    [1 << slotBits]*slot[T]
}

type timed[T any] struct {
	due   int64
	value T
}

func (s *slot[T]) index(tick int64) int { return int(tick>>((s.bits-slotBits)&63)) & (1<<slotBits - 1) }

// Len returns the number of timers.
func (w *Wheel[T]) Len() int { return w.length }

// Add adds t.
func (w *Wheel[T]) Add(t Timer[T]) {
	if w.all == nil {
		w.all = &slot[T]{bits: tickBits}
	}
	w.length++
	tick := tickOf(t.Due)
	s := w.all.add(tick, t.ID, &timed[T]{t.Due, t.Value})
	if w.first != nil && tick < w.first.soonest {
		w.first = nil
	}
	if s.timers.Len() > crowded && s.soonest != s.latest {
		s.divide()
		w.first = nil
	}
}

// add returns the undivided slot that took the timer.
func (s *slot[T]) add(tick int64, id uint64, t *timed[T]) *slot[T] {
	for s.finer != nil {
		i := s.index(tick)
		if s.finer.slots[i] == nil {
			s.finer.slots[i] = &slot[T]{bits: s.bits - slotBits}
			s.finer.occupied |= 1 << i
		}
		s = s.finer.slots[i]
	}
	if s.timers.Len() == 0 {
		s.soonest, s.latest = tick, tick
	}
	s.soonest, s.latest = min(s.soonest, tick), max(s.latest, tick)
	s.timers.Push(id, *t)
	return s
}

// divide is for a slot whose timers may have different ticks.
func (s *slot[T]) divide() {
	whole := *s
	s.finer, s.timers = new(level[T]), fifo.List[timed[T]]{}
	if i := s.index(s.soonest); i == s.index(s.latest) {
		whole.bits -= slotBits
		s.finer.slots[i], s.finer.occupied = &whole, 1<<i
		whole.divide()
		return
	}
	for id, t := range whole.timers.All() {
		s.add(tickOf(t.due), id, t)
	}
}

func (w *Wheel[T]) slotOf(due int64) *slot[T] {
	s, tick := w.all, tickOf(due)
	for s != nil && s.finer != nil {
		s = s.finer.slots[s.index(tick)]
	}
	return s
}

// Remove takes out the timer with that ID and due time, if there is one.
func (w *Wheel[T]) Remove(id uint64, due int64) (value T, found bool) {
	s := w.slotOf(due)
	if s == nil {
		return value, false
	}
	t, found := s.timers.Remove(id)
	if found {
		w.removedFrom(s)
	}
	return t.value, found
}

func (w *Wheel[T]) removedFrom(s *slot[T]) {
	if w.length--; s.timers.Len() == 0 {
		w.first = nil
		w.all.prune(s.soonest)
	}
}

// prune drops the empty slot that tick is in, and reports whether s is empty too.
func (s *slot[T]) prune(tick int64) bool {
	if s.finer == nil {
		return true
	}
	if i := s.index(tick); s.finer.slots[i].prune(tick) {
		s.finer.slots[i] = nil
		if s.finer.occupied &^= 1 << i; s.finer.occupied == 0 {
			s.finer = nil
		}
	}
	return s.finer == nil
}

// Next returns when to call Pop, or Never. After a Remove it may be early.
func (w *Wheel[T]) Next() int64 {
	if w.length == 0 {
		return Never
	}
	if w.first == nil {
		for w.first = w.all; w.first.finer != nil; {
			w.first = w.first.finer.slots[bits.TrailingZeros64(w.first.finer.occupied)]
		}
	}
	return w.first.soonest * Tick
}

// Due returns the ID of the first timer, if its tick has come by now.
func (w *Wheel[T]) Due(now int64) (id uint64, ok bool) {
	for w.length > 0 && w.Next() <= now {
		if s := w.first; s.soonest == s.latest {
			id, _ = s.timers.Front()
			return id, true
		}
		w.first.divide()
		w.first = nil
	}
	return 0, false
}

// Pop removes the first timer, if its tick has come by now.
func (w *Wheel[T]) Pop(now int64) (Timer[T], bool) {
	if _, ok := w.Due(now); !ok {
		return Timer[T]{}, false
	}
	s := w.first
	id, t := s.timers.Pop()
	w.removedFrom(s)
	return Timer[T]{id, t.due, t.value}, true
}

// All yields the timers in no particular order, with their values in place.
func (w *Wheel[T]) All() iter.Seq[Timer[*T]] {
	return func(yield func(Timer[*T]) bool) {
		w.all.each(0, func(s *slot[T]) bool {
			for id, t := range s.timers.All() {
				if !yield(Timer[*T]{id, t.due, &t.value}) {
					return false
				}
			}
			return true
		})
	}
}

// Find returns the value, in place, of the timer with that ID and due time, or nil.
func (w *Wheel[T]) Find(id uint64, due int64) *T {
	if s := w.slotOf(due); s != nil {
		if t := s.timers.Find(id); t != nil {
			return &t.value
		}
	}
	return nil
}

// After returns the first n timers that fire after one with that ID and due time
// would, in the order that they fire. It looks at no more than a few slots' timers.
func (w *Wheel[T]) After(id uint64, due int64, n int) []Timer[T] {
	var best []Timer[T]
	tick, cutoff := tickOf(due), Never
	trim := func() {
		slices.SortFunc(best, func(a, b Timer[T]) int {
			return cmp.Or(cmp.Compare(tickOf(a.Due), tickOf(b.Due)), cmp.Compare(a.ID, b.ID))
		})
		best = best[:min(n, len(best))]
	}
	w.all.each(tick, func(s *slot[T]) bool {
		if len(best) >= n {
			return false
		}
		oneTick, from := s.soonest == s.latest, uint64(0)
		if s.latest < tick {
			return true
		} else if oneTick && s.soonest == tick {
			from = id
		}
		for other, t := range s.timers.From(from) {
			at := tickOf(t.due)
			if oneTick && len(best) >= n {
				break
			} else if at >= cutoff || at < tick || at == tick && other <= id {
				continue
			}
			if best = append(best, Timer[T]{other, t.due, t.value}); len(best)/2 > n {
				trim()
				cutoff = tickOf(best[n-1].Due)
			}
		}
		return true
	})
	trim()
	return best
}

// each visits the undivided slots from the one that tick is in, until visit returns false.
func (s *slot[T]) each(tick int64, visit func(*slot[T]) bool) bool {
	if s == nil || s.finer == nil {
		return s == nil || visit(s)
	}
	first := s.index(tick)
	for rest := s.finer.occupied >> first << first; rest != 0; rest &= rest - 1 {
		i := bits.TrailingZeros64(rest)
		if i != first {
			tick = 0
		}
		if !s.finer.slots[i].each(tick, visit) {
			return false
		}
	}
	return true
}
