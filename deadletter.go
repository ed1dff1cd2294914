package warren

import (
	"slices"
	"time"

	"github.com/warren/warren/internal/seam"
	"github.com/warren/warren/internal/wheel"
)

// Death counts the times that a message died in one queue for one reason.
type Death struct {
	Queue, Exchange, Key string // where it died, and how it had come there
	Reason               Reason
	Error                string // the handler's last error
	Count                int
	Time                 time.Time
}

// Reason is why a message died.
type Reason string

// The reasons. All but the last are RabbitMQ's.
const (
	Rejected      Reason = "rejected"
	Expired       Reason = "expired"
	MaxLen        Reason = "maxlen"
	DeliveryLimit Reason = "delivery_limit" // out of retries
	QueueExpired  Reason = "queue_expired"
)

// die sends an entry that has left its place to the outbox, or drops it. cause
// is the trail of the dead letter whose arrival killed it, if one did.
func (q *queue) die(e *entry, reason Reason, cause *trail) {
	q.dieAt(q.broker.clock.wall(), e, reason, cause)
}

func (q *queue) dieAt(now int64, e *entry, reason Reason, cause *trail) {
	q.stirred = true
	q.failCall(&e.content, string(reason))
	if !q.rules.DeadLetterExchange.Set {
		q.counts.dropped++
		q.forget(&e.content)
		return
	}
	l := letter{entry: *e}
	if reason == MaxLen || e.expires == nowOrNever {
		l.cause = &trail{q, cause}
	}
	var lastError string
	if t := e.ticket; t != nil {
		lastError, t.firstRank, t.cause = t.lastError, 0, nil
		q.dropWallExpiry(t)
	}
	l.env, l.due, l.expires = q.obituary(now, e.env, reason, lastError), 0, 0
	q.post(&l)
}

// obituaryCache lets messages that share an envelope, and die together, share
// the next one too.
type obituaryCache struct {
	before, after *seam.Envelope
	reason        Reason
	tick          int64
}

// obituary returns env with a death recorded, addressed to the dead-letter route.
func (q *queue) obituary(now int64, env *seam.Envelope, reason Reason, lastError string) *seam.Envelope {
	cache := &q.outbox.obituary
	if cache.before == env && cache.reason == reason && cache.tick == now/wheel.Tick && lastError == "" {
		return cache.after
	}
	dead := env.Fork()
	d := dead.Details
	death := seam.Death{
		Queue: q.name, Exchange: env.Exchange, Key: env.Key, Reason: string(reason), Error: lastError,
		Count: 1, Time: time.Unix(0, now), CC: d.CC, Expiration: d.Expiration, First: len(d.Deaths) == 0,
	}
	history := append(make([]seam.Death, 1, len(d.Deaths)+1), d.Deaths...)
	same := func(d seam.Death) bool { return d.Queue == death.Queue && d.Reason == death.Reason }
	d.LastExchange = seam.Optional[string]{}
	if i := slices.IndexFunc(d.Deaths, same); i >= 0 {
		earlier := d.Deaths[i]
		if q.spec.LikeRabbitMQ {
			death, d.LastExchange = earlier, seam.Some(env.Exchange) // RabbitMQ only counts a repeat
		}
		death.Count, death.First, death.Error = earlier.Count+1, earlier.First, lastError
		history = slices.Delete(history, i+1, i+2)
	}
	history[0] = death
	d.Deaths, d.Expiration = history, ""
	address(dead, &q.rules, env.Key)
	if lastError == "" {
		*cache = obituaryCache{env, dead, reason, now / wheel.Tick}
	}
	return dead
}

// address sends env, which is not shared yet, along a dead-letter route.
func address(env *seam.Envelope, r *seam.Rules, ownKey string) {
	env.Exchange, env.Key = r.DeadLetterExchange.Value, ownKey
	if !r.DeadLetterKey.Set {
		return
	}
	d := env.Details
	env.Key, d.CC, d.BCC = r.DeadLetterKey.Value, nil, nil // the CC header stays, as in RabbitMQ
}

// readdressed follows a change to the dead-letter route since env died.
func readdressed(env *seam.Envelope, r *seam.Rules) *seam.Envelope {
	ownKey := env.Details.Deaths[0].Key
	if !r.DeadLetterExchange.Set || env.Exchange == r.DeadLetterExchange.Value &&
		(r.DeadLetterKey.Set && env.Key == r.DeadLetterKey.Value || !r.DeadLetterKey.Set && env.Key == ownKey) {
		return env
	}
	env = env.Fork()
	address(env, r, ownKey)
	return env
}

// closesCycle reports whether RabbitMQ would drop a dead letter bound for
// target: it has died there before, and nobody has rejected it since.
func closesCycle(deaths []seam.Death, target string) bool {
	for _, d := range deaths {
		if d.Reason == string(Rejected) {
			return false
		}
		if d.Queue == target {
			return true
		}
	}
	return false
}

// trail lists queues in which an arrival caused a death at once, by overflow or
// a TTL of 0. A letter that did the same again in one of them would spin.
type trail struct {
	queue  *queue
	before *trail
}

func (t *trail) passes(q *queue) bool {
	for t != nil && t.queue != q {
		t = t.before
	}
	return t != nil
}

func (c *content) trail() *trail {
	if c.ticket == nil {
		return nil
	}
	return c.ticket.cause
}

// killsOnArrival reports whether a new entry would make itself or another die.
func (q *queue) killsOnArrival(e *entry) bool {
	q.countExactly()
	if ttl := q.rules.MessageTTL; ttl.Set && ttl.Value == 0 {
		return q.halted || !q.mayHaveTaker() || !q.groupIsFree(e.env.Group)
	}
	return q.isOver(1, e.size())
}
