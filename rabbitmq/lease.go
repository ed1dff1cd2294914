package rabbitmq

import (
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/seam"
)

// headerUserID keeps the UserID of a message that is republished by another
// user, in whose name RabbitMQ would not take it.
const headerUserID = "x-warren-user-id"

// failurePause keeps a message that cannot be put off from spinning.
const failurePause = time.Second

var errRedelivered = fmt.Errorf("%w, so the message will be delivered again", errInterrupted)

// answer is what RabbitMQ is told of a delivery.
type answer uint8

const (
	ack answer = iota
	requeue
	reject
)

// source is the channel that a delivery came on, and the only one that can settle it.
type source interface {
	IsClosed() bool
	answer(tag uint64, a answer) error
	describe() (description, error)
}

// lease is a delivery. RabbitMQ cannot change a message, so one that goes on
// with a new attempt, wait or death is published anew, and acked only once
// that successor is confirmed.
type lease struct {
	incoming
	session *session
	source  source
	queue   string
	tag     uint64
	settled atomic.Bool
	// sameSince is a serial since which its queue has not been replaced, if one is known.
	sameSince int64
}

func (l *lease) Message() *seam.Message { return &l.message }

// intercept settles a message that is not for a handler, and reports whether this was one.
func (l *lease) intercept() bool {
	var settle func() (answer, error)
	switch {
	case l.dying != nil:
		settle = func() (answer, error) { return l.die(*l.dying, l.drop) }
	case l.early && time.Now().UnixNano() < l.message.Due:
		settle = func() (answer, error) { return l.comeBack(1, time.Unix(0, l.message.Due), nil) }
	case !l.stale.IsZero() && time.Now().After(l.stale):
		settle = func() (answer, error) { return l.die(verdict{reason: string(warren.Expired)}, l.drop) }
	default:
		return false
	}
	if err := l.conclude(settle); err != nil && l.session.alive() {
		l.session.client.host.Logger().Warn("warren: a message was not moved on, and will be delivered again", "error", err)
	}
	return true
}

func (l *lease) Settle(o seam.Outcome) error {
	return l.conclude(func() (answer, error) {
		retry := func() (answer, error) { return l.comeBack(l.message.Attempt+1, after(o.Wait), nil) }
		switch o.Verb {
		case seam.Ack:
			return ack, nil
		case seam.Release:
			return requeue, nil
		case seam.Snooze:
			return l.comeBack(l.message.Attempt, after(max(o.Wait, 1)), nil)
		case seam.Reject:
			return l.die(verdict{reason: string(warren.Rejected), failure: o.Error}, l.drop)
		case seam.GiveUp:
			return l.die(verdict{reason: o.Reason, failure: o.Error}, retry)
		case seam.Requeue:
			if a, err := retry(); !errors.Is(err, errRefused) {
				return a, err
			}
			return requeue, nil // a full queue has no room for a copy
		}
		return retry()
	})
}

func after(wait time.Duration) time.Time {
	if wait <= 0 {
		return time.Time{}
	}
	return time.Now().Add(min(wait, longestWait))
}

// conclude gives RabbitMQ the answer that decide comes to, or else the message back.
func (l *lease) conclude(decide func() (answer, error)) error {
	if l.settled.Swap(true) {
		return queueError(l.queue, warren.ErrSettled)
	}
	s := l.session
	a, err := requeue, errRedelivered
	if s.ctx.Err() == nil && !l.source.IsClosed() {
		a, err = decide()
		// On a session that lives, what is interrupted is the ladder's repair.
		for tries := 0; isInterruption(err) && s.alive() && !l.source.IsClosed() && tries < 3; tries++ {
			a, err = decide()
		}
	}
	if err != nil {
		if a = requeue; !l.source.IsClosed() {
			_ = sleep(s.ctx, failurePause)
		}
	}
	if l.source.answer(l.tag, a) != nil || err != nil && s.ctx.Err() != nil {
		err = errRedelivered
	}
	switch {
	case err == nil:
		return nil
	case s.client.ctx.Err() != nil:
		return queueError(l.queue, warren.ErrClosed)
	}
	return queueError(l.queue, err)
}

// successor is the message with another envelope.
func (l *lease) successor(env *seam.Envelope) (*outgoing, error) {
	body, _ := l.message.Body.([]byte)
	m := newOutgoing(body, env, l.message.Priority)
	if m.UserId != "" && m.UserId != l.session.node.user {
		m.set(headerUserID, m.UserId)
		m.UserId = ""
	}
	return m, m.fits(mostSuccessorHeaderBytes)
}

// comeBack returns the message to its own queue, and no other, at due.
func (l *lease) comeBack(attempt int, due time.Time, dying *verdict) (answer, error) {
	m, err := l.successor(&l.envelope)
	if err != nil {
		return requeue, err
	}
	m.sameSince = l.sameSince
	m.set(headerAttempt, int64(attempt))
	if !due.IsZero() {
		m.set(headerDue, due.UnixNano())
	}
	if dying != nil {
		m.set(headerDying, dying.header())
	} else if !l.expires.IsZero() {
		m.setExpires(l.expires)
	}
	s := l.session
	err = s.ladder.send(s.ctx, m, target{queue: l.queue}, due, func(m *outgoing) error { return s.send(s.ctx, m) })
	if isMissing(err) && s.find(s.ctx, target{queue: l.queue}) != nil {
		return ack, nil // it goes with its queue
	}
	return ack, err
}

// drop leaves a message to RabbitMQ, where a policy may still give it a route.
func (l *lease) drop() (answer, error) { return reject, nil }

// die sends the message along its queue's dead-letter route, or if there is none
// does otherwise. RabbitMQ would do it for a reject, but could not record the
// reason or the error.
func (l *lease) die(v verdict, otherwise func() (answer, error)) (answer, error) {
	q, err := l.source.describe()
	switch {
	case isMissing(err):
		return ack, nil
	case err != nil:
		return requeue, err
	case !q.Rules.DeadLetterExchange.Set:
		return otherwise()
	case q.partial:
		return l.drop()
	}
	err = l.post(l.deadLetter(q.Rules, v))
	switch {
	case errors.Is(err, warren.ErrTooLarge):
		return l.drop() // there is no room for the reason, and RabbitMQ needs none
	case err != errReturned && err != errRefused && !isMissing(err):
		return ack, err
	case q.LikeRabbitMQ:
		return ack, nil
	}
	if v.tries == 0 {
		l.session.client.host.Logger().Warn("warren: a dead letter's target is missing or full, and it will be tried again",
			"queue", l.queue, "exchange", q.Rules.DeadLetterExchange.Value, "key", q.Rules.DeadLetterKey.Value)
	}
	wait := time.Second / 4 << min(max(v.tries, 0), 10)
	v.tries++
	return l.comeBack(l.message.Attempt, after(wait), &v)
}

func (l *lease) deadLetter(r seam.Rules, v verdict) *seam.Envelope {
	env := l.envelope.Fork()
	d := env.Details
	d.Deaths = withDeath(d.Deaths, seam.Death{
		Queue: l.queue, Exchange: env.Exchange, Key: env.Key, CC: d.CC, Expiration: d.Expiration,
		Reason: v.reason, Error: v.failure, Count: 1, Time: time.Now(),
	})
	if env.Exchange = r.DeadLetterExchange.Value; r.DeadLetterKey.Set {
		env.Key, d.Headers = r.DeadLetterKey.Value, maps.Clone(d.Headers)
		delete(d.Headers, amqpmap.HeaderCC)
	}
	return env
}

func (l *lease) post(env *seam.Envelope) error {
	m, err := l.successor(env)
	if err != nil {
		return err
	}
	s := l.session
	send := func(m *outgoing) error { return s.send(s.ctx, m) }
	if m.mandatory = true; !s.client.declared.isInternal(env.Exchange) {
		if err := send(m); !errors.Is(explain(err), seam.ErrInternal) {
			return err
		}
	}
	// An internal exchange can be reached only through another.
	return s.ladder.send(s.ctx, m, target{exchange: env.Exchange}, time.Time{}, send)
}
