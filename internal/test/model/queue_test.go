package model

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/warren/warren"
)

type state int

const (
	ready state = iota // though perhaps behind its group
	delayed
	retrying
	inFlight
	parked // dead, and not yet passed on
)

// never is later than any time in a program. Times count from its start.
const never = time.Duration(math.MaxInt64)

type message struct {
	body, exchange, key, id, group, colour string
	priority                               uint8
	deaths                                 []warren.Death

	state        state
	attempt      int
	arrival      int // its age among the queue's, which a retry does not change
	due, expires time.Duration
	lastError    string
	leads        bool // it has been delivered, so its group waits for it wherever it stands
	superseded   bool // it was replaced while in flight

	served map[string]bool // the targets that have this dead letter
	trail  []*queue        // where its arrival, or that of its killer, killed at once
}

type queue struct {
	warren.Queue
	now      *time.Duration // the model's
	messages []*message     // oldest first, but a retry counts as new, or under NewestFirst as old
	paused   bool
	arrivals int
	lastUsed time.Duration
	gone     bool
	expired  bool // gone, but for its dead letters
	counts   warren.QueueStats

	consumers []*consumer // that are attached
	begun     []*call
}

func (q *queue) hasRoute() bool { return q.DeadLetter != warren.Route{} }

func (q *queue) evicts() bool {
	return q.Overflow == warren.Evict || q.Overflow == 0 && (q.hasRoute() || q.LikeRabbitMQ)
}

func (q *queue) in(states ...state) []*message {
	return filter(q.messages, func(m *message) bool { return slices.Contains(states, m.state) })
}

func (q *queue) waiting() []*message { return q.in(ready, delayed, retrying) }

func (q *queue) removable() []*message { return q.in(ready, delayed, retrying, parked) }

func (q *queue) take(m *message) {
	q.messages = filter(q.messages, func(other *message) bool { return other != m })
}

func (q *queue) toBack(m *message, s state) {
	q.take(m)
	q.arrivals++
	m.state, m.arrival, q.messages = s, q.arrivals, append(q.messages, m)
}

// rejoin makes a retry the last of its priority to be delivered.
func (q *queue) rejoin(m *message) {
	q.take(m)
	if m.state = ready; q.NewestFirst {
		q.messages = slices.Insert(q.messages, 0, m)
	} else {
		q.messages = append(q.messages, m)
	}
}

func (q *queue) remove(messages []*message) int {
	for _, m := range messages {
		q.take(m)
		q.counts.Removed++
	}
	return len(messages)
}

func (q *queue) level(m *message) int { return int(min(m.priority, q.MaxPriority)) }

// byUrgency returns the ready messages in delivery order, were there no groups.
func (q *queue) byUrgency() []*message {
	messages := q.in(ready)
	if q.NewestFirst {
		slices.Reverse(messages)
	}
	slices.SortStableFunc(messages, func(a, b *message) int { return q.level(b) - q.level(a) })
	return messages
}

func (q *queue) byDue() []*message {
	messages := q.in(delayed, retrying)
	slices.SortStableFunc(messages, func(a, b *message) int { return cmp.Compare(a.due, b.due) })
	return messages
}

// leader returns the message that the rest of a group waits for.
func (q *queue) leader(group string) *message {
	members := filter(q.in(ready, retrying, inFlight), func(m *message) bool { return m.group == group })
	return cmp.Or(first(members, func(m *message) bool { return m.leads }), first(members, func(*message) bool { return true }))
}

func (q *queue) isBehind(m *message) bool { return m.group != "" && m != q.leader(m.group) }

// dependsOnTiming reports whether it matters if a worker takes a message just before
// another arrives, or just after.
func (q *queue) dependsOnTiming() bool {
	return q.MaxPriority > 0 || q.NewestFirst || q.MaxLength > 0 || q.MaxBytes > 0 || q.MessageTTL == warren.Immediately
}

func (q *queue) head() *message {
	return first(q.byUrgency(), func(m *message) bool { return !q.isBehind(m) })
}

func (q *queue) victim() *message {
	if head := q.head(); q.LikeRabbitMQ && head != nil {
		return head
	}
	return slices.MinFunc(q.in(ready), func(a, b *message) int { return q.level(a) - q.level(b) })
}

// fits reports whether messages are within the queue's limits.
func (q *queue) fits(messages ...*message) bool {
	return (q.MaxLength == 0 || len(messages) <= q.MaxLength) && (q.MaxBytes == 0 || size(messages) <= q.MaxBytes)
}

// hasRoom reports whether m may come in, in place of those that it replaces.
func (q *queue) hasRoom(m *message, replaced []*message) bool {
	after := func(present []*message) []*message {
		return append(filter(present, func(other *message) bool { return !slices.Contains(replaced, other) }), m)
	}
	switch {
	case q.fits(after(q.waiting())...):
		return true
	case !q.evicts(), !q.fits(m) && !q.LikeRabbitMQ:
		return false
	}
	return m.state == ready || q.fits(after(q.in(delayed, retrying))...)
}

// restartRaces reports whether it matters that a message with a TTL of 0 arrives
// again at a restart, before the groups have formed and before all that fell due.
func (q *queue) restartRaces() bool {
	nowOrNever := func(m *message) bool { return m.expires == m.due }
	grouped := slices.ContainsFunc(q.messages, func(m *message) bool { return m.group != "" })
	return slices.ContainsFunc(q.in(inFlight), nowOrNever) && len(q.messages) > 1 && (q.hasRoute() || q.LikeRabbitMQ) ||
		slices.ContainsFunc(q.in(ready), nowOrNever) && grouped
}

// deadline is when time alone next does something to m.
func (q *queue) deadline(m *message) time.Duration {
	switch {
	case m.state == delayed, m.state == retrying:
		return m.due
	case m.state != ready, q.LikeRabbitMQ && m != q.head() && !q.isBehind(m):
		return never
	}
	return m.expires
}

func (q *queue) leaseEnd() time.Duration {
	if q.Expires == 0 || q.gone || len(q.consumers) > 0 {
		return never
	}
	return q.lastUsed + q.Expires
}

// die makes a dead letter of m, or drops it.
func (q *queue) die(m *message, reason warren.Reason, trail []*queue) {
	if !q.hasRoute() {
		q.take(m)
		q.counts.Dropped++
		return
	}
	death := warren.Death{Queue: q.Name, Exchange: m.exchange, Key: m.key, Reason: reason, Time: time.Time{}.Add(*q.now)}
	var others []warren.Death
	for _, earlier := range m.deaths {
		switch {
		case earlier.Queue != q.Name || earlier.Reason != reason:
			others = append(others, earlier)
		case q.LikeRabbitMQ:
			death = earlier
		default:
			death.Count = earlier.Count
		}
	}
	death.Count, death.Error = death.Count+1, m.lastError
	m.deaths, m.served, m.trail = append([]warren.Death{death}, others...), map[string]bool{}, trail
	q.toBack(m, parked)
}

// shed evicts until the queue is within its limits.
func (q *queue) shed(trail []*queue) {
	for q.evicts() && !q.fits(q.waiting()...) && len(q.in(ready)) > 0 {
		q.die(q.victim(), warren.MaxLen, append(slices.Clone(trail), q))
	}
}

// expireAll lets what waits in an expired queue die, in the order of delivery.
func (q *queue) expireAll() {
	for q.head() != nil {
		q.die(q.head(), warren.QueueExpired, nil)
	}
	for _, m := range append(q.byUrgency(), q.byDue()...) {
		q.die(m, warren.QueueExpired, nil)
	}
}

func (q *queue) stats() warren.QueueStats {
	s := q.counts
	s.Consumers = len(q.consumers)
	s.Ready, s.Delayed, s.InFlight = len(q.in(ready)), len(q.in(delayed, retrying, parked)), len(q.in(inFlight))
	return s
}

func size(messages []*message) (bytes int64) {
	for _, m := range messages {
		bytes += int64(len(m.body))
	}
	return bytes
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(v T) bool { return !keep(v) })
}

func first[T any](all []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(all, match); i >= 0 {
		return all[i]
	}
	return nil
}
