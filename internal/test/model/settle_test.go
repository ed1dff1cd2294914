package model

import (
	"time"

	"github.com/warren/warren"
)

var defaultWaits = []time.Duration{time.Second, 10 * time.Second, 5 * time.Minute}

func (b *model) get(q *queue) *message {
	q.lastUsed = b.now
	m := q.head()
	if m == nil || !b.delivers(q) {
		return nil
	}
	m.state, m.leads = inFlight, true
	return m
}

func (b *model) ack(q *queue, m *message) {
	q.take(m)
	q.counts.Acked++
}

func (b *model) reject(q *queue, m *message) {
	q.die(m, warren.Rejected, nil)
	b.afterRefusal(q)
}

func (b *model) requeue(q *queue, m *message) { b.retry(q, m, inPlace) }

// mistype is what follows a Get of the wrong type.
func (b *model) mistype(q *queue, m *message) {
	// What follows from taking the message races with its coming back.
	before := q.counts.Enqueued
	b.moveLetters()
	b.open = b.open || q.counts.Enqueued != before || q.head() != nil && q.head().expires <= b.now
	if m.lastError = warren.ErrType.Error(); q.hasRoute() {
		b.reject(q, m)
	} else {
		b.fail(q, m, defaultWaits)
	}
}

// fail follows a failed attempt.
func (b *model) fail(q *queue, m *message, waits []time.Duration) {
	switch {
	case m.attempt > len(waits) && q.hasRoute() && !m.superseded:
		q.die(m, warren.DeliveryLimit, nil)
		b.afterRefusal(q)
	case len(waits) == 0:
		b.retry(q, m, 5*time.Minute)
	case m.attempt > len(waits):
		b.retry(q, m, max(waits[len(waits)-1], leastWait))
	default:
		b.retry(q, m, waits[m.attempt-1])
	}
}

const (
	inPlace   = time.Duration(-1) // no wait, and the message keeps its place
	leastWait = time.Millisecond  // of what can repeat for ever, and must not spin
)

// retry uses an attempt.
func (b *model) retry(q *queue, m *message, wait time.Duration) {
	if !q.gone && !m.superseded {
		m.attempt++
		q.counts.Retried++
	}
	b.putBack(q, m, wait)
}

func (b *model) putBack(q *queue, m *message, wait time.Duration) {
	switch {
	case m.superseded:
		q.remove([]*message{m})
	case q.gone:
		q.die(m, warren.QueueExpired, nil)
	case wait == inPlace:
		m.state = ready
	case wait == 0:
		q.rejoin(m)
	default:
		m.state, m.due = retrying, min(b.now+wait, m.expires)
	}
	b.afterRefusal(q)
}

// afterRefusal is RabbitMQ's own rule: it applies a limit to what comes back too.
func (b *model) afterRefusal(q *queue) {
	if q.LikeRabbitMQ {
		q.shed(nil)
	}
}
