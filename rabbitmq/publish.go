package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/message"
)

// maxTTL is the longest that RabbitMQ takes, and the longest delay: ten years.
const maxTTL = amqpmap.MaxMilliseconds * time.Millisecond

// Publish implements [bridge.Transport].
func (c *client) Publish(ctx context.Context, p *message.Publishing) error {
	return c.publish(ctx, p, func(s *session, m *outgoing) error { return s.send(ctx, m) })
}

// publish checks and encodes p, and has send deliver it. What a lost connection
// leaves unconfirmed is sent again.
func (c *client) publish(ctx context.Context, p *message.Publishing, send func(*session, *outgoing) error) error {
	e := encoded{Terms: p.Terms, due: dueTime(p.Terms), env: p.Envelope}
	if err := c.checkPublish(&e); err != nil {
		return publishError(p.Envelope, err)
	}
	var err error
	e.body, e.env, err = c.host.Encode(p.Body, p.Envelope)
	if err != nil {
		return err
	}
	if limit := c.host.MaxMessageBytes(); len(e.body) > limit {
		return publishError(p.Envelope, fmt.Errorf("%w: %d bytes, and Limits.MessageBytes is %d", warren.ErrTooLarge, len(e.body), limit))
	}
	return publishError(p.Envelope, c.withSession(ctx, func(s *session) error {
		return e.dispatch(ctx, s, func(m *outgoing) error { return send(s, m) })
	}))
}

// encoded is a publish whose body is bytes.
type encoded struct {
	message.Terms
	body []byte
	env  *message.Envelope
	due  time.Time // zero unless it is delayed
}

// dueTime is zero for a message that is due now. An At follows the wall clock
// until it is sent, and a Delay follows elapsed time.
func dueTime(t message.Terms) time.Time {
	now := time.Now()
	due := now.Add(t.Delay)
	if t.At.Set {
		due = time.Unix(0, t.At.Value)
	}
	if !due.After(now) {
		return time.Time{}
	}
	return due
}

func (c *client) checkPublish(e *encoded) error {
	exchange, delayed := e.env.Exchange, !e.due.IsZero()
	switch {
	case e.env.Group != "":
		return unsupported("Group; give each group's messages a queue with one consumer")
	case e.Replace || e.KeepFirst:
		return unsupported("Replace and KeepFirst, since it cannot find a message by its ID")
	case time.Until(e.due) > maxTTL || e.TTL.Value > maxTTL:
		return unsupported("a Delay or TTL of more than ten years")
	case delayed && e.TTL.Set && e.TTL.Value == 0:
		return unsupported("a TTL of 0 with a Delay")
	case delayed && e.Mandatory && exchange != "":
		return unsupported("Mandatory or Call with a Delay through a named exchange, since it is routed only when due; name the queue instead")
	case !canExist(cmp.Or(exchange, e.env.Key)):
		return warren.ErrNotFound
	case delayed && c.declared.isInternal(exchange):
		// It would reach the exchange by a binding, which RabbitMQ allows.
		return errInternalExchange
	}
	return checkValue(e.env.Headers.Table())
}

// dispatch gives send the message, addressed to its exchange or to the delay queues.
func (e *encoded) dispatch(ctx context.Context, s *session, send func(*outgoing) error) error {
	m := newOutgoing(e.body, e.env, e.Priority)
	if err := m.checkSize(maxHeaderBytes); err != nil {
		return err
	}
	if e.due.IsZero() {
		toQueue := m.to.queue != "" && !strings.HasPrefix(m.key, message.ReplyPrefix)
		m.mandatory = e.Mandatory || toQueue
		if e.TTL.Set {
			m.Expiration = strconv.FormatInt(amqpmap.Milliseconds(e.TTL.Value), 10)
			m.setExpires(time.Now().Add(e.TTL.Value))
		}
		return send(m)
	}
	m.set(headerDue, e.due.UnixNano())
	if e.TTL.Set {
		// As the expiration property, it would run out during the delay.
		m.setExpires(e.due.Add(e.TTL.Value))
	}
	return s.delays.send(ctx, m, e.due, send)
}

func publishError(env *message.Envelope, err error) error {
	switch {
	case err == nil, err == errClosed, err == context.Canceled, err == context.DeadlineExceeded:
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
