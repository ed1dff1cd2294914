package model

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/warren/warren"
)

// consumer is the model's. Its handlers return only when a step says so.
type consumer struct {
	queue    *queue
	workers  int
	waits    []time.Duration
	timeout  time.Duration
	mistyped bool // a subscriber that can take no event

	running     int
	causes      []error       // of its end, any of which Err may give
	interrupted time.Duration // when its handlers' contexts were cancelled
}

func (c *consumer) attached() bool { return slices.Contains(c.queue.consumers, c) }
func (c *consumer) done() bool     { return !c.attached() && c.running == 0 }

// call is one run of a handler.
type call struct {
	queue   *queue
	message *message
	began   time.Duration
	// Any consumer with a free worker may get a message, so this is the one thing
	// that the model learns from the broker. Until then the call is in queue.begun.
	consumer *consumer
}

// contextErr is the error of the handler's context.
func (c *call) contextErr(now time.Duration) error {
	switch interrupted, deadline := c.consumer.interrupted, c.began+c.consumer.timeout; {
	case c.consumer.timeout > 0 && deadline <= min(now, interrupted):
		return context.DeadlineExceeded
	case interrupted != never:
		return context.Canceled
	}
	return nil
}

// verdict is how a handler ends.
type verdict struct {
	verb   string // succeed, fail, panic, reject or snooze
	text   string // of its error
	snooze time.Duration
}

func (q *queue) freeWorkers() int {
	free := -len(q.begun)
	for _, c := range q.consumers {
		free += c.workers - c.running
	}
	return free
}

// detachAll ends the queue's consumers. Their handlers run on.
func (q *queue) detachAll(why error) {
	for _, c := range q.consumers {
		c.causes = []error{why}
	}
	q.consumers = nil
}

func (b *model) stores(q *queue) bool { return b.onDisk && !q.Transient }

// delivers is false during a shutdown for what is safe on disk.
func (b *model) delivers(q *queue) bool { return !q.paused && (!b.draining || !b.stores(q)) }

func (b *model) hasTaker(q *queue) bool { return b.delivers(q) && q.freeWorkers() > 0 }

// dispatch gives ready messages to free workers.
func (b *model) dispatch(q *queue) {
	for b.hasTaker(q) && q.head() != nil {
		if m := q.head(); m.expires <= b.now {
			q.die(m, warren.Expired, nil)
		} else {
			b.begin(q, m)
		}
	}
}

func (b *model) begin(q *queue, m *message) {
	if q.consumers[0].mistyped {
		q.die(m, warren.Rejected, nil)
		return
	}
	m.state, m.leads = inFlight, true
	q.begun = append(q.begun, &call{queue: q, message: m, began: b.now})
}

// takesAtOnce reports whether a message with a TTL of 0 is delivered.
func (b *model) takesAtOnce(q *queue, m *message) bool {
	leader := q.leader(m.group)
	return b.hasTaker(q) && (m.group == "" || leader == nil || leader == m)
}

func (b *model) attach(c *consumer) {
	c.interrupted, c.causes = never, []error{nil}
	c.queue.consumers = append(c.queue.consumers, c)
	b.consumers = append(b.consumers, c)
}

// endAgain adds a cause. A consumer whose handlers are all busy may not have seen its queue go.
func (c *consumer) endAgain(why error) {
	if slices.Contains(c.causes, warren.ErrNotFound) {
		c.causes = append(c.causes, why)
	}
}

func (b *model) stop(c *consumer) {
	c.endAgain(nil)
	if q := c.queue; c.attached() {
		q.consumers, q.lastUsed = filter(q.consumers, func(other *consumer) bool { return other != c }), b.now
		b.autoDelete(c)
	}
}

func (b *model) interrupt(c *consumer) { c.interrupted = min(c.interrupted, b.now) }

// autoDelete lets a queue go with its last consumer, once that has no handler running.
func (b *model) autoDelete(c *consumer) {
	if q := c.queue; q.AutoDelete && !q.gone && c.done() && len(q.consumers) == 0 {
		before := q.counts.Enqueued
		b.moveLetters()
		b.open = b.open || q.counts.Enqueued != before // a letter that comes back may find it gone
		b.end(q, false)
	}
}

// finish settles the message of a handler that returns.
func (b *model) finish(call *call, v verdict) {
	c, q, m := call.consumer, call.queue, call.message
	if c.running--; b.closed {
		return
	}
	interrupted := v.verb == "fail" && c.interrupted != never
	if !interrupted {
		m.lastError = cmp.Or(v.text, m.lastError)
	}
	switch {
	case v.verb == "succeed":
		b.ack(q, m)
	case v.verb == "reject":
		b.reject(q, m)
	case v.verb == "snooze":
		b.putBack(q, m, max(v.snooze, leastWait))
	case interrupted:
		b.putBack(q, m, inPlace)
	default:
		b.fail(q, m, c.waits)
	}
	if v.verb != "succeed" && c.attached() {
		b.contested[q] = true // the worker looks for its next message while a dead letter moves
	}
	if m.expires <= b.now && slices.Contains(q.waiting(), m) {
		b.open = b.open || b.expiryRaces(c, m)
	}
	b.autoDelete(c)
}

// expiryRaces reports whether it matters that a message which comes back too
// late is killed by a timer, for which nobody waits.
func (b *model) expiryRaces(c *consumer, m *message) bool {
	q := c.queue
	follows := func(other *message) bool { return other != m && m.group != "" && other.group == m.group }
	competes := func(other *message) bool { return other != m && !q.isBehind(other) }
	workerChooses := b.hasTaker(q) && slices.ContainsFunc(q.in(ready), follows) && slices.ContainsFunc(q.in(ready), competes)
	wakesCaller := (b.idling || b.draining) && b.isIdle()
	return workerChooses || wakesCaller || q.AutoDelete && c.done()
}

func (b *model) isIdle() bool {
	return !slices.ContainsFunc(b.consumers, func(c *consumer) bool { return c.running > 0 })
}

// close returns how many messages each queue loses.
func (b *model) close() (lost map[string]int) {
	b.closed, lost = true, map[string]int{}
	for _, c := range b.consumers {
		b.interrupt(c)
		c.endAgain(warren.ErrClosed)
	}
	for _, q := range b.queues {
		q.detachAll(warren.ErrClosed)
		if !b.stores(q) && len(q.messages) > 0 {
			lost[q.Name] += len(q.messages)
		}
	}
	return lost
}
