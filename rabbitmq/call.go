package rabbitmq

import (
	"context"
	"fmt"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/message"
)

// directReplyTo has RabbitMQ send replies straight to the publishing channel.
const directReplyTo = "amq.rabbitmq.reply-to"

// errReplyLost is not an interruption: the request may have run, so it is not sent again.
var errReplyLost = fmt.Errorf("%w: the connection to RabbitMQ ended before the reply came", warren.ErrLost)

// Call implements [bridge.Transport].
func (c *client) Call(ctx context.Context, p *message.Publishing) (message.Message, error) {
	d := p.Envelope.Details
	uniqueID := d.CorrelationID == ""
	if uniqueID {
		d.CorrelationID = strconv.FormatInt(c.serial.Add(1), 10)
	}
	d.ReplyTo, d.Transient = directReplyTo, true
	var reply amqp.Delivery
	err := c.publish(ctx, p, func(s *session, m *outgoing) error {
		key := confirmKey{exchange: m.exchange, userID: m.UserId, calls: true}
		call := func(ch *confirmChannel) (err error) {
			reply, err = ch.call(ctx, m)
			return err
		}
		if uniqueID {
			return s.withSharedChannel(ctx, key, call)
		}
		// The caller's own IDs may repeat, and nothing else tells replies apart.
		return s.withOwnChannel(ctx, s.callSlots, key, call)
	})
	if err != nil {
		return message.Message{}, err
	}
	var in incoming
	in.read(&reply)
	return in.message, nil
}

func (c *confirmChannel) call(ctx context.Context, m *outgoing) (reply amqp.Delivery, _ error) {
	replied := make(chan amqp.Delivery, 1)
	c.mu.Lock()
	c.callers[m.CorrelationId] = replied
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.callers, m.CorrelationId)
	}()

	sent, err := c.publish(ctx, m)
	switch {
	case err == nil:
		select {
		case reply = <-replied:
			return reply, nil
		case <-ctx.Done():
			return reply, ctx.Err()
		case <-c.closed:
		case <-c.session.ctx.Done():
		}
	case !sent, c.session.alive() && !isInterruption(err):
		return reply, err
	}
	// The reply may have come just before the channel closed.
	select {
	case reply = <-replied:
		return reply, nil
	default:
		return reply, errReplyLost
	}
}

// passReply discards a reply that is late, or not the first.
func (c *confirmChannel) passReply(reply amqp.Delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case c.callers[reply.CorrelationId] <- reply:
	default:
	}
}
