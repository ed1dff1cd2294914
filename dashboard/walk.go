package dashboard

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/warren/warren/internal/bridge"
)

// A request reads messages for at most about this long, and at most this many of them.
const (
	searchTime   = 30 * time.Millisecond
	searchLength = 100_000
)

var (
	everyPlace    = []bridge.Place{bridge.InFlight, bridge.Ready, bridge.BehindGroup, bridge.Held, bridge.Parked, bridge.Staged}
	waitingPlaces = everyPlace[1:]
)

// walk goes through a queue's messages for as long as one request may. A link can
// hold its position, so that a later request goes on from there.
type walk struct {
	at       bridge.Position
	Seen     int  // messages, by earlier requests too
	Finished bool // there are no more

	batch    int // messages to one hold of the queue's lock
	deadline time.Time
	steps    int // of this request
}

func newWalk(from bridge.Place, budget time.Duration) *walk {
	w := &walk{at: bridge.Position{Place: from}, batch: 256}
	w.allow(budget)
	return w
}

func (w *walk) allow(budget time.Duration) { w.deadline, w.steps = time.Now().Add(budget), 0 }

// walkIn goes on where the link that fields made left off.
func walkIn(query url.Values, budget time.Duration) (w *walk, err error) {
	w = newWalk(bridge.InFlight, budget)
	w.Seen = numberIn(query, "seen")
	if query.Has("after") {
		w.at, err = positionIn(query, "after")
	}
	return w, err
}

func (w *walk) fields() []string {
	return []string{"after", positionText(w.at), "seen", strconv.Itoa(w.Seen)}
}

func positionText(p bridge.Position) string { return fmt.Sprintf("%d.%x.%x", p.Place, p.Rank, p.Time) }

func positionIn(query url.Values, field string) (p bridge.Position, _ error) {
	if _, err := fmt.Sscanf(query.Get(field), "%d.%x.%x", &p.Place, &p.Rank, &p.Time); err != nil || p.Place > bridge.Staged {
		return p, problem{http.StatusBadRequest, "The address names no place in a queue."}
	}
	return p, nil
}

// isSpent is false until there is some progress, however slow the machine.
func (w *walk) isSpent() bool {
	return w.steps >= searchLength || w.steps > 0 && time.Now().After(w.deadline)
}

// run shows take the messages in places, until it declines one or time is up. take
// may run under the queue's lock.
func (w *walk) run(engine bridge.Inspector, queue string, places []bridge.Place, take func(*bridge.Waiting) bool) error {
	for _, place := range places {
		if place > w.at.Place {
			w.at = bridge.Position{Place: place}
		}
		for more := place == w.at.Place; more; {
			if w.isSpent() {
				return nil
			}
			declined := false
			last, further, err := engine.List(queue, w.at, w.batch, func(m *bridge.Waiting) {
				if declined = declined || !take(m); !declined {
					w.at, w.Seen, w.steps = m.Position, w.Seen+1, w.steps+1
				}
			})
			if err != nil || declined {
				return err
			}
			w.at, more = last, further
		}
	}
	w.Finished = true
	return nil
}
