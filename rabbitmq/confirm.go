package rabbitmq

import (
	"context"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// confirmKey keeps apart publishes that could fail each other. RabbitMQ answers a
// missing exchange or a false user ID by closing the channel, and then says
// nothing of the other messages on it.
type confirmKey struct {
	exchange, userID string
	calls            bool // the channel also takes replies
}

// confirmChannel is a publishing channel in confirm mode.
type confirmChannel struct {
	*amqp.Channel
	session *session
	barrier chan struct{} // watch receives from it only between events
	closed  chan struct{}
	cause   error // valid once closed is

	mu       sync.Mutex
	returned map[int64]bool                // by serial, for each unconfirmed mandatory message
	callers  map[string]chan amqp.Delivery // by correlation ID
}

func openConfirmChannel(s *session, key confirmKey) (*confirmChannel, error) {
	ch, err := s.publishing.Channel()
	if err == amqp.ErrChannelMax {
		return nil, errInterrupted // other publishes will end, so it is worth another try
	}
	if err != nil {
		return nil, err
	}
	c := &confirmChannel{
		Channel: ch, session: s, barrier: make(chan struct{}), closed: make(chan struct{}),
		returned: make(map[int64]bool), callers: make(map[string]chan amqp.Delivery),
	}
	closes, returns := ch.NotifyClose(make(chan *amqp.Error, 1)), ch.NotifyReturn(make(chan amqp.Return))
	var replies <-chan amqp.Delivery
	err = ch.Confirm(false)
	if err == nil && key.calls {
		replies, err = ch.Consume(directReplyTo, "", true, false, false, false, nil)
	}
	if err == nil && !s.client.spawn(func() { c.watch(closes, returns, replies) }) {
		err = errClosed
	}
	return c, err
}

// watch records returns and passes on replies, until the channel closes.
func (c *confirmChannel) watch(closes <-chan *amqp.Error, returns <-chan amqp.Return, replies <-chan amqp.Delivery) {
	defer close(c.closed)
	for {
		select {
		case r := <-returns:
			serial, _ := r.Headers[headerSerial].(int64)
			c.mu.Lock()
			if _, awaited := c.returned[serial]; awaited {
				c.returned[serial] = true
			}
			c.mu.Unlock()
		case reply, open := <-replies:
			if open {
				c.passReply(reply)
			} else {
				replies = nil
			}
		case <-c.barrier:
		case e := <-closes:
			c.cause = errInterrupted
			if e != nil {
				c.cause = e
			}
			return
		}
	}
}

// publish sends m and waits for RabbitMQ's answer, which may be errNacked or
// errReturned. If sent is false, m has certainly not arrived.
func (c *confirmChannel) publish(ctx context.Context, m *outgoing) (sent bool, _ error) {
	s := c.session
	if err := s.awaitWritable(ctx); err != nil {
		return false, err
	}
	s.client.unconfirmed.Add(1)
	defer s.client.unconfirmed.Add(-1)
	started, err := c.start(ctx, m)
	if err != nil {
		return false, err
	}
	return true, c.answer(ctx, started)
}

// sentMessage is a publish whose answer is yet to be read.
type sentMessage struct {
	confirm *amqp.DeferredConfirmation
	serial  int64 // zero unless it is mandatory
}

// start sends m, once the caller has awaited a writable connection and counted m as
// unconfirmed. If that succeeds, answer must follow.
func (c *confirmChannel) start(ctx context.Context, m *outgoing) (sent sentMessage, err error) {
	s := c.session
	m.adaptTo(s)
	if err := m.checkSize(s.publishing.Config.FrameSize - maxPropertyBytes); err != nil {
		return sent, err
	}
	if err := s.prolongDrain(ctx, m); err != nil {
		return sent, err
	}
	if m.mandatory {
		sent.serial = c.expectReturn(m)
	}
	sent.confirm, err = c.PublishWithDeferredConfirm(m.exchange, m.key, m.mandatory, false, m.Publishing)
	if err == nil {
		return sent, nil
	}
	c.forgetReturn(sent.serial)
	if c.IsClosed() {
		return sent, c.closeCause(ctx)
	}
	return sent, asInterruption(err)
}

// answer waits for RabbitMQ's, which may be errNacked or errReturned.
func (c *confirmChannel) answer(ctx context.Context, sent sentMessage) error {
	err := c.awaitConfirm(ctx, sent.confirm)
	if sent.serial != 0 {
		if err == nil && c.wasReturned(sent.serial) {
			err = errReturned
		}
		c.forgetReturn(sent.serial)
	}
	return err
}

func (c *confirmChannel) awaitConfirm(ctx context.Context, confirm *amqp.DeferredConfirmation) error {
	err := c.session.await(ctx, confirm.Done())
	switch {
	case confirm.Acked():
		return nil
	case err != nil:
		return err
	case c.IsClosed():
		return c.closeCause(ctx)
	}
	return errNacked
}

// expectReturn numbers m, since a return does not say which publish it answers.
func (c *confirmChannel) expectReturn(m *outgoing) (serial int64) {
	serial = c.session.client.serial.Add(1)
	m.set(headerSerial, serial)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.returned[serial] = false
	return serial
}

// wasReturned is asked after the confirm. A return comes before that, but watch
// may not have recorded it yet.
func (c *confirmChannel) wasReturned(serial int64) bool {
	select {
	case c.barrier <- struct{}{}:
	case <-c.closed:
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.returned[serial]
}

func (c *confirmChannel) forgetReturn(serial int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.returned, serial)
}

func (c *confirmChannel) closeCause(ctx context.Context) error {
	if err := c.session.await(ctx, c.closed); err != nil {
		return err
	}
	return c.cause
}

// withSharedChannel runs use on key's channel. If that closes for a reason which
// may be another message's, it runs use again on a channel of its own.
func (s *session) withSharedChannel(ctx context.Context, key confirmKey, use func(*confirmChannel) error) error {
	shared, err := s.confirmChannels.acquire(ctx, s, key, openConfirmChannel)
	if err != nil {
		return err
	}
	err = use(shared.channel)
	s.confirmChannels.release(shared)
	if err == nil || !isChannelException(err) || isMissing(err) {
		return err
	}
	return s.withOwnChannel(ctx, s.resendSlots, key, use)
}

// withOwnChannel waits for one of slots, and runs use on a new channel.
func (s *session) withOwnChannel(ctx context.Context, slots semaphore, key confirmKey, use func(*confirmChannel) error) error {
	if err := slots.acquire(ctx); err != nil {
		return err
	}
	defer slots.release()
	discard := func(c *confirmChannel) { _ = c.Close() }
	c, err := cancellable(ctx, s, func() (*confirmChannel, error) { return openConfirmChannel(s, key) }, discard)
	if err != nil {
		return err
	}
	defer s.client.spawn(func() { discard(c) })
	return use(c)
}

// send returns once RabbitMQ has confirmed m.
func (s *session) send(ctx context.Context, m *outgoing) error {
	return s.withSharedChannel(ctx, confirmKey{exchange: m.exchange, userID: m.UserId}, func(c *confirmChannel) error {
		_, err := c.publish(ctx, m)
		return err
	})
}
