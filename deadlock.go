package warren

import (
	"slices"
	"sync"

	"github.com/warren/warren/internal/compact"
)

// wait is a handler that waits for other handlers: for room in a full Block
// queue, or for the reply to a Call.
type wait struct {
	by     *handlerCall
	on     []workforce
	call   *call  // nil if it waits for room
	refuse func() // ends a wait for room, under no lock
}

// workforce is who took messages from a queue when a wait for it began.
type workforce struct {
	queue   string
	workers int  // zero if it has none, or has consumers that are not handlers
	grouped bool // so one handler can hold up what the others would take
}

func (q *queue) workforce() workforce {
	f := workforce{queue: q.name, grouped: q.behind.length > 0}
	if q.consumers.receivers.Len() == 0 {
		for _, c := range q.consumers.crews.Members() {
			f.workers += len(c.workers)
		}
	}
	return f
}

// waitGraph refuses a wait that would never end. Its lock is a leaf, but for a call's.
type waitGraph struct {
	mu      sync.Mutex
	byQueue compact.Map[string, *compact.Map[*handlerCall, []*wait]] // the queue of the handler that waits
}

// begin adds w, and reports whether it may go on. If it closes a cycle, a wait for
// room in that is refused, since a failed Call would only be retried in the full queue.
func (g *waitGraph) begin(w *wait) bool {
	victim := g.add(w)
	if victim != nil && victim != w {
		victim.refuse()
	}
	return victim != w
}

func (g *waitGraph) add(w *wait) (victim *wait) {
	g.mu.Lock()
	defer g.mu.Unlock()
	queue := w.by.queue()
	if w.call == nil && g.waitsForRoomIn(w.on[0].queue, queue, map[string]bool{}) {
		return w
	}
	if g.byQueue.Get(queue) == nil {
		g.byQueue.Put(queue, new(compact.Map[*handlerCall, []*wait]))
	}
	handlers := g.byQueue.Get(queue)
	handlers.Put(w.by, append(handlers.Get(w.by), w))
	var stuck compact.Set[*wait]
	if g.canEnd(w, &stuck) {
		return nil
	}
	if i := slices.IndexFunc(stuck.Members(), func(w *wait) bool { return w.call == nil }); i > 0 {
		return stuck.Members()[i]
	}
	g.remove(w)
	return w
}

func (g *waitGraph) end(w *wait) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.remove(w)
}

func (g *waitGraph) remove(w *wait) {
	handlers := g.byQueue.Get(w.by.queue())
	if rest := slices.DeleteFunc(handlers.Get(w.by), func(other *wait) bool { return other == w }); len(rest) > 0 {
		handlers.Put(w.by, rest)
		return
	}
	handlers.Delete(w.by)
	if handlers.Len() == 0 {
		g.byQueue.Delete(w.by.queue())
	}
}

// waitsForRoomIn reports whether a chain of waits for room leads from one queue's
// handlers to another queue. Free workers do not count: in a cycle of full queues
// they would soon be waiting too.
func (g *waitGraph) waitsForRoomIn(from, goal string, seen map[string]bool) bool {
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
			if w.call == nil && handler.isRunning() && g.waitsForRoomIn(w.on[0].queue, goal, seen) {
				return true
			}
		}
	}
	return false
}

// canEnd reports whether w leads to some handler that is not waiting.
func (g *waitGraph) canEnd(w *wait, seen *compact.Set[*wait]) bool {
	if !seen.Add(w) {
		return false
	}
	if w.call != nil {
		if w.call.hasEnded() {
			return true
		}
		if server := w.call.server.Load(); server != nil && len(w.on) == 1 && server.isRunning() {
			return g.canReturn(server, seen)
		}
	}
	return slices.ContainsFunc(w.on, func(f workforce) bool { return g.canTake(f, seen) })
}

func (g *waitGraph) canReturn(handler *handlerCall, seen *compact.Set[*wait]) bool {
	handlers := g.byQueue.Get(handler.queue())
	if handlers == nil || handlers.Get(handler) == nil || !handler.isRunning() {
		return true
	}
	return slices.ContainsFunc(handlers.Get(handler), func(w *wait) bool { return g.canEnd(w, seen) })
}

// canTake reports whether some worker will get to take a message from f's queue.
func (g *waitGraph) canTake(f workforce, seen *compact.Set[*wait]) bool {
	handlers := g.byQueue.Get(f.queue)
	if handlers == nil || f.workers == 0 || handlers.Len() < f.workers && !f.grouped {
		return true
	}
	for handler := range handlers.All() {
		if g.canReturn(handler, seen) {
			return true
		}
	}
	return false
}
