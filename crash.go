package warren

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/warren/warren/internal/compact"
)

// crashLimit is how often the process may end while a handler has one message.
const crashLimit = 3

// crashes finds the stored messages that kill the process. Each delivery to a worker
// is marked in the store. A message that is found marked at the next opening is a
// suspect, and is tried alone: its queue delivers nothing else meanwhile, and no
// queue tries another suspect. If the process lives, it is cleared.
type crashes struct {
	q       *queue
	marked  compact.Set[*lease]
	holding bool    // it tries a suspect, or waits for its turn to
	suspect *ticket // that it tries
	trial   uint64
	lease   *lease // of the suspect
	worker  *worker
}

// mayTry reports whether a worker may have e now.
func (c *crashes) mayTry(e *entry) bool {
	if e.ticket == nil || e.ticket.crashes == 0 {
		return true
	}
	c.holding = true
	trial, ok := c.q.broker.trials.begin(c.q)
	if ok {
		c.suspect, c.trial = e.ticket, trial
	}
	return ok
}

// lent follows the loan of l to a worker.
func (c *crashes) lent(l *lease, w *worker) {
	if l.unmarked = 0; l.isStored() {
		l.unmarked = l.ticket.record.key
		c.marked.Add(l)
		c.q.store.keepMark(&l.entry)
	}
	l.message.Suspect = c.suspect != nil && l.ticket == c.suspect
	if l.message.Suspect {
		c.lease, c.worker = l, w
	}
}

// cameBack clears a suspect whose loop has asked for the next message. It may not
// settle this one until it has many more.
func (c *crashes) cameBack(w *worker) {
	if l := c.lease; c.suspect != nil && c.worker == w && c.returned(l, true) {
		c.q.store.update(&l.entry)
	}
}

// mark is called by l's worker, under no lock, before its handler has the message.
func (l *lease) mark() {
	if l.unmarked != 0 {
		l.queue.store.markDelivered(l.unmarked)
	}
}

// returned follows the end of a lease, and reports whether it was marked.
func (c *crashes) returned(l *lease, wasHandled bool) (marked bool) {
	q, t := c.q, l.ticket
	if c.marked.Len() == 0 || !c.marked.Has(l) {
		return false
	}
	c.marked.Remove(l)
	if wasHandled {
		t.crashes = 0
	}
	if trial := c.trial; t == c.suspect {
		c.suspect, c.lease, c.worker = nil, nil, nil
		q.after.do(q.broker, func(*afterUnlock) {
			q.broker.spawn(func() {
				// The next suspect could otherwise kill the process before this one's outcome is stored.
				_ = q.store.sync(context.Background())
				q.broker.trials.end(trial)
			})
		})
	}
	return true
}

// closing takes the marks back, since a close is no crash.
func (c *crashes) closing() {
	for _, l := range c.marked.Members() {
		c.q.store.update(&l.entry)
	}
}

// setAside is for a restored entry that has reached the limit.
func (c *crashes) setAside(e *entry, id string) {
	e.ticket.crashes = 0
	c.q.deadLetters.add(e, Crashed, nil)
	c.q.logRepeated(slog.LevelError, "warren: the process ended three times while a handler had a message, so it is set aside", "id", id)
}

func (l *letter) hasCrashed() bool { return l.env.Details.Deaths[0].Reason == string(Crashed) }

// trials lets one of a broker's queues at a time try a suspect.
type trials struct {
	mu      sync.Mutex // a leaf
	holder  *queue
	number  uint64
	timer   *time.Timer
	waiting []*queue
}

// begin starts a trial, or else has q wait for its turn.
func (t *trials) begin(q *queue) (number uint64, ok bool) {
	// A handler may run for hours, or wait for a message that its trial holds back.
	const longest = time.Minute
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.holder != nil {
		t.waiting = append(t.waiting, q)
		return 0, false
	}
	t.number++
	number = t.number
	t.holder, t.timer = q, time.AfterFunc(longest, func() { q.broker.spawn(func() { t.end(number) }) })
	return number, true
}

// end lets queues go on until one of them begins the next trial. It is called under no lock.
func (t *trials) end(number uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.number != number || t.holder == nil {
		return
	}
	t.timer.Stop()
	t.holder, t.waiting = nil, append([]*queue{t.holder}, t.waiting...)
	for t.holder == nil && len(t.waiting) > 0 {
		q := t.waiting[0]
		t.waiting = t.waiting[1:]
		t.mu.Unlock()
		q.lock()
		q.crashes.holding = false
		q.unlock(nil)
		t.mu.Lock()
	}
}

func (t *trials) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timer != nil {
		t.timer.Stop()
	}
}
