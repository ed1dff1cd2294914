package warren

import "github.com/warren/warren/internal/seam"

// This file has what a RabbitMQ quorum queue does differently from other queues.
// Only an AMQP client or a definitions file can declare one.

// The levels of a quorum queue's backlog.
const (
	quorumNormal = iota
	quorumHigh
	quorumRequeued
)

func quorumLevel(r rank) uint8 {
	const highestNormal = 4
	switch {
	case r&requeuedToHead != 0:
		return quorumRequeued
	case r&requeuedToTail == 0 && r.priority() > highestNormal:
		return quorumHigh
	}
	return quorumNormal
}

// rankRequeued puts e ahead of all but those that were requeued before it. With
// no delivery limit that could block the queue for ever, so there a message that
// its consumer sent back goes last, at normal priority.
func (q *queue) rankRequeued(e *entry, verb seam.Verb) {
	q.rerank(e)
	if q.rules.DeliveryLimit.Value >= 0 || verb == seam.Reclaim {
		e.rank |= requeuedToHead
		return
	}
	e.rank |= requeuedToTail
	if e.isStored() {
		e.ticket.record.order = q.broker.journal.next()
	}
}
