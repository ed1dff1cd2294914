package warren

import (
	"cmp"
	"slices"

	"github.com/warren/warren/internal/seam"
)

// Stats are counts for each queue and exchange, by name, since it was declared
// or its broker opened. Each queue's are of one moment.
type Stats struct {
	Queues    map[string]QueueStats
	Exchanges map[string]ExchangeStats
}

// QueueStats balance once the queue is quiet:
//
//	Enqueued = Ready + Delayed + InFlight + Acked + DeadLettered + Dropped + Removed
type QueueStats struct {
	Ready, Delayed, InFlight, Consumers int // Delayed includes retries and dead letters not yet passed on
	Enqueued, Acked, DeadLettered       uint64
	Dropped                             uint64 // died with nowhere to go
	Removed                             uint64 // cancelled, replaced, purged or redriven
	Retried                             uint64 // put back for a further attempt
}

// ExchangeStats count what was published to an exchange itself, and how much of
// that reached no queue.
type ExchangeStats struct{ Published, Unroutable uint64 }

// Stats costs the same however many messages are waiting.
func (b *Broker) Stats() Stats {
	s := Stats{Queues: make(map[string]QueueStats), Exchanges: make(map[string]ExchangeStats)}
	b.catchUp()
	for q := range b.queues.all {
		q.lock()
		s.Queues[q.name] = QueueStats{
			Ready: q.readyCount(), Delayed: q.held.Len() + q.outbox.length, InFlight: q.inFlight, Consumers: q.consumers.count(),
			Enqueued: q.counts.enqueued, Acked: q.counts.acked, DeadLettered: q.counts.deadLettered,
			Dropped: q.counts.dropped, Removed: q.counts.removed, Retried: q.counts.retried,
		}
		q.unlock()
	}
	for x := range b.exchanges.all {
		s.Exchanges[x.name] = ExchangeStats{x.published.Load(), x.unroutable.Load()}
	}
	return s
}

// Peek lists up to n waiting messages and leaves them in place: the ready ones
// in delivery order, then the delayed ones by due time, then dead letters that
// their target has not taken. An encoded body of a type that WithType did not
// register is a []byte, here and in Hooks.
func (b *Broker) Peek(queue string, n int) ([]Message[any], error) {
	if err := notNegative("n", n); err != nil {
		return nil, queueError(queue, err)
	}
	q := b.queues.get(queue)
	if q != nil {
		q.catchUp()
	}
	if q = b.queues.get(queue); q == nil {
		return nil, queueError(queue, ErrNotFound)
	}
	q.lock()
	entries := q.peekReady(n)
	entries = append(entries, q.held.soonest(n-len(entries))...)
	entries = append(entries, q.peekParked(n-len(entries))...)
	found := make([]seam.Message, len(entries))
	for i := range entries {
		entries[i].describe(&found[i])
		found[i] = detached(found[i])
	}
	q.unlock()
	messages := make([]Message[any], len(found))
	for i := range found {
		messages[i] = b.host.view(&queue, found[i])
	}
	return messages, nil
}

func (q *queue) peekReady(n int) (found []entry) {
	now := q.broker.clock.now()
	leaders := make(map[string]rank) // a retry is younger than the rest of its group
	for e := range q.ready.all {
		if len(found) == n {
			break
		}
		if e.env.Group != "" {
			leaders[e.env.Group] = e.rank
		}
		if !e.expiredBy(now) {
			found = append(found, *e)
		}
	}
	// Within a group age beats priority, and without priorities age is all there is.
	byAge := len(found)
	if q.ready.inArrivalOrder() {
		byAge = 0
	}
	q.behind.oldest(func(e *entry, nth int) bool {
		if !e.expiredBy(now) {
			found = append(found, *e)
		}
		return nth < n
	})
	place := func(e *entry) rank { return max(e.rank, leaders[e.env.Group]) }
	slices.SortStableFunc(found[byAge:], func(a, b entry) int { return cmp.Compare(place(&a), place(&b)) })
	found = found[:min(n, len(found))]
	for _, e := range q.staged.All() {
		if len(found) == n {
			break
		}
		found = append(found, *e)
	}
	return found
}

func (q *queue) peekParked(n int) (found []entry) {
	for l := range q.outbox.all {
		if len(found) == n {
			break
		}
		found = append(found, l.entry)
	}
	return found
}

func (q *queue) browse(id string, n int, visit func(seam.Waiting)) {
	show := func(e entry, at place) {
		w := seam.Waiting{Phase: phaseOf(&e, at)}
		e.describe(&w.Message)
		if w.Body = plain(w.Body); e.ticket != nil {
			w.Error = e.ticket.lastError
		}
		visit(w)
	}
	if id != "" {
		q.each(func(at spot, c *content) {
			if n > 0 && c.env.ID == id {
				n--
				show(entry{at.rank, at.due, *c}, at.place)
			}
		})
		return
	}
	for _, e := range q.peekReady(n) {
		show(e, ready)
	}
	for _, e := range q.held.soonest(n) {
		show(e, held)
	}
	for _, e := range q.peekParked(n) {
		show(e, outgoing)
	}
}
