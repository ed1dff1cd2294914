package dashboard

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/warren/warren/internal/bridge"
)

// cause is what some dead letters have in common.
type cause struct {
	ID, Queue, Reason string
	Error             string // its start, and only with Options.Bodies
	Count             int
}

var causeSeed = maphash.MakeSeed()

// causeID names a dead letter's cause in a link, where its error must not stand.
func causeID(w *bridge.Waiting, withErrors bool) string {
	death := &w.Envelope.Read().Deaths[0]
	parts := [3]string{death.Queue, death.Reason}
	if withErrors {
		parts[2] = lastError(w)
	}
	return strconv.FormatUint(maphash.Comparable(causeSeed, parts), 36)
}

func (h *handler) causeOf(w *bridge.Waiting) cause {
	death := &w.Envelope.Read().Deaths[0]
	c := cause{ID: causeID(w, h.options.Bodies), Queue: death.Queue, Reason: reasonInWords(death.Reason)}
	if h.options.Bodies {
		c.Error = readable(clip(lastError(w), 300))
	}
	return c
}

func (c cause) facts() []fact {
	facts := []fact{{Name: "Died", Value: c.Reason + " in " + spell(c.Queue)}}
	if c.Error != "" {
		facts = append(facts, fact{Name: "Error", Value: c.Error})
	}
	return facts
}

// census counts a queue's dead letters by cause. A long queue takes many requests.
type census struct {
	walk
	causes      map[string]*cause
	total       int
	began, used time.Time
	work        time.Duration
}

const mostCauses, mostCensuses = 1000, 16

// censuses are those of the queues that were last looked at.
type censuses struct {
	mu      sync.Mutex
	byQueue map[string]*census
}

type censusView struct {
	Causes      []cause // the commonest
	Total, Seen int
	Others      int // dead letters with causes that are not listed
	Finished    bool
	Began       *moment // if that was a while ago
}

// takeCensus goes on counting q's dead letters, and returns the count so far.
func (h *handler) takeCensus(g *graph, q *node, shown int) (*censusView, error) {
	all := &h.censuses
	all.mu.Lock()
	defer all.mu.Unlock()
	c, start := all.of(q.name), time.Now()
	if c.used = start; !c.Finished {
		c.allow(searchTime)
		err := c.run(h.engine, q.name, waitingPlaces, func(w *bridge.Waiting) bool {
			if g.isDead(q, w) {
				c.add(h, w)
			}
			return true
		})
		if c.work += time.Since(start); err != nil {
			return nil, err
		}
	}
	v := &censusView{Total: c.total, Seen: c.Seen, Others: c.total, Finished: c.Finished}
	for _, common := range firstBy(slices.Collect(maps.Values(c.causes)), shown, func(a, b *cause) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), strings.Compare(a.Error, b.Error), strings.Compare(a.ID, b.ID))
	}) {
		v.Causes, v.Others = append(v.Causes, *common), v.Others-common.Count
	}
	if start.Sub(c.began) > 2*minRefresh {
		now := h.engine.Now()
		began := momentOf(now.Add(c.began.Sub(start)), now)
		v.Began = &began
	}
	return v, nil
}

func (c *census) add(h *handler, w *bridge.Waiting) {
	c.total++
	if known := c.causes[causeID(w, h.options.Bodies)]; known != nil {
		known.Count++
	} else if len(c.causes) < mostCauses {
		first := h.causeOf(w)
		first.Count, c.causes[first.ID] = 1, &first
	}
}

// isDue reports whether to count again: each time for a short queue, and for a long
// one so seldom that it takes a hundredth of a core. One that was left halfway is as old.
func (c *census) isDue() bool {
	if c.Finished && c.Seen == c.steps {
		return true
	}
	return c.Finished && time.Since(c.began) > max(100*c.work, window) || time.Since(c.used) > window
}

func (all *censuses) of(queue string) *census {
	if c := all.byQueue[queue]; c != nil && !c.isDue() {
		return c
	}
	if delete(all.byQueue, queue); all.byQueue == nil {
		all.byQueue = make(map[string]*census)
	}
	if len(all.byQueue) == mostCensuses {
		names := slices.Collect(maps.Keys(all.byQueue))
		delete(all.byQueue, slices.MinFunc(names, func(a, b string) int { return all.byQueue[a].used.Compare(all.byQueue[b].used) }))
	}
	c := &census{walk: *newWalk(bridge.Ready, 0), causes: make(map[string]*cause), began: time.Now()}
	all.byQueue[queue] = c
	return c
}

func (all *censuses) find(queue, id string) (_ cause, ok bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if c := all.byQueue[queue]; c != nil && c.causes[id] != nil {
		return *c.causes[id], true
	}
	return cause{}, false
}

// forget follows an action on the queue.
func (all *censuses) forget(queue string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byQueue, queue)
}
