package amqpserver

import (
	"bytes"
	"cmp"
	"errors"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/node"
)

// incoming is the message that a channel is receiving, frame by frame.
type incoming struct {
	stage         stage
	exchange, key string
	mandatory     bool
	size          int
	body          []byte

	// The last message's envelope is used again if the next has the same exchange, key
	// and properties, which saves parsing them.
	message.Publishing
	rawProperties []byte // that the envelope was made from
	reusable      bool
	permittedIn   *node.State // in which the user could publish it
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
	ch.dropIncoming()
	err = ch.publish(&in.Publishing)
	in.Body = nil
	return err
}

func (ch *channel) receiveHeader(payload []byte) error {
	size, properties, err := wire.ParseHeader(payload)
	if errors.Is(err, wire.ErrWrongClass) {
		return unexpectedFrame.because("%v", err)
	}
	if err != nil {
		return err
	}
	if err := ch.conn.checkSize(size); err != nil {
		return err
	}
	in := &ch.incoming
	in.stage, in.size, in.body = awaitingBody, int(size), []byte{}
	env := in.Envelope
	if in.reusable && env.Key == in.key && env.Exchange == in.exchange && bytes.Equal(in.rawProperties, properties) &&
		in.permittedIn == ch.conn.node.State() {
		return nil
	}
	return ch.newEnvelope(properties)
}

func (c *conn) checkSize(size uint64) error {
	if most := uint64(c.engine.MaxMessageBytes()); size > most {
		e := preconditionFailed.because("message size %d is larger than configured max size %d", size, most)
		e.fatal = size > maxDiscardedBody
		return e
	}
	return nil
}

// newEnvelope makes the incoming message's envelope, if the user may publish it.
func (ch *channel) newEnvelope(properties []byte) error {
	c, in := ch.conn, &ch.incoming
	in.permittedIn = c.node.State()
	if err := c.permit(node.Write, c.exchangeNamed(in.exchange)); err != nil {
		return err
	}
	switch err := ch.readProperties(properties); {
	case errors.Is(err, wire.ErrMalformed):
		return err
	case err != nil:
		return cmp.Or(c.checkTakesPublishes(in.exchange), err) // RabbitMQ looks at the exchange first
	}
	return cmp.Or(c.permitPublishKeys(in.exchange, in.Envelope), c.permitHolder(in.Envelope))
}

// receiveBody allocates as bytes arrive, since the size in the header may be false.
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
	return ch.conn.addPendingBytes(len(part))
}

func (c *conn) addPendingBytes(size int) error {
	c.pendingBytes += int64(size)
	if c.pendingBytes <= minPendingBytes || c.pendingBytes/2 <= int64(c.engine.MaxMessageBytes()) {
		return nil
	}
	return resourceError.because("%d bytes of messages are incomplete or uncommitted on this connection; commit more often", c.pendingBytes)
}

func (ch *channel) dropIncoming() {
	in := &ch.incoming
	ch.conn.pendingBytes -= int64(len(in.body))
	in.stage, in.body = awaitingMethod, nil
}
