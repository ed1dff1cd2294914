package dashboard

import (
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
)

// snapshot is the broker at about one moment. It is shared, and never changed.
type snapshot struct {
	*graph
	taken   time.Time
	history history
}

// watcher takes snapshots when they are asked for. A small broker is read for
// every request. A large one is read as seldom as restAfter says, however many
// pages are open.
type watcher struct {
	broker *warren.Broker
	engine bridge.Inspector

	mu       sync.Mutex
	last     *snapshot
	expires  time.Time
	recorder recorder
}

// smallTopology is a number of nodes and edges that is not worth showing old counts for.
const smallTopology = 500

func (w *watcher) snapshot() *snapshot {
	w.mu.Lock()
	defer w.mu.Unlock()
	start := time.Now()
	if start.Before(w.expires) {
		return w.last
	}
	stats := w.broker.Stats()
	w.last = &snapshot{graph: newGraph(w.engine, stats), taken: start, history: w.recorder.record(start, stats.Queues)}
	if w.last.size > smallTopology {
		w.expires = start.Add(max(step, restAfter(time.Since(start))))
	}
	return w.last
}

// snapshotWith returns a snapshot and a node in it, even one that was declared
// a moment ago. The node is nil if there is none.
func (w *watcher) snapshotWith(id nodeID) (*snapshot, *node) {
	s := w.snapshot()
	if s.find(id) == nil && w.declared(id) {
		w.forget()
		s = w.snapshot()
	}
	return s, s.find(id)
}

func (w *watcher) declared(id nodeID) (ok bool) {
	if id.isQueue {
		_, ok = w.engine.Queue(id.name, false)
	} else {
		_, ok = w.engine.Exchange(id.name)
	}
	return ok
}

// forget makes the next snapshot a new one, so that it shows what an action did.
func (w *watcher) forget() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.expires = time.Time{}
}

// Age says how old the numbers are, if they are old enough to mention.
func (s *snapshot) Age() string {
	if age := time.Since(s.taken); age > 2*minRefresh {
		return span(age)
	}
	return ""
}
