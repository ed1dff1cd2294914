package handler

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/compact"
)

// Wait is a handler that waits for other handlers: for room in a full queue, or
// for the reply to a request.
type Wait struct {
	By      *Call
	On      []Workforce
	Request Request // nil if it waits for room
	Refuse  func()  // ends a wait for room; it is called under no lock
}

// Request is one that a Wait is for.
type Request interface {
	HasEnded() bool
	Server() *Call // the handler that has it, if that is known
}

// Workforce is who takes messages from a queue.
type Workforce struct {
	Queue  string
	Takers *atomic.Int64 // how many can have a message at once
	Only   []Worker      // if there are any, the others are held up by these
}

// Worker is one of a consumer's.
type Worker struct {
	Of     bridge.Consumer
	Number int
}

// WaitGraph refuses a wait that would never end. Its lock is a leaf, but for a Request's.
type WaitGraph struct {
	mu      sync.Mutex
	byQueue compact.Map[string, *compact.Map[*Call, []*Wait]] // the queue of the handler that waits
}

// Begin adds w, and reports whether it may go on. If it closes a cycle, a wait for
// room in that is refused, since a failed request would only be retried in the full queue.
func (g *WaitGraph) Begin(w *Wait) bool {
	victim := g.add(w)
	if victim != nil && victim != w {
		victim.Refuse()
	}
	return victim != w
}

func (g *WaitGraph) add(w *Wait) (victim *Wait) {
	g.mu.Lock()
	defer g.mu.Unlock()
	queue := w.By.Queue()
	if w.Request == nil && g.waitsForRoomIn(w.On[0].Queue, queue, map[string]bool{}) {
		return w
	}
	if g.byQueue.Get(queue) == nil {
		g.byQueue.Put(queue, new(compact.Map[*Call, []*Wait]))
	}
	handlers := g.byQueue.Get(queue)
	handlers.Put(w.By, append(handlers.Get(w.By), w))
	stuck := g.stuck(w)
	if stuck == nil {
		return nil
	}
	if i := slices.IndexFunc(stuck, func(w *Wait) bool { return w.Request == nil }); i > 0 {
		return stuck[i]
	}
	g.remove(w)
	return w
}

// End removes a wait that Begin let go on.
func (g *WaitGraph) End(w *Wait) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.remove(w)
}

func (g *WaitGraph) remove(w *Wait) {
	handlers := g.byQueue.Get(w.By.Queue())
	if rest := slices.DeleteFunc(handlers.Get(w.By), func(other *Wait) bool { return other == w }); len(rest) > 0 {
		handlers.Put(w.By, rest)
		return
	}
	handlers.Delete(w.By)
	if handlers.Len() == 0 {
		g.byQueue.Delete(w.By.Queue())
	}
}

// waitsForRoomIn reports whether a chain of waits for room leads from one queue's
// handlers to another queue. Free workers do not count: in a cycle of full queues
// they would soon be waiting too.
func (g *WaitGraph) waitsForRoomIn(from, goal string, seen map[string]bool) bool {
	if from == goal {
		return true
	}
	handlers := g.byQueue.Get(from)
	if seen[from] || handlers == nil {
		return false
	}
	seen[from] = true
	for handler, waits := range handlers.All() {
		for _, w := range waits {
			if w.Request == nil && handler.IsRunning() && g.waitsForRoomIn(w.On[0].Queue, goal, seen) {
				return true
			}
		}
	}
	return false
}

// search finds out which waits can end: those that lead to handlers that are not waiting.
type search struct {
	graph      *WaitGraph
	ends, seen compact.Set[*Wait]
}

// stuck returns the waits that w is stuck behind, itself first, or none if it can end.
func (g *WaitGraph) stuck(w *Wait) []*Wait {
	s := search{graph: g}
	for known := -1; known < s.ends.Len(); { // a pass takes a cycle to be stuck, so it may take another to see a way out
		known = s.ends.Len()
		s.seen.Clear()
		if s.canEnd(w) {
			return nil
		}
	}
	return slices.DeleteFunc(s.seen.Members(), s.ends.Has)
}

func (s *search) canEnd(w *Wait) bool {
	if s.ends.Has(w) || !s.seen.Add(w) {
		return s.ends.Has(w)
	}
	var server *Call
	if w.Request != nil && len(w.On) == 1 {
		server = w.Request.Server()
	}
	var ends bool
	switch {
	case w.Request != nil && w.Request.HasEnded():
		ends = true
	case server != nil && server.IsRunning():
		ends = s.canReturn(server)
	default:
		ends = slices.ContainsFunc(w.On, s.canTake)
	}
	return ends && s.ends.Add(w)
}

// canReturn takes a handler to need all of its waits, as with an errgroup.
func (s *search) canReturn(call *Call) bool {
	calls := s.graph.byQueue.Get(call.Queue())
	if calls == nil || !call.IsRunning() {
		return true
	}
	return !slices.ContainsFunc(calls.Get(call), func(w *Wait) bool { return !s.canEnd(w) })
}

// canTake reports whether some worker will get to take a message from f's queue.
func (s *search) canTake(f Workforce) bool {
	calls, needed := s.graph.byQueue.Get(f.Queue), cmp.Or(len(f.Only), int(f.Takers.Load()))
	if calls == nil || needed == 0 || calls.Len() < needed {
		return true
	}
	stuck := 0
	for call := range calls.All() {
		if f.Only == nil || slices.Contains(f.Only, Worker{call.runner().consumer.feed, call.runner().number}) {
			if s.canReturn(call) {
				return true
			}
			stuck++
		}
	}
	return stuck < needed
}
