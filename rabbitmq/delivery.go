package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/message"
)

const (
	// failurePause keeps a message that cannot be republished from spinning.
	failurePause = time.Second

	// A quorum queue counts each time that a message is given back, whatever the
	// reason, and drops it past its delivery limit: 20 by default, or a policy's.
	// After this many, the bus gives back a copy, whose count starts again.
	maxReturns = 10

	// A channel with this many commands on their way to a quorum queue keeps
	// further acks back, and forgets them if it is closed. Two requests that the
	// queue itself answers make it send them.
	quorumCommandLimit = 32
)

var errRedelivered = fmt.Errorf("%w, so the message will be delivered again", errInterrupted)

// settlement is what RabbitMQ is told of a delivery.
type settlement uint8

const (
	ack settlement = iota
	requeue
	reject
)

func (s settlement) send(ch *amqp.Channel, tag uint64) error {
	if s == ack {
		return ch.Ack(tag, false)
	}
	// From 4.3, basic.reject counts towards the delivery limit and basic.nack does not.
	return ch.Nack(tag, false, s == requeue)
}

// awaitSettlements returns once queue has been sent all of ch's settlements: see
// quorumCommandLimit. The one message that it may fetch goes back when ch closes.
func awaitSettlements(ch *amqp.Channel, queue string) {
	const tag = "warren-last" // 3.13 requeues in the order of the tags
	if _, err := consume(ch, queue, tag, 1); err == nil {
		_ = ch.Cancel(tag, false)
	}
}

// source is the channel that a delivery came on, and the only one that can settle it.
type source interface {
	IsClosed() bool
	settle(tag uint64, s settlement) error
	queueInfo() (queueInfo, error)
	// republished says that a copy of a delivery is on its way back to the queue.
	republished()
}

// delivery is a [message.Lease]. RabbitMQ cannot change a message, so a retry, a
// snooze or a death publishes a copy, and acks the original once that is confirmed.
type delivery struct {
	incoming
	session *session
	source  source
	queue   string
	tag     uint64
	settled atomic.Bool
	// queueSince is a serial since which the queue has not been deleted, or zero.
	queueSince int64
}

// Message implements [message.Lease].
func (d *delivery) Message() *message.Message { return &d.message }

// intercept settles a message that is not for a handler, and reports whether this was one.
func (d *delivery) intercept() bool {
	ctx := d.session.ctx
	var decide func() (settlement, error)
	switch {
	case d.pendingDeath != nil:
		decide = func() (settlement, error) { return d.deadLetter(*d.pendingDeath, drop) }
	case d.early && time.Now().UnixNano() < d.message.Due:
		decide = func() (settlement, error) { return d.republish(ctx, 1, time.Unix(0, d.message.Due), nil) }
	case !d.deadline.IsZero() && time.Now().After(d.deadline):
		decide = func() (settlement, error) { return d.deadLetter(pendingDeath{reason: string(warren.Expired)}, drop) }
	default:
		return false
	}
	if err := d.settleWith(decide); err != nil && d.session.alive() {
		d.session.client.log.queue("warren: a message was not moved on, and will be delivered again", d.queue, "error", err)
	}
	return true
}

// Settle implements [message.Lease].
func (d *delivery) Settle(o message.Outcome) error {
	ctx := d.session.ctx
	retry := func() (settlement, error) { return d.republish(ctx, d.message.Attempt+1, dueIn(o.Wait), nil) }
	return d.settleWith(func() (settlement, error) {
		switch o.Verb {
		case message.Ack:
			return ack, nil
		case message.Release:
			if d.nearsDeliveryLimit() && d.renew(ctx) {
				return ack, nil
			}
			return requeue, nil
		case message.Snooze:
			return d.republish(ctx, d.message.Attempt, dueIn(max(o.Wait, 1)), nil)
		case message.Reject:
			return d.deadLetter(pendingDeath{reason: string(warren.Rejected), failure: o.Error}, drop)
		case message.GiveUp:
			return d.deadLetter(pendingDeath{reason: o.Reason, failure: o.Error}, retry)
		}
		s, err := retry()
		if o.Verb == message.Requeue && errors.Is(err, errNacked) {
			return requeue, nil // a full queue has no room for a copy
		}
		return s, err
	})
}

// dueIn is zero for no wait.
func dueIn(wait time.Duration) time.Time {
	if wait <= 0 {
		return time.Time{}
	}
	return time.Now().Add(min(wait, maxTTL))
}

// settleWith sends the settlement that decide returns. If decide fails, it requeues.
func (d *delivery) settleWith(decide func() (settlement, error)) error {
	if d.settled.Swap(true) {
		return queueError(d.queue, warren.ErrSettled)
	}
	s := d.session
	how, err := requeue, errRedelivered
	for try := 0; try < 4 && s.alive() && !d.source.IsClosed(); try++ {
		how, err = decide()
		if !isInterruption(err) { // on a live session, that asks to declare the delay queues again
			break
		}
	}
	if err != nil {
		how = requeue
		if !d.source.IsClosed() {
			_ = sleep(s.ctx, failurePause)
		}
	}
	unsent := d.source.settle(d.tag, how) != nil
	switch {
	case err == nil && !unsent:
		return nil
	case s.client.ctx.Err() != nil:
		return queueError(d.queue, warren.ErrClosed)
	case unsent || s.ctx.Err() != nil:
		return queueError(d.queue, errRedelivered)
	}
	return queueError(d.queue, err)
}

// copyWith returns the message with another envelope.
func (d *delivery) copyWith(env *message.Envelope) (*outgoing, error) {
	body, _ := d.message.Body.([]byte)
	m := newOutgoing(body, env, d.message.Priority)
	if m.UserId != "" && m.UserId != d.session.node.user {
		m.set(headerUserID, m.UserId)
		m.UserId = ""
	}
	return m, m.checkSize(maxCopyHeaderBytes)
}

// republish sends a copy to the message's own queue, and no other, at due.
func (d *delivery) republish(ctx context.Context, attempt int, due time.Time, death *pendingDeath) (settlement, error) {
	m, err := d.copyWith(&d.envelope)
	if err != nil {
		return requeue, err
	}
	m.to, m.queueSince = target{queue: d.queue}, d.queueSince
	m.set(headerAttempt, int64(attempt))
	if !due.IsZero() {
		m.set(headerDue, due.UnixNano())
	}
	if death != nil {
		m.set(headerPendingDeath, death.header())
	} else if !d.expires.IsZero() {
		m.setExpires(d.expires)
	}
	err = d.session.sendByRouter(ctx, m, due)
	if err == nil {
		d.source.republished()
	}
	if isMissing(err) && isMissing(d.session.find(ctx, m.to)) {
		return ack, nil // it goes with its queue
	}
	return ack, err
}

func (s *session) sendByRouter(ctx context.Context, m *outgoing, due time.Time) error {
	return s.delays.send(ctx, m, due, func(m *outgoing) error { return s.send(ctx, m) })
}

func (d *delivery) nearsDeliveryLimit() bool { return d.returns >= maxReturns }

// renew puts an unchanged copy at the back of the queue. If it returns true, the
// caller acks the original.
func (d *delivery) renew(ctx context.Context) bool {
	var due time.Time
	if d.early {
		due = time.Unix(0, d.message.Due)
	}
	_, err := d.republish(ctx, d.message.Attempt, due, d.pendingDeath)
	return err == nil
}
