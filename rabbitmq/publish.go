package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/seam"
)

const longestTTL = amqpmap.MaxMilliseconds * time.Millisecond

// Publish implements [seam.Transport]. What a lost connection leaves unconfirmed
// is sent again.
func (c *client) Publish(ctx context.Context, p *seam.Publishing) error {
	o, err := c.prepare(p)
	if err == nil {
		err = c.persist(ctx, func(s *session) error {
			return o.dispatch(ctx, s, func(m *outgoing) error { return s.send(ctx, m) })
		})
	}
	return publishError(p.Envelope, err)
}

// order is a publish that has been checked and encoded.
type order struct {
	seam.Terms
	body []byte
	env  *seam.Envelope
	due  time.Time // zero unless it is delayed
}

func (c *client) prepare(p *seam.Publishing) (o order, err error) {
	if o.Terms = p.Terms; p.At.Set {
		o.Delay = time.Until(time.Unix(0, p.At.Value))
	}
	switch {
	case o.Delay > 0 && p.At.Set:
		o.due = time.Unix(0, p.At.Value)
	case o.Delay > 0:
		o.due = time.Now().Add(o.Delay)
	}
	if err := o.check(p.Envelope); err != nil {
		return o, err
	}
	if o.body, o.env, err = c.host.Encode(p.Body, p.Envelope); err != nil {
		return o, final{err}
	}
	if limit := c.host.MaxMessageBytes(); len(o.body) > limit {
		return o, fmt.Errorf("%w: %d bytes, and Limits.MessageBytes is %d", warren.ErrTooLarge, len(o.body), limit)
	}
	// The ladder reaches an exchange by a binding, which RabbitMQ would let in.
	if o.Delay > 0 && c.declared.isInternal(o.env.Exchange) {
		return o, fmt.Errorf("%w publish: %w", warren.ErrInvalid, seam.ErrInternal)
	}
	return o, nil
}

func (o *order) check(env *seam.Envelope) error {
	switch {
	case env.Group != "":
		return unsupported("Group; give each group's messages a queue with one consumer")
	case o.Replace || o.KeepFirst:
		return unsupported("Replace and KeepFirst, since it cannot find a message by its ID")
	case o.Delay > longestWait || o.TTL.Value > longestTTL:
		return unsupported("a Delay or TTL of more than ten years")
	case o.Delay > 0 && o.TTL.Set && o.TTL.Value == 0:
		return unsupported("a TTL of 0 with a Delay")
	case env.Exchange == "" && !canExist(env.Key), env.Exchange != "" && !canExist(env.Exchange):
		return warren.ErrNotFound
	}
	return checkValue(env.Read().Headers)
}

// dispatch hands send the message, addressed to wherever it goes first.
func (o *order) dispatch(ctx context.Context, s *session, send func(*outgoing) error) error {
	m := newOutgoing(o.body, o.env, o.Priority)
	if err := m.fits(mostHeaderBytes); err != nil {
		return err
	}
	toQueue := m.exchange == ""
	m.mandatory = o.Mandatory || toQueue && !strings.HasPrefix(m.key, seam.ReplyPrefix)
	if o.due.IsZero() {
		if o.TTL.Set {
			m.Expiration = strconv.FormatInt(amqpmap.Milliseconds(o.TTL.Value), 10)
			m.setExpires(time.Now().Add(o.TTL.Value))
		}
		return send(m)
	}
	if m.set(headerDue, o.due.UnixNano()); o.TTL.Set {
		// As an expiration it would run out in the ladder.
		m.setExpires(o.due.Add(o.TTL.Value))
	}
	switch {
	case toQueue:
		return s.ladder.send(ctx, m, target{queue: m.key}, o.due, send)
	case o.Mandatory:
		// RabbitMQ says whether a message has a route only by routing it. So it
		// goes to its queues now, and their consumers take it to the ladder.
		m.set(headerEarly, true)
		return send(m)
	}
	return s.ladder.send(ctx, m, target{exchange: m.exchange}, o.due, send)
}

// final is an error that needs no more said about it.
type final struct{ error }

func publishError(env *seam.Envelope, err error) error {
	if err == nil {
		return nil
	}
	var f final
	switch {
	case errors.As(err, &f):
		return f.error
	case err == errClosed, err == context.Canceled, err == context.DeadlineExceeded:
		return err
	case env.Exchange == "" && err == errReturned:
		return queueError(env.Key, warren.ErrNotFound)
	case env.Exchange == "":
		return queueError(env.Key, err)
	case err == errReturned:
		return exchangeError(env.Exchange, fmt.Errorf("%w for key %q", warren.ErrUnroutable, env.Key))
	}
	return exchangeError(env.Exchange, err)
}

// outgoing is a message as it goes on the wire.
type outgoing struct {
	amqp.Publishing
	exchange, key string
	mandatory     bool
	sameSince     int64 // as in a lease, for the target of its wait
}

func (m *outgoing) laneKey() laneKey { return laneKey{exchange: m.exchange, userID: m.UserId} }
