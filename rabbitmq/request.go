package rabbitmq

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
)

// semaphore has as many places as its capacity. With one, it is a mutex that
// honours a context.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) release() { <-s }

// cancellable runs work in a goroutine, since amqp091's calls take no context.
// If the caller has left by the time that work succeeds, undo gets the result.
func cancellable[T any](ctx context.Context, s *session, work func() (T, error), undo func(T)) (zero T, _ error) {
	type outcome struct {
		value T
		err   error
	}
	result, left := make(chan outcome), make(chan struct{})
	defer close(left)
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	started := s.client.spawn(func() {
		value, err := work()
		select {
		case result <- outcome{value, asInterruption(err)}:
		case <-left:
			if err == nil && undo != nil {
				undo(value)
			}
		}
	})
	if !started {
		return zero, errClosed
	}
	select {
	case o := <-result:
		return o.value, o.err
	case <-s.client.ctx.Done():
		return zero, errClosed
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

// request gives work a channel to itself, since an exception closes the channel.
func request[T any](ctx context.Context, s *session, work func(*amqp.Channel) (T, error)) (T, error) {
	return cancellable(ctx, s, func() (zero T, _ error) {
		if err := s.requestSlots.acquire(ctx); err != nil {
			return zero, err
		}
		defer s.requestSlots.release()
		ch, err := s.takeIdleChannel()
		if err != nil {
			return zero, err
		}
		defer s.keepIdleChannel(ch)
		return work(ch)
	}, nil)
}

func (s *session) takeIdleChannel() (*amqp.Channel, error) {
	select {
	case ch := <-s.idleChannels:
		return ch, nil
	default:
		return s.consuming.Channel()
	}
}

func (s *session) keepIdleChannel(ch *amqp.Channel) {
	if ch.IsClosed() {
		return
	}
	select {
	case s.idleChannels <- ch:
	default:
		_ = ch.Close()
	}
}

// withChannel is request for work that has no result.
func (s *session) withChannel(ctx context.Context, work func(*amqp.Channel) error) error {
	_, err := request(ctx, s, func(ch *amqp.Channel) (struct{}, error) { return struct{}{}, work(ch) })
	return err
}

// countReady counts a queue's ready messages.
func (s *session) countReady(ctx context.Context, queue string) (int, error) {
	return request(ctx, s, func(ch *amqp.Channel) (int, error) {
		q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return q.Messages, err
	})
}

// find returns nil if there is such a queue or exchange.
func (s *session) find(ctx context.Context, t target) error {
	switch {
	case !canExist(t.queue + t.exchange):
		return warren.ErrNotFound
	case t.queue != "":
		_, err := s.countReady(ctx, t.queue)
		return err
	}
	return s.withChannel(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(t.exchange, amqp.ExchangeDirect, false, false, false, false, nil)
	})
}
