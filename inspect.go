package warren

import (
	"cmp"
	"slices"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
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

	// Oldest is when the message that has been ready for longest became so, to the
	// second. It is zero if none is ready.
	Oldest time.Time
}

// ExchangeStats count what was published to an exchange itself, and how much of
// that reached no queue.
type ExchangeStats struct{ Published, Unroutable uint64 }

// Stats costs the same however many messages are waiting.
func (b *Broker) Stats() Stats {
	s := Stats{Queues: make(map[string]QueueStats), Exchanges: make(map[string]ExchangeStats)}
	b.catchUp()
	for q := range b.queues.All {
		q.lock()
		s.Queues[q.name] = QueueStats{
			Ready: q.readyCount(), Delayed: q.delays.length + q.deadLetters.length, InFlight: q.leases.count, Consumers: q.consumers.count(),
			Enqueued: q.counts.enqueued, Acked: q.counts.acked, DeadLettered: q.counts.deadLettered,
			Dropped: q.counts.dropped, Removed: q.counts.removed, Retried: q.counts.retried, Oldest: oldestReady(q),
		}
		q.unlock(nil)
	}
	for x := range b.exchanges.All {
		s.Exchanges[x.name] = ExchangeStats{x.published.Load(), x.unroutable.Load()}
	}
	return s
}

func oldestReady(q *queue) time.Time {
	second := clock.Sooner(q.ready.oldestSecond(), q.groups.waiting.oldestSecond())
	if second == 0 && q.store.staged.Len() > 0 {
		second = q.clock.Second()
	}
	if second == 0 {
		return time.Time{}
	}
	return time.Unix(second, 0)
}

// Peek lists up to n waiting messages and leaves them in place: the ready ones
// in delivery order, then the delayed ones by due time, then dead letters that
// their target has not taken. An encoded body of a type that WithType did not
// register is a []byte, here and in Hooks.
func (b *Broker) Peek(queue string, n int) ([]Message[any], error) {
	if err := errs.NotNegative("n", n); err != nil {
		return nil, errs.Queue(queue, err)
	}
	q := b.caughtUpQueue(queue)
	if q == nil {
		return nil, errs.Queue(queue, ErrNotFound)
	}
	var found []message.Message
	v := viewer{q: q, visit: func(s *sighting) { found = append(found, detached(s.Message)) }}
	if err := v.browse(func() int { return n - v.count }); err != nil {
		return nil, errs.Queue(queue, err)
	}
	messages := make([]Message[any], len(found))
	for i := range found {
		messages[i] = b.bus.view(&queue, found[i])
	}
	return messages, nil
}

// caughtUpQueue runs what is due in a queue, and returns it unless that, or
// anything before, has deleted it.
func (b *Broker) caughtUpQueue(name string) *queue {
	if q := b.queues.Get(name); q != nil {
		q.alarm.catchUp()
	}
	return b.queues.Get(name)
}

// browse shows the ready entries, the delayed ones and then the dead letters. Before
// each of the three it asks how many are wanted. It is called under no lock.
func (v *viewer) browse(wanted func() int) error {
	q := v.q
	q.lock()
	for _, e := range firstReady(q, wanted()) {
		v.add(&e, ready)
	}
	soonest := q.delays.after(location{}, wanted())
	slices.SortStableFunc(soonest, func(a, b entry) int { return cmp.Compare(a.due, b.due) })
	for _, e := range soonest {
		v.add(&e, delayed)
	}
	n := wanted()
	for l := range q.deadLetters.all {
		if n == 0 {
			break
		}
		n--
		v.add(&l.entry, dead)
	}
	q.unlock(nil)
	return v.finish()
}

// search shows up to n entries with that ID. It is called under no lock.
func (v *viewer) search(id string, n int) error {
	show := func(e *entry, p place) {
		if v.count < n {
			v.add(e, p)
		}
	}
	v.q.eachWithID([]string{id}, n, show, func() bool { return v.count == n })
	return v.finish()
}

// firstReady returns up to n of the entries that users see as ready, in delivery order.
func firstReady(q *queue, n int) (found []entry) {
	now := q.clock.Now()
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
	q.groups.waiting.oldest(func(e *entry, nth int) bool {
		if !e.expiredBy(now) {
			found = append(found, *e)
		}
		return nth < n
	})
	place := func(e *entry) rank { return max(e.rank, leaders[e.env.Group]) }
	slices.SortStableFunc(found[byAge:], func(a, b entry) int { return cmp.Or(cmp.Compare(place(&a), place(&b)), tieBreak(&a, &b, leaders)) })
	found = found[:min(n, len(found))]
	for _, e := range q.store.staged.All() {
		if len(found) == n {
			break
		}
		found = append(found, *e)
	}
	return found
}

// tieBreak orders two entries of one group that a retried leader holds back.
func tieBreak(a, b *entry, leaders map[string]rank) int {
	leader := leaders[a.env.Group]
	if a.rank == leader || b.rank == leader {
		return cmp.Compare(b.rank, a.rank)
	}
	return cmp.Compare(a.rank, b.rank)
}

// Explanation is where a message would go.
type Explanation struct {
	Queues []string // by name
	Steps  []string // in plain words, in the order that the router takes them
}

// Explain tells where a publish would go, and why, without publishing. Where
// the exchange itself would refuse the publish, it returns that error.
func (b *Broker) Explain(exchange, key string, opts ...PublishOption) (Explanation, error) {
	var o publishOptions
	o.apply(opts)
	env, err := o.envelope(exchange, key)
	if err != nil {
		return Explanation{}, err
	}
	if err := b.bus.handlers.Err(); err != nil {
		return Explanation{}, err
	}
	if err := checkPublishable(b.exchanges.Get(exchange), exchange); err != nil {
		return Explanation{}, err
	}
	var e Explanation
	for _, hop := range b.path(env) {
		e.Steps = append(e.Steps, hop.Explain(key))
		if hop.Queue != "" && !hop.Missing && !hop.Repeat {
			e.Queues = append(e.Queues, hop.Queue)
		}
	}
	slices.Sort(e.Queues)
	switch {
	case len(e.Queues) > 0:
	case exchange == "":
		e.Steps = append(e.Steps, "the message reaches no queue, so Publish returns ErrNotFound")
	case o.terms.Mandatory:
		e.Steps = append(e.Steps, "the message reaches no queue and is mandatory, so Publish returns ErrUnroutable")
	default:
		e.Steps = append(e.Steps, "the message reaches no queue, so it is dropped; with Mandatory, Publish would return ErrUnroutable")
	}
	return e, nil
}
