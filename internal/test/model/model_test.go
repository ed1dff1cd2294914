package model

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/warren/warren"
)

// model is a broker that does one thing at a time.
type model struct {
	topology
	queues []*queue // expired ones too
	now    time.Duration
	late   bool // it is doing what fell due while it was down

	onDisk                   bool
	consumers                []*consumer // ended ones too
	idling, draining, closed bool        // somebody waits in Idle, or in Shutdown, or it is all over

	// open is set when the rules allow more than one outcome, as when two queues
	// send dead letters to a third at one instant. The model then knows no more.
	open      bool
	sources   map[*queue]*queue // who has fed each queue at this instant; nil is the caller
	contested map[*queue]bool   // a worker is on its way to a message there at this instant
}

func newModel(onDisk bool) *model {
	return &model{
		topology: topology{exchanges: map[string]warren.Exchange{}}, onDisk: onDisk,
		sources: map[*queue]*queue{}, contested: map[*queue]bool{},
	}
}

func (b *model) queue(name string) *queue {
	return first(b.queues, func(q *queue) bool { return q.Name == name && !q.gone })
}

func (b *model) declareQueue(spec warren.Queue) error {
	if b.queue(spec.Name) == nil {
		b.queues = append(b.queues, &queue{Queue: spec, now: &b.now})
	}
	q := b.queue(spec.Name)
	if q.evicts() == (&queue{Queue: spec}).evicts() {
		spec.Overflow = q.Overflow // it comes to the same
	}
	if q.Queue != spec {
		return warren.ErrConflict
	}
	q.lastUsed = b.now
	return nil
}

func (b *model) declareExchange(x warren.Exchange) error {
	if have, exists := b.exchanges[x.Name]; exists && have != x {
		return warren.ErrConflict
	}
	b.exchanges[x.Name] = x
	return nil
}

func (b *model) bind(binding warren.Binding) error {
	_, from := b.exchanges[binding.Exchange]
	_, onward := b.exchanges[binding.ToExchange]
	if !from || !onward && b.queue(binding.Queue) == nil {
		return warren.ErrNotFound
	}
	b.unbind(func(other warren.Binding) bool { return reflect.DeepEqual(other, binding) })
	b.bindings = append(b.bindings, binding)
	return nil
}

// end takes q out of the topology.
func (b *model) end(q *queue, keepLetters bool) {
	b.unbind(func(binding warren.Binding) bool { return binding.Queue == q.Name && !q.gone })
	q.detachAll(warren.ErrNotFound)
	if q.gone, q.expired = true, keepLetters; keepLetters {
		q.expireAll()
	} else {
		b.queues = filter(b.queues, func(other *queue) bool { return other != q })
	}
}

func (b *model) route(exchange, key, colour string) []*queue {
	names := map[string]bool{}
	b.reach(exchange, key, colour, map[string]bool{}, names)
	return filter(b.queues, func(q *queue) bool { return names[q.Name] && !q.gone })
}

func (b *model) feeds(source, q *queue) {
	if other, fed := b.sources[q]; fed && other != source {
		b.open = true
	}
	b.sources[q] = source
}

// terms are the options of a publish that do not stay with the message.
type terms struct {
	delay, ttl                    time.Duration
	mandatory, replace, keepFirst bool
	byHandler                     bool
}

var plain = terms{ttl: never}

// mostMessages ends a program in which a cycle with a fan-out doubles them at every round.
const mostMessages = 100

// arrival returns m as it is when it has just arrived in a queue.
func (b *model) arrival(m message, t terms) *message {
	m.state, m.attempt, m.due, m.expires = ready, 1, b.now+t.delay, never
	m.lastError, m.leads, m.superseded = "", false, false
	if t.delay > 0 {
		m.state = delayed
	}
	if t.ttl != never {
		m.expires = m.due + t.ttl
	}
	return &m
}

// admit gives q its own copy of a message.
func (b *model) admit(source, q *queue, original message, t terms) error {
	if q.MessageTTL != 0 {
		t.ttl = min(t.ttl, max(q.MessageTTL, 0))
	}
	m := b.arrival(original, t)
	sameID := func(other *message) bool { return other.id == m.id }
	rivals := q.waiting()
	if t.delay == 0 {
		rivals = append(rivals, filter(q.in(inFlight), func(m *message) bool { return !m.superseded })...)
	}
	if t.keepFirst && slices.ContainsFunc(rivals, sameID) {
		return warren.ErrDuplicate
	}
	var replaced []*message
	if t.replace {
		replaced = filter(q.removable(), sameID)
		b.open = b.open || len(replaced) > 0 && !q.fits(q.waiting()...) // it frees room, yet there is none
	}
	b.open = b.open || b.contested[q] && q.dependsOnTiming()
	if !q.hasRoom(m, replaced) {
		return warren.ErrFull
	}
	b.feeds(source, q)
	b.open = b.open || len(q.messages) > mostMessages
	if slices.ContainsFunc(q.messages, func(other *message) bool { return source != nil && q.deadline(other) == b.now }) {
		b.feeds(q, q) // what is due there may go first, or be evicted
	}
	// Catching up does not wait for commits, so it may or may not see this message.
	b.open = b.open || b.late && (source == q || t.ttl == 0 || q.evicts() && q.MaxLength+int(q.MaxBytes) > 0 || q.LikeRabbitMQ && q.MaxPriority > 0)
	q.remove(replaced)
	for _, other := range filter(q.in(inFlight), sameID) {
		other.superseded = other.superseded || t.replace
	}
	// A group that the replaced message held up may go on before the new one is stored.
	b.open = b.open || b.hasTaker(q) && q.head() != nil && (q.dependsOnTiming() || t.ttl == 0)
	// An expired message that has just come to the head may die before an urgent one hides it.
	b.open = b.open || q.LikeRabbitMQ && q.MaxPriority > 0 && q.head() != nil && q.head().expires <= b.now
	// Of a queue that is over its limits already, the excess may go first or last.
	b.open = b.open || q.evicts() && !q.fits(q.waiting()...) && (t.ttl == 0 || q.MaxPriority > 0)
	q.counts.Enqueued++
	b.place(q, m, t.ttl == 0)
	return nil
}

// place puts a message that q has accepted where it belongs, which may be with a handler.
func (b *model) place(q *queue, m *message, nowOrNever bool) {
	// As in RabbitMQ, a TTL of 0 too waits for the head, and the length limit comes before it.
	waits := q.LikeRabbitMQ && m.group == "" && q.head() != nil
	b.open = b.open || q.LikeRabbitMQ && nowOrNever && (m.state == delayed || waits && q.MaxPriority > 0)
	q.toBack(m, m.state)
	switch {
	case m.state == ready && b.takesAtOnce(q, m):
		b.contested[q] = true
		if nowOrNever {
			b.begin(q, m)
		}
	case m.state == ready && nowOrNever && !waits:
		reason := warren.Expired
		if q.LikeRabbitMQ && q.evicts() && !q.fits(q.waiting()...) {
			reason = warren.MaxLen
		}
		q.die(m, reason, append(slices.Clone(m.trail), q))
		q.shed(nil)
		return
	}
	b.dispatch(q) // only what no worker takes is evicted
	q.shed(m.trail)
}

func (b *model) publish(m message, t terms) (err error) {
	queues := b.route(m.exchange, m.key, m.colour)
	_, exists := b.exchanges[m.exchange]
	switch {
	case b.draining && !t.byHandler:
		return warren.ErrClosed
	case len(queues) > 0:
	case !exists:
		return warren.ErrNotFound
	case t.mandatory:
		return warren.ErrUnroutable
	}
	for _, q := range queues {
		err = errors.Join(err, b.admit(nil, q, m, t))
	}
	return err
}

func (b *model) redrive(q *queue, ids []string) (moved int, failed bool) {
	letters := filter(q.removable(), func(m *message) bool { return m.deaths != nil && (ids == nil || slices.Contains(ids, m.id)) })
	slices.SortFunc(letters, func(a, b *message) int { return a.arrival - b.arrival })
	refused := map[*queue]bool{}
	for _, m := range letters {
		b.open = b.open || m.state == parked && len(letters) > 1 // they have no place among the rest
		home := b.queue(m.deaths[0].Queue)
		if home == nil || refused[home] || !home.fits(append(home.waiting(), m)...) {
			// Later letters must not overtake this one, unless it can never go.
			failed, refused[home] = true, refused[home] || home != nil && home.fits(m)
			continue
		}
		moved += q.remove([]*message{m})
		b.open = b.open || b.hasTaker(q) && q.head() != nil // its group goes on, perhaps with another of the letters
		back := *m
		back.exchange, back.key, back.trail = m.deaths[0].Exchange, m.deaths[0].Key, nil
		_ = b.admit(nil, home, back, plain) // it fits
	}
	return moved, failed
}

// restart keeps what is stored. Deadlines that passed are left to advance.
func (b *model) restart(down time.Duration) {
	b.now, b.late = b.now+down, down > 0
	b.consumers, b.draining, b.closed = nil, false, false
	for name, x := range b.exchanges {
		if x.Transient {
			b.deleteExchange(name)
		}
	}
	for _, q := range b.queues {
		q.remove(filter(q.in(inFlight), func(m *message) bool { return m.superseded }))
		b.open = b.open || q.restartRaces()
		q.counts, q.lastUsed = warren.QueueStats{Enqueued: uint64(len(q.messages))}, b.now
		for _, m := range q.in(inFlight) {
			m.state = ready
		}
		if q.gone || q.Transient {
			b.end(q, !q.Transient)
		}
	}
}

// advance does all that is due by then, in order of time.
func (b *model) advance(until time.Duration) {
	for instant := time.Duration(-1); !b.open; {
		for _, q := range b.queues {
			// All that falls due together is ready before a worker chooses.
			if !slices.ContainsFunc(q.in(delayed, retrying), func(m *message) bool { return m.due <= b.now }) {
				b.dispatch(q)
			}
		}
		b.moveLetters()
		next, at := (*queue)(nil), never
		for _, q := range b.queues {
			soonest := q.leaseEnd()
			for _, m := range q.messages {
				soonest = min(soonest, q.deadline(m))
			}
			if soonest < at {
				next, at = q, soonest
			}
		}
		if at > until {
			break
		}
		if at > instant && (instant >= 0 || at > b.now) {
			clear(b.sources)
			clear(b.contested)
		}
		instant, b.now = max(instant, at), max(b.now, at)
		b.fire(next, at)
	}
	b.now, b.late = until, false
	clear(b.sources)
	clear(b.contested)
}

// fire does the first of what is due in q at that time.
func (b *model) fire(q *queue, at time.Duration) {
	b.feeds(q, q)
	due := filter(q.messages, func(m *message) bool { return q.deadline(m) == at })
	if q.leaseEnd() == at {
		for _, other := range b.queues { // a letter from another may still find it there
			b.open = b.open || slices.ContainsFunc(other.messages, func(m *message) bool { return other.deadline(m) == at })
		}
		b.end(q, q.hasRoute() && !q.LikeRabbitMQ)
		for other := range b.sources { // its name and bindings go in the middle of their moves
			b.open = b.open || other != q && b.sources[other] != q
		}
		return
	}
	m := due[0]
	for _, other := range due[1:] { // only among equals is the order by age
		b.open = b.open || other.state != m.state || m.state == retrying || m.state == ready && (q.level(other) != q.level(m) || m.group+other.group != "")
		b.open = b.open || m.state == delayed && min(m.expires, other.expires) <= at && b.hasTaker(q) // a TTL of 0 cannot wait for a worker's choice
	}
	if q.LikeRabbitMQ && m.group != "" { // until its group goes on, another is at the head
		b.open = b.open || slices.ContainsFunc(q.in(ready), func(other *message) bool { return other != m && other.expires <= b.now })
	}
	switch {
	case m.state == delayed && m.expires <= at && b.takesAtOnce(q, m):
		q.toBack(m, ready)
		b.begin(q, m)
	case m.expires <= at:
		q.die(m, warren.Expired, nil)
	case m.state == retrying:
		q.rejoin(m)
	default:
		q.toBack(m, ready)
	}
}

// moveLetters passes dead letters on until none can move.
func (b *model) moveLetters() {
	for moved := true; moved && !b.open; {
		moved = false
		for _, q := range b.queues {
			refusing := map[*queue]bool{}
			for _, m := range q.in(parked) {
				moved = b.move(q, m, refusing) || moved
			}
		}
	}
}

// address returns a dead letter as it leaves q, and the queues that are yet to get it.
func (b *model) address(q *queue, m *message) (letter message, targets []*queue) {
	letter = *m
	letter.exchange, letter.key = q.DeadLetter.Exchange, cmp.Or(q.DeadLetter.Key, m.key)
	return letter, filter(b.route(letter.exchange, letter.key, m.colour), func(target *queue) bool {
		return q.hasRoute() && !m.served[target.Name] && (!q.LikeRabbitMQ || !isCycle(m.deaths, target.Name))
	})
}

func (b *model) waitsFor(q, target *queue) bool {
	return slices.ContainsFunc(q.in(parked), func(m *message) bool {
		_, targets := b.address(q, m)
		return slices.Contains(targets, target)
	})
}

func (b *model) move(q *queue, m *message, refusing map[*queue]bool) (moved bool) {
	letter, targets := b.address(q, m)
	waits := false
	for _, target := range targets {
		b.open = b.open || slices.Contains(m.trail, target) // it parks somewhere in the cycle
		if b.admit(q, target, letter, plain) != nil {
			if waits, refusing[target] = true, true; q.LikeRabbitMQ {
				b.feeds(q, target) // it has one chance, so what else happens there now matters
			}
			continue
		}
		b.open = b.open || refusing[target] && !q.LikeRabbitMQ // a small letter may pass a large one, or not
		b.open = b.open || slices.ContainsFunc(b.queues, func(rival *queue) bool { return rival != q && b.waitsFor(rival, target) })
		m.served[target.Name], moved = true, true
	}
	switch {
	case len(m.served) > 0 && (!waits || q.LikeRabbitMQ):
		q.counts.DeadLettered++
	case q.LikeRabbitMQ:
		q.counts.Dropped++
	default:
		return moved
	}
	q.take(m)
	return true
}

// isCycle reports whether a message has died in target with no rejection since.
func isCycle(deaths []warren.Death, target string) bool {
	last := slices.IndexFunc(deaths, func(d warren.Death) bool { return d.Queue == target })
	return last >= 0 && !slices.ContainsFunc(deaths[:last+1], func(d warren.Death) bool { return d.Reason == warren.Rejected })
}
