package handler

import (
	"slices"
	"sync"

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

// Workforce is who took messages from a queue when a Wait for it began.
type Workforce struct {
	Queue   string
	Workers int  // zero if it has none, or has consumers that are not handlers
	Grouped bool // so one handler can hold up what the others would take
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
	var stuck compact.Set[*Wait]
	if g.canEnd(w, &stuck) {
		return nil
	}
	if i := slices.IndexFunc(stuck.Members(), func(w *Wait) bool { return w.Request == nil }); i > 0 {
		return stuck.Members()[i]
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

// canEnd reports whether w leads to some handler that is not waiting.
func (g *WaitGraph) canEnd(w *Wait, seen *compact.Set[*Wait]) bool {
	if !seen.Add(w) {
		return false
	}
	if w.Request != nil {
		if w.Request.HasEnded() {
			return true
		}
		if server := w.Request.Server(); server != nil && len(w.On) == 1 && server.IsRunning() {
			return g.canReturn(server, seen)
		}
	}
	return slices.ContainsFunc(w.On, func(f Workforce) bool { return g.canTake(f, seen) })
}

func (g *WaitGraph) canReturn(handler *Call, seen *compact.Set[*Wait]) bool {
	handlers := g.byQueue.Get(handler.Queue())
	if handlers == nil || handlers.Get(handler) == nil || !handler.IsRunning() {
		return true
	}
	return slices.ContainsFunc(handlers.Get(handler), func(w *Wait) bool { return g.canEnd(w, seen) })
}

// canTake reports whether some worker will get to take a message from f's queue.
func (g *WaitGraph) canTake(f Workforce, seen *compact.Set[*Wait]) bool {
	handlers := g.byQueue.Get(f.Queue)
	if handlers == nil || f.Workers == 0 || handlers.Len() < f.Workers && !f.Grouped {
		return true
	}
	for handler := range handlers.All() {
		if g.canReturn(handler, seen) {
			return true
		}
	}
	return false
}
