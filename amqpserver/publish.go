package amqpserver

import (
	"bytes"
	"cmp"
	"errors"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/seam"
)

// incoming is the message that a channel is receiving, frame by frame.
type incoming struct {
	stage         stage
	exchange, key string
	mandatory     bool
	size          int
	body          []byte

	// A publisher tends to repeat itself, and then its messages share an envelope.
	seam.Publishing
	reusable bool
}

type stage uint8

const (
	awaitingMethod stage = iota
	awaitingHeader
	awaitingBody
)

func (ch *channel) beginPublish(m *wire.Method) error {
	if m.Immediate {
		return notImplemented.because("immediate=true")
	}
	in := &ch.incoming
	in.stage, in.exchange, in.key, in.mandatory = awaitingHeader, m.Exchange, m.Key, m.Mandatory
	return nil
}

func (ch *channel) receiveContent(f wire.Frame) (err error) {
	in := &ch.incoming
	switch {
	case in.stage == awaitingHeader && f.Type == wire.FrameHeader:
		err = ch.receiveHeader(f.Payload)
	case in.stage == awaitingHeader:
		return unexpectedFrame.because("expected content header for class 60, got non content header frame instead")
	case f.Type == wire.FrameBody:
		err = ch.receiveBody(f.Payload)
	default:
		return unexpectedFrame.because("expected content body, got non content body frame instead")
	}
	if err != nil || len(in.body) < in.size {
		return err
	}
	in.Body, in.Mandatory = in.body, in.mandatory
	if ch.dropIncoming(); ch.tx != nil {
		err = ch.postpone(&in.Publishing)
	} else {
		err = ch.publish(&in.Publishing)
	}
	in.Body = nil
	return err
}

func (ch *channel) receiveHeader(payload []byte) error {
	size, properties, err := wire.ParseHeader(payload)
	if err != nil {
		return err
	}
	if most := uint64(ch.conn.engine.MaxMessageBytes()); size > most {
		e := preconditionFailed.because("message size %d is larger than configured max size %d", size, most)
		e.fatal = size > absurdBody
		return e
	}
	in := &ch.incoming
	in.stage, in.size, in.body = awaitingBody, int(size), []byte{}
	if env := in.Envelope; in.reusable && env.Key == in.key && env.Exchange == in.exchange && bytes.Equal(env.Details.Wire, properties) {
		return nil
	}
	if err = ch.readProperties(properties); err != nil && !errors.Is(err, wire.ErrMalformed) {
		return cmp.Or(ch.conn.checkTakesPublishes(in.exchange), err) // RabbitMQ looks at the exchange first
	}
	return err
}

// receiveBody allocates as bytes arrive, and not on the header's word.
func (ch *channel) receiveBody(part []byte) error {
	in := &ch.incoming
	have := len(in.body) + len(part)
	if have > in.size {
		return frameError.because("the body is longer than the %d bytes that its header announced", in.size)
	}
	if have > cap(in.body) && len(in.body) > 0 {
		in.body = append(make([]byte, 0, min(in.size, 4*have)), in.body...)
	}
	in.body = append(in.body, part...)
	return ch.conn.holdUnfinished(len(part))
}

func (c *conn) holdUnfinished(size int) error {
	if c.unfinished += int64(size); c.unfinished <= minUnfinished || c.unfinished/2 <= int64(c.engine.MaxMessageBytes()) {
		return nil
	}
	return resourceError.because("%d bytes of messages are incomplete or uncommitted on this connection; commit more often", c.unfinished)
}

func (ch *channel) dropIncoming() {
	in := &ch.incoming
	ch.conn.unfinished -= int64(len(in.body))
	in.stage, in.body = awaitingMethod, nil
}

func (ch *channel) publish(p *seam.Publishing) error {
	commit, refusal, err := ch.route(p)
	switch {
	case err != nil:
		return err
	case ch.confirms:
		ch.confirm(commit, refusal != nil)
	case refusal == nil:
	case errors.Is(refusal, warren.ErrClosed):
		return refusal
	case !ch.warned:
		ch.warned = true
		ch.conn.warn("amqpserver: a publish failed, and without confirms its client cannot know; more on this channel are not logged", "error", refusal)
	}
	return nil
}

// route gives p to the broker, and returns it to the client if it must. A
// refusal is for a nack, and an error closes the channel.
func (ch *channel) route(p *seam.Publishing) (commit seam.Commit, refusal, err error) {
	c := ch.conn
	if alarm := c.server.alarm.Load(); alarm != nil {
		if err := c.sitOut(*alarm); err != nil {
			return nil, nil, err
		}
	}
	commit, refusal = c.engine.Send(publishContext{c}, p)
	if c.waited {
		c.waited = false
		if c.setPaused(false, nil); c.ctx.Err() != nil {
			return nil, nil, errInterrupted
		}
	}
	switch env := p.Envelope; {
	case refusal == nil:
	case errors.Is(refusal, warren.ErrUnroutable) && env.Exchange == "" && strings.HasPrefix(env.Key, seam.ReplyPrefix):
		refusal = nil // RabbitMQ does not return a reply whose caller has gone
	case errors.Is(refusal, warren.ErrUnroutable):
		returned := wire.Method{ID: wire.BasicReturn, Code: noRoute.number, Text: noRoute.name, Exchange: env.Exchange, Key: env.Key}
		c.answer(item{frames: frameOf(ch.id, &returned), channel: ch, message: &seam.Message{Body: p.Body, Envelope: env}})
		refusal = nil
	case errors.Is(refusal, warren.ErrNotFound):
		err = c.exchangeNamed(env.Exchange).missing()
	case errors.Is(refusal, seam.ErrInternal):
		err = c.internalExchange(env.Exchange)
	}
	return commit, refusal, err
}

func (c *conn) checkTakesPublishes(exchange string) error {
	if x, ok := c.engine.Exchange(exchange); !ok {
		return c.exchangeNamed(exchange).missing()
	} else if x.Internal {
		return c.internalExchange(exchange)
	}
	return nil
}

func (c *conn) internalExchange(name string) error {
	return accessRefused.because("cannot publish to internal %v", c.exchangeNamed(name))
}
